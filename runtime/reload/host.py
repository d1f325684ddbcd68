"""Finding the edits to host code, which has already run or is running, and so cannot be replaced."""

from __future__ import annotations

import ast

from glisk.runtime.reload.attempt import Attempt, Source
from glisk.runtime.reload.outline import Role, Statement, fingerprint, is_device_code, is_inert
from glisk.runtime.reload.shapes import is_allocation


def hold_back_host_edits(source: Source, attempt: Attempt) -> None:
    edited, removed = source.edited(), source.removed()
    added_host = False
    for key, statement in edited.items():
        if source.holder(statement.scope) is None:  # inside a new class, which is run whole
            continue
        if statement.role is Role.HOST or (key in source.running and statement.role in (Role.FUNCTION, Role.CLASS)):
            source.held_back.add(key)
            added_host |= statement.role is Role.HOST
            old = source.running.get(key) or next((s for s in removed.values() if s.role is Role.HOST), None)
            node = _first_difference(statement.node, old.node) if old else statement.node
            reason = _reason(statement)
            if not hasattr(node, "body") and any(map(is_allocation, ast.walk(node))):
                reason += "; a field or ndarray that is already allocated keeps its shape and type"
            attempt.obstacles[source.new.path, key, statement.fingerprint] = source.error(reason, node)
    for key, statement in removed.items():
        if statement.role is Role.HOST:
            source.held_back.add(key)
            if not added_host:
                text = ast.unparse(statement.node).partition("\n")[0]
                message = f"host code has been removed (`{text}`), but it has already run or is running"
                attempt.obstacles[source.new.path, key] = source.error(message, None)


def _reason(statement: Statement) -> str:
    if statement.role is Role.HOST:
        return "host code has changed, and it is not run again"
    name = statement.names[0]
    if statement.role is Role.CLASS or is_device_code(statement.node):
        return f"the decorators or bases of `{name}` have changed, but host code already holds the old `{name}`"
    if any(map(is_device_code, ast.walk(statement.node))):
        return (
            f"the factory function `{name}` has changed its own locals or host code, and it is not run again; "
            "only the kernels and functions inside it reload"
        )
    return f"`{name}` is host code, which is not reloaded"


def _first_difference(new: ast.stmt, old: ast.stmt) -> ast.stmt:
    """The innermost statement of `new` that `old` lacks, or else `new`."""
    known = {fingerprint(node) for node in ast.walk(old) if isinstance(node, ast.stmt)}
    while changed := [
        child
        for child in ast.iter_child_nodes(new)
        if isinstance(child, ast.stmt) and not is_device_code(child) and not is_inert(child)
        if fingerprint(child) not in known
    ]:
        new = changed[0]
    return new
