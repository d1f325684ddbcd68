"""Loops longer than old Mesa allows a thread, and loops that the program asks to run in order."""

import numpy as np
import pytest

from glisk.runtime.devices import open_device
from glisk.transpiler import ir

LONG = 200_000


@pytest.fixture
def limit(ti):
    if not (found := ti.device_info().capabilities.loop_limit):
        pytest.skip("this driver does not limit loops")
    return found


@pytest.fixture
def wide(ti):
    if not ti.device_info().capabilities.float64:
        pytest.skip("this device has no f64")


def test_a_serial_loop_of_narrow_stores_writes_every_pixel(ti):
    image = ti.field(ti.u8, (400, 300))

    @ti.kernel
    def paint():
        ti.loop_config(serialize=True)
        for i, j in ti.ndrange(400, 300):
            image[i, j] = ti.u8(i + j)

    paint()
    assert np.array_equal(image.to_numpy(), np.add.outer(np.arange(400), np.arange(300)).astype(np.uint8))


def test_serial_code_keeps_its_place_in_any_nest_of_loops(ti):
    def walk(n: ti.i32, stop: ti.i32) -> ti.i32:
        total, rounds = 1, 0
        while rounds < 3:
            rounds += 1
            base = total % 7
            for i in range(n, 0, -3):
                if i % 5 == 0:
                    continue
                if i % 20_001 == base:
                    j = 0
                    while True:
                        j += 1
                        total = (total * 3 + j + base) % 10_007
                        if j > stop:
                            break
                elif i == 1001:
                    for j in range(stop):
                        for k in range(j % 3):
                            total = (total + k + i) % 10_007
                total = (total * 5 + i) % 10_007
            if rounds == 2:
                continue
            total += base
        return total

    kernel = ti.kernel(walk)
    for arguments in (LONG, 40_000), (1001, 100_000), (0, 0), (10, 3):
        assert kernel(*arguments) == walk(*arguments)


def test_serial_code_keeps_variables_of_every_kind(ti):
    out = ti.Vector.field(200, ti.i32, ())

    @ti.func
    def count_to(n):
        reached = 0
        while reached < n:
            reached += 1
        return reached, reached % 2

    @ti.kernel
    def run(n: ti.i32) -> ti.f32:
        bins, pair, odd, byte = ti.Vector.zero(ti.i32, 200), ti.Vector([0.0, 0.0]), False, ti.u8(0)
        ti.loop_config(serialize=True)
        for i in range(n):
            bins[i % 200] += 1
            pair += ti.Vector([1.0, 2.0])
            odd = not odd
            byte += ti.u8(1)
        out[None] = bins
        reached, parity = count_to(n)
        return pair.sum() + odd + byte + reached + parity

    n = LONG + 1
    assert run(n) == 3 * n + 1 + n % 256 + n + 1
    assert out.to_numpy().tolist() == np.bincount(np.arange(n) % 200).tolist()


def test_a_long_serial_loop_prints_once_and_may_use_many_arrays(ti, capsys):
    fields = [ti.field(ti.i32, 4) for _ in range(20)]

    @ti.kernel
    def run(n: ti.i32):
        print("start")
        ti.loop_config(serialize=True)
        for i in range(n):
            for field in ti.static(fields):
                field[i % 4] += 1
            if i % 50_000 == 0:
                print(i)

    run(100_000)
    assert capsys.readouterr().out.split() == ["start", "0", "50000"]
    assert all(field.to_numpy().tolist() == [25_000] * 4 for field in fields)


