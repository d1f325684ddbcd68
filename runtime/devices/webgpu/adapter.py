"""Choosing one of wgpu's adapters, and finding out what it can do."""

import os
from dataclasses import replace

import numpy as np
import wgpu

from glisk.runtime.devices import launcher
from glisk.runtime.devices.base import Device, Span
from glisk.transpiler import policy
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.shader import Shader, Uniform
from glisk.transpiler.target import WGSL, WGSL_SHARED_RESERVE, Capabilities, Fault, Target

_INT64, _FLOAT64, _SUBGROUPS = "shader-int64", "shader-f64", "subgroup"
_INT64_ATOMICS, _FLOAT_ATOMICS = "shader-int64-atomic-all-ops", "shader-float32-atomic"
_NVIDIA = 0x10DE
_PREFERENCE = {"DiscreteGPU": 0, "IntegratedGPU": 1, "CPU": 3}
# Shaders address a buffer with an i32.
_LARGEST_BUFFER = 2**31 - 16
# More than any task needs. Some drivers report millions.
_MOST_BUFFERS = 64
_UNIFORM_BYTES = 16384
_NO_ADAPTER = (
    "wgpu found no Vulkan, Direct3D 12 or Metal driver; on Linux without a GPU, `apt-get install mesa-vulkan-drivers`"
)

_PROBE_TRIPS = 100_000
_LOOP_PROBE = """
@group(0) @binding(0) var<storage, read_write> reached: atomic<i32>;
@group(0) @binding(1) var<uniform> wanted: i32;
@compute @workgroup_size(1) fn main() { for (var i = 0; i < wanted; i++) { atomicAdd(&reached, 1); } }
"""
_SUBGROUP_PROBE = """
@group(0) @binding(0) var<storage, read_write> found: u32;
@compute @workgroup_size(1) fn main(@builtin(subgroup_size) size: u32) { found = size; }
"""


def find_adapter(index: int | None) -> wgpu.GPUAdapter:
    # On OpenGL, wgpu's shaders lack the workarounds that Glisk's own have, and give wrong answers.
    adapters = [each for each in wgpu.gpu.enumerate_adapters_sync() if "OpenGL" not in each.info["backend_type"]]
    if not adapters:
        raise DeviceError(_NO_ADAPTER)
    if index is None:
        places = [_PREFERENCE.get(each.info["adapter_type"], 2) for each in adapters]
        return launcher.own_turn([each for each, place in zip(adapters, places, strict=True) if place == min(places)])
    if not 0 <= index < len(adapters):
        known = ", ".join(f"{k} ({each.summary})" for k, each in enumerate(adapters))
        raise DeviceError(f"there is no device {index}; the devices are {known}")
    return adapters[index]


def open_adapter(adapter: wgpu.GPUAdapter) -> wgpu.GPUDevice:
    """With all of its limits, and with each feature that shaders can use."""
    wanted = {_INT64, _FLOAT64, _SUBGROUPS, _INT64_ATOMICS, _FLOAT_ATOMICS}
    return adapter.request_device_sync(required_features=sorted(wanted & adapter.features))


def query_target(adapter: wgpu.GPUAdapter) -> Target:
    limits, features, info = adapter.limits, adapter.features, adapter.info
    software = info["adapter_type"] == "CPU"
    # wgpu does not report the size of subgroups, which on other GPUs varies from shader to shader.
    has_warps = info["vendor_id"] == _NVIDIA or info["device"].startswith("Apple M")
    capabilities = Capabilities(
        max_buffers=min(limits["max-storage-buffers-per-shader-stage"], _MOST_BUFFERS),
        max_buffer_bytes=min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"], _LARGEST_BUFFER),
        max_groups=min(limits["max-compute-workgroups-per-dimension"], 2**31 - 1),
        max_group_size=min(limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]),
        shared_bytes=limits["max-compute-workgroup-storage-size"],
        max_scalar_bytes=_UNIFORM_BYTES,
        int64=_INT64 in features,
        # Only a u64 can hold the bits of an f64.
        float64={_INT64, _FLOAT64} <= features,
        int64_atomics={_INT64, _INT64_ATOMICS} <= features,
        float_atomics=_FLOAT_ATOMICS in features,
        subgroup_size=32 if has_warps and _SUBGROUPS in features else 0,
        resident_threads=256 * (os.cpu_count() or 1) if software else Capabilities.resident_threads,
        software=software,
    )
    chosen = policy.SOFTWARE if software else policy.GPU
    chosen = replace(
        chosen,
        coarse_group_size=min(chosen.coarse_group_size, capabilities.max_group_size),
        shared_bytes=capabilities.shared_bytes - WGSL_SHARED_RESERVE,
    )
    return Target(WGSL, capabilities, chosen, Fault.MESA if software else Fault.ROUGH_DIVISION)


def measured(device: Device, adapter: wgpu.GPUAdapter) -> Target:
    """A software driver's target, with its subgroups' size, and the iterations after which it abandons a loop."""
    target = device.target
    if _SUBGROUPS in adapter.features:
        target = target.having(subgroup_size=_probe(device, _SUBGROUP_PROBE))
    reached = _probe(device, _LOOP_PROBE, _PROBE_TRIPS)
    return target if reached == _PROBE_TRIPS else replace(target.having(loop_limit=reached), faults=Fault.OLD_MESA)


def _probe(device: Device, source: str, *scalars: int) -> int:
    uniforms = tuple(Uniform("wanted", "i32") for _ in scalars)
    (program,) = device.compile([Shader("probe", source, 1, 1, uniforms, __file__, 1, written=frozenset({0}))])
    buffer, found = device.allocate(16), np.zeros(1, np.int32)
    device.dispatch(program, [Span(buffer, 0, 16)], scalars, 1)
    device.read(buffer, 0, found)
    return int(found[0])
