"""Watching a program for an export: its set-up is recorded, and its main loop is traced and then checked."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any

import numpy as np

from glisk.runtime import frames, stream
from glisk.runtime.export import naming
from glisk.runtime.export.checking import Check
from glisk.runtime.export.kernels import Compiler, ExportError
from glisk.runtime.export.loops import Entered, LoopWatcher
from glisk.runtime.export.script import steps, tracing
from glisk.runtime.export.script.arrays import as_kept
from glisk.runtime.export.script.expressions import Scope
from glisk.runtime.export.script.launches import Kernels
from glisk.runtime.export.script.replay import steady_frame
from glisk.runtime.export.script.steps import Change, Script
from glisk.runtime.export.script.tracing import NotTheMainLoop, Wishes
from glisk.runtime.export.script.values import Refusal
from glisk.runtime.exporter import Exporter
from glisk.runtime.stream import Line, Memory
from glisk.transpiler.position import Position

# A script is compared with so many frames of the program; or with two, if they take longer than so many seconds.
CHECKED_FRAMES, _CHECKING_SECONDS = 6, 10


class _Enough(BaseException):
    """Ends the program, past any `except Exception` of its own."""


class Capture(Exporter):
    wants_plain_calls = True

    def __init__(self, compiler: Compiler, wishes: Wishes | None = None) -> None:
        """Without `wishes`, a frame that is always the same is only a list of commands."""
        self.compiler, self._wishes, self._kernels = compiler, wishes, Kernels(compiler)
        # What came before the main loop, or everything if there is none.
        self.recorded: list[steps.Command] = []
        self.script, self.has_main_loop = Script(), False
        self.names: dict[Memory, list[str]] = {}
        self._programs: dict[Any, tuple[Sequence[Any], Mapping[str, Any]]] = {}
        self._watcher = LoopWatcher(self._enter, self._leave)
        # For each loop that has been entered: why it cannot be traced, and how much was recorded before it.
        self._refusals: dict[tracing.Loop, tuple[Refusal | None, int]] = {}
        self._main: Entered | None = None
        self._check: Check | None = None
        self._tracer: tracing.Tracer | None = None
        self._is_steady = self._is_tracing = False
        self._error: Exception | None = None
        self._frames, self._deadline = 0, 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around the program, which is ended once enough has been seen."""
        frames.listeners.append(self._on_frame)
        try:
            with stream.followed_by(self), self._watcher.watching():
                yield
        except _Enough:
            pass
        finally:
            frames.listeners.remove(self._on_frame)
        if self._error:
            raise self._error
        if self._check and self._is_steady:
            seeds = iter(self._check.seeds)
            for step in (each for each in self.script.frame if isinstance(each, steps.Launch)):
                step.seeds = next(seeds, step.seeds)
        if not self.has_main_loop and self._wishes:
            self.script = _trace_programs(self._kernels, replace(self._wishes, programs=self._programs))

    def take_programs(self, programs: tracing.Calls) -> None:
        """In place of running anything: these calls, on the arrays as they are now."""
        self.script = _trace_programs(self._kernels, Wishes(programs=programs))
        self.names = naming.arrays_in_sight(sys._getframe())
        launches = (x for block in self.script.blocks for x in steps.walk(block) if isinstance(x, steps.Launch))
        used: list[Any] = [*self.script.arrays, *(array for launch in launches for array in launch.arrays)]
        for storage in dict.fromkeys(used):
            self.recorded.append(stream.Write(storage, 0, storage.read(0, storage.size, np.dtype(np.uint8))))

    def on_program(self, program: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        self._programs.setdefault(program, (arguments, keywords))

    def on_command(self, command: stream.Command) -> None:
        if self._is_tracing or not isinstance(command, stream.Launch | Change):
            return
        if not (command.reads | command.writes) <= self.names.keys():
            found = naming.arrays_in_sight(sys._getframe())
            self.names = dict.fromkeys(command.reads | command.writes, list[str]()) | found | self.names
        if self._check:
            self._check.see(command)
        elif isinstance(command, stream.Launch):  # compiled now, since a later `init` may bring other options
            kernel = self.compiler.compile_launch(command)
            try:
                kernel.refuse_if_sparse(Position(*command.line))
            except ExportError as error:
                self._stop(error)
            self.recorded.append(
                steps.Launch(kernel, list(command.scalars), command.arrays, command.line, command.seeds)
            )
        else:
            self.recorded.append(as_kept(command) if isinstance(command, stream.Write) else command)

    def _enter(self, entered: Entered) -> None:
        if self._main or not frames.open_windows:
            return
        refusal, _ = self._refusals.get(entered.loop, (None, 0))
        if entered.loop not in self._refusals:
            self._is_tracing = True
            try:
                self._trace(entered)
            except Refusal as error:
                refusal = error
            except NotTheMainLoop:
                pass
            except ExportError as error:
                self._stop(error)
            finally:
                self._is_tracing = False
        self._refusals[entered.loop] = refusal, len(self.recorded)

    def _trace(self, entered: Entered) -> None:
        scope, loop = tracing.scope_of(entered.frame), tracing.unsugared(entered.frame, entered.loop)
        check = Check()
        self._tracer = tracer = tracing.trace(self._kernels, Wishes(), scope, loop)
        self._refuse_a_sequel(entered)
        if self._wishes is None and (commands := steady_frame(tracer.script)) is not None:
            script, self._is_steady = Script(list(commands), arrays=tracer.script.arrays), True
        else:
            wishes = replace(self._wishes or Wishes(), programs=tracer.programs, hears_input=True, has_widgets=True)
            script = tracing.trace(self._kernels, wishes, scope, loop).script
        self.names |= naming.arrays_in_sight(entered.frame)
        self.script, self.has_main_loop, self._main, self._check = script, True, entered, check.of(script)
        self._deadline = time.monotonic() + _CHECKING_SECONDS

    def _trace_again(self, frame: FrameType, loop: tracing.Loop, wishes: Wishes) -> Refusal | NotTheMainLoop | None:
        """Only to learn whether it can be done."""
        was_tracing, self._is_tracing = self._is_tracing, True
        try:
            tracing.trace(self._kernels, wishes, tracing.scope_of(frame), tracing.unsugared(frame, loop))
        except (Refusal, NotTheMainLoop) as error:
            return error
        finally:
            self._is_tracing = was_tracing
        return None

    def _refuse_a_sequel(self, entered: Entered) -> None:
        for loop in entered.later:
            if self._trace_again(entered.frame, loop, Wishes()) is None:
                line = Line(entered.frame.f_code.co_filename, loop.lineno)
                problem = f"this loop carries on from the one at line {entered.loop.lineno}, and an export has only one"
                raise _error(line, problem, "Join them, with an `if` on the frame's number.")

    def _hidden_change(self) -> ExportError | None:
        """The frames so far may agree although a counter has moved that only matters later."""
        if self._main and self._tracer and (unsteady := self._tracer.broken_assumptions()):
            refusal = self._trace_again(self._main.frame, self._main.loop, Wishes(unsteady=unsteady))
            return _explained(refusal) if isinstance(refusal, Refusal) else None
        return None

    def _leave(self, entered: Entered) -> None:
        if entered is self._main:
            self._stop(None)

    def _on_frame(self, frame: frames.Frame) -> None:
        if self._check is None:
            self._stop(self._why_no_main_loop())
        assert self._check is not None
        # A difference only counts if a frame follows: what a program does as it ends is not exported.
        if self._check.difference:
            line, what = self._check.difference
            self._stop(_error(line, f"in frame {self._frames + 1} {what}, so the export would be wrong"))
        self._frames += 1
        if self._frames == CHECKED_FRAMES or self._frames >= 2 and time.monotonic() > self._deadline:
            self._stop(self._hidden_change())

    def _why_no_main_loop(self) -> ExportError | None:
        """None if the program has only shown what it had already computed."""
        for entered in reversed(self._watcher.under_way):
            refusal, start = self._refusals.get(entered.loop, (None, 0))
            if refusal:
                return _explained(refusal)
            if steps.has_commands(self.recorded[start:]):
                line = Line(entered.frame.f_code.co_filename, entered.loop.lineno)
                cure = "Open the window before the loop, and call its `show` in the loop or in a plain function."
                return _error(line, "this loop shows frames in a way that cannot be followed", cure)
        return None

    def _stop(self, error: Exception | None) -> None:
        self._error = self._error or error
        raise _Enough


_CURE = (
    "Compute that in a kernel or before the loop, or from numbers, `math` and kernels' results.\n"
    "For random numbers use `ti.random`, and for a clock count: `t += dt`."
)


def _error(line: Line, problem: str, cure: str = _CURE) -> ExportError:
    return ExportError(f"{line.file}:{line.number}: {problem}\n{cure}")


def _explained(refusal: Refusal) -> ExportError:
    cause, use = refusal.unknown, refusal.line
    line = cause.line or use
    where = f"line {use.number}" if use.file == line.file else f"{use.file}:{use.number}"
    effect = "" if line == use else f", and what the device does at {where} depends on that"
    return _error(line, f"this cannot be exported: {cause.reason}{effect}")


def _trace_programs(kernels: Kernels, wishes: Wishes) -> Script:
    """A script with a function for each program, and no frame."""
    if wishes.parameters:
        raise ExportError("only a program with a main loop that shows frames has parameters")
    try:
        with stream.followed_by(Exporter()):
            return tracing.trace(kernels, wishes, Scope("", {}, {}), None).script if wishes.programs else Script()
    except Refusal as refusal:
        raise _explained(refusal) from None
