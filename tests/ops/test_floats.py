"""Every float op against NumPy: exact ones at their edges, and the rest to the bounds in docs/accuracy.md."""

import numpy as np
import pytest

from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import f16, f32, f64
from tests.ops.harness import applying, evaluate, fold, pairs, supported
from tests.ops.test_integers import COMPARISONS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def round_away(x):
    return np.copysign(np.floor(np.abs(x)) + (np.abs(x) % 1 >= 0.5), x)


def modulo(a, b):
    """NumPy's, but short of `b` where NumPy rounds up to it."""
    return np.where((a % b == b) & np.isfinite(b), np.nextafter(b, -b), a % b)


EXACT = {
    ops.NEG: (1, np.negative),
    ops.ABS: (1, np.abs),
    ops.FLOOR: (1, np.floor),
    ops.CEIL: (1, np.ceil),
    ops.ROUND: (1, round_away),
    ops.IS_NAN: (1, np.isnan),
    ops.IS_INF: (1, np.isinf),
    ops.ADD: (2, np.add),
    ops.SUB: (2, np.subtract),
    ops.MUL: (2, np.multiply),
    ops.MIN: (2, np.minimum),
    ops.MAX: (2, np.maximum),
    ops.MOD: (2, modulo),
    ops.TRUNC_MOD: (2, np.fmod),
    **{op: (2, meaning) for op, meaning in COMPARISONS.items()},
}
ROUNDED = {
    ops.SQRT: (1, np.sqrt),
    ops.RSQRT: (1, lambda x: 1 / np.sqrt(x)),
    ops.EXP: (1, np.exp),
    ops.LOG: (1, np.log),
    ops.SIN: (1, np.sin),
    ops.COS: (1, np.cos),
    ops.TAN: (1, np.tan),
    ops.ASIN: (1, np.arcsin),
    ops.ACOS: (1, np.arccos),
    ops.TANH: (1, np.tanh),
    ops.DIV: (2, np.divide),
    ops.FLOOR_DIV: (2, np.floor_divide),
    ops.ATAN2: (2, np.arctan2),
    ops.POW: (2, np.power),
}
# Where each function is sampled, and the most error allowed in epsilons: without fast_math, and with.
DOMAINS = {
    ops.SQRT: ([(0, 1e6)], 1, 3),
    ops.RSQRT: ([(1e-6, 1e6)], 3, 3),
    ops.DIV: ([(-100, 100), (-100, 100)], 1, 3),
    ops.EXP: ([(-20, 20)], 2, 32),
    ops.LOG: ([(1e-3, 100)], 2, 8),
    ops.SIN: ([(-10, 10)], 2, 16),
    ops.COS: ([(-10, 10)], 2, 16),
    ops.TAN: ([(-1.5, 1.5)], 4, 64),
    ops.ASIN: ([(-1, 1)], 4, 6),
    ops.ACOS: ([(-1, 1)], 4, 6),
    ops.ATAN2: ([(-10, 10), (-10, 10)], 4, 6),
    ops.TANH: ([(-5, 5)], 4, 8),
    ops.POW: ([(0.01, 10), (-5, 5)], 32, 64),
}


def need(scalar):
    if not supported(scalar):
        pytest.skip(f"the device has no {scalar}")


def edges(scalar):
    info = np.finfo(scalar.numpy)
    below_half = np.nextafter(info.dtype.type(0.5), 0)
    large = info.max ** info.dtype.type(0.4)
    sizes = [0, 0.1, below_half, 0.5, 1, 1.5, 2, 2.5, 3, 7, 33, 2 ** (info.nmant - 1) + 0.5, large, np.inf]
    return np.array([*sizes, *(-each for each in sizes), info.max**-0.4, np.nan], scalar.numpy)


def flushed(x):
    """GPUs take numbers below the least normal one for zero."""
    return np.where(np.abs(x) < np.finfo(x.dtype).tiny, 0, x) if x.dtype.kind == "f" else x


