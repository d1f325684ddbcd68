"""Buffers that CUDA's kernels can reach too, in the primary context, which is the one that libraries use."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from functools import cached_property
from typing import Any
from weakref import finalize

from glisk.runtime.devices.base import Buffer
from glisk.runtime.devices.opengl.nvidia_memory import CUDA_OUT_OF_MEMORY, ON_DEVICE, NvidiaMemory
from glisk.transpiler.errors import DeviceError

READ_AND_WRITE, DEVICE_ORDINAL = 3, 9


class NvidiaCuda:
    """`adopt` makes a zeroed buffer of the given size out of what its second argument returns, in the device's turn."""

    def __init__(self, memory: NvidiaMemory, adopt: Callable[[int, Callable[[], int | None]], Buffer]) -> None:
        self._memory, self._adopt, self.ordinal = memory, adopt, memory.device

    def allocate(self, size: int) -> tuple[Buffer, int]:
        mapped: list[Any] = []

        def map_in(handle: c_uint64, padded: int) -> None:
            address, length, none = c_uint64(), c_size_t(padded), c_uint64(0)
            with self._entered():
                self._call("cuMemAddressReserve", byref(address), length, c_size_t(0), none, none)
                self._call("cuMemMap", address, length, c_size_t(0), handle, none)
                access = (c_int * 3)(ON_DEVICE, self.ordinal, READ_AND_WRITE)
                self._call("cuMemSetAccess", address, length, access, c_size_t(1))
            mapped.extend((address, length))

        buffer = self._adopt(size, lambda: self._memory.new_buffer(size, map_in))
        finalize(buffer, self._unmap, *mapped).atexit = False
        return buffer, mapped[0].value

    def _unmap(self, address: c_uint64, length: c_size_t) -> None:
        with self._entered():
            self._call("cuCtxSynchronize")
            self._call("cuMemUnmap", address, length)
            self._call("cuMemAddressFree", address, length)

    def holds(self, address: int) -> bool:
        found = c_int(-1)
        with self._entered():
            self._memory.cuda.cuPointerGetAttribute(byref(found), DEVICE_ORDINAL, c_uint64(address))
        return found.value == self.ordinal

    def copy(self, target: int, source: int, size: int) -> None:
        with self._entered():
            self._call("cuCtxSynchronize")
            self._call("cuMemcpyDtoD_v2", c_uint64(target), c_uint64(source), c_size_t(size))
            self._call("cuCtxSynchronize")

    def wait(self) -> None:
        with self._entered():
            self._call("cuCtxSynchronize")

    @cached_property
    def _context(self) -> c_void_p:
        self._call("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), self.ordinal)
        return context

    @contextmanager
    def _entered(self) -> Iterator[None]:
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._memory.cuda, name)(*arguments):
            if status == CUDA_OUT_OF_MEMORY:
                raise DeviceError("CUDA is out of memory")
            self._memory.cuda.cuGetErrorString(status, byref(text := ctypes.c_char_p()))
            raise DeviceError(f"CUDA's `{name}` failed: {(text.value or b'').decode()}")
