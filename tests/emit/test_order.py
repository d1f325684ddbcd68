"""Nesting and reusing variables must never change what a statement sees."""

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import i32
from tests.ops.harness import Program, as_gpu


def results(p, *values):
    found = p.outputs(values)
    p.run()
    return [each.item() for each in found]


def test_a_load_is_not_moved_past_a_write():
    p = Program(1)
    place, cell = ir.Place(p.array(np.int32([5])), (p.i,)), p.variable("x", ir.integer(7))
    far, near = p.op(ops.NEG, p.op(ops.MUL, p.load(place), 2)), p.load(cell)
    with p.when(p.op(ops.EQ, p.i, 0)):
        p.atomic(ops.ADD, place, ir.integer(1))
        p.store(cell, ir.integer(8))
    assert results(p, far, near, p.load(place), p.load(cell)) == [-10, 7, 6, 8]


def test_a_loop_sees_what_was_read_before_it():
    p = Program(1)
    limit, total = p.variable("limit", p.input(np.int32([3]))), p.variable("total", ir.integer(0))
    step = p.load(limit)
    with p.counting("k", 0, p.load(limit)):
        p.store(total, p.op(ops.ADD, p.load(total), step))
        p.store(limit, p.op(ops.ADD, p.load(limit), 1))
    assert results(p, p.load(total), p.load(limit)) == [9, 6]


def test_a_variable_is_not_reused_while_its_value_is_needed():
    p = Program(1)
    first = p.input(np.int32([[2, 3]]), "x")
    waiting = p.op(ops.MUL, p.component(first, 0), 10)
    second = p.op(ops.ADD, first, 1).label("x")
    third = p.op(ops.MUL, second, second).label("x")
    assert results(p, p.component(third, 1), waiting) == [16, 20]


def test_a_cell_set_in_both_branches_outlives_them():
    p = Program(1)
    cell = ir.Place(ir.Cell(i32, "chosen"))
    p.branch(p.op(ops.GT, p.i, 0), (ir.Store(cell, ir.integer(1)),), (ir.Store(cell, ir.integer(2)),))
    assert results(p, p.load(cell)) == [2]


def test_a_result_may_go_where_an_argument_came_from():
    p = Program(1)
    a, b = ir.Param(i32, name="a"), ir.Param(i32, name="b")
    cell = p.variable("x", p.input(np.int32([4])))
    first, second = p.call(ir.Function("swap", (a, b), (), (b, a)), [p.load(cell), ir.integer(9)])
    p.store(cell, first)
    assert results(p, p.load(cell), second) == [9, 4]


def test_a_function_of_large_vectors_is_called_twice():
    p = Program(1)
    x = p.input(np.arange(6, dtype="i4")[None])
    v = ir.Param(x.type, name="v")
    p.open()
    doubled = p.op(ops.ADD, v, v)
    total = p.op(ops.DOT, doubled, v)
    function = ir.Function("grow", (v,), p.close(), (doubled, total))
    once, first = p.call(function, [x])
    assert results(p, first, p.call(function, [once])[1]) == [110, 440]


def test_a_guard_says_nothing_about_the_other_branch():
    """Inside `if x >= 0`, the hardware's remainder will do; outside, it will not."""
    p = Program(1)
    x, inside = p.input(np.int32([-7])), p.variable("inside", ir.integer(0))
    with p.when(p.op(ops.GE, x, 0)):
        p.store(inside, p.op(ops.MOD, x, 3))
    assert results(p, p.op(ops.MOD, x, 3), p.op(ops.FLOOR_DIV, x, 3), p.load(inside)) == [2, -3, 0]


def test_constant_and_run_time_indices_reach_the_same_element():
    p = Program(1)
    array, k = p.array(np.arange(40, dtype="i4")), p.input(np.int32([3]))

    def at(index):
        return ir.Place(array, (ir.integer(index) if isinstance(index, int) else index,))

    saved = p.load(at(3))
    p.store(at(k), p.load(at(0)))
    p.store(at(p.op(ops.ADD, k, 1)), saved)
    with p.counting("j", 0, 12) as j:
        p.store(at(1), p.load(at(p.op(ops.MUL, j, 3))))
    with p.when(p.op(ops.LT, k, 0)):
        p.store(at(-1), k)
    p.run(as_gpu())
    assert p.contents[array][:6].tolist() == [0, 33, 2, 0, 3, 5]


def test_a_choice_in_an_atomics_index_comes_first():
    """NVIDIA's compiler fails otherwise."""
    p = Program(5)
    counts = p.array(np.zeros(8, "i4"))
    p.atomic(ops.ADD, ir.Place(counts, (p.op(ops.SELECT, p.op(ops.LT, p.i, 2), p.i, 7),)), ir.integer(1))
    (atomic,) = [line for line in p.run(as_gpu()).shader.source.splitlines() if "atomicAdd" in line]
    assert "?" not in atomic and p.contents[counts].tolist() == [1, 1, 0, 0, 0, 0, 0, 3]
