"""`extremes` and `contract` change how floats are computed on a GPU, and not what comes of them."""

import itertools
from unittest import mock

import numpy as np
import pytest

import glisk as ti
from glisk.runtime.devices import open_device

Array = ti.types.ndarray()


@pytest.fixture(autouse=True)
def like_a_gpu():
    device = open_device()
    with mock.patch.object(device, "target", device.target.as_gpu()):
        ti.init()
        yield
        ti.reset()


def box(x, y, z, least, most, length):
    qx, qy = abs(x - 0.5) - 1, abs(y) * 2 - 1
    outside = length(most(qx, 0), most(qy, 0)) + least(most(qx, qy), 0)
    return least(outside, length(x, z) - 2, z + 3)


def difference(x, y, z, least, most, _):
    """Of two infinite extremes, it is a NaN that no argument has."""
    return least(most(x, y, -1) - most(y, z), 5, x * z) / 3


def squared(x, y, z, least, most, _):
    return most(-least(x, 1, y), least(z, 2) * most(x, 0), 0.5) + 1


@pytest.mark.parametrize("formula", [box, difference, squared])
def test_a_chain_of_extremes_passes_on_every_nan(formula):
    def length(a, b):
        return ti.Vector([a, b]).norm()

    @ti.kernel
    def apply(points: Array, out: Array):
        for i in out:
            out[i] = formula(points[i, 0], points[i, 1], points[i, 2], ti.min, ti.max, length)

    points = np.float32(list(itertools.product([0, -0.75, 3, np.inf, -np.inf, np.nan], repeat=3)))
    apply(points, out := np.zeros(len(points), np.float32))
    least, most = (lambda *x, pick=pick: pick.reduce(np.broadcast_arrays(*x)) for pick in (np.minimum, np.maximum))
    with np.errstate(all="ignore"):
        expected = formula(*points.T, least, most, lambda a, b: np.sqrt(a * a + b * b))
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=1e-6)
    if open_device().target.language.name == "glsl":
        assert "= minimum(" not in apply.shaders(points, out)[0]


def test_sums_of_products_have_the_right_signs_and_components():
    @ti.kernel
    def mix(a: ti.math.vec2, b: ti.math.vec2, m: ti.math.mat2, k: ti.f32) -> ti.types.vector(10, ti.f32):
        u = -(a * k) - ti.Vector([b.y * k, b.x]) + (a / b).yx
        n = m - a.outer_product(b) + (m * k).transpose() - m / k
        return ti.Vector([*u, *(k * a - b), n[0, 0], n[0, 1], n[1, 0], n[1, 1], (a * b).y - k, k - a.x / b.y])

    a, b, m, k = np.array([3.0, 5.0]), np.array([2.0, 8.0]), np.array([[1.0, 7.0], [11.0, 13.0]]), 4.0
    u, n = -(a * k) - [b[1] * k, b[0]] + (a / b)[::-1], m - np.outer(a, b) + (m * k).T - m / k
    expected = [*u, *(k * a - b), *n.ravel(), a[1] * b[1] - k, k - a[0] / b[1]]
    assert mix(a.tolist(), b.tolist(), m.tolist(), k).to_numpy().tolist() == expected


def test_dividing_a_double_by_a_constant_is_exact():
    if not open_device().capabilities.float64:
        pytest.skip("the device has no f64")

    @ti.kernel
    def divide(x: Array):
        for i in range(x.shape[0]):
            x[i, 0] /= 49
            x[i, 1] /= -3

    given = np.random.default_rng(0).normal(size=(5000, 2)) * 1e5
    given[:4] = [[49, -6], [np.inf, -np.inf], [np.nan, 1.7e308], [0, 1e-290]]
    divide(x := given.copy())
    np.testing.assert_array_equal(x, given / [49, -3])
