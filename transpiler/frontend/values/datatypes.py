"""The compound types that users name, and converting a value to any type, in either scope."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from glisk.transpiler.errors import KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.values.allocation import allocator
from glisk.transpiler.frontend.values.matrix import Matrix, cast
from glisk.transpiler.frontend.values.scalars import check_element_shape, scalar_type
from glisk.transpiler.frontend.values.tensors import Operand, describe_shape, is_sequence
from glisk.transpiler.ir import types


class CompoundType:
    """A vector, matrix or struct type. Calling it makes a value."""

    def cast(self, value: Any) -> Any:
        """`value` as this type."""
        raise NotImplementedError

    def field(self, *arguments: Any, **options: Any) -> Any:
        """A field of this type; takes `shape` and the other options of `ti.field`."""
        return allocator().field(self, *arguments, **options)

    def ndarray(self, shape: Any) -> Any:
        return allocator().ndarray(self, shape)


class MatrixType(CompoundType):
    """`n` rows of `m` components, or a vector of `n`. In an ndarray annotation, None matches any size or dtype."""

    def __init__(self, n: int | None, m: int | None, dtype: Any, ndim: int | None = None) -> None:
        self.ndim = ndim or (1 if m is None else 2)
        self.n: Any = n
        self.m: Any = m if self.ndim == 2 else 1
        if n is not None and self.m is not None:
            check_element_shape(n, m)
        if dtype is not None:
            scalar_type(dtype)
        self._dtype = dtype

    @property
    def dtype(self) -> Any:
        """The scalar type, with `float` and `int` meaning today's defaults."""
        return None if self._dtype is None else scalar_type(self._dtype)

    @property
    def ir_type(self) -> types.Numeric:
        return types.tensor(self.dtype, self.get_shape())

    def get_shape(self) -> tuple[int, ...]:
        return (self.n, self.m)[: self.ndim]

    def __call__(self, *parts: Any) -> Any:
        """From one scalar for all components, or from any mix of scalars, lists, vectors and rows, in order."""
        if not parts:
            raise KernelSyntaxError(f"{self} needs its components, or one value for all of them")
        shape = self.get_shape()
        if len(parts) == 1 and isinstance(parts[0], Operand) and parts[0].get_shape() == shape:
            return Matrix(parts[0], self._dtype)
        components = _flatten(parts)
        if len(parts) == 1 and not is_sequence(parts[0]):
            components *= math.prod(shape)
        if len(components) != math.prod(shape):
            raise KernelTypeError(f"{describe_shape(shape)} has {math.prod(shape)} components, not {len(components)}")
        if self.ndim == 2:
            components = [components[row * self.m : (row + 1) * self.m] for row in range(self.n)]
        return Matrix(components, self._dtype)

    def cast(self, value: Any) -> Any:
        if isinstance(value, Operand) and value.get_shape() not in ((), self.get_shape()):
            raise KernelTypeError(
                f"expected {describe_shape(self.get_shape())}, not {describe_shape(value.get_shape())}"
            )
        return self(value)

    def _key(self) -> tuple[Any, ...]:
        return self.get_shape(), self.dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MatrixType) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self.get_shape())

    def to_string(self) -> str:
        name = "VectorType" if self.ndim == 1 else "MatrixType"
        return f"{name}[{','.join(map(str, self.get_shape()))}, {self.dtype or ''}]"

    __repr__ = to_string


def vector(n: int | None = None, dtype: Any = None) -> Any:
    """The type of vectors with `n` components of `dtype`."""
    return MatrixType(n, None, dtype, ndim=1)


def matrix(n: int | None = None, m: int | None = None, dtype: Any = None) -> Any:
    """The type of matrices with `n` rows and `m` columns of `dtype`."""
    return MatrixType(n, m, dtype, ndim=2)


def convert(value: Any, target: Any) -> Any:
    """`value` as a scalar or compound type."""
    if isinstance(target, CompoundType):
        return target.cast(value)
    if is_sequence(value) or not isinstance(value, int | float | np.generic | np.ndarray | Operand):
        found = describe_shape(value.get_shape()) if isinstance(value, Operand) else f"a {type(value).__name__}"
        raise KernelTypeError(f"expected a scalar of type {scalar_type(target)}, not {found}")
    return cast(value, target)


def _flatten(parts: Any) -> list[Any]:
    return [x for part in parts for x in (_flatten(part) if is_sequence(part) else [_settled(part)])]


def _settled(value: Any) -> Any:
    return value._snapshot() if isinstance(value, Operand) else value
