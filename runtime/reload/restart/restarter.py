"""Runs a program, and again after each `Restart`, handing each run's state to the next."""

from __future__ import annotations

import ast
import random
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from glisk.runtime import frames, session, stream
from glisk.runtime.reload import originals
from glisk.runtime.reload.restart import Restart
from glisk.runtime.reload.restart.effects import Effects
from glisk.runtime.reload.restart.loops import Count, Loop, running_loop, source_line, users_frames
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
    reached: float | None  # the number that a `for` loop's variable holds
    had_frames: bool
    lines: list[bytes]  # the text of those that it stopped in, outermost first
    randomness: tuple[Any, Any, Any]


class Restarter(stream.Consumer):
    def __init__(self) -> None:
        self._effects = Effects(_say)
        self._stopped: _Stopped | None = None
        self._count: Count | None = None
        self._began = time.perf_counter()
        self._start_run()

    def run(self, program: Callable[[], object], before_restart: Callable[[], None]) -> None:
        """`before_restart` is called when the old modules have gone, and new ones are about to be imported."""
        process = Process()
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
            stream.unsubscribe(self)
            frames.rehearsal = None
            self._effects.settle()

    def prepare(self, tree: ast.Module, module: ModuleType) -> None:
        """Call with the main script, before it is compiled."""
        if self._stopped and self._stopped.reached is not None and self._stopped.loop.path == module.__file__:
            if loop := self._stopped.loop.successor():
                self._count = Count(loop, tree, module)

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Surrounds a reload, whose assignments are the source's doing, and which may end in a `Restart`."""
        try:
            with self._baseline.following_edits() if self._baseline else nullcontext():
                yield
        except Restart:
            self._effects.watch_clean_up()
            raise

    def _start_run(self) -> None:
        self._baseline: Baseline | None = None
        self._loop: Loop | None = None
        self._count = None
        self._has_frames = False
        self._calls = 0
        self._sites: set[tuple[int, ...]] = set()

    def _run_once(self, program: Callable[[], object]) -> str | None:
        """None if the program is over. Otherwise it is to run again: at once, or after the error that is returned."""
        stream.subscribe(self)
        frames.rehearsal = self._on_frame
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
            return "".join(traceback.format_exception(error)) if error else f"The program exited: {exit.code}\n"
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
            lines = [source_line(frame, number) for frame, number in stack if frame in running]
            randomness = session.current().seeds.getstate(), random.getstate(), np.random.get_state()
            changes = self._baseline.changes(_roots(running))
            self._stopped = _Stopped(
                changes, self._loop, self._loop.count_in(running), self._has_frames, lines, randomness
            )
        frames.hand_over_windows()

    def before_call(self) -> None:
        running = _running()
        loop = next(filter(None, map(running_loop, running)), None)
        if loop is None:
            return
        if self._stopped is None:
            if loop is not self._loop:
                self._note(running, loop)
        elif self._is_time_to_resume(self._stopped, running, loop):
            self._resume(self._stopped, running, loop)
        self._calls += 1
        if self._calls > _CALLS_OF_A_MAIN_LOOP and self._stopped is None:
            stream.unsubscribe(self)

    def _is_time_to_resume(self, stopped: _Stopped, running: list[FrameType], loop: Loop) -> bool:
        """With no frames, that is at the call where the last run stopped, or else as the loop comes round."""
        if (stopped.had_frames and frames.open_windows) or loop is not stopped.loop.successor():
            return False
        site = tuple(frame.f_lineno for frame in running)
        is_repeat = site in self._sites
        self._sites.add(site)
        return is_repeat or all(
            line == source_line(frame, frame.f_lineno) or line not in originals.contents[frame.f_code.co_filename]
            for frame, line in zip(running, stopped.lines, strict=False)
        )

    def _on_frame(self) -> bool:
        """Whether to hide the frame: a restarted loop has drawn its first from the set-up's state."""
        running, stopped = _running(), self._stopped
        loop = next(filter(None, map(running_loop, running)), None)
        if loop is None:
            return False
        frames.rehearsal, self._has_frames = None, True
        stream.unsubscribe(self)
        frames.close_unclaimed_windows()
        if stopped:
            self._resume(stopped, running, loop)
        else:
            self._note(running, loop)
        return stopped is not None

    def _note(self, running: list[FrameType], loop: Loop) -> None:
        self._effects.settle()
        inner = next(index for index, frame in reversed(list(enumerate(running))) if running_loop(frame))
        self._baseline = Baseline(_roots(running[: inner + 1]), frozenset(program_modules()))
        self._loop, self._calls = loop, 0
        self._effects.end_of_set_up()

    def _resume(self, stopped: _Stopped, running: list[FrameType], loop: Loop) -> None:
        self._note(running, loop)
        count = loop.count_in(running)
        summary, *notes = stopped.changes.put_into(_roots(running), frozenset(program_modules()))
        if self._count and count is not None and stopped.reached is not None:
            self._count.skip(count, stopped.reached)
        elif isinstance(loop.node, ast.For):
            notes.append(f"the `for` loop on line {loop.node.lineno} goes through its items again")
        session.current().seeds.setstate(stopped.randomness[0])
        random.setstate(stopped.randomness[1])
        np.random.set_state(stopped.randomness[2])
        self._stopped = None
        if stopped.had_frames:
            frames.close_unclaimed_windows()
        _say("\n  ".join([f"restarted in {time.perf_counter() - self._began:.2f} s: {summary}", *notes]))


def _running() -> list[FrameType]:
    """The user's frames, outermost first."""
    return users_frames(frame for frame, _ in traceback.walk_stack(sys._getframe()))[::-1]


def _roots(running: Iterable[FrameType]) -> dict[str, object]:
    functions = {f"{frame.f_code.co_name}()": frame for frame in running if frame.f_code.co_name != "<module>"}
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
