"""Loops, branches and early returns."""

import itertools

import numpy as np
import pytest


def test_range_with_a_step(ti):
    marks = ti.field(ti.i32, 40, offset=-20)

    @ti.kernel
    def visit(start: ti.i32, stop: ti.i32, step: ti.i32) -> tuple[int, int]:
        marks.fill(0)
        for i in range(start, stop, step):
            marks[i] += 1
        forward, backward = 0, 0
        for _ in range(1):
            for i in range(start, stop, step):
                forward = forward * 2 + i
            for i in range(stop, start, -3):
                backward = backward * 2 + i
        return forward, backward

    def digest(values):
        return sum(value << k for k, value in enumerate(reversed(values)))

    for start, stop, step in [(0, 10, 3), (10, -7, -4), (-5, 5, 5), (3, 3, 1), (5, 0, 2), (0, 5, -1)]:
        expected = range(start, stop, step)
        assert visit(start, stop, step) == [digest(expected), digest(range(stop, start, -3))]
        assert marks.to_numpy().tolist() == [int(i in expected) for i in range(-20, 20)]


def test_a_stepped_range_does_not_wrap(ti):
    @ti.kernel
    def trips(start: ti.i32, stop: ti.i32, step: ti.i32) -> tuple[int, int]:
        fixed, given = 0, 0
        for _ in range(1):
            for _i in range(stop - 9, stop, 4):
                fixed += 1
            for _i in range(start, stop, step):
                given += 1
        return fixed, given

    top = 2**31 - 1
    for bounds in [(-top, top, 10**9), (top, 9 - top, -top - 1), (top - 9, top, 4)]:
        assert trips(*bounds) == [3, len(range(*bounds))]


def test_range_beyond_32_bits(ti):
    seen = ti.field(ti.i64, 5)

    @ti.kernel
    def total(start: ti.i64) -> ti.i64:
        result = ti.i64(0)
        for i in range(start, start + 5):
            seen[i - start] = i
        ti.loop_config(serialize=True)
        for i in range(start, start + 5):
            result += i
        return result

    assert total(2**40) == sum(range(2**40, 2**40 + 5))
    assert seen.to_numpy().tolist() == list(range(2**40, 2**40 + 5))


def test_break_leaves_the_whole_of_an_ndrange(ti):
    @ti.kernel
    def walk(last: ti.i32) -> int:
        digits = 0
        ti.loop_config(serialize=True)
        for i, j in ti.ndrange((1, 3), (4, 7)):
            if j == 5:
                continue
            if i * 10 + j > last:
                break
            digits = digits * 100 + i * 10 + j
        return digits

    assert [walk(last) for last in (0, 14, 24, 99)] == [0, 14, 141624, 14162426]


def test_locals_before_a_parallel_loop_are_shared(ti):
    @ti.kernel
    def reduce(n: ti.i32) -> tuple[int, ti.math.ivec2, int]:
        total, pair, bits = 0, ti.Vector([0, 0]), 0
        for index in ti.grouped(ti.ndrange(n, 3)):
            total += index[0]
            pair -= index
            bits |= 1 << index[1]
        return total, pair, bits

    total, pair, bits = reduce(500)
    assert (total, pair.to_list(), bits) == (3 * sum(range(500)), [-3 * sum(range(500)), -1500], 7)


def test_a_loop_under_any_if_is_serial(ti):
    @ti.kernel
    def horner() -> int:
        digits = 0
        if True:
            for i in range(1, 9):
                digits = digits * 10 + i
        return digits

    assert horner() == 12345678


def test_static_loops_and_branches(ti):
    @ti.kernel
    def unrolled(n: ti.i32) -> int:
        digits = 0
        for k, name in ti.static(enumerate("abcde")):
            if ti.static(name in "b"):
                continue
            if ti.static(k == 4):
                break
            if ti.static(k > 10):
                never_defined()  # noqa: F821
            digits = digits * 10 + k + n
        for offset in ti.static(ti.grouped(ti.ndrange(1, (5, 7)))):
            digits = digits * 10 + [0, 1, 2, 3, 4, 5, 6][offset[1]]
        for item in (n, 2):
            digits = digits * 10 + item
        return digits

    assert unrolled(1) == 1345612


