"""Moving bytes between the host and buffers.

NVIDIA's driver moves a buffer that the host has once mapped or read into host memory, where kernels run 20 times
slower. So the host touches only the buffers here, and the GPU copies between them and the arrays.
"""

from ctypes import memmove
from functools import cached_property

from glisk.runtime.devices.opengl import calls
from glisk.runtime.devices.opengl.calls import Calls
from glisk.transpiler.errors import DeviceError

SMALL = 1 << 20
CHUNK = 8 << 20
SECOND = 10**9


class Staging:
    def __init__(self, gl: Calls) -> None:
        self._gl = gl
        self._upload = gl.new_buffer(SMALL, calls.DYNAMIC_STORAGE)
        self._download = self._mapped(SMALL)
        # A large transfer alternates between two halves: the GPU copies one while the host copies the other.
        self._fences = [0, 0]

    def write(self, buffer: int, offset: int, address: int, size: int) -> None:
        if size <= SMALL:
            self._gl.buffer_sub_data(self._upload, 0, size, address)
            self._gl.copy_buffer(self._upload, buffer, 0, offset, size)
            return
        for half, start, count in _chunks(size):
            name, memory = self._halves[half]
            self._wait_for(half)
            memmove(memory, address + start, count)
            self._copy(half, name, buffer, 0, offset + start, count)

    def read(self, buffer: int, offset: int, address: int, size: int) -> None:
        if size <= SMALL:
            name, memory = self._download
            self._gl.copy_buffer(buffer, name, offset, 0, size)
            self._gl.finish()
            memmove(address, memory, size)
            return
        chunks = _chunks(size)

        def request(number: int) -> None:
            for half, start, count in chunks[number : number + 1]:
                self._copy(half, buffer, self._halves[half][0], offset + start, 0, count)

        request(0)
        for number, (half, start, count) in enumerate(chunks):
            request(number + 1)
            self._wait_for(half)
            memmove(address + start, self._halves[half][1], count)

    @cached_property
    def _halves(self) -> list[tuple[int, int]]:
        return [self._mapped(CHUNK), self._mapped(CHUNK)]

    def _mapped(self, size: int) -> tuple[int, int]:
        """A buffer in host memory, and its address."""
        access = calls.MAP_READ | calls.MAP_WRITE | calls.MAP_PERSISTENT | calls.MAP_COHERENT
        name = self._gl.new_buffer(size, access | calls.CLIENT_STORAGE)
        if address := self._gl.map_buffer(name, 0, size, access):
            return name, address
        raise DeviceError("the device is out of memory: there is no room for a staging buffer")

    def _copy(self, half: int, *arguments: int) -> None:
        self._gl.copy_buffer(*arguments)
        self._gl.delete_fence(self._fences[half])
        self._fences[half] = self._gl.fence(calls.SYNC_GPU_COMMANDS_COMPLETE, 0)
        self._gl.flush()

    def _wait_for(self, half: int) -> None:
        while self._fences[half] and self._gl.wait_for_fence(self._fences[half], 0, SECOND) == calls.TIMEOUT_EXPIRED:
            pass


def _chunks(size: int) -> list[tuple[int, int, int]]:
    """The half, start and size of each."""
    return [(start // CHUNK % 2, start, min(CHUNK, size - start)) for start in range(0, size, CHUNK)]
