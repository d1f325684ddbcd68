"""A source file as hot reload sees it: constants, imports and definitions, and the host code around them."""

from __future__ import annotations
import __future__

import ast
import enum
import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from glisk.runtime.reload.originals import decode_lines
from glisk.transpiler.errors import GliskError
from glisk.transpiler.ir import Position

DEVICE_DECORATORS = frozenset({"kernel", "func", "pyfunc", "real_func"})


class Role(enum.Enum):
    IMPORT = enum.auto()
    ASSIGNMENT = enum.auto()
    FUNCTION = enum.auto()
    CLASS = enum.auto()
    HOST = enum.auto()


@dataclass(frozen=True, eq=False)
class Statement:
    """A statement of the module, or of the class that `scope` leads to."""

    scope: tuple[str, ...]
    role: Role
    node: ast.stmt
    names: tuple[str, ...]  # what it binds
    # Its syntax, less comments, layout, and the kernels and functions inside, which are compared on their own.
    fingerprint: str

    @functools.cached_property
    def reads(self) -> frozenset[str]:
        return mentions(self.node)


# A statement's identity from one version of a file to the next.
Key = tuple[tuple[str, ...], Role, object, int]


class Outline:
    """One version of a file. Raises SyntaxError if it is not Python."""

    def __init__(self, path: str, content: bytes) -> None:
        self.path = path
        try:
            self.lines = decode_lines(content)
            self.tree = ast.parse("".join(self.lines), path)
        except (SyntaxError, ValueError) as error:
            if getattr(error, "text", None):
                raise
            raise GliskError(f"{path} cannot be read as Python: {error}") from None
        self.code = compile(self.tree, path, "exec", dont_inherit=True)

    @functools.cached_property
    def statements(self) -> dict[Key, Statement]:
        found: dict[Key, Statement] = {}
        seen = Counter[object]()
        for statement in _statements(self.tree.body, ()):
            identity = statement.scope, statement.role, statement.names or statement.fingerprint
            found[(*identity, seen[identity])] = statement
            seen[identity] += 1
        return found

    @functools.cached_property
    def functions(self) -> dict[str, list[tuple[CodeType, ast.FunctionDef]]]:
        """Every `def`, at any depth, by qualified name and in the order written."""
        nodes = {
            (node.name, first_line(node)): node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef)
        }
        found: dict[str, list[tuple[CodeType, ast.FunctionDef]]] = {}
        for code in sorted(_nested_code(self.code), key=lambda code: code.co_firstlineno):
            if node := nodes.get((code.co_name, code.co_firstlineno)):
                found.setdefault(code.co_qualname, []).append((code, node))
        return found

    @functools.cached_property
    def variables(self) -> frozenset[str]:
        """The module's names that host code changes as it runs, which are state rather than constants."""
        host = (statement.node for statement in self.statements.values() if statement.role is Role.HOST)
        names = {name for node in host for name in _stored(node)}
        return frozenset(names.union(*(node.names for node in ast.walk(self.tree) if isinstance(node, ast.Global))))

    @functools.cached_property
    def arguments(self) -> frozenset[tuple[str | None, str]]:
        """Each variable that is passed to a call, after the name of what is called."""
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        passed = ((call, each) for call in calls for each in (*call.args, *(k.value for k in call.keywords)))
        return frozenset((last_name(call.func), each.id) for call, each in passed if isinstance(each, ast.Name))

    def position(self, node: Any) -> Position:
        text = self.lines[node.lineno - 1].rstrip()
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        column, end_column = (len(text.encode()[:offset].decode()) for offset in (node.col_offset, end))
        return Position(self.path, node.lineno, column, end_column, text)

    def compile_statement(self, node: ast.stmt) -> CodeType:
        flags = self.code.co_flags & __future__.annotations.compiler_flag
        code: CodeType = compile(ast.Module([node], []), self.path, "exec", flags, dont_inherit=True)
        return code


def local_names(function: ast.AST) -> set[str]:
    inside = list(ast.walk(function))
    assigned = {node.id for node in inside if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    defined = {node.name for node in inside[1:] if isinstance(node, ast.FunctionDef)}
    return assigned | defined | {node.arg for node in inside if isinstance(node, ast.arg)}


def _stored(node: ast.AST) -> Iterator[str]:
    """The variables that are assigned to or changed in place."""
    match node:
        case (
            ast.Name(id=name, ctx=ast.Store())
            | ast.Subscript(value=ast.Name(id=name), ctx=ast.Store())
            | ast.Attribute(value=ast.Name(id=name), ctx=ast.Store())
            | ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name))))
        ):
            yield name
        case ast.FunctionDef() | ast.ClassDef() | ast.Lambda() | ast.comprehension():
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _stored(child)


def first_line(node: ast.FunctionDef) -> int:
    return node.decorator_list[0].lineno if node.decorator_list else node.lineno


def last_name(node: ast.AST) -> str | None:
    """`c` for `c` and for `a.b.c`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def mentions(tree: ast.AST) -> frozenset[str]:
    """The variables, attributes and imported names that appear, other than as the target of a plain assignment."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.alias):
            names.add(node.name)
        elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            names.add(last_name(node) or "")
    return frozenset(names)


def attributes(tree: ast.AST) -> set[str]:
    return {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}


def is_device_code(node: object) -> bool:
    return isinstance(node, ast.FunctionDef) and any(last_name(d) in DEVICE_DECORATORS for d in node.decorator_list)


def fingerprint(node: object) -> str:
    """Like `ast.dump`, without docstrings or nested kernels and functions."""
    if isinstance(node, list):
        return f"[{','.join(fingerprint(item) for item in node if not is_device_code(item) and not is_inert(item))}]"
    if isinstance(node, ast.AST):
        return f"{type(node).__name__}({','.join(fingerprint(value) for _, value in ast.iter_fields(node))})"
    return repr(node)


def is_inert(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _statements(body: list[ast.stmt], scope: tuple[str, ...]) -> Iterator[Statement]:
    for node in body:
        match node:
            case _ if is_inert(node):
                pass
            case ast.If(test=test, orelse=[]) if ast.unparse(test) == "__name__ == '__main__'":
                yield from _statements(node.body, scope)
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                text = fingerprint(node)
                yield Statement(scope, Role.IMPORT, node, tuple(a.asname or a.name for a in aliases), text)
            case ast.FunctionDef(name=name):
                text = fingerprint(node.decorator_list if is_device_code(node) else node)
                yield Statement(scope, Role.FUNCTION, node, (name,), text)
            case ast.ClassDef(name=name):
                yield Statement(scope, Role.CLASS, node, (name,), fingerprint([*node.bases, *node.decorator_list]))
                yield from _statements(node.body, (*scope, name))
            case _:
                names = tuple(dict.fromkeys(_assigned(node) or ()))
                yield Statement(scope, Role.ASSIGNMENT if names else Role.HOST, node, names, fingerprint(node))


def _assigned(node: ast.AST) -> list[str] | None:
    """The variables set by a statement that does nothing else."""
    parts: list[ast.AST]
    match node:
        case ast.Name(id=name):
            return [name]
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


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_code(constant)
