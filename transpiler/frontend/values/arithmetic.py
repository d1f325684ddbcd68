"""The language's operations in terms of the IR's: promotion, type checks, and the ops that take several.

An operand is an IR value or a literal. A literal has the default type when types are promoted,
but keeps all its digits until the result's type is known.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.errors import CompilationError, KernelTypeError
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.state.faults import forbid
from glisk.transpiler.frontend.values.kinds import HostArray, Shape
from glisk.transpiler.frontend.values.scalars import check_element_shape, scalar_type
from glisk.transpiler.frontend.values.tensors import common_shape, product_shape
from glisk.transpiler.frontend.values.varying import Varying
from glisk.transpiler.ir import ops, types
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.types import Scalar, u1

Term = ir.Value | int | float


class NegativeExponent(CompilationError, RuntimeError):
    pass


def scalar_of(term: Term) -> Scalar:
    if isinstance(term, ir.Value):
        return term.type.scalar
    return scalar_type(bool if isinstance(term, bool) else int if isinstance(term, int) else float)


class Literals(ir.Value):
    """A vector or matrix of literals. It has its default type, and never reaches the IR."""

    data: HostArray

    @staticmethod
    def of(data: HostArray) -> Literals:
        scalar = scalar_type({"f": float, "b": bool}.get(data.dtype.kind, int))
        literals = Literals(types.tensor(scalar, data.shape))
        object.__setattr__(literals, "data", data)
        return literals


class Supplied(ir.Value):
    """Like a literal, but the host supplies it at each launch. It never reaches the IR either."""

    source: Varying

    @staticmethod
    def of(source: Varying) -> Supplied:
        data = np.asarray(source._value)
        scalar = scalar_type({"f": float, "b": bool}.get(data.dtype.kind, int))
        supplied = Supplied(types.tensor(scalar, check_element_shape(*data.shape)))
        object.__setattr__(supplied, "source", source)
        return supplied


@functools.cache
def host_conversion(scalar: Scalar) -> Callable[[Any], Sequence[int | float]]:
    """What `convert` does to a literal, for the host to do at each launch."""
    plain = None if scalar is types.f16 else float if scalar.is_float else int
    highest = float(np.finfo(scalar.numpy).max) if scalar.is_float else scalar.max
    lowest = -highest if scalar.is_float else scalar.min

    def one(number: int | float) -> int | float:
        if type(number) is plain and lowest <= number <= highest:
            return number
        constant = convert(number, scalar)
        assert isinstance(constant, ir.Const)
        return +constant.value  # type: ignore[no-any-return]

    def each(value: Any) -> Sequence[int | float]:
        if type(value) is plain and lowest <= value <= highest:
            return (value,)
        return [one(number) for number in np.asarray(value).ravel().tolist()]

    return each


def shape_of(term: Term) -> Shape:
    return term.type.shape if isinstance(term, ir.Value) else ()


def convert(term: Term, scalar: Scalar | None = None) -> ir.Value:
    """`term` as an IR value of this scalar type, by default its own."""
    scalar = scalar or scalar_of(term)
    if isinstance(term, Supplied):
        supplied: ir.Value = current().reads.supply(term.source, scalar)
        return supplied
    if isinstance(term, Literals):
        if term.data.dtype.kind in "iu" and term.data.size:
            _check_range(int(term.data.min()), scalar)
            _check_range(int(term.data.max()), scalar)
        return ir.const(term.type.with_scalar(scalar), term.data)
    if isinstance(term, ir.Value):
        return current().builder.cast(term, scalar)
    if isinstance(term, int):
        if scalar is types.i32 and -8 <= term <= 64:
            return ir.integer(int(term))
        _check_range(term, scalar)
    return ir.const(scalar, float(term) if scalar.is_float else term)


def _check_range(number: int, scalar: Scalar) -> None:
    default = scalar_type(int)
    if not (scalar.min <= number <= scalar.max or default.min <= number <= default.max):
        wide = "u64" if number > types.i64.max else "i64"
        raise KernelTypeError(f"the integer {number} does not fit in {default}\nGive it a type: `ti.{wide}({number})`.")


def promoted(*terms: Term) -> Scalar:
    return types.promote(*map(scalar_of, terms))


def truth(term: Term, what: str) -> ir.Value:
    """Whether each component is non-zero."""
    if not isinstance(term, ir.Value):
        return ir.const(u1, bool(term))
    if scalar_of(term).is_float:
        raise KernelTypeError(f"{what} takes an integer or a comparison, not {term.type}\nWrite `x != 0`.")
    return convert(term, u1)


def _number(*terms: Term) -> Scalar:
    """Truth values count as 0 and 1."""
    scalar = promoted(*terms)
    return scalar_type(int) if scalar is u1 else scalar


def _real(*terms: Term) -> Scalar:
    return types.promote(*(scalar if scalar.is_float else scalar_type(float) for scalar in map(scalar_of, terms)))


def _require(name: str, wanted: str, holds: bool, terms: tuple[Term, ...], advice: str = "") -> None:
    if not holds:
        given = " and ".join(str(types.tensor(scalar_of(term), shape_of(term))) for term in terms)
        raise KernelTypeError(f"`{name}` takes {wanted}, not {given}{advice}")


def _require_integers(name: str, terms: tuple[Term, ...]) -> None:
    _require(name, "integers", promoted(*terms).is_integer, terms, "\nConvert with `int(...)` or `ti.bit_cast`.")


def _op(b: Builder, op: ops.OpDef, scalar: Scalar, *terms: Term) -> ir.Value:
    return b.op(op, *(convert(term, scalar) for term in terms))


Rule = Callable[..., ir.Value]


def _typed(op: ops.OpDef, choose: Callable[..., Scalar]) -> Rule:
    return lambda b, _, *terms: _op(b, op, choose(*terms), *terms)


def _on_integers(op: ops.OpDef, choose: Callable[..., Scalar]) -> Rule:
    def rule(b: Builder, name: str, *terms: Term) -> ir.Value:
        _require_integers(name, terms)
        return _op(b, op, choose(*terms), *terms)

    return rule


def _rounding(op: ops.OpDef) -> Rule:
    def rule(b: Builder, name: str, term: Term) -> ir.Value:
        _require(name, "a float", scalar_of(term).is_float, (term,), "\nAn integer is whole already.")
        return b.op(op, convert(term))

    return rule


def _logical(op: ops.OpDef) -> Rule:
    return lambda b, name, *terms: b.op(op, *(truth(term, f"`{name}`") for term in terms))


def _invert(b: Builder, name: str, term: Term) -> ir.Value:
    _require_integers(name, (term,))
    return b.op(ops.NOT if scalar_of(term) is u1 else ops.INVERT, convert(term))


def _logical_shift(b: Builder, name: str, value: Term, count: Term) -> ir.Value:
    _require_integers(name, (value, count))
    scalar = _number(value)
    return b.cast(_op(b, ops.SHR, types.SCALARS[f"u{scalar.bits}"], convert(value, scalar), count), scalar)


def _power(b: Builder, _: str, base: Term, exponent: Term) -> ir.Value:
    """An integer exponent leaves the base's type alone."""
    if promoted(base, exponent).is_float:
        return _op(b, ops.POW, promoted(base, exponent), base, exponent)
    count = convert(exponent, _number(exponent))
    if count.type.scalar.is_signed:
        negative = _fold(ops.OR)(b, "any", b.op(ops.LT, count, 0))
        forbid(negative, "an integer cannot be raised to a negative power\nMake the base a float.", NegativeExponent)
    return b.cast(_op(b, ops.POW, _number(base, exponent), base, count), _number(base))


