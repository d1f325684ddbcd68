"""A thread for calls that Ctrl-C must not cut in two: signal handlers run only in the main thread."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
# A job's result, or its exception.
_Outcome = tuple[Any, BaseException | None]


class Worker:
    """Runs jobs in order. The caller waits for each, so the two threads never compete for the interpreter."""

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], Any], SimpleQueue[_Outcome]]] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def run(self, job: Callable[[], T]) -> T:
        """If the caller is interrupted, the job is either never started or run to its end."""
        if threading.current_thread() is self._thread:  # a finaliser, which the collector ran here
            return job()
        reply: SimpleQueue[_Outcome] = SimpleQueue()
        self._jobs.put((job, reply))
        result: T
        result, error = reply.get()
        if error is not None:
            raise error
        return result

    def _serve(self) -> None:
        while True:
            job, reply = self._jobs.get()
            try:
                outcome: _Outcome = job(), None
            except BaseException as error:
                outcome = None, error
            del job  # which may be all that keeps a buffer alive
            reply.put(outcome)
            del outcome, reply
