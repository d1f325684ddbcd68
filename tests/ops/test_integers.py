"""Every integer op, in every width, against Python's own integers."""

import operator

import numpy as np
import pytest

import glisk as ti
from glisk.runtime.devices import open_device
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import i8, i16, i32, i64, u1, u8, u16, u32, u64
from tests.ops.harness import Program, applying, evaluate, fold, pairs, supported

INTEGERS = [i8, u8, i16, u16, i32, u32, i64, u64]
COMPARISONS = {
    ops.LT: operator.lt,
    ops.LE: operator.le,
    ops.GT: operator.gt,
    ops.GE: operator.ge,
    ops.EQ: operator.eq,
    ops.NE: operator.ne,
}
BITWISE = {ops.AND: operator.and_, ops.OR: operator.or_, ops.XOR: operator.xor}


def edges(scalar):
    bits, top, bottom = scalar.bits, scalar.max, scalar.min
    values = {
        0,
        1,
        2,
        3,
        7,
        -1,
        -2,
        -3,
        -7,
        bits - 1,
        bits,
        100,
        top // 3,
        top // 2 + 1,
        top - 1,
        top,
        bottom + 1,
        bottom,
    }
    return np.array(sorted(each for each in values if bottom <= each <= top), scalar.numpy)


def wrapped(number, scalar):
    return (number - scalar.min) % (1 << scalar.bits) + scalar.min


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def meanings(bits):
    """Each op's arity and value; None where Python raises."""
    unary = {
        ops.NEG: operator.neg,
        ops.ABS: abs,
        ops.INVERT: operator.invert,
        ops.POPCOUNT: lambda a: (a % (1 << bits)).bit_count(),
        ops.CLZ: lambda a: bits - (a % (1 << bits)).bit_length(),
    }
    binary = {
        ops.ADD: operator.add,
        ops.SUB: operator.sub,
        ops.MUL: operator.mul,
        ops.MIN: min,
        ops.MAX: max,
        ops.FLOOR_DIV: lambda a, b: a // b if b else None,
        ops.MOD: lambda a, b: a % b if b else None,
        ops.TRUNC_DIV: lambda a, b: truncated(a, b) if b else None,
        ops.TRUNC_MOD: lambda a, b: a - truncated(a, b) * b if b else None,
        ops.POW: lambda a, b: pow(a, b, 1 << bits) if b >= 0 else None,
        ops.SHL: lambda a, b: a << min(b, bits) if b >= 0 else None,
        ops.SHR: lambda a, b: a >> min(b, bits) if b >= 0 else None,
    }
    return {op: (1, each) for op, each in unary.items()} | {
        op: (2, each) for op, each in (binary | BITWISE | COMPARISONS).items()
    }


@pytest.mark.parametrize("scalar", INTEGERS, ids=repr)
def test_each_op_at_its_edges(scalar):
    if not supported(scalar):
        pytest.skip(f"the device has no {scalar}")
    a, b = pairs(edges(scalar))
    table = meanings(scalar.bits)
    cases = {op: applying(op, arity) for op, (arity, _) in table.items()}
    for op, result in evaluate(cases, (a, b), True).items():
        arity, meaning = table[op]
        exact = [meaning(*pair[:arity]) for pair in zip(a.tolist(), b.tolist(), strict=True)]
        defined = np.array([each is not None for each in exact])
        expected = [wrapped(each, scalar) for each in exact if each is not None]
        assert result[defined].tolist() == expected, op
        if op in (ops.SHL, ops.SHR):
            expected = [each for each, count in zip(expected, b[defined], strict=True) if count < scalar.bits]
            defined &= b < scalar.bits
        assert fold(cases[op], (a[defined], b[defined]), True).tolist() == expected, f"{op}, folded"


