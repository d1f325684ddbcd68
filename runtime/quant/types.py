"""`ti.types.quant`: numbers that are stored in few bits, and computed with in an ordinary type."""

from __future__ import annotations

import builtins
import math
import operator
from dataclasses import dataclass
from typing import Any

from glisk.transpiler.frontend.values.scalars import InvalidType, scalar_type, uint
from glisk.transpiler.ir.types import SCALARS, Scalar

__all__ = ["fixed", "float", "int"]


@dataclass(frozen=True, eq=False, repr=False)
class Quantised(Scalar):
    """Its `kind` and `bits` are those of the type that it is computed in."""

    # The bits of the integer that is stored, its sign included.
    digits: builtins.int = 0
    signed: bool = True
    # What one step of a fixed-point number is worth, and the bits of a float's exponent; 0 for the other kinds.
    scale: builtins.float = 0
    exponent: builtins.int = 0

    @property
    def plain(self) -> Scalar:
        return SCALARS[f"{self.kind}{self.bits}"]

    def __reduce__(self) -> Any:
        return Quantised, (self.kind, self.bits, (), 1, self.digits, self.signed, self.scale, self.exponent)

    def __repr__(self) -> str:
        sign = "" if self.signed else ", signed=False"
        if self.exponent:
            return f"quant.float({self.exponent}, {self.digits}{sign})"
        return (
            f"quant.fixed({self.digits}{sign}, scale={self.scale})" if self.scale else f"quant.int({self.digits}{sign})"
        )


def int(bits: builtins.int, signed: bool = True, compute: Any = None) -> Quantised:
    """An integer of this many bits. What does not fit wraps round."""
    plain = scalar_type(compute or (builtins.int if signed else uint))
    if not plain.is_integer or plain.bits < bits:
        raise InvalidType(f"an integer of {bits} bits cannot be computed in {plain}")
    return Quantised(plain.kind, plain.bits, digits=_width("bits", bits, 1, 32), signed=bool(signed))


def fixed(
    bits: builtins.int,
    signed: bool = True,
    max_value: builtins.float = 1.0,
    compute: Any = None,
    scale: builtins.float | None = None,
) -> Quantised:
    """A multiple of `scale`, or else of the step that spreads the bits evenly up to `max_value`."""
    plain, bits = _real(compute), _width("bits", bits, 1, 32)
    step = max_value / 2 ** (bits - bool(signed)) if scale is None else scale
    if not 0 < step < math.inf:
        raise InvalidType(f"`max_value` and `scale` must be positive, not {max_value if scale is None else scale}")
    return Quantised(plain.kind, plain.bits, digits=bits, signed=bool(signed), scale=builtins.float(step))


def float(exp: builtins.int, frac: builtins.int, signed: bool = True, compute: Any = None) -> Quantised:
    """A float with `exp` bits of exponent. The sign is one of the `frac` bits."""
    plain, signed = _real(compute), bool(signed)
    digits, exponent = _width("frac", frac, 1 + signed, 23 + signed), _width("exp", exp, 1, 8)
    return Quantised(plain.kind, plain.bits, digits=digits, signed=signed, exponent=exponent)


def _real(compute: Any) -> Scalar:
    plain = scalar_type(compute or builtins.float)
    if not plain.is_float or plain.bits < 32:
        raise InvalidType(f"a quantised real number is computed in f32 or f64, not {plain}")
    return plain


def _width(name: str, bits: builtins.int, least: builtins.int, most: builtins.int) -> builtins.int:
    if not least <= operator.index(bits) <= most:
        raise InvalidType(f"`{name}` must be from {least} to {most}, not {bits}")
    return operator.index(bits)