@pytest.mark.usefixtures("wide")
@pytest.mark.parametrize("name", ["f64", "i64"])
def test_a_wide_scatter_of_a_million_elements(ti, name):
    n, dtype = 1_000_000, getattr(ti, name)
    sums, lows, highs = (ti.field(dtype, 64) for _ in range(3))
    tickets, total = ti.field(ti.i32, n), ti.field(dtype, ())

    @ti.kernel
    def scatter(inner: ti.i32):
        for i in tickets:
            tickets[i] = ti.i32(ti.atomic_add(sums[i % 64], 1))
            total[None] += 1
            for j in range(inner):
                ti.atomic_min(lows[(i + j) % 64], -i)
                ti.atomic_max(highs[(i + j) % 64], i)

    scatter(2)
    items = np.arange(n)
    most = np.zeros(64, int)
    np.maximum.at(most, np.concatenate([items % 64, (items + 1) % 64]), np.tile(items, 2))
    assert sums.to_numpy().tolist() == [n // 64] * 64 and total[None] == n
    assert highs.to_numpy().tolist() == most.tolist() == (-lows.to_numpy()).tolist()
    assert (np.sort(tickets.to_numpy().reshape(-1, 64), axis=0).T == np.arange(n // 64)).all()


def test_a_local_vector_cleared_in_a_loop(ti):
    out, shift = ti.field(ti.i32, 8), ti.field(ti.i32, 8)

    @ti.kernel
    def count():
        for i in out:
            total = 0
            for t in range(5000):
                bins = ti.Vector.zero(ti.i32, 128)
                bins[(shift[i] + t) % 128] += 1
                total += bins[t % 128]
            out[i] = total

    count()
    assert out.to_numpy().tolist() == [5000] * 8


def test_threads_that_are_sure_to_pass_the_limit_still_finish(ti):
    rows = ti.field(ti.u8, (3, 40_000))

    @ti.kernel
    def paint():
        for i in range(3):
            for j in range(40_000):
                rows[i, j] = ti.u8(i + 1)

    paint()
    assert rows.to_numpy().sum(axis=1).tolist() == [40_000, 80_000, 120_000]


def test_loops_in_helper_functions_are_never_cut_silently(ti, limit):
    """The kernel's own loop fits the limit; that of the integer power does not."""
    out = ti.field(ti.f32, 8)

    @ti.kernel
    def powers(exponent: ti.i32):
        for i in out:
            total = 0
            for j in range(10_000):
                total += (i + j) ** exponent
                if total == 12345:
                    break
            out[i] = total

    with pytest.raises(ti.DeviceError, match=f"{limit:,} iterations"):
        powers(2**30)


def test_a_thread_that_leaves_early_still_reports_a_cut(ti, limit):
    out = ti.field(ti.i32, 1)

    @ti.kernel
    def search(n: ti.i32):
        for i in out:
            reached = 0
            while reached * 3 < n:
                reached += 1
            if i >= reached - 70_000:
                continue
            out[i] = 1

    with pytest.raises(ti.DeviceError, match="serialize=True"):
        search(300_000)


def test_a_kernel_whose_loops_are_sure_to_fit_has_no_probe(ti, limit, compiled):
    x = ti.field(ti.i32, 100)

    @ti.kernel
    def short():
        for i in x:
            for j in range(100):
                x[i] = x[i] * 3 + j

    assert "probe" not in short.shaders()[0]
    assert len(compiled.nodes(ir.For)) == 1


def test_many_inner_loops(ti):
    x = ti.field(ti.i32, 5)

    @ti.kernel
    def run(n: ti.i32):
        for i in x:
            total = i
            for a in ti.static(range(30)):
                for j in range(n):
                    total = (total * 3 + j) % (a + 101) if ti.static(a % 7) else total ^ j
            x[i] = total

    run(4)
    expected = np.arange(5)
    for a, j in np.ndindex(30, 4):
        expected = (expected * 3 + j) % (a + 101) if a % 7 else expected ^ j
    assert x.to_numpy().tolist() == expected.tolist()


class TestOneCpuThread:
    @pytest.fixture(params=["as it is", "like a GPU"])
    def ti(self, ti, request, monkeypatch):
        ti.init(arch=ti.cpu, cpu_max_num_threads=1)
        if request.param == "like a GPU":
            monkeypatch.setattr(open_device(), "target", open_device().target.as_gpu())
        return ti

    def test_iterations_run_in_order(self, ti):
        x, order, count = ti.field(ti.i32, LONG), ti.field(ti.i32, (300, 7)), ti.field(ti.i32, ())

        @ti.kernel
        def run():
            for i in range(1, LONG):
                x[i] = x[i - 1] + 1
            for i, j in order:
                if j == 3:
                    continue
                order[i, j] = ti.atomic_add(count[None], 1) + ti.global_thread_idx()

        run()
        assert x.to_numpy().tolist() == list(range(LONG))
        kept = np.arange(2100) % 7 != 3
        assert order.to_numpy().ravel().tolist() == ((np.cumsum(kept) - 1 + np.arange(2100)) * kept).tolist()

    def test_floats_add_up_in_order(self, ti):
        data = np.random.default_rng(0).random((50, 100), np.float32)

        @ti.kernel
        def add_up(a: ti.types.ndarray()) -> ti.f32:
            total = 0.0
            for i in range(a.shape[0]):
                for j in range(a.shape[1]):
                    total += a[i, j]
            return total

        assert add_up(data) == np.cumsum(data)[-1]

    def test_groups_still_work(self, ti):
        x, keys = ti.field(ti.i32, 64), ti.field(ti.i32, 5000)

        @ti.kernel
        def reverse():
            ti.loop_config(block_dim=32)
            for i in x:
                shared = ti.simt.block.SharedArray(32, ti.i32)
                shared[i % 32] = i
                ti.simt.block.sync()
                x[i] = shared[31 - i % 32]

        reverse()
        assert x.to_numpy().tolist() == [i ^ 31 for i in range(64)]
        data = np.random.default_rng(0).integers(0, 1000, 5000, np.int32)
        keys.from_numpy(data)
        ti.algorithms.parallel_sort(keys)
        assert keys.to_numpy().tolist() == sorted(data) and ti.algorithms.reduce(keys, "max") == data.max()


@pytest.mark.parametrize(("arch", "threads", "in_order"), [("cpu", 1, True), ("cpu", 2, False), ("gpu", 1, False)])
def test_the_count_of_cpu_threads_leaves_random_numbers_alone(ti, compiled, arch, threads, in_order):
    def draws(**options):
        ti.init(random_seed=3, **options)
        x = ti.field(ti.f32, 1000)

        @ti.kernel
        def draw():
            for i in x:
                x[i] = ti.random()

        draw()
        return x.to_numpy().tolist()

    assert draws() == draws(arch=getattr(ti, arch), cpu_max_num_threads=threads)
    assert (compiled[-1].scheduled[0].group_size == 1) == in_order
