"""The op table: all that is known of each op, in its row.

Operands share one scalar type; the front end promotes them first. Elementwise ops broadcast a
scalar against a tensor. Nothing here is a shading language's: `MOD` is Python's, matrices are row-major.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.transpiler.ir import intervals
from glisk.transpiler.ir.intervals import Interval
from glisk.transpiler.ir.types import SCALARS, Numeric, Scalar, i32, tensor, u1, u32

Data = NDArray[Any]
Typing = Callable[[Sequence[Any], Any], Numeric]


class IllTyped(TypeError):
    """An op was given the wrong operands: a fault in the compiler, as the front end checks the user's."""


@dataclass(frozen=True, eq=False, repr=False)
class OpDef:
    name: str
    # From the operands' types and the op's attribute to the result's type.
    typing: Typing
    # From NumPy operands (then the attribute, if any) to the result; None if it is best left to run time.
    fold: Callable[..., Any] | None = None
    # On integers, from the operands' intervals to the result's; None if that could be anything.
    range: Callable[..., Interval | None] | None = None
    # From a scalar type to the operand that changes nothing, if the op can serve a reduction.
    identity: Callable[[Scalar], int | float] | None = None
    elementwise: bool = True
    # On integers, a second operand of zero is a fault, and can stop a CPU.
    divides: bool = False
    # Its value depends on which thread asks, even with the same operands.
    per_thread: bool = False
    # Not pure: never merged, moved or repeated.
    pinned: bool = False

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper()


def _require(condition: object, types: Sequence[Any]) -> None:
    if not condition:
        raise IllTyped(f"unexpected operands {list(types)}")


def _shape(types: Sequence[Numeric]) -> tuple[int, ...]:
    shapes = {each.shape for each in types} - {()}
    _require(len(shapes) <= 1, types)
    return shapes.pop() if shapes else ()


def _scalar(types: Sequence[Numeric]) -> Scalar:
    _require(all(each.scalar is types[0].scalar for each in types), types)
    return types[0].scalar


def _elementwise(accepts: Callable[[Scalar], bool], result: Scalar | None = None) -> Typing:
    def typing(types: Sequence[Numeric], _: None) -> Numeric:
        scalar = _scalar(types)
        _require(accepts(scalar), types)
        return tensor(result or scalar, _shape(types))

    return typing


_number = _elementwise(lambda scalar: scalar is not u1)
_float = _elementwise(lambda scalar: scalar.is_float)
_integer = _elementwise(lambda scalar: scalar.is_integer and scalar is not u1)
_bits = _elementwise(lambda scalar: scalar.is_integer)
_truth = _elementwise(lambda scalar: scalar is u1)
_order = _elementwise(lambda scalar: scalar is not u1, u1)
_equality = _elementwise(lambda scalar: True, u1)
_float_test = _elementwise(lambda scalar: scalar.is_float, u1)


def _select(types: Sequence[Numeric], _: None) -> Numeric:
    _require(types[0].scalar is u1, types)
    return tensor(_scalar(types[1:]), _shape(types))


def _convert(types: Sequence[Numeric], scalar: Scalar) -> Numeric:
    return types[0].with_scalar(scalar)


def _reinterpret(types: Sequence[Numeric], scalar: Scalar) -> Numeric:
    _require(types[0].scalar.bits == scalar.bits, types)
    return types[0].with_scalar(scalar)


def _make(types: Sequence[Numeric], shape: tuple[int, ...]) -> Numeric:
    result = tensor(_scalar(types), shape)
    _require(shape and len(types) == result.size and not _shape(types), types)
    return result


def _extract(types: Sequence[Numeric], _: None) -> Numeric:
    _require(len(types) - 1 == len(types[0].shape) > 0 and all(each is i32 for each in types[1:]), types)
    return types[0].scalar


def _insert(types: Sequence[Numeric], _: None) -> Numeric:
    _require(_extract([types[0], *types[2:]], None) is types[1], types)
    return types[0]


def _swizzle(types: Sequence[Numeric], picks: tuple[int, ...]) -> Numeric:
    _require(types[0].shape and all(0 <= pick < types[0].size for pick in picks), types)
    return tensor(types[0].scalar, (len(picks),))


