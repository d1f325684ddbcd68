"""Direct solvers. SciPy's SuperLU does the factorising, on the host and in f64."""

import warnings
from typing import Any

import numpy as np

from glisk import _core as ti
from glisk.linalg._matrix import SparseMatrix, host_vector, on_device, real_type, require_square
from glisk.transpiler.errors import KernelRuntimeError
from glisk.transpiler.public import public

_ORDERINGS = {"AMD": "MMD_AT_PLUS_A", "COLAMD": "COLAMD"}
_SOLVERS = ("LLT", "LDLT", "LU")


@public("glisk.linalg")
class SparseSolver:
    """Factorises a matrix once, and solves for any number of vectors. "LLT" and "LDLT" read only its lower triangle."""

    def __init__(self, dtype: Any = ti.f32, solver_type: str = "LLT", ordering: str = "AMD") -> None:
        if solver_type not in _SOLVERS or ordering not in _ORDERINGS:
            raise KernelRuntimeError(
                f"`solver_type` is one of {', '.join(_SOLVERS)} and `ordering` one of {', '.join(_ORDERINGS)}; "
                f"not {solver_type!r} and {ordering!r}"
            )
        self.dtype, self._kind, self._ordering = real_type(dtype), solver_type, _ORDERINGS[ordering]
        self._size: int | None = None
        # None if the matrix is singular.
        self._factors: Any = None
        self._succeeded = False

    def analyze_pattern(self, sparse_matrix: SparseMatrix) -> None:
        """Only checks the matrix: SuperLU orders it as it factorises."""
        require_square(sparse_matrix)

    def factorize(self, sparse_matrix: SparseMatrix) -> None:
        try:
            from scipy import sparse
            from scipy.sparse.linalg import splu
        except ModuleNotFoundError:
            raise ModuleNotFoundError("direct solvers need SciPy: pip install 'glisk[linalg]'", name="scipy") from None
        require_square(sparse_matrix)
        rows, columns, values = sparse_matrix._triplets()
        matrix = sparse.csc_array((values, (rows, columns)), sparse_matrix.shape, np.float64)
        if self._kind != "LU":
            matrix = (sparse.tril(matrix) + sparse.tril(matrix, -1).T).tocsc()
        # A Cholesky factor exists just if elimination along the diagonal meets only positive pivots.
        threshold = {"LLT": 0.0, "LDLT": 0.1, "LU": 1.0}[self._kind]
        self._size, self._factors, self._succeeded = sparse_matrix.n, None, False
        try:
            factors = splu(matrix, self._ordering, threshold, options={"SymmetricMode": self._kind != "LU"})
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
            return
        self._factors = factors
        self._succeeded = self._kind != "LLT" or bool(
            (factors.perm_r == factors.perm_c).all() and (factors.U.diagonal() > 0).all()
        )

    compute = factorize

    def info(self) -> bool:
        """Whether the matrix was factorised: it is not singular and, for "LLT", it is positive definite."""
        return self._succeeded

    def solve(self, b: Any) -> Any:
        """`x` with `A @ x == b`: an ndarray for an ndarray, and otherwise a NumPy array."""
        if self._size is None:
            raise KernelRuntimeError("there is no matrix to solve with: call `compute` first")
        vector = host_vector("`b`", b, self._size).astype(np.float64)
        if self._factors is None:
            warnings.warn("the matrix is singular, so the solution is NaN", RuntimeWarning, stacklevel=2)
        x = vector * np.nan if self._factors is None else self._factors.solve(vector)
        return on_device(x, self.dtype) if isinstance(b, ti.Ndarray) else x.astype(self.dtype.numpy)
