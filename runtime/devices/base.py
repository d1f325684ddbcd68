"""What the runtime asks of a device."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from glisk.transpiler.compiled import CompiledTask
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.reports import Reports
from glisk.transpiler.shader import Shader
from glisk.transpiler.target import Capabilities, Target

if TYPE_CHECKING:
    import moderngl

# Every device can bind a buffer from a multiple of this offset.
ALIGNMENT = 256


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class Buffer:
    """Device memory, freed when the last reference to it goes."""

    size: int


class Program:
    """A compiled shader, freed when the last reference to it goes."""

    shader: Shader


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Span:
    """Bytes of a buffer. Spans are long-lived, so a device may skip rebinding one that it has just seen."""

    buffer: Buffer
    offset: int
    size: int


class Site(list[Span]):
    """The buffers that one task is launched on, call after call. Without a task, it only writes to the one it has."""

    __slots__ = ("task", "reports", "has_been_compiled", "__weakref__")

    def __init__(self, spans: Iterable[Span], task: CompiledTask | None, reports: Reports | None = None) -> None:
        super().__init__(spans)
        self.task, self.reports = task, reports
        # As part of some sequence.
        self.has_been_compiled = False


class Alongside(list[Span]):
    """The buffers of a dispatch that need not wait for the one before it, only for what that one waits for."""


# A program, its buffers, its scalars, and how many work groups to run.
Dispatch = tuple[Program, Sequence[Span], Sequence[int | float], int]
# A buffer, a byte offset in it, and the C-contiguous array to fill from there.
Download = tuple[Buffer, int, NDArray[Any]]


class Cuda(Protocol):
    """CUDA, on the GPU that a device runs on. Its work and the device's are in no order unless the host waits."""

    ordinal: int

    def allocate(self, size: int) -> tuple[Buffer, int]:
        """A zeroed buffer, and the address at which CUDA sees it."""

    def holds(self, address: int) -> bool:
        """Whether that memory is on this GPU."""

    def copy(self, target: int, source: int, size: int) -> None:
        """After all of CUDA's work so far; it returns when it is done."""

    def wait(self) -> None: ...


class Optimiser(Protocol):
    """Offered to a device that queues commands."""

    def replace(self, commands: list[Any]) -> Sequence[Any]:
        """Commands to issue instead of these. It calls nothing of the device's."""

    @property
    def is_busy(self) -> bool:
        """Whether it has something to compile."""

    def work(self, spare_seconds: float = 0.0) -> bool:
        """The device is at work, so this is a good time to compile. Says whether that got anywhere."""


class Device(ABC):
    """Commands take effect in the order given; only reads and `wait` block.

    Any thread may give them. An interrupt leaves each command done wholly or not at all.
    """

    name: str
    driver: str = ""
    allocator: str = "the driver"
    target: Target
    cuda: Cuda | None = None

    @property
    def capabilities(self) -> Capabilities:
        return self.target.capabilities

    @abstractmethod
    def allocate(self, size: int) -> Buffer:
        """A zeroed buffer of `size` bytes, a positive multiple of 16."""

    @abstractmethod
    def write(self, buffer: Buffer, offset: int, data: NDArray[Any]) -> None:
        """Copy the C-contiguous `data` to any byte offset."""

    @abstractmethod
    def read(self, buffer: Buffer, offset: int, out: NDArray[Any]) -> None:
        """Fill the C-contiguous `out` from any byte offset."""

    def peek(self, buffer: Buffer, offset: int, size: int) -> bytes | bytearray:
        """Read a few bytes, whose neighbours may well be next."""
        self.read(buffer, offset, out := np.empty(size, np.uint8))
        return out.tobytes()

    def moves_planes(self, span: Span) -> bool:
        """Whether the next two are quicker than if the host rearranged this array. Asking often can make them so."""
        return False

    def read_planes(self, span: Span, stride: int, out: NDArray[Any], riders: Sequence[Download]) -> None:
        """Fill each column of `out` from a plane of 32-bit words, `stride` apart."""
        raise NotImplementedError

    def write_planes(self, span: Span, stride: int, data: NDArray[Any]) -> None:
        raise NotImplementedError

    def read_all(self, downloads: Sequence[Download]) -> None:
        """Several reads, for the price of one wait."""
        for download in downloads:
            self.read(*download)

    @abstractmethod
    def copy(self, target: Span, source: Span) -> None:
        """Copy all of `source` to the start of `target`."""

    @abstractmethod
    def fill(self, span: Span, word: int) -> None:
        """Repeat an unsigned 32-bit word over the span, whose offset and size are multiples of 4."""

    @abstractmethod
    def compile(self, shaders: Sequence[Shader]) -> list[Program]:
        """Compile a kernel's shaders, side by side where the driver can."""

    def compile_later(self, shader: Shader) -> Callable[[], Program | None]:
        """Start compiling. The result gives the program once that takes no waiting."""
        (program,) = self.compile([shader])
        return lambda: program

    def optimise_with(self, optimiser: Optimiser | None) -> None:  # noqa: B027
        """From now on. Only a device that queues commands can."""

    @abstractmethod
    def launch(self, dispatches: Iterable[Dispatch]) -> None:
        """Run all of a kernel's dispatches in order, skipping any of fewer than 1 group.

        The device may keep their spans and scalars for later, so the caller must not change those sequences.
        No span is over `max_buffer_bytes`. Beyond `max_groups`, rows of `max_groups` run along y, and the shader
        ignores the last row's surplus. A device with a `loop_limit` repeats a shader that has a `progress_buffer`.
        """

    def dispatch(self, program: Program, spans: Sequence[Span], scalars: Sequence[int | float], groups: int) -> None:
        self.launch([(program, tuple(spans), tuple(scalars), groups)])

    @abstractmethod
    def wait(self) -> None:
        """Block until every command has finished."""

    def timed(self, work: Callable[[], None]) -> Callable[[], float]:
        """Give the commands of `work` now. Call the result once, later, for the seconds that they took."""
        self.wait()
        start = time.perf_counter()
        work()
        self.wait()
        seconds = time.perf_counter() - start
        return lambda: seconds

    def launch_timed(self, dispatches: Sequence[Dispatch]) -> list[tuple[Shader, Callable[[], float]]]:
        """`launch`, with each dispatch that has work to do `timed`."""
        working = [dispatch for dispatch in dispatches if dispatch[3] > 0]
        # A device empties an iterator and takes its dispatches in one step, so this holds just those not taken.
        rest = iter(working)
        try:
            return [(dispatch[0].shader, self.timed(partial(self.launch, islice(rest, 1)))) for dispatch in working]
        except BaseException:
            self.launch(rest)
            raise

    def moderngl_context(self) -> "moderngl.Context":
        """The context in which the user's own OpenGL calls can reach the device's buffers, from now on."""
        raise self._not_opengl()

    def allocate_shared(self, size: int) -> Buffer:
        """As `allocate`, for `to_moderngl`."""
        raise self._not_opengl()

    def to_moderngl(self, buffer: Buffer, size: int) -> "moderngl.Buffer":
        """The first `size` bytes of the buffer, which the result keeps alive."""
        raise self._not_opengl()

    def _not_opengl(self) -> DeviceError:
        return DeviceError(f"kernels run on {self.driver} here, whose memory moderngl cannot reach: use `to_numpy()`")
