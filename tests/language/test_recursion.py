"""A `real_func` that calls itself gives what the same Python gives."""

import math

import numpy as np
import pytest


def test_tree_recursion_in_every_thread(ti):
    @ti.real_func
    def fibonacci(n: int) -> int:
        if n < 2:
            return n
        return fibonacci(n - 1) + fibonacci(n - 2)

    @ti.kernel
    def fill(out: ti.types.ndarray()):
        for i in out:
            out[i] = fibonacci(i)

    out = np.zeros(13, np.int32)
    fill(out)
    assert out.tolist() == [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144]


def test_calls_in_loops_that_break_continue_and_return(ti):
    def walks(left, last):
        if left == 0:
            return 1
        total = 0
        for step in range(5, 0, -1):
            if step == last or step > left:
                continue
            tries = 0
            while tries < 3:
                tries += 1
                total += step * walks(left - step, step)
                if tries == step % 2 + 1:
                    break
            if total > 500:
                return total % 97
        return total

    @ti.real_func
    def device_walks(left: int, last: int) -> int:
        if left == 0:
            return 1
        total = 0
        for step in range(5, 0, -1):
            if step == last or step > left:
                continue
            tries = 0
            while tries < 3:
                tries += 1
                total += step * device_walks(left - step, step)
                if tries == step % 2 + 1:
                    break
            if total > 500:
                return total % 97
        return total

    @ti.kernel
    def fill(out: ti.types.ndarray()):
        for i in out:
            out[i] = device_walks(i, 0)

    out = np.zeros(9, np.int32)
    fill(out)
    assert out.tolist() == [walks(n, 0) for n in range(9)]


def test_functions_that_call_each_other(ti):
    @ti.real_func
    def female(n: int) -> int:
        return 1 if n == 0 else n - male(female(n - 1))

    @ti.real_func
    def male(n: int) -> int:
        return 0 if n == 0 else n - female(male(n - 1))

    @ti.kernel
    def both(n: int) -> tuple[int, int]:
        return female(n), male(n)

    # Hofstadter's sequences.
    assert [both(n) for n in (0, 1, 2, 7, 12)] == [[1, 0], [1, 0], [2, 1], [5, 4], [8, 7]]


def test_fields_references_structs_and_several_results(ti):
    Span = ti.types.struct(ends=ti.math.ivec2, weight=ti.f32)
    values = ti.field(ti.f32, 37)
    values.from_numpy(np.arange(37, dtype=np.float32))

    @ti.real_func
    def fold(array: ti.template(), span: Span, leaves: ti.ref(ti.i32)) -> tuple[ti.f32, ti.math.vec2]:
        first, last = span.ends
        if first == last:
            leaves += 1
            return span.weight * array[first], ti.math.vec2(array[first])
        middle = (first + last) // 2
        a, low = fold(array, Span([first, middle], span.weight), leaves)
        b, high = fold(array, Span([middle + 1, last], span.weight), leaves)
        return a + b, ti.math.vec2(low.x, high.y)

    @ti.kernel
    def run() -> tuple[ti.f32, ti.math.vec2, ti.i32]:
        leaves = 0
        total, ends = fold(values, Span([3, 36], 2), leaves)
        return total, ends, leaves

    total, ends, leaves = run()
    assert (total, list(ends), leaves) == (2 * sum(range(3, 37)), [3, 36], 34)


def test_prints_come_in_pythons_order(ti, capsys):
    @ti.real_func
    def hanoi(discs: int, source: int, target: int):
        if discs:
            hanoi(discs - 1, source, 3 - source - target)
            print(source, target, end=";")
            hanoi(discs - 1, 3 - source - target, target)

    @ti.kernel
    def solve(discs: int):
        hanoi(discs, 0, 2)

    solve(3)
    ti.sync()
    assert capsys.readouterr().out == "0 2;0 1;2 1;0 2;1 0;1 2;0 2;"


def test_depth_past_the_limit_raises(ti):
    @ti.real_func
    def triangle(n: int) -> int:
        if n == 1:
            return 1
        return n + triangle(n - 1)

    @ti.kernel
    def run(n: int) -> int:
        return triangle(n)

    assert run(256) == math.comb(257, 2)
    with pytest.raises(ti.KernelAssertionError, match=r"(?s)`triangle` are nested more than 256 deep.*n \+ triangle"):
        run(257)


def test_a_reference_to_a_levels_own_variable_is_refused(ti):
    @ti.real_func
    def descend(n: int, total: ti.ref(ti.i32)):
        own = 0
        if n:
            descend(n - 1, own)
        total += own + 1

    @ti.kernel
    def run():
        total = 0
        descend(3, total)

    with pytest.raises(ti.KernelSyntaxError, match="only pass on the references that it was given"):
        run()
