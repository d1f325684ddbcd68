from types import SimpleNamespace

import numpy as np
import pytest

import glisk as ti
from glisk.algorithms import HashGrid, PrefixSumExecutor, parallel_sort, prefix_sum, reduce, sort

TYPES = {"u1": ti.u8, "i2": ti.i16, "i4": ti.i32, "u4": ti.u32, "i8": ti.i64, "f4": ti.f32, "f8": ti.f64}
rng = np.random.default_rng(0)


@pytest.fixture(params=["gpu", "software"])
def either_method(request, monkeypatch):
    """Each implementation runs on any device."""
    monkeypatch.setattr(ti, "device_info", lambda: SimpleNamespace(software=request.param == "software"))


def upload(data, make=ti.ndarray, vectors=False, **options):
    dtype = TYPES[data.dtype.str[1:]]
    array = make(
        ti.types.vector(data.shape[-1], dtype) if vectors else dtype, data.shape[: data.ndim - vectors], **options
    )
    array.from_numpy(data)
    return array


def test_prefix_sum_and_reduce(either_method):
    for count in [1, 1024, 1025, 2816, 2817, 2_900_000]:  # either side of a tile, and several tiles a span
        data = rng.integers(-(2**31), 2**31, count, np.int32)
        array = upload(data)
        assert reduce(array) == data.sum(dtype=np.int32)
        prefix_sum(array)
        assert np.array_equal(array.to_numpy(), data.cumsum(dtype=np.int32))


def test_exclusive_prefix_sum_of_floats_in_an_offset_field(either_method):
    data = rng.random(9000)
    field = upload(data, ti.field, offset=-5)
    prefix_sum(field, exclusive=True)
    np.testing.assert_allclose(field.to_numpy(), [0, *data.cumsum()[:-1]], rtol=1e-13)


def test_prefix_sum_executor_stops_at_its_length():
    field = upload(np.ones(10, np.int32), ti.field)
    PrefixSumExecutor(6).run(field)
    assert field.to_numpy().tolist() == [1, 2, 3, 4, 5, 6, 1, 1, 1, 1]


@pytest.mark.parametrize("op", ["min", "max"])
def test_reduce_vectors_on_a_grid(either_method, op):
    data = rng.normal([9, -9, 0], size=(70, 90, 3))
    result = reduce(upload(data, ti.field, vectors=True, offset=(-3, 4)), op)
    assert result.to_numpy() == pytest.approx(getattr(data, op)(axis=(0, 1)))


def test_reduce_widens_bytes():
    assert reduce(upload(np.full(1000, 255, np.uint8))) == 255_000


def test_sort_is_stable(either_method, monkeypatch):
    monkeypatch.setattr("glisk.algorithms._arrays.MAX_SPANS", 5)  # so that few keys make several tiles a span
    monkeypatch.setattr("glisk.algorithms._radix.BLOCKS", 2)
    monkeypatch.setattr("glisk.algorithms._radix.BATCH", 2)
    check_stability([(1, 9), (2, 9), (3584, 1), (3585, 3), (30_000, 2**31), (75_001, 999)])


def test_sort_is_stable_in_a_devices_own_warps(on_metal):
    ti.init()
    check_stability([(33, 9), (3585, 3), (16_000, 2**31)])


def check_stability(counts_and_spreads):
    for count, spread in counts_and_spreads:
        data = rng.integers(-spread, spread, count, np.int32)
        keys, values = upload(data), upload(np.arange(count, dtype=np.int32))
        sort(keys, values)
        assert np.array_equal(keys.to_numpy(), np.sort(data))
        assert np.array_equal(values.to_numpy(), data.argsort(kind="stable"))


@pytest.mark.parametrize("kind", ["i2", "u4", "i8", "f8"])
def test_sort_every_bit_pattern(either_method, kind):
    data = np.frombuffer(rng.bytes(40_000), kind).copy()
    keys = upload(data)
    sort(keys)
    np.testing.assert_array_equal(keys.to_numpy(), np.sort(data))