@pytest.mark.parametrize("scalar", [i8, i32, u32, i64], ids=repr)
def test_constant_divisors_and_counts(scalar):
    """These take other paths: shifts, masks, and the hardware's division where the range allows it."""
    a = edges(scalar)
    table = meanings(scalar.bits)
    cases = {
        (op, k, masked): lambda b, x, op=op, k=k, masked=masked: b.op(op, b.op(ops.AND, x, 127) if masked else x, k)
        for op in (ops.FLOOR_DIV, ops.MOD, ops.TRUNC_DIV, ops.TRUNC_MOD, ops.POW, ops.SHL, ops.SHR)
        for k in (1, 3, 4, 7, -1, -4)
        for masked in (False, True)
        if k >= scalar.min and table[op][1](1, k) is not None
    }
    for (op, k, masked), result in evaluate(cases, (a,), True).items():
        expected = [wrapped(table[op][1](x & 127 if masked else x, k), scalar) for x in a.tolist()]
        assert result.tolist() == expected, (op, k, masked)


def test_dividing_numbers_known_to_be_slightly_negative():
    p = Program(10)
    cases = [(op, shift, k) for op in (ops.MOD, ops.FLOOR_DIV) for shift in (1, 10, 25) for k in (3, 10)]
    results = p.outputs([p.op(op, p.op(ops.SUB, p.i, shift), k) for op, shift, k in cases])
    assert "floor_" not in p.run().shader.source
    for (op, shift, k), result in zip(cases, results, strict=True):
        assert result.tolist() == [meanings(32)[op][1](i - shift, k) for i in range(10)]


@pytest.mark.parametrize("scalar", [i32, u32, i16], ids=repr)
def test_vectors_work_lane_by_lane(scalar):
    a, b = (each[: len(each) // 3 * 3].reshape(-1, 3) for each in pairs(edges(scalar)))
    table = meanings(scalar.bits)
    results = evaluate({op: applying(op, arity) for op, (arity, _) in table.items()}, (a, b), True)
    for op, result in results.items():
        arity, meaning = table[op]
        for got, *pair in zip(result.ravel().tolist(), a.ravel().tolist(), b.ravel().tolist(), strict=True):
            exact = meaning(*pair[:arity])
            assert exact is None or got == wrapped(exact, scalar), (op, pair)


def test_truth_values():
    a, b = pairs(np.array([False, True]))
    table = BITWISE | {ops.EQ: operator.eq, ops.NE: operator.ne}
    cases = {op: applying(op, 2) for op in table} | {ops.NOT: applying(ops.NOT, 1)}
    for op, result in evaluate(cases, (a, b), True).items():
        expected = (~a if op is ops.NOT else table[op](a, b)).tolist()
        assert result.tolist() == fold(cases[op], (a, b), True).tolist() == expected, op
    assert u1.numpy == result.dtype


@pytest.mark.parametrize("like_a_gpu", [False, True])
@pytest.mark.parametrize("signed", [False, True])
def test_a_long_shift_goes_into_a_sum_whole(signed, like_a_gpu, monkeypatch):
    device = open_device()
    if not device.capabilities.int64:
        pytest.skip("the device has no 64-bit integers")
    monkeypatch.setattr(device, "target", device.target.as_gpu() if like_a_gpu else device.target)
    ti.init()
    scalar = ti.i64 if signed else ti.u64

    @ti.kernel
    def shift(x: scalar, by: scalar, out: ti.types.ndarray()):
        out[0], out[1], out[2] = (x << 40) + 4, (x << 63) + x, (x << by) + 4
        for k in range(2):
            out[3 + k] = (ti.Vector([x, x]) << 33 + k).y + 1

    for by in 40, 64:
        shift(5, by, out := np.zeros(5, scalar.numpy))
        expected = [(5 << 40) + 4, (5 << 63) + 5, (5 << by) + 4, (5 << 33) + 1, (5 << 34) + 1]
        assert out.view(np.uint64).tolist() == [each % 2**64 for each in expected]
