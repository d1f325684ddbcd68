"""`ti.linalg`, against NumPy's dense algebra."""

import pickle
import sys

import numpy as np
import pytest
import scipy.io

import glisk as ti

pytestmark = pytest.mark.usefixtures("ti")


@ti.kernel
def scatter(builder: ti.types.sparse_matrix_builder(), dense: ti.types.ndarray()):
    for i, j in dense:
        if dense[i, j] != 0:
            builder[i, j] += 2 * dense[i, j]
            builder[i, j] -= dense[i, j]


def sparse(dense, dtype=ti.f32):
    builder = ti.linalg.SparseMatrixBuilder(*dense.shape, max_num_triplets=2 * dense.size, dtype=dtype)
    scatter(builder, dense.astype(dtype.numpy))
    return builder.build()


def holey(rows, columns, seed):
    rng = np.random.default_rng(seed)
    return rng.integers(-9, 10, (rows, columns)) * (rng.random((rows, columns)) < 0.4) * 1.0


def definite(size):
    return holey(size, size, 0) @ holey(size, size, 0).T + np.diag(np.arange(size) + 20.0)


def ndarray(data):
    array = ti.ndarray(ti.f32, data.shape)
    array.from_numpy(data)
    return array


def test_a_builder_sums_its_triplets_and_starts_afresh(capsys):
    builder = ti.linalg.SparseMatrixBuilder(2, 3, max_num_triplets=4)

    @ti.func
    def add(to: ti.types.sparse_matrix_builder(), value):
        to[1, 2] += value

    def subtract(value):
        builder[1, 2] -= value

    @ti.kernel
    def fill(given: ti.types.sparse_matrix_builder()):
        add(given, 3)
        subtract(0.5)

    fill(builder)
    builder.print_triplets()
    assert capsys.readouterr().out == "n=2, m=3, num_triplets=2 (max=4)\n[1, 2] = 3\n[1, 2] = -0.5\n"
    assert pickle.loads(pickle.dumps(builder)).build()[1, 2] == 2.5
    assert str(builder.build()) == "[  0,   0,   0]\n[  0,   0, 2.5]"
    assert not builder.build().to_numpy().any()


def test_f64_keeps_its_digits_and_a_new_builder_compiles_nothing():
    for size in (3, 5):
        dense = np.eye(size) / 3
        assert (sparse(dense, ti.f64).to_numpy() == dense).all()
    assert scatter.variants == 1


def test_a_builder_loses_nothing_in_silence():
    builder = ti.linalg.SparseMatrixBuilder(2, 2, max_num_triplets=3)
    with pytest.raises(ti.KernelAssertionError, match=r"(?s)raise its `max_num_triplets`, which is 3.*builder\[i, j\]"):
        scatter(builder, np.ones((2, 2), np.float32))
        ti.sync()
    with pytest.raises(ti.KernelRuntimeError, match="was given 8 triplets"):
        builder.build()
    with pytest.raises(ti.KernelAssertionError, match=r"\(0, 2\) is out of bounds for a 2 by 2"):
        scatter(builder, np.eye(1, 3, 2, dtype=np.float32))
        builder.build()
    with pytest.raises(ti.KernelTypeError, match="`builder` must be a `ti.linalg.SparseMatrixBuilder`"):
        scatter(ti.ndarray(ti.f32, (2, 2)), np.ones((2, 2), np.float32))

    @ti.kernel
    def assign(builder: ti.types.sparse_matrix_builder()):
        builder[0, 0] = 1

    with pytest.raises(ti.KernelSyntaxError, match="only takes `\\+=` and `-=`"):
        assign(builder)


def test_sums_and_products():
    a, b, c = holey(5, 7, 1), holey(5, 7, 2), holey(7, 4, 3)
    A, B, C, nothing = sparse(a), sparse(b), sparse(c), ti.linalg.SparseMatrix(7, 4)
    for found, expected in [
        (A + B, a + b), (A - B, a - b), (A * B, a * b), (A @ C, a @ c), (A.transpose(), a.T), (A * 2, a * 2),
        (np.float32(0.5) * A, a / 2), (-A, -a), (A @ nothing, np.zeros((5, 4))), (nothing + C, c),
    ]:  # fmt: skip
        assert np.array_equal(found.to_numpy(), expected)
    same = A
    A += B
    A -= B * 3
    assert np.array_equal(same.to_numpy(), a - 2 * b)
    with pytest.raises(ti.TaichiRuntimeError, match=r"`@` cannot combine .* \(5, 7\) and \(5, 7\)"):
        A @ B


def test_products_with_vectors_follow_changes_and_init():
    a, v = holey(5, 7, 1), np.arange(7.0)
    A, field = sparse(a), ti.field(ti.f32, 7)
    field.from_numpy(v)
    assert (A @ v).tolist() == (A @ field).tolist() == (A @ ndarray(v)).to_numpy().tolist() == (a @ v).tolist()
    for place in np.ndindex(2, 7):
        A[place] = a[place] = place[1] + 0.5
    assert np.array_equal((A @ ndarray(v)).to_numpy(), a @ v)
    ti.init()
    assert np.array_equal((A @ ndarray(v)).to_numpy(), a @ v)
    assert not (ti.linalg.SparseMatrix(3, 7) @ ndarray(v)).to_numpy().any()
    with pytest.raises(ti.TaichiRuntimeError, match="must have 7 numbers"):
        A @ ndarray(v[1:])


