"""The IR's types. All are interned, so `is` compares them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class Scalar:
    """A number type. `u1` is the type of truth values."""

    kind: Literal["i", "u", "f"]
    bits: int

    shape: tuple[int, ...] = ()
    size: int = 1

    @property
    def name(self) -> str:
        return f"{self.kind}{self.bits}"

    @property
    def scalar(self) -> Scalar:
        return self

    @property
    def plain(self) -> Scalar:
        """The type that its values are computed in: itself, unless it is quantised."""
        return self

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.kind != "f"

    @property
    def is_signed(self) -> bool:
        return self.kind != "u"

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(bool if self.bits == 1 else f"{self.kind}{self.bits // 8}")

    @property
    def min(self) -> int | float:
        return -math.inf if self.is_float else -(1 << self.bits - 1) if self.is_signed else 0

    @property
    def max(self) -> int | float:
        return math.inf if self.is_float else (1 << self.bits - self.is_signed) - 1

    def with_scalar(self, scalar: Scalar) -> Scalar:
        return scalar

    def to_string(self) -> str:
        return self.name

    def element_type(self) -> Scalar:
        return self

    def __call__(self, value: Any) -> Any:
        """`f32(x)` is a cast."""
        return _cast(value, self)

    def __post_init__(self) -> None:
        object.__setattr__(self, "__module__", "glisk")  # A pickle names it `glisk.f32`.

    def __reduce__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return self.name


_cast: Callable[[Any, Scalar], object]


def cast_with(cast: Callable[[Any, Scalar], object]) -> None:
    """Say what calling a scalar type does. The values that it converts belong to the front end, above the IR."""
    global _cast
    _cast = cast


u1 = Scalar("u", 1)
i8, i16, i32, i64 = (Scalar("i", bits) for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (Scalar("u", bits) for bits in (8, 16, 32, 64))
f16, f32, f64 = (Scalar("f", bits) for bits in (16, 32, 64))
SCALARS = {scalar.name: scalar for scalar in (u1, i8, i16, i32, i64, u8, u16, u32, u64, f16, f32, f64)}
FROM_NUMPY = {scalar.numpy: scalar for scalar in SCALARS.values()}


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A vector or a row-major matrix. Make one with `tensor`."""

    scalar: Scalar
    shape: tuple[int, ...]
    size: int

    def with_scalar(self, scalar: Scalar) -> Numeric:
        return tensor(scalar, self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return tensor, (self.scalar, self.shape)

    def __repr__(self) -> str:
        return f"{self.scalar}[{'x'.join(map(str, self.shape))}]"


Numeric = Scalar | Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Struct:
    """Several values held as one, such as a function's results. Make one with `struct`."""

    members: tuple[Numeric, ...]

    def __repr__(self) -> str:
        return f"{{{', '.join(map(str, self.members))}}}"


@dataclass(frozen=True, eq=False, repr=False)
class Reference:
    """The type of a place. No value has it: only loads, stores and atomics cross between the two."""

    target: Numeric

    def __repr__(self) -> str:
        return f"&{self.target}"


@cache
def tensor(scalar: Scalar, shape: tuple[int, ...], /) -> Numeric:
    """The type of that shape; of no shape, the scalar itself."""
    return Tensor(scalar, shape, math.prod(shape)) if shape else scalar


@cache
def struct(*members: Numeric) -> Struct:
    return Struct(members)


@cache
def reference(target: Numeric, /) -> Reference:
    return Reference(target)


@cache
def is_native(type: Numeric) -> bool:
    """Whether shaders have this type. Narrow scalars count: they are computed in 32 bits."""
    if not type.shape:
        return True
    fits = type.scalar.bits >= 32 and all(2 <= extent <= 4 for extent in type.shape)
    return fits and (len(type.shape) == 1 or type.scalar.is_float)


def promote(*scalars: Scalar) -> Scalar:
    """The type that mixed operands take: float beats integer, then wider wins, then unsigned."""
    return max(scalars, key=lambda scalar: (scalar.is_float, scalar.bits, not scalar.is_signed))


# Planes start on a cache line, unless they are too small for that to matter.
_PLANE_ALIGNMENT = 32


@dataclass(frozen=True)
class ArrayType:
    """An array's element type and memory layout. An extent of None is known only at launch."""

    element: Numeric
    shape: tuple[int | None, ...]
    # Each axis's first index; empty for zeros.
    offset: tuple[int, ...] = ()
    # The axes from slowest to fastest in memory; empty for row-major.
    order: tuple[int, ...] = ()
    # Each component in a plane of its own, instead of side by side.
    planar: bool = False
    # Whether one more element follows the last, always zero, for a bad index to read.
    ends_in_zeros: bool = False

    @staticmethod
    def for_field(
        element: Numeric,
        shape: tuple[int, ...],
        offset: tuple[int, ...] = (),
        order: tuple[int, ...] = (),
        planar: bool | None = None,
    ) -> ArrayType:
        """A field's type, with the layout chosen here unless `planar` names one.

        Grids and large elements are streamed or scattered to, which planes coalesce. But 2 or 4
        components together are one access, and a list of 3-vectors is usually gathered from at random.
        """
        if planar is None:
            planar = len(shape) > (element.size == 3) and element.shape not in ((2,), (4,))
        offset = offset if any(offset) else ()
        order = () if list(order) == sorted(order) else order
        size = math.prod(shape) * element.size * element.scalar.numpy.itemsize
        # Drivers' limits are large powers of two, which the extra element must not carry a field past.
        has_room = size < 1 << 26 or (size - 1).bit_length() == (size + 2**16).bit_length()
        is_gathered = bool(shape) and element.size > 1 and not planar
        return ArrayType(element, shape, offset, order, planar and element.size > 1, is_gathered and has_room)

    @property
    def starts(self) -> tuple[int, ...]:
        return self.offset or (0,) * len(self.shape)

    @property
    def axes(self) -> tuple[int, ...]:
        """The axes from slowest to fastest."""
        return self.order or tuple(range(len(self.shape)))

    @property
    def count(self) -> int | None:
        """The number of elements, if it is known."""
        known = [extent for extent in self.shape if extent is not None]
        return math.prod(known) if len(known) == len(self.shape) else None

    @property
    def component_stride(self) -> int | None:
        """Scalars from one component to the next. None: the number of elements, known at launch."""
        if not self.planar:
            return 1
        count = self.count
        if count is None or count < 8 * _PLANE_ALIGNMENT:
            return count
        return -(-count // _PLANE_ALIGNMENT) * _PLANE_ALIGNMENT

    def strides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Scalars from one element to the next along each axis, for an array of this shape."""
        strides = [0] * len(shape)
        stride = 1 if self.planar else self.element.size
        for axis in reversed(self.axes):
            strides[axis] = stride
            stride *= shape[axis]
        return tuple(strides)

    def scalars(self, shape: tuple[int, ...]) -> int:
        """How many scalars an array of this shape occupies, padding included."""
        plane = self.component_stride if self.planar else None
        return (plane or math.prod(shape)) * self.element.size

    def bytes(self, shape: tuple[int, ...]) -> int:
        """How much memory to allocate for it."""
        return (self.scalars(shape) + self.ends_in_zeros * self.element.size) * self.element.scalar.numpy.itemsize
