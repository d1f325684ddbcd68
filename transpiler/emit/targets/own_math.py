"""What GLSL and WGSL share: their built-in functions promise little, so shaders carry better ones."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from glisk.transpiler import ir
from glisk.transpiler.emit.dialect import EXTREME_HELPERS, Dialect, Operand
from glisk.transpiler.emit.spellings import construct
from glisk.transpiler.emit.syntax import Expr, call, infix, lane
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import Numeric, Scalar, f64, i32, i64
from glisk.transpiler.target import Fault

# These helpers are always needed...
_HELPERS = {
    ops.ROUND: "round_away",
    ops.ASIN: "arcsin",
    ops.ACOS: "arccos",
    ops.TANH: "hyperbolic_tan",
    ops.POPCOUNT: "count_ones",
    ops.CLZ: "leading_zeros",
}
# ...and these for f64, which has no such functions, and without fast_math.
_ACCURATE_HELPERS = {op: f"accurate_{op.name}" for op in (ops.EXP, ops.LOG, ops.SIN, ops.COS, ops.TAN, ops.RSQRT)}
# Mesa crashes on a 64-bit min of a max, and the reference compiler has neither, nor abs, before GLSL 4.50.
_INT64_HELPERS = EXTREME_HELPERS | {ops.ABS: "absolute"}
# A GPU's own division and square root may be a unit or two out in the last place.
_ROUNDING_HELPERS = {ops.DIV: "divide", ops.SQRT: "square_root"}


class OwnMathDialect(Dialect):
    @abstractmethod
    def float_zero(self) -> Expr:
        """An f32 that the driver cannot tell is zero."""

    def helper_for(self, op: ops.OpDef, scalar: Scalar) -> str | None:
        if name := _HELPERS.get(op) or super().helper_for(op, scalar):
            return name
        if scalar.is_integer:
            return _INT64_HELPERS.get(op) if scalar.bits == 64 else None
        if (scalar is f64 or not self.fast_math) and op in _ACCURATE_HELPERS:
            return _ACCURATE_HELPERS[op]
        is_rough = Fault.ROUGH_DIVISION in self.faults and scalar is not f64
        return _ROUNDING_HELPERS.get(op) if is_rough and not self.fast_math else None

    def special(self, node: ir.Op, operands: Sequence[Operand]) -> Expr | None:
        op, type = node.op, node.type
        if op is ops.OPAQUE:
            return self._opaque(operands[0])
        if op in (ops.SIN, ops.COS, ops.TAN) and self.helper_for(op, type.scalar) is None:
            return self.wrap(call(op.name, call(self.helper("small_angle", type), operands[0].expr)), type.scalar)
        return None

    def _opaque(self, operand: Operand) -> Expr:
        value, zero = operand.value, self.float_zero()
        if value.type.scalar is f64:
            zero = call(self.type(f64), zero)
        if not isinstance(value, ir.Const):
            return infix(operand.expr, "+", zero)
        parts = [self.literal(value.type.scalar, each) if each else zero for each in value.data.ravel().tolist()]
        return construct(self, value.type, parts) if value.type.shape else zero

    def sign_extended(self, value: Expr, type: Numeric) -> Expr:
        """Old Mesa miscompiles comparisons of an integer that it has widened itself."""
        if not type.shape:
            return call(self.helper("sign_extend", i32), value)
        parts = [self.sign_extended(lane(value, k, 4), i64) for k in range(type.size)]
        return construct(self, type.with_scalar(i64), parts)
