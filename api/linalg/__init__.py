"""Sparse matrices, and solvers of large linear systems."""

from glisk._paths import stand_for
from glisk.linalg._builder import SparseMatrixBuilder
from glisk.linalg._direct import SparseSolver
from glisk.linalg._iterative import LinearOperator, MatrixFreeBICGSTAB, MatrixFreeCG, SparseCG
from glisk.linalg._matrix import SparseMatrix

__all__ = [
    "LinearOperator", "MatrixFreeBICGSTAB", "MatrixFreeCG", "SparseCG", "SparseMatrix", "SparseMatrixBuilder",
    "SparseSolver",
]  # fmt: skip

stand_for(__name__, "matrixfree_cg sparse_cg sparse_matrix sparse_solver")
