"""The statements of a set-up that assign nothing: which of them run after an edit, and which need a restart."""

from __future__ import annotations

import ast
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import nullcontext
from types import FunctionType

import numpy as np

from glisk.runtime import stream
from glisk.runtime.launch.kernel import Kernel
from glisk.runtime.reload import arrays, syntax
from glisk.runtime.reload.attempt import Attempt
from glisk.runtime.reload.carry import parts
from glisk.runtime.reload.guard import ArrayGuard, Overwrites
from glisk.runtime.reload.reach import Reach, host_function
from glisk.runtime.reload.scopes import CallScope, Scope
from glisk.runtime.reload.statements import Role, Statement, statements

_MUTABLE = (list, dict, set, np.ndarray)


class Effects:
    """`state` gives the memory that the simulation changes, which nothing but a new statement may overwrite."""

    def __init__(self, attempt: Attempt, state: Callable[[], Container[stream.Memory]]) -> None:
        self._attempt, self._state = attempt, state

    def consider(self, scope: Scope, statement: Statement, earlier: Statement | None, lines: Container[int]) -> None:
        """`lines` are those of the statements that the set-up's replay sees to."""
        source, node = scope.source, statement.node
        if earlier is None:
            if _starts_afresh(scope, node):
                raise source.restart(f"`{syntax.header(node)}` has been added to the set-up", node)
            self._defer(scope, node, is_new=True)
        elif earlier.fingerprint != statement.fingerprint:
            if not (_is_setting(scope, node) or _is_print(node)):
                raise source.restart(f"`{syntax.header(node)}` has changed, and has already run", node)
            self._defer(scope, node, is_new=False)
        elif not _is_print(node):
            self._follow(scope, statement)
            self._check_helpers(scope, statement, lines)

    def consider_removal(self, scope: Scope, statement: Statement) -> None:
        if not _is_print(statement.node):
            raise scope.source.restart(f"`{syntax.header(statement.node)}` has been removed, but has already run")

    def _follow(self, scope: Scope, statement: Statement) -> None:
        """An unedited statement may still read values that have changed."""
        source, node, reach = scope.source, statement.node, Reach(self._attempt, through_calls=False)
        changed = sorted(name for name in statement.reads if reach.reaches(scope, [name]))
        if not changed:
            return
        if _is_setting(scope, node):
            self._defer(scope, node, is_new=False)
        elif _starts_afresh(scope, node) or _makes_something(scope, statement, changed):
            raise source.restart(f"`{syntax.header(node)}` has already run with the old `{changed[0]}`", node)
        else:
            self._attempt.notes.append(f"{source.line(node)} ran with the old `{changed[0]}`, and has not run again.")

    def _check_helpers(self, scope: Scope, statement: Statement, lines: Container[int]) -> None:
        """A function that it called may have allocated an array, which would now be out of date."""
        attempt = self._attempt
        if not (attempt.changed or attempt.replaced):
            return
        for inner, function in _helpers(attempt, scope, statement.reads, set()):
            old = inner.source.old.definition(inner.code)
            known = set(map(syntax.fingerprint, syntax.own_statements(old.body) if old else ()))
            for node in syntax.own_statements(function.body):
                if not isinstance(node, ast.Assign | ast.AnnAssign) or node.lineno in lines:
                    continue
                names = [name for each in statements([node]) for name in each.names]
                if not any(arrays.storages(part) for name in names for part in parts(inner.get(name))):
                    continue
                # There is no following its arguments and locals, so anything that it reads may have gone into them.
                has_locals = not syntax.variables(node).isdisjoint(inner.cells().keys() - {"self"})
                is_edited = syntax.fingerprint(node) not in known or (has_locals and _differ(old, function))
                reads = syntax.reads(function if has_locals else node)
                is_passed = has_locals and Reach(attempt, through_calls=False).reaches(scope, statement.reads)
                if is_edited or is_passed or Reach(attempt).reaches(inner, reads):
                    raise inner.source.restart(f"`{function.name}` has already allocated `{names[0]}`", node)

    def _defer(self, scope: Scope, node: ast.stmt, is_new: bool) -> None:
        def run() -> None:
            what = f"{scope.source.line(node)}, `{syntax.header(node)}`,"
            state, has_changed = self._state(), self._attempt.has_changed
            guard = ArrayGuard(lambda memory: memory in state or bool(has_changed and has_changed(memory)))
            try:
                with nullcontext() if is_new else stream.followed_by(guard):
                    scope.run(node)
            except Overwrites:
                self._attempt.notes.append(f"{what} has not run again: it would overwrite the simulation's arrays.")
            else:
                self._attempt.notes.append(f"{what} has run{'' if is_new else ' again'}.")

        self._attempt.effects.append(run)


def builds(scope: Scope, statement: Statement) -> set[str]:
    """The variables whose values it helps to make: the fields that it places, and the data that it fills in."""
    match statement.node:
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr="place"), args=fields)):
            return {name for field in fields for name in syntax.reads(field)}
    return {name for name in statement.alters if isinstance(scope.get(name), _MUTABLE)}


def _makes_something(scope: Scope, statement: Statement, changed: list[str]) -> bool:
    """Whether it sets variables, or may fill in data that has just been made again."""
    is_filling = any(isinstance(scope.get(name), _MUTABLE) for name in changed)
    return is_filling or any(
        each.role is Role.ASSIGNMENT for each in statements(syntax.own_statements([statement.node]))
    )


def _helpers(
    attempt: Attempt, scope: Scope, names: Iterable[str], seen: set[FunctionType]
) -> Iterator[tuple[CallScope, ast.FunctionDef]]:
    """The program's functions that these names lead to, directly or not."""
    for name in names:
        function = host_function(scope.get(name))
        if function and function not in seen and (source := attempt.sources.get(id(function.__globals__))):
            seen.add(function)
            if node := source.new.definition(function.__code__):
                inner = CallScope.of(source, function, scope.get(name.rpartition(".")[0]) if "." in name else None)
                yield inner, node
                yield from _helpers(attempt, inner, syntax.reads(node), seen)


def _differ(old: ast.FunctionDef | None, new: ast.FunctionDef) -> bool:
    return syntax.fingerprint(old) != syntax.fingerprint(new)


def _is_setting(scope: Scope, node: ast.stmt) -> bool:
    """Whether all that it does is to call a kernel, or to set something in one of Glisk's objects."""
    match node:
        case ast.Expr(value=ast.Call(func=callee)):
            if isinstance(scope.get(syntax.dotted(callee) or ""), Kernel):
                return True
            return isinstance(callee, ast.Attribute) and _is_glisks(scope, callee.value)
        case ast.Assign(targets=[target]):
            return _is_glisks(scope, target)
        case ast.For(body=body, orelse=[]):
            return all(_is_setting(scope, each) for each in body)
    return False


def _is_glisks(scope: Scope, node: ast.expr) -> bool:
    while (name := syntax.dotted(node)) is None and isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return name is not None and type(scope.get(name)).__module__.startswith("glisk")


def _is_print(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(value=ast.Call(func=ast.Name(id="print"), keywords=keywords)):
            return all(keyword.arg != "file" for keyword in keywords)
    return False


def _starts_afresh(scope: Scope, node: ast.stmt) -> bool:
    """Whether it calls `init` or `reset`, which discard every array."""
    called = (scope.get(syntax.dotted(each.func) or "") for each in ast.walk(node) if isinstance(each, ast.Call))
    return any(getattr(each, "__module__", None) == "glisk.runtime.lifecycle" for each in called if callable(each))
