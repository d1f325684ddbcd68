"""Giving live functions and kernels their new code. Each stays the same object, with the closure that it has."""

from __future__ import annotations
import __future__

import ast
import gc
import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from glisk.runtime.reload import syntax
from glisk.runtime.reload.attempt import ABSENT, Attempt, Source
from glisk.runtime.reload.closures import Closure
from glisk.runtime.reload.reach import Reach, host_function
from glisk.runtime.reload.scopes import CallScope, Scope, cells_of
from glisk.transpiler.frontend.function import Definition, Function, live_functions


class Redefined(NamedTuple):
    function: Function
    old: Definition
    # Whether its meaning has changed, rather than only its comments and layout.
    differs: bool


class Functions:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self.redefined: list[Redefined] = []
        # Those that no `def` makes any more.
        self.removed: set[Function] = set()
        # For the host functions whose signatures have been worked out again: the defaults that they had.
        self.old_defaults: dict[FunctionType, dict[str, Any]] = {}
        # By `def` in the new text, what it has made and is still to be brought up to date.
        self._waiting: dict[ast.FunctionDef, list[tuple[Source, Function | FunctionType, CodeType]]] = {}
        self._device = list(live_functions)
        for source in attempt.sources.values():
            for function in self._live(source):
                code = function.definition.code if isinstance(function, Function) else function.__code__
                if match := _counterpart(code, source):
                    self._waiting.setdefault(match[1], []).append((source, function, match[0]))
                elif isinstance(function, Function):
                    self.removed.add(function)

    def update(self, scope: Scope, node: ast.FunctionDef) -> bool:
        """Update what a `def` of this scope has made. False if it must be run again, to close over other variables."""
        name = node.name
        ours = [each for each in self._waiting.get(node, ()) if _is_inside(each[1], scope.own(name))]
        for entry in ours:
            self._waiting[node].remove(entry)
        return all([self._update(scope, node, function, code) for _, function, code in ours])

    def swap_host_code(self) -> None:
        """Host functions get their code first, since the statements that are run again may call them."""
        for node, entries in self._waiting.items():
            for source, function, code in entries:
                if isinstance(function, FunctionType) and code.co_freevars == function.__code__.co_freevars:
                    self._swap(source, node, function, code)

    def update_rest(self) -> None:
        for node, entries in self._waiting.items():
            for source, function, code in entries:
                if not self._update(CallScope(source, code, cells_of(function)), node, function, code):
                    raise source.restart(f"`{node.name}` now uses other variables of the function around it", node)

    def define(self, scope: Scope, node: ast.FunctionDef) -> Any:
        """Run a `def`."""
        return _decorated(scope, node, scope.cells())

    def adopt_class(self, scope: Scope, made: type) -> None:
        """A class that has just been defined gets the `__init__` that follows its instances."""
        init = vars(made).get("__init__")
        if isinstance(init, FunctionType):
            for code, _ in scope.source.new.functions.get(init.__qualname__, ()):
                if (code.co_firstlineno, code.co_freevars) == (init.__code__.co_firstlineno, init.__code__.co_freevars):
                    init.__code__ = code

    def _live(self, source: Source) -> Iterator[Function | FunctionType]:
        namespace = vars(source.module)
        device = [each for each in self._device if each.definition.function.__globals__ is namespace]
        yield from (each for each in device if each.definition.lines)
        owned = {each.definition.function for each in device}
        # Asking the collector finds them wherever they are held, but takes milliseconds.
        found = gc.get_referrers(namespace) if _has_new_host_code(source) else _named(namespace)
        for each in found:
            if isinstance(each, FunctionType) and each.__globals__ is namespace and each not in owned:
                code = each.__code__
                if code.co_filename == source.new.path and _is_host_def(source, code):
                    yield each

    def _update(self, scope: Scope, node: ast.FunctionDef, function: Function | FunctionType, code: CodeType) -> bool:
        source = scope.source
        signature = {name for part in _signature_parts(node) for name in syntax.reads(part)}
        is_reached = Reach(self._attempt).reaches(scope, signature)
        if isinstance(function, Function):
            if source.is_saved or is_reached:
                self._redefine(scope, node, function, code, is_reached)
            return True
        if code.co_freevars != function.__code__.co_freevars:
            return False
        self._swap(source, node, function, code)
        old = source.old.definition(code)
        if is_reached or (old and _signature(old) != _signature(node)):
            self._evaluate_signature(scope, node, function, old)
        return True

    def _swap(self, source: Source, node: ast.FunctionDef, function: FunctionType, code: CodeType) -> None:
        if function.__code__ is code or not source.is_saved:
            return
        old = source.old.definition(function.__code__)
        if old is None or syntax.fingerprint(old) != syntax.fingerprint(node):
            self._attempt.altered[id(function)] = function
            self._attempt.replaced.append(code.co_qualname.replace(".<locals>", ""))
        self._attempt.set(function, "__code__", code)

    def _evaluate_signature(
        self, scope: Scope, node: ast.FunctionDef, function: FunctionType, old: ast.FunctionDef | None
    ) -> None:
        names = [each.arg for each in (*old.args.posonlyargs, *old.args.args)] if old else []
        positional = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
        self.old_defaults[function] = dict(positional) | (function.__kwdefaults__ or {})
        made = FunctionType(function.__code__, scope.globals, closure=function.__closure__)
        _sign(made, node, lambda expression: _evaluate(scope, expression, scope.cells(), {}))
        for name in ("__defaults__", "__kwdefaults__", "__annotations__"):
            self._attempt.set(function, name, getattr(made, name))
        self._attempt.altered[id(function)] = function

    def _redefine(
        self, scope: Scope, node: ast.FunctionDef, function: Function, code: CodeType, is_retyped: bool
    ) -> None:
        source, attempt, old = scope.source, self._attempt, function.definition
        closure = Closure(source, function, self._device, lambda inner, cells: _decorated(scope, inner, cells))
        cells: Mapping[str, CellType] = ChainMap(dict(scope.cells()), closure)  # type: ignore[arg-type]
        known = _signature_values(old)

        def value(expression: ast.expr) -> Any:
            text = syntax.fingerprint(expression)
            if text in known and not (is_retyped and Reach(attempt).reaches(scope, syntax.reads(expression))):
                return known[text]
            return _evaluate(scope, expression, cells, old._enclosing_names)

        python = _build(source, code, node, cells, value)
        new = Definition(python, function.kind, source.new.lines)
        new.node = node
        new.annotation_values |= old.annotation_values
        differs = is_retyped or syntax.fingerprint(node) != syntax.fingerprint(old.node)
        if differs:
            attempt.altered[id(function)] = function
        else:
            new.revision = old.revision
        attempt.set(function, "definition", new)
        attempt.set(function, "__wrapped__", python)
        self.redefined.append(Redefined(function, old, differs))


