"""Moving bytes between the host and buffers.

NVIDIA's driver moves a buffer that the host has once mapped or read into host memory, where kernels run 20 times
slower. So the host touches only the two buffers here, and the GPU copies between them and the arrays.
"""

from ctypes import memmove

from glisk.runtime.devices.opengl import calls
from glisk.runtime.devices.opengl.calls import Calls
from glisk.transpiler.errors import DeviceError

CHUNK = 4 << 20
SECOND = 10**9


class Staging:
    def __init__(self, gl: Calls) -> None:
        self._gl = gl
        self._upload = gl.new_buffer(CHUNK, calls.DYNAMIC_STORAGE)
        mapping = calls.MAP_READ | calls.MAP_PERSISTENT | calls.MAP_COHERENT
        self._download = gl.new_buffer(2 * CHUNK, mapping | calls.CLIENT_STORAGE)
        self._downloaded: int = gl.map_buffer(self._download, 0, 2 * CHUNK, mapping)
        if not self._downloaded:
            raise DeviceError("the device is out of memory: there is no room for a staging buffer")

    def write(self, buffer: int, offset: int, address: int, size: int) -> None:
        for start in range(0, size, CHUNK):
            count = min(CHUNK, size - start)
            self._gl.buffer_sub_data(self._upload, 0, count, address + start)
            self._gl.copy_buffer(self._upload, buffer, 0, offset + start, count)

    def read(self, buffer: int, offset: int, address: int, size: int) -> None:
        gl = self._gl
        if size <= CHUNK:
            gl.copy_buffer(buffer, self._download, offset, 0, size)
            gl.finish()
            memmove(address, self._downloaded, size)
            return

        def request(start: int) -> int:
            gl.copy_buffer(buffer, self._download, offset + start, start % (2 * CHUNK), min(CHUNK, size - start))
            return int(gl.fence(calls.SYNC_GPU_COMMANDS_COMPLETE, 0) or 0)

        # The GPU fills one half of the staging buffer while the host empties the other.
        following = request(0)
        for start in range(0, size, CHUNK):
            fence = following
            if start + CHUNK < size:
                following = request(start + CHUNK)
            while gl.wait_for_fence(fence, calls.SYNC_FLUSH_COMMANDS, SECOND) == calls.TIMEOUT_EXPIRED:
                pass
            gl.delete_fence(fence)
            memmove(address + start, self._downloaded + start % (2 * CHUNK), min(CHUNK, size - start))
