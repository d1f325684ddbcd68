"""Large tensors and repeated statements become loops, and still mean the same."""

import numpy as np
import pytest

from glisk.runtime import session

N = 19


def lines(kernel, *arguments):
    language = session.current().device.target.language.name
    return sum(shader.count("\n") for shader in kernel.shaders(*arguments, target=language))


def matrices(ti, *shape, seed=0):
    data = np.random.default_rng(seed).integers(-3, 4, (3, *shape)).astype(np.float32)
    field = ti.Matrix.field(*shape, ti.f32, 3) if len(shape) == 2 else ti.Vector.field(*shape, ti.f32, 3)
    field.from_numpy(data)
    return field, data


@pytest.mark.parametrize(("rows", "inner", "columns"), [(N, N, N), (32, 32, 32), (3, 300, 2), (40, 2, 37)])
def test_a_large_product(ti, rows, inner, columns):
    (a, left), (b, right) = matrices(ti, rows, inner), matrices(ti, inner, columns, seed=1)
    c = ti.Matrix.field(rows, columns, ti.f32, 3)

    @ti.kernel
    def multiply():
        for i in c:
            c[i] = a[i] @ b[i]

    multiply()
    assert np.array_equal(c.to_numpy(), left @ right)
    assert lines(multiply) < 400


def test_a_tensor_may_be_overwritten_by_what_is_made_from_it(ti):
    (a, x), (b, y), (v, z) = matrices(ti, N, N), matrices(ti, N, N, seed=1), matrices(ti, N, seed=2)

    @ti.kernel
    def update():
        for i in a:
            a[i], b[i] = b[i].transpose(), a[i] @ a[i] - 2 * b[i]
            a[i] = a[i].transpose() + v[i].outer_product(v[i])
            v[i] = b[i] @ v[i] + v[i] @ a[i]

    update()
    x, y = y + np.einsum("ij,ik->ijk", z, z), x @ x - 2 * y
    assert np.array_equal(a.to_numpy(), x) and np.array_equal(b.to_numpy(), y)
    assert np.array_equal(v.to_numpy(), np.einsum("ijk,ik->ij", y, z) + np.einsum("ij,ijk->ik", z, x))


def test_a_tensor_outlives_the_loops_and_products_after_it(ti):
    (a, x), (out, _) = matrices(ti, N, N), matrices(ti, N, N)

    @ti.kernel
    def iterate(n: ti.i32):
        for i in a:
            square = a[i] @ a[i]
            m = square
            for k in range(n):
                product = (m @ square) @ a[i]
                m = (product + product.transpose()) % 5
                m[k % N, 2] += square[1, k % N]
            out[i] = m + square

    iterate(100)
    m = square = x @ x
    for k in range(100):
        product = m @ square @ x
        m = (product + product.transpose(0, 2, 1)) % 5
        m[:, k % N, 2] += square[:, 1, k % N]
    assert np.array_equal(out.to_numpy(), m + square)


def test_long_vectors(ti):
    (v, x), (w, y) = matrices(ti, 300), matrices(ti, 300, seed=1)
    total, results = ti.Vector.field(300, ti.f32, ()), ti.Vector.field(3, ti.f32, 3)
    weights = ti.Vector(np.arange(300.0))

    @ti.kernel
    def measure():
        for i in v:
            mixed = ti.select(v[i] > 0, w[i], weights)
            results[i] = [v[i].dot(w[i]), mixed.sum(), mixed[i + 7]]
            total[None] += mixed

    measure()
    mixed = np.where(x > 0, y, np.arange(300))
    assert np.array_equal(results.to_numpy().T, [(x * y).sum(1), mixed.sum(1), mixed[range(3), range(7, 10)]])
    assert np.array_equal(total.to_numpy(), mixed.sum(0))


@pytest.fixture
def software(ti):
    if not ti.device_info().capabilities.software:
        pytest.skip("only a software driver needs short shaders")


def test_a_large_stencil_keeps_its_weights_and_its_edges(ti):
    rng = np.random.default_rng(0)
    weights, data = rng.integers(-9, 9, (17, 17)).tolist(), rng.integers(-9, 9, (20, 20), np.int32)
    x, y = ti.field(ti.i32, (20, 20)), ti.field(ti.i32, (20, 20))
    x.from_numpy(data)

    @ti.kernel
    def convolve():
        for i, j in y:
            total = 0
            for a, b in ti.static(ti.ndrange(17, 17)):
                if 0 <= i + a - 8 < 20 and 0 <= j + b - 8 < 20:
                    total += x[i + a - 8, j + b - 8] * weights[a][b]
            y[i, j] = total

    convolve()
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(data, 8), (17, 17))
    assert np.array_equal(y.to_numpy(), (windows * weights).sum(axis=(2, 3)))


@pytest.mark.usefixtures("software")
def test_repeated_statements_become_a_loop(ti):
    def mix(x: ti.types.ndarray(), n: ti.i32) -> ti.i32:
        older, newer = 1, 2
        for a in ti.static(range(2, 402)):
            step = x[a] + a * a % 11
            j = 0
            while j < n:
                if j > x[a - 1]:
                    break
                step += j
                j += 1
            older, newer = newer, (older + 3 * newer + step) % 1009
            x[a] = older % 5
        return older * 1009 + newer

    mine = np.arange(402, dtype=np.int32) % 4
    theirs, kernel = mine.tolist(), ti.kernel(mix)
    expected = [1, 2]
    for a in range(2, 402):
        step = theirs[a] + a * a % 11 + sum(range(min(3, theirs[a - 1] + 1)))
        expected = [expected[1], (expected[0] + 3 * expected[1] + step) % 1009]
        theirs[a] = expected[0] % 5
    assert kernel(mine, 3) == expected[0] * 1009 + expected[1] and mine.tolist() == theirs
    assert lines(kernel, mine, 3) < 1000


def test_repeated_statements_may_return_early(ti):
    x, found = ti.field(ti.i32, 300), ti.field(ti.i32, 4)
    x.from_numpy(np.arange(300, dtype=np.int32))

    @ti.func
    def position(wanted):
        for a in ti.static(range(100)):
            found[wanted // 30] += 1
            if x[a] == wanted:
                return a
        return -1

    @ti.kernel
    def search():
        for i in found:
            place = position(30 * i)
            found[i] += 1000 * place

    search()
    assert found.to_numpy().tolist() == [1, 30_031, 60_061, 90_091]


@pytest.mark.usefixtures("software")
def test_a_shader_that_would_take_minutes_is_refused_by_line(ti):
    x = ti.field(ti.f32, 3000)

    @ti.kernel
    def gather():
        for i in range(8):
            parts = [x[i + a] for a in ti.static(range(2500))]
            x[i] = sum(parts[a * 7 % 2500] * parts[a] for a in ti.static(range(2500)))

    with pytest.raises(ti.CompilationError, match=r"(?s)limit on a software driver is 2,000.*parts = .*`range`"):
        gather()