def _is_inside(function: Function | FunctionType, value: Any) -> bool:
    """Whether the value is the function, or wraps it."""
    if isinstance(value, property):
        return function in (value.fget, value.fset, value.fdel)
    inner = getattr(value, "__func__", value) if isinstance(value, staticmethod | classmethod) else value
    return inner is function or (
        callable(inner) and inspect.unwrap(inner, stop=lambda each: each is function) is function
    )


def _named(namespace: Mapping[str, Any], depth: int = 3) -> Iterator[Any]:
    """The functions of a module and of its classes."""
    for value in list(namespace.values()):
        if function := host_function(value):
            yield function
        elif isinstance(value, type) and depth and value.__module__ == namespace.get("__name__", value.__module__):
            yield from _named(vars(value), depth - 1)


def _has_new_host_code(source: Source) -> bool:
    """Whether any host function's code has changed, if only in its lines."""
    old, new = (
        [code for pairs in outline.functions.values() for code, node in pairs if not syntax.is_device_code(node)]
        for outline in (source.old, source.new)
    )
    return source.is_saved and old != new


def _is_host_def(source: Source, code: CodeType) -> bool:
    """Not so a function that an earlier save has superseded, nor one for a part of another, as a loop's trip is."""

    def shape(code: CodeType) -> tuple[object, ...]:
        return code.co_varnames[: code.co_argcount], code.co_freevars

    known = source.old.functions.get(code.co_qualname, ())
    return any(shape(each) == shape(code) and not syntax.is_device_code(node) for each, node in known)


