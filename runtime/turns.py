"""Running a long function a little at a time."""

from collections.abc import Callable, Generator
from queue import SimpleQueue
from threading import Thread
from time import perf_counter
from typing import TypeVar

from glisk.transpiler.pauses import pauser

T = TypeVar("T")


class Turns:
    # When the present turn is to end.
    deadline = 0.0

    def run(self, function: Callable[[], T]) -> Generator[None, None, T]:
        """Each `next` runs the function until the deadline.

        Its thread is only there to keep its stack, and runs while the caller waits. Left to run freely, it would take
        the interpreter away for 5 ms at each of the caller's calls to the driver.
        """
        # Ctrl-C can leave a semaphore locked or broken, but these are written in C. `paused` gets None, or the end.
        resumed, paused, is_wanted = SimpleQueue[None](), SimpleQueue[tuple[T] | BaseException | None](), True

        def pause() -> None:
            if perf_counter() > self.deadline or not is_wanted:
                paused.put(None)
                resumed.get()
                if not is_wanted:
                    raise GeneratorExit

        def run() -> None:
            pauser.set(pause)
            try:
                paused.put((function(),))
            except BaseException as error:
                paused.put(error)

        try:
            Thread(target=run, name="glisk-compiler", daemon=True).start()
            while (end := paused.get()) is None:
                yield
                resumed.put(None)
            if isinstance(end, BaseException):
                raise end
            return end[0]
        finally:
            is_wanted = False
            resumed.put(None)
