"""What fields and ndarrays of scalars, vectors and matrices share: their contents, as Python sees them."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from glisk.runtime import session
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.devices.base import Span
from glisk.transpiler.errors import KernelIndexError, KernelRuntimeError, KernelRuntimeTypeError, KernelSyntaxError
from glisk.transpiler.frontend.state.context import active_tracer
from glisk.transpiler.frontend.values.arrays import Indexable
from glisk.transpiler.frontend.values.datatypes import MatrixType
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.scalars import scalar_type
from glisk.transpiler.ir.types import ArrayType, Numeric, Scalar, tensor

MAX_AXES = 12


class ShapeError(KernelRuntimeError, ValueError, AssertionError):
    """A shape is not a valid one, or two do not match. Taichi raises each of the bases in one place or another."""


class HostIndexError(KernelIndexError, AssertionError):
    """Python code indexed an array out of bounds, or with the wrong number of indices."""


class NotIterable(KernelSyntaxError, TypeError, NotImplementedError):
    def __init__(self) -> None:
        super().__init__("only a kernel's run-time `for` visits an array's indices; in Python, loop over `to_numpy()`")


class Layout(enum.Enum):
    """Whether an element's components lie side by side (AOS), or each in a plane of its own (SOA)."""

    AOS = 0
    SOA = 1


class View(NamedTuple):
    """Component c of element (i, j) is scalar `start + i*strides[0] + j*strides[1] + c*component_stride` of `span`."""

    span: Span
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    element_shape: tuple[int, ...]
    strides: tuple[int, ...]
    component_stride: int
    start: int


class Contents:
    """An array's scalars in its storage: all of each element, or only the component numbered `component`."""

    def __init__(self, storage: Storage, type: ArrayType, shape: tuple[int, ...], component: int | None = None) -> None:
        self.storage, self.type, self.shape, self.component = storage, type, shape, component
        self.dtype = type.element.scalar.numpy
        self.element_shape = type.element.shape if component is None else ()
        self.strides = type.strides(shape)
        self.component_stride = type.component_stride or math.prod(shape)
        self.start = (component or 0) * self.component_stride

    @staticmethod
    def allocate(type: ArrayType, shape: tuple[int, ...], label: str) -> Contents:
        return Contents(
            Storage(session.current(), type.scalars(shape) * type.element.scalar.numpy.itemsize, label), type, shape
        )

    def read(self) -> NDArray[Any]:
        return np.asarray(self._window(self._read_all()), order="C")

    def write(self, data: NDArray[Any]) -> None:
        self.storage.write(0, self.laid_out(data))

    def laid_out(self, data: NDArray[Any]) -> NDArray[Any]:
        """The storage's scalars, with every element set from `data`, which broadcasts to `full_shape`."""
        if not (self.type.planar or self.type.order or self.component is not None) and data.shape == self.full_shape:
            return data
        scalars = np.zeros(self._count, self.dtype) if self.component is None else self._read_all()
        self._window(scalars)[...] = data
        return scalars

    def fill(self, element: NDArray[Any]) -> None:
        count = math.prod(self.shape)
        if self.type.planar:
            for number, value in enumerate(element.ravel()):
                self.storage.repeat(self._bytes(self.start + number * self.component_stride), np.array(value), count)
        elif self.component is None:
            self.storage.repeat(0, element, count)
        else:
            self.write(element)

    def read_element(self, start: int) -> NDArray[Any]:
        size = math.prod(self.element_shape)
        if self.component_stride == 1:
            return self.storage.read(self._bytes(start), size, self.dtype).reshape(self.element_shape)
        offsets = (self._bytes(start + number * self.component_stride) for number in range(size))
        return np.concatenate([self.storage.read(at, 1, self.dtype) for at in offsets]).reshape(self.element_shape)

    def write_components(self, start: int, values: NDArray[Any], first: int = 0) -> None:
        if self.component_stride == 1:
            self.storage.write(self._bytes(start + first), values)
            return
        for number, value in enumerate(values.reshape(-1, 1), first):
            self.storage.write(self._bytes(start + number * self.component_stride), value)

    def locate(self, key: Any) -> int:
        """The first scalar of the element that Python code indexes with `key`."""
        indices = _indices(key)
        if len(indices) != len(self.shape):
            wanted = f"{len(self.shape)} indices, not {len(indices)}" if self.shape else "the index `[None]`"
            raise HostIndexError(f"{self.storage.label} takes {wanted}")
        start = self.start
        for index, first, extent, stride in zip(indices, self.type.starts, self.shape, self.strides, strict=True):
            if not first <= index < first + extent:
                offset = f" and offset {self.type.offset}" if self.type.offset else ""
                raise HostIndexError(f"index {indices} is out of bounds for {self.storage.label}{offset}")
            start += (index - first) * stride
        return start

    @property
    def full_shape(self) -> tuple[int, ...]:
        return self.shape + self.element_shape

    @property
    def _count(self) -> int:
        return self.type.scalars(self.shape)

    def _bytes(self, scalars: int) -> int:
        return scalars * self.dtype.itemsize

    def _read_all(self) -> NDArray[Any]:
        return self.storage.read(0, self._count, self.dtype)

    def _window(self, scalars: NDArray[Any]) -> NDArray[Any]:
        inner = [self.component_stride * math.prod(self.element_shape[k + 1 :]) for k in range(len(self.element_shape))]
        return as_strided(scalars[self.start :], self.full_shape, [self._bytes(s) for s in (*self.strides, *inner)])


