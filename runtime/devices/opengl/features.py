"""Finding out what an OpenGL driver can do."""

import os
from dataclasses import replace

import numpy as np

from glisk.runtime.devices.base import Device, Span
from glisk.runtime.devices.opengl.calls import MAX_STORAGE_BINDINGS, Calls
from glisk.transpiler import policy
from glisk.transpiler.shader import Shader, Uniform
from glisk.transpiler.target import GLSL, Capabilities, Fault, Target

MAX_STORAGE_BLOCKS, MAX_STORAGE_BLOCK_SIZE = 0x90DB, 0x90DE
MAX_GROUP_COUNT, MAX_GROUP_SIZE, MAX_GROUP_INVOCATIONS, MAX_SHARED_MEMORY = 0x91BE, 0x91BF, 0x90EB, 0x8262
MAX_TEXTURE_SIZE, MAX_3D_TEXTURE_SIZE, MAX_UNIFORM_BLOCKS = 0x0D33, 0x8073, 0x91BB
SUBGROUP_SIZE, SUBGROUP_FEATURES = 0x9532, 0x9534
BASIC_VOTE_ARITHMETIC_BALLOT_SHUFFLE = 0x3F
WARP_SIZE, WARPS_PER_SM, SM_COUNT = 0x9339, 0x933A, 0x933B

SOFTWARE_RENDERERS = ("llvmpipe", "softpipe", "swiftshader", "basic render")

LOOP_PROBE = """#version 430
layout(local_size_x = 1) in;
layout(std430, binding = 0) buffer Reached { int reached; };
layout(location = 0) uniform int wanted;
void main() { for (int i = 0; i < wanted; i++) atomicAdd(reached, 1); }
"""


def query_target(gl: Calls, renderer: str, extensions: set[str]) -> Target:
    capabilities = _query_capabilities(gl, renderer, extensions)
    if capabilities.software:
        return Target(GLSL, capabilities, policy.SOFTWARE, Fault.MESA)
    return Target(
        GLSL, capabilities, faults=Fault.NVIDIA if "GL_NV_shader_thread_group" in extensions else Fault.ANY_GPU
    )


def _query_capabilities(gl: Calls, renderer: str, extensions: set[str]) -> Capabilities:
    software = any(name in renderer.lower() for name in SOFTWARE_RENDERERS)
    if software:
        resident_threads = 256 * (os.cpu_count() or 1)
    elif "GL_NV_shader_thread_group" in extensions:
        resident_threads = gl.integer(SM_COUNT) * gl.integer(WARPS_PER_SM) * gl.integer(WARP_SIZE)
    else:
        resident_threads = Capabilities.resident_threads
    side = gl.integer(MAX_TEXTURE_SIZE)
    needed = BASIC_VOTE_ARITHMETIC_BALLOT_SHUFFLE
    subgroups = "GL_KHR_shader_subgroup" in extensions and gl.integer(SUBGROUP_FEATURES) & needed == needed
    return Capabilities(
        max_buffers=min(gl.integer(MAX_STORAGE_BLOCKS), gl.integer(MAX_STORAGE_BINDINGS)),
        max_buffer_bytes=gl.integer(MAX_STORAGE_BLOCK_SIZE),
        max_groups=min(gl.integer(MAX_GROUP_COUNT, 0), 2**31 - 1),
        max_group_size=min(gl.integer(MAX_GROUP_INVOCATIONS), gl.integer(MAX_GROUP_SIZE, 0)),
        shared_bytes=gl.integer(MAX_SHARED_MEMORY),
        int64="GL_ARB_gpu_shader_int64" in extensions,
        int64_atomics="GL_NV_shader_atomic_int64" in extensions,
        float_atomics="GL_NV_shader_atomic_float" in extensions,
        subgroup_size=gl.integer(SUBGROUP_SIZE) if subgroups else 0,
        resident_threads=resident_threads,
        software=software,
        max_tables=gl.integer(MAX_UNIFORM_BLOCKS) if "GL_NV_uniform_buffer_std430_layout" in extensions else 0,
        max_texture=(side, side, gl.integer(MAX_3D_TEXTURE_SIZE)),
    )


def with_loop_limit(device: Device) -> Target:
    """The device's target, saying after how many iterations the driver abandons a loop, if it is old Mesa."""
    wanted = 100_000
    (program,) = device.compile([Shader("loop_probe", LOOP_PROBE, 1, 1, (Uniform("wanted", "i32"),), __file__, 1)])
    buffer, reached = device.allocate(16), np.zeros(1, np.int32)
    device.dispatch(program, [Span(buffer, 0, 16)], [wanted], 1)
    device.read(buffer, 0, reached)
    if reached[0] == wanted:
        return device.target
    return replace(device.target.having(loop_limit=int(reached[0])), faults=Fault.OLD_MESA)
