"""Runs of small dispatches that go as one give what they would have given one by one."""

import gc
import weakref

import numpy as np
import pytest

import glisk as ti
from tests.devices.chaining import chaining


@pytest.fixture
def chains(request):
    if request.config.getoption("--metal"):
        pytest.skip("chains are OpenGL's")
    ti.init()
    with chaining() as eager:
        yield eager


@pytest.mark.parametrize("n", [5, 40, 70])
def test_sweeps_between_two_fields(chains, n):
    a, b = (ti.field(ti.f32, (n, n)) for _ in range(2))
    expected = np.random.default_rng(0).integers(0, 64, (n, n)).astype("f4")
    a.from_numpy(expected)
    b.from_numpy(expected)

    @ti.kernel
    def sweep(source: ti.template(), target: ti.template()):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            target[i, j] = (source[i - 1, j] + source[i + 1, j] + source[i, j - 1] + source[i, j + 1] + 1) % 64

    for _ in range(20):
        sweep(a, b)
        sweep(b, a)
    for _ in range(40):
        e = expected
        e[1:-1, 1:-1] = (e[:-2, 1:-1] + e[2:, 1:-1] + e[1:-1, :-2] + e[1:-1, 2:] + 1) % 64
    np.testing.assert_array_equal(a.to_numpy(), expected)
    assert chains.chained >= 30


def test_each_call_keeps_its_own_scalars_and_size(chains):
    x = ti.ndarray(ti.i32, 1000)
    y = ti.ndarray(ti.f32, 1000)

    @ti.kernel
    def mix(x: ti.types.ndarray(), y: ti.types.ndarray(), n: ti.i32, bits: ti.u32, by: ti.f32):
        for i in range(n):
            x[i] = x[i] * 3 + ti.i32(bits >> 28)
            y[i] += by

    expected_x, expected_y = np.zeros(1000, "i4"), np.zeros(1000, "f4")
    for k in range(40):
        n, bits = k * 331 % 1001 * (k != 20), k * 2654435761 % 2**32
        mix(x, y, n, bits, -0.25 * k)
        expected_x[:n] = expected_x[:n] * 3 + (bits >> 28)
        expected_y[:n] -= 0.25 * k
    np.testing.assert_array_equal(x.to_numpy(), expected_x)
    np.testing.assert_array_equal(y.to_numpy(), expected_y)
    assert chains.chained >= 30


def test_scatters_serial_code_and_host_writes_keep_their_order(chains):
    cell, counts, clock = ti.field(ti.i32, 700), ti.field(ti.i32, 16), ti.field(ti.i32, ())
    expected, now = np.arange(700, dtype="i4") % 7, 0
    cell.from_numpy(expected)

    @ti.kernel
    def step():
        clock[None] += 1
        for c in counts:
            counts[c] = 0
        for i in cell:
            if i % 5 == 0:
                continue
            counts[cell[i]] += 1
        for i in cell:
            cell[i] = (cell[i] + counts[(i + 1) % 16] + clock[None]) % 16

    for k in range(12):
        step()
        now += 1
        tally = np.bincount(expected[np.arange(700) % 5 != 0], minlength=16)
        expected = (expected + tally[(np.arange(700) + 1) % 16] + now) % 16
        if k % 4 == 3:
            clock[None] = now = 100 * k
    np.testing.assert_array_equal(cell.to_numpy(), expected)
    assert chains.chained >= 24


def test_one_array_declared_in_two_ways(chains):
    x, total = ti.Vector.field(2, ti.i32, 300), ti.Vector.field(2, ti.i32, 300)

    @ti.kernel
    def step():
        for i in x:
            x[i] = x[i] * 2 % 1000
        for i in x:
            x[(i + 1) % 300][i % 2] += i
        for i in x:
            total[i] += x[299 - i]

    expected, summed, rows = np.zeros((300, 2), int), np.zeros((300, 2), int), np.arange(300)
    for _ in range(8):
        step()
        expected = expected * 2 % 1000
        expected[(rows + 1) % 300, rows % 2] += rows
        summed += expected[::-1]
    np.testing.assert_array_equal(total.to_numpy(), summed)
    assert chains.chained >= 18


def test_random_numbers_are_those_of_separate_dispatches(chains):
    def walk(**options):
        ti.init(random_seed=3, **options)
        x = ti.field(ti.f32, 500)

        @ti.kernel
        def step():
            for i in x:
                x[i] += ti.random()

        for _ in range(10):
            step()
        return x.to_numpy()

    apart = walk(disabled_passes=["chain"])
    assert chains.chained == 0
    np.testing.assert_array_equal(walk(), apart)
    assert chains.chained >= 5


def test_a_bad_write_is_dropped_and_raises(chains):
    x, where = ti.field(ti.i32, 8), ti.field(ti.i32, 1)

    @ti.kernel
    def mark():
        for k in where:
            x[where[k]] += 1
            where[k] += 1

    for _ in range(10):
        mark()
    with pytest.raises(IndexError, match=r"index \(8,\) is out of bounds for `x`"):
        ti.sync()
    assert x.to_numpy().tolist() == [1] * 8
    assert chains.chained >= 5


def test_a_chain_neither_keeps_an_array_alive_nor_outlives_it(chains):
    @ti.kernel
    def bump(x: ti.types.ndarray()):
        for i in x:
            x[i] += 1

    for turn in range(4):
        x = ti.ndarray(ti.i32, 100)
        for _ in range(10):
            bump(x)
        assert x.to_numpy().tolist() == [10] * 100
        assert chains.chained >= 5 * (turn + 1)
        memory = weakref.ref(x._contents.storage.span.buffer)
        del x
        gc.collect()
        ti.sync()
        assert memory() is None
