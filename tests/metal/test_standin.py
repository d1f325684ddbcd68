"""The stand-ins refuse what Metal and PyObjC would, or nothing that passes on them would mean much."""

import sys

import numpy as np
import pytest

from tests.metal.compiler import CompileError, compile_kernel

pytestmark = [
    pytest.mark.skipif(sys.platform == "darwin", reason="a Mac has Metal"),
    pytest.mark.usefixtures("on_metal"),
]


def shader(body="", before="", parameters=""):
    return f"""#include <metal_stdlib>
using namespace metal;
{before}
kernel void go(device int* out [[buffer(0)]], uint id [[thread_position_in_grid]]{parameters}) {{
{body}
}}"""


def run(source, size=64):
    out = np.zeros(size, np.int32)
    return compile_kernel(source, "go").dispatch({0: out.ctypes.data}, (1, 1, 1), size), out


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"body": "double x = 1;"}, "double_is_not_in_metal"),
        ({"body": "float3 v = int3(1);"}, "float3"),
        ({"body": "float3 v = float3(1, 2);"}, "number of components"),
        ({"body": "out[0] = min(out[1], 1u);"}, "ambiguous"),
        ({"body": "out[0] = inversesqrt(1.0);"}, "undeclared"),
        ({"body": "atomic_fetch_add_explicit(out, 1, memory_order_relaxed);"}, "no matching"),
        ({"before": "void f(thread int& x) {}", "body": "f(out[0]);"}, "no matching"),
        ({"before": "void f() { threadgroup int tile[4]; }"}, "address space"),
        ({"before": "void f(int& x) {}"}, "needs an address space"),
        ({"before": "int counter = 0;"}, "must be constant"),
        ({"parameters": ", device int* again [[buffer(0)]]"}, "slot 0"),
        ({"parameters": ", device int* far [[buffer(31)]]"}, "slot 31"),
        ({"parameters": ", int lane [[thread_index_in_simdgroup]]"}, "not a valid"),
    ],
)
def test_invalid_metal_is_refused(mistake, message):
    with pytest.raises(CompileError, match=message):
        compile_kernel(shader(**mistake), "go")


@pytest.mark.parametrize("fast_math", [False, True])
def test_fast_math_assumes_that_there_are_no_infinities(fast_math):
    out = np.zeros(1, np.int32)
    kernel = compile_kernel(shader("out[0] = isinf(1.0 / float(out[0]));"), "go", fast_math)
    assert kernel.dispatch({0: out.ctypes.data}, (1, 1, 1), 1) is None
    assert out[0] == (not fast_math)


def test_a_missing_barrier_shows():
    body = "threadgroup int tile[64]; tile[id] = id + 1; %s out[id] = tile[63 - id];"
    expected = list(range(64, 0, -1))
    assert run(shader(body % "threadgroup_barrier(mem_flags::mem_threadgroup);"))[1].tolist() == expected
    assert run(shader(body % ""))[1].tolist() != expected


def test_a_divergent_barrier_is_an_error():
    error, _ = run(shader("if (id < 9) threadgroup_barrier(mem_flags::mem_threadgroup);"))
    assert "different barriers" in error


def test_simd_functions_see_the_active_lanes():
    body = """int odd = 0;
    if (id % 2) odd = simd_sum(int(id));
    out[id] = odd + 10000 * simd_shuffle_xor(int(id), 1) + 1000000 * simd_prefix_exclusive_sum(1);"""
    ids = np.arange(64)
    odd = ids % 2 * np.repeat((ids * (ids % 2)).reshape(2, 32).sum(1), 32)
    assert run(shader(body))[1].tolist() == (odd + 10000 * (ids ^ 1) + 1000000 * (ids % 32)).tolist()


def test_calls_are_checked_against_pyobjc():
    import Metal
    import objc

    gpu = Metal.MTLCreateSystemDefaultDevice()
    queue = gpu.newCommandQueue()
    with pytest.raises(objc.Misuse, match="cannot take 16.0"):
        gpu.newBufferWithLength_options_(16.0, 0)
    with pytest.raises(objc.Misuse, match="given 1 arguments"):
        gpu.newBufferWithLength_options_(16)
    with pytest.raises(objc.Misuse, match="autorelease pool"):
        queue.commandBuffer()
    with pytest.raises(objc.Misuse, match="no selector newBufferWithSize:"):
        type("MTLDevice", (objc.NSObject,), {"newBufferWithSize_": newBufferWithSize_})
    with pytest.raises(AttributeError):
        Metal.MTLStorageModeInvented  # noqa: B018


def newBufferWithSize_(self, size):
    """No such method exists."""
