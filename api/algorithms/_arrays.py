"""Treating fields and ndarrays alike, as flat sequences cut into spans."""

import math
from typing import Any
from weakref import WeakKeyDictionary

from glisk import _core as ti
from glisk.transpiler.errors import KernelRuntimeTypeError

MAX_SPANS = 1024  # about as many groups as a large GPU runs at once
DIGITS = 256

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
        allocate: Any = (ti.ndarray, ti.Vector.ndarray, ti.Matrix.ndarray)[len(element_shape)]
        arrays[purpose, count] = allocate(*element_shape, dtype, count)
    return arrays[purpose, count]


def require_array(name: str, array: Any, *, one_axis: bool = False, scalars: bool = False) -> None:
    if not hasattr(array, "element_shape"):
        raise KernelRuntimeTypeError(f"`{name}` must be a field or ndarray of numbers, not {type(array).__name__}")
    if one_axis and len(array.shape) != 1:
        raise KernelRuntimeTypeError(f"`{name}` must have one axis, but its shape is {array.shape}")
    if scalars and array.element_shape:
        raise KernelRuntimeTypeError(f"`{name}` must hold scalars, but its elements have shape {array.element_shape}")


def add(a: Any, b: Any) -> Any:
    return a + b


def tile_count(count: Any, tile: int) -> Any:
    return ti.max(count - 1, 0) // tile + 1


def spans(count: Any, tile: int) -> Any:
    """How many spans `count` elements make. The host can work this out, so each gets a group of its own."""
    return ti.min(tile_count(count, tile), MAX_SPANS)


def tiles(span: Any, count: Any, tile: int) -> tuple[Any, Any]:
    """The range of a span's tiles."""
    total = tile_count(count, tile)
    each, extra = total // MAX_SPANS, total % MAX_SPANS
    return span * each + ti.min(span, extra), (span + 1) * each + ti.min(span + 1, extra)


@ti.func
def neutral(source: ti.Template, partials: ti.Template, combine: ti.Template) -> Any:
    """A value that does not change the fold: a minimum or maximum may see an element twice."""
    value = ti.zero(partials[0])
    if ti.static(combine is not add):
        value = source[index(source, 0)]
    return value


def key_bits(dtype: Any) -> int:
    return 64 if dtype in (ti.i64, ti.u64, ti.f64) else 32


@ti.func
def digit(key: Any, shift: int) -> Any:
    """Eight bits of the unsigned integer that sorts as `key` does."""
    kind = ti.static(widened(key.dtype))
    unsigned = ti.static(ti.u64 if key_bits(kind) == 64 else ti.u32)
    sign = ti.cast(1 << (key_bits(kind) - 1), unsigned)
    bits = ti.bit_cast(ti.cast(key, kind), unsigned)
    if ti.static(kind in (ti.f32, ti.f64)):
        size = bits & ~sign
        bits = sign + size if bits < sign else sign - size  # the two zeros come out equal
        if size > ti.cast(0x7FF << 52 if key_bits(kind) == 64 else 0xFF << 23, unsigned):
            bits = sign | ~sign  # NaN goes last
    elif ti.static(kind != unsigned):
        bits ^= sign
    return ti.cast(bits >> (shift & key_bits(kind) - 1), ti.i32) & (DIGITS - 1)
