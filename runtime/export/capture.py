"""Watching what a program does to its arrays, up to its first frame."""

from __future__ import annotations

import ast
import inspect
import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from traceback import walk_stack
from types import FrameType
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from glisk.runtime import session
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.devices import open_device
from glisk.runtime.devices.base import Buffer, Device, Span
from glisk.runtime.export.kernels import Compiler, Exported
from glisk.runtime.launch.arguments import Call, Slot
from glisk.runtime.launch.kernel import Kernel, Variant, launch_observers
from glisk.transpiler import ir

_RUNTIME = Path(__file__).parents[1]


def _lines_in_progress() -> dict[FrameType, int]:
    return dict(walk_stack(inspect.currentframe()))


@dataclass(eq=False)
class Step:
    # The line that each of the program's frames was at.
    lines: dict[FrameType, int] = field(default_factory=_lines_in_progress, kw_only=True)


@dataclass(eq=False)
class Launch(Step):
    kernel: Exported
    values: dict[ir.Param, int | float]
    # By the identity of each of the kernel's arrays, apart from scratch.
    storages: dict[object, Storage]


@dataclass(eq=False)
class Change(Step):
    """The host sets bytes of an array: to data, to a repeated word, or to the bytes at an offset of another."""

    target: Storage
    offset: int
    size: int
    source: NDArray[np.uint8] | int | tuple[Storage, int]


class Capture:
    def __init__(self, compiler: Compiler) -> None:
        self.steps: list[Launch | Change] = []
        # Where the frame starts in `steps`; None if the program has no main loop.
        self.frame_start: int | None = None
        self._compiler = compiler
        self._exported: dict[Variant, Exported] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """See every launch, and wrap the three methods through which Python changes an array on any device."""
        kind = type(open_device())
        write, fill, copy = kind.write, kind.fill, kind.copy

        def watched_write(device: Device, buffer: Buffer, offset: int, data: NDArray[Any]) -> None:
            write(device, buffer, offset, data)
            self._change(Span(buffer, offset, data.nbytes), np.frombuffer(data.tobytes(), np.uint8))

        def watched_fill(device: Device, span: Span, word: int) -> None:
            fill(device, span, word)
            self._change(span, word)

        def watched_copy(device: Device, target: Span, source: Span) -> None:
            copy(device, target, source)
            if origin := _locate(source):
                self._change(Span(target.buffer, target.offset, source.size), origin)

        launch_observers.append(self._launch)
        try:
            with patch.multiple(kind, write=watched_write, fill=watched_fill, copy=watched_copy):
                yield
        finally:
            launch_observers.remove(self._launch)

    def end_frame(self) -> None:
        """Call as a frame is shown. It began with the innermost loop around this call that has launched anything."""
        for frame, line in _lines_in_progress().items():
            for loop in _loops_around(frame, line):
                inside = [step for step in self.steps if step.lines.get(frame) in loop]
                if any(isinstance(step, Launch) for step in inside):
                    self.frame_start = self.steps.index(inside[0])
                    return

    def _launch(self, kernel: Kernel, variant: Variant, call: Call) -> None:
        if variant not in self._exported:
            self._exported[variant] = self._compiler.compile_variant(variant)
        exported = self._exported[variant]
        seeds = deepcopy(variant.plan.session.seeds)  # the launch is about to draw the same
        values = dict(zip(exported.params, call.values, strict=True)) | {s: seeds.getrandbits(32) for s in ir.SEEDS}
        storages: dict[object, Storage] = {key: key for key in exported.arrays if isinstance(key, Storage)}
        storages |= {key: call.arrays[key.index] for key in exported.arrays if isinstance(key, Slot)}
        self.steps.append(Launch(exported, values, storages))

    def _change(self, span: Span, source: NDArray[np.uint8] | int | tuple[Storage, int]) -> None:
        # Bytes that no array has yet are those of one that is moving, which changes nothing.
        if found := _locate(span):
            self.steps.append(Change(*found, span.size, source))


def _locate(span: Span) -> tuple[Storage, int] | None:
    for storage in session.current().storages:
        home = storage.placed
        if home and home.buffer is span.buffer and 0 <= span.offset - home.offset < home.size:
            return storage, span.offset - home.offset
    return None


def _loops_around(frame: FrameType, line: int) -> list[range]:
    """The lines of each loop of the frame's function that holds `line`, innermost first."""
    code = frame.f_code
    if Path(code.co_filename).is_relative_to(_RUNTIME):
        return []
    tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    loops = (node for node in ast.walk(tree) if isinstance(node, ast.For | ast.While))
    spans = (range(loop.lineno, (loop.end_lineno or 0) + 1) for loop in loops if loop.lineno >= code.co_firstlineno)
    return sorted((span for span in spans if line in span), key=len)
