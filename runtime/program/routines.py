"""A function cut into statements that call one thing at most, so that Python can take over at any of them."""

from __future__ import annotations
import __future__

import ast
import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from types import CellType, CodeType, FunctionType
from typing import Any, TypeVar

from glisk.transpiler.errors import KernelSyntaxError
from glisk.transpiler.frontend.source import Lines, find_definition
from glisk.transpiler.position import Position

# No name in Python's text can clash with these. A passing value is read once, and a held one several times.
RESULT, PASSING, HELD = ".result", ".passing", ".held"

N = TypeVar("N", bound=ast.AST)

_LOOPS = (ast.For, ast.While)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


@dataclass(eq=False)
class Statement:
    node: ast.AST
    # What follows it, or None at the function's end; and the loops that it stands in.
    after: Statement | None = field(default=None, kw_only=True, repr=False)
    loops: tuple[Loop, ...] = field(default=(), kw_only=True, repr=False)


@dataclass(eq=False)
class Simple(Statement):
    """Python runs it whole."""

    @cached_property
    def is_call(self) -> bool:
        return isinstance(self.node, ast.Expr | ast.Assign) and isinstance(self.node.value, ast.Call)


@dataclass(eq=False)
class Choice(Statement):
    """`node` is the condition."""

    then: Sequence[Statement]
    otherwise: Sequence[Statement]
    # Where to go if it fails, and if it holds.
    targets: tuple[Statement | None, ...] = field(default=(), repr=False)


@dataclass(eq=False)
class Start(Statement):
    """It does nothing, but a trace may start here."""


@dataclass(eq=False)
class Loop(Start):
    body: Sequence[Statement]
    otherwise: Sequence[Statement]


@dataclass(eq=False)
class Advance(Statement):
    """The first statement of a `for`'s body. It names three variables."""

    sequence: str
    position: str
    item: str
    ended: Statement | None = field(default=None, repr=False)


@dataclass(eq=False)
class Jump(Statement):
    """`node` is a `break`, a `continue` or a `return`; or a `while` whose condition has failed."""


class Routine:
    def __init__(self, code: CodeType, lines: Lines) -> None:
        self.code, self._lines = code, lines
        Unsugar(code).generic_visit(definition := copy.deepcopy(find_definition(code, lines)))
        self._refuse(definition)
        cutter = _Cutter(set(code.co_varnames) - set(code.co_cellvars))
        self.start = Start(definition)
        self.statements = _link([self.start, *cutter.block(definition.body)], None, (), {})
        # Those that other functions can reach too.
        self.shared = frozenset(code.co_cellvars + code.co_freevars)
        self.variables = {name: k for k, name in enumerate(sorted({*code.co_varnames, *self.shared, *cutter.made}))}
        self._compile(definition)

    def position(self, node: Any) -> Position:
        return Position(self.code.co_filename, node.lineno, text=self._lines[node.lineno - 1].rstrip())

    def _refuse(self, definition: ast.FunctionDef) -> None:
        for node in own_nodes(definition.body):
            if isinstance(node, ast.Yield | ast.YieldFrom):
                message = "a program cannot `yield`\nMake a program of the code between the yields, and call that."
                raise KernelSyntaxError(message, self.position(node))
            if isinstance(node, ast.Try | ast.TryStar | ast.With | ast.Match) and (jump := next(_jumps([node]), None)):
                word, around = (type(each).__name__.lower().removesuffix("star") for each in (jump, node))
                message = (
                    f"a program cannot `{word}` from inside `{around}`\nSet a variable here, and test it afterwards."
                )
                raise KernelSyntaxError(message, self.position(jump))

    def _compile(self, definition: ast.FunctionDef) -> None:
        """A function for each statement, on the user's lines, all of which share the variables."""
        parameters = copy.deepcopy(definition.args)
        parameters.defaults, parameters.kw_defaults = [], [None] * len(parameters.kwonlyargs)
        self.parameters = [each.arg for each in ast.walk(parameters) if isinstance(each, ast.arg)]
        bodies: dict[Statement, ast.AST] = {}
        for statement in self.statements:
            node: Any = statement.node
            if isinstance(statement, Simple | Choice):
                bodies[statement] = node if isinstance(statement, Simple) else _like(node, ast.Return(node))
            elif isinstance(statement, Advance):
                bodies[statement] = _like(node, ast.Return(ast.Call(_load(".call"), [], [])))
        declared = [ast.Global(n.names) for n in own_nodes(definition.body) if isinstance(n, ast.Global)]
        inner = [_function("each", [ast.Nonlocal(list(self.variables)), *declared, body]) for body in bodies.values()]
        for statement, function in zip(bodies, inner, strict=True):
            function.args.args = [ast.arg(".call")] * isinstance(statement, Advance)
        outer = _function("outer", inner)
        outer.args.args = list(map(ast.arg, self.variables))
        binder = _function("bind", [ast.Return(ast.Tuple(list(map(_load, self.parameters)), ast.Load()))])
        binder.args = parameters
        module = ast.Module([_like(definition, outer), _like(definition, binder)], [])
        for number, function in enumerate(inner):
            function.name += str(number)
        flags = self.code.co_flags & __future__.annotations.compiler_flag
        outer_code, binder_code = _codes(compile(module, self.code.co_filename, "exec", flags, dont_inherit=True))
        names: Any = {"co_name": self.code.co_name, "co_qualname": self.code.co_qualname}
        self.codes = {each: code.replace(**names) for each, code in zip(bodies, _codes(outer_code), strict=True)}
        self._binder = binder_code.replace(**names)

    def binder(self, defaults: tuple[Any, ...] | None, keyword_defaults: dict[str, Any] | None) -> FunctionType:
        """It takes what the function does, and gives the value of each of `parameters`."""
        binder = FunctionType(self._binder, {}, None, defaults)
        binder.__kwdefaults__ = keyword_defaults
        return binder