def _raw_div(b: Builder, _: str, *terms: Term) -> ir.Value:
    return _op(b, ops.DIV if _number(*terms).is_float else ops.TRUNC_DIV, _number(*terms), *terms)


def _fma(b: Builder, _: str, *terms: Term) -> ir.Value:
    x, y, z = (convert(term, _number(*terms)) for term in terms)
    return b.op(ops.FMA, x, y, z) if x.type.scalar.is_float else b.op(ops.ADD, b.op(ops.MUL, x, y), z)


def _select(b: Builder, name: str, condition: Term, *choices: Term) -> ir.Value:
    return b.op(ops.SELECT, truth(condition, f"`{name}`"), *(convert(x, promoted(*choices)) for x in choices))


def _fold(op: ops.OpDef) -> Rule:
    def rule(b: Builder, _: str, term: Term) -> ir.Value:
        value = convert(term, _number(term) if op is ops.ADD else u1)
        return functools.reduce(functools.partial(b.op, op), b.components(value))

    return rule


def _dot(b: Builder, name: str, *terms: Term) -> ir.Value:
    if all(len(shape_of(term)) == 1 for term in terms):
        return _op(b, ops.DOT, _number(*terms), *terms)
    return _fold(ops.ADD)(b, name, _op(b, ops.MUL, _number(*terms), *terms))


