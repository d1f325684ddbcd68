"""Apple's GPUs, through PyObjC.

CPython runs signal handlers only as a Python function starts, as a loop jumps back and after a call returns. So each
record here is changed just before the call that makes it true, and Ctrl-C cannot come between the two.
"""

import atexit
import functools
import operator
import os
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

import Metal
import numpy as np
import objc
from numpy.typing import NDArray

from glisk.runtime.devices.base import Buffer, Device, Dispatch, Program, Span
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.shader import Shader, Uniform, packing
from glisk.transpiler.target import METAL, Capabilities, Target

P = ParamSpec("P")
T = TypeVar("T")

# Commands to a command buffer: enough to spread its cost, few enough that the GPU starts early.
BATCH = 32
# Command buffers that may be unfinished. Each keeps its buffers alive, and a queue takes 64 at most.
IN_FLIGHT = 16
# The most that `setBytes` takes.
INLINE_BYTES = 4096

# Metal's own fill repeats a byte, not a word.
FILL = Shader(
    name="fill",
    source="""#include <metal_stdlib>
using namespace metal;
struct Scalars { ulong first; ulong end; uint word; };
kernel void fill(device uint* words [[buffer(0)]], constant Scalars& scalars [[buffer(1)]],
                 uint id [[thread_position_in_grid]], uint threads [[threads_per_grid]]) {
    for (ulong k = scalars.first + id; k < scalars.end; k += threads) words[k] = scalars.word;
}
""",
    group_size=256,
    buffer_count=1,
    uniforms=(Uniform("first", "u64"), Uniform("end", "u64"), Uniform("word", "u32")),
    file=__file__,
    line=0,
)


@dataclass(eq=False)
class MetalBuffer(Buffer):
    handle: Any
    size: int

    @functools.cached_property
    def memory(self) -> NDArray[np.uint8]:
        """What the host shares with the GPU. It is kept, since PyObjC may leak each view that it makes."""
        return np.frombuffer(self.handle.contents().as_buffer(self.size), np.uint8)

    def bytes(self, offset: int, size: int) -> NDArray[np.uint8]:
        return self.memory[offset : offset + size]


@dataclass(eq=False)
class MetalProgram(Program):
    shader: Shader
    pipeline: Any
    scalars: struct.Struct


