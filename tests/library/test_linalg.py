import numpy as np
import pytest

import glisk as ti

TOLERANCE = {ti.f32: 3e-6, ti.f64: 1e-14}
NUMPY = {ti.f32: np.float32, ti.f64: np.float64}
sizes = pytest.mark.parametrize("n", [2, 3])
floats = pytest.mark.parametrize("dtype", [ti.f32, ti.f64], ids=["f32", "f64"])


def awkward_matrices(n, dtype):
    """Random matrices; small-integer ones, which are often singular or defective; and chosen spectra at many scales."""
    rng = np.random.default_rng(n)
    left, right = np.linalg.qr(rng.normal(size=(2, 40, n, n)))[0]
    spectra = [(1, 1, 1), (1, 1, -1), (2, 1, 1), (1, 0, 0), (1, 1, 0), (1, 1e-3, 1e-6), (1, 1e-7, 1e-9), (1, 1.0001, 1)]
    matrices = [rng.normal(size=(300, n, n)), rng.integers(-1, 3, (600, n, n)), np.zeros((1, n, n)), np.eye(n)[None]]
    matrices += [np.eye(n) + 1e-4 * rng.normal(size=(50, n, n))]
    matrices += [scale * left * spectrum[:n] @ right for spectrum in spectra for scale in (1, 1e-22, 1e25)]
    return np.concatenate(matrices).astype(NUMPY[dtype])


def apply(function, matrices, *shapes):
    """`function`'s results for each matrix, computed in a kernel."""

    @ti.kernel
    def run(a: ti.types.ndarray(), out: ti.types.ndarray()):
        for k in range(a.shape[0]):
            results = function(ti.Matrix([[a[k, i, j] for j in range(n)] for i in range(n)]))
            for r in ti.static(range(len(shapes))):
                for i, j in ti.static(ti.ndrange(*(*shapes[r], 1)[:2])):
                    out[r, k, i, j] = results[r][i, j] if ti.static(len(shapes[r]) == 2) else results[r][i]

    n, out = matrices.shape[1], np.zeros((3, len(matrices), 4, 3), matrices.dtype)
    run(matrices, out)
    return [out[r, :, : s[0], slice(s[1]) if s[1:] else 0].astype(np.float64) for r, s in enumerate(shapes)]


def assert_close(actual, expected, dtype, matrices=None):
    """Equal to working precision, relative to the norm of each of `matrices`."""
    scale = 1 if matrices is None else np.linalg.norm(matrices.astype(np.float64), axis=(1, 2)) + 1e-300
    assert (np.abs(actual - expected).reshape(len(actual), -1).max(axis=1) / scale).max() < TOLERANCE[dtype]


def transposed(matrices):
    return matrices.swapaxes(1, 2)


@sizes
@floats
def test_svd(n, dtype):
    a = awkward_matrices(n, dtype)
    u, sigma, v = apply(ti.svd, a, *[(n, n)] * 3)
    assert_close(u @ sigma @ transposed(v), a, dtype, a)
    assert_close(u @ transposed(u), np.eye(n), dtype)
    assert_close(v @ transposed(v), np.eye(n), dtype)
    assert_close(abs(sigma), np.linalg.svd(a.astype(np.float64))[1][..., None] * np.eye(n), dtype, a)
    assert (np.linalg.det(v) > 0).all() and (sigma[:, :2, :2] >= 0).all()
    assert n == 2 or (np.linalg.det(u) > 0).all()


@sizes
@floats
def test_polar_decompose(n, dtype):
    a = awkward_matrices(n, dtype)
    r, p = apply(ti.polar_decompose, a, (n, n), (n, n))
    assert_close(r @ p, a, dtype, a)
    assert_close(r @ transposed(r), np.eye(n), dtype)
    assert_close(p, transposed(p), dtype, a)
    assert_close(np.minimum(np.linalg.eigvalsh(p)[:, n - 2 :], 0), 0, dtype, a)  # only a 3x3 one holds a reflection


