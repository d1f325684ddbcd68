"""Vectors, matrices and their types."""

from glisk.transpiler.frontend.datatypes import MatrixType
from glisk.transpiler.frontend.matrix import Matrix, Vector

VectorType = MatrixType

__all__ = ["Matrix", "MatrixType", "Vector", "VectorType"]
