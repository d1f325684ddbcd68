"""Running a long function a little at a time."""

from collections.abc import Callable, Generator
from concurrent.futures import Future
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
        result: Future[T] = Future()
        # Ctrl-C can leave a semaphore locked or broken, but these are written in C. `paused` gets True at the end.
        resumed, paused, is_wanted = SimpleQueue[None](), SimpleQueue[bool](), True

        def pause() -> None:
            if perf_counter() > self.deadline or not is_wanted:
                paused.put(False)
                resumed.get()
                if not is_wanted:
                    raise GeneratorExit

        def run() -> None:
            pauser.set(pause)
            try:
                result.set_result(function())
            except BaseException as error:
                result.set_exception(error)
            paused.put(True)

        try:
            Thread(target=run, name="glisk-compiler", daemon=True).start()
            while not paused.get():
                yield
                resumed.put(None)
            return result.result()
        finally:
            is_wanted = False
            resumed.put(None)
