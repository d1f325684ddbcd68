"""The program's main loop: the outermost one that is running when it shows a frame or calls a kernel."""

from __future__ import annotations

import ast
import functools
import itertools
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher
from types import FrameType

from glisk.runtime.reload import originals
from glisk.runtime.reload.hooks import RunningLoop

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True, eq=False)
class Loop:
    path: str
    node: ast.For | ast.While
    function: str

    def successor(self) -> Loop | None:
        """The loop most like this one, in the program as it was last imported."""
        lines = _lines(self.node)

        def likeness(other: Loop) -> tuple[float, bool]:
            return SequenceMatcher(None, lines, _lines(other.node)).ratio(), other.function == self.function

        return max(reversed(_loops(self.path)), key=likeness, default=None)


def number_reached(loop: RunningLoop) -> float | None:
    """The number that a `for` loop was last given, alone or first in a tuple."""
    return _number(loop.begun)


def skip_to(loop: RunningLoop, reached: float | None) -> bool:
    """Make a `for` loop go on from after that number. False if it does not count."""
    if loop.items is None or reached is None or (first := number_reached(loop)) is None:
        return False
    low, high = sorted([first, reached])
    loop.items = itertools.dropwhile(lambda item: (n := _number(item)) is not None and low <= n <= high, loop.items)
    return True


def _number(item: object) -> float | None:
    first = item[0] if isinstance(item, tuple) and item else item
    return float(first) if isinstance(first, numbers.Real) else None


def source_line(frame: FrameType, number: int) -> bytes:
    """The line as its file was imported."""
    return b"".join(originals.contents[frame.f_code.co_filename].splitlines()[number - 1 : number]).strip()


def running_loop(frame: FrameType) -> Loop | None:
    """The outermost loop that the frame is in the body of."""
    for loop in _loops(frame.f_code.co_filename):
        is_inside = loop.node.body[0].lineno <= frame.f_lineno <= (loop.node.body[-1].end_lineno or 0)
        if is_inside and loop.function == frame.f_code.co_name:
            return loop
    return None


def users_frames(frames: Iterable[FrameType]) -> list[FrameType]:
    found = (frame for frame in frames if frame.f_code.co_filename in originals.contents)
    return [frame for frame in found if frame.f_globals.get("__package__") != "glisk"]


def _loops(path: str) -> list[Loop]:
    return _outermost_loops(path, originals.contents[path])


@functools.lru_cache(maxsize=16)
def _outermost_loops(path: str, content: bytes) -> list[Loop]:
    found = []

    def visit(node: ast.AST, function: str, in_loop: bool) -> None:
        if isinstance(node, _SCOPES):
            function, in_loop = node.name, False
        elif isinstance(node, ast.For | ast.While) and not in_loop:
            found.append(Loop(path, node, function))
            in_loop = True
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                visit(child, function, in_loop)

    visit(ast.parse(content), "<module>", False)
    return found


def _lines(node: ast.AST) -> list[str]:
    return [line.strip() for line in ast.unparse(node).splitlines()]
