"""Finding the syntax tree of a Python function: in its file, a notebook cell, `-c`, or the prompt's history."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import linecache
import sys
import warnings
from collections.abc import Iterator, Sequence
from types import CodeType

from glisk.transpiler.errors import CompilationError

Lines = tuple[str, ...]

# Every text that each file has had when one of its functions was decorated, oldest first.
_versions: dict[str, list[Lines]] = {}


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
    return next((version for version in reversed(versions) if _defines(version, code)), lines)


def remember(file: str, lines: Lines) -> None:
    """Note a text that hot reload is compiling code from. Those before it go, but for the first and the last."""
    versions = _versions.setdefault(file, [])
    versions[:] = dict.fromkeys([*versions[:1], *versions[-1:], lines])


def find_definition(code: CodeType, lines: Lines) -> ast.FunctionDef:
    """The `def` statement in `lines` that made `code`."""
    node = _definitions(lines).get((code.co_name, code.co_firstlineno))
    if node is None:
        raise CompilationError(
            f"cannot find the source of `{code.co_name}` in {code.co_filename}\n"
            "Kernels and functions are written with `def`, in a file, a notebook or at the prompt."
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


def _defines(lines: Sequence[str], code: CodeType) -> bool:
    pending = [_compile(lines)]
    while pending:
        candidate = pending.pop()
        if isinstance(candidate, CodeType):
            if candidate.co_name == code.co_name and candidate.replace(co_flags=code.co_flags) == code:
                return True
            pending.extend(candidate.co_consts)
    return False


def _typed_lines(code: CodeType) -> Lines:
    """Source that never was in a file. Only a text that compiles to the very same code is trusted."""
    if code.co_filename == "<string>":
        candidates: Iterator[Lines] = (tuple(word.splitlines(keepends=True)) for word in sys.orig_argv)
    else:
        candidates = (lines for statement in _history(code.co_name) for lines in _with_repeats(statement))
    return next((lines for lines in candidates if _defines(lines, code)), ())


def _history(name: str) -> Iterator[Lines]:
    """The statements typed at the prompt that define `name`, latest first."""
    readline = sys.modules.get("readline")
    if readline is None:
        return
    typed = [f"{readline.get_history_item(k + 1)}\n" for k in range(readline.get_current_history_length())]
    starts = [
        k
        for k, line in enumerate(typed)
        if line[0] not in " \t)]}#\n"
        and not (k and typed[k - 1].startswith("@") and line.startswith(("@", "def", "class")))
    ]
    for start, stop in reversed(list(itertools.pairwise([*starts, len(typed)]))):
        if any(f"def {name}" in line for line in typed[start:stop]):
            yield tuple(typed[start:stop])


def _with_repeats(lines: Lines) -> Iterator[Lines]:
    """The history drops a line that repeats the one before it, so try putting a few back."""
    for count in range(3):
        for repeated in itertools.combinations_with_replacement(range(len(lines)), count):
            yield tuple(line for k, line in enumerate(lines) for _ in range(1 + repeated.count(k)))
