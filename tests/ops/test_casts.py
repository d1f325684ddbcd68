"""Conversions between every pair of types."""

import math

import numpy as np
import pytest

from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import SCALARS, f32, f64, i32, i64, u1, u32, u64
from tests.ops import test_integers
from tests.ops.harness import applying, evaluate, fold, supported

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def edges(scalar):
    if scalar is u1:
        return np.array([False, True])
    if scalar.is_integer:
        return test_integers.edges(scalar)
    limits = [2.0**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, -0.5, 0)]
    # Ties, the overflow threshold and subnormal numbers of f16.
    halves = [2049, 2051, 65519, 65520, 3e-8, 1e-6, 6.1e-5]
    sizes = [0, 0.1, 0.9, 1, 1.5, 2.7, 1e30, 1e300, np.inf, *limits, *halves]
    return np.array([*sizes, *(-each for each in sizes), np.nan]).astype(scalar.numpy)


def converted(x, target, saturate):
    """What Python makes of `x`, or None where that is left to the device."""
    if target.is_float:
        largest = float(np.finfo(target.numpy).max)
        return float(target.numpy.type(min(max(x, -largest), largest) if saturate else x))
    if saturate:
        return 0 if x != x else int(min(max(x, target.min), target.max))
    if target is u1:
        return x != 0
    if isinstance(x, float):
        return int(x) if math.isfinite(x) and target.min <= int(x) <= target.max else None
    return test_integers.wrapped(x, target)


@pytest.mark.parametrize("source", SCALARS.values(), ids=repr)
def test_from(source):
    if not supported(source):
        pytest.skip(f"the device has no {source}")
    x = edges(source)
    targets = [each for each in SCALARS.values() if supported(each)]
    cases = {(op, target): applying(op, 1, target) for op in (ops.CAST, ops.SATURATE) for target in targets}
    cases |= {(ops.BIT_CAST, each): applying(ops.BIT_CAST, 1, each) for each in targets if each.bits == source.bits}
    for (op, target), result in evaluate(cases, (x,), False).items():
        if op is ops.BIT_CAST:
            expected = x.view(target.numpy)
            # A NaN's payload, and a subnormal number, need not survive being a float.
            number = x if source.is_float else expected
            defined = (number == number) & ((number == 0) | (np.abs(number) > 1e-30))
            expected = expected[defined]
        else:
            exact = [converted(each, target, op is ops.SATURATE) for each in x.tolist()]
            defined = np.array([each is not None for each in exact])
            expected = np.array([each for each in exact if each is not None], target.numpy)
        np.testing.assert_array_equal(result[defined], expected, f"{op} to {target}")
        np.testing.assert_array_equal(
            fold(cases[op, target], (x[defined],), False), expected, f"folded {op} to {target}"
        )


@pytest.mark.parametrize(("source", "shape"), [(i32, (-1,)), (u32, (-1,)), (i32, (-1, 2))], ids=repr)
def test_a_widened_integer_compares_with_constants(source, shape):
    x = edges(source)[:12].reshape(shape)
    cases = {
        (op, target, k): lambda b, x, op=op, target=target, k=k: b.op(op, b.cast(x, target), k)
        for op in test_integers.COMPARISONS
        for target in (i64, u64)
        for k in (-3, 0, 2, 2**31, 2**40)
        if k >= target.min
    }
    for (op, target, k), result in evaluate(cases, (x,), True).items():
        assert result.tolist() == test_integers.COMPARISONS[op](x.astype(target.numpy), k).tolist(), (op, target, k)


@pytest.mark.parametrize("source", [i32, i64, f32, f64], ids=repr)
def test_a_negated_number_is_converted(source):
    if not supported(source):
        pytest.skip(f"the device has no {source}")
    x = np.array([0, 3, -5], source.numpy)
    changes = {
        "neg": (lambda b, x: b.op(ops.NEG, x), -x),
        "abs": (lambda b, x: b.op(ops.ABS, x), abs(x)),
        "times": (lambda b, x: b.load(b.variable("flipped", b.op(ops.MUL, x, -1))), -x),
    }
    cases = {
        (name, target): lambda b, x, change=change, target=target: b.cast(change(b, x), target)
        for name, (change, _) in changes.items()
        for target in (i32, i64, f32, f64)
        if supported(target)
    }
    for (name, target), result in evaluate(cases, (x,), True).items():
        assert result.tolist() == changes[name][1].tolist(), (name, target)
