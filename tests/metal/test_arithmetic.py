"""Metal's compiler is given nothing that it may take for undefined."""

import math

import numpy as np
import pytest

import glisk as ti


@pytest.fixture(autouse=True)
def metal(on_metal):
    ti.init(arch=ti.metal)


def wrapped(number):
    return (number + 2**31) % 2**32 - 2**31


def test_signed_integers_wrap():
    @ti.kernel
    def noise(k: int) -> int:
        return (k * k * 15731 + 789221) % 1000

    @ti.kernel
    def overflows(k: int) -> ti.types.vector(4, int):
        return ti.Vector([k + 1 < k, -k - 2 > 0, abs(k + 1) < 0, k * 2 // 2 != k], int)

    assert noise(1000) == wrapped(1000 * 1000 * 15731 + 789221) % 1000
    assert overflows(2**31 - 1).to_list() == [1, 1, 1, 1]


def test_what_cannot_overflow_stays_signed():
    x = ti.field(ti.i32, 100)

    @ti.kernel
    def ramp():
        for i in x:
            x[i] = i * 3 - 1

    assert "x[i] = i * 3 - 1;" in ramp.shaders(target="metal")[0]


def test_infinities_and_rounding_errors_are_kept():
    @ti.kernel
    def awkward(zero: float, big: float) -> ti.types.vector(5, float):
        return [ti.math.isinf(1 / zero), ti.min(math.inf, big), 1 / zero * 0, ti.max(zero / zero, 1), (big + 1) - big]

    np.testing.assert_equal(awkward(0, 2**30).to_list(), [1, 2**30, math.nan, math.nan, 0])
