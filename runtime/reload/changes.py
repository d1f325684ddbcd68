"""How two versions of a program differ, statement by statement: what is renamed, and which calls may be affected."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from glisk.runtime.reload import syntax
from glisk.runtime.reload.statements import statements

# An old version of a file, and the new one.
Versions = tuple[ast.Module, ast.Module]

_IDENTIFIER = re.compile(r"(?<!Constant\()'(\w+)'")
_Definition = ast.FunctionDef | ast.ClassDef


def renames(files: Sequence[Versions]) -> dict[str, str]:
    """The new name of each variable, attribute, function and class that has one, told by its uses changing with it."""
    gone, added = _differences(files)
    alike: dict[tuple[str, ...], list[list[str]]] = {}
    for node in added:
        form, names = _taken_apart(_head(node))
        alike.setdefault(form, []).append(names)
    uses, votes = Counter[str](), Counter[tuple[str, str]]()
    for node in gone:
        form, names = _taken_apart(_head(node))
        uses.update(set(names))
        if others := alike.get(form):
            other = min(others, key=lambda each: sum(map(str.__ne__, names, each)))
            others.remove(other)
            # An allocation needs no second witness, but `a = 0` and `b = 0` may have nothing to do with each other.
            is_allocation = isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Call)
            pairs = {pair for pair in zip(names, other, strict=True) if pair[0] != pair[1]}
            votes.update([*pairs] * (2 if is_allocation and len(pairs) == 1 else 1))
    likely = [pair for pair, count in votes.most_common() if count > 1 and 2 * count >= uses[pair[0]]]
    found: dict[str, str] = {}
    for old, new in files if likely else ():
        _confirm(old, new, likely, found)
    return found


def is_renamed(old: ast.stmt, new: ast.stmt, names: Mapping[str, str]) -> bool:
    """Whether the statements differ only by these names."""
    (form, before), (other, after) = (_taken_apart(syntax.fingerprint(each)) for each in (old, new))
    return form == other and all(now in (was, names.get(was)) for was, now in zip(before, after, strict=True))


def may_change_arguments(files: Sequence[Versions], function: str) -> bool:
    """Whether an edit to host code may lead to what a function is passed. It goes by names, and errs towards yes."""
    host = [each for _, new in files for each in _host_statements(new.body, None)]
    callees, sources = {function}, set[str]()

    def is_involved(node: ast.stmt, owner: ast.FunctionDef | None) -> bool:
        if isinstance(node, ast.Return | ast.Expr) and owner and owner.name in sources and _gives(node):
            return True
        return not (callees.isdisjoint(_mentions(node)) and sources.isdisjoint(_stores(node)))

    size = 0
    while size < (size := len(callees) + len(sources)):
        for node, owner in host:
            if isinstance(node, ast.FunctionDef):
                if sources.intersection(each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)):
                    callees.add(node.name)
            elif isinstance(node, ast.ClassDef):
                callees.update([node.name] * ("__init__" in callees))
            elif is_involved(node, owner):
                sources |= _mentions(node) - {"self"}
                if isinstance(node, ast.Assign) and syntax.last_name(node.value) in callees:
                    callees |= _stores(node)
    gone, added = _differences(files)
    kept = [each for old, _ in files for each in _host_statements(old.body, None)]
    changed = {*gone, *added}
    return any(node in changed and is_involved(node, owner) for node, owner in (*kept, *host))


def _differences(files: Sequence[Versions]) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """The statements that only the old versions have, and those that only the new ones have, at any depth."""
    old, new = (
        [node for each in files if each[0] is not each[1] for node in syntax.all_statements(each[side].body)]
        for side in (0, 1)
    )
    return list(_beyond(old, new)), list(_beyond(new, old))


def _beyond(nodes: list[ast.stmt], others: list[ast.stmt]) -> Iterator[ast.stmt]:
    left = Counter(map(_head, others))
    for node in nodes:
        left[_head(node)] -= 1
        if left[_head(node)] < 0:
            yield node


def _own_parts(node: ast.stmt) -> list[object]:
    """All of it but the statements inside."""
    return [value for name, value in ast.iter_fields(node) if name not in syntax.BLOCK_FIELDS]


@syntax.remembered
def _head(node: ast.stmt) -> str:
    return type(node).__name__ + syntax.fingerprint(_own_parts(node))


def _taken_apart(fingerprint: str) -> tuple[tuple[str, ...], list[str]]:
    """Its form, and its identifiers."""
    parts = _IDENTIFIER.split(fingerprint)
    return tuple(parts[::2]), parts[1::2]


def _confirm(
    old: ast.Module | _Definition, new: ast.Module | _Definition, likely: list[tuple[str, str]], found: dict[str, str]
) -> None:
    """A rename takes one name out of a scope, and puts in another that was not there."""
    before, after = _declared(old), _declared(new)
    for was, now in likely:
        if was in before - after and now in after - before and was not in found and now not in found.values():
            found[was] = now
    inner = {node.name: node for node in syntax.own_statements(new.body) if isinstance(node, _Definition)}
    for node in syntax.own_statements(old.body):
        if isinstance(node, _Definition) and (other := inner.get(node.name) or inner.get(found.get(node.name, ""))):
            _confirm(node, other, likely, found)


def _declared(scope: ast.Module | _Definition) -> set[str]:
    attributes = (name.rpartition(".")[2] for each in statements(scope.body) for name in each.names)
    return syntax.bound_names(scope.body).union(attributes)


def _host_statements(
    body: list[ast.stmt], owner: ast.FunctionDef | None
) -> Iterator[tuple[ast.stmt, ast.FunctionDef | None]]:
    """Each with the function that it is in."""
    for node in body:
        if not syntax.is_device_code(node):
            yield node, owner
            for block in syntax.blocks(node):
                yield from _host_statements(block, node if isinstance(node, ast.FunctionDef) else owner)


def _own_nodes(node: ast.stmt) -> Iterable[ast.AST]:
    parts = (each for part in _own_parts(node) for each in (part if isinstance(part, list) else [part]))
    return (each for part in parts if isinstance(part, ast.AST) for each in ast.walk(part))


def _gives(node: ast.stmt) -> bool:
    return isinstance(node, ast.Return) or any(isinstance(each, ast.Yield | ast.YieldFrom) for each in _own_nodes(node))


@syntax.remembered
def _mentions(node: ast.stmt) -> frozenset[str]:
    return frozenset(filter(None, map(syntax.last_name, _own_nodes(node))))


@syntax.remembered
def _stores(node: ast.stmt) -> frozenset[str]:
    """The variables, attributes and parameters that it binds, and the containers that it may put something in."""
    names: set[str | None] = set()
    for each in (node, *_own_nodes(node)):
        match each:
            case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                names.add(syntax.last_name(each))
            case ast.Subscript(value=holder, ctx=ast.Store()):
                names.add(syntax.last_name(holder))
            case ast.Call(func=ast.Attribute(value=holder, attr="append" | "extend" | "insert" | "update" | "add")):
                names.add(syntax.last_name(holder))
            case ast.arg(arg=name) | ast.ClassDef(name=name):
                names.add(name)
            case ast.alias():
                names.add(each.asname or each.name)
    return frozenset(filter(None, names))