@pytest.mark.parametrize("scalar", [f16, f32, f64], ids=repr)
def test_each_op_at_its_edges_without_fast_math(scalar):
    need(scalar)
    operands = a, b = pairs(edges(scalar))
    table = EXACT | ROUNDED
    cases = {op: applying(op, arity) for op, (arity, _) in table.items()}
    for op, result in evaluate(cases, operands, False).items():
        arity, meaning = table[op]
        wide = op in ROUNDED and op is not ops.FLOOR_DIV
        expected = meaning(*(each.astype(np.float64) if wide else each for each in operands[:arity])).astype(
            result.dtype
        )
        # A power's error grows with its logarithm.
        slack = 0 if op in EXACT else 8 * np.finfo(scalar.numpy).eps
        slack *= 1 + np.nan_to_num(np.abs(np.log(np.abs(expected.astype(float)))), posinf=0) * (op is ops.POW)
        # A huge angle is reduced to within an absolute error, not a relative one.
        slack *= np.where((np.abs(a.astype(float)) > 1e5) & (op in (ops.SIN, ops.COS, ops.TAN)), 64, 1)
        for how, got in ("run", result), ("folded", fold(cases[op], operands, False)):
            x, y = flushed(got).astype(float), flushed(expected).astype(float)
            close = (x == y) | (np.isnan(x) & np.isnan(y)) | (np.isfinite(y) & (np.abs(x - y) <= slack * np.abs(y)))
            assert close.all(), (op, how, [each[~close][:8] for each in (a, b, got, expected)])


@pytest.mark.parametrize("scalar", [f32, f64], ids=repr)
def test_ordinary_values_with_fast_math(scalar):
    need(scalar)
    operands = a, b = pairs(np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, 6, 7, 21, -0.5, -1, -2, -2.5, -3, -7], scalar.numpy))
    table = EXACT | ROUNDED
    for op, got in evaluate({op: applying(op, arity) for op, (arity, _) in table.items()}, operands, True).items():
        arity, meaning = table[op]
        expected = meaning(*operands[:arity])
        slack = 0 if op in EXACT or op is ops.FLOOR_DIV else 256 * np.finfo(scalar.numpy).eps
        close = np.isclose(got, expected, slack, slack) | ~np.isfinite(expected)
        assert close.all(), (op, [each[~close][:8] for each in (a, b, got, expected)])


def measure(scalar, fast_math, count=4096):
    """The largest error of each function over its domain, in units of the type's epsilon."""
    rng = np.random.default_rng(0)
    samples = np.stack(
        [np.stack([rng.uniform(*span, count) for span in (spans * 2)[:2]], 1) for spans, *_ in DOMAINS.values()], 1
    ).astype(scalar.numpy)

    def case(k, op):
        return lambda b, x: b.op(op, *(b.component(x, 2 * k + j) for j in range(ROUNDED[op][0])))

    results = evaluate({op: case(k, op) for k, op in enumerate(DOMAINS)}, (samples,), fast_math)
    errors = {}
    for k, (op, got) in enumerate(results.items()):
        arity, meaning = ROUNDED[op]
        exact = meaning(*samples[:, k, :arity].T.astype(np.longdouble))
        # The hardware's own versions of these promise only an absolute error near their zeros.
        floor = fast_math and scalar is f32 and op in (ops.SIN, ops.COS, ops.TAN, ops.LOG)
        errors[op] = float((np.abs(got - exact) / np.maximum(np.abs(exact), floor)).max() / np.finfo(scalar.numpy).eps)
    return errors


@pytest.mark.parametrize(("scalar", "fast_math"), [(f32, False), (f32, True), (f64, True)], ids=repr)
def test_documented_accuracy(scalar, fast_math):
    need(scalar)
    column = 2 if fast_math and scalar is f32 else 1
    assert {op: error for op, error in measure(scalar, fast_math).items() if not error <= DOMAINS[op][column]} == {}


@pytest.mark.parametrize("scalar", [f32, f64], ids=repr)
def test_the_whole_range_of_exponents(scalar):
    need(scalar)
    info = np.finfo(scalar.numpy)
    x = (2.0 ** np.linspace(info.minexp + 1, info.maxexp - 0.01, 999)).astype(scalar.numpy)
    y = np.log(x)
    cases = {op: applying(op, 1) for op in (ops.SIN, ops.COS, ops.LOG)} | {ops.EXP: lambda b, _, y: b.op(ops.EXP, y)}
    for op, got in evaluate(cases, (x, y), False).items():
        expected = ROUNDED[op][1]((y if op is ops.EXP else x).astype(np.float64))
        np.testing.assert_allclose(got, expected, 4 * info.eps, 16 * info.eps * (op is not ops.EXP), err_msg=op.name)


