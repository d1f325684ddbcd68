"""Operators and the vector and matrix methods, written once for Python scope and for kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType
from typing import Any, Protocol, Self, TypeAlias, TypeGuard

import numpy as np

from glisk.transpiler.errors import CompilationError, KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.values.kinds import Computed, HostArray, Number, PythonValue, Shape

SWIZZLE_LETTERS = ("xyzw", "rgba", "stpq")
_GROUP_OF = {letter: group for group in SWIZZLE_LETTERS for letter in group}


class Components(Protocol):
    """A list, a tuple, a range, or a vector, matrix or NumPy array with at least one axis."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[PythonValue]: ...


def is_sequence(value: object) -> TypeGuard[Components]:
    return isinstance(value, list | tuple | range) or isinstance(value, Operand | np.ndarray) and value.ndim > 0


def describe_shape(shape: Sequence[int]) -> str:
    if len(shape) == 2:
        return f"a {shape[0]}x{shape[1]} matrix"
    return f"a {shape[0]}-vector" if shape else "a scalar"


def swizzle_indices(name: str, shape: Shape) -> list[int] | None:
    """The components that an attribute like `xzy` picks, or None if it is not a swizzle."""
    letters = _GROUP_OF.get(name[:1])
    if letters is None or len(name) > 4 or len(shape) != 1 or name.strip(letters):
        return None
    indices = [*map(letters.index, name)]
    if max(indices) >= shape[0]:
        raise KernelSyntaxError(f"a {shape[0]}-vector has no `.{name}`: it has only {', '.join(letters[: shape[0]])}")
    return indices


def product_shape(left: Shape, right: Shape) -> Shape:
    if not left or not right or left[-1] != right[0]:
        raise KernelTypeError(
            f"cannot multiply {describe_shape(left)} by {describe_shape(right)} with `@`\n"
            + ("The left side needs as many columns as the right has rows." if left and right else "Use `*` to scale.")
        )
    return left[:-1] + right[1:]


def common_shape(operation: str, shapes: Sequence[Shape]) -> Shape:
    """The shape of an elementwise result: scalars broadcast, and nothing else does."""
    distinct = list(dict.fromkeys(shape for shape in shapes if shape))
    if len(distinct) > 1:
        raise KernelTypeError(f"cannot apply `{operation}` to {' and '.join(map(describe_shape, distinct))}")
    return distinct[0] if distinct else ()


def _operator(name: str) -> Callable[..., Computed]:
    return lambda self, *other: self._apply(name, self, *other)


def _reflected(name: str) -> Callable[..., Computed]:
    return lambda self, other: self._apply(name, other, self)


