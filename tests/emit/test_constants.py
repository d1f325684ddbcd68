"""Shaders call constants and vector arguments what the program does."""

import re

import numpy as np
import pytest

STIFFNESS, HALF, COUNT = 846.281, 0.5, 300


@pytest.mark.parametrize("target", ["glsl", "vulkan", "metal", "wgsl"])
def test_names_and_formulas_are_kept(ti, target):
    x, pull = ti.Vector.field(3, ti.f32, COUNT), ti.math.vec3(0, -9.8, 0.1)
    settings = {"mass": 0.008, "a\\\n*/": 3.7}

    @ti.kernel
    def push(wind: ti.math.vec3):
        for i in range(COUNT):
            x[i] += -STIFFNESS * x[i] + wind + pull + settings["mass"] * STIFFNESS + settings["a\\\n*/"] * 3

    x.fill(1)
    push([1, 2, 3])
    np.testing.assert_allclose(
        x.to_numpy()[-1], 1 - STIFFNESS + np.array([1, -7.8, 3.1]) + 0.008 * STIFFNESS + 11.1, 1e-6
    )
    (source,) = push.shaders([1, 2, 3], target=target)
    assert re.search(r"const (float )?STIFFNESS = 846.281f?;", source) and source.count("846.281") == 1
    assert re.search(r"const (int )?COUNT = 300;", source) and re.search(r"const (\w+ )?pull = ", source)
    assert re.search(r"(vec3|float3|let) wind = ", source) and "// settings['mass'] * STIFFNESS" in source
    assert "\\" not in source


def test_a_literal_does_not_take_the_name_of_an_equal_constant(ti):
    x = ti.field(ti.f32, 4)

    @ti.kernel
    def blend():
        for i in x:
            x[i] = HALF * ti.sin(x[i]) + 0.5

    assert "HALF" not in blend.shaders()[0]
