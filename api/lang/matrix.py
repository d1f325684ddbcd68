"""Vectors, matrices and their types."""

from glisk._core import MatrixField, MatrixNdarray, VectorNdarray
from glisk.transpiler.frontend.values.datatypes import MatrixType
from glisk.transpiler.frontend.values.matrix import Matrix, Vector

VectorType = MatrixType

__all__ = ["Matrix", "MatrixField", "MatrixNdarray", "MatrixType", "Vector", "VectorNdarray", "VectorType"]
