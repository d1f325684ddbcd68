"""What fields and ndarrays of scalars, vectors and matrices share: the methods that Python code calls."""

from __future__ import annotations

import enum
from copy import deepcopy
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from glisk.runtime import stream
from glisk.runtime.arrays import sharing, twins
from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.elements import Element, Holdable, Indices, read_one_last_time
from glisk.runtime.arrays.shapes import ShapeError
from glisk.runtime.devices.base import Span
from glisk.transpiler.errors import KernelRuntimeTypeError, KernelSyntaxError
from glisk.transpiler.frontend.state.context import active_tracer
from glisk.transpiler.frontend.values.datatypes import MatrixType
from glisk.transpiler.frontend.values.matrix import Matrix, as_array
from glisk.transpiler.frontend.values.scalars import scalar_type
from glisk.transpiler.ir.types import Numeric, Scalar, tensor, u64
from glisk.transpiler.public import public


class NotIterable(KernelSyntaxError, TypeError, NotImplementedError):
    def __init__(self) -> None:
        super().__init__("only a kernel's run-time `for` visits an array's indices; in Python, loop over `to_numpy()`")


@public("glisk")
class Layout(enum.Enum):
    """Whether an element's components lie side by side (AOS), or each in a plane of its own (SOA). NULL is neither."""

    AOS = 0
    SOA = 1
    NULL = 2


class View(NamedTuple):
    """Component c of element (i, j) is scalar `start + i*strides[0] + j*strides[1] + c*component_stride` of `span`."""

    span: Span
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    element_shape: tuple[int, ...]
    strides: tuple[int, ...]
    component_stride: int
    start: int


