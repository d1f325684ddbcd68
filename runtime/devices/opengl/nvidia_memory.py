"""Large buffers in memory from NVIDIA's libcuda, which comes with the driver and needs no CUDA context.

On an H100, random reads from the memory that OpenGL allocates take nearly three times as long.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from glisk.runtime.devices.base import round_up
from glisk.runtime.devices.opengl.calls import Calls

# Allocations are whole pages, so smaller buffers would waste most of theirs.
SMALLEST, PAGE = 1 << 20, 2 << 20

CUDA_OUT_OF_MEMORY = 2
PINNED, POSIX_FILE_DESCRIPTOR, ON_DEVICE = 1, 1, 1
DEVICE_UUID, OPAQUE_FD = 0x9597, 0x9586


class _Properties(ctypes.Structure):
    """CUmemAllocationProp."""

    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("device", c_int),
        ("windows_attributes", c_void_p),
        ("flags", c_uint64),
    )


class NvidiaMemory:
    def __init__(self, gl: Calls, cuda: Any, device: int) -> None:
        self._gl, self.cuda, self.device = gl, cuda, device
        self._properties = _Properties(PINNED, POSIX_FILE_DESCRIPTOR, ON_DEVICE, device)

    def new_buffer(self, size: int, on_made: Callable[[c_uint64, int], None] | None = None) -> int | None:
        """An OpenGL buffer that frees its memory when deleted, or None if the driver will not make one this way.

        `on_made` is lent the memory's handle and size. Raises MemoryError if the GPU is full.
        """
        padded, handle, descriptor = round_up(size, PAGE), c_uint64(), c_int()
        status = self.cuda.cuMemCreate(byref(handle), c_size_t(padded), byref(self._properties), c_uint64(0))
        if status == CUDA_OUT_OF_MEMORY:
            raise MemoryError
        if status:
            return None
        try:
            if on_made:
                on_made(handle, padded)
            if self.cuda.cuMemExportToShareableHandle(byref(descriptor), handle, POSIX_FILE_DESCRIPTOR, c_uint64(0)):
                return None
            return self._import(descriptor.value, padded)
        finally:
            self.cuda.cuMemRelease(handle)

    def _import(self, descriptor: int, padded: int) -> int | None:
        gl, memory, buffer = self._gl, c_uint(), c_uint()
        gl.create_memory_objects(1, byref(memory))
        try:
            gl.import_memory(memory.value, padded, OPAQUE_FD, descriptor)
            if gl.get_error():
                os.close(descriptor)  # OpenGL owns it only after a success
                return None
            gl.create_buffers(1, byref(buffer))
            # All of it: of two buffers that each cover half a page, driver 580 loses the second one's contents.
            gl.buffer_storage_in_memory(buffer.value, padded, memory.value, 0)
            if gl.get_error():
                gl.delete_buffer(buffer.value)
                return None
            return buffer.value
        finally:
            gl.delete_memory_objects(1, byref(memory))


def open_memory(gl: Calls, vendor: str, extensions: set[str]) -> NvidiaMemory | None:
    """The allocator for this context's GPU, if there is one and it works."""
    suitable = sys.platform == "linux" and "NVIDIA" in vendor and "GL_EXT_memory_object_fd" in extensions
    if not suitable or os.environ.get("GLISK_CUDA_MEMORY") == "0":
        return None
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    if not hasattr(cuda, "cuMemCreate") or cuda.cuInit(0) or (device := _same_device(gl, cuda)) is None:
        return None
    memory = NvidiaMemory(gl, cuda, device)
    try:
        trial = memory.new_buffer(PAGE)
    except MemoryError:
        return None
    if trial is None:
        return None
    gl.delete_buffer(trial)
    return memory


def _same_device(gl: Calls, cuda: Any) -> int | None:
    """CUDA numbers GPUs in its own way, and CUDA_VISIBLE_DEVICES can hide this one."""
    wanted, found = ctypes.create_string_buffer(16), ctypes.create_string_buffer(16)
    count, device = c_int(), c_int()
    gl.get_indexed_bytes(DEVICE_UUID, 0, wanted)
    cuda.cuDeviceGetCount(byref(count))
    for ordinal in range(count.value):
        failed = cuda.cuDeviceGet(byref(device), ordinal) or cuda.cuDeviceGetUuid(found, device)
        if not failed and found.raw == wanted.raw:
            return device.value
    return None
