"""`check_nan=True`: the first operation that makes a NaN raises, with its line, iteration and operands."""

import math

import numpy as np
import pytest

import glisk
from tests.cli.command import glisk as run
from tests.cli.command import write

INF, NAN = math.inf, math.nan


@pytest.fixture
def ti(ti, init_options):
    ti.init(check_nan=True, **init_options)
    return ti


def floats(*values):
    return np.array(values, np.float32)


def said(call, *arguments):
    """The first line of the error without its place, and the line of source."""
    with pytest.raises(FloatingPointError) as caught:
        call(*arguments)
    assert isinstance(caught.value, glisk.KernelAssertionError) and caught.value.position.file == __file__
    return caught.value.message.removeprefix("this makes a NaN: "), caught.value.position.text.strip()


OPERATIONS = {
    "inf + -inf": (lambda a, b: a + b, INF, -INF),
    "inf - inf": (lambda a, b: a - b, INF, INF),
    "0.0 * inf": (lambda a, b: a * b, 0, INF),
    "inf * 0.0": (lambda a, b: a * 0.0, INF, 0),
    "0.0 / 0.0": (lambda a, b: a / a, 0, 0),
    "inf / inf": (lambda a, b: a / b, INF, INF),
    "2.5 % 0.0": (lambda a, b: a % b, 2.5, 0),
    "-2.0 ** 0.25": (lambda a, b: a**b, -2, 0.25),
    "sqrt(-4.0)": (lambda a, b: glisk.sqrt(a), -4, 0),
    "rsqrt(-4.0)": (lambda a, b: glisk.rsqrt(a), -4, 0),
    "log(-1e-20)": (lambda a, b: glisk.log(a), -1.00000001e-20, 0),
    "acos(1.0000001)": (lambda a, b: glisk.acos(a), 1.0000001, 0),
    "sin(inf)": (lambda a, b: glisk.sin(a), INF, 0),
    "dot([inf, 1.0], [0.0, 1.0])": (lambda a, b: glisk.Vector([a, 1]).dot(glisk.Vector([b, 1])), INF, 0),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_makes_a_nan_or_passes_one_on(ti, name):
    operate, a, b = OPERATIONS[name]

    @ti.kernel
    def apply(a: ti.types.ndarray(), b: ti.types.ndarray()):
        for i in a:
            a[i] = operate(a[i], b[i])

    message, line = said(apply, floats(1, NAN, a), floats(1, 1, b))
    assert message.replace("9.9999997e-21", "1e-20") == f"{name}, in iteration i = 2 of `apply`"
    assert line == "a[i] = operate(a[i], b[i])"
    given = floats(1, NAN)
    apply(given, floats(1, b))
    assert np.isnan(given).tolist() == [False, True]


def test_the_first_is_the_one_that_running_in_order_would_meet(ti):
    grid = ti.field(float, (300, 200), offset=(-100, 0))

    @ti.kernel
    def step():
        for i, j in grid:
            if j == 7:
                continue
            root = ti.sqrt(grid[i, j])
            if j == 9:
                continue
            for k in range(9, 0, -3):
                root += ti.log(grid[i, j] + k - 6.5)
            grid[i, j] = root
        for i in range(4):
            grid[i, 0] = ti.asin(grid[i, 0] + 5)

    values = np.full(grid.shape, 4, np.float32)
    values[150:], values[0, 7], values[120, 9], values[120, 8] = -1, -1, -2, 1
    grid.from_numpy(values)
    assert said(step) == (
        "log(-2.5), in iteration (i, j) = (20, 8), k = 3 of `step`",
        "root += ti.log(grid[i, j] + k - 6.5)",
    )
    assert not np.isnan(grid.to_numpy()).any()
    values[120, 8] = 4
    grid.from_numpy(values)
    assert said(step)[0] == "sqrt(-2.0), in iteration (i, j) = (20, 9) of `step`"
    grid.fill(4)
    assert said(step)[0].startswith("asin(") and "iteration i = 0 " in said(step)[0]


def test_a_bad_index_or_an_endless_loop_that_follows_does_not_hide_it(ti):
    cells = ti.field(float, (4, 4))

    @ti.kernel
    def scatter(x: float):
        for cell in ti.grouped(cells):
            root = ti.sqrt(x - cell.sum())
            while not root < 1:
                root /= 2
            assert root >= 0
            cells[cell + (0 if root >= 0 else 9)] += 1

    assert said(scatter, 4.5)[0] == "sqrt(-0.5), in iteration cell = (2, 3) of `scatter`"
    scatter(6)


def test_serial_code_and_locals_that_the_compiler_knows(ti):
    @ti.kernel
    def ratio(n: int) -> float:
        zero = 0.0
        if n > 0:
            for k in range(n):
                zero += (k - 2) / (k - 2) - 1
        return zero / zero

    @ti.kernel
    def certain() -> float:
        v = ti.Vector([0.0, 0.0])
        return v.normalized().x

    assert said(certain)[0] == "[0.0, 0.0] / 0.0, in `certain`"
    assert said(ratio, 5)[0] == "0.0 / 0.0, in iteration k = 2 of `ratio`"
    assert said(ratio, 0) == ("0.0 / 0.0, in `ratio`", "return zero / zero")


def test_a_branch_that_is_not_taken_makes_nothing(ti):
    @ti.kernel
    def careful(x: ti.types.ndarray()):
        for i in x:
            if x[i] >= 0 and ti.sqrt(x[i]) > 1:
                x[i] = ti.math.nan
            else:
                x[i] = x[i] / x[i] if x[i] != 0 else 1 / x[i]

    x = floats(-3, 0, 9)
    careful(x)
    np.testing.assert_array_equal(x, [1, INF, NAN])


def test_nor_does_the_side_of_a_choice_that_is_dropped(ti):
    @ti.func
    def root(x):
        return ti.sqrt(x)

    @ti.kernel
    def choose(x: float, v: ti.math.vec2, bound: float) -> float:
        a = 2 * ti.sqrt(x) + 1 if x > bound else ti.log(-x) if x < 0 else 0
        b = x > 0 and ti.sqrt(x) > 1 or x < 0 or ti.log(x) > 0
        c = root(x) if x > 0 else 0
        d = (v / x).normalized().x if x > 0 and v.x != 0 else 0
        e = 1 if 0 < x < ti.sqrt(x) else 0
        return a + b + c + d + e + ti.select(v > bound, ti.sqrt(v), 0).sum()

    assert choose(-1, ti.math.vec2(0, -4), 0) == 1
    assert choose(4, ti.math.vec2(0, 9), 0) == 5 + 1 + 2 + 3
    assert said(choose, -1, ti.math.vec2(0, 0), -2)[0] == "sqrt(-1.0), in `choose`"
    assert said(choose, 1, ti.math.vec2(-3, -1), -2)[0] == "sqrt([-3.0, -1.0]), in `choose`"


def test_functions_report_their_own_line_and_the_library_its_callers(ti):
    matrices = ti.Matrix.field(3, 3, float, 2)

    @ti.func
    def long(x):
        for _ in ti.static(range(60)):
            x = 0.5 * x + x * 0.5
        return ti.sqrt(x), x

    @ti.kernel
    def use(x: float, y: float) -> float:
        total = 0.0
        for _ in range(1):
            total += long(x)[0] + ti.svd(matrices[0])[1].trace()
        for _ in range(1):
            total += long(1.0 + y)[0] + ti.Vector([y, 0]).normalized().x
            total += ti.svd(matrices[1])[1].trace()
        return total

    assert use(4, 3) == pytest.approx(5)
    assert said(use, -4, 3) == ("sqrt(-4.0), in iteration _ = 0 of `use`", "return ti.sqrt(x), x")
    message, line = said(use, 4, 0)
    assert message.startswith("[0.0, 0.0] / 0.0, ") and "normalized" in line
    matrices[1][0, 0] = INF
    message, line = said(use, 4, 3)
    assert "([[inf, 0.0, 0.0], " in message and line == "total += ti.svd(matrices[1])[1].trace()"


def test_a_nan_in_one_component_does_not_excuse_another(ti):
    @ti.kernel
    def root(v: ti.math.vec2) -> ti.math.vec2:
        return ti.sqrt(v)

    assert root(ti.math.vec2(NAN, 4))[1] == 2
    assert said(root, ti.math.vec2(NAN, -4))[0] == "sqrt([nan, -4.0]), in `root`"


@pytest.mark.parametrize("target", ["local", "field", "scatter"])
def test_atomics(ti, target):
    totals = ti.field(float, 2)

    @ti.kernel
    def add(x: ti.types.ndarray(), start: float):
        local = totals[0] = start
        for i in x:
            if ti.static(target == "local"):
                local += x[i]
            else:
                totals[0 if ti.static(target == "field") else i // 100] += x[i]
        totals[1] = local

    add(floats(1, INF, INF), 0)
    add(floats(INF, -INF), NAN)
    assert said(add, floats(1, -INF, 2), INF)[0] == "inf + -inf, in iteration i = 1 of `add`"
    message, line = said(add, floats(1, INF, 2, -INF), 0)
    assert message.startswith(("inf + -inf", "-inf + inf")) and line.endswith("+= x[i]")


def test_sums_keep_their_subtotals_and_random_numbers_stay_the_same(ti, init_options):
    def outcome(check_nan):
        ti.init(check_nan=check_nan, **init_options)
        noise = ti.field(float, 8)

        @ti.kernel
        def count(one: float) -> float:
            total = 0.0
            for _ in range(2**24 + 2**20):
                total += one * one
            for i in noise:
                noise[i] = ti.random() * one
            return total

        return count(1), noise.to_numpy().tolist()

    assert outcome(True) == outcome(False)
    assert outcome(True)[0] == 2**24 + 2**20


def test_a_program_stops_at_the_call_that_makes_one(ti):
    x, calls = ti.field(float, ()), ti.field(int, ())

    @ti.kernel
    def earlier():
        calls[None] += 1
        x[None] += 0 * ti.log(5.5 - calls[None])

    @ti.kernel
    def later() -> float:
        return ti.sqrt(4.5 - calls[None])

    @ti.program
    def steps():
        total = 0.0
        while total < 100:
            earlier()
            total += later()

    for _ in range(3):
        calls[None] = 0
        assert said(steps)[0] == "sqrt(-0.5), in `later`"
        assert calls[None] == 5


def test_it_is_off_by_default_and_bad_reads_still_only_warn(ti, init_options):
    @ti.kernel
    def root(x: ti.types.ndarray(), i: int) -> float:
        return ti.sqrt(x[i])

    with pytest.warns(ti.OutOfBoundsWarning):
        assert root(floats(1), 1) == 0
    ti.init(**init_options)
    assert math.isnan(root(floats(-1), 0))
    assert "is_nan" not in "".join(root.shaders(floats(-1), 0, target="ir"))


@pytest.mark.parametrize("init", ["ti.init(check_nan=False)", ""])
def test_the_command_line(tmp_path, init):
    source = f"""
        import taichi as ti
        {init}
        x = ti.field(float, 8)
        @ti.kernel
        def fill():
            for i in x:
                x[i] = ti.sqrt(2.0 - i)
        fill()
        print("went on")
    """
    done = run(tmp_path, "run", "--check-nan", write(tmp_path, source), status=1)
    assert "program.py:7: this makes a NaN: sqrt(-1.0), in iteration i = 3 of `fill`" in done.stderr
    assert "went on" not in done.stdout