class NumericArray(Holdable):
    """The methods that read and write an array from Python. Reading waits for the kernels launched before."""

    _element: Numeric
    _contents: Contents
    # Its memory, once it has been given some.
    _allocated: Contents | None = None
    # Whether it is sparse or quantised, and so has no `_contents`.
    _is_virtual = False

    @property
    def dtype(self) -> Scalar:
        """The type of each scalar."""
        return self._element.scalar

    @property
    def element_shape(self) -> tuple[int, ...]:
        return self._element.shape

    @property
    def _title(self) -> str:
        return self._contents.storage.label

    def to_numpy(self, dtype: Any = None) -> NDArray[Any]:
        """A copy, whose shape is the array's followed by the element's."""
        refuse_in_kernel("`to_numpy`", "Index the array here instead.")
        data = self._contents.read()
        return data if dtype is None else data.astype(dtype.numpy if isinstance(dtype, Scalar) else dtype, copy=False)

    def from_numpy(self, arr: Any) -> None:
        """Copy in an array of the shape that `to_numpy` gives, converting its dtype."""
        refuse_in_kernel("`from_numpy`", "Pass the data as an argument, and copy it in a loop.")
        contents = self._contents
        contents.write(self._fitted(arr, contents.shape, contents.storage.label))

    def _fitted(self, arr: Any, shape: tuple[int, ...], label: str) -> NDArray[Any]:
        """Axes of length one may come and go: they change no number's place."""
        data, full_shape = numbers(arr, self.dtype), shape + self.element_shape
        if _squeezed(data.shape) != _squeezed(full_shape):
            raise ShapeError(f"{label} needs data of shape {full_shape}, not {data.shape}")
        return data.reshape(full_shape)

    def to_torch(self, device: Any = None, *arguments: Any, **options: Any) -> Any:
        import torch  # type: ignore[import-not-found, unused-ignore]

        return torch.from_numpy(self.to_numpy(*arguments, **options)).to(device or "cpu")

    def from_torch(self, arr: Any) -> None:
        self.from_numpy(arr.detach().cpu().numpy())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an array on the device can only be copied to NumPy, not shared with it")
        return NumericArray.to_numpy(self, dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return sharing.dlpack_device(self._contents.storage)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        """On NVIDIA, its own memory, kept in step with CUDA's work. Elsewhere a copy, if one is asked for."""
        refuse_in_kernel("`__dlpack__`", "Share it beforehand.")
        return sharing.dlpack(self._contents, max_version, dl_device, copy)

    def __getstate__(self) -> Any:
        """Its scalars, with those of its `grad` and `dual` that have been made."""
        data = NumericArray.to_numpy(self)
        made = {name: vars(self)[name] for name in ("grad", "dual") if vars(self).get(name) is not None}
        return (data, made) if made else data

    def __setstate__(self, state: Any) -> None:
        data, given = state if isinstance(state, tuple) else (state, {})
        vars(self).update(given)
        if given:
            twins.enlist(self)
        # Executors unpickle results on a thread that cannot reach the device.
        self._contents.storage.start_with(self._contents.laid_out(data))

    def __copy__(self) -> Any:
        return deepcopy(self)

    def copy_from(self, other: Any) -> None:
        """Copy a field or ndarray of the same shape, converting its dtype."""
        refuse_in_kernel("`copy_from`", "Copy in a loop instead: `for I in ti.grouped(a): a[I] = b[I]`.")
        if not isinstance(other, NumericArray):
            raise KernelRuntimeTypeError(f"`copy_from` takes a field or an ndarray, not {type(other).__name__}")
        if other._is_virtual:
            return self.from_numpy(other.to_numpy())
        target, source = self._contents, other._contents
        if (target.shape, target.element_shape) != (source.shape, source.element_shape):
            raise ShapeError(f"cannot copy {source.storage.label} into {target.storage.label}: the shapes differ")
        if stream.differentiator is not None:
            stream.differentiator.copy(self, other)
        elif target.type != source.type or target.component is not None or source.component is not None:
            self.from_numpy(source.read())
        elif target.storage is not source.storage:
            target.storage.copy_from(source.storage)

    def _fill(self, value: Any) -> None:
        self._contents.fill(self._as_element(value))

    @property
    def _is_alive(self) -> bool:
        return self._contents.storage.fate is None

    def _read(self, key: Any) -> Any:
        contents = self._contents
        if contents.element_shape:
            return Matrix._linked(self._element_for(key))
        return contents.read_scalar(contents.locate(key))

    def _value_at(self, key: Any) -> Any:
        contents = self._contents
        start = contents.locate(key)
        return Matrix._over(contents.read_element(start)) if contents.element_shape else contents.read_scalar(start)

    def _store(self, key: Any, value: Any) -> None:
        contents = self._contents
        start = contents.locate(key)
        if contents.element_shape or not contents.write_number(start, value):
            contents.write_components(start, self._as_element(value))

    def _new_element(self, indices: Indices) -> Element:
        return super()._new_element(indices) if self._is_virtual else _DenseElement(self, indices)

    @cached_property
    def _blank(self) -> Matrix:
        """What stands in for elements that have not been read, and so will have to be before the memory goes."""
        self._contents.storage.on_discard = partial(read_one_last_time, self._elements)
        return Matrix._over(np.zeros(self.element_shape, self._contents.wide))

    def _as_element(self, value: Any) -> NDArray[Any]:
        data, shape = numbers(value, self.dtype), self.element_shape
        if data.shape == shape:
            return data
        if data.size == 1:
            return data.repeat(self._element.size).reshape(shape)
        if _as_column(data.shape) != _as_column(shape):
            raise ShapeError(f"an element of {self._title} has shape {shape}, not {data.shape}")
        return data.reshape(shape)

    def __iter__(self) -> NoReturn:
        raise NotIterable

    def _view(self) -> View:
        c = self._contents
        c.storage.check_binding(c.storage.size)
        return View(c.storage.span, c.dtype, c.shape, c.element_shape, c.strides, c.component_stride, c.start)


class _DenseElement(Element):
    """It reads nothing until it is used, so that `x[i][0] = 1` does not wait for the device."""

    def __init__(self, array: NumericArray, indices: Indices) -> None:
        contents = self._contents = array._contents
        self._array, self._indices, self._start, self.form = array, indices, contents.locate(indices), array._blank
        contents.storage.check_alive()

    def read_part(self, part: int) -> Any:
        contents = self._contents
        if contents.storage.fate is not None:
            return super().read_part(part)
        return contents.read_scalar(self._start + part * contents.component_stride)

    def write_part(self, part: int, value: Any) -> None:
        refuse_in_kernel("assigning to an element that Python holds", "Index the array here instead.")
        contents = self._contents
        number = self._start + part * contents.component_stride
        if not contents.write_number(number, value):
            contents.write_components(number, numbers(value, contents.type.element.scalar))


def refuse_in_kernel(what: str, advice: str) -> None:
    """Guards what would otherwise happen once, while compiling, rather than at each call."""
    if active_tracer.get() is not None:
        raise KernelSyntaxError(f"{what} only works in Python scope, not inside a kernel\n{advice}")


def numbers(value: Any, scalar: Scalar) -> NDArray[Any]:
    """`value` as an array of `scalar`, converted as a kernel would: floats truncate, and integers wrap."""
    data = as_array(value)
    if data.dtype.kind not in "biuf":
        found = f"an array of {data.dtype}" if isinstance(value, np.ndarray) else repr(value)
        raise KernelRuntimeTypeError(f"expected numbers that fit in 64 bits, not {found}")
    if scalar is u64 and data.dtype.kind == "f" and isinstance(value, list | tuple):
        return np.array(value, np.uint64)  # NumPy makes floats of a mix of small and huge integers
    return data.astype(scalar.numpy, copy=False)


def element_type(dtype: Any, may_be_quantised: bool = False) -> Numeric:
    """The IR type of a scalar, vector or matrix type as users name it."""
    element = tensor(dtype.dtype, dtype.get_shape()) if isinstance(dtype, MatrixType) else scalar_type(dtype)
    if element.scalar is not element.scalar.plain and not may_be_quantised:
        raise KernelRuntimeTypeError(f"only a field can hold a quantised type, such as {element.scalar}")
    return element


def user_type(element: Numeric) -> Any:
    """The inverse of `element_type`."""
    n, m = (*element.shape, None, None)[:2]
    return MatrixType(n, m, element.scalar) if element.shape else element


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [extent for extent in shape if extent != 1]


def _as_column(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape, 1) if len(shape) == 1 else shape
