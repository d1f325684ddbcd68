"""Giving live kernels and functions their new definitions, with the closures that they already have."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Iterator, Mapping
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

from glisk.runtime.launch.arguments import parameter_for
from glisk.runtime.launch.kernel import Kernel
from glisk.runtime.reload.attempt import Attempt, Source
from glisk.runtime.reload.outline import Role, fingerprint, is_device_code, is_inert, mentions
from glisk.transpiler.errors import GliskError
from glisk.transpiler.frontend.function import Definition, Function, live_functions
from glisk.transpiler.ir import Position
from glisk.transpiler.ir.types import Scalar


class _Uncaptured(GliskError):
    """New code needs one of a factory function's locals, which is gone."""


def redefine(source: Source, attempt: Attempt) -> Iterator[tuple[Function, Definition, bool]]:
    """Update the file's functions. Yields each, with its old definition and whether its meaning has changed."""
    changed_names = {name for _, name in attempt.changed}
    functions = [f for f in list(live_functions) if f.definition.function.__globals__ is vars(source.module)]
    for function in functions:
        old = function.definition
        if not old.lines or not (match := _counterpart(old.code, source)):
            continue
        code, node = match
        retyped = any(mentions(part) & changed_names for part in _signature_parts(node))
        if old.lines == source.new.lines and not retyped:
            continue
        try:
            python = _build(source, code, node, _Closure(source, function, functions), old, changed_names)
        except _Uncaptured as error:
            attempt.obstacles[source.new.path, error.message] = error
            continue
        new = Definition(python, function.kind, source.new.lines)
        new.node = node
        new.annotation_values |= old.annotation_values
        if isinstance(function, Kernel) and (problem := _signature_problem(function, new)):
            message = f"the signature of `{node.name}` no longer matches its running callers: {problem}"
            attempt.obstacles[source.new.path, node.name, fingerprint(node.args)] = source.error(message, node)
            continue
        attempt.set(function, "definition", new)
        attempt.set(function, "__wrapped__", python)
        yield function, old, retyped or fingerprint(node) != fingerprint(old.node)


def refresh_host_functions(source: Source, attempt: Attempt) -> None:
    """Give unchanged host functions their new code: a factory then makes new kernels, and tracebacks have new lines."""
    for key, statement in source.new.statements.items():
        holder = source.holder(statement.scope)
        if statement.role is not Role.FUNCTION or key in source.held_back or holder is None:
            continue
        function = vars(holder).get(statement.names[0])
        function = None if isinstance(function, Function) else inspect.unwrap(getattr(function, "__func__", function))
        if isinstance(function, FunctionType):
            for code, node in source.new.functions.get(function.__code__.co_qualname, ()):
                if node is statement.node and code.co_freevars == function.__code__.co_freevars:
                    attempt.set(function, "__code__", code)


def define(source: Source, node: ast.FunctionDef, holder: Any) -> Any:
    """Run a new `def` of the module or class `holder`."""
    return _decorated(source, node, {"__class__": CellType(holder)})


def moved_positions(old: Definition, new: Definition) -> dict[Position, Position]:
    """Where each part of a function has gone, when only comments and layout have changed."""
    pairs = zip(_located(old.node), _located(new.node), strict=False)
    return {old.position(before): new.position(after) for before, after in pairs}


def _located(node: ast.AST) -> Iterator[ast.AST]:
    if hasattr(node, "lineno"):
        yield node
    for child in ast.iter_child_nodes(node):
        if not is_inert(child):
            yield from _located(child)


def _counterpart(code: CodeType, source: Source) -> tuple[CodeType, ast.FunctionDef] | None:
    candidates = source.new.functions.get(code.co_qualname, [])
    siblings = [each.co_firstlineno for each, _ in source.old.functions.get(code.co_qualname, [])]
    if len(candidates) == len(siblings) and code.co_firstlineno in siblings:
        return candidates[siblings.index(code.co_firstlineno)]
    return candidates[-1] if candidates and len(siblings) <= 1 else None


def _signature_parts(node: ast.FunctionDef) -> list[ast.expr]:
    parts = [*(each.annotation for each in node.args.args), *node.args.defaults, node.returns]
    return [part for part in parts if part is not None]


def _signature_problem(kernel: Kernel, new: Definition) -> str | None:
    before, after = kernel.definition.parameters, new.parameters
    if len(before) != len(after):
        return f"they pass {len(before)} arguments, and it now takes {len(after)}"
    if kernel.definition.promises_result and not new.promises_result:
        return "they expect a result"
    if isinstance(kernel.definition.returns, Scalar) and not isinstance(new.returns, Scalar):
        return "they expect the result to be one number"
    for old, now in zip(before, after, strict=True):
        if old.name != now.name and (kernel._takes_keywords or now.name in [each.name for each in before]):
            return f"they pass `{old.name}` where it now takes `{now.name}`"
        taken, given = (parameter_for(kernel.__name__, each.name, each.annotation) for each in (now, old))
        if not taken.accepts_all_of(given):
            return f"the new type of `{now.name}` does not take all that the old one did"
    return None


