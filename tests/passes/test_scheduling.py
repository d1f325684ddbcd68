"""The schedules that a GPU gets, at sizes that leave partial groups and tiles."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glisk.runtime.devices import open_device
from glisk.transpiler import policy

pytestmark = pytest.mark.usefixtures("like_a_gpu")
random = np.random.default_rng(0)


def filled(ti, data, vector=False):
    dtype = ti.f32 if data.dtype.kind == "f" else ti.i32
    field = ti.Vector.field(data.shape[-1], dtype, data.shape[:-1]) if vector else ti.field(dtype, data.shape)
    field.from_numpy(data)
    return field


@pytest.mark.parametrize("n", [256, 301])
def test_all_pairs_are_tiled_and_split(ti, compiled, n):
    points = random.random((n, 3), np.float32)
    pos, pull, count = filled(ti, points, vector=True), ti.Vector.field(3, ti.f32, n), filled(ti, np.array(n))
    offsets = points[None] - points[:, None]
    wanted = (offsets / (1 + (offsets**2).sum(2, keepdims=True))).sum(1)

    @ti.func
    def attract(size):
        for i in range(size):
            pull[i] = 1.0
            for j in range(size):
                if i != j:
                    d = pos[j] - pos[i]
                    pull[i] += d / (1 + d.norm_sqr())

    @ti.kernel
    def fixed():
        attract(n)

    @ti.kernel
    def from_memory():
        attract(count[None])

    for kernel in (fixed, from_memory):
        pull.fill(0)
        kernel()
        assert {"tile", "split"} <= compiled.applied
        assert_allclose(pull.to_numpy(), 1 + wanted, atol=1e-3)


@pytest.mark.parametrize("first", [True, False])
def test_a_split_search_breaks_ties_as_the_serial_loop_does(ti, compiled, first):
    @ti.kernel
    def nearest(x: ti.types.ndarray(), found: ti.types.ndarray()):
        for i in x:
            best, at = 2, -1
            for j in range(x.shape[0]):
                if j == i:
                    continue
                gap = abs(x[i] - x[j])
                if gap < best if ti.static(first) else best >= gap:
                    best, at = gap, j
            found[i] = at

    x, found = random.integers(0, 700, 333, np.int32), np.zeros(333, np.int32)
    nearest(x, found)
    assert {"tile", "split"} <= compiled.applied
    gaps = abs(x[:, None] - x) + 999 * np.eye(333)
    closest = gaps.argmin(1) if first else 332 - gaps[:, ::-1].argmin(1)
    assert_array_equal(found, np.where(gaps.min(1) < 2 + (not first), closest, -1))


def test_a_recurrence_is_tiled_but_not_split(ti, compiled):
    data = random.integers(0, 99, 300)
    x, out = filled(ti, data), ti.field(ti.i32, 70)

    @ti.kernel
    def digest():
        for i in out:
            state = i
            for j in range(300):
                state = (3 * state + x[j]) % 1009
            out[i] = state

    digest()
    assert "tile" in compiled.applied and "split" not in compiled.applied
    wanted = np.arange(70)
    for each in data:
        wanted = (3 * wanted + each) % 1009
    assert_array_equal(out.to_numpy(), wanted)


@pytest.mark.parametrize("room", [8, 7])
def test_a_cell_list_is_gathered_in_batches_and_in_order(ti, compiled, room):
    counts, lists, values = (
        random.integers(0, room + 1, 50),
        random.integers(0, 30, (50, room)),
        random.integers(0, 9, 30),
    )
    count, members, value, out = (filled(ti, each) for each in (counts, lists, values, np.zeros(50, int)))

    @ti.kernel
    def digits():
        for c in count:
            for k in range(count[c]):
                out[c] = 10 * out[c] + value[members[c, k]]

    digits()
    assert "batch" in compiled.applied
    wanted = [int("0" + "".join(map(str, values[row[:n]]))) for row, n in zip(lists, counts, strict=True)]
    assert out.to_numpy().tolist() == wanted


def test_reductions_are_private_unless_their_running_value_is_used(ti, compiled):
    data = random.integers(-1000, 1000, 20_001)
    x, ticket = filled(ti, data), ti.field(ti.i32, 500)

    @ti.kernel
    def summarise() -> ti.types.vector(3, ti.i32):
        total, low, high = 5, 2000, -2000
        for i in x:
            total += x[i]
            ti.atomic_min(low, x[i])
            ti.atomic_max(high, x[i])
        return ti.Vector([total, low, high])

    @ti.kernel
    def queue():
        issued = 0
        for i in ticket:
            ticket[i] = ti.atomic_add(issued, 1)

    assert list(summarise()) == [5 + data.sum(), data.min(), data.max()]
    assert {"reduce", "vectorise"} <= compiled.applied
    queue()
    assert "reduce" not in compiled.applied
    assert sorted(ticket.to_numpy()) == list(range(500))


@pytest.mark.parametrize("bins", [13, 5000])
def test_a_histogram_of_any_size_is_right(ti, compiled, bins):
    @ti.kernel
    def tally(keys: ti.types.ndarray(), sums: ti.types.ndarray(ti.types.vector(2, ti.f32))):
        for i in keys:
            sums[keys[i]] += ti.Vector([1.0, i % 4])

    keys, sums = random.integers(0, bins, 9001, np.int32), np.ones((bins, 2), np.float32)
    tally(keys, sums)
    assert "privatise" in compiled.applied
    assert_array_equal(sums.T - 1, [np.bincount(keys, weights, bins) for weights in (None, np.arange(9001) % 4)])


def test_a_vectorised_loop_stops_at_its_bound(ti, compiled):
    @ti.kernel
    def scale(x: ti.types.ndarray(), y: ti.types.ndarray(), n: ti.i32):
        for i in range(n):
            y[i] = 2 * x[i] + i

    x = random.integers(0, 99, 11, np.int32)
    for n in (-5, 0, 1, 4, 6, 11):
        y = np.full(11, -1, np.int32)
        scale(x, y, n)
        assert_array_equal(y, np.where(np.arange(11) < n, 2 * x + np.arange(11), -1))
    assert "vectorise" in compiled.applied


def test_a_stencil_is_coarsened(ti, compiled):
    data = random.integers(0, 99, (127, 96))
    a, b = filled(ti, data), ti.field(ti.i32, data.shape)

    @ti.kernel
    def blur():
        for i, j in ti.ndrange((1, 126), (1, 95)):
            b[i, j] = a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]

    @ti.kernel
    def blur_again():
        for i, j in ti.ndrange((1, 126), (1, 95)):
            b[i, j] += a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]

    blur()
    assert "coarsen" in compiled.applied
    blur_again()
    wanted = data[:-2, 1:-1] + data[2:, 1:-1] + data[1:-1, :-2] + data[1:-1, 2:]
    assert_array_equal(b.to_numpy(), np.pad(2 * wanted, 1))


@pytest.mark.parametrize("width, reach", [(2, 3), (3, 3), (5, 1), (1, 7)])
def test_scatters_are_merged_and_traded_among_lanes(ti, compiled, width, reach):
    if open_device().capabilities.subgroup_size != 32:
        pytest.skip("needs subgroups of 32")
    homes = np.repeat(random.integers(1, 90, (400, 2)), random.integers(1, 12, 400), axis=0)
    home, grid = filled(ti, homes, vector=True), ti.Vector.field(width, ti.i32, (100, 100))

    @ti.kernel
    def deposit():
        for p in home:
            if p % 23 != 3:
                for i, j in ti.static(ti.ndrange(2, reach)):
                    grid[home[p] + ti.Vector([i, j - 1])] += ti.Vector([p + 7 * j + i * c for c in range(width)])

    deposit()
    assert "merge" in compiled.applied
    wanted = np.zeros((100, 100, width), np.int32)
    for p, i, j in np.ndindex(len(homes), 2, reach):
        wanted[tuple(homes[p] + (i, j - 1))] += (p + 7 * j + i * np.arange(width)) * (p % 23 != 3)
    assert_array_equal(grid.to_numpy(), wanted)


@pytest.mark.parametrize("shape", [(37, 300), (300, 5)])
def test_row_sums_are_right_whichever_version_the_sizes_pick(ti, compiled, shape):
    @ti.kernel
    def by_row(a: ti.types.ndarray(), x: ti.types.ndarray(), y: ti.types.ndarray()):
        for i in y:
            for j in range(a.shape[1]):
                y[i] += a[i, j] * x[j]

    @ti.kernel
    def by_cell(a: ti.types.ndarray(), y: ti.types.ndarray()):
        for i, j in a:
            y[i] += a[i, j]

    a, x = random.integers(0, 9, shape, np.int32), random.integers(0, 9, shape[1], np.int32)
    y = np.zeros(shape[0], np.int32)
    by_row(a, x, y)
    assert len(compiled[-1].tasks) == 2
    by_cell(a, y)
    assert_array_equal(y, a @ (x + 1))


def test_a_grid_with_inner_loops_is_walked_in_blocks(ti, compiled):
    steps = ti.field(ti.i32, (97, 95), offset=(-1, -1))

    @ti.kernel
    def count():
        for i, j in ti.ndrange((0, 95), (0, 94)):
            for _ in range((i + j) % 5):
                steps[i, j] += 1

    count()
    assert "shape" in compiled.applied
    assert_array_equal(steps.to_numpy(), np.pad(np.indices((95, 94)).sum(0) % 5, ((1, 1), (1, 0))))


@pytest.mark.parametrize("software", [True, False])
def test_64_bit_reductions_need_no_64_bit_atomics(ti, monkeypatch, software):
    device = open_device()
    target = device.target.as_gpu().having(int64_atomics=False, software=software)
    monkeypatch.setattr(device, "target", replace(target, policy=policy.SOFTWARE if software else policy.GPU))

    @ti.kernel
    def squares(n: ti.i32) -> ti.i64:
        total = ti.i64(7)
        for i in range(n):
            total += ti.i64(i) * i
        return total

    for n in (100_000, 3, 0):
        assert squares(n) == 7 + sum(i * i for i in range(n))


def test_thread_numbers_follow_the_iterations_wherever_the_bound_comes_from(ti):
    count, lanes, total = filled(ti, np.array(1 << 17)), ti.field(ti.i32, 32), ti.field(ti.i32, ())

    @ti.kernel
    def tally():
        ti.loop_config(block_dim=32)
        for i in range(count[None]):
            lanes[ti.simt.block.thread_idx()] += 1
            total[None] += ti.simt.block.global_thread_idx() == i

    tally()
    assert lanes.to_numpy().tolist() == [1 << 12] * 32
    assert total[None] == 1 << 17


@pytest.mark.parametrize("n", [3, 2050, 5003])
def test_a_short_loop_over_one_index_is_coarsened(ti, compiled, n):
    @ti.kernel
    def run(x: ti.types.ndarray(), y: ti.types.ndarray()):
        for i in range(1, x.shape[0] - 1):
            y[i] += x[i + 1] - x[i - 1]
        for i in x:
            if x[i] < 50:
                continue
            y[i] += 1000

    x, y = random.integers(0, 99, n, np.int32), np.zeros(n, np.int32)
    run(x, y)
    assert "coarsen" in compiled.applied
    assert_array_equal(y, np.pad(x[2:] - x[:-2], 1) + 1000 * (x >= 50))


def test_a_histogram_of_all_pairs_gets_private_bins(ti, compiled):
    data = random.integers(0, 40, 300)
    x, bins = filled(ti, data), ti.field(ti.i32, 40)

    @ti.kernel
    def gaps():
        for i in x:
            for j in range(300):
                bins[abs(x[i] - x[j])] += 1

    gaps()
    assert "privatise" in compiled.applied
    assert_array_equal(bins.to_numpy(), np.bincount(abs(data[:, None] - data).ravel(), minlength=40))


def test_a_cpu_without_64_bit_atomics_scatters_in_one_thread(ti, monkeypatch):
    device = open_device()
    monkeypatch.setattr(
        device, "target", replace(device.target.having(int64_atomics=False, software=True), policy=policy.SOFTWARE)
    )
    sums = ti.field(ti.i64, 7)

    @ti.kernel
    def scatter():
        for i in range(3000):
            sums[i % 7] += ti.i64(i) << 32

    scatter()
    assert sums.to_numpy().tolist() == [sum(range(k, 3000, 7)) << 32 for k in range(7)]
