"""The statements that set a program up, and which of them in an edited file are which in the old one."""

from __future__ import annotations

import ast
import enum
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from glisk.runtime.reload import syntax


class Role(enum.Enum):
    IMPORT = enum.auto()
    ASSIGNMENT = enum.auto()
    FUNCTION = enum.auto()
    CLASS = enum.auto()
    # Any other statement, which is there for what it does.
    EFFECT = enum.auto()


@dataclass(frozen=True, eq=False)
class Statement:
    role: Role
    node: ast.stmt
    # What it binds: variables, and attributes such as `self.dt`.
    names: tuple[str, ...] = ()

    @functools.cached_property
    def fingerprint(self) -> str:
        """Its syntax, less comments and layout. The body of a definition is compared on its own."""
        match self.node:
            case ast.FunctionDef(name=name, decorator_list=decorators):
                return name + syntax.fingerprint(decorators)
            case ast.ClassDef(name=name):
                return name + syntax.fingerprint([*self.node.bases, *self.node.keywords, *self.node.decorator_list])
        return syntax.fingerprint(self.node)

    @property
    def reads(self) -> frozenset[str]:
        return syntax.reads(self.node)

    @functools.cached_property
    def subject(self) -> Hashable:
        """What it is about, which an edit leaves as it is."""
        match self.node:
            case _ if self.names:
                return self.role, self.names
            case ast.Expr(value=ast.Call(func=part)) | ast.Assign(targets=[part]) | ast.For(target=part):
                return ast.unparse(part)
        return type(self.node).__name__

    @functools.cached_property
    def body(self) -> list[Statement]:
        return statements(self.node.body) if isinstance(self.node, ast.ClassDef) else []

    @functools.cached_property
    def alters(self) -> frozenset[str]:
        """What an effect visibly changes: by assigning to it or to an item, or by calling a method for no result."""
        return _altered(self.node) if self.role is Role.EFFECT else frozenset()


def statements(body: Sequence[ast.stmt], is_main: bool = True) -> list[Statement]:
    return [statement for node in body if not syntax.is_inert(node) for statement in _statements(node, is_main)]


def pair(old: Sequence[Statement], new: Sequence[Statement]) -> tuple[dict[Statement, Statement], list[Statement]]:
    """What each new statement was before, unless it has been added; and those that have been removed."""
    earlier: dict[Statement, Statement] = {}
    left = list(old)
    identities: list[Callable[[Statement], Hashable]] = [lambda each: each.fingerprint, lambda each: each.subject]
    for identity in identities:
        waiting: dict[Hashable, list[Statement]] = {}
        for statement in left:
            waiting.setdefault(identity(statement), []).append(statement)
        for statement in new:
            if statement not in earlier and (candidates := waiting.get(identity(statement))):
                earlier[statement] = candidates.pop(0)
        taken = set(earlier.values())
        left = [statement for statement in left if statement not in taken]
    return earlier, left


def _statements(node: ast.stmt, is_main: bool) -> Iterator[Statement]:
    match node:
        case ast.If(test=test, orelse=[]) if ast.unparse(test) == "__name__ == '__main__'":
            yield from statements(node.body) if is_main else ()
        case ast.Import() | ast.ImportFrom():
            yield Statement(Role.IMPORT, node, tuple(sorted(syntax.bound_names([node]))))
        case ast.FunctionDef(name=name):
            yield Statement(Role.FUNCTION, node, (name,))
        case ast.ClassDef(name=name):
            yield Statement(Role.CLASS, node, (name,))
        case ast.AnnAssign(value=None) | ast.Global() | ast.Nonlocal():
            pass
        case ast.Assign(targets=[ast.Tuple(elts=left)], value=ast.Tuple(elts=right)) if _are_apart(left, right):
            for target, value in zip(left, right, strict=True):
                yield from _statements(ast.copy_location(ast.Assign([target], value), value), is_main)
        case _:
            names = tuple(dict.fromkeys(_assigned(node) or ()))
            yield Statement(Role.ASSIGNMENT if names else Role.EFFECT, node, names)


def _are_apart(targets: list[ast.expr], values: list[ast.expr]) -> bool:
    """Whether `a, b = x, y` means `a = x`, then `b = y`."""
    read = {name for value in values for name in syntax.reads(value)}
    is_plain = len(targets) == len(values) and not any(isinstance(each, ast.Starred) for each in values)
    names = [syntax.dotted(target) for target in targets]
    return is_plain and all(name and not any(f"{each}.".startswith(f"{name}.") for each in read) for name in names)


def _assigned(node: ast.AST) -> list[str] | None:
    """The variables and attributes set by a statement that does nothing else."""
    parts: list[ast.AST]
    match node:
        case ast.Name() | ast.Attribute():
            return [name] if (name := syntax.dotted(node)) else None
        case ast.Assign(targets=targets) | ast.Tuple(elts=targets) | ast.List(elts=targets):
            parts = [*targets]
        case ast.AugAssign(target=target) | ast.AnnAssign(target=target, value=ast.expr()):
            parts = [target]
        case ast.If(body=body, orelse=orelse):
            parts = [*body, *orelse]
        case _:
            return None
    found = [_assigned(part) for part in parts]
    return None if None in found else [name for names in found for name in names or ()]


@syntax.remembered
def _altered(statement: ast.stmt) -> frozenset[str]:
    names: set[str | None] = {*syntax.bound_names([statement])}
    for node in syntax.own_nodes(statement):
        match node:
            case ast.Subscript(value=part, ctx=ast.Store()) | ast.Expr(value=ast.Call(func=ast.Attribute(value=part))):
                while isinstance(part, ast.Subscript):
                    part = part.value
                names.add(syntax.dotted(part))
            case ast.Attribute(ctx=ast.Store()):
                names.add(syntax.dotted(node))
    return frozenset(filter(None, names))
