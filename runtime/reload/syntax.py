"""Questions about syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterator

DEVICE_DECORATORS = frozenset({"kernel", "func", "pyfunc", "real_func"})

Loop = ast.For | ast.While
_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, in the order written, but stays out of inner functions and classes."""
    yield node
    if not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from own_nodes(child)


def blocks(node: ast.AST) -> list[list[ast.stmt]]:
    """The lists of statements directly inside a statement."""
    parts = (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ()))
    return [block for part in parts for name in ("body", "orelse", "finalbody") if (block := getattr(part, name, None))]


def all_statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        yield node
        for block in blocks(node):
            yield from all_statements(block)


def own_statements(body: list[ast.stmt]) -> list[ast.stmt]:
    inner = (node for node in body if not isinstance(node, _SCOPES))
    return [*body, *(each for node in inner for block in blocks(node) for each in own_statements(block))]


def local_names(function: ast.AST) -> set[str]:
    inside = list(ast.walk(function))
    assigned = {node.id for node in inside if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    defined = {node.name for node in inside[1:] if isinstance(node, ast.FunctionDef)}
    return assigned | defined | {node.arg for node in inside if isinstance(node, ast.arg)}


def bound_names(body: list[ast.stmt]) -> set[str]:
    """The variables that these statements bind in their own scope."""
    nodes = [node for statement in body for node in own_nodes(statement)]
    hidden = {each for node in nodes if isinstance(node, ast.comprehension) for each in ast.walk(node.target)}
    names = set()
    for node in nodes:
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) if node not in hidden:
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case _ if bound := getattr(node, "name", None) or getattr(node, "rest", None):
                names.add(bound)  # a definition, an exception, or part of a pattern
    return names


def dotted(node: ast.AST) -> str | None:
    """The text of a name, or of a chain of attributes that starts from one."""
    if isinstance(node, ast.Attribute):
        return (start := dotted(node.value)) and f"{start}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def reads(node: ast.AST) -> frozenset[str]:
    """Each name that is read, with the attributes that follow it."""

    def found(node: ast.AST) -> Iterator[str]:
        if (text := dotted(node)) is None:
            for child in ast.iter_child_nodes(node):
                yield from found(child)
        elif isinstance(getattr(node, "ctx", None), ast.Load):
            yield text

    return frozenset(found(node))


def given(tree: ast.AST, callees: set[str]) -> set[str]:
    """The names that are passed to calls of these."""
    calls = (each for each in ast.walk(tree) if isinstance(each, ast.Call) and last_name(each.func) in callees)
    arguments = (each for call in calls for each in (*call.args, *(keyword.value for keyword in call.keywords)))
    return {name for each in arguments if (name := dotted(each))}


def first_line(node: ast.FunctionDef) -> int:
    return node.decorator_list[0].lineno if node.decorator_list else node.lineno


def last_name(node: ast.AST) -> str | None:
    """`c` for `c` and for `a.b.c`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def mentions(tree: ast.AST) -> set[str]:
    """The variables and attributes that appear."""
    return {name for node in ast.walk(tree) if (name := last_name(node))}


def is_device_code(node: object) -> bool:
    return isinstance(node, ast.FunctionDef) and any(last_name(d) in DEVICE_DECORATORS for d in node.decorator_list)


def is_inert(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def fingerprint(node: object) -> str:
    """Like `ast.dump`, without docstrings. Inner functions count only by name: they are compared on their own."""
    if isinstance(node, list):
        parts = (each.name if isinstance(each, ast.FunctionDef) else each for each in node if not is_inert(each))
        return f"[{','.join(map(fingerprint, parts))}]"
    if isinstance(node, ast.AST):
        return f"{type(node).__name__}({','.join(fingerprint(value) for _, value in ast.iter_fields(node))})"
    return repr(node)


def header(node: ast.stmt) -> str:
    """The first line of a statement, as Python would write it."""
    return ast.unparse(node).partition("\n")[0]