class Frame:
    """The variables of one call."""

    __slots__ = ("routine", "function", "cells")

    def __init__(self, routine: Routine, function: FunctionType) -> None:
        self.routine, self.function = routine, function
        cells = [CellType() for _ in routine.variables]
        for name, cell in zip(routine.code.co_freevars, function.__closure__ or (), strict=True):
            cells[routine.variables[name]] = cell
        cells[routine.variables[RESULT]].cell_contents = None
        self.cells = tuple(cells)

    def __getitem__(self, name: str) -> Any:
        return self.cells[self.routine.variables[name]].cell_contents

    def __setitem__(self, name: str, value: object) -> None:
        self.cells[self.routine.variables[name]].cell_contents = value

    def run(self, statement: Statement, *arguments: object) -> Any:
        code = self.routine.codes[statement]
        return FunctionType(code, self.function.__globals__, None, None, self.cells)(*arguments)


class Unsugar(ast.NodeTransformer):
    """Writes out what Python's compiler makes of the class and the function that the code stands in."""

    def __init__(self, code: CodeType) -> None:
        scopes = code.co_qualname.split(".")
        owners = [name for name, below in zip(scopes, scopes[1:], strict=False) if "<locals>" not in (name, below)]
        self._owner, self._code = owners[-1].lstrip("_") if owners else "", code

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.arg):
            node.annotation = None
        if part := {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg"}.get(type(node)):
            name = getattr(node, part)
            if self._owner and name.startswith("__") and not name.endswith("__"):
                setattr(node, part, f"_{self._owner}{name}")
        match node:
            case ast.Call(ast.Name("super"), []) if "__class__" in self._code.co_freevars and self._code.co_argcount:
                node.args = [_like(node, _load(name)) for name in ("__class__", self._code.co_varnames[0])]
            case ast.AnnAssign(target, _, value):
                node = _like(node, ast.Assign([target], value) if value else ast.Pass())
        return super().generic_visit(node)

    def visit(self, node: ast.AST) -> Any:
        """Inner definitions stay as they are, since their annotations may matter."""
        return node if isinstance(node, ast.FunctionDef | ast.ClassDef) else self.generic_visit(node)


class _Cutter:
    """Takes calls and short circuits out of expressions, in the order that Python evaluates them."""

    def __init__(self, private: set[str]) -> None:
        self._private, self._numbers = private, count()
        self._out: list[Statement] = []
        self.made = [RESULT]

    def block(self, nodes: Sequence[ast.stmt]) -> list[Statement]:
        with self._nested() as statements:
            for node in nodes:
                self._statement(node)
        return statements

    @contextmanager
    def _nested(self) -> Iterator[list[Statement]]:
        outer, self._out = self._out, []
        yield self._out
        self._out = outer

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(ast.Call() as call):
                self._emit(node, ast.Expr(self._call(call)))
            case ast.Assign(targets, value):
                self._emit(node, ast.Assign(targets, self._value(value)))
            case ast.AugAssign(ast.Name() | ast.Attribute() | ast.Subscript() as target, op, value):
                self._update(node, target, op, value)
            case ast.If(test, then, otherwise):
                condition = self._value(test, as_truth=True)
                self._out.append(Choice(condition, self.block(then), self.block(otherwise)))
            case ast.Assert(test, message) if __debug__:
                failure = Simple(_like(node, ast.Assert(ast.Constant(False), message)))
                condition = self._value(test, as_truth=True)
                self._out.append(Choice(condition, [], [failure]))
            case ast.While(test, body, otherwise):
                with self._nested() as first:
                    first.append(Choice(self._value(test, as_truth=True), [], [Jump(node)]))
                self._out.append(Loop(node, first + self.block(body), self.block(otherwise)))
            case ast.For(target, sequence, body, otherwise):
                held, position = self._keep(self._value(sequence), HELD), self._keep(_like(node, ast.Constant(0)), HELD)
                advance = Advance(sequence, held.id, position.id, self._name(PASSING))
                taken = Simple(_like(target, ast.Assign([target], _load(advance.item))))
                self._out.append(Loop(node, [advance, taken, *self.block(body)], self.block(otherwise)))
            case ast.Return(value):
                if value:
                    self._set(RESULT, self._value(value))
                self._out.append(Jump(node))
            case _:
                self._out.append(Jump(node) if isinstance(node, ast.Break | ast.Continue) else Simple(node))

    def _update(self, node: ast.stmt, target: Any, op: ast.operator, value: ast.expr) -> None:
        """As a read, an update of a variable, and a write."""
        if isinstance(target, ast.Subscript) and not _is_plain_index(target.slice):
            return self._out.append(Simple(node))
        target = copy.copy(target)
        for part in {ast.Attribute: ("value",), ast.Subscript: ("value", "slice")}.get(type(target), ()):
            setattr(target, part, self._keep(self._value(getattr(target, part)), HELD))
        read = copy.copy(target)
        read.ctx = ast.Load()
        old = self._keep(read, PASSING)
        self._emit(node, ast.AugAssign(ast.Name(old.id, ast.Store()), op, self._value(value)))
        self._emit(node, ast.Assign([target], old))

    def _value(self, node: ast.expr, as_truth: bool = False) -> ast.expr:
        """What is left of the expression, once its calls have been made. With `as_truth`, only its truth matters."""
        parts: Any = copy.copy(node)
        match node:
            case ast.Call():
                return self._keep(self._call(node), PASSING)
            case ast.BoolOp(op, [first, *rest]):
                name = self._keep(self._side(first, as_truth), HELD)
                with self._nested() as second:
                    others = rest[0] if len(rest) == 1 else _like(node, ast.BoolOp(op, rest))
                    self._set(name.id, self._side(others, as_truth))
                self._out.append(Choice(name, second, []) if isinstance(op, ast.And) else Choice(name, [], second))
                return name
            case ast.IfExp(test, chosen, other):
                condition, result = self._value(test, as_truth=True), self._name(PASSING)
                with self._nested() as first_side:
                    self._set(result, self._side(chosen, as_truth))
                with self._nested() as second_side:
                    self._set(result, self._side(other, as_truth))
                self._out.append(Choice(condition, first_side, second_side))
                return _like(node, _load(result))
            case ast.NamedExpr(target, value):
                name = self._keep(self._value(value), HELD)
                self._emit(node, ast.Assign([target], name))
                return name
            case ast.UnaryOp(op, operand):
                parts.operand = self._value(operand, isinstance(op, ast.Not))
            case ast.BinOp(left, _, right):
                parts.left, parts.right = self._values([left, right])
            case ast.Compare(left, _, [right, *later]):
                parts.left, right = self._values([left, right])
                parts.comparators = [right, *later]
            case ast.Attribute(value):
                parts.value = self._value(value)
            case ast.Subscript(value, index) if _is_plain_index(index):
                parts.value, parts.slice = self._values([value, index])
            case ast.Tuple(items) | ast.List(items) if not any(isinstance(each, ast.Starred) for each in items):
                parts.elts = self._values(items)
        return parts  # type: ignore[no-any-return]

    def _side(self, node: ast.expr, as_truth: bool) -> ast.expr:
        value = self._value(node, as_truth)
        return _like(node, ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), value))) if as_truth else value

    def _values(self, nodes: Sequence[ast.expr]) -> list[ast.expr]:
        values = []
        for number, node in enumerate(nodes, 1):
            value = self._value(node)
            later = [each for rest in nodes[number:] for each in ast.walk(rest)]
            is_settled = isinstance(value, ast.Constant) or (
                isinstance(value, ast.Name)
                and value.id in self._private
                and not any(isinstance(each, ast.NamedExpr) for each in later)
            )
            must_wait = any(isinstance(each, ast.Call | ast.BoolOp | ast.IfExp | ast.NamedExpr) for each in later)
            values.append(self._keep(value, PASSING) if must_wait and not is_settled else value)
        return values

    def _call(self, node: ast.Call) -> ast.Call:
        if not is_plain_call(node):
            return node
        function, *given = self._values([node.func, *node.args, *(each.value for each in node.keywords)])
        named = [ast.keyword(each.arg, x) for each, x in zip(node.keywords, given[len(node.args) :], strict=True)]
        return _like(node, ast.Call(function, given[: len(node.args)], named))

    def _name(self, kind: str) -> str:
        self.made.append(name := f"{kind}{next(self._numbers)}")
        self._private.add(name)
        return name

    def _keep(self, value: ast.expr, kind: str) -> ast.Name:
        self._set(name := self._name(kind), value)
        return _like(value, _load(name))

    def _set(self, name: str, value: ast.expr) -> None:
        self._emit(value, ast.Assign([ast.Name(name, ast.Store())], value))

    def _emit(self, source: ast.AST, node: ast.stmt) -> None:
        self._out.append(Simple(_like(source, node)))