class _Closure(Mapping[str, CellType]):
    """The variables of the factory call that made a function, as far as they can still be found."""

    def __init__(self, source: Source, function: Function, others: list[Function]) -> None:
        self._source, self._function, self._others = source, function, others
        self._factory = function.definition.code.co_qualname.rpartition(".<locals>.")[0]
        # Kept on the function, so that an edit can stop using a variable, and a later one use it again.
        self._cells: dict[str, CellType] = _known_cells(function)

    def __getitem__(self, name: str) -> CellType:
        if name not in self._cells:
            cell = self._from_sibling(name) or self._from_running_factory(name) or self._from_definition(name)
            if cell is None:
                raise KeyError(name)
            self._cells[name] = cell
        return self._cells[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    def _from_sibling(self, name: str) -> CellType | None:
        siblings = [f for f in self._others if f.definition.code.co_qualname.startswith(f"{self._factory}.<locals>.")]
        called_once = len({sibling.definition.code.co_qualname for sibling in siblings}) == len(siblings)
        for sibling in siblings:
            cells = _known_cells(sibling)
            if name in cells and (called_once or _made_together(self._function, sibling)):
                return cells[name]
        return None

    def _from_running_factory(self, name: str) -> CellType | None:
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if frame.f_code.co_qualname == self._factory and frame.f_globals is vars(self._source.module):
                return CellType(frame.f_locals[name]) if name in frame.f_locals else None
            frame = frame.f_back
        return None

    def _from_definition(self, name: str) -> CellType | None:
        for _, node in self._source.new.functions.get(f"{self._factory}.<locals>.{name}", ())[-1:]:
            if is_device_code(node):
                cell = self._cells[name] = CellType()  # first, in case it mentions itself
                try:
                    cell.cell_contents = _decorated(self._source, node, self)
                finally:
                    del self._cells[name]
                return cell
        return None


def _made_together(first: Function, second: Function) -> bool:
    """Whether one call of a factory made both: they share a variable, or one of them calls the other."""
    ours, theirs = _known_cells(first), _known_cells(second)
    named = ((ours.get(second.__name__), second), (theirs.get(first.__name__), first))
    return any(theirs.get(name) is cell for name, cell in ours.items()) or any(
        cell is not None and cell.cell_contents is function for cell, function in named
    )


def _known_cells(function: Function) -> dict[str, CellType]:
    cells: dict[str, CellType] = vars(function).setdefault("_known_cells", {})
    cells.update(function.definition.cells)
    return cells


def _decorated(source: Source, node: ast.FunctionDef, cells: Mapping[str, CellType]) -> Any:
    code = next(code for pairs in source.new.functions.values() for code, each in pairs if each is node)
    function = _build(source, code, node, cells, None, set())
    for decorator in reversed(node.decorator_list):
        function = _evaluate(source, decorator, cells, {})(function)
    return function


def _build(
    source: Source,
    code: CodeType,
    node: ast.FunctionDef,
    cells: Mapping[str, CellType],
    old: Definition | None,
    changed_names: set[str],
) -> FunctionType:
    for name in code.co_freevars:
        if name not in cells:
            use = next((n for n in ast.walk(node) if isinstance(n, ast.Name) and n.id == name), node)
            raise _Uncaptured(_lost_local(name), source.new.position(use))
    known = _signature_values(old) if old else {}

    def value(expression: ast.expr) -> Any:
        if fingerprint(expression) in known and not mentions(expression) & changed_names:
            return known[fingerprint(expression)]
        return _evaluate(source, expression, cells, old._enclosing_names if old else {})

    closure = tuple(cells[name] for name in code.co_freevars)
    function = FunctionType(code, vars(source.module), None, tuple(map(value, node.args.defaults)) or None, closure)
    annotations = {each.arg: each.annotation for each in node.args.args} | {"return": node.returns}
    function.__annotations__ = {name: value(each) for name, each in annotations.items() if each is not None}
    function.__kwdefaults__ = {
        each.arg: value(default)
        for each, default in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        if default
    }
    return function


def _signature_values(definition: Definition) -> dict[str, Any]:
    """What the annotations and defaults came to, by their syntax: they may have used locals that are gone."""
    node, function = definition.node, definition.function
    annotations = {each.arg: each.annotation for each in node.args.args} | {"return": node.returns}
    values = {fingerprint(each): definition._annotation(name) for name, each in annotations.items() if each}
    return values | dict(zip(map(fingerprint, node.args.defaults), function.__defaults__ or (), strict=True))


def _evaluate(source: Source, expression: ast.expr, cells: Mapping[str, CellType], names: dict[str, Any]) -> Any:
    local = {name: cells[name].cell_contents for name in mentions(expression) if name in cells}
    try:
        return eval(compile(ast.Expression(expression), source.new.path, "eval"), vars(source.module), names | local)
    except Exception as error:
        raise source.error(f"{type(error).__name__}: {error}", expression) from None


def _lost_local(name: str) -> str:
    return f"`{name}` is one of a factory function's own locals, and no kernel kept it when the factory ran"
