"""Records commands for wgpu's queue, in order. Only the device's worker calls it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import wgpu
from numpy.typing import NDArray

from glisk.runtime.devices.base import ALIGNMENT, Buffer, Download, Span, round_up
from glisk.runtime.devices.webgpu.objects import Pipeline, WgpuBuffer, WgpuProgram, own

# Room for the scalars of the dispatches in one submission.
_SCALAR_BYTES = 1 << 16
# Transfers go in pieces of at most this size, which bounds the memory that they take on the way.
CHUNK = 1 << 24
# Reads up to this size reuse one buffer.
_SMALL_READ = 1 << 16
# Submissions that may be unfinished. Each keeps its buffers, and what was written before it, alive.
_IN_FLIGHT = 64
_MOST_BIND_GROUPS = 4096


def bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def _whole_words(offset: int, size: int) -> tuple[int, int]:
    """The offset and size of the words that hold these bytes. wgpu moves nothing smaller."""
    start = offset - offset % 4
    return start, round_up(offset + size, 4) - start


class Recorder:
    def __init__(self, gpu: wgpu.GPUDevice) -> None:
        self._gpu = gpu
        self._encoder: wgpu.GPUCommandEncoder | None = None
        self._pass: wgpu.GPUComputePassEncoder | None = None
        self._unfinished = 0
        self._scalars = bytearray()
        self._scalar_buffer = self._new_scalar_buffer(_SCALAR_BYTES)
        self._small_readback = self._new_readback(_SMALL_READ)
        self._spare = WgpuBuffer(gpu, 16)
        # These keep buffers alive, so the device empties it whenever one is dropped.
        self.bind_groups: dict[tuple[object, ...], wgpu.GPUBindGroup] = {}

    def dispatch(self, program: WgpuProgram, spans: Sequence[Span], scalars: bytes, row: int, rows: int) -> None:
        if len(self._scalars) + program.scalar_bytes > self._scalar_buffer.size:
            self.submit()
            if program.scalar_bytes > self._scalar_buffer.size:
                self._scalar_buffer = self._new_scalar_buffer(round_up(program.scalar_bytes, ALIGNMENT))
                self.bind_groups.clear()
        pipeline = program.pipeline(spans)
        group = self._bind_group(pipeline, spans, program.scalar_bytes)
        if self._pass is None:
            self._pass = self._encode().begin_compute_pass()
        self._pass.set_pipeline(pipeline.handle)
        self._pass.set_bind_group(0, group, [len(self._scalars)] if scalars else ())
        self._scalars += scalars.ljust(round_up(len(scalars), ALIGNMENT), b"\0")
        self._pass.dispatch_workgroups(row, rows)

    def clear(self, span: Span) -> None:
        self._encode().clear_buffer(own(span.buffer).handle, span.offset, span.size)

    def copy(self, target: Span, source: Span) -> None:
        if (target.offset | source.offset | source.size) % 4:
            data = np.empty(source.size, np.uint8)
            self.read([(source.buffer, source.offset, data)])
            self.write(target.buffer, target.offset, data)
            return
        origin, offset = own(source.buffer).handle, source.offset
        if source.buffer is target.buffer:  # which wgpu refuses
            between = WgpuBuffer(self._gpu, source.size).handle
            self._encode().copy_buffer_to_buffer(origin, offset, between, 0, source.size)
            origin, offset = between, 0
        self._encode().copy_buffer_to_buffer(origin, offset, own(target.buffer).handle, target.offset, source.size)

    def write(self, buffer: Buffer, offset: int, data: NDArray[np.uint8]) -> None:
        start, size = _whole_words(offset, data.size)
        if size != data.size:
            words = np.empty(size, np.uint8)
            self.read([(buffer, start, words[:4]), (buffer, start + size - 4, words[-4:])])
            words[offset - start :][: data.size] = data
            data = words
        self.submit()  # The queue's writes come before whatever is submitted next.
        for at in range(0, size, CHUNK):
            self._gpu.queue.write_buffer(own(buffer).handle, start + at, data[at : at + CHUNK])
            self._encode()
            if size > CHUNK:
                self.wait()

    def read(self, downloads: Sequence[Download]) -> None:
        pieces: list[Download] = []
        size = 0
        for buffer, offset, out in downloads:
            for at in range(0, out.nbytes, CHUNK):
                if size >= CHUNK:
                    self._fetch(pieces)
                    pieces, size = [], 0
                pieces.append((buffer, offset + at, bytes_of(out)[at : at + CHUNK]))
                size += pieces[-1][2].size
        if pieces:
            self._fetch(pieces)

    def wait(self) -> None:
        if self._encoder is not None or self._unfinished:
            self._fetch([(self._spare, 0, np.empty(4, np.uint8))])

    def submit(self) -> None:
        if self._unfinished >= _IN_FLIGHT:
            self.wait()
        self._submit()

    def _submit(self) -> None:
        if self._encoder is None:
            return
        encoder, scalars = self._encode(), self._scalars
        self._encoder, self._scalars = None, bytearray()
        if scalars:
            self._gpu.queue.write_buffer(self._scalar_buffer, 0, scalars)
        self._unfinished += 1
        self._gpu.queue.submit([encoder.finish()])

    def _fetch(self, pieces: Sequence[Download]) -> None:
        extents = [_whole_words(offset, out.size) for _, offset, out in pieces]
        total = round_up(sum(size for _, size in extents), 8)
        readback = self._small_readback if total <= _SMALL_READ else self._new_readback(total)
        at, places = 0, []
        for (buffer, offset, _), (start, size) in zip(pieces, extents, strict=True):
            self._encode().copy_buffer_to_buffer(own(buffer).handle, start, readback, at, size)
            places.append(at + offset - start)
            at += size
        self._submit()
        readback.map_sync(wgpu.MapMode.READ, 0, total)
        self._unfinished = 0
        try:
            fetched = np.frombuffer(readback.read_mapped(0, total), np.uint8)
        finally:
            readback.unmap()
        for (_, _, out), place in zip(pieces, places, strict=True):
            out[:] = fetched[place : place + out.size]

    def _encode(self) -> wgpu.GPUCommandEncoder:
        """The encoder, outside any pass."""
        if self._pass is not None:
            ended, self._pass = self._pass, None
            ended.end()
        if self._encoder is None:
            self._encoder = self._gpu.create_command_encoder()
        return self._encoder

    def _bind_group(self, pipeline: Pipeline, spans: Sequence[Span], scalar_bytes: int) -> wgpu.GPUBindGroup:
        key = pipeline.layout, scalar_bytes, *[(own(span.buffer).serial, span.offset, span.size) for span in spans]
        if (group := self.bind_groups.get(key)) is not None:
            return group
        if len(self.bind_groups) >= _MOST_BIND_GROUPS:
            self.bind_groups.clear()
        parts = [(own(span.buffer).handle, span.offset, span.size) for span in spans]
        parts += [(self._scalar_buffer, 0, scalar_bytes)] * bool(scalar_bytes)
        entries: list[Any] = [
            {"binding": slot, "resource": {"buffer": buffer, "offset": offset, "size": size}}
            for slot, (buffer, offset, size) in enumerate(parts)
        ]
        group = self.bind_groups[key] = self._gpu.create_bind_group(layout=pipeline.layout, entries=entries)
        return group

    def _new_scalar_buffer(self, size: int) -> wgpu.GPUBuffer:
        usage = wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_DST
        return self._gpu.create_buffer(size=size, usage=usage)

    def _new_readback(self, size: int) -> wgpu.GPUBuffer:
        return self._gpu.create_buffer(size=size, usage=wgpu.BufferUsage.MAP_READ | wgpu.BufferUsage.COPY_DST)
