"""Indices under the default settings: a bad one touches nothing, and is heard of."""

import os
import subprocess
import sys
import textwrap
import warnings

import numpy as np
import pytest

from glisk.runtime import stream


@pytest.fixture(autouse=True)
def unexpected_warnings_fail():
    with warnings.catch_warnings(action="error"):
        yield


@pytest.mark.parametrize("finish", ["sync", "read", "element", "result"])
def test_a_bad_write_is_dropped_and_raises_once(ti, finish):
    grid, other = ti.field(ti.i32, (4, 4)), ti.field(ti.i32, 1)

    @ti.kernel
    def put(j: int):
        for i in range(2):
            grid[i, i * j] = 9

    @ti.kernel
    def answer() -> int:
        return 1

    with pytest.raises(IndexError) as caught:
        put(4)
        {"sync": ti.sync, "read": grid.to_numpy, "element": lambda: other[0], "result": answer}[finish]()
    assert isinstance(caught.value, ti.KernelAssertionError)
    for part in ("test_bounds.py", "grid[i, i * j] = 9", "index (1, 4)", "shape (4, 4)"):
        assert part in str(caught.value)
    assert grid.to_numpy().ravel().tolist() == [9] + [0] * 15


def test_a_call_does_not_wait_for_its_checks(ti):
    class Reads(stream.Consumer):
        count = 0

        def on_command(self, command):
            self.count += isinstance(command, stream.Read)

    x, where = ti.field(ti.i32, 4), ti.field(ti.i32, 4)
    where.fill(7)

    @ti.kernel
    def scatter():
        for i in x:
            assert where[i] > 0
            x[where[i]] = 1

    with stream.followed_by(reads := Reads()):
        scatter()
        assert reads.count == 0
        with pytest.raises(IndexError):
            x.to_numpy()
        assert reads.count == 1


@pytest.mark.parametrize("element", [(), (2,), (3,), (9,), (2, 2)])
@pytest.mark.parametrize("layout", ["AOS", "SOA"])
def test_a_bad_read_gives_zero_and_warns_once(ti, element, layout):
    dtype = [ti.f32, ti.types.vector, ti.types.matrix][len(element)]
    dtype = dtype(*element, ti.f32) if element else dtype
    source, out = ti.field(dtype, (3, 4), offset=(-1, 0), layout=ti.Layout[layout]), ti.field(dtype, (5, 6))
    data = np.arange(1, 1 + 12 * np.prod(element, dtype=int)).reshape(3, 4, *element)
    source.fill(1)
    source.from_numpy(data)

    @ti.kernel
    def pad():
        for i, j in out:
            out[i, j] = source[i - 2, j - 1]

    with pytest.warns(ti.OutOfBoundsWarning, match="`source`") as caught:
        pad()
        ti.sync()
    assert [(each.filename, each.lineno) for each in caught] == [
        (__file__, pad.__wrapped__.__code__.co_firstlineno + 3)
    ]
    pad()
    assert (out.to_numpy() == np.pad(data, [(1, 1), (1, 1)] + [(0, 0)] * len(element))).all()


def test_what_was_dropped_is_not_read_back(ti):
    x, where, out = ti.field(ti.i32, 4), ti.field(ti.i32, 1), ti.field(ti.i32, 3)
    where[0] = 4

    @ti.kernel
    def run():
        k = where[0]
        x[k] = 5
        out[0] = x[k]
        for _ in range(3):
            x[k] += 1
            out[1] += x[k]
        out[2] = ti.atomic_add(x[k], 1) + 1

    with pytest.raises(IndexError), pytest.warns(ti.OutOfBoundsWarning):
        run()
        ti.sync()
    assert (out.to_numpy().tolist(), x.to_numpy().tolist()) == ([0, 0, 1], [0] * 4)


def test_a_stencil_keeps_its_good_writes_and_names_a_bad_one(ti):
    grid, base = ti.field(ti.i32, (4, 5)), ti.Vector.field(2, ti.i32, 1)
    base[0] = 1, 3

    @ti.kernel
    def scatter():
        for p in base:
            for offset in ti.static(ti.grouped(ti.ndrange(3, 3))):
                grid[base[p] + offset] += 1

    with pytest.raises(IndexError, match=r"index \([123], 5\)"):
        scatter()
        ti.sync()
    expected = np.zeros((4, 5))
    expected[1:, 3:] = 1
    assert (grid.to_numpy() == expected).all()


def test_the_host_checks_each_call_against_what_was_assumed(ti):
    @ti.kernel
    def spread(x: ti.types.ndarray(), n: int):
        for i in range(n - 1):
            x[2 * i + 1] = i + 1

    long, short = ti.ndarray(ti.i32, 8), ti.ndarray(ti.i32, 3)
    assert "report" not in spread.shaders(long, 5, target="ir")[0]
    for array, n in ((long, 5), (long, 4), (long, 6), (long, 2), (short, 2), (short, 3), (long, -(2**31) + 1)):
        array.fill(0)
        expected = np.zeros(array.shape, int)
        written = expected[1::2][: max(n - 1, 0)]
        written[:] = np.arange(1, len(written) + 1)
        try:
            spread(array, n)
            ti.sync()
        except IndexError:
            assert len(written) < n - 1
        else:
            assert len(written) >= n - 1
        assert (array.to_numpy() == expected).all()


