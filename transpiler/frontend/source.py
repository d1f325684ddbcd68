"""Finding the syntax tree of a Python function: in its file, a notebook cell, or wherever else its text is."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import linecache
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import CodeType
from typing import Any

from glisk.transpiler.errors import CompilationError
from glisk.transpiler.frontend import autoreload, tokens, typed

Lines = typed.Lines

# Every text that each file has had when one of its functions was decorated, oldest first.
_versions: dict[str, list[Lines]] = {}
# The latest texts that were found elsewhere.
_typed: deque[Lines] = deque(maxlen=32)

_ADVICE = {
    "<string>": "Python drops what `exec` was given. Keep the text in a variable, or define the kernel in a file.",
    "<stdin>": "Python drops what it has read and run. Put the code in a file.",
}


def read_lines(code: CodeType, namespace: dict[str, object]) -> Lines:
    """The text that `code` was compiled from, even if its file has been edited since; empty if there is none."""
    linecache.checkcache(code.co_filename)
    lines = tuple(linecache.getlines(code.co_filename, namespace))
    if not lines:
        try:
            return tuple(inspect.findsource(code)[0])  # From Python 3.13, this knows the prompt's input.
        except OSError:
            return _typed_lines(code)
    versions = _versions.setdefault(code.co_filename, [])
    if lines not in versions:
        versions.append(lines)
    if len(versions) == 1:
        return versions[0]
    texts = itertools.chain(reversed(versions), _patches(lines))
    return next((text for text in texts if defines(text, code)), lines)


def _patches(lines: Lines) -> Iterator[Lines]:
    yield from map(typed.split, autoreload.patches(_compile(lines, ast.PyCF_ONLY_AST)))


def remember(file: str, lines: Lines) -> None:
    """Note a text that hot reload is compiling code from. Those before it go, but for the first and the last."""
    versions = _versions.setdefault(file, [])
    versions[:] = dict.fromkeys([*versions[:1], *versions[-1:], lines])


def find_definition(code: CodeType, lines: Lines) -> ast.FunctionDef:
    """The `def` statement in `lines` that made `code`."""
    node = _definitions(lines).get((code.co_name, code.co_firstlineno))
    if node is None:
        advice = _ADVICE.get(code.co_filename) if code.co_name != "<lambda>" else None
        raise CompilationError(
            f"cannot find the source of `{code.co_name}` in {code.co_filename}, line {code.co_firstlineno}\n"
            + (advice or "Kernels and functions are written with `def`, in a file, a notebook or at the prompt.")
        )
    return node


def enclosing_variables(node: ast.FunctionDef, lines: Lines) -> set[str]:
    """The parameters and variables of the functions that `node` is written inside."""
    names: set[str] = set()
    for outer in _definitions(lines).values():
        if outer.lineno < node.lineno <= (outer.end_lineno or 0):
            parts = [*ast.walk(outer.args), *(part for each in outer.body for part in _own_nodes(each))]
            names.update(part.arg for part in parts if isinstance(part, ast.arg))
            names.update(part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store))
            names.update(part.name for part in parts if isinstance(part, ast.ClassDef))
            names.update(part.asname or part.name for part in parts if isinstance(part, ast.alias))
            names.difference_update(*(part.names for part in parts if isinstance(part, ast.Global)))
    return names


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but stays out of inner scopes."""
    yield node
    if not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _own_nodes(child)


@functools.lru_cache(maxsize=32)
def _definitions(lines: Lines) -> dict[tuple[str, int], ast.FunctionDef]:
    tree = _compile(lines, ast.PyCF_ONLY_AST)
    return {
        (node.name, node.decorator_list[0].lineno if node.decorator_list else node.lineno): node
        for node in _statements(tree)
        if isinstance(node, ast.FunctionDef)
    }


def _statements(node: object) -> Iterator[object]:
    """Like `ast.walk`, but skips expressions, which are most of a file and hold no `def`."""
    yield node
    for suite in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, suite, ()):
            yield from _statements(child)


def _compile(lines: Sequence[str], flags: int = 0) -> object:
    """The compiled text, or None if it is not Python."""
    with warnings.catch_warnings(action="ignore"):  # Python has already given them once.
        try:
            return compile("".join(lines), "<source>", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
        except (SyntaxError, ValueError):
            return None


def _compile_as_body(lines: Sequence[str]) -> object:
    """As `%%timeit` compiles a cell: inside a function, on the cell's own lines."""
    function: Any = ast.parse("def inner(): pass")
    with suppress(SyntaxError, ValueError):
        function.body[0].body = ast.parse("".join(lines)).body
        return compile(function, "<source>", "exec", dont_inherit=True)
    return None


def defines(lines: Sequence[str], code: CodeType) -> bool:
    """Whether the text compiles to this very code."""
    pending = [_compile_as_body(lines) if code.co_filename == "<magic-timeit>" else _compile(lines)]
    while pending:
        candidate = pending.pop()
        if isinstance(candidate, CodeType):
            if candidate.co_name == code.co_name and candidate.replace(co_flags=code.co_flags) == code:
                return True
            pending.extend(candidate.co_consts)
    return False


def _typed_lines(code: CodeType) -> Lines:
    """Source that never was in a file. Only a text that compiles to the very same code is trusted."""
    # A factory may run long after the `exec` that defined it.
    for lines in itertools.chain(reversed(_typed), typed.candidates(code)):
        if (code.co_name, code.co_firstlineno) in _definitions(lines) and defines(lines, code):
            if lines not in _typed:
                _typed.append(lines)
            return lines
    text = tokens.rebuilt_text(code)
    return typed.split(text) if text else ()
