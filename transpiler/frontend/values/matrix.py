"""Vectors and matrices of Python numbers, their types, and the operations that take those or run-time values."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from glisk.transpiler.errors import KernelIndexError, KernelRuntimeError, KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.state.context import active_tracer
from glisk.transpiler.frontend.values import expr, host
from glisk.transpiler.frontend.values.compound import CompoundType
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import (
    Computed,
    Extents,
    HostArray,
    HostValue,
    PythonValue,
    ScalarName,
)
from glisk.transpiler.frontend.values.members import Link
from glisk.transpiler.frontend.values.scalars import check_element_shape, scalar_type
from glisk.transpiler.frontend.values.tensors import (
    Operand,
    Subscript,
    common_shape,
    describe_shape,
    is_sequence,
    product_shape,
    swizzle_indices,
)
from glisk.transpiler.frontend.values.varying import Varying, derived, pin, varies
from glisk.transpiler.ir import ops, types
from glisk.transpiler.public import public

# A scalar type for each component, in lists nested as the components are.
_PerComponent: TypeAlias = list[Any] | tuple[object, ...] | HostArray

_HOST_VALUES = (int, float, np.number, np.bool_, np.ndarray)


def as_array(value: object) -> HostArray:
    """`np.asarray`, which would try two protocols that a matrix lacks before the one that it has."""
    return value.to_numpy() if isinstance(value, Matrix) else np.asarray(value)


def is_runtime(value: object) -> bool:
    """Whether any part of a number, tensor or nested list is only known when the kernel runs."""
    if isinstance(value, list | tuple):
        return any(map(is_runtime, value))
    if isinstance(value, Varying):
        return False
    return isinstance(value, Expr) or isinstance(value, Matrix) and value._form.dtype == object


def apply(operation: str, *operands: object) -> Computed:
    """An operator or built-in function by name, computed now if every operand is known."""
    if is_runtime(operands):
        return expr.apply(operation, *operands)
    if varies(operands) and active_tracer.get() is not None:
        result = derived(apply, operation, *operands)
        return expr.apply(operation, *operands) if result is NotImplemented else result
    given = [as_array(x) if isinstance(x, Matrix | list | tuple) else x for x in operands]
    arrays: list[HostValue] = [x for x in given if isinstance(x, _HOST_VALUES)]
    has_matrix = any(isinstance(x, Matrix) for x in operands)
    if len(arrays) < len(given):
        if has_matrix and operation in ("==", "!="):
            return NotImplemented
        raise KernelTypeError(f"cannot apply `{operation}` to {' and '.join(type(x).__name__ for x in operands)}")
    if has_matrix and operation in ("==", "!=") and any(np.result_type(x) == np.float32 for x in arrays):
        arrays = [np.asarray(x, np.float32) for x in arrays]  # A literal equals its f32, as it does in a kernel.
    if has_matrix and operation == "@" and not any(isinstance(x, np.ndarray) for x in operands):
        product_shape(*map(np.shape, arrays))
    if has_matrix and active_tracer.get() is not None and not _numpy_agrees(operation, arrays):
        return expr.apply(operation, *operands)
    result = host.OPERATIONS[operation](*arrays)
    if isinstance(result, np.ndarray) and result.ndim:
        return _from_array(result) if has_matrix else result
    return result.item() if isinstance(result, np.ndarray | np.generic) else result


def _numpy_agrees(operation: str, arrays: Sequence[HostValue]) -> bool:
    """Whether NumPy gives what a kernel would. It broadcasts further, and has other ideas about integers."""
    shapes, kinds = [np.shape(x) for x in arrays], {np.result_type(x).kind for x in arrays}
    if operation == "@":
        product_shape(*shapes)
    elif operation != "outer":
        common_shape(operation, shapes)
    return "b" not in kinds and ("f" in kinds or operation not in ("**", "<<", "//", "%", "bit_shr"))


def gather(components: object, dtype: ScalarName | None = None) -> Computed:
    """A vector from numbers, or a matrix from rows; a run-time one if any component is."""
    return Matrix(components, dtype)


def cast(obj: object, dtype: ScalarName, saturate: bool = False) -> Computed:
    """Convert a scalar, or each component. `saturate` clamps to the type's range instead of wrapping."""
    target = scalar_type(dtype)
    if active_tracer.get() is not None:
        return expr.cast(obj, target, saturate)
    array = np.asarray(obj)
    if saturate and ops.SATURATE.fold is not None:
        array = np.asarray(ops.SATURATE.fold(array, target))
    converted = array.astype(target.numpy)
    if isinstance(obj, Matrix | list | tuple):
        return _from_array(converted)
    return converted if converted.ndim else converted.item()


