"""Sparse matrices. Their entries are kept on the host, and go to the device when a product there first needs them."""

from __future__ import annotations

import operator
import os
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk import _core as ti
from glisk.runtime.arrays.shapes import ShapeError
from glisk.runtime.program.program import program
from glisk.transpiler.errors import KernelRuntimeTypeError
from glisk.transpiler.frontend.values.scalars import scalar_type
from glisk.transpiler.public import public


def real_type(dtype: Any) -> Any:
    if (scalar := scalar_type(dtype)) not in (ti.f32, ti.f64):
        raise KernelRuntimeTypeError(f"`ti.linalg` works in f32 or f64, not {scalar}")
    return scalar


def matrix_shape(rows: Any, columns: Any, storage_format: str) -> tuple[int, int]:
    """Taichi's two formats differ only in speed, so Glisk has one."""
    if storage_format not in ("col_major", "row_major"):
        raise ValueError(f"`storage_format` is 'col_major' or 'row_major', not {storage_format!r}")
    shape = operator.index(rows), operator.index(rows if columns is None else columns)
    if not 0 <= min(shape) <= max(shape) < 2**31:
        raise ShapeError(f"a sparse matrix cannot have the shape {shape}")
    return shape


def host_vector(name: str, vector: Any, length: int) -> NDArray[Any]:
    """The scalars of a field, an ndarray or a NumPy array, in a row."""
    if not isinstance(vector, np.ndarray | ti.Ndarray | ti.Field):
        raise KernelRuntimeTypeError(
            f"{name} must be a field, an ndarray or a NumPy array, not {type(vector).__name__}"
        )
    data = np.asarray(vector)
    if data.size != length:
        raise ShapeError(f"{name} must have {length} numbers to suit the matrix, but its shape is {data.shape}")
    return data.ravel()


def on_device(data: NDArray[Any], dtype: Any) -> Any:
    array = ti.ndarray(dtype, data.shape)
    array.from_numpy(data)
    return array


@ti.kernel
def _multiply(starts: ti.Template, columns: ti.Template, values: ti.Template, x: ti.Template, y: ti.Template) -> None:
    for row in y:
        total = ti.cast(0, y.dtype)
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


class DeviceRows:
    """A matrix in compressed rows."""

    def __init__(self, matrix: SparseMatrix) -> None:
        rows, columns, values = matrix._triplets()
        self.starts = on_device(np.searchsorted(rows, np.arange(matrix.n + 1)), ti.i32)
        # One more, since no array can be empty.
        self.columns = on_device(np.append(columns, 0), ti.i32)
        self.values = on_device(np.append(values, 0), matrix.dtype)

    @program
    def multiply(self, x: Any, y: Any) -> None:
        _multiply(self.starts, self.columns, self.values, x, y)


