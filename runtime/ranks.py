"""The processes of an MPI job, and the rule that keeps them from hanging.

Before ranks exchange anything they `meet`, and each says what it has come for; ending the program is such a meeting
too. So a rank that fails, leaves or takes another branch is found out, not waited for.
Until `join` is called, and without a launcher, there is one rank and MPI is not loaded.
"""

from __future__ import annotations

import atexit
import faulthandler
import os
import signal
import sys
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.devices import launcher
from glisk.transpiler.errors import GliskError
from glisk.transpiler.public import public

T = TypeVar("T")

# A rank's own workers inherit the launcher's variables, and with this one know that they are not ranks.
_JOINED_BY = "GLISK_RANK_PROCESS"
# How long a waiting rank keeps its core, and how long it then sleeps at a time. Ranks may outnumber cores.
_SPIN, _NAP = 2e-3, 1e-4
# The launcher forwards output through pipes, and drops what is still in them when the job is aborted.
_SECONDS_FOR_LAST_WORDS = 0.2

rank, size = 0, 1
_world: Any = None


@public("glisk.distributed")
class RankError(GliskError, RuntimeError):
    """The ranks of a job cannot go on together."""


class Split:
    """What divides arrays among the ranks, as far as files care. Every rank must make the same calls."""

    # Of the whole arrays.
    shape: tuple[int, ...]

    def _collect(self, array: Any) -> NDArray[Any] | None:
        """The whole array, on rank 0."""
        raise NotImplementedError

    def _layout(self) -> Mapping[str, NDArray[Any]]:
        """On rank 0, all that says which rank holds what."""
        raise NotImplementedError

    def _restore(self, layout: Mapping[str, NDArray[Any]], wholes: Sequence[tuple[Any, NDArray[Any]]]) -> None:
        """Give each array its part of a whole. The layout may be that of another number of ranks."""
        raise NotImplementedError


def split_of(array: object) -> Split | None:
    return getattr(array, "__dict__", {}).get("_split")


def join() -> None:
    """Start MPI, if a launcher has started several ranks."""
    global rank, size, _world
    launched, process = launcher.size(), str(os.getpid())
    if _world is not None or launched == 1 or os.environ.setdefault(_JOINED_BY, process) != process:
        return
    try:
        MPI = _wait_for_every_rank_to_start_mpi()
        from mpi4py.util import pkl5
    except (ImportError, RuntimeError) as error:
        raise RankError(f"running on {launched} ranks needs mpi4py: pip install 'glisk[mpi]'\n{error}") from None
    if MPI.COMM_WORLD.size != launched:
        raise RankError(
            f"{launched} ranks were launched, but MPI counts {MPI.COMM_WORLD.size}\n"
            f"Use the launcher that belongs to mpi4py's library, which is {MPI.get_vendor()[0]}."
        )
    _world = pkl5.Intracomm(MPI.COMM_WORLD.Dup())
    rank, size = _world.rank, _world.size
    os.environ["GLISK_HEADLESS"] = "1"  # a slider in one rank's window would change that rank alone
    report = sys.excepthook

    def report_and_abort(*failure: Any) -> None:
        try:
            report(*failure)
        finally:
            abort(f"rank {rank} of {size} failed, which ends the job")

    def leave() -> None:
        try:
            if not MPI.Is_finalized() and str(os.getpid()) == process:
                meet("the end of the program")
        except RankError as error:
            abort(str(error))

    sys.excepthook = report_and_abort
    atexit.register(leave)


def _wait_for_every_rank_to_start_mpi() -> Any:
    """A rank that has ended beforehand would be waited for for ever, and only this watchdog needs no interpreter."""
    faulthandler.dump_traceback_later(float(os.environ.get("GLISK_JOIN_SECONDS", 120)), exit=True, file=2)
    try:
        return import_module("mpi4py.MPI")
    finally:
        faulthandler.cancel_dump_traceback_later()


def abort(message: str, status: int = 1) -> NoReturn:
    """End every rank."""
    _last_words(message)
    _world.Abort(status)
    os._exit(status)


def exit_job(code: object) -> None:
    """For a rank that is leaving with `sys.exit(code)`, whether or not it has joined."""
    message = f"rank {launcher.rank()} of {launcher.size()} failed, which ends the job"
    if not isinstance(code, int):
        print(code, file=sys.stderr)
    if _world is not None:
        abort(message, code if isinstance(code, int) else 1)
    _last_words(message)
    signal.raise_signal(signal.SIGTERM)  # the launcher takes a plain exit before MPI has started for no failure


def _last_words(message: str) -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        print(f"Glisk: {message}", file=sys.stderr, flush=True)
    time.sleep(_SECONDS_FOR_LAST_WORDS)


def meet(purpose: str) -> None:
    """Wait for the other ranks. If any has come for something else, all raise."""
    if size == 1:
        return
    own, everyones = np.array([zlib.crc32(purpose.encode(errors="replace"))]), np.empty(size, int)
    _wait([_world.Iallgather(own, everyones)])
    if (everyones != own).any():
        first_ranks = {each: number for number, each in reversed(list(enumerate(_world.allgather(purpose))))}
        places = sorted((number, each) for each, number in first_ranks.items())
        raise RankError("the ranks are out of step: " + "; ".join(f"rank {n} is at {each}" for n, each in places))


def from_all(purpose: str, value: T) -> list[T]:
    """Every rank's value, in order."""
    meet(purpose)
    return [value] if size == 1 else list(_world.allgather(value))


def to_first(purpose: str, value: T) -> list[T] | None:
    """The same, for rank 0 alone."""
    meet(purpose)
    values: list[T] | None = [value] if size == 1 else _world.gather(value)
    return values


def table(purpose: str, numbers: Sequence[int]) -> NDArray[np.int64]:
    """As `from_all`, but quicker: a row of as many integers from each rank."""
    meet(purpose)
    own, rows = np.array(numbers, np.int64), np.empty((size, len(numbers)), np.int64)
    _wait([_world.Iallgather(own, rows)])
    return rows


def trade(sent: Sequence[tuple[int, NDArray[Any]]], received: Sequence[tuple[int, NDArray[Any]]]) -> None:
    """After a meeting, send contiguous arrays to ranks, and fill others. Between two ranks they pair up in order."""
    requests = [_world.Irecv(_bytes(data), source) for source, data in received]
    _wait(requests + [_world.Isend(_bytes(data), target) for target, data in sent])


def _bytes(data: NDArray[Any]) -> NDArray[np.uint8]:
    return data.reshape(-1).view(np.uint8)


def _wait(requests: Sequence[Any]) -> None:
    patience = time.perf_counter() + _SPIN
    for request in requests:
        while not request.Test():
            if time.perf_counter() > patience:
                time.sleep(_NAP)
            elif sys.platform != "win32":
                os.sched_yield()
