"""Vectors, matrices and their types."""

from glisk.transpiler.frontend.values.datatypes import MatrixType
from glisk.transpiler.frontend.values.matrix import Matrix, Vector

VectorType = MatrixType

__all__ = ["Matrix", "MatrixType", "Vector", "VectorType"]
