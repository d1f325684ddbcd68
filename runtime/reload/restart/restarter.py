"""Runs a program, and again after each `Restart`, handing each run's state to the next."""

from __future__ import annotations

import ast
import gc
import random
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from glisk.runtime import frames, session, stream
from glisk.runtime.devices.base import Device, Program
from glisk.runtime.reload import hooks, originals, reports
from glisk.runtime.reload.attempt import Restart
from glisk.runtime.reload.restart.effects import Effects
from glisk.runtime.reload.restart.loops import Loop, number_reached, running_loop, skip_to, source_line, users_frames
from glisk.runtime.reload.restart.process import Process, program_modules
from glisk.runtime.reload.restart.state import Baseline, Changes
from glisk.transpiler.errors import GliskError

# Without frames to go by, a loop that has called this many kernels is taken for the main one.
_CALLS_OF_A_MAIN_LOOP = 1000
_POLL_SECONDS = 0.03


@dataclass
class _Stopped:
    """A run that has stopped, and whose state no other has taken over yet."""

    changes: Changes
    loop: Loop
    reached: list[float | None]  # for each running loop, outermost first, its number if it counts
    between_trips: bool
    had_frames: bool
    had_prelude: bool  # whether an earlier loop showed frames too
    lines: list[bytes]  # the text of those that it stopped in, outermost first
    randomness: tuple[Any, Any, Any]
    device: Device | None
    shaders: dict[Any, Program]  # most will be wanted again, and need not go through the driver


class Restarter(stream.Consumer):
    def __init__(self) -> None:
        self._effects = Effects(_say)
        self._stopped: _Stopped | None = None
        self._began = time.perf_counter()
        self._start_run()

    def run(self, program: Callable[[], object], before_restart: Callable[[], None]) -> None:
        """`before_restart` is called when the old modules have gone, and new ones are about to be imported."""
        process = Process()
        gc.freeze()  # so that the collector's searches for the program's objects pass over Glisk's and NumPy's
        try:
            while True:
                files = _saved_files()
                failure = self._run_once(program)
                if failure is None:
                    return
                self._start_run()
                process.rewind()
                self._effects.settle()
                if failure:
                    if not _wait_for_save(failure, files):
                        return
                    self._began = time.perf_counter()
                frames.overlay = None
                before_restart()
                self._effects.watch_set_up()
        finally:
            gc.unfreeze()
            self._look_away()
            self._effects.settle()

    @contextmanager
    def editing(self) -> Iterator[Callable[[stream.Memory], bool] | None]:
        """Surrounds a reload, whose assignments are the source's doing, and which may end in a `Restart`."""
        try:
            with self._baseline.following_edits() if self._baseline else nullcontext() as has_changed:
                yield has_changed
        except Restart:
            self._effects.watch_clean_up()
            raise

    def look_in(self) -> None:
        """Follow the next calls and the next frame: the loop that they come from may be the main one."""
        self._calls, frames.rehearsal = 0, self._on_frame
        stream.subscribe(self)

    def _look_away(self) -> None:
        frames.rehearsal = None
        stream.unsubscribe(self)

    def _start_run(self) -> None:
        self._baseline: Baseline | None = None
        self._loop: Loop | None = None
        self._has_frames = False
        self._loops_with_frames: set[Loop] = set()
        self._calls = 0
        self._sites: set[tuple[int, ...]] = set()

    def _run_once(self, program: Callable[[], object]) -> str | None:
        """None if the program is over. Otherwise it is to run again: at once, or after the error that is returned."""
        self.look_in()
        try:
            program()
        except Restart as restart:
            self._stop(restart)
            return ""
        except SystemExit as exit:
            if self._stopped is None:
                raise
            frames.hand_over_windows()
            error = exit.__context__
            return reports.describe_failure(error) + "\n" if error else f"The program exited: {exit.code}\n"
        if self._stopped is None or _are_closed(frames.open_windows):
            return None
        frames.hand_over_windows()
        return "The program ended before it reached its main loop.\n"

    def _stop(self, restart: Restart) -> None:
        self._began = time.perf_counter()
        self._effects.flush()
        _say(f"restarting: {restart.reason}")
        if self._baseline and self._loop:
            try:
                session.check_logs()
            except GliskError as error:
                _say(str(error))
            stack = list(traceback.walk_tb(restart.__traceback__))
            running = users_frames(frame for frame, _ in stack)
            held = (value for frame, _ in stack if frame.f_globals is vars(hooks) for value in frame.f_locals.values())
            loops = list(dict.fromkeys(value for value in held if isinstance(value, hooks.RunningLoop)))
            self._stopped = _Stopped(
                self._baseline.changes(_roots(running, loops), restart.renames),
                self._loop,
                reached=list(map(number_reached, loops)),
                between_trips=bool(loops) and loops[-1].frame is running[-1],
                had_frames=self._has_frames,
                had_prelude=bool(self._loops_with_frames - {self._loop}),
                lines=[source_line(frame, number) for frame, number in stack if frame in running],
                randomness=(session.current().seeds.getstate(), random.getstate(), np.random.get_state()),
                device=session.current().opened,
                shaders=dict(session.current()._programs),
            )
        frames.hand_over_windows()

    def before_call(self) -> None:
        if self._stopped and self._stopped.device is session.current().opened:
            session.current()._programs.update(self._stopped.shaders)
        running = _running()
        loop = next(filter(None, map(running_loop, running)), None)
        if loop and self._stopped is None and loop is not self._loop:
            self._has_frames = False
            self._note(running, loop)
        elif loop and self._stopped and self._stopped.had_frames and frames.open_windows:
            stream.unsubscribe(self)  # it resumes at a frame, so the calls until then can run at full speed
        elif loop and self._stopped and self._is_time_to_resume(self._stopped, running, loop):
            self._resume_soon(self._stopped, loop)
        self._calls += 1
        if self._calls > _CALLS_OF_A_MAIN_LOOP and self._stopped is None:
            stream.unsubscribe(self)

    def _is_time_to_resume(self, stopped: _Stopped, running: list[FrameType], loop: Loop) -> bool:
        """With no frames, that is at the call where the last run stopped, or else as the loop comes round."""
        if loop is not stopped.loop.successor():
            return False
        if stopped.between_trips:
            return True
        site = tuple(frame.f_lineno for frame in running)
        is_repeat = site in self._sites
        self._sites.add(site)
        return is_repeat or all(
            line == source_line(frame, frame.f_lineno) or line not in originals.contents[frame.f_code.co_filename]
            for frame, line in zip(running, stopped.lines, strict=False)
        )

    def _on_frame(self) -> bool:
        """Whether to hide the frame: a restarted loop draws its first from the set-up's state."""
        running, stopped = _running(), self._stopped
        loop = next(filter(None, map(running_loop, running)), None)
        if loop is None:
            return False
        self._loops_with_frames.add(loop)
        if stopped and stopped.had_prelude and loop is not stopped.loop.successor():
            return False
        is_noted, self._has_frames = self._has_frames and loop is self._loop, True
        if stopped:
            self._resume_soon(stopped, loop)
        elif is_noted:
            self._look_away()
        else:
            self._note(running, loop)
        return stopped is not None

    def _note(self, running: list[FrameType], loop: Loop) -> None:
        self._effects.settle()
        depth = max((index for index, frame in enumerate(running) if running_loop(frame)), default=len(running))
        self._baseline = Baseline(_roots(running[: depth + 1], hooks.running), frozenset(program_modules()))
        self._loop, self._calls = loop, 0
        self._effects.end_of_set_up()
        if self._has_frames:
            self._look_away()
            frames.close_unclaimed_windows()

    def _resume_soon(self, stopped: _Stopped, loop: Loop) -> None:
        """Now, or at the end of this trip if that is where the last run stopped."""
        if stopped.between_trips and hooks.running:
            hooks.running[: len(stopped.reached)][-1].after_trip = lambda: self._resume(stopped, loop)
            stream.unsubscribe(self)
        else:
            self._resume(stopped, loop)

    def _resume(self, stopped: _Stopped, loop: Loop) -> None:
        running = _running()
        self._note(running, loop)
        summary, *notes = stopped.changes.put_into(_roots(running, hooks.running), frozenset(program_modules()))
        counts = [skip_to(*each) for each in zip(hooks.running, stopped.reached, strict=False)]
        if isinstance(loop.node, ast.For) and not any(counts):
            notes.append(f"the `for` loop on line {loop.node.lineno} goes through its items again")
        session.current().seeds.setstate(stopped.randomness[0])
        random.setstate(stopped.randomness[1])
        np.random.set_state(stopped.randomness[2])
        self._stopped = None
        for each in hooks.running:
            each.after_trip = None
        if stopped.had_frames:
            frames.close_unclaimed_windows()
        _say("\n  ".join([f"restarted in {time.perf_counter() - self._began:.2f} s: {summary}", *notes]))