def _from_array(entries: HostArray, kind: type[Matrix] | None = None) -> Matrix:
    matrix = object.__new__(kind or (Vector if entries.ndim == 1 else Matrix))
    matrix.__dict__["entries"] = entries
    return matrix


def _number_of(index: PythonValue, shape: tuple[int, ...]) -> int | None:
    """Which component plain integers pick, counting row by row."""
    if type(index) is int and len(shape) == 1:
        return range(shape[0])[index]
    if type(index) is tuple and len(index) == len(shape) == 2 and type(index[0]) is type(index[1]) is int:
        return range(shape[0])[index[0]] * shape[1] + range(shape[1])[index[1]]
    return None


@public("glisk")
class Matrix(Operand):
    """A matrix, from a list of rows; or a vector, from a list of numbers. `dt` converts the components."""

    entries: HostArray
    _link: Link | None = None
    _apply = staticmethod(apply)
    _gather = staticmethod(gather)

    def __new__(cls, arr: object, dt: ScalarName | None = None) -> Computed:
        if not isinstance(arr, list | tuple | range | np.ndarray | Operand):
            raise KernelTypeError(f"a {cls.__name__} is made from a list, tuple or array, not {type(arr).__name__}")
        in_kernel = active_tracer.get() is not None
        if in_kernel or isinstance(arr, range):
            check_element_shape(len(arr))
        if in_kernel and (dt is not None or is_runtime(arr)):
            return expr.to_expr(arr) if dt is None else expr.cast(arr, scalar_type(dt))
        if varies(arr) and (made := derived(cls, arr)) is not NotImplemented:
            return made
        try:
            entries = np.array(pin(arr))
        except ValueError:
            raise KernelTypeError("the rows of a matrix must all have the same length") from None
        if entries.ndim not in (1, 2) or entries.dtype.kind not in "biuf":
            raise KernelTypeError(f"a {cls.__name__} holds numbers in one or two dimensions, not {arr!r}")
        return _from_array(entries if dt is None else entries.astype(scalar_type(dt).numpy))

    def __init__(self, arr: object, dt: ScalarName | None = None) -> None:
        """All is done in `__new__`, which may have to make a run-time value instead."""

    _over = staticmethod(_from_array)

    @staticmethod
    def _linked(link: Link) -> Matrix:
        """An array's element. It has no `entries` of its own: they are read at each use."""
        matrix: Matrix = object.__new__(type(link.form))
        matrix.__dict__["_link"] = link
        return matrix

    @property
    def _form(self) -> HostArray:
        """Entries that are good for their shape and dtype."""
        return self.entries if self._link is None else self._link.form.entries

    def _snapshot(self) -> Computed:
        return self if self._link is None else _from_array(self.entries)

    def get_shape(self) -> tuple[int, ...]:
        return tuple(self._form.shape)

    @property
    def dtype(self) -> Any:
        """The component type that a kernel gives it."""
        return scalar_type({"f": float, "b": bool}.get(self._form.dtype.kind, int))

    def __getitem__(self, index: Subscript) -> Computed:
        if (link := self._link) is not None and (number := _number_of(index, link.form.entries.shape)) is not None:
            return link.read_part(number)
        if is_runtime(index):
            return expr.to_expr(self)[index]
        part = self.entries[self._checked(index)]
        if isinstance(part, np.ndarray):
            return _from_array(part.copy())
        return part.item() if self._link and isinstance(part, np.generic) else part  # as a scalar field gives it

    def __setitem__(self, index: Subscript, value: object) -> None:
        link = self._link if type(value) in (int, float) else None
        if link is not None and (number := _number_of(index, link.form.entries.shape)) is not None:
            return link.write_part(number, value)
        index = self._checked(index)
        if self._link is None:
            if is_runtime(value):
                vars(self)["entries"] = self.entries.astype(object)
            self.entries[index] = value
            return
        entries, touched = self._form.copy(), np.zeros(self._form.shape, bool)
        entries[index], touched[index] = value, True
        for number in np.flatnonzero(touched).tolist():
            self._link.write_part(number, entries.flat[number])

    def _checked(self, index: Subscript) -> tuple[PythonValue, ...]:
        indices = tuple(index) if isinstance(index, tuple | list | Matrix) else (index,)
        if len(indices) != self._form.ndim:
            raise IndexCountError(f"{describe_shape(self.get_shape())} takes {self.ndim} indices, not {len(indices)}")
        return indices

    def __getattr__(self, name: str) -> Computed:
        if name == "entries" and self._link is not None:
            return self._link.read().entries.copy()
        indices = None if name == "entries" else swizzle_indices(name, self._form.shape)
        if indices is None:
            raise AttributeError(f"a {type(self).__name__} has no attribute `{name}`")
        return self[indices[0]] if len(indices) == 1 else _from_array(self.entries[indices])

    def __setattr__(self, name: str, value: PythonValue) -> None:
        indices = swizzle_indices(name, self._form.shape) if name != "entries" else None
        if indices is None:
            return super().__setattr__(name, value)
        if len(indices) == 1 and type(value) in (int, float):
            return self.__setitem__(indices[0], value)
        values = list(value) if isinstance(value, Matrix | list | tuple | np.ndarray) else [value] * len(indices)
        if len(values) != len(indices):
            raise KernelRuntimeError(f"`.{name}` takes {len(indices)} components, not {len(values)}")
        for index, component in zip(indices, values, strict=True):
            self[index] = component

    def to_list(self) -> list[Computed]:
        return list(self.entries.tolist())

    def to_numpy(self) -> HostArray:
        return (self if self._link is None else self._link.read()).entries.copy()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        return np.array(self.entries, dtype)

    def __pos__(self) -> Computed:
        return _from_array(self.entries.copy())

    def __bool__(self) -> bool:
        """A comparison holds if it does for every component. Any other matrix is true, like a list."""
        return self.entries.dtype != bool or bool(self.entries.all())

    def __ne__(self, other: object) -> Computed:
        differs = apply("!=", self, other)
        return _from_array(differs.entries, _Differences) if isinstance(differs, Matrix) else differs

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[object, ...]:
        return (Vector if self.ndim == 1 else Matrix), (self.entries,)

    def __repr__(self) -> str:
        return str(self.entries)

    def cast(self, dtype: ScalarName) -> Computed:
        return cast(self, dtype)

    @staticmethod
    def zero(dt: ScalarName, n: int, m: int | None = None) -> Computed:
        return Matrix(np.zeros(check_element_shape(n, m), int), dt)

    @staticmethod
    def one(dt: ScalarName, n: int, m: int | None = None) -> Computed:
        return Matrix(np.ones(check_element_shape(n, m), int), dt)

    @staticmethod
    def identity(dt: ScalarName, n: int) -> Computed:
        return Matrix(np.identity(check_element_shape(n, n)[0], int), dt)

    @staticmethod
    def unit(n: int, i: Computed, dt: ScalarName | None = None) -> Computed:
        """The vector of length `n` that is 1 at `i` and 0 elsewhere."""
        (length,) = check_element_shape(n)
        if not is_runtime(i) and not 0 <= i < length:
            raise KernelIndexError(f"a {length}-vector has no component {i}")
        return Matrix(Matrix(range(length)) == i, int if dt is None else dt)

    @staticmethod
    def diag(dim: int, val: Computed) -> Computed:
        """The square matrix with `val` all along its diagonal."""
        size, _ = check_element_shape(dim, dim)
        zero = expr.cast(0, val.dtype) if is_runtime(val) else 0
        return Matrix([[val if i == j else zero for j in range(size)] for i in range(size)])

    @staticmethod
    def rows(rows: Sequence[object]) -> Computed:
        matrix = Matrix(list(rows))
        if matrix.ndim != 2:
            raise KernelTypeError("`rows` and `cols` take a list of vectors, not of scalars")
        return matrix

    @staticmethod
    def cols(cols: Sequence[object]) -> Computed:
        return Matrix.rows(cols).transpose()

    @staticmethod
    def field(
        n: int,
        m: int,
        dtype: ScalarName | _PerComponent,
        *arguments: PythonValue,
        ndim: int = 2,
        **options: PythonValue,
    ) -> Any:
        """A field of matrices; takes `shape` and the other options of `ti.field`."""
        return _matrix_type(n, m if ndim == 2 else None, dtype).field(*arguments, **options)

    @staticmethod
    def ndarray(n: int, m: int, dtype: ScalarName | _PerComponent, shape: Extents) -> Any:
        return _matrix_type(n, m, dtype).ndarray(shape)


