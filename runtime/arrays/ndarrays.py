"""Ndarrays: arrays laid out as in NumPy, whose extents are arguments of the kernels that take them."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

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
from glisk.runtime.arrays.shapes import checked_shape
from glisk.transpiler.errors import KernelRuntimeError
from glisk.transpiler.frontend.values.annotations import NDArray
from glisk.transpiler.frontend.values.arrays import View
from glisk.transpiler.frontend.values.datatypes import MatrixType
from glisk.transpiler.frontend.values.scalars import InvalidType
from glisk.transpiler.ir.types import ArrayType, Numeric
from glisk.transpiler.public import public

if TYPE_CHECKING:
    import moderngl


class ArrayKind(NamedTuple):
    """All that a kernel is compiled for, of an array argument."""

    element: Numeric
    ndim: int
    # If so, its `grad` is bound too, in the next slot.
    has_grad: bool = False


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
        self._kind = ArrayKind(element, len(shape))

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
