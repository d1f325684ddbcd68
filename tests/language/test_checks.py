"""What a kernel checks under default settings: assertions, powers, and the bounds of loops."""

import subprocess
import sys

import numpy as np
import pytest


def fails(ti, call, message):
    with pytest.raises(ti.KernelAssertionError, match=message):
        call()
        ti.sync()


def test_assert_is_checked_whatever_its_message(ti):
    @ti.kernel
    def check(x: float, n: int):
        assert x, "x is zero"
        assert n > 0, n

    check(0.5, 1)
    fails(ti, lambda: check(0, 1), "x is zero")
    fails(ti, lambda: check(1, -7), "-7")


def test_optimised_python_drops_assertions():
    program = "import glisk as ti\n@ti.kernel\ndef f(n: int) -> int:\n assert n > 0\n return n\nprint(f(-3))"
    done = subprocess.run([sys.executable, "-O", "-c", program], capture_output=True, text=True)
    assert done.stdout.split()[-1:] == ["-3"], done.stderr


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_past_a_swizzle_or_a_slice_reaches_no_other_component(ti, index):
    v, m = ti.Vector.field(4, ti.i32, ()), ti.Matrix.field(3, 3, ti.i32, ())
    v.fill(7), m.fill(7)

    @ti.kernel
    def write(i: int, which: ti.template()):
        if ti.static(which):
            v[None].yz[i] = 9
        else:
            m[None][1:, 1:][i, 0] += 9

    @ti.kernel
    def read(i: int) -> int:
        return v[None].yz[i] + m[None][1, :2][i]

    for which in (True, False):
        fails(ti, lambda which=which: write(index, which), "out of bounds")
    assert (v.to_numpy() == 7).all() and (m.to_numpy() == 7).all()
    with pytest.warns(ti.OutOfBoundsWarning):
        assert [read(index), read(1)] == [0, 14]


def test_a_singular_matrix_is_no_error(ti):
    @ti.kernel
    def solve(m: ti.math.mat2) -> ti.math.vec2:
        return ti.solve(m, ti.Vector([1.0, 2.0]))

    assert not np.isfinite(solve(ti.Matrix([[1, 1], [1, 1]])).to_numpy()).all()


@pytest.mark.parametrize("options", [{}, {"check_out_of_bound": False}])
def test_powers_and_ranges(ti, init_options, options):
    ti.init(**init_options, **options)

    def count(start: ti.i64, stop: ti.i64, step: ti.i64, exponent: int) -> int:
        total = 0
        for _ in range(start, stop, step):
            total += 2**exponent
        return total

    kernel = ti.kernel(count)
    assert kernel(2**40, 2**41, 2**37, 3) == count(2**40, 2**41, 2**37, 3)
    fails(ti, lambda: kernel(0, 1, 1, -1), "negative power")
    fails(ti, lambda: kernel(0, 1, 0, 1), "step of `range` is zero")
    fails(ti, lambda: kernel(0, 2**32 + 1, 1, 1), "more than 2,147,483,647 iterations")


def test_a_serial_ndrange_that_overflows(ti):
    @ti.kernel
    def count(a: int, b: int, c: int) -> int:
        total = 0
        ti.loop_config(serialize=True)
        for i, _j, _k in ti.ndrange((-a, a), b, c):
            if i > 5:
                break
            total += 1
        return total

    assert [count(2, 3, 4), count(2**30, 2**30, 0), count(-1, -1, 1)] == [4 * 3 * 4, 0, 0]
    for sizes in [(2**15, 2**16, 1), (2**30 + 1, 1, 1), (1, 2**16, 2**15 + 1)]:
        fails(ti, lambda sizes=sizes: count(*sizes), "iterations")


def test_bounds_that_do_not_fit(ti):
    @ti.kernel
    def count(wide: ti.i64, unsigned: ti.u32) -> int:
        total = 0
        for _i, _j in ti.ndrange(wide, 2):
            total += 1
        for _ in range(unsigned):
            total += 100
        return total

    @ti.kernel
    def constant():
        for _i, _j in ti.ndrange(2**32 + 1, 1):
            pass

    assert count(3, 1) == 106
    fails(ti, lambda: count(2**32 + 1, 0), "`ndrange` does not fit")
    fails(ti, lambda: count(0, 2**31), "`range` does not fit")
    with pytest.raises(ti.CompilationError, match="does not fit"):
        constant()


@pytest.mark.parametrize(
    ("name", "index"), [("i64", 2**32 + 1), ("i64", 1 - 2**32), ("u64", 2**63), ("u32", 2**32 - 1)]
)
def test_a_wide_index_does_not_wrap_into_range(ti, init_options, name, index):
    ti.init(debug=True, **init_options)
    line, dtype = ti.field(ti.i32, 4, offset=-1), getattr(ti, name)

    @ti.kernel
    def put(i: dtype):
        line[i] = 9

    put(2)
    fails(ti, lambda: put(index), "out of bounds")
    assert line.to_numpy().tolist() == [0, 0, 0, 9]


def test_indices_have_the_default_integer_type(ti, init_options):
    ti.init(default_ip=ti.i64, **init_options)
    n = 70_000
    line = ti.field(ti.i32, n)

    @ti.kernel
    def squares(a: ti.types.ndarray(), best: ti.types.ndarray()):
        for i, _ in ti.ndrange(n, 1):
            ti.atomic_max(best[0], i * i)
        for index in ti.grouped(line):
            ti.atomic_max(best[1], index.dot(index))
        for i in line:
            ti.atomic_max(best[2], i * i)
        for i in a:
            ti.atomic_max(best[3], i * i)
        for i in range(n):
            ti.atomic_max(best[4], i * i)
        best[5] = (a.shape[0] - 1) * (a.shape[0] - 1)

    best = np.zeros(6, np.int64)
    squares(np.zeros(n, np.int32), best)
    assert best.tolist() == [(n - 1) ** 2] * 6
