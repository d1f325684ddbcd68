"""The program's main loop: the outermost one that is running when it shows a frame or calls a kernel."""

from __future__ import annotations

import ast
import functools
import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from types import FrameType, ModuleType
from typing import Any

from glisk.runtime.reload import originals

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass(frozen=True, eq=False)
class Loop:
    path: str
    node: ast.For | ast.While
    function: str

    def count_in(self, running: Iterable[FrameType]) -> float | None:
        """The number in the variable of a `for`, or in the first of several."""
        variables = next((frame.f_locals for frame in running if frame.f_code.co_name == self.function), {})
        match self.node:
            case ast.For(target=ast.Name(id=name) | ast.Tuple(elts=[ast.Name(id=name), *_])):
                if isinstance(count := variables.get(name), numbers.Real):
                    return float(count)
        return None

    def successor(self) -> Loop | None:
        """The loop most like this one, in the program as it was last imported."""
        lines = _lines(self.node)

        def likeness(other: Loop) -> tuple[float, bool]:
            return SequenceMatcher(None, lines, _lines(other.node)).ratio(), other.function == self.function

        return max(reversed(_loops(self.path)), key=likeness, default=None)


class Count:
    """Lets a `for` loop of the main script skip the numbers that its last run went through."""

    def __init__(self, loop: Loop, tree: ast.Module, module: ModuleType) -> None:
        """An iterator cannot be reached once its loop runs, so the loop's own is wrapped before it is compiled."""
        self._done: list[float] = []
        for node in ast.walk(tree):
            if isinstance(node, ast.For) and node.lineno == loop.node.lineno:
                call = ast.Call(ast.Name("__carry_on__", ast.Load()), [node.iter], [])
                node.iter = ast.fix_missing_locations(ast.copy_location(call, node.iter))
        vars(module)["__carry_on__"] = self._remaining

    def skip(self, first: float, last: float) -> None:
        self._done = sorted([first, last])

    def _remaining(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if not (self._done and self._done[0] <= (item[0] if isinstance(item, tuple) else item) <= self._done[1]):
                self._done = []
                yield item
        self._done = []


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
