"""The code that turns numbers into the bits of a quantised type, and back. Bits travel in the low end of a u32."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from glisk.runtime.quant.types import Quantised
from glisk.transpiler import ir
from glisk.transpiler.ir import Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.types import f32, i32, u32

# Of an f32: the bits of its fraction, and the bias and the largest value of its exponent.
_FRACTION, _BIAS, _TOP = 23, 127, 255


def ones(count: int) -> int:
    return (1 << count) - 1


class Coder:
    def __init__(self, builder: Builder) -> None:
        self._b = builder

    def whole(self, kind: Quantised, digits: Value) -> Value:
        """An integer or a fixed-point number, from its digits."""
        b, spare = self._b, 32 - kind.digits
        if kind.signed:
            digits = b.op(ops.SHR, b.cast(b.op(ops.SHL, digits, spare), i32), spare)
        number = b.cast(digits, kind.plain)
        return b.op(ops.MUL, number, kind.scale) if kind.scale else number

    def digits(self, kind: Quantised, number: Value) -> Value:
        """The inverse of `whole`. An integer wraps round, and a fixed-point number stops at the ends of its range."""
        b, magnitude = self._b, kind.digits - kind.signed
        if kind.scale:
            steps = b.op(ops.SATURATE, self._steps(kind, number), attribute=i32 if kind.signed else u32)
            number = b.op(ops.MIN, b.op(ops.MAX, steps, -kind.signed << magnitude), ones(magnitude))
        return b.op(ops.AND, b.cast(number, u32), ones(kind.digits))

    def increment(self, kind: Quantised, number: Value) -> Value:
        """What to add to the digits. Sums wrap round, so that their order cannot matter."""
        b = self._b
        if kind.scale:
            size = b.op(ops.SATURATE, self._steps(kind, b.op(ops.ABS, number)), attribute=u32)
            number = b.op(ops.SELECT, b.op(ops.LT, number, 0), b.op(ops.SUB, 0, size), size)
        return b.op(ops.AND, b.cast(number, u32), ones(kind.digits))

    def _steps(self, kind: Quantised, number: Value) -> Value:
        return self._b.op(ops.ROUND, self._b.op(ops.MUL, number, 1 / kind.scale))

    def real(self, kind: Quantised, digits: Value, exponent: Value, is_shared: bool) -> Value:
        """A float. Under a shared exponent its digits include the leading one."""
        b, precision = self._b, kind.digits - kind.signed
        is_zero, fraction = b.op(ops.EQ, exponent, 0), b.op(ops.AND, digits, ones(precision))
        bits = b.op(ops.SHL, b.op(ops.ADD, exponent, _offset(kind)), _FRACTION)
        if kind.signed:
            bits = b.op(ops.OR, bits, b.op(ops.SHL, b.op(ops.SHR, digits, precision), 31))
        if not is_shared:
            bits = b.op(ops.OR, bits, b.op(ops.SHL, fraction, _FRACTION - precision))
        number = b.op(ops.BIT_CAST, b.op(ops.SELECT, is_zero, 0, bits), attribute=f32)
        if is_shared:
            number = b.op(ops.MUL, number, b.op(ops.MUL, b.cast(fraction, f32), 2.0 ** (1 - precision)))
        return b.cast(number, kind.plain)

    def float_digits(self, kind: Quantised, number: Value) -> tuple[Value, Value]:
        """Its digits and its exponent. What is too small for the exponent is zero, and too large the largest."""
        b, precision = self._b, kind.digits - kind.signed
        sign, bits = self._parts(kind, number)
        bits = b.op(ops.ADD, bits, 1 << _FRACTION - precision >> 1)
        bits = b.op(ops.MIN, bits, (ones(kind.exponent) + _offset(kind) << _FRACTION) + ones(_FRACTION))
        exponent = self._stored(kind, b.op(ops.SHR, bits, _FRACTION))
        digits = b.op(ops.OR, sign, b.op(ops.SHR, b.op(ops.AND, bits, ones(_FRACTION)), _FRACTION - precision))
        return b.op(ops.SELECT, b.op(ops.EQ, exponent, 0), 0, digits), exponent

    def shared_digits(self, kinds: Sequence[Quantised], numbers: Sequence[Value]) -> tuple[list[Value], Value]:
        """The digits of each, under the exponent of the largest."""
        b, first = self._b, kinds[0]
        signs, sizes = zip(*map(self._parts, kinds, numbers), strict=True)
        most = min(ones(first.exponent) + _offset(first), _TOP - 1)
        sizes = tuple(b.op(ops.MIN, each, (most << _FRACTION) + ones(_FRACTION)) for each in sizes)
        top = b.op(ops.SHR, reduce(partial(b.op, ops.MAX), sizes), _FRACTION)
        exponent, found = self._stored(first, top), []
        for kind, sign, bits in zip(kinds, signs, sizes, strict=True):
            precision, own = kind.digits - kind.signed, b.op(ops.SHR, bits, _FRACTION)
            fraction = b.op(ops.OR, b.op(ops.AND, bits, ones(_FRACTION)), 1 << _FRACTION)
            shift = b.op(ops.MIN, b.op(ops.ADD, b.op(ops.SUB, top, own), _FRACTION - precision), 30)
            rounded = b.op(ops.MIN, b.op(ops.SHR, b.op(ops.ADD, b.op(ops.SHR, fraction, shift), 1), 1), ones(precision))
            is_zero = b.op(ops.OR, b.op(ops.EQ, own, 0), b.op(ops.EQ, exponent, 0))
            found.append(b.op(ops.SELECT, is_zero, 0, b.op(ops.OR, sign, rounded)))
        return found, exponent

    def _parts(self, kind: Quantised, number: Value) -> tuple[Value, Value]:
        """The sign, in its place among the digits, and the other bits of an f32. Without a sign, the least is zero."""
        b = self._b
        bits = b.op(ops.BIT_CAST, b.cast(number, f32), attribute=u32)
        sign, size = b.op(ops.SHR, bits, 31), b.op(ops.AND, bits, ones(31))
        if kind.signed:
            return b.op(ops.SHL, sign, kind.digits - 1), size
        return ir.const(u32, 0), b.op(ops.SELECT, b.op(ops.EQ, sign, 0), size, 0)

    def _stored(self, kind: Quantised, exponent: Value) -> Value:
        return self._b.op(ops.SUB, self._b.op(ops.MAX, exponent, _offset(kind)), _offset(kind))


def _offset(kind: Quantised) -> int:
    """An f32's exponent, less the one that is stored."""
    return _BIAS - ones(kind.exponent - 1)
