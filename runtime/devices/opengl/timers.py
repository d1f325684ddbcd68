"""Timing commands on the GPU.

Contexts do not share queries, so the GPU copies each time into a buffer, which any thread can read.
"""

from collections.abc import Callable
from ctypes import byref, c_uint

import numpy as np

from glisk.runtime.devices.base import Device
from glisk.runtime.devices.opengl.calls import Calls
from glisk.runtime.devices.opengl.commands import CommandQueue
from glisk.runtime.devices.opengl.objects import GLBuffer

TIMESTAMP, QUERY_RESULT = 0x8E28, 0x8866
PAGE_LENGTH = 1024


class _Page:
    """Pairs of times in nanoseconds, of which `used` have been asked for and `known` have been read."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._times = np.zeros((PAGE_LENGTH, 2), np.int64)
        buffer = device.allocate(self._times.nbytes)
        assert isinstance(buffer, GLBuffer)
        self.buffer = buffer
        self.used = self._known = 0

    def seconds(self, row: int) -> float:
        if row >= self._known:
            used = self.used
            self._device.read(self.buffer, 0, self._times)
            self._known = used
        start, end = self._times[row].tolist()
        return float(end - start) * 1e-9


class Timers:
    def __init__(self, device: Device, queue: CommandQueue, gl: Calls) -> None:
        self._device, self._queue, self._gl = device, queue, gl
        self._page: _Page | None = None

    def measure(self, work: Callable[[], None]) -> Callable[[], float]:
        """In a turn. Timestamps, unlike a timer query, can be taken inside a query of the user's."""
        if self._page is None or self._page.used == PAGE_LENGTH:
            self._page = _Page(self._device)
        gl, page, row, queries = self._gl, self._page, self._page.used, (c_uint * 2)()
        gl.create_queries(2, byref(queries))
        try:
            gl.query_counter(queries[0], TIMESTAMP)
            work()
            self._queue.drain()
            gl.query_counter(queries[1], TIMESTAMP)
            for column, query in enumerate(queries):
                gl.store_query(query, page.buffer.glo, QUERY_RESULT, 16 * row + 8 * column)
        finally:
            gl.delete_queries(2, byref(queries))
        page.used += 1
        return lambda: page.seconds(row)
