"""Compile-time element shapes, run-time component indices, and cached global cells."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def test_element_shape_is_compiled_in_and_length_is_not(ti):
    @ti.kernel
    def squares(a: ti.types.ndarray()):
        for i in range(a.shape[0]):
            for j in range(4):
                a[i][j * j] = i + j

    for width, length, variants in [(10, 5, 1), (10, 37, 1), (11, 5, 2)]:
        a = ti.Vector.ndarray(width, ti.i32, length)
        squares(a)
        expected = np.zeros((length, width), np.int32)
        expected[:, [0, 1, 4, 9]] = np.arange(length)[:, None] + np.arange(4)
        assert_array_equal(a.to_numpy(), expected)
        assert squares.variants == variants
        assert re.search(rf"\* {width}u?\b|\b{width}u? \*", "".join(squares.shaders(a)))


def test_components_are_read_and_written_by_a_run_time_index(ti):
    cell = ti.Matrix.field(3, 5, ti.f32, shape=())
    apart = ti.Vector.field(3, ti.f32, shape=4, layout=ti.Layout.SOA)

    @ti.kernel
    def shuffle(r: ti.i32, c: ti.i32) -> ti.f32:
        local = ti.Vector([1.0, 2.0, 3.0])
        local[r] += 10
        cell[None][r, c] = local[r]
        apart[3][r] = cell[None][r, c] * 2
        return apart[3][r] + local[2 - r]

    assert shuffle(2, 4) == 27
    assert cell.to_numpy().tolist() == [[0] * 5, [0] * 5, [0, 0, 0, 0, 13]]
    assert apart.to_numpy().tolist() == [[0] * 3] * 3 + [[0, 0, 26]]


@pytest.mark.parametrize("cached", [True, False])
def test_caching_a_global_cell_keeps_the_result(ti, init_options, cached):
    ti.init(cache_loop_invariant_global_vars=cached, **init_options)
    x, total = ti.field(ti.f32, 300), ti.field(ti.f32, 300)
    data = np.random.default_rng(0).random(300, np.float32)
    x.from_numpy(data)

    @ti.kernel
    def gather():
        for i in x:
            for j in range(300):
                if j > i:
                    break
                total[i] += x[i] * x[j]

    gather()
    gather()
    assert_allclose(total.to_numpy(), 2 * data * data.cumsum(), rtol=1e-4)