def test_triplets_in_and_a_file_out(tmp_path):
    A = ti.linalg.SparseMatrix(2, 3)
    A.build_from_ndarray(ndarray(np.array([[0, 2, 1.5], [1, 0, -1], [0, 2, 1]])))
    A.mmwrite(tmp_path / "a.mtx")
    assert scipy.io.mmread(tmp_path / "a.mtx").toarray().tolist() == [[0, 0, 2.5], [-1, 0, 0]]
    with pytest.raises(IndexError, match="is not an index of a 2 by 3"):
        A.build_from_ndarray(ndarray(np.array([2.0, 0, 1])))


@pytest.mark.parametrize("kind", ["LLT", "LDLT", "LU"])
@pytest.mark.parametrize("ordering", ["AMD", "COLAMD"])
def test_direct_solvers(kind, ordering):
    a, b = definite(9) + np.eye(9, k=2) * (kind == "LU"), np.arange(9.0)
    solver = ti.linalg.SparseSolver(solver_type=kind, ordering=ordering)
    solver.compute(sparse(a if kind == "LU" else np.tril(a)))
    assert solver.info()
    assert solver.solve(b) == pytest.approx(np.linalg.solve(a, b), abs=1e-6)
    assert solver.solve(ndarray(b)).to_numpy() == pytest.approx(np.linalg.solve(a, b), abs=1e-6)


def test_a_direct_solver_says_when_it_fails(monkeypatch):
    solver = ti.linalg.SparseSolver()
    for indefinite in ([[1, 2], [2, 1]], [[0, 1], [1, 0]], [[1, 1], [1, 1]]):
        solver.compute(sparse(np.array(indefinite)))
        assert not solver.info()
    with pytest.warns(RuntimeWarning, match="singular"):
        assert np.isnan(solver.solve(np.ones(2))).all()
    monkeypatch.setitem(sys.modules, "scipy", None)
    with pytest.raises(ModuleNotFoundError, match=r"glisk\[linalg\]"):
        solver.compute(sparse(np.eye(2)))


@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
def test_sparse_cg_at_any_scale(size):
    a, b = definite(12), np.arange(12.0) * size
    A = sparse(a)
    x, converged = ti.linalg.SparseCG(A, b, np.full(12, size)).solve()
    assert converged and x / size == pytest.approx(np.linalg.solve(a, b) / size, abs=1e-5)
    assert ti.linalg.SparseCG(A, ndarray(b), max_iter=1, atol=1e-30).solve()[1] is False


def test_matrix_free_cg_solves_poissons_equation_again_without_compiling():
    x, b = (ti.field(ti.f32, (6, 6), offset=(1, 1)) for _ in range(2))

    @ti.kernel
    def laplacian(v: ti.template(), out: ti.template()):
        for i, j in v:
            around = (v[i - 1, j] if i > 1 else 0) + (v[i + 1, j] if i < 6 else 0)
            out[i, j] = 4 * v[i, j] - around - (v[i, j - 1] if j > 1 else 0) - (v[i, j + 1] if j < 6 else 0)

    line = 2 * np.eye(6) - np.eye(6, k=1) - np.eye(6, k=-1)
    dense = np.kron(line, np.eye(6)) + np.kron(np.eye(6), line)
    for seed in range(2):
        b.from_numpy(holey(6, 6, seed))
        assert not ti.linalg.MatrixFreeCG(ti.linalg.LinearOperator(laplacian), b, x, maxiter=2)
        assert ti.linalg.MatrixFreeCG(ti.linalg.LinearOperator(laplacian), b, x)
        assert x.to_numpy().ravel() == pytest.approx(np.linalg.solve(dense, b.to_numpy().ravel()), abs=1e-4)
    assert laplacian.variants == 1
    with pytest.raises(ti.TaichiRuntimeError, match="has shape"):
        ti.linalg.MatrixFreeCG(ti.linalg.LinearOperator(laplacian), b, ti.field(ti.f32, 36))


def test_bicgstab_solves_an_unsymmetric_system_of_vectors(capsys):
    x, b = ti.Vector.ndarray(2, ti.f32, 10), ti.Vector.ndarray(2, ti.f32, 10)

    @ti.kernel
    def upwind(v: ti.types.ndarray(), out: ti.types.ndarray()):
        for i in v:
            out[i] = 3 * v[i] - 2 * v[(i + 1) % 10].yx

    dense = 3 * np.eye(20) - 2 * np.kron(np.roll(np.eye(10), 1, 1), [[0, 1], [1, 0]])
    assert ti.linalg.MatrixFreeBICGSTAB(ti.linalg.LinearOperator(upwind), b, x)
    # The first breaks the plain method down: the residual soon has nothing along where it began.
    for data in (np.eye(1, 20), holey(1, 20, 0)):
        b.from_numpy(data.reshape(10, 2))
        assert ti.linalg.MatrixFreeBICGSTAB(ti.linalg.LinearOperator(upwind), b, x, quiet=False)
        assert x.to_numpy().ravel() == pytest.approx(np.linalg.solve(dense, data[0]), abs=1e-4)
    assert "iteration 1: residual" in capsys.readouterr().out
