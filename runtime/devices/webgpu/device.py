"""The device. wgpu's calls are Python, which Ctrl-C could cut short, so a worker thread makes them all."""

import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import wgpu
from numpy.typing import NDArray

from glisk.runtime.devices.base import Buffer, Device, Dispatch, Download, Program, Span
from glisk.runtime.devices.webgpu.adapter import find_adapter, measured, open_adapter, query_target
from glisk.runtime.devices.webgpu.objects import WgpuBuffer, WgpuProgram
from glisk.runtime.devices.webgpu.recorder import Recorder, bytes_of
from glisk.runtime.devices.webgpu.worker import Worker
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.shader import Shader, Uniform

T = TypeVar("T")

# Commands to a submission: enough to spread its cost, few enough that the GPU starts early.
BATCH = 32
# A write of up to this many bytes is copied, and waits its turn among the launches.
_QUEUED_BYTES = 4096

# wgpu's own fill writes only zeros.
_FILL = Shader(
    name="fill",
    source="""struct Uniforms { first: u32, end: u32, word: u32 }
@group(0) @binding(0) var<storage, read_write> words: array<u32>;
@group(0) @binding(1) var<uniform> uniforms: Uniforms;
@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    let at = uniforms.first + id.y * groups.x * 256u + id.x;
    if (at < uniforms.end) { words[at] = uniforms.word; }
}
""",
    group_size=256,
    buffer_count=1,
    uniforms=(Uniform("first", "u32"), Uniform("end", "u32"), Uniform("word", "u32")),
    file=__file__,
    line=0,
    written=frozenset({0}),
)


class WgpuDevice(Device):
    """Gathers commands into batches, and waits for them only when the host needs the memory."""

    def __init__(self, index: int | None = None) -> None:
        self._process = os.getpid()
        self._worker = Worker("glisk-wgpu")
        self._waiting: deque[Dispatch | Callable[[], None]] = deque()
        adapter = self._worker.run(partial(find_adapter, index))
        self._gpu = self._worker.run(partial(open_adapter, adapter))
        self._recorder = self._worker.run(partial(Recorder, self._gpu))
        self.name = adapter.info["device"]
        self.driver = f"wgpu {wgpu.__version__} ({adapter.info['backend_type']})"
        self.target = query_target(adapter)
        if self.capabilities.software:
            self.target = measured(self, adapter)

    def allocate(self, size: int) -> Buffer:
        refusal = DeviceError(f"out of memory: {self.name} cannot allocate {size:,} bytes")
        if size > self._gpu.limits["max-buffer-size"]:
            raise refusal

        def create() -> Buffer:
            try:
                buffer = WgpuBuffer(self._gpu, size)
            except wgpu.GPUError:
                self._recorder.wait()  # for the second attempt: dropped buffers last until their commands are done
                raise refusal from None
            weakref.finalize(buffer, self._recorder.bind_groups.clear).atexit = False
            return buffer

        return self._run(create)

    def write(self, buffer: Buffer, offset: int, data: NDArray[Any]) -> None:
        if data.nbytes > _QUEUED_BYTES:
            self._run(partial(self._recorder.write, buffer, offset, bytes_of(data)))
        elif data.nbytes:
            self._queue([partial(self._recorder.write, buffer, offset, bytes_of(data).copy())])

    def read(self, buffer: Buffer, offset: int, out: NDArray[Any]) -> None:
        self.read_all([(buffer, offset, out)])

    def read_all(self, downloads: Sequence[Download]) -> None:
        self._run(partial(self._recorder.read, downloads))

    def copy(self, target: Span, source: Span) -> None:
        if source.size:
            self._queue([partial(self._recorder.copy, target, source)])

    def fill(self, span: Span, word: int) -> None:
        first, count = span.offset // 4, span.size // 4
        if word:
            whole = Span(span.buffer, 0, span.buffer.size)
            self._queue([(self._fill, [whole], (first, first + count, word), -(-count // _FILL.group_size))])
        elif count:
            self._queue([partial(self._recorder.clear, span)])

    @cached_property
    def _fill(self) -> Program:
        return self.compile([_FILL])[0]

    def compile(self, shaders: Sequence[Shader]) -> list[Program]:
        return self._run(lambda: [WgpuProgram(self._gpu, shader) for shader in shaders])

    def launch(self, dispatches: Iterable[Dispatch]) -> None:
        self._queue(dispatches)

    def wait(self) -> None:
        self._run(self._recorder.wait)

    def _queue(self, commands: Iterable[Dispatch | Callable[[], None]]) -> None:
        self._check_process()
        self._waiting.extend(commands)  # in one step
        if len(self._waiting) >= BATCH:
            self._run(self._recorder.submit)

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError("a forked child cannot use its parent's GPU; start processes with the 'spawn' method")

    def _run(self, job: Callable[[], T]) -> T:
        self._check_process()
        return self._worker.run(partial(self._after_waiting, job))

    def _after_waiting(self, job: Callable[[], T]) -> T:
        try:
            while self._waiting:
                if callable(command := self._waiting.popleft()):
                    command()
                else:
                    self._dispatch(*command)
            return job()
        except DeviceError:
            raise
        except (wgpu.GPUError, RuntimeError) as error:
            raise DeviceError(f"{self.name} abandoned a command: {error}") from None

    def _dispatch(self, program: Program, spans: Sequence[Span], scalars: Sequence[int | float], groups: int) -> None:
        assert isinstance(program, WgpuProgram)
        row, progress = min(groups, self.capabilities.max_groups), program.shader.progress_buffer
        unfinished = np.array([groups > 0], np.uint32)
        while unfinished[0]:
            self._recorder.dispatch(program, spans, program.scalars.pack(*scalars), row, -(-groups // row))
            if progress is None:
                return
            self._recorder.read([(spans[progress].buffer, spans[progress].offset, unfinished)])
