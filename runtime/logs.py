"""What kernels print, warn of and raise.

No call waits to hear that nothing went wrong. Each kernel's log is fetched along with whatever is read next.
"""

from __future__ import annotations

import atexit
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.devices.base import Download, Span
from glisk.runtime.stream import Memory
from glisk.transpiler.errors import GliskError
from glisk.transpiler.position import Position
from glisk.transpiler.reports import CLAIMED, FAILED, HEADER, PRINT_WORDS, Message, Reports

_WORD_BYTES = 4


@dataclass(eq=False)
class Log:
    """The memory that one compiled kernel reports through."""

    kernel: str
    reports: Reports
    memory: Memory
    # Where a position has moved to, since its file was edited.
    moved: dict[Position, Position] = field(default_factory=dict)

    def position(self, message: Message) -> Position | None:
        return message.position and self.moved.get(message.position, message.position)

    def download(self, first: int, count: int) -> Download:
        span = self.memory.span
        return span.buffer, span.offset + first * _WORD_BYTES, np.empty(count, np.uint32)

    def clear(self, first: int, count: int) -> None:
        span = self.memory.span
        self.memory.device.fill(Span(span.buffer, span.offset + first * _WORD_BYTES, count * _WORD_BYTES), 0)

    def print_out(self, claimed: int) -> None:
        download = self.download(self.reports.prints_start, min(claimed, PRINT_WORDS))
        self.memory.device.read(*download)
        self.clear(self.reports.prints_start, len(download[2]))
        sys.stdout.write("".join(self.reports.printed(download[2])))
        if claimed > PRINT_WORDS:
            print(f"Glisk: `{self.kernel}` printed too much in one call; the rest is lost.", file=sys.stderr)


class Logs:
    """A session's logs."""

    def __init__(self) -> None:
        # Those of the kernels launched since the last read, in order.
        self.unread: dict[Log, None] = {}
        self._warned: set[tuple[str, int]] = set()
        self._at_exit: Callable[[], None] | None = None

    def open(self, kernel: str, reports: Reports, memory: Memory) -> Log:
        # Exit handlers run latest first, so one made no earlier than this comes before those that close the device.
        self._at_exit = self._at_exit or atexit.register(partial(_check_at_exit, self, os.getpid()))
        return Log(kernel, reports, memory)

    def close(self) -> None:
        """An error now belongs to what is being discarded, so it is shown, but does not stop the fresh start."""
        if self._at_exit:
            atexit.unregister(self._at_exit)
        try:
            self.check()
        except GliskError as error:
            print(f"Glisk: a kernel failed before this `init` or `reset`:\n{error}", file=sys.stderr)

    def check(self) -> None:
        """Wait for the kernels that may have something to report, and deliver it."""
        for log in list(self.unread)[:1]:
            self.read_along(log.memory.device.read_all)

    def read_along(self, read: Callable[[Sequence[Download]], None]) -> None:
        """Have `read` fetch the unread logs beside its own data. Then print, warn and raise what they hold."""
        logs = {log: log.download(0, log.reports.prints_start) for log in list(self.unread)}
        try:
            for log in logs:
                self.unread.pop(log, None)
            read(list(logs.values()))
        except KeyboardInterrupt:
            self.unread.update(dict.fromkeys(logs))
            raise
        headers = [(log, header) for log, (_, _, header) in logs.items() if np.count_nonzero(header)]
        errors = [error for log, header in headers if (error := _take(log, header))]
        for log, header in headers:
            self._warn(log, header)
        if errors:
            for later in errors[1:]:
                errors[0].add_note(f"A later kernel failed too: {later}")
            raise errors[0]

    def _warn(self, log: Log, header: NDArray[Any]) -> None:
        for message in log.reports.warned(header):
            file, line = (log.position(message) or (log.kernel, 0))[:2]
            if (file, line) not in self._warned:
                self._warned.add((file, line))
                assert message.error is not None and issubclass(message.error, Warning)
                warnings.warn_explicit(message.format(header), message.error, file, line)


def _take(log: Log, header: NDArray[Any]) -> Exception | None:
    """Print what was printed, give the error if there is one, and leave the log ready for the next launch."""
    if header[FAILED] or header[CLAIMED]:
        log.clear(0, HEADER)
    if header[CLAIMED]:
        log.print_out(int(header[CLAIMED]))
    if not (failure := log.reports.failure(header)):
        return None
    message, text = failure
    assert message.error is not None
    return message.error(text, log.position(message)) if issubclass(message.error, GliskError) else message.error(text)


class _FailingStatus:
    """Ends the process with status 1 as the interpreter finishes, after the program's own files have been closed."""

    def __del__(self, leave: Callable[[int], None] = os._exit) -> None:
        leave(1)


def _check_at_exit(logs: Logs, process: int) -> None:
    """Let an error that nothing has waited for end the program as an uncaught exception would."""
    try:
        if os.getpid() == process:
            logs.check()
    except GliskError as error:
        traceback.print_exception(error, limit=0)
        vars(sys)["_glisk_status"] = _FailingStatus()  # `sys` is the last module to be emptied
