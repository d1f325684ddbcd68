"""Arithmetic that recovers its own rounding error is computed as written, under the default settings."""

import numpy as np
import pytest

import glisk as ti

COUNT = 64


def two_sum(a, b):
    total = a + b
    part = total - a
    return (a - (total - part)) + (b - part)


def fast_two_sum(a, b):
    return b - ((a + b) - a)


def negated_two_sum(a, b):
    return b + (-(b + a) + a)


def split(a):
    scaled = a * 4097
    high = scaled - (scaled - a)
    return high, a - high


def two_product(a, b):
    (a1, a2), (b1, b2) = split(a), split(b)
    return ((a1 * b1 - a * b) + a1 * b2 + a2 * b1) + a2 * b2


def rounded(a, b):
    return (b + 12582912.0) - 12582912.0


def rounded_by_a_variable(a, b):
    return (b + a) - a


@pytest.mark.parametrize("width", [1, 3], ids=["scalars", "vectors"])
@pytest.mark.parametrize(
    "function", [two_sum, fast_two_sum, negated_two_sum, two_product, rounded, rounded_by_a_variable]
)
def test_rounding_errors(schedule, function, width):
    rng, shape = np.random.default_rng(0), (COUNT,) if width == 1 else (COUNT, width)
    a, b = (rng.uniform(1, 2, shape).astype(np.float32) * size for size in (1000, 7))
    column = ti.types.ndarray(ti.f32 if width == 1 else ti.types.vector(width, ti.f32))
    func = ti.func(function)

    @ti.kernel
    def apply(a: column, b: column, out: column):
        for i in a:
            out[i] = func(a[i], b[i])

    got = np.zeros_like(a)
    apply(a, b, got)
    np.testing.assert_array_equal(got, function(a, b))


@ti.func
def kahan(total, lost, x):
    y = x - lost
    t = total + y
    return t, (t - total) - y


@ti.func
def neumaier(total, lost, x):
    t = total + x
    if abs(total) >= abs(x):
        lost -= (total - t) + x
    else:
        lost -= (x - t) + total
    return t, lost


@pytest.mark.parametrize("step", [kahan, neumaier], ids=["Kahan", "Neumaier"])
def test_compensated_sums(schedule, step):
    """A plain f32 sum of these is out by 0.1."""
    x, totals, state = ti.field(ti.f32, 10_000), ti.field(ti.f32, 4), ti.Vector.field(2, ti.f32, 4)
    x.fill(0.1)

    @ti.kernel
    def add_up():
        for i in totals:
            total, lost = 0.0, 0.0
            for j in range(10_000):
                total, lost = step(total, lost, x[j])
            totals[i] = total - lost
        for i in state:
            for j in range(10_000):
                state[i].x, state[i].y = step(state[i].x, state[i].y, x[j])

    add_up()
    np.testing.assert_allclose([totals.to_numpy(), state.to_numpy() @ [1, -1]], 1000, atol=1e-3)


def test_across_a_function_too_large_to_inline(schedule):
    @ti.func
    def error_of(total, a, b):
        padding = a
        for _ in ti.static(range(150)):
            padding = ti.sqrt(padding + 1)
        return ti.Vector([b - (total - a), padding])

    @ti.kernel
    def error(a: float, b: float) -> float:
        return error_of(a + b, a, b).x + error_of(b + a * 2, a * 2, b).x

    assert "error_of(" in error.shaders(1e9, 1)[0]
    assert error(1e9, 1) == 2


def test_plain_arithmetic_is_left_to_the_driver(schedule):
    x = ti.Vector.field(3, ti.f32, 8)

    @ti.kernel
    def relax(dt: float):
        for i in range(1, 7):
            left, right = x[i - 1] - x[i], x[i + 1] - x[i]
            x[i] += dt * (left + right + left.cross(right)) / left.norm() ** 2

    assert "precise" not in relax.shaders(0.1, target="glsl")[0]
