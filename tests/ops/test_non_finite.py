"""NaN and infinity pass through every function and operator as in NumPy, under the default settings."""

import numpy as np
import pytest

import glisk as ti
from glisk import math as tm
from tests.ops.test_floats import need, round_away

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAN, INF = np.nan, np.inf
VALUES = [NAN, INF, -INF, 0, 0.5, 1, -1, 2, -3, 2.5]


def same(function):
    return function, function


@ti.func
def branching_max(a, b):
    result = a
    if a < b:
        result = b
    return result


@ti.func
def branching_floor(a, b):
    if a < 0:
        a = 0
    return a


@ti.func
def neither(a, b):
    result = 1
    if a < b:
        pass
    else:
        result = 2
    return result


@ti.func
def steps_until(a, b):
    steps = 0
    while a < b and steps < 3:
        steps += 1
    return steps


@ti.func
def weighted_by_index(a, b):
    total, pair = ti.zero(a), ti.Vector([a, b])
    for k in range(2):
        total += k * pair[k]
    return total


@ti.func
def running_min(a, b):
    least, pair = ti.cast(INF, a.dtype), ti.Vector([a, b])
    for k in range(2):
        least = ti.min(least, pair[k] + 1)
    return least


# Each row is what the kernel computes from a and b, and what NumPy does.
ELEMENTWISE = {
    "a + b": same(lambda a, b: a + b),
    "a - b": same(lambda a, b: a - b),
    "a * b": same(lambda a, b: a * b),
    "a / b": same(lambda a, b: a / b),
    "a // b": same(lambda a, b: a // b),
    "a % b": same(lambda a, b: a % b),
    "a % 1": same(lambda a, b: a % 1),
    "a % 3": same(lambda a, b: a % 3),
    "a ** b": same(lambda a, b: a**b),
    "a ** 1.75": same(lambda a, b: a**1.75),
    "a ** -1.75": same(lambda a, b: a**-1.75),
    "a ** 3": same(lambda a, b: a**3),
    "a ** -2": same(lambda a, b: a**-2),
    "a ** 0": same(lambda a, b: a**0),
    "2 ** b": same(lambda a, b: 2**b),
    "a * 0": same(lambda a, b: a * 0),
    "0 / a": same(lambda a, b: 0 / a),
    "a / 0": same(lambda a, b: a / 0),
    "a - a": same(lambda a, b: a - a),
    "a / a": same(lambda a, b: a / a),
    "(a + b) - b": same(lambda a, b: (a + b) - b),
    "abs": same(lambda a, b: abs(a)),
    "a < b": same(lambda a, b: a < b),
    "a >= b": same(lambda a, b: a >= b),
    "a == a": same(lambda a, b: a == a),
    "a != a": same(lambda a, b: a != a),
    "a <= a": same(lambda a, b: a <= a),
    "a - b >= 0": same(lambda a, b: a - b >= 0),
    "a - b == 0": same(lambda a, b: a - b == 0),
    "abs(a) >= 0": same(lambda a, b: abs(a) >= 0),
    "abs(a) > 0": same(lambda a, b: abs(a) > 0),
    "not a < b": same(lambda a, b: ~(a < b)),
    "not a >= b": same(lambda a, b: ~(a >= b)),
    "both less": same(lambda a, b: (a < 1) & (b < 1)),
    "neither less": same(lambda a, b: ~(a < 1) & ~(b < 1)),
    "select less": (lambda a, b: ti.select(a < b, a, b), lambda a, b: np.where(a < b, a, b)),
    "select a bound": (lambda a, b: ti.select(a > 1, 1, a), lambda a, b: np.where(a > 1, 1, a)),
    "times a test": (lambda a, b: a * ti.cast(b > 1, a.dtype), lambda a, b: a * (b > 1).astype(a.dtype)),
    "times a choice": (lambda a, b: a * ti.select(b > 1, 1.0, 0.0), lambda a, b: a * (b > 1).astype(a.dtype)),
    "min": (ti.min, np.minimum),
    "max": (ti.max, np.maximum),
    "min(a, 1)": (lambda a, b: ti.min(a, 1), lambda a, b: np.minimum(a, 1)),
    "max(0, a)": (lambda a, b: ti.max(0, a), lambda a, b: np.maximum(0, a)),
    "max(a, nan)": (lambda a, b: ti.max(a, NAN), lambda a, b: np.maximum(a, NAN)),
    "clamp(a, 0, 1)": (lambda a, b: tm.clamp(a, 0, 1), lambda a, b: np.clip(a, 0, 1)),
    "clamp(a, b, 2)": (lambda a, b: tm.clamp(a, b, 2), lambda a, b: np.clip(a, b, 2)),
    "atan2": (ti.atan2, np.arctan2),
    "raw_mod": (ti.raw_mod, np.fmod),
    "exp(log)": (lambda a, b: ti.exp(ti.log(a)), lambda a, b: np.exp(np.log(a))),
    "exp(b log)": (lambda a, b: ti.exp(b * ti.log(a)), lambda a, b: np.exp(b * np.log(a))),
    "sqrt ** 2": (lambda a, b: ti.sqrt(a) ** 2, lambda a, b: np.sqrt(a) ** 2),
    "mod": (tm.mod, np.mod),
    "mix": (lambda a, b: tm.mix(a, b, 0.0), lambda a, b: a + b * 0),
    "step": (tm.step, lambda a, b: np.where(np.isnan(a) | np.isnan(b), NAN, b >= a)),
    "smoothstep": (lambda a, b: tm.smoothstep(0, 1, a), lambda a, b: (t := np.clip(a, 0, 1)) * t * (3 - 2 * t)),
} | {
    name: (lambda a, b, name=name: (getattr(tm, name, None) or ti.rsqrt)(a), lambda a, b, meaning=meaning: meaning(a))
    for name, meaning in {
        **{
            name: getattr(np, name) for name in "sqrt exp log log2 sin cos tan tanh floor ceil sign isnan isinf".split()
        },
        "asin": np.arcsin,
        "acos": np.arccos,
        "round": round_away,
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "fract": lambda x: x - np.floor(x),
    }.items()
}
OF_SCALARS = {
    "if less": (branching_max, lambda a, b: np.where(a < b, b, a)),
    "if negative": (branching_floor, lambda a, b: np.where(a < 0, 0, a)),
    "else": (neither, lambda a, b: np.where(a < b, 1, 2)),
    "while": (steps_until, lambda a, b: np.where(a < b, 3, 0)),
    "index as a factor": (weighted_by_index, lambda a, b: 0 * a + b),
    "running min": (running_min, lambda a, b: np.minimum(a, b) + 1),
    ".min()": (lambda a, b: ti.Vector([a, 1, b]).min(), lambda a, b: np.minimum(np.minimum(a, 1), b)),
    ".max()": (lambda a, b: ti.Matrix([[a, 1], [0, b]]).max(), lambda a, b: np.maximum(np.maximum(a, 1), b)),
    "norm": (lambda a, b: ti.Vector([a, b]).norm(), lambda a, b: np.sqrt(a * a + b * b)),
    "norm < 2": (lambda a, b: ti.Vector([a, b]).norm() < 2, lambda a, b: np.sqrt(a * a + b * b) < 2),
    "normalized": (lambda a, b: ti.Vector([a, b]).normalized().x, lambda a, b: a / np.sqrt(a * a + b * b)),
    "dot with an axis": (lambda a, b: ti.Vector([a, b]).dot(ti.Vector([0, 1])), lambda a, b: a * 0 + b),
    "cross": (lambda a, b: ti.Vector([a, b, 0]).cross(ti.Vector([b, a, 1])).x, lambda a, b: b - 0 * a),
    "matrix": (lambda a, b: (ti.Matrix([[0, b], [1, 0]]) @ ti.Vector([a, 1])).x, lambda a, b: 0 * a + b),
    "identity": (lambda a, b: (ti.Matrix.identity(a.dtype, 3) * a)[0, 1], lambda a, b: 0 * a),
    "refract": (lambda a, b: tm.refract(tm.vec2(0, -1), tm.vec2(0, 1), a * 0 + 1).y, lambda a, b: a * 0 - 1),
}


def operands(dtype):
    values = np.array(VALUES, dtype.numpy)
    return np.repeat(values, len(values)), np.tile(values, len(values))


def faults(table, got, a, b):
    """For each row that differs from NumPy, a few of its operands, results and expected values."""
    found, slack = {}, 1e-2 if a.dtype == np.float16 else 1e-5
    for (name, (_, meaning)), result in zip(table.items(), got, strict=True):
        expected = np.asarray(meaning(a, b), a.dtype)
        wrong = ~np.isclose(result, expected, slack, slack, equal_nan=True)
        if wrong.any():
            found[name] = np.stack([each[wrong][:4] for each in (a, b, result, expected)], 1).tolist()
    return found


@pytest.fixture(params=[ti.f16, ti.f32, ti.f64], ids=repr)
def dtype(request, init_options):
    ti.init(**init_options)
    need(request.param)
    return request.param


@pytest.mark.parametrize("width", [1, 4], ids=["scalars", "vectors"])
def test_at_run_time(dtype, width):
    table = ELEMENTWISE | OF_SCALARS if width == 1 else ELEMENTWISE
    element = dtype if width == 1 else ti.types.vector(width, dtype)
    column = ti.types.ndarray(element)

    # A kernel for each row, since `precise` in one would spread to what it shares with the others.
    @ti.kernel
    def apply(function: ti.template(), a: column, b: column, out: column):
        for i in a:
            out[i] = ti.cast(function(a[i], b[i]), dtype)

    a, b = (each if width == 1 else each.reshape(-1, width) for each in operands(dtype))
    got = [np.zeros_like(a) for _ in table]
    for (function, _), out in zip(table.values(), got, strict=True):
        apply(function, a, b, out)
    assert faults(table, got, a, b) == {}


def test_while_compiling(dtype):
    a, b = (each[::3] for each in operands(dtype))
    got = np.zeros((len(ELEMENTWISE), len(a)), np.float32)
    vector = ti.types.vector(len(a), dtype)

    @ti.kernel
    def fold(out: ti.types.ndarray(ti.types.vector(len(a), ti.f32)), first: ti.template()):
        for k, (function, _) in ti.static(list(enumerate(ELEMENTWISE.values()))[first::3]):
            x, y = vector(a.tolist()), vector(b.tolist())
            out[k] = ti.cast(function(x, y), ti.f32)

    for first in range(3):  # all in one kernel are past the software driver's limit
        fold(got, first)
    assert faults(ELEMENTWISE, got, a, b) == {}


@pytest.mark.parametrize("name", ["svd", "polar_decompose", "sym_eig", "eig"])
@pytest.mark.parametrize("bad", [NAN, INF])
def test_decompositions_are_nan_in_every_factor(name, bad, init_options):
    ti.init(**init_options)

    @ti.kernel
    def spoilt(a: ti.template(), counts: ti.types.ndarray()):
        for i in a:
            for factor in ti.static(getattr(ti, name)(a[i])):
                counts[i] += not tm.isnan(factor).any()

    for n in (2,) if name == "eig" else (2, 3):
        matrices = np.tile(np.eye(n, dtype=np.float32), (n * n, 1, 1))
        for k in range(n * n):
            matrices[k, k // n, k % n] = matrices[k, k % n, k // n] = bad
        field, clean_factors = ti.Matrix.field(n, n, ti.f32, n * n), np.zeros(n * n, np.int32)
        field.from_numpy(matrices)
        spoilt(field, clean_factors)
        assert not clean_factors.any()


@pytest.mark.parametrize("kind", [ti.f16, ti.f32], ids=repr)
@pytest.mark.parametrize(("name", "meaning"), [("min", np.min), ("max", np.max)])
def test_extremes_of_many_values(schedule, kind, name, meaning):
    pick, update, start = getattr(ti, name), getattr(ti, f"atomic_{name}"), INF if name == "min" else -INF
    x, bins, rows = ti.field(kind, 1024), ti.field(kind, 4), ti.field(kind, 8)

    @ti.kernel
    def extremes() -> kind:
        best = ti.cast(start, kind)
        for i in x:
            update(best, x[i])
        for i in x:
            update(bins[i % 4], x[i])
        for i in rows:
            own = ti.cast(start, kind)
            for j in range(1024):
                own = pick(own, x[j] + i)
            rows[i] = own
        return best

    for odd, at in [(NAN, 0), (NAN, 517), (NAN, 1023), (INF, 5), (-INF, 700)]:
        data = (np.arange(1024) % 97).astype(kind.numpy)
        data[at] = odd
        x.from_numpy(data)
        bins.fill(start)
        np.testing.assert_equal([extremes(), ti.algorithms.reduce(x, name)], [meaning(data)] * 2)
        np.testing.assert_equal(bins.to_numpy(), meaning(data.reshape(-1, 4), 0))
        np.testing.assert_equal(rows.to_numpy(), meaning(data) + np.arange(8))
        np.testing.assert_equal(ti.algorithms.reduce(x), data.sum(dtype=np.float32))


def test_products_that_differ_only_in_sign_keep_their_nan():
    @ti.kernel
    def scalars(zero: ti.f32, u: ti.f32) -> ti.f32:
        return (1 / zero) * u + (-u) * (1 / zero)

    @ti.kernel
    def solved(t: ti.f32) -> ti.f32:
        return (ti.Matrix([[t, t], [t, t]]).inverse() @ ti.Vector([1, 1])).x

    assert np.isnan([scalars(0, 1), solved(1)]).all()


def test_the_angle_of_doubles_at_the_ends_of_their_range():
    need(ti.f64)

    @ti.kernel
    def angle(y: ti.f64, x: ti.f64) -> ti.f64:
        return ti.atan2(y, x)

    for y, x in [(1.7e308, 1e308), (-1e308, 1.7e308), (1e307, -1.7e308), (3e-308, 7e-308), (5e-324, 1e-323)]:
        assert angle(y, x) == pytest.approx(np.arctan2(y, x), rel=1e-14)
