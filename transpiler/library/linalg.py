"""Decompositions of small matrices, and linear systems.

Each function works in kernels and in Python. It computes in the float type `dt`: by default the
matrix's own type, or the default float type if that is wider.
"""

from typing import Any

from glisk.transpiler import language as ti
from glisk.transpiler.errors import KernelTypeError
from glisk.transpiler.library import closed_form, jacobi
from glisk.transpiler.library.scaling import check_symmetric


def svd(A: Any, dt: Any = None) -> Any:
    """`(U, S, V)` with `A == U @ S @ V.transpose()` and the diagonal of `S` in falling order of size.

    `V` is a rotation. A reflection goes into `U` for a 2x2 matrix, and into the sign of `S[2, 2]` for a 3x3 one.
    """
    return _apply("svd", {2: closed_form.svd2, 3: jacobi.svd3}, A, dt)


def polar_decompose(A: Any, dt: Any = None) -> Any:
    """`(R, P)` with `A == R @ P`, `R` orthogonal and `P` symmetric. A 3x3 `R` is always a rotation."""
    return _apply("polar_decompose", {2: closed_form.polar2, 3: jacobi.polar3}, A, dt)


def sym_eig(A: Any, dt: Any = None) -> Any:
    """The eigenvalues of a symmetric matrix, and a matrix whose columns are its unit eigenvectors.

    The values fall for a 2x2 matrix and rise for a 3x3 one.
    """
    results = _apply("sym_eig", {2: closed_form.sym_eig2, 3: jacobi.sym_eig3}, A, dt)
    check_symmetric(_as_float(A, dt))
    return results


def eig(A: Any, dt: Any = None) -> Any:
    """The complex eigenvalues and unit eigenvectors of a real 2x2 matrix.

    Row k of the first result is value k as (real, imaginary).
    Column k of the second is vector k as (x real, x imaginary, y real, y imaginary).
    """
    return _apply("eig", {2: closed_form.eig2}, A, dt)


def solve(A: Any, b: Any, dt: Any = None) -> Any:
    """The vector `x` with `A @ x == b`, for a square matrix of any size."""
    match _shape(A), _shape(b):
        case ((n, m), (size,)) | ((n, m), (size, 1)) if n == m == size:
            return _eliminate(_as_float(A, dt), _as_float(b, dt))
    raise KernelTypeError(f"solve needs an n x n matrix and an n-vector, not shapes {_shape(A)} and {_shape(b)}")


def _shape(value: Any) -> tuple[int, ...]:
    return tuple(value.get_shape()) if hasattr(value, "get_shape") else ()


def _as_float(value: Any, dt: Any) -> Any:
    if dt is None:
        dt = ti.f64 if value.dtype == ti.f64 else float
    return ti.cast(value, dt)


def _apply(name: str, methods: dict[int, Any], matrix: Any, dt: Any) -> Any:
    match _shape(matrix):
        case (n, m) if n == m and n in methods:
            return methods[n](_as_float(matrix, dt))
    sizes = " or ".join(f"{n}x{n}" for n in methods)
    raise KernelTypeError(f"{name} needs a {sizes} matrix, not a value of shape {_shape(matrix)}")


@ti.pyfunc
def _eliminate(matrix: Any, target: Any) -> Any:
    """Gaussian elimination with partial pivoting."""
    n = ti.static(matrix.n)
    rows = ti.Matrix([[*[matrix[i, j] for j in range(n)], _component(target, i)] for i in range(n)])
    for k in ti.static(range(n)):
        for i in ti.static(range(k + 1, n)):
            if abs(rows[i, k]) > abs(rows[k, k]):
                for j in ti.static(range(k, n + 1)):
                    rows[i, j], rows[k, j] = rows[k, j], rows[i, j]
        assert rows[k, k] != 0, "solve was given a singular matrix"
        for i in ti.static(range(k + 1, n)):
            factor = rows[i, k] / rows[k, k]
            for j in ti.static(range(k + 1, n + 1)):
                rows[i, j] -= factor * rows[k, j]
    for k in ti.static(range(n - 1, -1, -1)):
        rows[k, n] /= rows[k, k]
        for i in ti.static(range(k)):
            rows[i, n] -= rows[i, k] * rows[k, n]
    return ti.Vector([rows[i, n] for i in range(n)])


def _component(vector: Any, i: int) -> Any:
    return vector[i] if len(_shape(vector)) == 1 else vector[i, 0]
