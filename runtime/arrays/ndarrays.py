"""Ndarrays: arrays laid out as in NumPy, whose extents are arguments of the kernels that take them."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from glisk.runtime import session
from glisk.runtime.arrays import twins
from glisk.runtime.arrays.captures import captures
from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.numeric import (
    Layout,
    NumericArray,
    element_type,
    refuse_in_kernel,
    user_type,
)
from glisk.runtime.arrays.shapes import ShapeError, checked_shape
from glisk.runtime.arrays.storage import PADDING
from glisk.runtime.devices.base import round_up
from glisk.transpiler.errors import KernelRuntimeError
from glisk.transpiler.frontend.values.annotations import NDArray
from glisk.transpiler.frontend.values.arrays import View
from glisk.transpiler.frontend.values.datatypes import MatrixType
from glisk.transpiler.frontend.values.scalars import InvalidType
from glisk.transpiler.ir import Texture
from glisk.transpiler.ir.types import ArrayType, Numeric
from glisk.transpiler.public import public
from glisk.transpiler.target import Capabilities

if TYPE_CHECKING:
    import moderngl


class ArrayKind(NamedTuple):
    """All that a kernel is compiled for, of an array argument."""

    element: Numeric
    ndim: int
    # If so, its `grad` is bound too, in the next slot.
    has_grad: bool = False
    # As `ir.Array.most_bytes`.
    most_bytes: int = 0
    texture: Texture | None = None


def most_bytes(shape: Sequence[int], size: int) -> int:
    """For an array of this shape and size in bytes: 0 if it fits one binding, and otherwise a whole number of those."""
    if size <= Capabilities.max_buffer_bytes:
        return 0
    limit = session.current().device.capabilities.max_buffer_bytes // PADDING * PADDING
    if prod(shape) >= 2**31:
        raise ShapeError(f"an array of shape {tuple(shape)} has {prod(shape):,} elements: it must have under 2**31")
    return round_up(size, limit) if size > limit else 0


@public("glisk")
class Ndarray(NumericArray):
    """An array of scalars, vectors or matrices, which starts at zero. Make one with `ndarray`."""

    layout = Layout.AOS

    def __init__(self, dtype: Any, shape: Any) -> None:
        try:
            element = element_type(dtype)
        except InvalidType:
            raise KernelRuntimeError(f"an ndarray holds scalars, vectors or matrices, not {dtype!r}") from None
        self.shape = shape = checked_shape(shape)
        self.grad: Ndarray | None = None
        self._element = element
        self._contents = Contents.allocate(ArrayType(element, shape), shape, f"the {element} ndarray of shape {shape}")
        self._allocated, self._storage = self._contents, self._contents.storage
        self._kind = ArrayKind(element, len(shape), most_bytes=most_bytes(shape, self._storage.size))

    @classmethod
    def _annotates(cls) -> NDArray:
        return NDArray()

    @property
    def element_type(self) -> Any:
        return user_type(self._element)

    def get_type(self) -> NDArray:
        """The annotation that matches it, which `export` takes in its place."""
        return NDArray(self.element_type, len(self.shape), needs_grad=self.grad is not None)

    def to_moderngl(self) -> moderngl.Buffer:
        """The array's own memory, laid out as `to_numpy()` is. It shows the results of every later kernel too."""
        refuse_in_kernel("`to_moderngl`", "Call it beforehand.")
        return self._storage.to_moderngl(prod(self.shape) * self._element.size * self._element.scalar.numpy.itemsize)

    def _kernel_view(self) -> View:
        captures.get().ndarrays[self._storage] = self._contents
        return captures.get().view(self, self._contents, "array")

    def __reduce__(self) -> tuple[Any, ...]:
        return ndarray, (self.element_type, self.shape, self.grad is not None), self.__getstate__()

    def __repr__(self) -> str:
        return f"<ti.ndarray of {self._element}, shape {self.shape}>"


@public("glisk")
class ScalarNdarray(Ndarray):
    """An ndarray of numbers."""


@public("glisk")
class VectorNdarray(Ndarray):
    """An ndarray of vectors of length `n`."""

    def __init__(self, n: int, dtype: Any, shape: Any) -> None:
        super().__init__(MatrixType(n, None, dtype), shape)
        self.n, self.m = n, 1


@public("glisk")
class MatrixNdarray(Ndarray):
    """An ndarray of matrices with `n` rows and `m` columns."""

    def __init__(self, n: int, m: int, dtype: Any, shape: Any) -> None:
        super().__init__(MatrixType(n, m, dtype), shape)
        self.n, self.m = n, m


@public("glisk")
def ndarray(dtype: Any, shape: Any, needs_grad: bool = False) -> Any:
    """An ndarray of scalars, vectors or matrices. `needs_grad` gives it a second array, `grad`, of the same type."""
    refuse_in_kernel("making an ndarray", "Make it beforehand, and pass it in.")
    array: Ndarray
    if not isinstance(dtype, MatrixType):
        array = ScalarNdarray(dtype, shape)
    elif dtype.ndim == 1:
        array = VectorNdarray(dtype.n, dtype.dtype, shape)
    else:
        array = MatrixNdarray(dtype.n, dtype.m, dtype.dtype, shape)
    if needs_grad:
        if not array.dtype.is_float:
            raise KernelRuntimeError(f"an ndarray of {array.dtype} cannot have `needs_grad`")
        array.grad, array._kind = ndarray(dtype, shape), array._kind._replace(has_grad=True)
        twins.enlist(array)
    return array
