"""What one shader's language calls each type and number, and the helpers and extensions that it has come to need."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.emit.syntax import ATOM, LANES, PREFIX, SUM, Expr, call
from glisk.transpiler.emit.templating import environment
from glisk.transpiler.errors import KernelTypeError
from glisk.transpiler.ir.types import SCALARS, Numeric, Scalar, f32, f64, i32, i64, u1, u32, u64
from glisk.transpiler.target import Target

_SCALARS = {u1: "bool", i32: "int", u32: "uint", f32: "float"}
_GLSL_SCALARS = _SCALARS | {i64: "int64_t", u64: "uint64_t", f64: "double"}
_METAL_SCALARS = _SCALARS | {i64: "long", u64: "ulong"}
_GLSL_PREFIXES = {i32: "i", u32: "u", f32: "", i64: "i64", u64: "u64", f64: "d"}
_SUFFIXES = {i32: "", u32: "u", f32: "", i64: "l", u64: "ul", f64: "lf"}
_GLSL_BIT_CASTS = {
    (f32, i32): "floatBitsToInt",
    (f32, u32): "floatBitsToUint",
    (i32, f32): "intBitsToFloat",
    (u32, f32): "uintBitsToFloat",
}
_NON_FINITE = {
    "INFINITY": "uintBitsToFloat(0x7f800000u)",
    "NAN": "uintBitsToFloat(0x7fc00000u)",
    "INFINITY_F64": "packDouble2x32(uvec2(0u, 0x7ff00000u))",
    "NAN_F64": "packDouble2x32(uvec2(0u, 0x7ff80000u))",
}
# The k-th coefficient of each function's Taylor series, after its leading term.
_SERIES: dict[str, Callable[[int], float]] = {
    "exp": lambda k: 1 / math.factorial(k + 1),
    "sin": lambda k: (-1) ** k / math.factorial(2 * k + 1),
    "cos": lambda k: (-1) ** k / math.factorial(2 * k),
    "atan": lambda k: (-1) ** k / (2 * k + 1),
    "atanh": lambda k: 1 / (2 * k + 1),
}


@cache
def widened(scalar: Scalar) -> Scalar:
    """The type that a shader computes `scalar` in."""
    return SCALARS[f"{scalar.kind}32"] if 1 < scalar.bits < 32 else scalar


class Dialect:
    def __init__(self, target: Target, fast_math: bool) -> None:
        capabilities, self.faults = target.capabilities, target.faults
        self.metal = target.language.name == "metal"
        self.vulkan = target.language.name == "vulkan"
        self.language = "metal" if self.metal else "glsl"
        self.fast_math = fast_math
        self.capabilities = capabilities
        # Whether a GPU vendor's GLSL compiler may read the shader, and so its faults need working round.
        self.on_gpu = not (self.metal or capabilities.software)
        # What a refusal points at.
        self.position: ir.Position | None = None
        self.extensions: set[str] = set()
        self.constants: dict[str, str] = {}
        # Each helper's text, after those that it calls.
        self.helpers: dict[Any, str] = {}
        self._types: dict[Numeric, str] = {}

    def refusal(self, feature: str, advice: str) -> KernelTypeError:
        subject = "Metal has" if self.metal else "this device has"
        return KernelTypeError(f"{subject} no {feature}; {advice}", self.position)

    def type(self, type: Numeric) -> str:
        """The name of a native type. Anything of 64 bits is refused here if the device lacks it."""
        return self._types.get(type) or self._types.setdefault(type, self._spell(type))

    def _spell(self, type: Numeric) -> str:
        scalar = widened(type.scalar)
        if scalar is f64 and (self.metal or not self.capabilities.float64):
            raise self.refusal("f64", "use f32")
        if scalar in (i64, u64):
            if not self.capabilities.int64:
                raise self.refusal(scalar.name, f"use {scalar.kind}32")
            if not self.metal:
                self.extensions.add("GL_ARB_gpu_shader_int64")
        # Both languages count a matrix's columns first.
        extents = "x".join(map(str, reversed(type.shape)))
        if self.metal:
            return _METAL_SCALARS[scalar] + extents
        if len(type.shape) == 2:
            return f"{_GLSL_PREFIXES[scalar]}mat{extents[0] if type.shape[0] == type.shape[1] else extents}"
        return f"{_GLSL_PREFIXES[scalar]}vec{extents}" if type.shape else _GLSL_SCALARS[scalar]

    def literal(self, scalar: Scalar, value: Any) -> Expr:
        self.type(scalar)
        scalar = widened(scalar)
        if scalar is u1:
            return Expr("true" if value else "false")
        suffix = _SUFFIXES[scalar]
        if scalar.is_integer:
            if scalar.is_signed and value == scalar.min:
                return Expr(f"{value + 1}{suffix} - 1{suffix}", SUM)
            text = f"{value:#x}" if value > 0xFFFFFF and not scalar.is_signed else str(value)
        elif not math.isfinite(value):
            return self._non_finite(scalar, value)
        else:
            # NumPy finds the fewest digits that give this number back.
            number = scalar.numpy.type(value)
            if value == 0 or 1e-4 <= abs(value) <= 2**24:
                text = np.format_float_positional(number, trim="0")
            else:
                text = np.format_float_scientific(number, trim="-", exp_digits=1).replace("e+", "e")
            if scalar is f64 and self.on_gpu and Decimal(text) != Decimal(value):
                # NVIDIA's compiler can misread a decimal by a unit in the last place.
                high, low = divmod(int(number.view(np.uint64)), 1 << 32)
                return Expr(f"packDouble2x32(uvec2({low:#x}u, {high:#x}u) /* {text} */)")
        return Expr(text + suffix, PREFIX if text[0] == "-" else ATOM)

    def _non_finite(self, scalar: Scalar, value: float) -> Expr:
        name = ("NAN" if math.isnan(value) else "INFINITY") + "_F64" * (scalar is f64)
        if not self.metal:
            self.constants[name] = _NON_FINITE[name]
        return Expr(f"-{name}", PREFIX) if value < 0 else Expr(name)

    def opaque_zero(self) -> Expr:
        self.constants["OPAQUE_ZERO"] = "int(gl_WorkGroupID.z)  // NVIDIA miscompiles constant indices into buffers"
        return Expr("OPAQUE_ZERO")

    def halved(self, value: Expr, scalar: Scalar) -> Expr:
        """A 64-bit scalar as a uvec2."""
        return call("unpackDouble2x32" if scalar is f64 else self.helper("split_halves", scalar), value)

    def joined(self, halves: Expr, scalar: Scalar) -> Expr:
        if scalar is f64:
            return call("packDouble2x32", halves)
        return self.bit_cast(call(self.helper("join_halves", u64), halves), u64, scalar)

    def bit_cast(self, value: Expr, source: Scalar, target: Scalar) -> Expr:
        """Reinterpret between types of 32 bits, or of 64."""
        if source is target:
            return value
        self.type(source)
        name = self.type(target)
        if source.is_integer and target.is_integer:
            return call(name, value)
        # The reference compiler has no built-in functions of 64-bit integers before GLSL 4.50.
        if source is f64:
            return self.joined(self.halved(value, f64), target)
        if target is f64:
            return self.joined(self.halved(value, source), f64)
        return call(f"as_type<{name}>" if self.metal else _GLSL_BIT_CASTS[source, target], value)

    def wrap(self, value: Expr, scalar: Scalar) -> Expr:
        """A 32-bit result, brought back into a narrow type's range."""
        if widened(scalar) is scalar:
            return value
        return call(self.helper(f"to_{scalar}", widened(scalar)), value)

    def helper(self, name: str, type: Numeric, arity: int = 1) -> str:
        """Make sure that the helper function `name` is defined for this type, and return its name."""
        type = type.with_scalar(widened(type.scalar))
        if (name, type) not in self.helpers:
            if type.shape:
                self.helper(name, type.scalar)
                self.helpers[name, type] = self.render(
                    "each_lane", type, name=name, parameters="abc"[:arity], lanes=LANES[: type.size]
                )
            else:
                self.helpers[name, type] = self.render(name, type)
        return name

    def render(self, template: str, type: Numeric, **context: Any) -> str:
        """Fill in a helper's template. `T` is the type's name, and `n(x)` is a literal of it."""
        scalar = type.scalar

        def series(variable: str, function: str, terms: int) -> str:
            last, *rest = (self.literal(scalar, _SERIES[function](k)) for k in range(terms, 0, -1))
            steps = (f"series = series * {variable} + {each};".replace("+ -", "- ") for each in rest)
            return "\n    ".join((f"{self.type(scalar)} series = {last};", *steps))

        def sign_bit(variable: str) -> str:
            if scalar is f64:
                return f"int(unpackDouble2x32({variable}).y) < 0"
            return f"{self.bit_cast(Expr(variable), f32, i32)} < 0"

        source = environment(self.language).get_template(f"{template}.jinja")
        return source.render(
            context,
            T=self.type(type),
            bits=scalar.bits,
            signed=scalar.is_signed,
            is_float=scalar.is_float,
            metal=self.metal,
            fast=self.fast_math,
            precise="" if self.metal else "precise ",
            n=lambda value: self.literal(scalar, value),
            use=lambda name, other=scalar.name: self.helper(name, SCALARS[other]),
            series=series,
            sign_bit=sign_bit,
        )
