"""Each pass on a kernel that it should change, and on one that it must leave alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glisk.transpiler import ir


def test_own_element_needs_no_atomic_but_a_neighbours_does(ti, compiled):
    own, pairs, spread = ti.field(ti.i32, (4, 3)), ti.field(ti.i32, 16), ti.field(ti.i32, 9)

    @ti.kernel
    def private():
        for cell in ti.grouped(own):
            own[cell] += cell[0]
        for i in range(8):
            pairs[2 * i] += 1
            pairs[2 * i + 1] += 2

    @ti.kernel
    def contended():
        for i in range(8):
            spread[i] += 1
            spread[i + 1] += 1
        for i, _ in ti.ndrange(4, 3):
            own[i, 0] += 10

    private()
    assert not compiled.accesses(ir.Atomic)
    contended()
    assert len(compiled.accesses(ir.Atomic)) == 3
    assert own.to_numpy().tolist() == [[i + 30, i, i] for i in range(4)]
    assert pairs.to_numpy().tolist() == [1, 2] * 8
    assert spread.to_numpy().tolist() == [1] + [2] * 7 + [1]


def test_a_store_is_forwarded_unless_another_may_have_hit_it(ti, compiled):
    a, out = ti.field(ti.i32, (4, 3)), ti.field(ti.i32, (4, 2))

    @ti.kernel
    def run(column: ti.i32):
        for i in range(4):
            a[i, 0] = i
            a[i, 1] = 7
            out[i, 0] = a[i, 0]
            a[i, column] = -1
            out[i, 1] = a[i, 0]

    run(0)
    assert len(compiled.accesses(ir.Load)) == 1
    assert out.to_numpy().tolist() == [[i, -1] for i in range(4)]


@pytest.mark.parametrize(
    "options, writes_in_loop",
    [({}, 0), ({"cache_loop_invariant_global_vars": False}, 1), ({"advanced_optimization": False}, 1)],
)
def test_an_inner_loop_accumulates_in_a_register(ti, compiled, options, writes_in_loop):
    ti.init(**options)

    @ti.kernel
    def gather(x: ti.types.ndarray(), total: ti.types.ndarray()):
        for i in range(5):
            for j in range(x.shape[0]):
                if j != i:
                    total[i] += x[i] * x[j]

    x, total = np.arange(1, 8, dtype=np.float32), np.ones(5, np.float32)
    gather(x, total)
    assert len(compiled.accesses(ir.Store | ir.Atomic, inside_loops=True)) == writes_in_loop
    assert_allclose(total, 1 + (x * (x.sum() - x))[:5])


def test_caching_keeps_to_its_register_budget(ti, compiled):
    big = ti.Matrix.field(6, 6, ti.i32, 2)

    @ti.kernel
    def run():
        for i in big:
            for j in range(10):
                big[i] += j

    run()
    assert "cache" not in compiled.applied
    assert (big.to_numpy() == 45).all()


def test_an_invariant_load_is_hoisted_unless_the_loop_writes_its_array(ti, compiled):
    scale, a = ti.field(ti.i32, 3), ti.field(ti.i32, (3, 4))
    scale.from_numpy(np.array([1, 2, 3]))

    @ti.kernel
    def run():
        for i in range(3):
            for j in range(4):
                a[i, j] = a[i, 0] + scale[i]

    run()
    assert [load.place.root.name for load in compiled.accesses(ir.Load, inside_loops=True)] == ["a"]
    assert a.to_numpy().tolist() == [[s, 2 * s, 2 * s, 2 * s] for s in (1, 2, 3)]


def test_loops_fuse_only_when_iterations_stay_independent(ti, compiled):
    a, b, c = (ti.field(ti.i32, 600) for _ in range(3))

    @ti.kernel
    def run():
        for i in a:
            a[i] = i
        for i in b:
            b[i] = 2 * a[i]
        for i in c:
            c[i] = b[599 - i]

    run()
    assert len(compiled[-1].tasks) == 2
    assert_array_equal(c.to_numpy(), 2 * np.arange(600)[::-1])


def test_a_value_read_before_a_loop_keeps_what_was_read(ti):
    a = ti.field(ti.i32, 600)
    a.fill(3)

    @ti.kernel
    def run() -> ti.i32:
        first = a[0]
        for i in range(200 * first):
            a[i] = first + i + 1
        return first

    assert run() == 3
    assert_array_equal(a.to_numpy(), np.arange(600) + 4)