class Operand:
    """A scalar, vector or matrix. Subclasses say how to compute, and how to gather components."""

    __slots__ = ()
    __array_priority__ = 100  # So that `array * vector` comes here rather than to NumPy.

    def get_shape(self) -> Shape:
        raise NotImplementedError

    def __getitem__(self, index: Subscript) -> Computed:
        raise NotImplementedError

    def __setitem__(self, index: Subscript, value: object) -> None:
        raise NotImplementedError

    @staticmethod
    def _apply(operation: str, *operands: object) -> Computed:
        raise NotImplementedError

    @staticmethod
    def _gather(components: object) -> Operand:
        raise NotImplementedError

    def _snapshot(self) -> Self:
        """The value as it is now, cheap to read many times."""
        return self

    __add__, __radd__ = _operator("+"), _reflected("+")
    __sub__, __rsub__ = _operator("-"), _reflected("-")
    __mul__, __rmul__ = _operator("*"), _reflected("*")
    __truediv__, __rtruediv__ = _operator("/"), _reflected("/")
    __floordiv__, __rfloordiv__ = _operator("//"), _reflected("//")
    __mod__, __rmod__ = _operator("%"), _reflected("%")
    __pow__, __rpow__ = _operator("**"), _reflected("**")
    __matmul__, __rmatmul__ = _operator("@"), _reflected("@")
    __and__, __rand__ = _operator("&"), _reflected("&")
    __or__, __ror__ = _operator("|"), _reflected("|")
    __xor__, __rxor__ = _operator("^"), _reflected("^")
    __lshift__, __rlshift__ = _operator("<<"), _reflected("<<")
    __rshift__, __rrshift__ = _operator(">>"), _reflected(">>")
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")
    __neg__, __invert__, __abs__ = _operator("neg"), _operator("~"), _operator("abs")
    __hash__ = object.__hash__

    def __pos__(self) -> Computed:
        return self._snapshot()

    @property
    def ndim(self) -> int:
        return len(self.get_shape())

    @property
    def dtype(self) -> Any:
        raise NotImplementedError

    def element_type(self) -> Any:
        return self.dtype

    @property
    def n(self) -> int:
        """The number of rows, which for a vector is its length."""
        return self._require("`.n`", 1, 2)[0]

    @property
    def m(self) -> int:
        """The number of columns; 1 for a vector."""
        return (*self._require("`.m`", 1, 2), 1)[1]

    def __len__(self) -> int:
        return self._require("`len`", 1, 2)[0]

    def __iter__(self) -> Iterator[Computed]:
        return iter(self.to_list())

    def to_list(self) -> list[Computed]:
        """The components of a vector, or a list of a matrix's rows."""
        shape, value = self._require("iteration", 1, 2), self._snapshot()
        if len(shape) == 1:
            return [value[i] for i in range(shape[0])]
        return [[value[i, j] for j in range(shape[1])] for i in range(shape[0])]

    def fill(self, value: object) -> None:
        self[(slice(None),) * len(self._require("`fill`", 1, 2))] = value

    def sum(self) -> Computed:
        return self._apply("sum", self)

    def max(self) -> Computed:
        return self._reduce("max")

    def min(self) -> Computed:
        return self._reduce("min")

    def any(self) -> Computed:
        return self._apply("any", self)

    def all(self) -> Computed:
        return self._apply("all", self)

    def dot(self, other: object) -> Computed:
        return self._apply("dot", self, other)

    def norm_sqr(self) -> Computed:
        value = self._snapshot()
        return value.dot(value)

    def norm(self, eps: Quantity = 0) -> Computed:
        """The length, `sqrt(norm_sqr() + eps)`."""
        return self._apply("sqrt", _plus(self.norm_sqr(), eps))

    def norm_inv(self, eps: Quantity = 0) -> Computed:
        return self._apply("rsqrt", _plus(self.norm_sqr(), eps))

    def normalized(self, eps: Quantity = 0) -> Computed:
        """The vector over `norm() + eps`."""
        self._require("`normalized`", 1)
        value = self._snapshot()
        return value / _plus(value.norm(), eps)

    def cross(self, other: object) -> Computed:
        """The cross product of 3-vectors; for 2-vectors, its z component."""
        a, b = self._snapshot(), self._as_operand(other)
        if a.get_shape() != b.get_shape() or a.get_shape() not in ((2,), (3,)):
            shapes = f"{describe_shape(a.get_shape())} and {describe_shape(b.get_shape())}"
            raise KernelTypeError(f"`cross` takes two 2-vectors or two 3-vectors, not {shapes}")
        return a[0] * b[1] - a[1] * b[0] if a.n == 2 else self._apply("cross", a, b)

    def outer_product(self, other: object) -> Computed:
        other = self._as_operand(other)
        self._require("`outer_product`", 1)
        other._require("`outer_product`", 1)
        return self._apply("outer", self, other)

    def transpose(self) -> Computed:
        if self.ndim == 1:
            raise KernelTypeError("a vector has no transpose\nFor `a @ b.transpose()`, write `a.outer_product(b)`.")
        self._require("`transpose`", 2)
        return self._apply("transpose", self)

    def trace(self) -> Computed:
        rows = self._square_rows("trace")
        return functools.reduce(lambda a, b: a + b, (row[k] for k, row in enumerate(rows)))

    def determinant(self) -> Computed:
        rows = self._square_rows("determinant", limit=4)
        everything = tuple(range(len(rows)))
        return _minors(rows)(everything, everything)

    def inverse(self) -> Computed:
        rows = self._square_rows("inverse", limit=4)
        minor, everything = _minors(rows), tuple(range(len(rows)))

        def cofactor(i: int, j: int) -> Computed:
            value = minor(_without(everything, i), _without(everything, j))
            return -value if (i + j) % 2 else value

        adjugate = self._gather([[cofactor(j, i) for j in everything] for i in everything])
        return adjugate * self._apply("/", 1.0, minor(everything, everything))

    def _reduce(self, operation: str) -> Computed:
        components = self.to_list() if self.ndim == 1 else [x for row in self.to_list() for x in row]
        return functools.reduce(functools.partial(self._apply, operation), components)

    def _as_operand(self, other: object) -> Operand:
        return other._snapshot() if isinstance(other, Operand) else self._gather(other)

    def _require(self, what: str, *ranks: int) -> Shape:
        shape = self.get_shape()
        if len(shape) not in ranks:
            wanted = " or ".join(("a vector", "a matrix")[rank - 1] for rank in ranks)
            raise KernelTypeError(f"{what} needs {wanted}, not {describe_shape(shape)}")
        return shape

    def _square_rows(self, method: str, limit: int | None = None) -> list[list[Computed]]:
        shape = self._require(f"`{method}`", 2)
        if shape[0] != shape[1]:
            raise KernelTypeError(f"`{method}` needs a square matrix, not {describe_shape(shape)}")
        if limit is not None and shape[0] > limit:
            raise CompilationError(f"`{method}` takes matrices up to {limit}x{limit}, not {describe_shape(shape)}")
        return self.to_list()


# A scalar, vector or matrix, known now or only at run time.
Quantity: TypeAlias = Number | Operand
# What stands between the brackets of a tensor or an array.
Subscript: TypeAlias = Quantity | HostArray | slice | EllipsisType | Sequence["Subscript"] | None


def _plus(value: Computed, eps: Quantity) -> Computed:
    return value if isinstance(eps, int | float) and eps == 0 else value + eps


def _without(indices: tuple[int, ...], position: int) -> tuple[int, ...]:
    return indices[:position] + indices[position + 1 :]


def _minors(entries: list[list[Computed]]) -> Callable[[tuple[int, ...], tuple[int, ...]], Computed]:
    """Determinants of submatrices, by expansion along the first row, each computed once."""

    @functools.cache
    def minor(rows: tuple[int, ...], columns: tuple[int, ...]) -> Computed:
        if len(rows) <= 1:
            return entries[rows[0]][columns[0]] if rows else 1
        total, *terms = (entries[rows[0]][c] * minor(rows[1:], _without(columns, k)) for k, c in enumerate(columns))
        for k, term in enumerate(terms):
            total = total + term if k % 2 else total - term
        return total

    return minor