@public("glisk.linalg")
class SparseMatrix:
    """`n` rows and `m` columns, all zero at first. `sm` is a matrix to copy instead."""

    # Or NumPy would take `number * matrix` for its own.
    __array_ufunc__ = None

    dtype: Any
    n: int
    m: int

    def __init__(
        self,
        n: int | None = None,
        m: int | None = None,
        sm: SparseMatrix | None = None,
        dtype: Any = ti.f32,
        storage_format: str = "col_major",
    ) -> None:
        self.dtype = real_type(dtype) if sm is None else sm.dtype
        self.n, self.m = matrix_shape(n, m, storage_format) if sm is None else sm.shape
        # Each entry's row-major number, rising, and its value. They are replaced, but never changed.
        self._keys: NDArray[np.int64] = np.zeros(0, np.int64) if sm is None else sm._keys
        self._values: NDArray[Any] = np.zeros(0, self.dtype.numpy) if sm is None else sm._values

    @property
    def shape(self) -> tuple[int, int]:
        return self.n, self.m

    def _triplets(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[Any]]:
        return *np.divmod(self._keys, max(self.m, 1)), self._values

    def _take(self, rows: NDArray[Any], columns: NDArray[Any], values: NDArray[Any]) -> SparseMatrix:
        """Hold these entries instead. Those in one place are summed, in f64 so that their order hardly matters."""
        keys = rows.astype(np.int64) * self.m + columns
        order = np.argsort(keys)
        keys = keys[order]
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        return self._hold(keys[firsts], np.add.reduceat(values[order], firsts, dtype=np.float64))

    def _hold(self, keys: NDArray[np.int64], values: NDArray[Any]) -> SparseMatrix:
        self._keys, self._values = keys, values.astype(self.dtype.numpy)
        vars(self).pop("_rows", None)
        return self

    @cached_property
    def _rows(self) -> DeviceRows:
        return DeviceRows(self)

    def _on_device(self) -> DeviceRows:
        if not self._rows.values._is_alive:  # `init` has discarded it.
            del self._rows
        return self._rows

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_rows"}

    def _for_checkpoint(self) -> dict[str, Any]:
        """Copies, since `load` writes into them and other matrices may share the originals."""
        return {"shape": self.shape, "keys": self._keys.copy(), "values": self._values.copy()}

    @classmethod
    def _for_loading(cls) -> SparseMatrix:
        return cls(0)

    def _from_checkpoint(self, shape: tuple[int, int], keys: NDArray[np.int64], values: NDArray[Any]) -> None:
        """`load` fills the arrays afterwards."""
        (self.n, self.m), self._keys, self._values = shape, keys, values
        self.dtype = ti.f64 if values.dtype == np.float64 else ti.f32
        vars(self).pop("_rows", None)

    def _blank(self, other: SparseMatrix, operation: str) -> SparseMatrix:
        """A matrix for the result of combining the two."""
        if self.m != other.n if operation == "@" else self.shape != other.shape:
            raise ShapeError(f"`{operation}` cannot combine sparse matrices of shapes {self.shape} and {other.shape}")
        return SparseMatrix(self.n, other.m, dtype=ti.f64 if ti.f64 in (self.dtype, other.dtype) else ti.f32)

    def __add__(self, other: SparseMatrix) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return NotImplemented
        both = map(np.concatenate, zip(self._triplets(), other._triplets(), strict=True))
        return self._blank(other, "+")._take(*both)

    def __sub__(self, other: SparseMatrix) -> SparseMatrix:
        if not isinstance(other, SparseMatrix):
            return NotImplemented
        self._blank(other, "-")
        return self + -other

    def __iadd__(self, other: SparseMatrix) -> SparseMatrix:
        total = self + other
        return self._hold(total._keys, total._values)

    def __isub__(self, other: SparseMatrix) -> SparseMatrix:
        difference = self - other
        return self._hold(difference._keys, difference._values)

    def __neg__(self) -> SparseMatrix:
        return self * -1

    def __mul__(self, other: SparseMatrix | float) -> SparseMatrix:
        """By a number, or entry by entry."""
        if isinstance(other, SparseMatrix):
            keys, own, theirs = np.intersect1d(self._keys, other._keys, assume_unique=True, return_indices=True)
            return self._blank(other, "*")._hold(keys, self._values[own] * other._values[theirs])
        if not isinstance(other, Real):
            return NotImplemented
        return SparseMatrix(sm=self)._hold(self._keys, self._values * float(other))

    __rmul__ = __mul__

    def __matmul__(self, other: Any) -> Any:
        """By a matrix or a vector. An ndarray gives an ndarray; a field or a NumPy array gives a NumPy array."""
        if isinstance(other, SparseMatrix):
            return self._times_matrix(other)
        if isinstance(other, ti.ScalarNdarray) and other.shape == (self.m,):
            product = ti.ndarray(self.dtype, self.n)
            self._on_device().multiply(other, product)
            return product
        vector, (rows, columns, values) = host_vector("the vector", other, self.m), self._triplets()
        result = np.bincount(rows, values * vector[columns], self.n).astype(self.dtype.numpy)
        return on_device(result, self.dtype) if isinstance(other, ti.Ndarray) else result

    def _times_matrix(self, other: SparseMatrix) -> SparseMatrix:
        """Each entry (i, k) meets every entry of the other's row k."""
        product, (rows, inner, values) = self._blank(other, "@"), self._triplets()
        other_rows, columns, other_values = other._triplets()
        starts, stops = np.searchsorted(other_rows, inner), np.searchsorted(other_rows, inner, "right")
        own = np.repeat(np.arange(len(inner)), stops - starts)
        theirs = np.arange(len(own)) + (stops - np.cumsum(stops - starts))[own]
        return product._take(rows[own], columns[theirs], values[own] * other_values[theirs])

    def transpose(self) -> SparseMatrix:
        rows, columns, values = self._triplets()
        return SparseMatrix(self.m, self.n, dtype=self.dtype)._take(columns, rows, values)

    def _find(self, indices: tuple[int, int]) -> tuple[int, int, bool]:
        """An entry's key, its place among the keys, and whether it is there."""
        row, column = map(operator.index, indices)
        if not (0 <= row < self.n and 0 <= column < self.m):
            raise IndexError(f"index {(row, column)} is out of bounds for a {self.n} by {self.m} matrix")
        place = int(np.searchsorted(self._keys, key := row * self.m + column))
        return key, place, place < len(self._keys) and bool(self._keys[place] == key)

    def __getitem__(self, indices: tuple[int, int]) -> float:
        _, place, is_there = self._find(indices)
        return float(self._values[place]) if is_there else 0.0

    def __setitem__(self, indices: tuple[int, int], value: float) -> None:
        key, place, is_there = self._find(indices)
        keys = self._keys if is_there else np.insert(self._keys, place, key)
        self._hold(keys, np.concatenate([self._values[:place], [float(value)], self._values[place + is_there :]]))

    def build_from_ndarray(self, ndarray: Any) -> None:
        """Replace the entries by an ndarray's scalars, taken in threes: row, column and value."""
        if not isinstance(ndarray, ti.Ndarray | np.ndarray):
            raise KernelRuntimeTypeError(f"the triplets must be in an ndarray, not {type(ndarray).__name__}")
        if (data := np.asarray(ndarray)).size % 3:
            raise ShapeError(f"triplets need a multiple of 3 numbers, but the ndarray has {data.size}")
        triplets = data.reshape(-1, 3)
        places = triplets[:, :2]
        if len(wrong := places[~((places >= 0) & (places < self.shape) & (places == np.floor(places))).all(1)]):
            raise IndexError(f"{tuple(wrong[0].tolist())} is not an index of a {self.n} by {self.m} matrix")
        self._take(places[:, 0], places[:, 1].astype(np.int64), triplets[:, 2])

    def to_numpy(self) -> NDArray[Any]:
        """The dense matrix."""
        dense = np.zeros(self.n * self.m, self.dtype.numpy)
        dense[self._keys] = self._values
        return dense.reshape(self.shape)

    def mmwrite(self, filename: str | os.PathLike[str]) -> None:
        """Save it as a Matrix Market file."""
        columns, rows, values = self.transpose()._triplets()
        with open(filename, "w", encoding="ascii") as file:
            file.write(f"%%MatrixMarket matrix coordinate real general\n%\n{self.n} {self.m} {len(values)}\n")
            for row, column, value in zip(rows + 1, columns + 1, values, strict=True):
                file.write(f"{row} {column} {str(value).removesuffix('.0')}\n")

    def __str__(self) -> str:
        texts = [[f"{value:.4g}" for value in row] for row in self.to_numpy().tolist()]
        width = max((len(text) for row in texts for text in row), default=0)
        return "\n".join(f"[{', '.join(text.rjust(width) for text in row)}]" for row in texts)

    def __repr__(self) -> str:
        is_small = self.n * self.m <= 1024
        return str(self) if is_small else f"<{self.n} by {self.m} SparseMatrix of {len(self._keys)} {self.dtype}>"


def require_square(matrix: object) -> None:
    if not isinstance(matrix, SparseMatrix):
        raise KernelRuntimeTypeError(f"the solver takes a SparseMatrix, not {type(matrix).__name__}")
    if matrix.n != matrix.m:
        raise ShapeError(f"the solver takes a square matrix, not one of shape {matrix.shape}")
