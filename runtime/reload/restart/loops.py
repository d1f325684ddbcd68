"""The program's main loop: the outermost one that is running when it shows a frame or calls a kernel."""

from __future__ import annotations

import ast
import functools
import itertools
import math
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
    """Makes a `for` loop carry on from the number that it had reached, once it has had its first turn."""

    def __init__(self, loop: Loop, reached: float) -> None:
        self._loop, self._reached = loop, reached

    def install(self, tree: ast.Module, module: ModuleType) -> None:
        """An iterator cannot be reached once its loop runs, so the loop's own is wrapped before it is compiled."""
        for node in ast.walk(tree):
            if isinstance(node, ast.For) and node.lineno == self._loop.node.lineno:
                node.iter = ast.copy_location(
                    ast.Call(ast.Name("__carry_on__", ast.Load()), [node.iter], []), node.iter
                )
                vars(module)["__carry_on__"] = self._carry_on
        ast.fix_missing_locations(tree)

    def _carry_on(self, items: Iterable[Any]) -> Iterable[Any]:
        reached, self._reached = self._reached, math.nan  # a later run of the loop starts at its beginning
        return items if math.isnan(reached) else _skipping(iter(items), reached)


def _skipping(items: Iterator[Any], reached: float) -> Iterator[Any]:
    def number(item: Any) -> Any:
        return item[0] if isinstance(item, tuple) else item

    first = list(itertools.islice(items, 1))
    if first and isinstance(number(first[0]), numbers.Real):
        low, high = sorted([number(first[0]), reached])
        items = itertools.dropwhile(lambda item: low <= number(item) <= high, items)
    return itertools.chain(first, items)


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