def _product(shape: Callable[..., tuple[int, ...] | None]) -> Typing:
    def typing(types: Sequence[Numeric], _: None) -> Numeric:
        result = shape(*(each.shape for each in types))
        _require(result is not None, types)
        return tensor(_scalar(types), result or ())

    return typing


def _matmul_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...] | None:
    return a[:-1] + b[1:] if a and b and a[-1] == b[0] and len(a + b) > 2 else None


def _round(x: Data) -> Data:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _dividing(divide: Callable[[Data, Data], Any]) -> Callable[[Data, Data], Any]:
    return lambda a, b: None if b.dtype.kind != "f" and not b.all() else divide(a, b)


def _modulo(a: Data, b: Data) -> Any:
    """Python's, except that a float remainder is never rounded up to the divisor."""
    rest = np.mod(a, b)
    return np.where((rest == b) & np.isfinite(b), np.nextafter(b, b * 0), rest) if b.dtype.kind == "f" else rest


def _shifting(shift: Callable[[Data, Data], Any]) -> Callable[[Data, Data], Any]:
    return lambda a, b: shift(a, b) if ((b >= 0) & (b < 8 * b.itemsize)).all() else None


def _power(a: Data, b: Data) -> Any:
    return None if b.dtype.kind == "i" and (b < 0).any() else np.power(a, b)


def _cast(x: Data, scalar: Scalar) -> Any:
    if x.dtype.kind == "f" and scalar.is_integer and scalar is not u1:
        if not all(scalar.min - 1 < each < scalar.max + 1 for each in x.ravel().tolist()):
            return None
    return x.astype(scalar.numpy)


def _saturate(x: Data, scalar: Scalar) -> Any:
    if scalar.is_float:
        largest = float(np.finfo(scalar.numpy).max)
        return np.clip(x.astype(np.float64), -largest, largest)
    clamped = [int(min(max(each, scalar.min), scalar.max)) if each == each else 0 for each in x.ravel().tolist()]
    return np.array(clamped, scalar.numpy).reshape(x.shape)


def _bitwise(count: Callable[[int, int], int]) -> Callable[[Data], Data]:
    def fold(x: Data) -> Data:
        bits = 8 * x.itemsize
        unsigned = x.view(SCALARS[f"u{bits}"].numpy)
        return np.reshape([count(each, bits) for each in unsigned.ravel().tolist()], x.shape)

    return fold


def _element(x: Data, *path: Data) -> Any:
    return x[path] if all(0 <= index < extent for index, extent in zip(path, x.shape, strict=True)) else None


