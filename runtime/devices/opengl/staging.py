"""Moving bytes between the host and buffers.

NVIDIA's driver moves a buffer that the host has once mapped or read into host memory, where kernels run 20 times
slower, and lets `glBufferSubData` overtake a clear that is still queued. So the host touches only the buffers here,
and the GPU copies between them and the arrays.
"""

from collections.abc import Callable, Sequence
from ctypes import c_char, memmove
from itertools import pairwise
from mmap import PAGESIZE
from typing import Any, NamedTuple

from numpy.typing import NDArray

from glisk.runtime.devices.base import round_up
from glisk.runtime.devices.opengl import calls
from glisk.runtime.devices.opengl.calls import Calls
from glisk.runtime.devices.opengl.objects import Fence, GLBuffer
from glisk.transpiler.errors import DeviceError

SMALL = 1 << 20
# Room for the largest small download, and some words beside it.
DOWNLOAD = SMALL + (1 << 16)
CHUNK = 8 << 20

Download = tuple[GLBuffer, int, NDArray[Any]]


class _Half(NamedTuple):
    name: int
    address: int
    fence: Fence


class Staging:
    def __init__(self, gl: Calls) -> None:
        self._gl = gl
        self._upload = gl.new_buffer(SMALL, calls.DYNAMIC_STORAGE)
        self._set_upload = gl.wrap(self._upload, SMALL).write
        self._download, address = self._mapped(DOWNLOAD)
        self._downloaded = memoryview((c_char * DOWNLOAD).from_address(address)).cast("B")
        # A large transfer alternates between two halves: the GPU copies one while the host copies the other.
        self._halves: list[_Half] = []
        # These tell when a signal handler has used a small buffer. It has then first done the write that it cut into.
        self._writes = self._reads = 0

    def write(self, name: int, offset: int, data: bytes | memoryview) -> None:
        """Up to SMALL bytes."""
        size = len(data)
        writes = self._writes = self._writes + 1
        self._set_upload(data, 0)
        if self._writes == writes:
            self._gl.copy_buffer(self._upload, name, 0, offset, size)

    def scatter(self, name: int, offsets: Sequence[int], words: bytes) -> None:
        """Write a word at each offset. Those that lie side by side take one copy."""
        writes = self._writes = self._writes + 1
        self._set_upload(words, 0)
        copy, upload, first, sent = self._gl.copy_buffer, self._upload, offsets[0], 0
        for offset, following in pairwise([*offsets, -1]):
            if following != offset + 4 and self._writes == writes:
                copy(upload, name, sent, first, size := offset + 4 - first)
                first, sent = following, sent + size

    def read(self, name: int, offset: int, size: int) -> bytes:
        """Up to SMALL bytes."""
        self._reads += 1
        self._gl.copy_buffer(name, self._download, offset, 0, size)
        self._gl.finish()
        return self._downloaded[:size].tobytes()

    def prepare_for_large(self) -> None:
        if not self._halves:
            self._halves = [_Half(*self._mapped(CHUNK), Fence(self._gl)) for _ in range(2)]

    def write_large(self, buffer: GLBuffer, offset: int, data: NDArray[Any]) -> None:
        for half, start, count in self._chunks(data.nbytes):
            half.fence.wait()
            memmove(half.address, data.ctypes.data + start, count)
            self._gl.copy_buffer(half.name, buffer.glo, 0, offset + start, count)
            half.fence.renew()

    def read_all(self, downloads: Sequence[Download], finish: Callable[[], None]) -> None:
        """Small downloads share a wait, as many as fit the staging buffer."""
        coming: list[tuple[memoryview, memoryview]] = []
        used = 0
        reads = self._reads = self._reads + 1
        for buffer, offset, out in downloads:
            size = out.nbytes
            if size > SMALL:
                self._read_large(buffer, offset, out)
            elif size:
                if used + size > DOWNLOAD:
                    _receive(coming, finish)
                    coming, used = [], 0
                self._gl.copy_buffer(buffer.glo, self._download, offset, used, size)
                coming.append((out.data.cast("B"), self._downloaded[used : used + size]))
                used += round_up(size, 16)
        _receive(coming, finish)
        if self._reads != reads:
            self.read_all([each for each in downloads if each[2].nbytes <= SMALL], finish)

    def _read_large(self, buffer: GLBuffer, offset: int, out: NDArray[Any]) -> None:
        self.prepare_for_large()
        chunks = self._chunks(out.nbytes)

        def request(number: int) -> None:
            for half, start, count in chunks[number : number + 1]:
                self._gl.copy_buffer(buffer.glo, half.name, offset + start, 0, count)
                half.fence.renew()

        request(0)
        _touch_pages(out, self._halves[0].fence.is_ahead)
        for number, (half, start, count) in enumerate(chunks):
            request(number + 1)
            half.fence.wait()
            memmove(out.ctypes.data + start, half.address, count)

    def _chunks(self, size: int) -> list[tuple[_Half, int, int]]:
        """The half, start and size of each."""
        return [(self._halves[start // CHUNK % 2], start, min(CHUNK, size - start)) for start in range(0, size, CHUNK)]

    def _mapped(self, size: int) -> tuple[int, int]:
        """A buffer in host memory, and its address."""
        access = calls.MAP_READ | calls.MAP_WRITE | calls.MAP_PERSISTENT | calls.MAP_COHERENT
        name = self._gl.new_buffer(size, access | calls.CLIENT_STORAGE)
        if address := self._gl.map_buffer(name, 0, size, access):
            return name, address
        raise DeviceError("the device is out of memory: there is no room for a staging buffer")


def _touch_pages(out: NDArray[Any], has_time: Callable[[], bool]) -> None:
    """The system takes longer to find memory for a new array than filling it takes, and can do so during the wait."""
    data = out.reshape(-1).view("u1")
    for start in range(0, data.size, SMALL):
        if not has_time():
            return
        data[start : start + SMALL : PAGESIZE] = 0


def _receive(coming: Sequence[tuple[memoryview, memoryview]], finish: Callable[[], None]) -> None:
    finish()
    for target, source in coming:
        target[:] = source
