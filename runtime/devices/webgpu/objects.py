"""wgpu's buffers and pipelines, as the device hands them out."""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import count
from typing import Any, NamedTuple

import wgpu

from glisk.runtime.devices.base import Buffer, Program, Span, round_up
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.shader import Shader, packing

_serials = count()


class WgpuBuffer(Buffer):
    def __init__(self, gpu: wgpu.GPUDevice, size: int) -> None:
        usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
        self.handle, self.size = gpu.create_buffer(size=size, usage=usage), size
        # Unlike an id, no later buffer has it.
        self.serial = next(_serials)


def own(buffer: Buffer) -> WgpuBuffer:
    assert isinstance(buffer, WgpuBuffer)
    return buffer


class Pipeline(NamedTuple):
    handle: wgpu.GPUComputePipeline
    layout: wgpu.GPUBindGroupLayout


@cache
def _layout(gpu: wgpu.GPUDevice, kinds: tuple[str, ...], has_scalars: bool) -> wgpu.GPUBindGroupLayout:
    """Explicit, since an automatic layout would leave out a buffer that the shader turns out not to use."""
    entries: list[Any] = [
        {"binding": slot, "visibility": wgpu.ShaderStage.COMPUTE, "buffer": {"type": kind}}
        for slot, kind in enumerate(kinds)
    ]
    if has_scalars:
        entries[-1]["buffer"]["has_dynamic_offset"] = True
    return gpu.create_bind_group_layout(entries=entries)


class WgpuProgram(Program):
    def __init__(self, gpu: wgpu.GPUDevice, shader: Shader) -> None:
        self._gpu, self.shader = gpu, shader
        self.scalars = packing(shader.uniforms)
        self.scalar_bytes = round_up(self.scalars.size, 16)
        self._unwritten = [slot for slot in range(shader.buffer_count) if slot not in shader.written]
        self._plain = self._build(shader.source, self._unwritten)

    def pipeline(self, spans: Sequence[Span]) -> Pipeline:
        """WebGPU refuses a buffer that is bound both to be read and to be written, even at different offsets."""
        written = {spans[slot].buffer for slot in self.shader.written}
        return self._all_writable if any(spans[slot].buffer in written for slot in self._unwritten) else self._plain

    @cached_property
    def _all_writable(self) -> Pipeline:
        source = self.shader.source.replace("var<storage, read>", "var<storage, read_write>", len(self._unwritten))
        return self._build(source, ())

    def _build(self, source: str, read_only: Sequence[int]) -> Pipeline:
        gpu, shader = self._gpu, self.shader
        kinds = ["read-only-storage" if slot in read_only else "storage" for slot in range(shader.buffer_count)]
        if shader.uniforms:
            kinds.append("read-only-storage" if shader.scalars_in_buffer else "uniform")
        try:
            layout = _layout(gpu, tuple(kinds), bool(shader.uniforms))
            stage = {"module": gpu.create_shader_module(code=source), "entry_point": "main"}
            whole = gpu.create_pipeline_layout(bind_group_layouts=[layout])
            return Pipeline(gpu.create_compute_pipeline(layout=whole, compute=stage), layout)
        except wgpu.GPUError as error:
            raise DeviceError(f"{shader.file}:{shader.line}: wgpu refused the shader {shader.name}:\n{error}") from None
