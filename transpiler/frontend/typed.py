"""Where text that was never in a file may still be: `-c`, standard input, the prompt's history, and `exec`'s callers.

All of it is only a candidate, until it has compiled to the very code in question.
"""

from __future__ import annotations

import itertools
import os
import sys
import textwrap
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FrameType

Lines = tuple[str, ...]

_LONGEST_PATH = 4096


def candidates(code: CodeType) -> Iterator[Lines]:
    for text in _texts(code):
        if "def" in text and code.co_name in text:
            yield split(text)
    for statement in _history(code.co_name):
        yield from _with_repeats(statement)


def split(text: str) -> Lines:
    return tuple(line + "\n" for line in text.replace("\r\n", "\n").removesuffix("\n").split("\n"))


def _texts(code: CodeType) -> Iterator[str]:
    yield from sys.orig_argv
    if code.co_filename == "<stdin>":
        with suppress(OSError, AttributeError):  # unless it is a file
            yield os.pread(0, os.fstat(0).st_size, 0).decode(errors="replace")
    paths = []
    for value in _callers_values():
        if isinstance(value, str | bytes):
            text = value if isinstance(value, str) else value.decode(errors="replace")
            yield text
            if text[:1].isspace() and "def" in text:  # as for `exec(textwrap.dedent(text))`
                yield textwrap.dedent(text)
        if isinstance(value, str | os.PathLike) and len(path := str(value)) < _LONGEST_PATH and path.endswith(".py"):
            paths.append(path)
    for path in dict.fromkeys(paths):  # as for `exec(open("kernels.py").read())`
        with suppress(OSError, SyntaxError, ValueError), tokenize.open(path) as file:
            yield file.read()


def _callers_values() -> Iterator[object]:
    """The variables and literals of the running code, innermost first, and the items of small collections there."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__package__") != __package__:
            named = (frame.f_globals.get(name) for name in frame.f_code.co_names)
            for value in (*frame.f_code.co_consts, *named, *dict(frame.f_locals).values()):
                yield value
                if isinstance(value, list | tuple | dict) and type(value).__module__ == "builtins":
                    yield from list(itertools.islice(value.values() if isinstance(value, dict) else value, 100))
        frame = frame.f_back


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
