"""The Metal device keeps the promises of the device interface."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from glisk.runtime.devices import open_device
from glisk.runtime.devices.base import Span
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.shader import Shader, Uniform
from tests.devices.interrupts import interrupted_everywhere

ADD = Shader(
    "add",
    """#include <metal_stdlib>
using namespace metal;
struct Scalars { int count; long wide; float scale; };
kernel void add(device int* out [[buffer(0)]], constant Scalars& scalars [[buffer(1)]],
                uint2 id [[thread_position_in_grid]], uint2 threads [[threads_per_grid]]) {
    int i = id.y * threads.x + id.x;
    if (i < scalars.count) out[i] += int(scalars.wide >> 32) + int(scalars.scale * i);
}""",
    group_size=4,
    buffer_count=1,
    uniforms=(Uniform("count", "i32"), Uniform("wide", "i64"), Uniform("scale", "f32")),
    file="program.py",
    line=7,
)


@pytest.fixture
def device(on_metal):
    return open_device()


def contents(device, buffer, dtype=np.int32):
    out = np.empty(buffer.size // np.dtype(dtype).itemsize, dtype)
    device.read(buffer, 0, out)
    return out


def test_commands_take_effect_in_order(device):
    first, second = device.allocate(64), device.allocate(64)
    expected = np.zeros(64, np.uint8)
    device.fill(Span(first, 4, 40), 0x04030201)
    device.write(first, 5, np.uint8([9, 8, 7]))
    device.fill(Span(first, 20, 4), 0)
    device.copy(Span(second, 8, 56), Span(first, 0, 48))
    device.copy(Span(second, 1, 3), Span(second, 13, 3))
    expected[12:52] = [1, 2, 3, 4] * 10
    expected[13:16] = expected[1:4] = [9, 8, 7]
    expected[28:32] = 0
    assert contents(device, second, np.uint8).tolist() == expected.tolist()


def test_thousands_of_dispatches_in_rows(device, monkeypatch):
    monkeypatch.setattr(device, "target", device.target.having(max_groups=3))
    [program] = device.compile([ADD])
    buffer = device.allocate(512)
    for _ in range(3000):
        device.dispatch(program, [Span(buffer, 256, 256)], (30, 5 << 32, 2.0), 8)
    assert contents(device, buffer).tolist() == [0] * 64 + [3000 * (5 + 2 * i) for i in range(30)] + [0] * 34


def test_an_interrupt_at_any_point_leaves_a_launch_whole_or_undone(device, monkeypatch):
    monkeypatch.setattr(sys.modules[type(device).__module__], "BATCH", 2)
    [program] = device.compile([ADD])
    buffer = device.allocate(32)
    span, spare = Span(buffer, 0, 16), Span(buffer, 16, 16)
    dispatches = [(program, [span], (1, digit << 32, 0.0), 1) for digit in (1, 10, 100)]

    def work():
        device.launch(dispatches)
        device.copy(spare, span)
        device.wait()

    outcomes = set()
    for _ in interrupted_everywhere(work, "devices/metal.py"):
        device.launch([(program, [span], (1, 1000 << 32, 0.0), 1)])
        outcomes.add(contents(device, buffer)[0])
        device.fill(span, 0)
    assert outcomes == {1000, 1111}


def test_failures_are_named(device):
    with pytest.raises(DeviceError, match=r"(?s)program.py:7: Metal refused.*undeclared"):
        device.compile([replace(ADD, source=ADD.source.replace("int i =", "int j ="))])
    with pytest.raises(DeviceError, match="at most .* threads"):
        device.compile([replace(ADD, group_size=2048)])
    with pytest.raises(DeviceError, match="out of memory"):
        device.allocate(1 << 50)
    with pytest.raises(DeviceError, match="no device 99"):
        open_device(99)


@pytest.mark.skipif(sys.platform == "darwin", reason="real GPUs need not fault")
def test_a_fault_is_reported_once(device):
    [program] = device.compile([ADD])
    buffer = device.allocate(16)
    device.dispatch(program, [Span(buffer, 0, 16)], (100_000, 0, 0.0), 25_000)
    with pytest.raises(DeviceError, match="page fault"):
        device.wait()
    device.fill(Span(buffer, 0, 16), 3)
    assert contents(device, buffer).tolist() == [3] * 4
