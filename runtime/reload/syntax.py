"""Questions about syntax trees."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

DEVICE_DECORATORS = frozenset({"kernel", "func", "pyfunc", "real_func"})

BLOCK_FIELDS = ("body", "orelse", "finalbody", "handlers", "cases")

T = TypeVar("T")
# By the text of a statement, what has been asked of it.
Answers = dict[Hashable, dict[object, Any]]
Loop = ast.For | ast.While
_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda
_COMPOUND = {ast.Module} | {kind for kind in ast.stmt.__subclasses__() if {"body", "cases"} & set(kind._fields)}


# By path, for the version that was parsed last.
_known: dict[str, Answers] = {}


def parse(lines: Sequence[str], path: str) -> ast.Module:
    """Each statement starts with what is known of one that had the same text in the file's last version."""
    tree, known = ast.parse("".join(lines), path), _known.get(path, {})
    answers = _known[path] = {}
    for node in all_statements(tree.body):
        text = node.col_offset, node.end_col_offset, *lines[first_line(node) - 1 : node.end_lineno]
        vars(node)["answers"] = answers.setdefault(text, known.get(text, {}))
    return tree


def remembered(question: Callable[[Any], T]) -> Callable[[Any], T]:
    """A save leaves most statements as they were, and walking them all again would take longer than compiling."""

    @functools.wraps(question)
    def ask(node: Any) -> T:
        answers: dict[object, T] | None = getattr(node, "answers", None)
        if answers is None:
            return question(node)
        if question not in answers:
            answers[question] = question(node)
        return answers[question]

    return ask


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, in the order written, but stays out of inner functions and classes."""
    yield node
    if not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from own_nodes(child)


def blocks(node: ast.AST) -> list[list[ast.stmt]]:
    """The lists of statements directly inside a statement."""
    if type(node) not in _COMPOUND:
        return []
    parts = (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ()))
    return [block for part in parts for name in ("body", "orelse", "finalbody") if (block := getattr(part, name, None))]


def all_statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        yield node
        if type(node) in _COMPOUND:
            for block in blocks(node):
                yield from all_statements(block)


def copy_statements(node: T) -> T:
    """A copy that shares its expressions."""
    copied = type(node).__new__(type(node))
    vars(copied).update(vars(node))
    for name in BLOCK_FIELDS:
        if isinstance(inner := getattr(node, name, None), list):
            setattr(copied, name, list(map(copy_statements, inner)))
    return copied


def own_statements(body: list[ast.stmt]) -> list[ast.stmt]:
    inner = (node for node in body if not isinstance(node, _SCOPES))
    return [*body, *(each for node in inner for block in blocks(node) for each in own_statements(block))]


@remembered
def local_names(function: ast.AST) -> frozenset[str]:
    inside = list(ast.walk(function))
    assigned = {node.id for node in inside if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    defined = {node.name for node in inside[1:] if isinstance(node, ast.FunctionDef)}
    return frozenset(assigned | defined | {node.arg for node in inside if isinstance(node, ast.arg)})


def bound_names(body: list[ast.stmt]) -> set[str]:
    """The variables that these statements bind in their own scope."""
    return set().union(*map(_bound_by, body))


@remembered
def _bound_by(statement: ast.stmt) -> frozenset[str]:
    nodes = list(own_nodes(statement))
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
    return frozenset(names)


def dotted(node: ast.AST) -> str | None:
    """The text of a name, or of a chain of attributes that starts from one."""
    if isinstance(node, ast.Attribute):
        return (start := dotted(node.value)) and f"{start}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


@remembered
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


def first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def last_name(node: ast.AST) -> str | None:
    """`c` for `c` and for `a.b.c`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


@remembered
def mentions(tree: ast.AST) -> frozenset[str]:
    """The variables and attributes that appear."""
    return frozenset(filter(None, map(last_name, ast.walk(tree))))


@remembered
def variables(tree: ast.AST) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))


def is_device_code(node: object) -> bool:
    return isinstance(node, ast.FunctionDef) and any(last_name(d) in DEVICE_DECORATORS for d in node.decorator_list)


def is_inert(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def fingerprint(node: object) -> str:
    """Like `ast.dump`, without docstrings. Inner functions count only by name: they are compared on their own."""
    if isinstance(node, list):
        parts = (each.name if isinstance(each, ast.FunctionDef) else each for each in node if not is_inert(each))
        return f"[{','.join(map(fingerprint, parts))}]"
    return _spelt(node) if isinstance(node, ast.AST) else repr(node)


@remembered
def _spelt(node: ast.AST) -> str:
    return f"{type(node).__name__}({','.join(fingerprint(value) for _, value in ast.iter_fields(node))})"


def header(node: ast.stmt) -> str:
    """The first line of a statement, as Python would write it."""
    return ast.unparse(node).partition("\n")[0]
