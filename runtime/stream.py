"""Everything that a program asks of its arrays, as commands, and the consumers that see them go by.

A command goes to each consumer, and then straight on to the device. Moving an array in memory changes nothing that
a program can see, so it is not a command.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from types import FrameType
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from glisk.runtime.devices.base import Device, Dispatch, Download, Span
from glisk.transpiler import ir
from glisk.transpiler.compiled import CompiledKernel
from glisk.transpiler.frontend.trace import Trace
from glisk.transpiler.shader import Shader


class Memory(Protocol):
    """An array's storage, as the layers below the arrays know it."""

    size: int
    label: str
    # Where it lies, if it has been used.
    placed: Span | None

    @property
    def device(self) -> Device: ...

    @property
    def span(self) -> Span: ...

    def part(self, offset: int, size: int) -> Span: ...

    def discard(self, fate: str) -> None: ...


# Launches a plan, given its scalars and arrays, and gives its result.
Supervisor = Callable[[Any, Sequence[int | float], Sequence[Any]], Any]


@dataclass(frozen=True, eq=False)
class Specialisation:
    """A kernel compiled for one kind of arguments. It knows its arrays and scalars only by their slots."""

    qualified_name: str
    trace: Trace
    compiled: CompiledKernel
    # The scalar of each slot.
    params: Sequence[ir.Param]
    # The slots of the arrays that the code reaches by itself, whose shapes are compiled in.
    captured: frozenset[int]
    # If it may run out of blocks for a sparse field, so that the host must see each launch through.
    supervisor: Supervisor | None = None

    @cached_property
    def read(self) -> frozenset[int | ir.Array]:
        """The identity of each array whose contents may matter to a launch."""
        from glisk.transpiler.analysis.access import effects
        from glisk.transpiler.lower.sampling import sampled

        textures = (array for task in self.compiled.unscheduled for array in sampled(task.body))
        roots = (root for task in self.compiled.unscheduled for root in effects(task.body).reads)
        scratch = (array for array in self.compiled.arrays.values() if array.slot is None)
        return frozenset(root.identity for root in (*roots, *textures, *scratch) if isinstance(root, ir.Array))

    @cached_property
    def written(self) -> frozenset[int | ir.Array]:
        return frozenset(array.identity for array in self.compiled.written)


class Line(NamedTuple):
    file: str
    number: int


_UNASKED = Line("", 0)


