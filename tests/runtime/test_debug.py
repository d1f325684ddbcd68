"""What kernels report to the host: failed checks, prints, and loops that the driver cut short."""

import numpy as np
import pytest


@pytest.fixture
def ti(ti, init_options):
    ti.init(debug=True, **init_options)
    return ti


def test_a_bad_index_is_skipped_and_reported(ti):
    grid = ti.field(ti.i32, (3, 4), offset=(-1, 0))

    @ti.kernel
    def poke(i: ti.i32, j: ti.i32, line: ti.types.ndarray()) -> ti.i32:
        grid[i, j] += 1
        return line[j]

    with pytest.raises(ti.TaichiAssertionError) as caught:
        poke(0, 4, np.zeros(5, np.int32))
    for part in ("test_debug.py", "grid[i, j] += 1", "index (0, 4)", "shape (3, 4)", "offset (-1, 0)"):
        assert part in str(caught.value)
    assert not grid.to_numpy().any()
    with pytest.raises(AssertionError, match=r"index \(-2, 0\)"):
        poke(-2, 0, np.zeros(5, np.int32))
    with pytest.raises(AssertionError, match=r"index \(3,\) is out of bounds for `line`, of shape \(2,\)"):
        poke(-1, 3, np.zeros(2, np.int32))
    assert poke(1, 3, np.arange(4, dtype=np.int32)) == 3


def test_components_divisors_and_assertions(ti):
    cells = ti.Matrix.field(2, 3, ti.i32, 2)

    @ti.kernel
    def risky(a: ti.i32, b: ti.i32, c: ti.i32, d: ti.i32, e: ti.i32, f: ti.i32) -> ti.i32:
        local = ti.Vector([1, 2, 3])
        local[a] = 5
        cells[0][0, b] = 1
        assert f < 2, f"f is {f}"
        return (local * 2)[c] + 7 // d + 2**e

    good = [0, 2, 1, 2, 3, 0]
    for place, value, message in [
        (0, 3, r"component \(3,\).*shape \(3,\)"),
        (1, 3, r"component \(0, 3\).*shape \(2, 3\)"),
        (2, -1, r"component \(-1,\)"),
        (3, 0, "division by zero"),
        (4, -2, "negative power"),
        (5, 9, "f is 9"),
    ]:
        with pytest.raises(ti.TaichiAssertionError, match=message):
            risky(*good[:place], value, *good[place + 1 :])
        assert risky(*good) == 4 + 3 + 8
    assert cells.to_numpy().sum() == 1


def test_of_many_failing_threads_one_is_reported_whole(ti):
    x = ti.field(ti.i32, (8, 8))

    @ti.kernel
    def diagonal():
        for i in range(5000):
            x[i, i] = 1

    with pytest.raises(AssertionError, match=r"index \((\d+), \1\)"):
        diagonal()
    assert (x.to_numpy() == np.eye(8)).all()


def test_checks_cost_nothing_when_off(ti, init_options):
    @ti.kernel
    def divide(x: ti.types.ndarray(), k: ti.i32):
        for i in x:
            x[i] //= k

    arguments = ti.types.ndarray(ti.i32, 1), 1
    assert "log" in divide.shaders(*arguments)[0]
    ti.init(check_out_of_bound=False, **init_options)
    assert "log" not in divide.shaders(*arguments)[0]


def test_prints_carry_every_type_and_come_once(ti, capsys):
    @ti.kernel
    def show(a: ti.i8, b: ti.u64, c: ti.f64, d: ti.f16):
        print(a, b, c, d, ti.Vector([a, 2]), f"{c:.2e}")
        for i in range(100):
            print(i)

    for _ in range(2):
        show(-3, 2**64 - 1, 0.1, 1.5)
        first, *rest = capsys.readouterr().out.splitlines()
        assert first == f"-3 {2**64 - 1} 0.100000000000 1.500000 [-3, 2] 1.00e-01"
        assert sorted(map(int, rest)) == list(range(100))


def test_printing_too_much_says_so(ti, capsys, monkeypatch):
    for module in ("glisk.transpiler.lower.reports", "glisk.runtime.logs"):
        monkeypatch.setattr(f"{module}.PRINT_WORDS", 100)

    @ti.kernel
    def flood(n: ti.i32):
        for i in range(n):
            print(i, i)

    flood(1000)
    printed = capsys.readouterr()
    assert "printed too much" in printed.err
    assert [len(set(line.split())) for line in printed.out.splitlines()] == [1] * 33  # three words each
    flood(1)
    assert capsys.readouterr() == ("0 0\n", "")


def test_long_loops_give_the_right_value_or_name_the_cure(ti, init_options):
    ti.init(**init_options)
    out = ti.field(ti.u32, 3)

    @ti.kernel
    def churn(n: ti.i32):
        for i in out:
            state = ti.u32(1)
            for _ in range(n):
                state = state * 3 + 1
            out[i] = state

    for n in (60_000, 100_000, 10):
        if 0 < ti.device_info().capabilities.loop_limit < n:
            with pytest.raises(ti.DeviceError, match="(?s)65,535 iterations.*current Mesa"):
                churn(n)
        else:
            churn(n)
            assert out[2] == (3 ** (n + 1) - 1) // 2 % 2**32
