"""Atomics and neighbouring stores of every type, in buffers of their own, in a pool and in shared memory."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from glisk.runtime.devices import open_device
from glisk.transpiler import ir
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import SCALARS, f32, i32, u1
from tests.ops.harness import GROUP, Program, supported

CELLS = 5
ARITHMETIC = {ops.ADD: np.add, ops.MUL: np.multiply, ops.MIN: np.minimum, ops.MAX: np.maximum}
BITWISE = {ops.AND: np.bitwise_and, ops.OR: np.bitwise_or, ops.XOR: np.bitwise_xor}
WORDS = [scalar for scalar in SCALARS.values() if scalar.bits <= 32]


def meanings(scalar):
    return BITWISE if scalar is u1 else ARITHMETIC if scalar.is_float else ARITHMETIC | BITWISE


def operands(scalar, *shape):
    """Values whose sums and products are the same in any order."""
    choices = [0, 1, 1, 1] if scalar is u1 else [-1, 1, 1, -1, 2, 0.5] if scalar.is_float else [-77, -3, 1, 5, 101]
    return np.random.default_rng(shape).choice(choices, shape).astype(scalar.numpy)


@pytest.mark.parametrize("pooled", [False, True], ids=["apart", "pooled"])
@pytest.mark.parametrize("scalar", WORDS, ids=repr)
def test_contended_updates_in_device_memory(scalar, pooled):
    values, start = operands(scalar, 100), operands(scalar, CELLS)
    p = Program(len(values))
    value, cell = p.input(values), p.op(ops.MOD, p.i, CELLS)
    arrays = {op: p.array(start) for op in meanings(scalar)}
    for op, array in arrays.items():
        p.atomic(op, ir.Place(array, (cell,)), value)
    task = p.run(open_device().target.having(max_buffers=1) if pooled else None)
    assert len(task.bindings) == (1 if pooled else len(arrays) + 1)
    for op, array in arrays.items():
        expected = start.copy()
        meanings(scalar)[op].at(expected, np.arange(len(values)) % CELLS, values)
        assert_array_equal(p.contents[array], expected, op.name)


@pytest.mark.parametrize("scalar", WORDS, ids=repr)
def test_contended_updates_in_shared_memory(scalar):
    values = operands(scalar, GROUP)
    p = Program(GROUP)
    value, cell = p.input(values), p.op(ops.MOD, p.i, CELLS)
    tiles = {op: ir.Shared(scalar, "tile", (GROUP,)) for op in meanings(scalar)}
    for tile in tiles.values():
        p.store(ir.Place(tile, (p.i,)), value)
    p.emit(ir.Barrier())
    for op, tile in tiles.items():
        p.atomic(op, ir.Place(tile, (cell,)), value)
    p.emit(ir.Barrier())
    results = p.outputs([p.load(ir.Place(tile, (p.i,))) for tile in tiles.values()])
    p.run()
    for op, result in zip(tiles, results, strict=True):
        expected = values.copy()
        meanings(scalar)[op].at(expected, np.arange(GROUP) % CELLS, values)
        assert_array_equal(result, expected, op.name)


@pytest.mark.parametrize("float_atomics", [False, True])
@pytest.mark.parametrize("scalar", [f32, i32, SCALARS["u8"]], ids=repr)
def test_each_thread_gets_its_own_old_value(scalar, float_atomics):
    capabilities = open_device().capabilities
    p = Program(100)
    counter = p.array(np.zeros((1, 3), scalar.numpy))
    (tickets,) = p.outputs(
        [p.atomic(ops.ADD, ir.Place(counter, (ir.integer(0),)), ir.const(counter.element, [1, 2, 0]))]
    )
    p.run(open_device().target.having(float_atomics=float_atomics and capabilities.float_atomics))
    assert_array_equal(np.sort(tickets, 0), np.arange(100)[:, None] * [1, 2, 0])
    assert p.contents[counter].tolist() == [[100, 200, 0]]


@pytest.mark.parametrize("scalar", [each for each in SCALARS.values() if each.bits == 64], ids=repr)
def test_64_bit_updates_where_the_device_has_them(scalar):
    if not (supported(scalar) and open_device().capabilities.int64_atomics):
        pytest.skip("the device has no 64-bit atomics")
    test_contended_updates_in_device_memory(scalar, pooled=False)


@pytest.mark.parametrize("shared", [False, True])
def test_an_atomic_sees_the_store_before_it(shared):
    p = Program(8)
    place = ir.Place(ir.Shared(i32, "tile", (8,)) if shared else p.array(np.zeros(8, "i4")), (p.i,))
    p.store(place, p.input(np.arange(8, dtype="i4") + 3))
    p.store(place, p.op(ops.NEG, p.atomic(ops.ADD, place, p.load(place))))
    (result,) = p.outputs([p.load(place)])
    p.run()
    assert_array_equal(result, -np.arange(8) - 3)


def test_a_pool_holds_arrays_of_every_type():
    p = Program(37)
    data = [operands(scalar, 37, 2) for scalar in SCALARS.values() if supported(scalar)]
    results = p.outputs([p.op(ops.SWIZZLE, p.input(each), attribute=(1, 0)) for each in data])
    assert len(p.run(open_device().target.having(max_buffers=2)).bindings) == 2
    for result, each in zip(results, data, strict=True):
        assert_array_equal(result, each[:, ::-1])
