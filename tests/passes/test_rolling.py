"""Large tensors and repeated statements become loops, and still mean the same."""

import numpy as np
import pytest

N = 19


def lines(kernel, *arguments):
    return sum(shader.count("\n") for shader in kernel.shaders(*arguments))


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
