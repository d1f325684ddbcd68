"""Uses the hardware's own division and shifts wherever ranges show that they agree with Python's."""

from __future__ import annotations

from glisk.transpiler import ir
from glisk.transpiler.analysis.ranges import Givens, RangedRewriter
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Const, Op, Value, ops
from glisk.transpiler.target import Fault

_DIVISIONS = {
    ops.FLOOR_DIV: ops.QUOTIENT,
    ops.TRUNC_DIV: ops.QUOTIENT,
    ops.MOD: ops.REMAINDER,
    ops.TRUNC_MOD: ops.REMAINDER,
}
_SHIFTS = {ops.SHL: ops.SHIFT_LEFT, ops.SHR: ops.SHIFT_RIGHT}


class IntegerLowering(RangedRewriter):
    def __init__(self, compilation: Compilation, givens: Givens) -> None:
        super().__init__(compilation.fast_math, givens)
        self._least_divisor = 0 if compilation.target.language.survives_zero_divisor else 1
        self._avoids_long_shifts = Fault.LONG_SHIFTS in compilation.target.faults

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, Op) and (node.op in _DIVISIONS or node.op in _SHIFTS) and node.type.scalar.is_integer:
            if lowered := (self._shift if node.op in _SHIFTS else self._division)(node, *self.each(node.args)):
                return lowered
        return super().visit(node)

    def _shift(self, node: Op, a: Value, count: Value) -> Value | None:
        low, high = self.ranges.interval(count)
        scalar = a.type.scalar
        op = _SHIFTS[node.op] if 0 <= low and high < scalar.bits else node.op
        if node.op is ops.SHL and scalar.bits == 64 and high > 32 and self._avoids_long_shifts:
            return self.op(ops.MUL, a, self.op(ops.SHL if isinstance(count, Const) else op, 1, count))
        return None if op is node.op else self.op(op, a, count)

    def _division(self, node: Op, a: Value, b: Value) -> Value | None:
        (low, high), (least, _) = self.ranges.interval(a), self.ranges.interval(b)
        if low >= 0 and least >= self._least_divisor:
            if _DIVISIONS[node.op] is ops.REMAINDER and high < least:
                return self.broadcast(a, node.type)
            return self.op(_DIVISIONS[node.op], a, b)
        if node.op in (ops.MOD, ops.FLOOR_DIV) and not node.type.shape and isinstance(b, Const) and b.value > 0:
            return self._lifted(node.op, a, b, low, high)
        return None

    def _lifted(self, op: ops.OpDef, a: Value, b: Const, low: int, high: int) -> Value | None:
        """Floored division of a number that a multiple of the divisor makes positive."""
        turns = -(low // b.value)
        if max(high, 0) + turns * b.value > a.type.scalar.max:
            return None
        raised = self.op(ops.ADD, a, turns * b.value)
        if op is ops.FLOOR_DIV:
            return self.op(ops.SUB, self.op(ops.QUOTIENT, raised, b), turns)
        if turns > 1 or high >= b.value:
            return self.op(ops.REMAINDER, raised, b)
        # As a choice between `raised` and `a`, this can crash NVIDIA's compiler.
        sign = self.op(ops.SHIFT_RIGHT, a, a.type.scalar.bits - 1)
        wrapped = self.op(ops.ADD, a, self.op(ops.AND, sign, b))
        self.ranges.define({wrapped: (0, b.value - 1)})
        return wrapped