@pytest.mark.parametrize("scalar", [f32, f64], ids=repr)
def test_circular_functions_of_any_argument(scalar):
    need(scalar)
    info = np.finfo(scalar.numpy)
    x = (2.0 ** np.linspace(0, info.maxexp - 0.01, 9999) * np.resize([1, -1], 9999)).astype(scalar.numpy)
    for op, got in evaluate({op: applying(op, 1) for op in (ops.SIN, ops.COS, ops.TAN)}, (x,), True).items():
        expected = ROUNDED[op][1](x.astype(np.float64))
        slope = 1 + expected**2 * (op is ops.TAN)
        assert (np.abs(got - expected) <= 24 * info.eps * slope).all(), op


@pytest.mark.parametrize("scalar", [f16, f32, f64], ids=repr)
def test_remainders_of_any_operands(scalar):
    need(scalar)
    info, rng, count = np.finfo(scalar.numpy), np.random.default_rng(0), 6000
    # Far enough above the least normal number that no remainder is below it.
    sizes = 2.0 ** rng.uniform(info.minexp + info.nmant + 1, info.maxexp - 0.01, (2, count))
    sizes[1, ::2] = 2.0 ** rng.uniform(-3, 3, count // 2)
    sizes[0, ::2] = sizes[1, ::2] * np.round(2.0 ** rng.uniform(0, min(info.nmant + 2, info.maxexp - 4), count // 2))
    a, b = (sizes * rng.choice([-1, 1], sizes.shape)).astype(scalar.numpy)
    cases = {op: applying(op, 2) for op in (ops.MOD, ops.TRUNC_MOD, ops.FLOOR_DIV)}
    cases |= {divisor: lambda p, a, _, divisor=divisor: p.op(ops.MOD, a, divisor) for divisor in (1, 8, 0.1, -3)}
    got = evaluate(cases, (a, b), True)
    np.testing.assert_array_equal(got.pop(ops.MOD), modulo(a, b))
    np.testing.assert_array_equal(got.pop(ops.TRUNC_MOD), np.fmod(a, b))
    quotients, countable = got.pop(ops.FLOOR_DIV), np.abs(a // b) < 2 ** (info.nmant - 1)
    np.testing.assert_array_equal(quotients[countable], (a // b)[countable])
    np.testing.assert_allclose(quotients, a // b, 2 * info.eps)
    for divisor, rests in got.items():
        np.testing.assert_array_equal(rests, modulo(a, np.full_like(a, divisor)))


def test_order_and_nans_are_kept_without_fast_math():
    a, b = np.float32([1e8, np.inf, np.nan, 3]), np.float32([1, 1, 1, np.nan])
    cases = {
        "lost": lambda p, a, b: p.op(ops.SUB, p.op(ops.ADD, a, b), a),
        "times zero": lambda p, a, b: p.op(ops.MUL, a, 0),
        "less itself": lambda p, a, b: p.op(ops.SUB, a, a),
        "not less": lambda p, a, b: p.op(ops.NOT, p.op(ops.LT, a, b)),
        "chosen": lambda p, a, b: p.op(ops.SELECT, p.op(ops.LT, a, b), a, b),
        "unequal": lambda p, a, b: p.op(ops.NE, a, a),
    }
    expected = [(a + b) - a, a * 0, a - a, ~(a < b), np.where(a < b, a, b), a != a]
    for (name, got), wanted in zip(evaluate(cases, (a, b), False).items(), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, name)


if __name__ == "__main__":
    columns = [measure(*each, count=1 << 18) for each in ((f32, True), (f32, False), (f64, True))]
    for op in DOMAINS:
        print(f"| `{op}` |", " | ".join(f"{column[op]:.1f}" for column in columns), "|")
