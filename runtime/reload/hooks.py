"""What a watched program's rewritten code calls. Its modules know this one as `__glisk__`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from types import CellType, FrameType, FunctionType
from typing import Any

from glisk.runtime.frames import Handover
from glisk.runtime.reload.constructions import Construction
from glisk.runtime.reload.rewriting import ENDED, is_trip
from glisk.runtime.reload.scopes import cells_of

__all__ = ["Construction", "hide_own_frames", "run_for", "run_while"]


class Supervisor:
    """What main loops answer to."""

    # Whether a save is waiting.
    is_pending = False

    def on_loop(self, loop: RunningLoop) -> None:
        """A main loop is about to begin."""

    def between_trips(self) -> None:
        """Apply the save."""

    def on_error(self, error: Exception) -> bool:
        """A trip has failed. True to go on with the next."""
        return False


END = object()

supervisor = Supervisor()
# Outermost first. Only the main thread's are here.
running: list[RunningLoop] = []


class RunningLoop:
    def __init__(self, trip: FunctionType, frame: FrameType) -> None:
        self.trip, self.frame = trip, frame
        outer = running[-1] if running and is_trip(frame.f_code) and frame.f_back is running[-1].driver else None
        self.is_inner = outer is not None
        # Every variable of the function that it is in, including those that edits have added.
        self.cells: dict[str, CellType] = outer.cells if outer else cells_of(trip)
        self.settled: dict[str, Hashable] = {}
        self.driver: FrameType | None = None
        # For a `for`: what is left, and what it was last given.
        self.items: Iterator[Any] | None = None
        self.item: Any = None
        self.is_between_trips = False
        # For a restart: the item of the latest trip, and what to do when that trip is over.
        self.begun: Any = None
        self.after_trip: Callable[[], None] | None = None

    def take_save(self) -> None:
        self.is_between_trips = True
        try:
            supervisor.between_trips()
        finally:
            self.is_between_trips = False


def _run_loop(trip: FunctionType, is_for: bool) -> tuple[Any] | None:
    """Gives `(value,)` if the function around the loop is to return."""
    loop = RunningLoop(trip, sys._getframe(1))
    loop.items = iter(trip("items", None)) if is_for else None
    is_followed = is_main_thread()
    if is_followed:
        loop.driver = sys._getframe()
        supervisor.on_loop(loop)
        running.append(loop)
    try:
        outcome = None
        while outcome is None:
            try:
                if loop.after_trip:
                    loop.after_trip()
                # The next item first: it may be long in coming, as a line of input is.
                if loop.items is not None:
                    loop.item = next(loop.items, END)
                if supervisor.is_pending and is_followed:
                    loop.take_save()
                loop.begun = loop.item
                outcome = ENDED if loop.item is END else loop.trip("trip", loop.item)
            except Exception as error:
                if not (is_followed and supervisor.on_error(error)):
                    raise
    finally:
        if is_followed:
            running.pop()
            loop.driver = None
    result: Any = loop.trip("else", None) if outcome == ENDED else outcome
    return result if isinstance(result, tuple) else loop.trip("rest", None)


run_for, run_while = partial(_run_loop, is_for=True), partial(_run_loop, is_for=False)


def is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def hide_own_frames() -> None:
    """Make the traceback of the exception that is leaving a loop what it would have been without rewriting."""
    error = sys.exception()
    if error is None or isinstance(error, Handover):  # a restart reads every frame's variables
        return
    entry = error.__traceback__
    for _ in range(2):  # the code around the loop, and `_run_loop`
        entry = entry and entry.tb_next
    if entry and is_trip(entry.tb_frame.f_code):
        error.__traceback__ = entry