@sizes
@floats
def test_sym_eig(n, dtype):
    a = awkward_matrices(n, dtype)
    a = a + transposed(a)
    values, vectors = apply(ti.sym_eig, a, (n,), (n, n))
    assert_close(values, np.linalg.eigvalsh(a.astype(np.float64))[:, :: -1 if n == 2 else 1], dtype, a)
    assert_close(a @ vectors, vectors * values[:, None], dtype, a)
    assert_close(vectors @ transposed(vectors), np.eye(n), dtype)


@floats
def test_eig(dtype):
    a = awkward_matrices(2, dtype)
    values, vectors = apply(ti.eig, a, (2, 2), (4, 2))
    values, vectors = values @ [1, 1j], vectors[:, ::2] + 1j * vectors[:, 1::2]
    assert_close(a @ vectors, vectors * values[:, None], dtype, a)
    assert_close(values.sum(axis=1), np.trace(a.astype(np.float64), axis1=1, axis2=2), dtype, a)
    assert_close(np.linalg.norm(vectors, axis=1), 1, dtype)
    assert (values[:, 0].real >= values[:, 1].real).all() and (values[:, 0].imag >= 0).all()


@pytest.mark.parametrize("n", [2, 3])
@floats
def test_solve_pivots(n, dtype):
    a = awkward_matrices(n, dtype)[:900]
    a = a[abs(np.linalg.det(a)) > 1e-3]
    b = [1.0, -2.0, 0.5][:n]
    (x,) = apply(lambda matrix: [ti.solve(matrix, ti.Vector(b))], a, (n,))
    size = np.linalg.norm(x, axis=1, keepdims=True)
    assert_close((a @ x[..., None])[..., 0] / size, b / size, dtype, a)


@sizes
def test_python_scope(n):
    a = np.array([[1, 2, 3], [2, -4, 5], [3, 5, 6]])[:n, :n]
    matrix = ti.Matrix(a.tolist())
    u, sigma, v = ti.svd(matrix)
    assert (u @ sigma @ v.transpose()).to_numpy() == pytest.approx(a, abs=1e-5)
    assert sorted(ti.sym_eig(matrix)[0]) == pytest.approx(np.linalg.eigvalsh(a), abs=1e-5)
    assert ti.solve(matrix, ti.Vector([1] * n)).to_numpy() == pytest.approx(np.linalg.solve(a, [1] * n), abs=1e-5)
    assert [part.to_numpy().tolist() for part in ti.svd(ti.Matrix.identity(float, n))] == [np.eye(n).tolist()] * 3


@pytest.mark.parametrize("function", [ti.svd, ti.polar_decompose, ti.sym_eig, ti.eig])
def test_unsupported_size_names_the_users_line(function):
    @ti.kernel
    def decompose():
        function(ti.Matrix.identity(float, 4))

    with pytest.raises(ti.TaichiTypeError, match=rf"(?s)test_linalg\.py.*{function.__name__} needs a 2x2"):
        decompose()


def test_debug_mode_catches_a_singular_system():
    ti.init(debug=True)

    @ti.kernel
    def solve(corner: float) -> float:
        return ti.solve(ti.Matrix([[1, 2], [2, corner]]), ti.Vector([1, 0])).y

    assert solve(5) == pytest.approx(-2)
    with pytest.raises(ti.TaichiAssertionError, match="singular"):
        solve(4)


@floats
def test_randn_has_normal_moments(dtype):
    samples = ti.field(dtype, 200_000)

    @ti.kernel
    def draw():
        for i in samples:
            samples[i] = ti.randn(dtype)

    draw()
    assert [np.mean(samples.to_numpy() ** k) for k in (1, 2, 3, 4)] == pytest.approx([0, 1, 0, 3], rel=0.03, abs=0.03)


def test_a_solver_refuses_arrays_with_different_offsets(ti):
    operator = ti.linalg.LinearOperator(lambda v, product: product.copy_from(v))
    with pytest.raises(Exception, match=r"`b` has offset \(0,\), but `x` has offset \(-4,\)"):
        ti.linalg.MatrixFreeCG(operator, ti.field(float, 8), ti.field(float, 8, offset=-4))