def _running() -> list[FrameType]:
    """The user's frames, outermost first."""
    return users_frames(frame for frame, _ in traceback.walk_stack(sys._getframe()))[::-1]


def _roots(running: Iterable[FrameType], loops: Iterable[hooks.RunningLoop]) -> dict[str, object]:
    # A loop has all of its function's variables, with those that edits have added.
    calls = [*((frame, frame) for frame in running), *((loop.frame, loop) for loop in loops if not loop.is_inner)]
    functions = {f"{frame.f_code.co_name}()": call for frame, call in calls if frame.f_code.co_name != "<module>"}
    windows = {f"window {window.title!r}": window for window in frames.open_windows}
    return {**program_modules(), **functions, **windows}


def _are_closed(windows: Iterable[frames.Closable]) -> bool:
    states = [window.running for window in windows]
    return bool(states) and not any(states)


def _saved_files() -> set[tuple[Path, int, int]]:
    """Every Python file beside one of the program's, since the save that mends it may be of a missing module."""
    found = set()
    for folder in {Path(path).resolve().parent for path in originals.contents}:
        for path in folder.glob("*.py"):
            with suppress(OSError):
                found.add((path, (status := path.stat()).st_mtime_ns, status.st_size))
    return found


def _wait_for_save(failure: str, files: set[tuple[Path, int, int]]) -> bool:
    """False if the user closes the windows instead."""
    advice = "Not restarted. The state is kept, and the next good save carries on."
    _say(advice if failure.startswith("Traceback") else failure + advice)
    frames.overlay = f"{advice}\n{failure}"
    while True:
        for window in frames.heirlooms:
            window._show_again()
        time.sleep(_POLL_SECONDS)
        if _are_closed(frames.heirlooms):
            return False
        if (now := _saved_files()) != files:
            time.sleep(_POLL_SECONDS)  # for the editor to finish
            if _saved_files() == now:
                return True


def _say(text: str) -> None:
    print(f"Glisk: {text}", file=sys.stderr, flush=True)
