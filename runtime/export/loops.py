"""Notices the user's loops as they are entered and left."""

from __future__ import annotations

import ast
import inspect
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from glisk.runtime.export.script.authorship import is_users
from glisk.runtime.export.script.tracing import Loop
from glisk.runtime.program.routines import own_nodes
from glisk.transpiler.errors import CompilationError
from glisk.transpiler.frontend.source import find_definition


@dataclass(eq=False)
class Entered:
    frame: FrameType
    loop: Loop
    # The function's outermost loops that come after it.
    later: list[Loop]


class LoopWatcher:
    def __init__(self, on_entry: Callable[[Entered], None], on_exit: Callable[[Entered], None]) -> None:
        self._on_entry, self._on_exit = on_entry, on_exit
        # By id, since hashing code is slow and every call looks here.
        self._loops: dict[int, tuple[CodeType, dict[int, list[Loop]]]] = {}
        # The outermost comes first.
        self.under_way: list[Entered] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        before = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(before)

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        code = frame.f_code
        if id(code) not in self._loops:
            self._loops[id(code)] = code, _loops_by_line(code, frame.f_globals.get("__name__") or "")
        return self._on_line if self._loops[id(code)][1] else None

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        _, by_line = self._loops[id(frame.f_code)]
        around = [] if event == "return" else by_line.get(frame.f_lineno, [])
        while self.under_way and self.under_way[-1].frame is frame and self.under_way[-1].loop not in around:
            self._on_exit(self.under_way.pop())
        for loop in around[sum(each.frame is frame for each in self.under_way) :]:
            later = {each[0]: None for each in by_line.values() if each[0].lineno > (loop.end_lineno or 0)}
            self.under_way.append(Entered(frame, loop, list(later)))
            self._on_entry(self.under_way[-1])
        return self._on_line


def _loops_by_line(code: CodeType, module: str) -> dict[int, list[Loop]]:
    """The function's own loops around each line, outermost first."""
    if not is_users(code, module) or code.co_flags & inspect.CO_GENERATOR:
        return {}
    lines = tuple(linecache.getlines(code.co_filename))
    try:
        body = (ast.parse("".join(lines)) if code.co_name == "<module>" else find_definition(code, lines)).body
    except CompilationError:  # a class, a lambda or a comprehension
        return {}
    found: dict[int, list[Loop]] = {}
    for node in own_nodes(body):
        if isinstance(node, Loop):
            for line in range(node.lineno, (node.body[-1].end_lineno or 0) + 1):
                found.setdefault(line, []).append(node)
    return found
