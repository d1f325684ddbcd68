"""GPU time by task, and compile time by kernel."""

from __future__ import annotations

import linecache
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from glisk.runtime import session, stream

# Reading a timer waits for the GPU, so they are read in batches.
_BATCH = 4096
_TRACE_LENGTH = 10_000


class Site(NamedTuple):
    kernel: str
    task: str
    file: str
    line: int

    @property
    def place(self) -> str:
        return f"{Path(self.file).name}:{self.line}"


@dataclass
class Times:
    """How often something ran, and for how many milliseconds."""

    counter: int = 0
    total: float = 0.0
    min: float = 0.0
    max: float = 0.0

    @property
    def avg(self) -> float:
        return self.total / self.counter if self.counter else 0.0

    def add(self, milliseconds: float) -> None:
        self.min = min(self.min if self.counter else math.inf, milliseconds)
        self.max = max(self.max, milliseconds)
        self.total += milliseconds
        self.counter += 1


class Profile(stream.Consumer):
    wants_times = wants_plain_calls = True

    def __init__(self) -> None:
        # Profile every session, and not only one begun with `kernel_profiler=True`.
        self.always = False
        self.compiles: defaultdict[str, Times] = defaultdict(Times)
        self.kernels: defaultdict[str, Times] = defaultdict(Times)
        self.tasks: defaultdict[Site, Times] = defaultdict(Times)
        self.trace: deque[tuple[Site, float]] = deque(maxlen=_TRACE_LENGTH)
        self._pending: list[tuple[str, Sequence[stream.Timer]]] = []

    def start(self, always: bool = False) -> None:
        if not self.always:
            self.clear()
            self.compiles.clear()
        self.always |= always
        stream.subscribe(self)

    def clear(self) -> None:
        self.settle()
        for record in (self.kernels, self.tasks, self.trace):
            record.clear()

    def settle(self) -> None:
        """Wait for the launches so far, and add their times to the records."""
        pending, self._pending = self._pending, []
        for kernel, timers in pending:
            times = [(Site(kernel, task.name, task.file, task.line), seconds() * 1e3) for task, seconds in timers]
            self.kernels[kernel].add(sum(milliseconds for _, milliseconds in times))
            self.trace.extend(times)
            for site, milliseconds in times:
                self.tasks[site].add(milliseconds)

    def task_table(self) -> str:
        self.settle()
        total = sum(times.total for times in self.tasks.values())
        rows = [("share", "total ms", "calls", "min ms", "mean ms", "max ms", "task", "source", "")]
        for site, times in sorted(self.tasks.items(), key=lambda item: -item[1].total):
            share, code = f"{times.total / (total or 1):.1%}", linecache.getline(site.file, site.line).strip()[:60]
            spent, least, mean, most = (f"{ms:.3f}" for ms in (times.total, times.min, times.avg, times.max))
            rows.append((share, spent, str(times.counter), least, mean, most, site.task, site.place, code))
        return _table(f"GPU time: {total:.3f} ms", rows, numeric=6)

    def trace_table(self) -> str:
        self.settle()
        rows = [("ms", "task", "source"), *((f"{ms:.3f}", site.task, site.place) for site, ms in self.trace)]
        return _table(f"The last {len(self.trace)} tasks, in order", rows, numeric=1)

    def compile_table(self) -> str:
        ranked = sorted(self.compiles.items(), key=lambda item: -item[1].total)
        rows = [("ms", "variants", "kernel"), *((f"{t.total:.1f}", str(t.counter), name) for name, t in ranked)]
        return _table(f"Compile time: {sum(times.total for _, times in ranked):.1f} ms", rows, numeric=2)

    def before_call(self) -> None:
        if not (self.always or session.current().kernel_profiler):  # the profiled session has ended
            stream.unsubscribe(self)

    def on_compiled(self, code: stream.Specialisation, seconds: float) -> None:
        self.compiles[code.compiled.name].add(seconds * 1e3)

    def on_timed(self, launch: stream.Launch, timers: Sequence[stream.Timer]) -> None:
        if len(self._pending) >= _BATCH:
            self.settle()
        self._pending.append((launch.code.compiled.name, timers))


def _table(title: str, rows: Sequence[Sequence[str]], numeric: int) -> str:
    """Aligned columns, of which the first `numeric` are flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = "  ".join(f"{{:{'>' if k < numeric else '<'}{width}}}" for k, width in enumerate(widths))
    return "\n".join([title, *("  " + formats.format(*row).rstrip() for row in rows)])


profile = Profile()