def test_parallel_sort_of_special_floats_with_vector_values(either_method):
    data = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -1.5, -2], 500).astype(np.float32)
    extra = rng.random((500, 3), np.float32)
    keys, values = upload(data, ti.field, offset=-7), upload(extra, ti.field, vectors=True, offset=2)
    parallel_sort(keys, values)
    np.testing.assert_array_equal(keys.to_numpy(), np.sort(data))
    assert np.array_equal(values.to_numpy(), extra[data.argsort(kind="stable")])


@pytest.mark.parametrize(("dim", "either_method"), [(2, "software"), (3, "gpu")], indirect=["either_method"])
def test_hash_grid_finds_exactly_the_neighbours(dim, either_method):
    @ti.kernel
    def search(grid: ti.template(), points: ti.types.ndarray(), found: ti.types.ndarray()):
        for i in points:
            for j in grid.neighbors(points[i]):
                found[i, j] += 1

    rng = np.random.default_rng(1)  # its own, since some draws put a pair within rounding of the radius
    grid = HashGrid([-1] * dim, [1, 0.5, 0.9][:dim], 0.3, capacity=700)
    scattered = rng.uniform(-1.6, 1.6, (700, dim))  # many are outside the box
    scattered[:3] = [[1e30], [-1e30], [1e30]]
    crowded = rng.normal(0, 1e-3, (700, dim))
    for data, count in [(scattered, 700), (crowded, 700), (scattered, 300), (scattered, 0)]:
        points, found = upload(data.astype(np.float32), vectors=True), np.zeros((700, 700), np.int32)
        grid.build(points, count)
        search(grid, points, found)
        assert np.array_equal(found, (np.linalg.norm(data[:, None] - data, axis=2) < 0.3) & (np.arange(700) < count))


def test_hash_grid_keeps_a_cells_points_in_their_order():
    grid = HashGrid((0, 0), (1, 1), 0.1, capacity=1000)
    grid.build(upload(np.array([[0.9, 0.9], [0.1, 0.1]] * 500, np.float32), ti.field, vectors=True))
    assert grid.order.to_numpy().tolist() == [*range(1, 1000, 2), *range(0, 1000, 2)]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: sort([3, 1]), "field or ndarray"),
        (lambda: sort(ti.field(int, (2, 2))), "one axis"),
        (lambda: sort(ti.field(int, 2), ti.field(int, 3)), "2 keys but 3 values"),
        (lambda: prefix_sum(ti.Vector.field(2, int, 4)), "scalars"),
        (lambda: PrefixSumExecutor(5).run(ti.field(int, 4)), "cannot sum 5"),
        (lambda: reduce(ti.field(int, 4), "mean"), "'mean'"),
        (lambda: HashGrid((0, 0), (1, 1), 0, 5), "positive"),
        (lambda: HashGrid((0, 0), (1, -1), 1, 5), "finite box"),
        (lambda: HashGrid((0, 0), (1, 1), 1, 5).build(ti.Vector.field(2, float, 6)), "capacity is 5"),
        (lambda: HashGrid((0, 0), (1, 1), 1, 5).build(ti.Vector.field(3, float, 5)), "2-vectors"),
    ],
)
def test_mistakes_are_refused(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_keys_order_a_cells_points():
    keys = np.array([5, -2, 5, 0, -2])
    points, labels, grid = ti.Vector.field(2, float, 5), ti.ndarray(ti.i32, 5), HashGrid((0, 0), (1, 1), 0.5, 5)
    labels.from_numpy(keys)
    grid.build(points, keys=labels)
    assert grid.order.to_numpy().tolist() == keys.argsort(kind="stable").tolist()
    assert grid.keys.to_numpy().tolist() == sorted(keys)
    with pytest.raises(TypeError, match="at least 5 i32"):
        grid.build(points, keys=ti.field(float, 5))
