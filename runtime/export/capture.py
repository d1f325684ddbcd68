"""Watching what a program does to its arrays, up to its first frame."""

from __future__ import annotations

import ast
import inspect
import linecache
from dataclasses import replace
from pathlib import Path
from traceback import walk_stack
from types import FrameType

import numpy as np

from glisk.runtime import stream
from glisk.runtime.export.kernels import Compiler, Exported
from glisk.runtime.stream import Copy, Fill, Launch, Write

_RUNTIME = Path(__file__).parents[1]

Step = Launch | Write | Fill | Copy


def _lines_in_progress() -> dict[FrameType, int]:
    return dict(walk_stack(inspect.currentframe()))


class Capture(stream.Consumer):
    wants_plain_calls = True

    def __init__(self, compiler: Compiler) -> None:
        self.steps: list[Step] = []
        # Where the frame starts in `steps`; None if the program has no main loop.
        self.frame_start: int | None = None
        self.kernels: dict[Launch, Exported] = {}
        self._compiler = compiler
        # For each step, the line that each of the program's frames was at.
        self._lines: dict[Step, dict[FrameType, int]] = {}

    def on_command(self, command: stream.Command) -> None:
        if isinstance(command, Launch):  # now, since a later `init` may bring other options
            self.kernels[command] = self._compiler.compile_launch(command)
        elif isinstance(command, Write):
            command = replace(command, data=np.frombuffer(command.data.tobytes(), np.uint8))
        if isinstance(command, Step):
            self.steps.append(command)
            self._lines[command] = _lines_in_progress()

    def end_frame(self) -> None:
        """Call as a frame is shown. It began with the innermost loop around this call that has launched anything."""
        for frame, line in _lines_in_progress().items():
            for loop in _loops_around(frame, line):
                inside = [step for step in self.steps if self._lines[step].get(frame) in loop]
                if any(isinstance(step, Launch) for step in inside):
                    self.frame_start = self.steps.index(inside[0])
                    return


def _loops_around(frame: FrameType, line: int) -> list[range]:
    """The lines of each loop of the frame's function that holds `line`, innermost first."""
    code = frame.f_code
    if Path(code.co_filename).is_relative_to(_RUNTIME):
        return []
    tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    loops = (node for node in ast.walk(tree) if isinstance(node, ast.For | ast.While))
    spans = (range(loop.lineno, (loop.end_lineno or 0) + 1) for loop in loops if loop.lineno >= code.co_firstlineno)
    return sorted((span for span in spans if line in span), key=len)
