"""Issues the commands that a program has left waiting while it does something else."""

import atexit
import os
import sys
from contextlib import suppress
from threading import Event, Thread
from time import perf_counter, sleep

from glisk.runtime.devices.opengl.commands import CommandQueue
from glisk.runtime.devices.opengl.context import GLContext
from glisk.transpiler.errors import LostWork

# It looks this often, and takes commands that are half as old. After so many looks for nothing, it sleeps.
_INTERVAL_SECONDS, _IDLE_LOOKS = 4e-3, 250
_BRIEF_DISPATCHES = 8


class Sweeper:
    """A thread that borrows the spare context. That is slow, but `Pace` learns from it, so it is seldom needed."""

    def __init__(self, queue: CommandQueue, is_wanted: bool) -> None:
        self._queue, self._woken = queue, Event()
        self._thread = Thread(target=self._run, name="glisk-sweeper", daemon=True)
        self.is_asleep, self._is_stopped = is_wanted, False

    def wake(self) -> None:
        """Call after adding to the queue."""
        with self._queue.lock:
            if self._thread.ident is None and not sys.is_finalizing():
                atexit.register(self._stop)
                if sys.platform != "win32":
                    lock = self._queue.lock
                    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
                with suppress(RuntimeError):  # the interpreter is finishing
                    self._thread.start()
            self.is_asleep = False
            self._woken.set()

    def _stop(self) -> None:
        """The driver must not be unloaded in the middle of a call."""
        with self._queue.lock:
            self._is_stopped = True

    def _run(self) -> None:
        idle_looks = 0
        GLContext.only_lend_to_this_thread()
        while not self._is_stopped:
            sleep(_INTERVAL_SECONDS)
            has_work = self._has_work()
            idle_looks = 0 if has_work else idle_looks + 1
            if has_work and self._is_left():
                self._sweep()
            elif idle_looks >= _IDLE_LOOKS:
                self._woken.clear()
                self.is_asleep = True
                if not self._has_work():
                    self._woken.wait()
                idle_looks = 0

    def _is_left(self) -> bool:
        return perf_counter() > self._queue.pace.latest + _INTERVAL_SECONDS / 2

    def _has_work(self) -> bool:
        """Whether the GPU would take noticeably long over what is waiting."""
        dispatches = [(program, groups) for program, _, _, groups in self._queue.waiting[:] if program is not None]
        return sum(groups / (program.brief_groups or 1e-9) for program, groups in dispatches) > _BRIEF_DISPATCHES

    def _sweep(self) -> None:
        queue = self._queue
        with queue.lock:
            try:
                if queue.waiting and self._is_left() and not (self._is_stopped or queue.shared):
                    queue.turn(queue.errors.check)
            except Exception as error:
                self._is_stopped = True
                if isinstance(error, LostWork) or not queue.waiting:  # or else it had no context, and nothing is lost
                    queue.errors.unheard = error