def _counterpart(code: CodeType, source: Source) -> tuple[CodeType, ast.FunctionDef] | None:
    candidates = source.new.functions.get(code.co_qualname, [])
    siblings = [each.co_firstlineno for each, _ in source.old.functions.get(code.co_qualname, [])]
    if len(candidates) == len(siblings) and code.co_firstlineno in siblings:
        return candidates[siblings.index(code.co_firstlineno)]
    return candidates[-1] if candidates and len(siblings) <= 1 else None


def _signature_parts(node: ast.FunctionDef) -> list[ast.expr]:
    annotations = (each.annotation for each in ast.walk(node.args) if isinstance(each, ast.arg))
    return [part for part in (*annotations, *node.args.defaults, *node.args.kw_defaults, node.returns) if part]


@syntax.remembered
def _signature(node: ast.FunctionDef) -> str:
    return syntax.fingerprint([node.args, node.returns])


def _decorated(scope: Scope, node: ast.FunctionDef, cells: Mapping[str, CellType]) -> Any:
    code = next(code for pairs in scope.source.new.functions.values() for code, each in pairs if each is node)
    function = _build(scope.source, code, node, cells, lambda expression: _evaluate(scope, expression, cells, {}))
    for decorator in reversed(node.decorator_list):
        function = _evaluate(scope, decorator, cells, {})(function)
    return function


def _build(source: Source, code: CodeType, node: ast.FunctionDef, cells: Mapping[str, CellType], value: Any) -> Any:
    for name in code.co_freevars:
        if name not in cells:
            raise source.restart(f"`{node.name}` now uses `{name}`, which the function around it has not kept", node)
    function = FunctionType(code, vars(source.module), closure=tuple(cells[name] for name in code.co_freevars))
    _sign(function, node, value)
    return function


def _sign(function: FunctionType, node: ast.FunctionDef, value: Any) -> None:
    """Give it its defaults and annotations. `value` evaluates an expression."""
    arguments = node.args
    function.__defaults__ = tuple(map(value, arguments.defaults)) or None
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    function.__kwdefaults__ = {each.arg: value(default) for each, default in keywords if default}
    annotations = {each.arg: each.annotation for each in (*arguments.posonlyargs, *arguments.args)}
    is_postponed = function.__code__.co_flags & __future__.annotations.compiler_flag
    evaluate = ast.unparse if is_postponed and not syntax.is_device_code(node) else value
    function.__annotations__ = {
        name: evaluate(each) for name, each in (annotations | {"return": node.returns}).items() if each is not None
    }


def _signature_values(definition: Definition) -> dict[str, Any]:
    """What the annotations and defaults came to, by their syntax: they may have used locals that are gone."""
    node, function = definition.node, definition.function
    annotations = {each.arg: each.annotation for each in node.args.args} | {"return": node.returns}
    values = {syntax.fingerprint(each): definition._annotation(name) for name, each in annotations.items() if each}
    return values | dict(zip(map(syntax.fingerprint, node.args.defaults), function.__defaults__ or (), strict=True))


def _evaluate(scope: Scope, expression: ast.expr, cells: Mapping[str, CellType], names: dict[str, Any]) -> Any:
    try:
        wanted = {node.id for node in ast.walk(expression) if isinstance(node, ast.Name)}
        found = {name: cells[name].cell_contents if name in cells else scope.own(name) for name in wanted}
        local = names | {name: value for name, value in found.items() if value is not ABSENT}
        return eval(compile(ast.Expression(expression), scope.source.new.path, "eval"), scope.globals, local)
    except Exception as error:
        raise scope.source.error(f"{type(error).__name__}: {error}", expression) from None
