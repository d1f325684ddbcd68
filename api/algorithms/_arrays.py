"""Treating fields and ndarrays alike, as flat sequences."""

import math
from typing import Any
from weakref import WeakKeyDictionary

import glisk as ti
from glisk.transpiler.errors import KernelRuntimeTypeError

_scratch: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()


def length(array: Any) -> Any:
    return math.prod(array.shape)


def index(array: Any, position: Any) -> tuple[Any, ...]:
    """The index of an array's element number `position`, counting in row-major order from its offset."""
    indices = []
    for extent in array.shape[:0:-1]:
        indices.append(position % extent)
        position = position // extent
    indices = [position, *reversed(indices)] if array.shape else []
    offset = getattr(array, "offset", None)
    return tuple(i + start for i, start in zip(indices, offset, strict=True)) if offset else tuple(indices)


def widened(dtype: Any) -> Any:
    """The type to compute in: narrow types are not worth keeping narrow in registers."""
    if dtype == ti.f16:
        return ti.f32
    return ti.i32 if dtype in (ti.u1, ti.i8, ti.u8, ti.i16, ti.u16) else dtype


def scratch(owner: Any, purpose: str, count: int, dtype: Any, element_shape: tuple[int, ...] = ()) -> Any:
    """Working space that lives as long as `owner`, since allocating can cost more than the algorithm."""
    arrays = _scratch.setdefault(owner, {})
    if (purpose, count) not in arrays:
        allocate = (ti.ndarray, ti.Vector.ndarray, ti.Matrix.ndarray)[len(element_shape)]
        arrays[purpose, count] = allocate(*element_shape, dtype, count)
    return arrays[purpose, count]


def require_array(name: str, array: Any, *, one_axis: bool = False, scalars: bool = False) -> None:
    if not hasattr(array, "element_shape"):
        raise KernelRuntimeTypeError(f"`{name}` must be a field or ndarray of numbers, not {type(array).__name__}")
    if one_axis and len(array.shape) != 1:
        raise KernelRuntimeTypeError(f"`{name}` must have one axis, but its shape is {array.shape}")
    if scalars and array.element_shape:
        raise KernelRuntimeTypeError(f"`{name}` must hold scalars, but its elements have shape {array.element_shape}")