def _callers_line() -> Line:
    """The innermost line outside Glisk. Finding it costs as much as a launch, so it is found only for consumers."""
    frame: FrameType | None = sys._getframe() if consumers else None
    while frame is not None:
        package, _, rest = frame.f_globals.get("__name__", "").partition(".")
        if package != "glisk" or rest.startswith("demos."):
            return Line(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return _UNASKED


@dataclass(eq=False, slots=True)
class Command:
    """Offsets and sizes are in bytes. A NumPy array is only lent: a consumer that keeps one must copy it."""

    line: Line = field(default_factory=_callers_line, kw_only=True)

    @property
    def reads(self) -> frozenset[Memory]:
        return frozenset()

    @property
    def writes(self) -> frozenset[Memory]:
        return frozenset()

    def run(self) -> None:
        raise NotImplementedError


@dataclass(eq=False, slots=True)
class Launch(Command):
    code: Specialisation
    # Both by slot.
    scalars: Sequence[int | float]
    arrays: Sequence[Memory]
    scratch: Mapping[ir.Array, Memory]
    # The values of `ir.SEEDS`, if the kernel draws random numbers.
    seeds: Sequence[int]
    device: Device
    dispatches: Sequence[Dispatch]

    @property
    def reads(self) -> frozenset[Memory]:
        return frozenset(map(self._memory, self.code.read))

    @property
    def writes(self) -> frozenset[Memory]:
        return frozenset(map(self._memory, self.code.written))

    def _memory(self, identity: int | ir.Array) -> Memory:
        return self.arrays[identity] if isinstance(identity, int) else self.scratch[identity]

    def run(self) -> None:
        timing = [consumer for consumer in tuple(consumers) if consumer.wants_times] if consumers else []
        if not timing:
            return self.device.launch(self.dispatches)
        timers = [Timer(*each) for each in self.device.launch_timed(self.dispatches)]
        for consumer in timing:
            consumer.on_timed(self, timers)


@dataclass(eq=False, slots=True)
class Update(Command):
    """The host sets some bytes of an array."""

    target: Memory
    offset: int

    @property
    def writes(self) -> frozenset[Memory]:
        return frozenset([self.target])


@dataclass(eq=False, slots=True)
class Write(Update):
    data: NDArray[Any]  # C-contiguous
    # Under a differentiator, the `Contents` of the one component that it sets, if it only writes the others back.
    component: Any = None

    @property
    def size(self) -> int:
        return self.data.nbytes

    def run(self) -> None:
        span = self.target.span
        self.target.device.write(span.buffer, span.offset + self.offset, self.data)


@dataclass(eq=False, slots=True)
class Fill(Update):
    size: int
    word: int  # of 32 bits, repeated

    def run(self) -> None:
        self.target.device.fill(self.target.part(self.offset, self.size), self.word)


@dataclass(eq=False, slots=True)
class Copy(Update):
    size: int
    source: Memory
    source_offset: int

    @property
    def reads(self) -> frozenset[Memory]:
        return frozenset([self.source])

    def run(self) -> None:
        target, source = self.target.part(self.offset, self.size), self.source.part(self.source_offset, self.size)
        self.target.device.copy(target, source)


@dataclass(eq=False, slots=True)
class Read(Command):
    source: Memory
    offset: int
    out: NDArray[Any]  # C-contiguous
    # The runtime's own reads, which share this one's wait.
    riders: Sequence[Download] = ()

    @property
    def reads(self) -> frozenset[Memory]:
        return frozenset([self.source])

    def run(self) -> None:
        span = self.source.span
        self.source.device.read_all([(span.buffer, span.offset + self.offset, self.out), *self.riders])


class Timer(NamedTuple):
    shader: Shader
    # Call it once. It waits for the dispatch.
    seconds: Callable[[], float]


class Consumer:
    """Something that follows the stream. It overrides what it cares about."""

    # Whether launches are to run a dispatch at a time, each under a timer.
    wants_times = False
    # Whether programs are to run as plain Python. Otherwise it may see launches that the device decides to skip.
    wants_plain_calls = False
    # Whether the commands that it sees are only to be written down, and not run.
    withholds = False

    def on_program(self, program: object, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        """A program is about to run as plain Python."""

    def before_call(self) -> None:
        """A kernel has been called, but neither its code nor its arguments have been looked at."""

    def on_compiled(self, code: Specialisation, seconds: float) -> None:
        """A kernel has been compiled, driver and all."""

    def on_command(self, command: Command) -> None:
        """The command is about to run. To refuse it, raise."""

    def after_command(self, command: Command) -> None:
        """The command has gone to the device."""

    def on_timed(self, launch: Launch, timers: Sequence[Timer]) -> None:
        """The launch has gone to the device, with a timer for each dispatch that had work to do."""


# An ordered set, which any thread may change. While it is empty, repeated calls, reads and writes build no command.
consumers: dict[Consumer, None] = {}


class Differentiator(Consumer):
    """A tape, or forward mode. It makes the program's calls itself, and sees the host's writes go by."""

    wants_plain_calls = True

    def call(self, kernel: Any, arguments: Sequence[Any]) -> Any:
        raise NotImplementedError

    def copy(self, target: Any, source: Any) -> None:
        """`target.copy_from(source)`, which has a derivative."""
        raise NotImplementedError


# The one that is open, which is among the consumers too.
differentiator: Differentiator | None = None


def subscribe(consumer: Consumer) -> None:
    consumers[consumer] = None


def unsubscribe(consumer: Consumer) -> None:
    consumers.pop(consumer, None)


@contextmanager
def followed_by(consumer: Consumer) -> Iterator[None]:
    subscribe(consumer)
    try:
        yield
    finally:
        unsubscribe(consumer)


def announce_call() -> None:
    for consumer in tuple(consumers):
        consumer.before_call()


def announce_compiled(code: Specialisation, seconds: float) -> None:
    for consumer in tuple(consumers):
        consumer.on_compiled(code, seconds)


def announce(command: Command) -> None:
    """Only show the consumers a command. Memory that is not yet on the device carries out its own."""
    for consumer in tuple(consumers):
        consumer.on_command(command)


def submit(command: Command) -> None:
    if consumers:
        announce(command)
        if any(consumer.withholds for consumer in tuple(consumers)):
            return
    command.run()
    for consumer in tuple(consumers):
        consumer.after_command(command)
