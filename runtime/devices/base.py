"""What the runtime asks of a device."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from glisk.transpiler.shader import Shader
from glisk.transpiler.target import Capabilities, Target

# Every device can bind a buffer from a multiple of this offset.
ALIGNMENT = 256


class Buffer:
    """Device memory, freed when the last reference to it goes."""

    size: int


class Program:
    """A compiled shader, freed when the last reference to it goes."""

    shader: Shader


@dataclass(frozen=True, eq=False, slots=True)
class Span:
    """Bytes of a buffer. Spans are long-lived, so a device may skip rebinding one that it has just seen."""

    buffer: Buffer
    offset: int
    size: int


# A program, its buffers, its scalars, and how many work groups to run.
Dispatch = tuple[Program, Sequence[Span], Sequence[int | float], int]
# A buffer, a byte offset in it, and the C-contiguous array to fill from there.
Download = tuple[Buffer, int, NDArray[Any]]


class Device(ABC):
    """Commands take effect in the order given; only `read` and `wait` block."""

    name: str
    driver: str = ""
    allocator: str = "the driver"
    target: Target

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

    @abstractmethod
    def dispatch(self, program: Program, spans: Sequence[Span], scalars: Sequence[int | float], groups: int) -> None:
        """Run `groups` (at least 1) work groups.

        Beyond `max_groups`, run rows of `max_groups` along y; the shader ignores the last row's surplus.
        """

    def launch(self, dispatches: Sequence[Dispatch]) -> None:
        """Run a kernel's dispatches in order, skipping any of fewer than 1 group."""
        for dispatch in dispatches:
            if dispatch[3] > 0:
                self.dispatch(*dispatch)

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

    def forget_bindings(self) -> None:  # noqa: B027
        """Call after drawing, which may share the device's state."""
