"""Collecting a sparse matrix's entries in kernels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk import _core as ti
from glisk.linalg._matrix import SparseMatrix, matrix_shape, real_type
from glisk.transpiler.errors import KernelRuntimeError
from glisk.transpiler.frontend.values.arrays import View
from glisk.transpiler.frontend.values.datatypes import matrix
from glisk.transpiler.frontend.values.triplets import WORDS, Triplets
from glisk.transpiler.public import public


@public("glisk.linalg")
class SparseMatrixBuilder(ti.Ndarray):
    """Room for `max_num_triplets` uses of `builder[i, j] += x` in kernels. `Triplets` describes its memory.

    It is an ndarray, so that a kernel which is given a new builder compiles nothing.
    """

    def __init__(
        self,
        num_rows: int,
        num_cols: int | None = None,
        max_num_triplets: int = 0,
        dtype: Any = ti.f32,
        storage_format: str = "col_major",
    ) -> None:
        self.num_rows, self.num_cols = matrix_shape(num_rows, num_cols, storage_format)
        if max_num_triplets < 0:
            raise ValueError(f"`max_num_triplets` cannot be negative, as {max_num_triplets} is")
        self._capacity, self._real = int(max_num_triplets), real_type(dtype)
        super().__init__(matrix(1, WORDS[self._real], ti.u32), self._capacity + 1)
        self._empty()

    def _empty(self) -> None:
        self._store(0, [[0, self.num_rows, self.num_cols, 0][: WORDS[self._real]]])

    def _kernel_view(self) -> View:
        return Triplets("builder", super()._kernel_view())

    def _triplets(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        width, word = WORDS[self._real], np.dtype(np.uint32)
        if (count := int(self._storage.read(0, 1, word)[0])) > self._capacity:
            raise KernelRuntimeError(
                f"the builder was given {count} triplets, but `max_num_triplets` is {self._capacity}"
            )
        words = self._storage.read(width * word.itemsize, count * width, word).reshape(count, width)
        return words[:, 0], words[:, 1], np.ascontiguousarray(words[:, 2:]).view(self._real.numpy).ravel()

    def print_triplets(self) -> None:
        rows, columns, values = self._triplets()
        print(f"n={self.num_rows}, m={self.num_cols}, num_triplets={len(values)} (max={self._capacity})")
        for row, column, value in zip(rows, columns, values, strict=True):
            print(f"[{row}, {column}] = {str(value).removesuffix('.0')}")

    def build(self, dtype: Any = None, _format: str = "CSR") -> SparseMatrix:
        """The sum of the triplets so far, in the builder's type unless another is named. The builder is left empty."""
        built = SparseMatrix(self.num_rows, self.num_cols, dtype=dtype or self._real)
        try:
            return built._take(*self._triplets())
        finally:
            self._empty()

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseMatrixBuilder, (self.num_rows, self.num_cols, self._capacity, self._real), self.__getstate__()

    def __setstate__(self, state: Any) -> None:
        self.from_numpy(state)

    def __repr__(self) -> str:
        return f"<SparseMatrixBuilder of {self._real}, {self.num_rows} by {self.num_cols}>"