def _matmul(b: Builder, _: str, left: Term, right: Term) -> ir.Value:
    op = ops.MATMUL if product_shape(shape_of(left), shape_of(right)) else ops.DOT
    return _op(b, op, _number(left, right), left, right)


def _of_first(*terms: Term) -> Scalar:
    return _number(terms[0])


_ON_NUMBERS = {
    "+": ops.ADD, "-": ops.SUB, "*": ops.MUL, "//": ops.FLOOR_DIV, "%": ops.MOD, "raw_mod": ops.TRUNC_MOD,
    "<": ops.LT, "<=": ops.LE, ">": ops.GT, ">=": ops.GE, "min": ops.MIN, "max": ops.MAX,
    "neg": ops.NEG, "abs": ops.ABS, "cross": ops.CROSS, "outer": ops.OUTER,
}  # fmt: skip
_ON_REALS = {
    "/": ops.DIV, "sqrt": ops.SQRT, "rsqrt": ops.RSQRT, "exp": ops.EXP, "log": ops.LOG, "sin": ops.SIN,
    "cos": ops.COS, "tan": ops.TAN, "tanh": ops.TANH, "asin": ops.ASIN, "acos": ops.ACOS, "atan2": ops.ATAN2,
    "isnan": ops.IS_NAN, "isinf": ops.IS_INF,
}  # fmt: skip
_RULES: dict[str, Rule] = {
    **{name: _typed(op, _number) for name, op in _ON_NUMBERS.items()},
    **{name: _typed(op, _real) for name, op in _ON_REALS.items()},
    "==": _typed(ops.EQ, promoted),
    "!=": _typed(ops.NE, promoted),
    "transpose": _typed(ops.TRANSPOSE, promoted),
    "&": _on_integers(ops.AND, promoted),
    "|": _on_integers(ops.OR, promoted),
    "^": _on_integers(ops.XOR, promoted),
    "<<": _on_integers(ops.SHL, _of_first),
    ">>": _on_integers(ops.SHR, _of_first),
    "popcnt": _on_integers(ops.POPCOUNT, _number),
    "clz": _on_integers(ops.CLZ, _number),
    "floor": _rounding(ops.FLOOR),
    "ceil": _rounding(ops.CEIL),
    "round": _rounding(ops.ROUND),
    "not": _logical(ops.NOT),
    "and": _logical(ops.AND),
    "or": _logical(ops.OR),
    "sum": _fold(ops.ADD),
    "any": _fold(ops.OR),
    "all": _fold(ops.AND),
    "~": _invert,
    "bit_shr": _logical_shift,
    "**": _power,
    "raw_div": _raw_div,
    "fma": _fma,
    "select": _select,
    "dot": _dot,
    "@": _matmul,
}


def compute(operation: str, *terms: Term) -> ir.Value:
    if operation not in ("@", "outer"):
        common_shape(operation, [shape_of(term) for term in terms])
    return _RULES[operation](current().builder, operation, *terms)


def random(scalar: Scalar) -> ir.Value:
    """A float in [0, 1), or any integer of the type."""
    b = current("`random`").builder
    bits = b.op(ops.RANDOM)
    if scalar.bits == 64:
        high, low = b.cast(bits, types.u64), b.cast(b.op(ops.RANDOM), types.u64)
        bits = b.op(ops.OR, b.op(ops.SHL, high, 32), low)
    digits = np.finfo(scalar.numpy).nmant + 1 if scalar.is_float else scalar.bits
    drawn = b.cast(b.op(ops.SHR, bits, bits.type.scalar.bits - digits), scalar)
    return b.op(ops.MUL, drawn, 2.0**-digits) if scalar.is_float else drawn
