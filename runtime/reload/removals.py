"""What a save takes away: a file's end, a name that is still in use, or a method that overrode another."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from importlib.util import resolve_name
from typing import Any

from glisk.runtime.reload.attempt import Attempt, Source
from glisk.runtime.reload.outline import Role, last_name, local_names


def check_complete(source: Source, sources: Sequence[Source]) -> None:
    """Raise if the file looks half-written: it has lost its end, or a name that is still in use."""
    statements, removed = source.new.statements.values(), source.removed().values()
    before, after = list(source.running.values())[-1:], list(statements)[-1:]
    if before and before[0].role is Role.HOST and before[0] in removed and not (after and after[0].role is Role.HOST):
        raise source.error("the file ends before its host code does, as if it were half-written", None)
    variables = {name for each in removed if not each.scope for name in each.names}
    variables -= source.new.variables | {name for each in statements if not each.scope for name in each.names}
    if any("*" in each.names for each in statements):
        variables -= _defined(sources, in_classes=False)
    members = {name for each in removed if each.scope for name in each.names} - _defined(sources, in_classes=True)
    for user in sources if variables or members else ():
        for name, node in _uses(user, source, variables, members):
            raise user.error(f"`{name}` is no longer defined in {source.new.path}, but it is still used here", node)


def drop_overrides(source: Source, attempt: Attempt) -> None:
    """Let the members of a base class show through where a subclass no longer has its own."""
    kept = {(each.scope, name) for each in source.new.statements.values() for name in each.names}
    for statement in source.removed().values():
        holder = source.holder(statement.scope)
        for name in statement.names if isinstance(holder, type) else ():
            is_inherited = any(name in vars(base) for base in holder.__mro__[1:-1])
            if is_inherited and name in vars(holder) and (statement.scope, name) not in kept:
                attempt.note(holder, name, vars(holder)[name])
                delattr(holder, name)
                attempt.changed.append((holder, name))


def _defined(sources: Sequence[Source], in_classes: bool) -> set[str]:
    """The names that any of the program's modules defines, or else any of its classes and their instances."""
    statements = (each for source in sources for each in source.new.statements.values())
    names = {name for each in statements if bool(each.scope) == in_classes for name in each.names}
    nodes = (node for source in sources for node in ast.walk(source.new.tree)) if in_classes else ()
    return names | {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}


def _uses(user: Source, owner: Source, variables: set[str], members: set[str]) -> Iterator[tuple[str, ast.AST]]:
    """Where `user` reads these variables of the module `owner`, or these members of anything."""
    pending: list[tuple[ast.AST, set[str]]] = [(user.new.tree, variables if user is owner else set())]
    while pending:
        node, visible = pending.pop()
        match node:
            case ast.FunctionDef() | ast.Lambda() | ast.ListComp() | ast.DictComp() | ast.GeneratorExp():
                visible = visible - local_names(node)
            case ast.Name(id=name, ctx=ast.Load()) if name in visible:
                yield name, node
            case ast.Attribute(value=value, attr=name, ctx=ast.Load()):
                if name in members or (name in variables and _module_named(value, user) is owner.module):
                    yield name, node
            case ast.ImportFrom(names=aliases) if _imported_from(node, user) == owner.module.__name__:
                yield from ((alias.name, alias) for alias in aliases if alias.name in variables)
        pending += [(child, visible) for child in reversed(list(ast.iter_child_nodes(node)))]


def _module_named(node: ast.expr, user: Source) -> Any:
    parent = _module_named(node.value, user) if isinstance(node, ast.Attribute) else user.module
    return getattr(parent, "__dict__", {}).get(last_name(node))


def _imported_from(node: ast.ImportFrom, user: Source) -> str | None:
    if node.level and not user.module.__package__:
        return None
    return resolve_name("." * node.level + (node.module or ""), user.module.__package__)
