"""Whatever the range analysis claims must hold when the same ops are run in NumPy, wrapping and all."""

import itertools
import random

import numpy as np
import pytest

from glisk.transpiler import ir
from glisk.transpiler.analysis.ranges import Ranges
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.types import i8, i32, i64, u32

EDGES = [-(2**31), -(2**31) + 1, -9, -2, -1, 0, 1, 2, 3, 7, 8, 2**31 - 2, 2**31 - 1]
BINARY = [
    ops.ADD,
    ops.SUB,
    ops.ADD,
    ops.SUB,
    ops.MUL,
    ops.MIN,
    ops.MAX,
    ops.AND,
    ops.OR,
    ops.XOR,
    ops.MOD,
    ops.FLOOR_DIV,
]


def evaluated(value, inputs):
    if isinstance(value, ir.Const):
        return np.full(len(EDGES) ** 3, value.data)
    if value not in inputs:
        args = [evaluated(arg, inputs) for arg in value.args]
        if value.op.divides:  # dividing by zero may give anything
            inputs[value] = np.where(args[1] == 0, 77, value.op.fold(args[0], np.where(args[1] == 0, 1, args[1])))
        else:
            inputs[value] = value.op.fold(*args, *[value.attribute] * (value.op is ops.CAST))
    return inputs[value]


def draw(b, rng, values):
    x, y = rng.choice(values), rng.choice([*values, *(ir.integer(rng.choice(EDGES)) for _ in values)])
    match rng.randrange(10):
        case 0:
            return b.cast(b.cast(x, rng.choice([i8, u32, i64])), i32)
        case 1 | 3:
            near = b.op(ops.ADD, x, rng.choice([0, 0, 1, -2]))
            test = b.op(rng.choice([ops.LT, ops.LE, ops.GT, ops.GE]), x, rng.choice([0, 3, y]))
            return b.op(ops.SELECT, test, *rng.sample([near, y], 2))
        case 2:
            return b.op(rng.choice([ops.NEG, ops.ABS]), x)
    return b.op(rng.choice(BINARY), x, y)


@pytest.mark.parametrize("seeds", [range(0, 200), range(200, 400)])
def test_claims_hold_on_every_input(seeds):
    proofs = 0
    for rng in map(random.Random, seeds):
        b, ranges, values = Builder(), Ranges({}), [ir.Param(i32) for _ in range(3)]
        inputs = dict(zip(values, np.array(list(itertools.product(EDGES, repeat=3)), np.int32).T, strict=True))
        reached = np.ones(len(EDGES) ** 3, bool)
        with np.errstate(all="ignore"):
            for _ in range(12):
                values.append(draw(b, rng, values))
                if rng.random() < 0.5:
                    other = rng.choice([*values, *map(ir.integer, (0, 0, 1, 8, 8))])
                    condition, outcome = (
                        b.op(rng.choice(list(ops.NEGATED)), rng.choice(values), other),
                        rng.random() < 0.5,
                    )
                    if (remaining := reached & (evaluated(condition, inputs) == outcome)).any():
                        ranges.assume(condition, outcome)
                        reached = remaining
            for value in values:
                data, (low, high) = evaluated(value, inputs)[reached], ranges.interval(value)
                assert low <= data.min() and data.max() <= high
                for extent in values:
                    if ranges.within(value, 0, extent):
                        proofs += 1
                        assert ((data >= 0) & (data < evaluated(extent, inputs)[reached])).all()
    assert proofs > 100


def test_a_choice_is_bounded_by_its_test():
    b, i = Builder(), ir.Param(i32)
    after, before = b.op(ops.ADD, i, 1), b.op(ops.SUB, i, 1)
    ranges = Ranges({i: (0, 7)})
    assert ranges.interval(b.op(ops.SELECT, b.op(ops.LT, after, 8), after, 0)) == (0, 7)
    assert ranges.interval(b.op(ops.SELECT, b.op(ops.EQ, i, 9), before, 3)) == (-1, 6)
    assert ranges.interval(b.op(ops.SELECT, b.op(ops.LT, i, 1), 7, before)) == (0, 7)


def test_bounds_are_symbolic():
    b, n, i = Builder(), ir.Param(i32), ir.Index(i32)
    ranges = Ranges({n: (0, 2**31 - 1)})
    ranges.enter(ir.For((), i, ir.integer(0), n, ir.integer(1)))
    following, last = b.op(ops.ADD, i, 1), b.op(ops.SUB, n, 1)
    safe = [i, b.op(ops.SUB, last, i), b.op(ops.MIN, following, last), b.op(ops.MOD, following, n)]
    assert all(ranges.within(index, 0, n) for index in safe)
    assert not ranges.within(following, 0, n)
    ranges.open()
    ranges.assume(b.op(ops.EQ, i, last), False)
    assert ranges.within(following, 0, n)
    ranges.close()
    assert not ranges.within(following, 0, n)