def _command(method: Callable[Concatenate["MetalDevice", P], T]) -> Callable[Concatenate["MetalDevice", P], T]:
    """Lets in one thread at a time, and frees the objects that Metal autoreleases."""

    @functools.wraps(method)
    def guarded(device: "MetalDevice", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if os.getpid() != device._process:
            raise DeviceError("a forked child cannot use its parent's GPU; start processes with the 'spawn' method")
        with device._lock, objc.autorelease_pool():
            return method(device, *args, **kwargs)

    return guarded


def _find_gpu(index: int | None) -> Any:
    gpus = list(Metal.MTLCopyAllDevices())
    if not gpus:
        raise DeviceError("this machine has no Metal device")
    if index is None:
        return Metal.MTLCreateSystemDefaultDevice() or gpus[0]
    if not 0 <= index < len(gpus):
        known = ", ".join(f"{k} ({gpu.name()})" for k, gpu in enumerate(gpus))
        raise DeviceError(f"there is no device {index}; the devices are {known}")
    return gpus[index]


def _own(buffer: Buffer) -> MetalBuffer:
    assert isinstance(buffer, MetalBuffer)
    return buffer


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


class MetalDevice(Device):
    """Gathers commands into batches, and waits for them only when the host needs the memory."""

    driver = "Metal"

    def __init__(self, index: int | None = None) -> None:
        self._gpu = _find_gpu(index)
        self._queue = self._gpu.newCommandQueue()
        self._process = os.getpid()
        self._lock = threading.RLock()
        self._batch: Any = None
        self._batched = 0
        # Dispatches that have been taken, and that an interrupt has kept from being encoded.
        self._waiting: deque[Dispatch] = deque()
        # The open encoder, if there is one.
        self._encoder: list[Any] = []
        self._encoder_kind = ""
        self._in_flight: deque[Any] = deque()
        self.name = str(self._gpu.name())
        capabilities = Capabilities(
            max_buffers=30,  # The last of the 31 slots may be needed for the scalars.
            max_buffer_bytes=self._gpu.maxBufferLength(),
            max_group_size=self._gpu.maxThreadsPerThreadgroup().width,
            shared_bytes=self._gpu.maxThreadgroupMemoryLength(),
            max_scalar_bytes=INLINE_BYTES,
            float64=False,
            # On other GPUs the width varies from shader to shader.
            subgroup_size=32 if self._gpu.supportsFamily_(Metal.MTLGPUFamilyApple7) else 0,
        )
        self.target = Target(METAL, capabilities)
        # Metal aborts the process if an encoder is freed while it is open.
        atexit.register(self._end_encoding)

    @_command
    def allocate(self, size: int) -> Buffer:
        handle = None
        if size <= self.capabilities.max_buffer_bytes:
            handle = self._gpu.newBufferWithLength_options_(size, Metal.MTLResourceStorageModeShared)
        if handle is None:
            raise DeviceError(f"out of memory: {self.name} cannot allocate {size:,} bytes")
        return MetalBuffer(handle, size)

    @_command
    def write(self, buffer: Buffer, offset: int, data: NDArray[Any]) -> None:
        self.wait()
        _own(buffer).bytes(offset, data.nbytes)[:] = _bytes_of(data)

    @_command
    def read(self, buffer: Buffer, offset: int, out: NDArray[Any]) -> None:
        self.wait()
        _bytes_of(out)[:] = _own(buffer).bytes(offset, out.nbytes)

    @_command
    def copy(self, target: Span, source: Span) -> None:
        if not source.size:
            return
        if (target.offset | source.offset | source.size) % 4:
            # The GPU copies whole words only.
            self.write(target.buffer, target.offset, _own(source.buffer).bytes(source.offset, source.size))
            return
        self._encode_waiting()
        self._encode("blitCommandEncoder").copyFromBuffer_sourceOffset_toBuffer_destinationOffset_size_(
            _own(source.buffer).handle, source.offset, _own(target.buffer).handle, target.offset, source.size
        )

    def fill(self, span: Span, word: int) -> None:
        first, count = span.offset // 4, span.size // 4
        groups = min(count // FILL.group_size + 1, self.capabilities.max_groups)
        self.launch([(self._fill, [Span(span.buffer, 0, span.buffer.size)], (first, first + count, word), groups)])

    @functools.cached_property
    def _fill(self) -> Program:
        return self._compile(FILL)

    @_command
    def compile(self, shaders: Sequence[Shader]) -> list[Program]:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(self._compile, shaders))

    def _compile(self, shader: Shader) -> Program:
        place = f"{shader.file}:{shader.line}"
        with objc.autorelease_pool():
            options = Metal.MTLCompileOptions.new()
            options.setLanguageVersion_(Metal.MTLLanguageVersion2_3)
            options.setFastMathEnabled_(shader.fast_math)
            pipeline = None
            library, error = self._gpu.newLibraryWithSource_options_error_(shader.source, options, None)
            if library is not None:
                function = library.newFunctionWithName_(shader.name)
                pipeline, error = self._gpu.newComputePipelineStateWithFunction_error_(function, None)
            if pipeline is None:
                raise DeviceError(f"{place}: Metal refused the shader {shader.name}:\n{error.localizedDescription()}")
            if (limit := pipeline.maxTotalThreadsPerThreadgroup()) < shader.group_size:
                raise DeviceError(
                    f"{place}: {self.name} runs {shader.name} in blocks of at most {limit} threads, "
                    f"not {shader.group_size}; set a smaller one with loop_config(block_dim=...)"
                )
        return MetalProgram(shader, pipeline, packing(shader.uniforms))

    @_command
    def launch(self, dispatches: Iterable[Dispatch]) -> None:
        self._waiting.extend(dispatches)
        self._encode_waiting()

    @_command
    def wait(self) -> None:
        self._encode_waiting()
        self._commit()
        self._finish(keep=0)

    def _encode_waiting(self) -> None:
        while self._waiting:
            program, spans, scalars, groups = self._waiting[0]
            if groups <= 0:
                del self._waiting[0]
                continue
            assert isinstance(program, MetalProgram)
            packed = program.scalars.pack(*scalars)
            encoder = self._encode("computeCommandEncoder")
            encoder.setComputePipelineState_(program.pipeline)
            for slot, span in enumerate(spans):
                encoder.setBuffer_offset_atIndex_(_own(span.buffer).handle, span.offset, slot)
            if len(packed) > INLINE_BYTES:
                carrier = _own(self.allocate(len(packed)))  # the batch keeps it alive
                carrier.memory[:] = np.frombuffer(packed, np.uint8)
                encoder.setBuffer_offset_atIndex_(carrier.handle, 0, len(spans))
            elif packed:
                encoder.setBytes_length_atIndex_(packed, len(packed), len(spans))
            row = min(groups, self.capabilities.max_groups)
            grid, group = Metal.MTLSize(row, -(-groups // row), 1), Metal.MTLSize(program.shader.group_size, 1, 1)
            del self._waiting[0]
            encoder.dispatchThreadgroups_threadsPerThreadgroup_(grid, group)

    def _encode(self, kind: str) -> Any:
        """The encoder for one more command. An encoder's commands run in order, and so do encoders."""
        if self._batched >= BATCH:
            self._commit()
        self._finish(keep=IN_FLIGHT)
        if self._batch is None:
            self._batch = self._queue.commandBuffer()
        if kind != self._encoder_kind or not self._encoder:
            self._end_encoding()
            self._encoder_kind = kind
            self._encoder.extend(map(operator.call, [getattr(self._batch, kind)]))  # made and kept in one call
        self._batched += 1
        return self._encoder[0]

    def _end_encoding(self) -> None:
        if self._encoder:
            encoder = self._encoder[0]
            del self._encoder[0]
            encoder.endEncoding()

    def _commit(self) -> None:
        if self._batch is not None:
            self._end_encoding()
            batch, self._batch, self._batched = self._batch, None, 0
            self._in_flight += [batch]
            batch.commit()

    def _finish(self, keep: int) -> None:
        """Wait for all but the latest `keep` batches."""
        errors = []
        while len(self._in_flight) > keep:
            self._in_flight[0].waitUntilCompleted()
            if (error := self._in_flight.popleft().error()) is not None:
                errors.append(error.localizedDescription())
        if errors:
            raise DeviceError(f"{self.name} abandoned a kernel: {errors[0]}")