class NumericArray(Indexable):
    """The methods that read and write an array from Python. Reading waits for the kernels launched before."""

    _element: Numeric
    _contents: Contents

    @property
    def dtype(self) -> Scalar:
        """The type of each scalar."""
        return self._element.scalar

    @property
    def element_shape(self) -> tuple[int, ...]:
        return self._element.shape

    def to_numpy(self, dtype: Any = None) -> NDArray[Any]:
        """A copy, whose shape is the array's followed by the element's."""
        refuse_in_kernel("`to_numpy`", "Index the array here instead.")
        data = self._contents.read()
        return data if dtype is None else data.astype(dtype.numpy if isinstance(dtype, Scalar) else dtype, copy=False)

    def from_numpy(self, arr: Any) -> None:
        """Copy in an array of the shape that `to_numpy` gives, converting its dtype."""
        refuse_in_kernel("`from_numpy`", "Pass the data as an argument, and copy it in a loop.")
        contents, data = self._contents, numbers(arr, self.dtype)
        # A vector may come as a column, and a column as a vector.
        rank = len(contents.shape)
        if data.shape[:rank] != contents.shape or _as_column(data.shape[rank:]) != _as_column(contents.element_shape):
            raise ShapeError(f"{contents.storage.label} needs data of shape {contents.full_shape}, not {data.shape}")
        contents.write(data.reshape(contents.full_shape))

    def to_torch(self, device: Any = None, *arguments: Any, **options: Any) -> Any:
        import torch  # type: ignore[import-not-found, unused-ignore]

        return torch.from_numpy(self.to_numpy(*arguments, **options)).to(device or "cpu")

    def from_torch(self, arr: Any) -> None:
        self.from_numpy(arr.detach().cpu().numpy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an array on the device can only be copied to NumPy, not shared with it")
        return NumericArray.to_numpy(self, dtype)

    def __setstate__(self, data: NDArray[Any]) -> None:
        # The device is left alone until first use: executors unpickle results on a thread that cannot reach it.
        self._contents.storage.initial = np.frombuffer(self._contents.laid_out(data).tobytes(), np.uint8)

    def copy_from(self, other: Any) -> None:
        """Copy a field or ndarray of the same shape, converting its dtype."""
        refuse_in_kernel("`copy_from`", "Copy in a loop instead: `for I in ti.grouped(a): a[I] = b[I]`.")
        if not isinstance(other, NumericArray):
            raise KernelRuntimeTypeError(f"`copy_from` takes a field or an ndarray, not {type(other).__name__}")
        target, source = self._contents, other._contents
        if (target.shape, target.element_shape) != (source.shape, source.element_shape):
            raise ShapeError(f"cannot copy {source.storage.label} into {target.storage.label}: the shapes differ")
        if target.type != source.type or target.component is not None or source.component is not None:
            self.from_numpy(source.read())
        elif target.storage is not source.storage:
            target.storage.session.device.copy(target.storage.span, source.storage.span)

    def _fill(self, value: Any) -> None:
        self._contents.fill(self._as_element(value))

    def _read(self, key: Any) -> Any:
        contents = self._contents
        start = contents.locate(key)
        element = contents.read_element(start)
        if not element.shape:
            return element.item()

        def write(index: tuple[int, ...], value: Any) -> None:
            contents.write_components(
                start, numbers(value, self.dtype), int(np.ravel_multi_index(index, element.shape))
            )

        # Python code expects Python's arithmetic, not that of narrow types.
        wide = np.float64 if self.dtype.is_float else element.dtype if self.dtype.bits == 64 else np.int64
        return Matrix._linked(element.astype(wide), write)

    def _write(self, key: Any, value: Any) -> None:
        self._contents.write_components(self._contents.locate(key), self._as_element(value))

    def _as_element(self, value: Any) -> NDArray[Any]:
        data, shape = numbers(value, self.dtype), self.element_shape
        if data.size == 1:
            return np.full(shape, data.ravel()[0])
        if _as_column(data.shape) != _as_column(shape):
            raise ShapeError(f"an element of {self._contents.storage.label} has shape {shape}, not {data.shape}")
        return data.reshape(shape)

    def __iter__(self) -> NoReturn:
        raise NotIterable

    def _view(self) -> View:
        c = self._contents
        return View(c.storage.span, c.dtype, c.shape, c.element_shape, c.strides, c.component_stride, c.start)


def refuse_in_kernel(what: str, advice: str) -> None:
    """Guards what would otherwise happen once, while compiling, rather than at each call."""
    if active_tracer.get() is not None:
        raise KernelSyntaxError(f"{what} only works in Python scope, not inside a kernel\n{advice}")


def numbers(value: Any, scalar: Scalar) -> NDArray[Any]:
    """`value` as an array of `scalar`, converted as a kernel would: floats truncate, and integers wrap."""
    data = np.asarray(value)
    if data.dtype.kind not in "biuf":
        found = f"an array of {data.dtype}" if isinstance(value, np.ndarray) else repr(value)
        raise KernelRuntimeTypeError(f"expected numbers that fit in 64 bits, not {found}")
    if scalar.name == "u64" and data.dtype.kind == "f" and isinstance(value, list | tuple):
        return np.array(value, np.uint64)  # NumPy makes floats of a mix of small and huge integers
    return data.astype(scalar.numpy, copy=False)


def element_type(dtype: Any) -> Numeric:
    """The IR type of a scalar, vector or matrix type as users name it."""
    return tensor(dtype.dtype, dtype.get_shape()) if isinstance(dtype, MatrixType) else scalar_type(dtype)


def user_type(element: Numeric) -> Any:
    """The inverse of `element_type`."""
    n, m = (*element.shape, None, None)[:2]
    return MatrixType(n, m, element.scalar) if element.shape else element


def integers(given: Any, what: str) -> tuple[int, ...]:
    """One integer, or several, as a tuple."""
    parts = given if isinstance(given, Sequence | Matrix) or np.ndim(given) else [given]
    try:
        return tuple(map(operator.index, parts))
    except TypeError:
        raise KernelRuntimeTypeError(f"{what} must be an integer or a tuple of integers, not {given!r}") from None


def checked_shape(given: Any) -> tuple[int, ...]:
    shape = integers(given, "a shape")
    if not all(0 < extent < 2**31 for extent in shape):
        raise ShapeError(f"{shape} is not a valid shape: every extent must be positive, and below 2**31")
    if len(shape) > MAX_AXES:
        raise ShapeError(f"an array may have up to {MAX_AXES} axes, not {len(shape)}")
    return shape


def _indices(key: Any) -> tuple[int, ...]:
    if type(key) is int:
        return (key,)
    parts = [] if key is None else key if isinstance(key, tuple) else [key]
    if any(isinstance(part, slice) for part in parts):
        raise KernelRuntimeTypeError("an array on the device cannot be sliced: slice what `to_numpy()` gives")
    return tuple(index for part in parts for index in ((part,) if type(part) is int else integers(part, "an index")))


def _as_column(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape, 1) if len(shape) == 1 else shape