def test_while_and_assigned_loop_variables(ti):
    steps = ti.field(ti.i32, 30)

    @ti.kernel
    def collatz():
        for n in range(1, 30):
            start = n
            while (odd := n % 2) == 0 or n > 1:
                steps[start] += 1
                if not odd:
                    n //= 2
                    continue
                n = 3 * n + 1

    def count(n):
        return 0 if n <= 1 else 1 + count(3 * n + 1 if n % 2 else n // 2)

    collatz()
    assert steps.to_numpy().tolist() == [count(n) for n in range(30)]


def ladder(n):
    if n < 0:
        return -1
    elif n == 0:
        return 0
    half = n // 2
    if n % 2:
        if half > 3:
            return 100
        half += 10
    else:
        return half
    return half * 2


def search(n):
    for i in range(1, 6):
        j = 0
        while j < 6:
            j += 1
            if i * j == n:
                return i * 10 + j
            if j > i:
                break
    return -1


def widening(n):
    if n < 2:
        return 1
    if n < 5:
        return n / 4
    return 0


def endless(n):
    while True:
        n += 3
        if n % 5 == 0:
            return n


def unrolled_search(n):
    seen = 0
    for k in [2, 3, 5]:
        if n % k == 0:
            return k + seen
        seen += 100
    return seen


@pytest.mark.parametrize("python", [ladder, search, widening, endless, unrolled_search])
def test_early_returns_agree_with_python(ti, python):
    compiled, out = ti.func(python), ti.field(ti.f32, 24)

    @ti.kernel
    def tabulate() -> float:
        for i in out:
            out[i] = compiled(i - 2)
        return compiled(int(out[0] * 0) + 9)

    assert tabulate() == python(9)
    assert out.to_numpy().tolist() == [python(i - 2) for i in range(24)]


def test_early_return_skips_effects_and_carries_compound_values(ti):
    log = ti.field(ti.i32, 4)

    @ti.func
    def note(i):
        if i % 2:
            return
        log[i] += 1

    @ti.func
    def hit(i):
        for k in range(3):
            if k == i:
                return True, ti.Struct(at=ti.Vector([k, 1]))
        return False, ti.Struct(at=ti.Vector([-1, -1]))

    @ti.kernel
    def run():
        for i in log:
            note(i)
            found, record = hit(i)
            log[i] += 10 * record.at.x + 100 * found

    run()
    assert log.to_numpy().tolist() == [101, 110, 121, -10]


def test_a_kernel_returns_early_before_its_parallel_loops(ti):
    x = ti.field(ti.i32, 100)

    @ti.kernel
    def maybe_add(amount: ti.i32) -> int:
        if amount < 0:
            return -1
        twice = 2 * amount
        total = 0
        for i in x:
            x[i] += twice
            total += x[i]
        if total > 1000:
            return 1000
        for i in range(50):
            x[i] += 1
        return total

    assert [maybe_add(-3), maybe_add(1), maybe_add(10)] == [-1, 200, 1000]
    assert x.to_numpy().tolist() == [23] * 50 + [22] * 50


def test_generators(ti):
    @ti.func
    def pairs(n):
        for i in range(n):
            for j in range(i):
                if (i + j) % 2:
                    yield i, j
        yield 9, 9

    @ti.func
    def first_above(limit):
        for i, j in pairs(6):
            if i + j > limit:
                return i * 10 + j
        return -1

    @ti.kernel
    def run(stop: ti.i32) -> tuple[int, int]:
        total = 0
        for i, j in pairs(6):
            if i == 3:
                continue
            if i == stop:
                break
            total += i * j
        return total, first_above(stop)

    every = [(i, j) for i in range(6) for j in range(i) if (i + j) % 2] + [(9, 9)]
    for stop in (2, 5, 12, 20):
        kept = itertools.takewhile(lambda pair, stop=stop: pair[0] != stop, [pair for pair in every if pair[0] != 3])
        assert run(stop) == [sum(i * j for i, j in kept), next((i * 10 + j for i, j in every if i + j > stop), -1)]


def test_shared_arrays_and_barriers(ti):
    x, votes = ti.field(ti.i32, 128), ti.Vector.field(3, ti.i32, 128)

    @ti.kernel
    def reverse_each_group():
        ti.loop_config(block_dim=32)
        for i in range(128):
            lane = ti.simt.block.thread_idx()
            tile = ti.simt.block.SharedArray((32,), ti.i32)
            tile[lane] = i
            ti.simt.block.sync()
            x[i] = tile[31 - lane]
            votes[i] = [
                ti.simt.block.sync_count_nonzero(i < 40),
                ti.simt.block.sync_any_nonzero(i < 40),
                ti.simt.block.sync_all_nonzero(i < 40),
            ]

    reverse_each_group()
    assert x.to_numpy().tolist() == np.arange(128).reshape(4, 32)[:, ::-1].ravel().tolist()
    assert votes.to_numpy()[::32].tolist() == [[32, 1, 1], [8, 1, 0], [0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("count", [20, 37, 64])
def test_a_barrier_in_a_loop_holds_in_a_group_that_is_not_full(ti, count):
    x = ti.field(ti.i32, count)

    @ti.kernel
    def add_the_leaders(rounds: ti.i32):
        ti.loop_config(block_dim=32)
        for i in range(count):
            tile = ti.simt.block.SharedArray((32,), ti.i32)
            value = i
            for _ in range(rounds):
                tile[i % 32] = value
                ti.simt.block.sync()
                value += tile[0] + 1
                ti.simt.block.sync()
            x[i] = value

    add_the_leaders(3)
    expected = np.arange(count)
    for _ in range(3):
        expected += expected[np.arange(count) // 32 * 32] + 1
    assert x.to_numpy().tolist() == expected.tolist()


def test_nested_loops_over_an_ndarray_and_clamped_indices(ti):
    @ti.kernel
    def run(a: ti.types.ndarray(ti.math.ivec2, boundary="clamp"), far: ti.i32) -> tuple[int, int, int]:
        total = 0
        for _ in range(2):
            for i in a:
                total += a[i].sum()
        return total, a[-far][far], a[far][-far]

    assert run(np.array([[1, 2], [3, 4]], np.int32), 9) == [20, 2, 3]