def _link(
    block: Sequence[Statement], after: Statement | None, loops: tuple[Loop, ...], exits: dict[type, Statement | None]
) -> list[Statement]:
    """Tell each statement what follows it. Gives them all, inner ones included."""
    found = list(block)
    for statement, following in zip(block, [*block[1:], after], strict=False):
        statement.after, statement.loops = following, loops
        if isinstance(statement, Jump):
            statement.after = exits.get(type(statement.node))
        elif isinstance(statement, Advance):
            statement.ended = exits[ast.While]
        elif isinstance(statement, Choice):
            sides = statement.otherwise, statement.then
            statement.targets = tuple(side[0] if side else following for side in sides)
            found += [each for side in sides for each in _link(side, following, loops, exits)]
        elif isinstance(statement, Loop):
            statement.after, ended = statement.body[0], statement.otherwise[0] if statement.otherwise else following
            inner = {ast.Break: following, ast.Continue: statement, ast.While: ended}
            found += _link(statement.body, statement, (*loops, statement), inner)
            found += _link(statement.otherwise, following, loops, exits)
    return found


def _jumps(nodes: Sequence[ast.AST], in_loop: bool = False) -> Iterator[ast.stmt]:
    """The statements among these that jump out of them."""
    for node in nodes:
        if isinstance(node, ast.Return) or isinstance(node, ast.Break | ast.Continue) and not in_loop:
            yield node
        elif isinstance(node, _LOOPS):
            yield from _jumps(node.body, True)
            yield from _jumps(node.orelse, in_loop)
        elif not isinstance(node, _SCOPES):
            yield from _jumps(list(ast.iter_child_nodes(node)), in_loop)


def is_plain_call(node: ast.Call) -> bool:
    return not any(isinstance(each, ast.Starred) for each in node.args) and all(each.arg for each in node.keywords)


def _is_plain_index(node: ast.expr) -> bool:
    return not any(isinstance(each, ast.Slice | ast.Starred) for each in ast.walk(node))


def own_nodes(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            yield from own_nodes(list(ast.iter_child_nodes(node)))


def _like(source: ast.AST, node: N) -> N:
    return ast.fix_missing_locations(ast.copy_location(node, source))


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _function(name: str, body: list[Any]) -> Any:
    function: Any = ast.parse(f"def {name}(): pass").body[0]
    function.body = body or function.body
    return function


def _codes(code: CodeType) -> list[CodeType]:
    return [each for each in code.co_consts if isinstance(each, CodeType)]
