"""Small arrays that a loop reads at constant indices are kept in constant memory."""

import numpy as np
import pytest

from glisk.runtime.devices import open_device
from glisk.runtime.devices.opengl.device import GLDevice

THREADS, ROWS = 20_000, 24


@pytest.fixture(params=[4, 3, 2, 1])
def width(request, like_a_gpu, monkeypatch):
    device = open_device()
    if not isinstance(device, GLDevice) or request.param < 4 and not device.capabilities.max_tables:
        pytest.skip("only NVIDIA's OpenGL packs a uniform block as it does a storage block")
    monkeypatch.setattr(device, "target", device.target.having(max_tables=device.capabilities.max_tables or 12))
    return request.param


def test_a_table_follows_writes_from_python_and_from_kernels(ti, width, compiled):
    table, other = (ti.Vector.field(width, ti.i32, ROWS) for _ in range(2))
    out = ti.field(ti.i32, THREADS)
    data = np.random.default_rng(0).integers(-99, 99, (2, ROWS, width), np.int32)
    table.from_numpy(data[0])
    other.from_numpy(data[1])

    @ti.kernel
    def look_up(count: ti.i32):
        for i in out:
            total = 0
            for _ in range(count):
                for k in ti.static(range(ROWS)):
                    total = total * 3 + (table[k] * i + other[ROWS - 1 - k]).sum()
            out[i] += total + table[i % ROWS][0]

    @ti.kernel
    def change():
        for k in table:
            table[k] += k

    look_up(0)
    assert "tables" in compiled.applied
    i = np.arange(THREADS, dtype=np.int32)
    expected = data[0, i % ROWS, 0]
    for count in (3, 1, 2, 0, 2):
        look_up(count)
        total = np.zeros(THREADS, np.int32)
        for k in [*range(ROWS)] * count:
            total = total * 3 + (data[0, k] * i[:, None] + data[1, -1 - k]).sum(1, np.int32)
        expected += total + data[0, i % ROWS, 0]
        change()
        data[0] += i[:ROWS, None]
        other[count] = data[1, count] = [count] * width
    assert np.array_equal(out.to_numpy(), expected)


@pytest.mark.parametrize("case", ["each thread its own", "written", "too large", "suited"])
def test_only_a_small_array_that_is_read_at_constant_indices_is_a_table(ti, width, compiled, case):
    table, out = ti.Vector.field(width, ti.i32, 5000 if case == "too large" else 49), ti.field(ti.i32, THREADS)
    table.fill(2)

    @ti.kernel
    def look_up():
        for i in out:
            for trip in range(3):
                for k in ti.static(range(48)):
                    out[i] += table[(k + i + trip) % 48 if ti.static(case == "each thread its own") else k].sum() ^ trip
            if ti.static(case == "written"):
                table[48] = 1

    look_up()
    assert ("tables" in compiled.applied) == (case == "suited")
    assert (out.to_numpy() == 48 * sum(2 * width ^ trip for trip in range(3))).all()
