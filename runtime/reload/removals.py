"""What a save takes away: a file's end, a name that is still in use, or a method that overrode another."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import resolve_name
from typing import Any

from glisk.runtime.reload import syntax
from glisk.runtime.reload.attempt import Attempt, Source
from glisk.runtime.reload.outline import Outline
from glisk.runtime.reload.scopes import Scope, class_of
from glisk.runtime.reload.statements import Role, Statement, statements


def check_complete(source: Source, sources: Sequence[Source]) -> None:
    """Raise if the file looks half-written: it has lost its end, or a name that is still in use."""
    before, after = ([*map(_is_action, outline.tree.body)] for outline in (source.old, source.new))
    may_be_cut = source.new.is_main or source.old.content.startswith(source.new.content)
    if may_be_cut and any(before[-1:]) and not any(after[-1:]) and sum(after) < sum(before):
        raise source.error("the file ends before its host code does, as if it were half-written", None)
    gone = _names(source.old) - _names(source.new)
    variables = {name for scope, name in gone if not scope and "." not in name}
    if variables:
        variables -= syntax.bound_names(source.new.tree.body) | source.new.shared_variables
    if ((), "*") in _names(source.new):
        variables -= _defined(sources, in_classes=False)
    members = {name for scope, name in gone if scope}
    members -= _defined(sources, in_classes=True) if members else set()
    for user in sources if variables or members else ():
        for name, node in _uses(user, source, variables, members):
            raise user.error(f"`{name}` is no longer defined in {source.new.path}, but it is still used here", node)


def drop_overrides(source: Source, attempt: Attempt) -> None:
    """Let the members of a base class show through where a subclass no longer has its own."""
    for scope, name in _names(source.old) - _names(source.new):
        holder = class_of(Scope(source).get(".".join(scope))) if scope else None
        if holder and name in vars(holder) and any(name in vars(base) for base in holder.__mro__[1:-1]):
            attempt.on_failure(partial(setattr, holder, name, vars(holder)[name]))
            delattr(holder, name)
            attempt.mark(holder, name)


def _is_action(node: ast.stmt) -> bool:
    """Whether it does more than define something."""
    return isinstance(node, ast.If) or any(each.role is Role.EFFECT for each in statements([node]))


def _names(outline: Outline) -> set[tuple[tuple[str, ...], str]]:
    """What the module and its classes define, each name after the classes that it is in."""

    def found(body: list[Statement], scope: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
        for statement in body:
            yield from ((scope, name) for name in statement.names)
            yield from found(statement.body, (*scope, *statement.names))

    return set(found(outline.statements, ()))


def _defined(sources: Sequence[Source], in_classes: bool) -> set[str]:
    """The names that any of the program's modules defines, or else any of its classes and their instances."""
    names = {name for source in sources for scope, name in _names(source.new) if bool(scope) == in_classes}
    nodes = (node for source in sources for node in ast.walk(source.new.tree)) if in_classes else ()
    return names | {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}


def _uses(user: Source, owner: Source, variables: set[str], members: set[str]) -> Iterator[tuple[str, ast.AST]]:
    """Where `user` reads these variables of the module `owner`, or these members of anything."""
    pending: list[tuple[ast.AST, set[str]]] = [(user.new.tree, variables if user is owner else set())]
    while pending:
        node, visible = pending.pop()
        match node:
            case ast.FunctionDef() | ast.Lambda() | ast.ListComp() | ast.DictComp() | ast.GeneratorExp():
                visible = visible - syntax.local_names(node)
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
    return getattr(parent, "__dict__", {}).get(syntax.last_name(node))


def _imported_from(node: ast.ImportFrom, user: Source) -> str | None:
    if node.level and not user.module.__package__:
        return None
    return resolve_name("." * node.level + (node.module or ""), user.module.__package__)