@public("glisk")
class Vector(Matrix):
    """A vector, from a list of numbers. `dt` converts the components."""

    @staticmethod
    def field(n: int, dtype: ScalarName | _PerComponent, *arguments: PythonValue, **options: PythonValue) -> Any:  # type: ignore[override]
        """A field of vectors; takes `shape` and the other options of `ti.field`."""
        return _matrix_type(n, None, dtype).field(*arguments, **options)

    @staticmethod
    def ndarray(n: int, dtype: ScalarName | _PerComponent, shape: Extents) -> Any:  # type: ignore[override]
        return _matrix_type(n, None, dtype).ndarray(shape)


class IndexCountError(KernelIndexError, AssertionError):
    pass


class _Differences(Matrix):
    """What `a != b` gives: true if any component differs."""

    def __bool__(self) -> bool:
        return bool(self.entries.any())


@public("glisk.lang.matrix")
class MatrixType(CompoundType):
    """`n` rows of `m` components, or a vector of `n`. In an ndarray annotation, None matches any size or dtype."""

    def __init__(self, n: int | None, m: int | None, dtype: ScalarName | None, ndim: int | None = None) -> None:
        self.ndim = ndim or (1 if m is None else 2)
        # Only a pattern has None for a size or a dtype, and it makes no values. So its users need not check.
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

    def shape(self) -> list[int]:
        return list(self.get_shape())

    def element_type(self) -> Any:
        """The type of a component."""
        return self.dtype

    @property
    def tensor_type(self) -> MatrixType:
        return self

    def __call__(self, *parts: object) -> Computed:
        """From one scalar for all components, or from any mix of scalars, lists, vectors and rows, in order."""
        if active_tracer.get() is None and len(given := _flatten(parts)) > (size := math.prod(self.get_shape())) > 0:
            # Taichi allows this in Python scope, and libraries rely on it to go from three dimensions to two.
            warnings.warn(f"{describe_shape(self.get_shape())} keeps only {size} of {len(given)} values", stacklevel=2)
            parts = (given[:size],)
        return self._from_parts(*parts)

    def _from_parts(self, *parts: object) -> Computed:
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

    def cast(self, value: object) -> Computed:
        if isinstance(value, Operand) and value.get_shape() not in ((), self.get_shape()):
            raise KernelTypeError(
                f"expected {describe_shape(self.get_shape())}, not {describe_shape(value.get_shape())}"
            )
        return self._from_parts(value)

    def _key(self) -> tuple[object, ...]:
        return self.get_shape(), self.dtype

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MatrixType) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self.get_shape())

    def __reduce__(self) -> tuple[object, ...]:
        return (vector, (self.n, self._dtype)) if self.ndim == 1 else (matrix, (self.n, self.m, self._dtype))

    def to_string(self) -> str:
        name = "VectorType" if self.ndim == 1 else "MatrixType"
        return f"{name}[{','.join(map(str, self.get_shape()))}, {self.dtype or ''}]"

    __repr__ = to_string


@public("glisk.types")
def vector(n: int | None = None, dtype: ScalarName | None = None) -> Any:
    """The type of vectors with `n` components of `dtype`."""
    return MatrixType(n, None, dtype, ndim=1)


@public("glisk.types")
def matrix(n: int | None = None, m: int | None = None, dtype: ScalarName | None = None) -> Any:
    """The type of matrices with `n` rows and `m` columns of `dtype`."""
    return MatrixType(n, m, dtype, ndim=2)


def _matrix_type(n: int, m: int | None, dtype: ScalarName | _PerComponent) -> MatrixType:
    if isinstance(dtype, list | tuple | np.ndarray):
        dtypes = {scalar_type(each) for each in np.array(dtype, object).flat}
        if len(dtypes) != 1:
            raise KernelRuntimeError("the components of a vector or matrix must all have the same type")
        (dtype,) = dtypes
    return MatrixType(n, m, dtype)


def _flatten(parts: Iterable[object]) -> list[object]:
    return [x for part in parts for x in (_flatten(part) if is_sequence(part) else [_settled(part)])]


def _settled(value: object) -> object:
    return value._snapshot() if isinstance(value, Operand) else value
