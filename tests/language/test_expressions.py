"""Operators, promotion, literals and the order of evaluation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose


def test_promotion(ti):
    seen = {}

    @ti.kernel
    def probe(byte: ti.u8, short: ti.i16, word: ti.u32, long: ti.i64, half: ti.f16, double: ti.f64):
        ti.static(seen).update(
            bytes=(byte + byte).dtype,
            literal=(byte + 1).dtype,
            wider=(byte + short).dtype,
            unsigned=(word + 1).dtype,
            real=(long + half).dtype,
            quotient=(long / long).dtype,
            double=(double * 2.0).dtype,
            power=(half**2).dtype,
            shift=(byte << long).dtype,
            comparison=(byte < double).dtype,
            count=((byte > 0) + (short > 0)).dtype,
            root=ti.sqrt(long).dtype,
        )

    probe(1, 1, 1, 1, 1.0, 1.0)
    assert seen == dict(
        bytes=ti.u8, literal=ti.i32, wider=ti.i16, unsigned=ti.u32, real=ti.f16, quotient=ti.f32, double=ti.f64,
        power=ti.f16, shift=ti.u8, comparison=ti.u1, count=ti.i32, root=ti.f32,
    )  # fmt: skip


def test_default_types(ti, init_options):
    ti.init(default_fp=ti.f64, default_ip=ti.i64, **init_options)

    @ti.kernel
    def wide(a: int, b: float) -> tuple[int, float, ti.math.vec2]:
        big = 2**40
        return big + a, b / 3, ti.math.vec2(0.1)

    big, third, tenths = wide(2**35, 1.0)
    assert (big, third, tenths.to_list()) == (2**40 + 2**35, 1 / 3, [0.1, 0.1])


def test_literals_keep_their_digits_beside_wide_values(ti):
    @ti.kernel
    def scaled(x: ti.f64, n: ti.i64, h: ti.u32) -> tuple[ti.f64, ti.i64, ti.u32, ti.u64]:
        return x * 0.1, n + 2**40, h * 2654435761, ti.u64(2**64 - 1)

    assert scaled(3.0, 1, 3) == [3.0 * 0.1, 2**40 + 1, 3 * 2654435761 % 2**32, 2**64 - 1]


def test_a_variable_keeps_its_first_type(ti):
    @ti.kernel
    def truncated(x: ti.f32) -> tuple[ti.f32, ti.f32, ti.f32, ti.f32]:
        whole = int(x)
        whole = x
        halved: int = 5
        halved /= 2
        byte: ti.u8 = 300
        real: float = 1
        real /= 2
        return whole, halved, byte, real

    assert truncated(2.75) == [2, 2, 44, 0.5]


def test_and_or_give_an_operand(ti):
    @ti.kernel
    def logic(a: ti.i32, b: ti.i32) -> tuple[int, int, int, int, int]:
        return a and b, a or b, not a, 0 < a < b, (a and b) or 7

    for a, b in [(0, 0), (0, 5), (3, 0), (3, 5)]:
        assert logic(a, b) == [a and b, a or b, not a, 0 < a < b, (a and b) or 7]


def test_a_skipped_side_raises_no_debug_error(ti, init_options):
    ti.init(debug=True, **init_options)
    x = ti.field(ti.i32, 4)
    x.fill(9)

    @ti.kernel
    def guarded(i: ti.i32, d: ti.i32) -> tuple[int, int, int]:
        v = ti.Vector([1, 2, 3])
        return i < 4 and x[i], 12 // d if d != 0 else -1, v[i] if i < 3 else -1

    assert guarded(2, 4) == [9, 3, 3]
    assert guarded(50, 0) == [0, -1, -1]


def test_conditional_expressions_choose_between_compound_values(ti):
    x = ti.field(ti.f32, ())
    x[None] = 2.5

    @ti.kernel
    def choose(c: ti.i32) -> tuple[float, float, float, float]:
        a, b = (1, ti.Vector([2, 3])) if c else (0.5, ti.Vector([x[None], 0]))
        s = ti.Struct(k=c) if c else ti.Struct(k=7.5)
        return a, b.x, b.y, s.k

    assert choose(1) == [1, 2, 3, 1]
    assert choose(0) == [0.5, 2.5, 0, 7.5]


def test_a_constant_condition_does_not_decide_the_type(ti):
    calls = ti.field(ti.i32, ())

    @ti.func
    def counted(x):
        calls[None] += 1
        return x

    @ti.kernel
    def halves(x: ti.f32) -> ti.math.vec2:
        result = ti.math.vec2(0)
        for k in ti.static(range(2)):
            part = 1 if k == 0 else counted(x)
            part /= 2
            result[k] = part + ([5][k] if k == 0 else 0) + (0 if k == 1 else [5][k])
        return result

    assert halves(3).to_list() == [10.5, 1.5]
    assert calls[None] == 1


def test_operands_are_read_from_left_to_right(ti):
    @ti.func
    def bump(n: ti.template()):
        n += 1
        return 100

    @ti.func
    def first(a, b):
        return a

    @ti.kernel
    def order() -> tuple[int, int, int, int, int]:
        n = 1
        total = n + bump(n)
        least = ti.min(n, bump(n))
        argument = first(n, bump(n))
        listed = [n, bump(n)][0]
        return total, least, argument, listed, n + (n := 0)

    assert order() == [101, 2, 3, 4, 5]


def test_unpacking(ti):
    x = ti.field(ti.i32, 2)

    @ti.kernel
    def shuffle(a: ti.i32, b: ti.i32) -> ti.types.vector(6, ti.i32):
        x[0], x[1] = a, b
        x[0], x[1] = x[1], x[0]
        (p, q), r = ti.Vector([a, b]), 9
        p, q = q, p + q
        head, *tail = 1, 2, 3
        u = v = head + tail[1]
        v += 1
        return [p, q, r, len(tail), u, v]

    assert shuffle(3, 4).to_list() == [4, 7, 9, 2, 4, 5]
    assert x.to_numpy().tolist() == [4, 3]


def test_casts(ti):
    @ti.kernel
    def convert(x: ti.f32) -> tuple[int, int, int, ti.u32, int, int, int, bool]:
        return (
            int(x),
            ti.floor(x, int),
            ti.cast(x * 1000, ti.i8, saturate=True),
            ti.bit_cast(x, ti.u32),
            ti.round(x, ti.i32),
            round(x),
            ti.i32(x),
            bool(x),
        )

    assert convert(-2.5) == [-2, -3, -128, np.float32(-2.5).view(np.uint32), -3, -2, -2, True]


def test_frexp(ti):
    @ti.kernel
    def split(x: ti.f32, y: ti.f64) -> tuple[ti.f32, ti.i32, ti.f64, ti.i32]:
        return *ti.frexp(x), *ti.frexp(y)

    for x in (8.0, -0.375, 0.0, 2.0**100):
        assert split(x, x * 3) == [*np.frexp(x), *np.frexp(x * 3)]


def test_numpy_constants_stay_32_bit(ti):
    weights, moves, scale = np.array([0.25, 0.5, 0.125]), np.array([[0, 1], [2, 3], [4, 5]]), np.float64(2)

    @ti.kernel
    def look_up(k: ti.i32) -> tuple[float, float, int, int, float]:
        scaled = scale * k
        ti.static_assert(scaled.dtype == ti.f32 and (np.int64(1) + k).dtype == ti.i32)
        return scaled, weights[k], moves[k, 1], moves[k][0], (weights * ti.Vector([k, k, k])).sum()

    assert look_up(2) == [4, 0.125, 5, 4, 1.75]


def test_python_helpers_and_objects_hold_run_time_values(ti):
    class Ray:
        def __init__(self, origin, direction):
            self.origin, self.direction, self.bounces = origin, direction, 0

        def at(self, t):
            return self.origin + t * self.direction

    def polynomial(x, *coefficients):
        return sum(c * x**k for k, c in enumerate(coefficients))

    @ti.kernel
    def use(x: ti.f32) -> tuple[float, float, float, float, int]:
        start = ti.Vector([x, 0])
        ray = Ray(start, ti.Vector([1.0, 2.0]))
        start.x = 100
        table = {"total": 0.0, "terms": []}
        table["terms"].append(x)
        ti.loop_config(serialize=True)
        for _ in range(3):
            ray.origin = ray.at(1)
            ray.bounces += 1
            table["total"] += table["terms"][0]
        return ray.origin.x, start.x, table["total"], polynomial(x, 1, 2, 3), ray.bounces

    assert use(2) == [5, 100, 6, 17, 3]


def test_python_helpers_read_numbers_at_once(ti):
    x = ti.field(ti.i32, 2)

    def swap(v, s):
        v[0], v[1] = v[1], v[0]
        s.a, s.b = s.b, s.a
        x[0], x[1] = x[1], x[0]

    @ti.kernel
    def run() -> tuple:
        v, s = ti.Vector([1, 2]), ti.Struct(a=3, b=4)
        x[0], x[1] = 5, 6
        swap(v, s)
        return *v, s.a, s.b, x[0], x[1]

    assert run() == [2, 1, 4, 3, 6, 5]


def test_comprehensions(ti):
    @ti.kernel
    def build(a: ti.i32) -> tuple[ti.types.matrix(2, 3, int), int, int]:
        squares = {k: k * k * a for k in range(4) if k % 2}
        return (
            ti.Matrix([[a * i + j for j in range(3)] for i in range(2)]),
            squares[3],
            sum(x for x in ti.Vector([a, 1])),
        )

    matrix, square, total = build(10)
    assert (matrix.to_list(), square, total) == ([[0, 1, 2], [10, 11, 12]], 90, 11)


@pytest.mark.parametrize("name", ["f16", "f32", "f64", "i8", "u32", "i64"])
def test_random_numbers_fill_their_range(ti, name):
    dtype = getattr(ti, name)
    x = ti.field(dtype, 4096)

    @ti.kernel
    def draw():
        for i in x:
            x[i] = ti.random(dtype)

    draw()
    drawn = x.to_numpy()
    low, high = (0, 1) if name[0] == "f" else (np.iinfo(drawn.dtype).min, np.iinfo(drawn.dtype).max + 1)
    unit = (drawn.astype(float) - low) / (high - low)
    assert unit.min() >= 0 and unit.max() < 1
    assert_allclose(np.histogram(unit, 4, (0, 1))[0], 1024, rtol=0.15)


def test_atomics_give_the_old_value(ti):
    x = ti.field(ti.i32, ())

    @ti.kernel
    def chain() -> ti.types.vector(10, int):
        x[None] = 12
        local = 5
        return [
            ti.atomic_add(x[None], 2), ti.atomic_sub(x[None], 4), ti.atomic_mul(x[None], 3), ti.atomic_min(x[None], 7),
            ti.atomic_max(x[None], 9), ti.atomic_or(x[None], 6), ti.atomic_and(x[None], 12), ti.atomic_xor(x[None], 5),
            ti.atomic_max(local, 8), local,
        ]  # fmt: skip

    assert chain().to_list() == [12, 14, 10, 30, 7, 9, 15, 12, 5, 8]
    assert x[None] == 9


def test_print(ti, capfd):
    @ti.kernel
    def show(n: ti.i32, x: ti.f32):
        v = ti.Vector([n, 2])
        print(n, x, v, ti.Matrix([[x], [1]]), n > 0, (1, 2.5), ti.Struct(a=n))
        print(f"{x:.2f}|{n:4d}|{v:.3d}|{n=}", "{1} {0:.1e} {k}".format(x, n, k="é"), "%d%%" % n, sep=";", end="!\n")  # noqa: UP031

    show(7, 1.5)
    ti.sync()
    assert capfd.readouterr().out.splitlines()[-2:] == [
        "7 1.500000 [7, 2] [[1.500000], [1.000000]] 1 [1, 2.500000] {'a': 7}",
        "1.50|   7|[007, 002]|n=7;7 1.5e+00 é;7%!",
    ]
