"""GPU time by task, and compile time by kernel."""

from __future__ import annotations

import linecache
import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple
from weakref import WeakSet

from glisk.runtime.devices.base import Device, Program, Span
from glisk.runtime.launch.arguments import Call
from glisk.runtime.launch.kernel import Kernel, Variant, launch_observers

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


class _Launch(NamedTuple):
    kernel: str
    timers: list[tuple[Site, Callable[[], float]]]


class Profile:
    def __init__(self) -> None:
        # Profile every session, and not only one begun with `kernel_profiler=True`.
        self.always = False
        self.compiles: defaultdict[str, Times] = defaultdict(Times)
        self.kernels: defaultdict[str, Times] = defaultdict(Times)
        self.tasks: defaultdict[Site, Times] = defaultdict(Times)
        self.trace: deque[tuple[Site, float]] = deque(maxlen=_TRACE_LENGTH)
        self._pending: list[_Launch] = []
        self._seen: WeakSet[Variant] = WeakSet()
        self._devices: set[Device] = set()

    @property
    def running(self) -> bool:
        return self._observe in launch_observers

    def start(self, always: bool = False) -> None:
        if not self.always:
            self.clear()
            self.compiles.clear()
        self.always |= always
        if not self.running:
            launch_observers.append(self._observe)

    def clear(self) -> None:
        self.settle()
        for record in (self.kernels, self.tasks, self.trace):
            record.clear()

    def settle(self) -> None:
        """Wait for the launches so far, and add their times to the records."""
        pending, self._pending = self._pending, []
        for kernel, timers in pending:
            times = [(site, seconds() * 1e3) for site, seconds in timers]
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

    def _observe(self, kernel: Kernel, variant: Variant, call: Call) -> None:
        session = variant.plan.session
        if not (self.always or session.kernel_profiler):
            self._stop()
            return
        if variant not in self._seen:
            self._seen.add(variant)
            self.compiles[kernel.__name__].add(variant.compile_seconds * 1e3)
        if len(self._pending) >= _BATCH:
            self.settle()
        self._pending.append(_Launch(kernel.__name__, []))
        # Shadowing the method leaves launches that are not profiled with nothing to check.
        self._devices.add(session.device)
        vars(session.device)["dispatch"] = partial(self._dispatch, session.device, self._pending[-1])

    def _stop(self) -> None:
        launch_observers.remove(self._observe)
        while self._devices:
            del vars(self._devices.pop())["dispatch"]

    @staticmethod
    def _dispatch(
        device: Device, launch: _Launch, program: Program, spans: Sequence[Span], scalars: Sequence[float], groups: int
    ) -> None:
        shader = program.shader
        timer = device.timed(partial(type(device).dispatch, device, program, spans, scalars, groups))
        launch.timers.append((Site(launch.kernel, shader.name, shader.file, shader.line), timer))


def _table(title: str, rows: Sequence[Sequence[str]], numeric: int) -> str:
    """Aligned columns, of which the first `numeric` are flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = "  ".join(f"{{:{'>' if k < numeric else '<'}{width}}}" for k, width in enumerate(widths))
    return "\n".join([title, *("  " + formats.format(*row).rstrip() for row in rows)])


profile = Profile()
