"""Follows Python's statements and calls. A jump sets a variable, which the statements after it test."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from glisk.runtime import stream
from glisk.runtime.arrays.numeric import NumericArray
from glisk.runtime.export.script import steps
from glisk.runtime.export.script.arrays import DeviceArray, Picture
from glisk.runtime.export.script.authorship import is_users
from glisk.runtime.export.script.expressions import OPERATORS, Closure, Expressions, Scope, Span, converted_picture
from glisk.runtime.export.script.flow import Action, nothing
from glisk.runtime.export.script.heap import attribute_place, is_array
from glisk.runtime.export.script.tapes import is_tape
from glisk.runtime.export.script.values import MISSING, Ended, Number, Opaque, Refusal, StandIn, Unknown, operate
from glisk.runtime.export.script.windows import Maybe, Visible
from glisk.runtime.launch.kernel import Kernel
from glisk.runtime.program.program import Program
from glisk.runtime.program.routines import Unsugar
from glisk.runtime.stream import Line
from glisk.transpiler.errors import CompilationError
from glisk.transpiler.frontend.function import Function, Kind
from glisk.transpiler.frontend.source import find_definition, read_lines
from glisk.transpiler.frontend.values import matrix
from glisk.transpiler.frontend.values.matrix import Matrix

_CONTINUE, _BREAK, _RETURN = 1, 2, 3
# A loop of so few trips is written out. So is a longer one, up to the second figure, if it has to be.
_FEW_TRIPS, _MOST_COPIES = 3, 2000
_MOST_STATEMENTS, _DEEPEST_CALL = 500_000, 24


@cache
def _definition(code: CodeType, file: str, module: str) -> ast.FunctionDef | ast.Lambda | None:
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE):
        return None
    lines = read_lines(code, getattr(sys.modules.get(module), "__dict__", {}))
    if code.co_name == "<lambda>":
        nodes = ast.walk(ast.parse("".join(lines)))
        found = [each for each in nodes if isinstance(each, ast.Lambda) and each.lineno == code.co_firstlineno]
        return found[0] if len(found) == 1 else None
    with suppress(CompilationError):
        Unsugar(code).generic_visit(definition := copy.deepcopy(find_definition(code, lines)))
        return definition
    return None


class _OutOfReach(stream.Consumer):
    """What a library read from an array now would stand for every frame."""

    def on_command(self, command: stream.Command) -> None:
        raise Opaque("it gives an array to a library function")


class Statements(Expressions):
    def begin(self) -> None:
        self._jump, self._result = self.temporary("jump"), self.temporary("result")
        self.state[self._jump] = 0
        # Inside how many loops, calls, and blocks that catch errors, all within the main loop.
        self._loops = self._calls = self._handlers = 0
        self._budget = _MOST_STATEMENTS
        # The first call of each program: its arguments and keywords.
        self.programs: dict[Program, tuple[Sequence[Any], Mapping[str, Any]]] = {}
        self.shows_in_a_loop = False

    def block(self, scope: Scope, nodes: Sequence[ast.stmt]) -> None:
        for number, node in enumerate(nodes):
            if isinstance(jump := self.read(self._jump), StandIn) or jump:
                return self._unless_jumped(partial(self.block, scope, nodes[number:]))
            self._budget -= 1
            if self._budget < 0:
                raise self.refusal(f"following the loop takes more than {_MOST_STATEMENTS:,} statements")
            if scope.file:
                self.line = Line(scope.file, node.lineno)
            self.attempt(partial(self._statement, scope, node))
        return None

    def _unless_jumped(self, action: Action, kind: int = 0) -> None:
        def go_on() -> None:
            self.state[self._jump] = 0
            action()

        self.branch(self.guarded(self.operate, "==", self.read(self._jump), kind), go_on)

    def _land(self, kind: int) -> None:
        self._unless_jumped(nothing, kind)

    def trip(self, scope: Scope, body: Sequence[ast.stmt]) -> None:
        """Of the main loop."""
        self.block(scope, body)
        self.state[self._jump] = 0

    def _statement(self, scope: Scope, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self.evaluate(scope, value)
            case ast.Assign(targets, source):
                value = self.evaluate(scope, source)
                for each in targets:
                    self.assign(scope, each, value)
            case ast.AnnAssign(target, _, source) if source:
                self.assign(scope, target, self.evaluate(scope, source))
            case ast.AugAssign(target, op, source):
                self._update(scope, target, OPERATORS[type(op)], source)
            case ast.If(test, then, otherwise):
                sides = partial(self.block, scope, then), partial(self.block, scope, otherwise)
                self.branch(self.condition(scope, test), *sides, site=node)
            case ast.While() | ast.For():
                self._loop(scope, node)
            case ast.Break() | ast.Return() if not self._calls and (not self._loops or isinstance(node, ast.Return)):
                raise Ended
            case ast.Return(source):
                self.write(self._result, self.evaluate(scope, source) if source else None)
                self.state[self._jump] = _RETURN
            case ast.Break() | ast.Continue():
                self.state[self._jump] = _BREAK if isinstance(node, ast.Break) else _CONTINUE
            case ast.Assert(test):
                self.branch(self.condition(scope, test), nothing, partial(self._raise, "AssertionError"))
            case ast.Raise(error):
                self._raise(ast.unparse(error) if error else "an error")
            case ast.With(items, body):
                inside = partial(self.block, scope, body)
                for item in items:
                    value = self.evaluate(scope, item.context_expr)
                    if is_tape(value):
                        inside = partial(self.follow_tape, value, inside)
                    if item.optional_vars:
                        entered = value if isinstance(value, Visible) else self.unknown("it enters a `with`")
                        self.assign(scope, item.optional_vars, entered)
                inside()
            case ast.Try(body, handlers, otherwise, final):
                self._try(scope, body, handlers)
                self.block(scope, [*otherwise, *final])
            case ast.FunctionDef(name) if not node.decorator_list:
                self.write(scope.place(name), self.closure(scope, node))
            case ast.Import() | ast.ImportFrom():
                names: dict[str, Any] = {}
                self.guarded(self.natively, exec, compile(ast.Module([node], []), "", "exec"), scope.globals, names)
                self.state |= {scope.place(name): value for name, value in names.items()}
            case ast.Delete(targets) if all(isinstance(each, ast.Name) for each in targets):
                for each in targets:
                    self.assign(scope, each, MISSING)
            case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign():
                pass
            case _:
                raise self.refusal(f"it has a kind of statement that is not followed: `{ast.unparse(node).split()[0]}`")

    def _try(self, scope: Scope, body: Sequence[ast.stmt], handlers: Sequence[ast.ExceptHandler]) -> None:
        caught = {ast.unparse(each.type) if each.type else "" for each in handlers}
        recovers, risks, line = bool(caught - {"KeyboardInterrupt", "SystemExit"}), self.risks, self.line
        self._handlers += recovers
        try:
            self.block(scope, body)
        finally:
            self._handlers -= recovers
        if recovers and self.risks > risks:
            self.line = line
            raise self.refusal("it catches an error that arithmetic may raise in a later frame; test the value first")

    def _raise(self, error: str) -> None:
        if error.startswith(("SystemExit", "KeyboardInterrupt")):
            raise Ended
        if self._handlers:
            raise self.refusal("it raises an error that may be caught")
        self.fail(error)

    def _update(self, scope: Scope, target: Any, name: str, source: ast.expr) -> None:
        old = self.evaluate(scope, target)
        operand = self.evaluate(scope, source)
        if type(old) is list and name == "+":
            self.guarded(self.call, old.extend, [operand])
            return
        new = self.guarded(self.operate, name, old, operand)
        if is_array(old) and not isinstance(old, Matrix):  # NumPy changes it in place
            self.store(old, ..., new, is_attribute=False)
        else:
            self.assign(scope, target, new)

    def _loop(self, scope: Scope, node: ast.While | ast.For) -> None:
        start, self._loops = len(self.out), self._loops + 1
        try:
            self._while(scope, node) if isinstance(node, ast.While) else self._for(scope, node)
        finally:
            self._loops -= 1
        self.shows_in_a_loop |= any(
            isinstance(x, steps.View) and x.name == "show" for x in steps.walk(self.out[start:])
        )
        if node.orelse:
            self._unless_jumped(partial(self.block, scope, node.orelse))
        self._land(_BREAK)

    def _repeat(self, test: Action, trip: Action, site: ast.AST) -> None:
        going = self.temporary("going")

        def next_trip() -> None:
            self.state[self._jump] = 0
            trip()
            self._land(_CONTINUE)
            self.state[going] = False
            self._unless_jumped(lambda: self.attempt(lambda: self.write(going, test())))

        self.write(going, test())
        first, run = self.read(going), partial(self.loop, going, next_trip)
        self.branch(first, run, site=site) if isinstance(first, Number) and first.idle == 0 else run()

    def _while(self, scope: Scope, node: ast.While) -> None:
        self._repeat(partial(self.condition, scope, node.test), partial(self.block, scope, node.body), node)

    def _for(self, scope: Scope, node: ast.For) -> None:
        source = self.guarded(self.one, self.evaluate(scope, node.iter))

        def trip(item: Any) -> None:
            self.assign(scope, node.target, item)
            self.block(scope, node.body)
            self._land(_CONTINUE)

        if isinstance(source, Maybe):
            return self.branch(source.condition, partial(trip, source.item), site=node)
        if isinstance(source, Span):
            return self._count(source, trip, node)
        is_long = isinstance(source, range) and len(source) > _FEW_TRIPS and self.taped is None
        if is_long and self._tried_to_count(source, trip, node):
            return None
        items = self.guarded(self.items, source)
        if isinstance(items, Unknown):
            return self._repeat(lambda: items, partial(trip, items), node)
        for item in items:
            self._unless_jumped(partial(trip, item))
        return None

    def _tried_to_count(self, numbers: range, trip: Any, node: ast.For) -> bool:
        """False if the trips have to be written out, since they need their numbers while they are followed."""
        state, length, unknowns, line = dict(self.state), len(self.out), self.unknowns, self.line
        omissions, is_short = dict(self.script.omissions), len(numbers) <= _MOST_COPIES
        try:
            self._count(Span(numbers.start, numbers.stop, numbers.step), trip, node)
            if self.unknowns == unknowns or not is_short:
                return True
        except Refusal as refusal:
            if not (is_short and refusal.unknown.sources):
                raise
        self.state, self.out[length:], self.line, self.script.omissions = state, [], line, omissions
        return False

    def _count(self, span: Span, trip: Any, node: ast.For) -> None:
        counter = self.temporary(getattr(node.target, "id", "").strip("_") or "trip")
        self.write(counter, span.start)

        def counted_trip() -> None:
            trip(self.read(counter))
            self.write(counter, self.read(counter) + span.step)

        self._repeat(lambda: operate("<" if span.step > 0 else ">", self.read(counter), span.stop), counted_trip, node)

    def call(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any] = {}) -> Any:
        if isinstance(self.resolved(function), Unknown):
            raise Opaque(self.resolved(function))
        function = self.one(function)
        holder = getattr(function, "__self__", None) if not isinstance(function, StandIn) else None
        if isinstance(function, functools.partial):
            return self.call(function.func, [*function.args, *arguments], {**function.keywords, **keywords})
        if isinstance(function, Kernel):
            return self.launch(function, arguments, keywords)
        if isinstance(function, Closure):
            return self._enter_closure(function, arguments, keywords)
        if isinstance(function, Program):
            self.programs.setdefault(function, (arguments, keywords))
        if isinstance(function, Program) or isinstance(function, Function) and function.kind is Kind.PYFUNC:
            function = function.__wrapped__  # type: ignore[union-attr]
        if isinstance(holder, Visible):
            return self.call_on_window(function, arguments, keywords)
        if isinstance(holder, DeviceArray):
            return self.call_on_array(holder, function.__name__, arguments, keywords)
        if isinstance(function, MethodType) and self._is_followed_method(function, arguments):
            return self.call(function.__func__, [holder, *arguments], keywords)
        if isinstance(function, FunctionType) and self._is_followed(function, arguments):
            return self._enter_function(function, arguments, keywords)
        if (result := self._call_builtin(function, arguments, keywords)) is not MISSING:
            return result
        with stream.followed_by(_OutOfReach()):
            result = self.call_library(function, arguments, keywords)
        if isinstance(result, NumericArray) and getattr(function, "__name__", "") == "ndarray":
            self.withheld(self.born(result).fill, 0)  # the host uses one array for each that the loop makes here
        return result

    def _call_builtin(self, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if function is converted_picture:
            return self.natively(function, arguments[0], *self.pinned((*arguments[1:], *keywords.values())))
        if getattr(function, "__module__", "") == "glisk.tools" and function.__name__ == "imresize":
            if isinstance(image := self.resolved(arguments[0]), Picture):
                return image
            if isinstance(self.one(image), NumericArray):
                return self.picture_of(image, "it copies an array to Python with `imresize`")
        if function is setattr:
            return self.store(arguments[0], self.pinned(arguments[1]), arguments[2], is_attribute=True)
        if function in (getattr, hasattr):
            holder, name = self.one(arguments[0]), self.pinned(arguments[1])
            if attribute_place(holder, name) in self.state or hasattr(holder, name):
                return function is hasattr or self.attribute(holder, name)
        if function is len and isinstance(arguments[0], Picture):
            return arguments[0].array.shape[0]
        if function is range and not self.is_plain(tuple(arguments)):
            start, stop, step = (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3]
            return Span(self.numbers(start), self.numbers(stop), self.pinned(step))
        if function is super:
            return super(*map(self.one, arguments))
        initialiser = getattr(function, "__init__", None) if isinstance(function, type) else None
        if isinstance(initialiser, FunctionType) and is_users(initialiser.__code__, function.__module__):
            if initialiser.__code__.co_filename.startswith("<"):  # a dataclass's, which only stores
                return self.natively(function, *arguments, **keywords)
            self.call(initialiser, [instance := self.born(object.__new__(function)), *arguments], keywords)
            return instance
        caller = inspect.getattr_static(type(function), "__call__", None)
        if isinstance(caller, FunctionType) and is_users(caller.__code__, caller.__module__):
            return self.call(caller, [function, *arguments], keywords)
        return MISSING

    def _is_followed_method(self, method: MethodType, arguments: Sequence[Any]) -> bool:
        function, holder = method.__func__, method.__self__
        if isinstance(holder, Matrix) and method.__name__ in ("to_list", "to_numpy", "cast", "fill"):
            return False
        is_marked = isinstance(function, Function | Program)
        return is_marked or isinstance(function, FunctionType) and self._is_followed(function, [holder, *arguments])

    def _is_followed(self, function: FunctionType, arguments: Sequence[Any]) -> bool:
        """Glisk's own are followed if they launch kernels, or compute with changing numbers."""
        module: str = function.__globals__.get("__name__", "")
        if module.startswith("glisk.algorithms."):
            return module != "glisk.algorithms._arrays"
        if module.startswith(("glisk.transpiler.", "glisk.math")) and function not in (matrix.apply, matrix.cast):
            return not self.is_plain(tuple(arguments)) and not isinstance(arguments[0], matrix.MatrixType)
        return is_users(function.__code__, module)

    def _enter_function(self, function: FunctionType, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        code, module = function.__code__, function.__globals__.get("__name__", "")
        if (node := _definition(code, code.co_filename, module)) is None:
            raise self.unfollowed(f"it runs `{code.co_name}`", arguments)
        names = self.born(dict.fromkeys([*code.co_varnames, *code.co_cellvars], MISSING))
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        scope = Scope(code.co_filename if is_users(code, module) else "", function.__globals__, names, cells)
        return self._run(scope, node, inspect.signature(function, follow_wrapped=False), arguments, keywords)

    def _enter_closure(self, closure: Closure, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        node, parts = closure.node, list(ast.walk(closure.node))
        if node.args.kwonlyargs or node.args.posonlyargs or node.args.vararg or node.args.kwarg:
            raise self.refusal("it defines a function that takes more than plain parameters")
        shared = {name for each in parts if isinstance(each, ast.Global | ast.Nonlocal) for name in each.names}
        assigned = [x.id for x in parts if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)]
        names = [each.arg for each in node.args.args]
        defaults = [*[inspect.Parameter.empty] * (len(names) - len(closure.defaults)), *closure.defaults]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature(
            [inspect.Parameter(x, kind, default=y) for x, y in zip(names, defaults, strict=True)]
        )
        scope = self.inner_scope(closure.scope, [each for each in names + assigned if each not in shared])
        return self._run(scope, node, signature, arguments, keywords)

    def _run(
        self,
        scope: Scope,
        node: Any,
        signature: inspect.Signature,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> Any:
        if self._calls == _DEEPEST_CALL:
            raise self.refusal(f"its calls nest more than {_DEEPEST_CALL} deep")
        bound = self.natively(signature.bind, *arguments, **keywords)
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            self.write(scope.place(name), value)
        outer = self._result, self._calls, self.line
        self._result, self._calls = (result := self.temporary("result")), self._calls + 1
        try:
            if isinstance(node, ast.Lambda):
                return self.evaluate(scope, node.body)
            self.block(scope, [*node.body, ast.copy_location(ast.Return(), node.body[-1])])
        finally:
            self._result, self._calls, self.line = outer
        self.state[self._jump] = 0
        if not any(isinstance(each, ast.Lambda | ast.FunctionDef) for x in node.body for each in ast.walk(x)):
            self.forget(scope)
        return self.resolved(self.state.pop(result, None))
