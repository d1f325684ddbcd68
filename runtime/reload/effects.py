"""The statements of a set-up that assign nothing: which of them run after an edit, and which need a restart."""

from __future__ import annotations

import ast
from collections.abc import Callable, Container
from contextlib import nullcontext

import numpy as np

from glisk.runtime import stream
from glisk.runtime.launch.kernel import Kernel
from glisk.runtime.reload import syntax
from glisk.runtime.reload.attempt import Attempt
from glisk.runtime.reload.guard import ArrayGuard, Overwrites
from glisk.runtime.reload.reach import Reach
from glisk.runtime.reload.scopes import Scope
from glisk.runtime.reload.statements import Statement

_MUTABLE = (list, dict, set, np.ndarray)


class Effects:
    """`state` gives the memory that the simulation changes, which nothing but a new statement may overwrite."""

    def __init__(self, attempt: Attempt, state: Callable[[], Container[stream.Memory]]) -> None:
        self._attempt, self._state = attempt, state

    def consider(self, scope: Scope, statement: Statement, earlier: Statement | None) -> None:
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
        elif _starts_afresh(scope, node) or any(isinstance(scope.get(name), _MUTABLE) for name in changed):
            raise source.restart(f"`{syntax.header(node)}` has already run with the old `{changed[0]}`", node)
        else:
            self._attempt.notes.append(f"{source.line(node)} ran with the old `{changed[0]}`, and has not run again.")

    def _defer(self, scope: Scope, node: ast.stmt, is_new: bool) -> None:
        def run() -> None:
            what = f"{scope.source.line(node)}, `{syntax.header(node)}`,"
            try:
                with nullcontext() if is_new else stream.followed_by(ArrayGuard(self._state())):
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