NEG = OpDef("neg", _number, np.negative)
ABS = OpDef("abs", _number, np.abs, intervals.magnitude)
ADD = OpDef("add", _number, np.add, identity=lambda _: 0)
SUB = OpDef("sub", _number, np.subtract)
MUL = OpDef("mul", _number, np.multiply, intervals.product, identity=lambda _: 1)
DIV = OpDef("div", _float, np.divide)
FMA = OpDef("fma", _float, lambda a, b, c: a.astype(np.float64) * b + c)
FLOOR_DIV = OpDef("floor_div", _number, _dividing(np.floor_divide), intervals.floored_quotient, divides=True)
MOD = OpDef("mod", _number, _dividing(_modulo), intervals.floored_remainder, divides=True)
# C's division and remainder.
TRUNC_DIV = OpDef(
    "trunc_div", _integer, _dividing(lambda a, b: (a - np.fmod(a, b)) // b), intervals.quotient, divides=True
)
TRUNC_MOD = OpDef("trunc_mod", _number, _dividing(np.fmod), intervals.remainder, divides=True)
POW = OpDef("pow", _number, _power)
# A NaN operand gives NaN.
MIN = OpDef("min", _number, np.minimum, intervals.least, identity=lambda scalar: scalar.max)
MAX = OpDef("max", _number, np.maximum, intervals.greatest, identity=lambda scalar: scalar.min)

FLOOR = OpDef("floor", _float, np.floor)
CEIL = OpDef("ceil", _float, np.ceil)
# Halves go away from zero.
ROUND = OpDef("round", _float, _round)
SQRT = OpDef("sqrt", _float, np.sqrt)
RSQRT = OpDef("rsqrt", _float, lambda x: 1 / np.sqrt(x.astype(np.float64)))
EXP = OpDef("exp", _float, np.exp)
LOG = OpDef("log", _float, np.log)
SIN = OpDef("sin", _float, np.sin)
COS = OpDef("cos", _float, np.cos)
TAN = OpDef("tan", _float, np.tan)
ASIN = OpDef("asin", _float, np.arcsin)
ACOS = OpDef("acos", _float, np.arccos)
ATAN2 = OpDef("atan2", _float, np.arctan2)
TANH = OpDef("tanh", _float, np.tanh)
IS_NAN = OpDef("is_nan", _float_test, np.isnan)
IS_INF = OpDef("is_inf", _float_test, np.isinf)

# On u1, AND, OR and XOR are the logical ops.
AND = OpDef(
    "and", _bits, np.bitwise_and, intervals.masked, identity=lambda scalar: -1 if scalar.is_signed else scalar.max
)
OR = OpDef("or", _bits, np.bitwise_or, intervals.merged_bits, identity=lambda _: 0)
XOR = OpDef("xor", _bits, np.bitwise_xor, intervals.merged_bits, identity=lambda _: 0)
NOT = OpDef("not", _truth, np.logical_not)
INVERT = OpDef("invert", _integer, np.invert)
SHL = OpDef("shl", _integer, _shifting(np.left_shift), intervals.shifted_left)
# Arithmetic on signed types, logical on unsigned ones.
SHR = OpDef("shr", _integer, _shifting(np.right_shift), intervals.shifted_right)
POPCOUNT = OpDef("popcount", _integer, _bitwise(lambda x, _: x.bit_count()))
CLZ = OpDef("clz", _integer, _bitwise(lambda x, bits: bits - x.bit_length()))

LT = OpDef("lt", _order, np.less)
LE = OpDef("le", _order, np.less_equal)
GT = OpDef("gt", _order, np.greater)
GE = OpDef("ge", _order, np.greater_equal)
EQ = OpDef("eq", _equality, np.equal)
NE = OpDef("ne", _equality, np.not_equal)
SELECT = OpDef("select", _select, np.where, intervals.either)

# The attribute is the new scalar type. Floats truncate, integers wrap, and u1 is `x != 0`.
CAST = OpDef("cast", _convert, _cast, intervals.same)
# Clamps to the new type's finite range; as an integer, NaN is 0.
SATURATE = OpDef("saturate", _convert, _saturate, intervals.same)
BIT_CAST = OpDef("bit_cast", _reinterpret, lambda x, scalar: x.view(scalar.numpy))

# make(*scalars), row by row; the attribute is the shape.
MAKE = OpDef("make", _make, lambda *parts: np.reshape(parts[:-1], parts[-1]), elementwise=False)
# extract(tensor, *path) and insert(tensor, scalar, *path), with an i32 for each axis.
EXTRACT = OpDef("extract", _extract, _element, elementwise=False)
INSERT = OpDef("insert", _insert, elementwise=False)
# A vector of the components whose row-major numbers the attribute lists.
SWIZZLE = OpDef("swizzle", _swizzle, lambda x, picks: x.ravel()[list(picks)], elementwise=False)
# One of a call's results; the attribute is its number.
MEMBER = OpDef("member", lambda types, number: types[0].members[number], elementwise=False)
DOT = OpDef("dot", _product(lambda a, b: () if a == b and len(a) == 1 else None), np.dot, elementwise=False)
CROSS = OpDef("cross", _product(lambda a, b: a if a == b == (3,) else None), np.cross, elementwise=False)
OUTER = OpDef("outer", _product(lambda a, b: a + b if len(a) == len(b) == 1 else None), np.outer, elementwise=False)
# Matrix by matrix, matrix by vector, or vector by matrix.
MATMUL = OpDef("matmul", _product(_matmul_shape), np.matmul, elementwise=False)
TRANSPOSE = OpDef("transpose", _product(lambda a: a[::-1] if len(a) == 2 else None), np.transpose, elementwise=False)

# Loads from the array that is its attribute have no derivative, in the block that it stands in. Nothing uses it.
STOP_GRAD = OpDef("stop_grad", lambda *_: u1, elementwise=False, pinned=True)

# swap(old, pair) is the pair's second if `old` is its first, and otherwise `old`. As an atomic it is compare-and-swap.
# The pair is a vector of 32-bit integers, however narrow `old` is.
SWAP = OpDef("swap", lambda types, _: types[0], elementwise=False)
# inside(*indices) is whether they are in range for the `Bounds` that is its attribute. The checks replace it.
INSIDE = OpDef("inside", lambda *_: u1, elementwise=False, pinned=True)

# filtered(computed, point) is `computed`: the colour at that point of the texture that is its attribute.
FILTERED = OpDef("filtered", lambda types, _: types[0], elementwise=False)
# sample(point) is that colour as the device filters it. The kernel does not write the texture.
SAMPLE = OpDef("sample", lambda *_: tensor(SCALARS["f32"], (4,)), elementwise=False)

# 32 fresh bits.
RANDOM = OpDef("random", lambda *_: u32, elementwise=False, pinned=True, per_thread=True)

# Where a thread is: in the dispatch, in its group, and the number of its group.
# Past `max_groups`, groups are dispatched in rows, and these count through the rows.
THREAD = OpDef("thread", lambda *_: i32, elementwise=False, per_thread=True)
LANE = OpDef("lane", lambda *_: i32, elementwise=False, per_thread=True)
GROUP = OpDef("group", lambda *_: i32, elementwise=False, per_thread=True)
GROUP_COUNT = OpDef("group_count", lambda *_: i32, elementwise=False, per_thread=True)

# Subgroup ops, on 32-bit scalars and short vectors, for devices with a `subgroup_size`.
SUBGROUP_LANE = OpDef("subgroup_lane", lambda *_: i32, elementwise=False, per_thread=True)
# shuffle(value, lane) is `value` as that lane has it.
SHUFFLE = OpDef("shuffle", lambda types, _: types[0], elementwise=False, pinned=True, per_thread=True)
# A bit for each of the first 32 lanes that is active and whose operand is true.
BALLOT = OpDef("ballot", lambda *_: u32, elementwise=False, pinned=True, per_thread=True)

# The hardware's own ops, which lowering picks where ranges allow: no operand is negative, and no count too large.
QUOTIENT = OpDef(
    "quotient", _integer, range=lambda a, b: intervals.quotient(a, intervals.greatest(b, (1, 1))), divides=True
)
REMAINDER = OpDef(
    "remainder", _integer, range=lambda a, b: intervals.remainder(a, intervals.greatest(b, (1, 1))), divides=True
)
SHIFT_LEFT = OpDef("shift_left", _integer, range=intervals.shifted_left)
SHIFT_RIGHT = OpDef("shift_right", _integer, range=intervals.shifted_right)
CLAMP = OpDef("clamp", _integer, range=intervals.clamped)
# The device's own, which may give anything for a NaN.
LOOSE_MIN, LOOSE_MAX = OpDef("loose_min", _float), OpDef("loose_max", _float)
# Its operand, spelt so that the driver cannot tell which components are zero.
OPAQUE = OpDef("opaque", _float)
# Its operand, spelt so that the driver cannot tell how it was computed.
ROUNDED = OpDef("rounded", _float)
# any_in_group(wish, lane) is whether any thread of the group has the wish. Every one of them must ask.
ANY_IN_GROUP = OpDef("any_in_group", lambda *_: u1, elementwise=False, pinned=True, per_thread=True)

# `not a < b` is `a >= b`, on integers.
NEGATED = {LT: GE, LE: GT, GT: LE, GE: LT, EQ: NE, NE: EQ}
# `a < b` is `b > a`.
MIRRORED = {LT: GT, LE: GE, GT: LT, GE: LE}


def identity(op: OpDef, scalar: Scalar) -> int | float:
    """The value that leaves the other operand of a reduction as it is."""
    assert op.identity is not None, f"{op} is no reduction"
    return op.identity(scalar)