def test_proved_indices_cost_nothing(ti, init_options):
    def shader(**options):
        ti.init(**init_options, **options)
        a, b, n = ti.field(ti.f32, (9, 9)), ti.field(ti.f32, (9, 9)), 9

        @ti.kernel
        def blur():
            for i, j in a:
                cell = ti.math.clamp(int(ti.Vector([a[i, j], 1.5])), 0, n - 1)
                if i != 0 and j < n - 1:
                    b[i, j] = a[i - 1, j + 1] + a[(i + 1) % n, max(j - 1, 0)] + a[cell] + a[i // 2, n - 1 - j]

        return blur.shaders()

    assert shader() == shader(check_out_of_bound=False)


def test_numpy_arguments_keep_the_good_writes(ti):
    @ti.kernel
    def shift(x: ti.types.ndarray(), y: ti.types.ndarray(ti.types.vector(9, ti.i32))):
        for i in x:
            x[i + 1] = 7 + y[i][8]

    x = np.zeros(3, np.int32)
    with pytest.raises(IndexError, match=r"index \(3,\).*shape \(3,\)"), pytest.warns(ti.OutOfBoundsWarning):
        shift(x, np.zeros((0, 9), np.int32))
    assert x.tolist() == [0, 7, 7]


def test_an_overrun_stays_out_of_pooled_fields(ti):
    fields = [ti.field(ti.i32, 64) for _ in range(40)]

    @ti.kernel
    def run():
        for i in range(64):
            for each in ti.static(fields):
                each[i] += 1
            if i == 63:
                fields[0][i + 1] = 9

    with pytest.raises(IndexError):
        run()
        ti.sync()
    assert all((each.to_numpy() == 1).all() for each in fields)


def test_components_are_checked_in_locals_arrays_and_large_functions(ti):
    cells, out = ti.Vector.field(2, ti.i32, 2), ti.Vector.field(3, ti.f32, ())

    @ti.func
    def pick(v, k):
        total = 0.0
        for term in ti.static(range(80)):
            total = total * 0.5 + v[0] * term
        return v[k] + ti.min(total, 0.0)

    @ti.kernel
    def run(k: int):
        local = ti.Vector([1.0, 2.0])
        local[k] = 5.0
        cells[0][k] = 3
        out[None] = pick(local, k), pick(local, k - 1), local.sum()

    with pytest.raises(IndexError, match=r"component \(2,\)"), pytest.warns(ti.OutOfBoundsWarning):
        run(2)
        ti.sync()
    assert out[None].to_list() == [0, 2, 3] and not cells.to_numpy().any()


@pytest.mark.parametrize("index", [-1, 5])
def test_a_constant_index_fails_to_compile_only_if_it_is_sure_to_be_reached(ti, index):
    a = ti.field(ti.i32, (2, 5))

    @ti.kernel
    def always():
        for i in range(2):
            a[i, index] = 1

    @ti.kernel
    def sometimes(n: int):
        for i in range(n):
            a[i, index] = 1
        for i in range(2):
            if a[i, 0] == 0:
                continue
            a[i, index] = 1

    with pytest.raises(ti.KernelIndexError, match=rf"index \(i, {index}\)"):
        always()
    sometimes(0)
    assert not a.to_numpy().any()


def test_integer_division_by_zero_raises(ti):
    @ti.kernel
    def divide(a: int, b: int) -> int:
        return a // b if a else a % (b + 1)

    assert [divide(7, 2), divide(7, -2), divide(0, 0)] == [7 // 2, 7 // -2, 0]
    with pytest.raises(ZeroDivisionError, match="test_bounds.py"):
        divide(7, 0)


@pytest.mark.parametrize("bounds", [(0, 65536, 65536), (0, 65536, 65537), (-(2**31), 2**31 - 1, 1), (0, 2**30, 2)])
def test_a_count_from_memory_that_overflows_raises(ti, bounds):
    limits, hits = ti.Vector.field(3, ti.i32, ()), ti.field(ti.i32, ())

    @ti.kernel
    def count():
        for _i, _j in ti.ndrange((limits[None][0], limits[None][1]), limits[None][2]):
            hits[None] += 1

    limits[None] = bounds
    with pytest.raises(ti.KernelRuntimeError, match="iterations"):
        count()
        ti.sync()
    for limits[None] in ((2**31 - 1, -(2**31), 1), (-1, 2, 5)):
        count()
    assert hits[None] == 15


def test_the_checks_can_be_turned_off_or_made_strict(ti, init_options):
    def read(k, **options):
        ti.init(**init_options, **options)
        x = ti.field(ti.i32, (2, 2))
        x.fill(7)

        @ti.kernel
        def get(k: int) -> int:
            return x[0, k]

        return get(k)

    assert read(2, check_out_of_bound=False) == 7
    with pytest.raises(IndexError):
        read(2, check_out_of_bound=True)


def test_an_error_that_nothing_waited_for_fails_the_program(tmp_path):
    source = """
        import glisk as ti
        notes = open("notes.txt", "w")
        notes.write("kept")
        x = ti.field(ti.i32, 4)
        @ti.kernel
        def overrun():
            for i in x:
                x[i + 1] = 1
        overrun()
        print("reached the end")
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(source))
    done = subprocess.run([sys.executable, "program.py"], cwd=tmp_path, capture_output=True, text=True, env=os.environ)
    assert (done.returncode, done.stdout) == (1, "reached the end\n")
    assert "program.py:9: index (4,) is out of bounds for `x`, of shape (4,)" in done.stderr
    assert (tmp_path / "notes.txt").read_text() == "kept"


def test_an_error_is_shown_by_init_and_raised_by_a_frame(ti, init_options, capsys):
    @ti.kernel
    def overrun(x: ti.template()):
        for i in x:
            x[i + 1] = 1

    overrun(ti.field(ti.i32, 4))
    ti.init(**init_options)
    assert "index (4,) is out of bounds" in capsys.readouterr().err
    gui = ti.GUI("bounds", 16, show_gui=False)
    overrun(ti.field(ti.i32, 4))
    with pytest.raises(IndexError):
        gui.show()
