"""What the printer asks of a language, and the helpers and extensions that one shader has come to need."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.emit.namer import Namer
from glisk.transpiler.emit.statements import Statements
from glisk.transpiler.emit.syntax import ATOM, LANES, PREFIX, SUM, Expr, call, conditional, infix
from glisk.transpiler.emit.templating import environment
from glisk.transpiler.errors import KernelTypeError
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import SCALARS, Numeric, Scalar, f16, f32, f64, i32, i64, u1, u32, u64
from glisk.transpiler.target import Fault, Target

SCALAR_NAMES = {u1: "bool", i32: "int", u32: "uint", f32: "float"}
# Helpers are templates. Every language needs these...
_HELPERS = {
    ops.FLOOR_DIV: "floor_div",
    ops.MOD: "floor_mod",
    ops.TRUNC_DIV: "trunc_div",
    ops.TRUNC_MOD: "trunc_mod",
    ops.POW: "power",
    ops.SHL: "shift_left",
    ops.SHR: "shift_right",
    ops.ATAN2: "arctan2",
}
# ...and these on floats, where the built-in functions drop a NaN.
EXTREME_HELPERS = {ops.MIN: "minimum", ops.MAX: "maximum"}
# The k-th coefficient of each function's Taylor series, after its leading term.
_SERIES: dict[str, Callable[[int], float]] = {
    "exp": lambda k: 1 / math.factorial(k + 1),
    "sin": lambda k: (-1) ** k / math.factorial(2 * k + 1),
    "cos": lambda k: (-1) ** k / math.factorial(2 * k),
    "atan": lambda k: (-1) ** k / (2 * k + 1),
    "atanh": lambda k: 1 / (2 * k + 1),
}


@cache
def _coefficients(function: str, terms: int, reach: float | None) -> list[float]:
    """For a variable that stays between 0 and `reach`, those of a Chebyshev series, which needs far fewer terms."""
    if reach is None:
        return [_SERIES[function](k + 1) for k in range(terms)]
    taylor = np.polynomial.Polynomial(_coefficients(function, 2 * terms, None))
    shorter = taylor.convert(kind=np.polynomial.Chebyshev, domain=[0, reach]).truncate(terms)
    return [float(each) for each in shorter.convert(kind=np.polynomial.Polynomial).coef]


@cache
def widened(scalar: Scalar) -> Scalar:
    """The type that a shader computes `scalar` in."""
    return SCALARS[f"{scalar.kind}32"] if 1 < scalar.bits < 32 else scalar


class Operand(NamedTuple):
    value: ir.Value
    expr: Expr


class Dialect(ABC):
    # The folder of its templates.
    folder: ClassVar[str]
    # Whom a refusal says lacks something.
    subject: ClassVar[str] = "this device"
    # Names that the shader's skeleton takes.
    reserved: ClassVar[tuple[str, ...]] = ("Uniforms",)
    # The built-in functions that do not have their op's name.
    functions: ClassVar[Mapping[ops.OpDef, str]]
    # Words that only this language reserves.
    keywords: ClassVar[re.Pattern[str] | None] = None
    statements: ClassVar[Statements] = Statements()
    # What ends a literal of each type.
    suffixes: ClassVar[Mapping[Scalar, str]] = {i32: "", u32: "u", f32: "", i64: "l", u64: "ul", f64: "lf"}
    # Whether a matrix's constructor makes a diagonal of one number.
    spreads_diagonals: ClassVar[bool] = True
    # Whether `min` and `max` take a scalar bound for a vector.
    broadcasts_bounds: ClassVar[bool] = False

    def __init__(self, target: Target, fast_math: bool) -> None:
        self.language, self.capabilities, self.faults = target.language, target.capabilities, target.faults
        self.fast_math = fast_math
        # The built-in variables that the entry point must ask for, each with its type and attribute.
        self.builtins: dict[str, tuple[str, str]] = {}
        # What a refusal points at.
        self.position: ir.Position | None = None
        self.extensions: set[str] = set()
        self.constants: dict[str, str] = {}
        # Each helper's text, after those that it calls.
        self.helpers: dict[Any, str] = {}
        self._types: dict[Numeric, str] = {}

    @abstractmethod
    def type_name(self, scalar: Scalar, shape: tuple[int, ...]) -> str: ...

    @abstractmethod
    def reinterpret(self, value: Expr, source: Scalar, target: Scalar) -> Expr:
        """The bits of a float as an integer, or the reverse."""

    @abstractmethod
    def special(self, node: ir.Op, operands: Sequence[Operand]) -> Expr | None:
        """The op, if this language has a way of its own to write it."""

    @abstractmethod
    def builtin(self, name: str) -> str:
        """One of "thread_id", "group_id", "group_count", "lane_id" and "simd_lane_id"."""

    @abstractmethod
    def barrier(self, wait: bool, fence: bool) -> str: ...

    def uniform(self, name: str) -> str:
        return name

    def entry_name(self, task: str, namer: Namer) -> str:
        return task

    def block_name(self, buffer: str, namer: Namer) -> str:
        """The name of whatever the language declares round a buffer."""
        return ""

    def thread_in_rows(self, inline: Callable[[], Expr]) -> Expr:
        """The thread's number, when groups are dispatched in rows."""
        return inline()

    def exposed_accesses(self, body: ir.Block) -> set[ir.Node]:
        """The accesses whose addresses the driver must not see are constant."""
        return set()

    def before_conversion(self, operand: Operand, type: Numeric) -> tuple[Expr, Scalar]:
        """What to convert to `type` in the operand's place, and its scalar type."""
        return operand.expr, operand.value.type.scalar

    def choice(self, condition: Expr, then: Expr, otherwise: Expr, type: Numeric) -> Expr:
        return conditional(condition, then, otherwise)

    def unequal(self, left: Expr, right: Expr, scalar: Scalar) -> Expr:
        """A comparison that NaN passes."""
        return infix(left, "!=", right)

    def shift_count(self, count: Expr) -> Expr:
        """An i32, as what a shift takes."""
        return count

    def arguments(self, args: list[Expr]) -> list[Expr]:
        """The arguments of a call, fit to stand in a row."""
        return args

    def table_items(self, table: ir.Const) -> tuple[Numeric, list[str]]:
        """The type that a constant array holds its components as, and each of them."""
        return table.type.scalar, [self.literal(table.type.scalar, each).text for each in table.value]

    def from_table(self, item: Expr, table: ir.Value) -> Expr:
        """The component that one of `table_items` stands for."""
        return item

    def shared_bytes(self, arrays: list[int]) -> int:
        """How much shared memory the finished shader takes, given the size of each of its arrays."""
        return sum(arrays)

    def admit(self, task: ir.Task, shared_bytes: int) -> None:
        """Refuse a task that is past a limit which only this language's hosts have."""
        return None

    def require(self, feature: str) -> None:
        """Declare the extension, if there is one, that gives this feature."""
        return None

    def helper_for(self, op: ops.OpDef, scalar: Scalar) -> str | None:
        """The helper that stands in for a built-in function that is missing, wrong or poor."""
        if op is ops.MOD and scalar is f16:
            return "floor_mod_f16"
        return _HELPERS.get(op) or (None if scalar.is_integer else EXTREME_HELPERS.get(op))

    def refusal(self, feature: str, advice: str) -> KernelTypeError:
        return KernelTypeError(f"{self.subject} has no {feature}; {advice}", self.position)

    def type(self, type: Numeric) -> str:
        """The name of a native type. Anything of 64 bits is refused here if the device lacks it."""
        return self._types.get(type) or self._types.setdefault(type, self._spell(type))

    def _spell(self, type: Numeric) -> str:
        scalar = widened(type.scalar)
        if scalar is f64 and not (self.language.has_float64 and self.capabilities.float64):
            raise self.refusal("f64", "use f32")
        if scalar in (i64, u64) and not self.capabilities.int64:
            raise self.refusal(scalar.name, f"use {scalar.kind}32")
        return self.type_name(scalar, type.shape)

    def literal(self, scalar: Scalar, value: Any) -> Expr:
        self.type(scalar)
        scalar = widened(scalar)
        if scalar is u1:
            return Expr("true" if value else "false")
        suffix = self.suffixes[scalar]
        if scalar.is_integer:
            if scalar.is_signed and value == scalar.min:
                return Expr(f"{value + 1}{suffix} - 1{suffix}", SUM)
            text = f"{value:#x}" if value > 0xFFFFFF and not scalar.is_signed else str(value)
        elif not math.isfinite(value):
            return self.non_finite(scalar, value)
        else:
            # NumPy finds the fewest digits that give this number back.
            number = scalar.numpy.type(value)
            if value == 0 or 1e-4 <= abs(value) <= 2**24:
                text = np.format_float_positional(number, trim="0")
            else:
                text = np.format_float_scientific(number, trim="-", exp_digits=1).replace("e+", "e")
            if scalar is f64 and Fault.DECIMAL_DOUBLES in self.faults and Decimal(text) != Decimal(value):
                # NVIDIA's compiler can misread a decimal by a unit in the last place.
                high, low = divmod(int(number.view(np.uint64)), 1 << 32)
                return Expr(f"packDouble2x32(uvec2({low:#x}u, {high:#x}u) /* {text} */)")
        return Expr(text + suffix, PREFIX if text[0] == "-" else ATOM)

    def non_finite(self, scalar: Scalar, value: float) -> Expr:
        name = ("NAN" if math.isnan(value) else "INFINITY") + "_F64" * (scalar is f64)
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
        return self.reinterpret(value, source, target)

    def wrap(self, value: Expr, scalar: Scalar) -> Expr:
        """A 32-bit result, brought back into a narrow type's range."""
        if widened(scalar) is scalar:
            return value
        return call(self.helper(f"to_{scalar}", widened(scalar)), value)

    def wrapping(self, scalar: Scalar, left: Expr | str, operator: str, right: Expr | str) -> Expr:
        """Arithmetic that may overflow, for code that no pass has seen."""
        if self.language.wraps_signed or scalar.kind != "i":
            return infix(Expr(str(left)), operator, Expr(str(right)))
        unsigned = self.type(SCALARS[f"u{scalar.bits}"])
        return call(self.type(scalar), infix(call(unsigned, left), operator, call(unsigned, right)))

    def helper(self, name: str, type: Numeric, arity: int = 1) -> str:
        """Make sure that the helper function `name` is defined for this type, and return its name."""
        type = type.with_scalar(widened(type.scalar))
        own = self.helper_name(name, type)
        if (name, type) not in self.helpers:
            if type.shape:
                each = self.helper(name, type.scalar)
                self.helpers[name, type] = self.render(
                    "each_lane", type, name=own, of_one=each, parameters="abc"[:arity], lanes=LANES[: type.size]
                )
            else:
                self.helpers[name, type] = self.render(name, type, name=own)
        return own

    def helper_name(self, name: str, type: Numeric) -> str:
        """What tells the helper from those for other types, where functions cannot be overloaded."""
        return name

    def render(self, template: str, type: Numeric, **context: Any) -> str:
        """Fill in a helper's template. `T` is the type's name, and `n(x)` is a literal of it.

        `precise` is that qualifier where the language has it, and `guarded` the same where a comparison needs it.
        """
        scalar = type.scalar

        def series(variable: str, function: str, terms: int, reach: float | None = None) -> str:
            last, *rest = (self.literal(scalar, each) for each in _coefficients(function, terms, reach)[::-1])
            steps = (f"series = series * {variable} + {each};".replace("+ -", "- ") for each in rest)
            return "\n    ".join((f"{self.statements.variable(self.type(scalar), 'series', last)};", *steps))

        def sign_bit(variable: str) -> str:
            if scalar is f64:
                return f"{self.type(i32)}({self.halved(Expr(variable), f64)}.y) < 0"
            return f"{self.bit_cast(Expr(variable), f32, i32)} < 0"

        source = environment(self.folder).get_template(f"{template}.jinja")
        return source.render(
            context,
            T=self.type(type),
            bits=scalar.bits,
            signed=scalar.is_signed,
            is_float=scalar.is_float,
            language=self.language.name,
            fast=self.fast_math,
            precise="precise " * self.language.has_precise,
            guarded="precise " * (Fault.FOLDED_COMPARISONS in self.faults),
            n=lambda value: self.literal(scalar, value),
            use=lambda name, other=scalar.name: self.helper(name, SCALARS[other]),
            wrapping=partial(self.wrapping, scalar),
            series=series,
            sign_bit=sign_bit,
        )
