"""A parallel float sum does not stall, whatever it goes to and however the loop is scheduled."""

import numpy as np
import pytest

from glisk.runtime.devices import open_device

# One by one, f32 ones stop adding up at 2**24.
COUNT = 18_000_000


@pytest.fixture(params=["own schedule", "GPU schedule"], autouse=True)
def schedule(request, ti, monkeypatch):
    if request.param == "GPU schedule":
        device = open_device()
        monkeypatch.setattr(device, "target", device.target.as_gpu().having(resident_threads=2048))


def test_into_fixed_places(ti):
    field, vector, large = ti.field(ti.f32, ()), ti.Vector.field(2, ti.f32, ()), ti.field(ti.f32, 1000)

    @ti.kernel
    def count(n: int, inner: int, at: int) -> float:
        total = 0.0
        for _i in range(n):
            for _j in range(inner):
                total += 1.0
                field[None] -= 1.0
                vector[None] += ti.Vector([1.0, 0.1])
                large[at] += 1.0
        return total

    assert count(3, 2, 7) == 6
    got = [count(COUNT, 1, 8), -field[None], vector[None].x, 10 * vector[None].y, large[8]]
    np.testing.assert_allclose(got, COUNT, 1e-3)
    assert large[7] == 6


@pytest.mark.parametrize("kind", ["field", "ndarray"])
def test_into_a_small_array(ti, kind):
    parameter = ti.template() if kind == "field" else ti.types.ndarray()

    @ti.kernel
    def count(bins: parameter, n: int, inner: int):
        for i in range(n):
            for j in range(inner):
                bins[j + (i == 5)] += 1.0

    for size, n in (3, COUNT), (3, 10), (5000, 10):
        bins = getattr(ti, kind)(ti.f32, size)
        bins.fill(1)
        count(bins, n, 1)
        np.testing.assert_allclose(bins.to_numpy()[:3], [n, 2, 1], 1e-4)


def test_long_inner_loops_keep_their_whole_allowance(ti):
    """Where a driver limits each thread's loops, a thread must not be given several iterations."""

    @ti.kernel
    def count(n: int, inner: int) -> float:
        total = 0.0
        for i in range(n):
            for _j in range(ti.select(i % 256 == 0, inner, 0)):
                total += 1.0
        return total

    assert count(4096, 40_000) == 16 * 40_000
