"""Choose which products are fused with the sums that they go into.

Left to choose, a driver does so differently in each shader, so a task that is woven with others would round otherwise
than it does alone.
"""

from __future__ import annotations

from functools import reduce
from typing import TypeGuard

from glisk.transpiler import ir
from glisk.transpiler.analysis.cancellation import cancelling_ops
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Const, Op, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import f32, f64
from glisk.transpiler.optimise.simplify import rewrite_everywhere
from glisk.transpiler.target import Fault

Factors = tuple[Value, Value]
_ROUNDING = ops.FLOOR, ops.CEIL, ops.ROUND, ops.CAST
# How many ops back a rounding error is still taken to matter.
_DEPTH = 5


class _Contractor(Rewriter):
    def __init__(self, as_written: set[Op], is_steady: bool) -> None:
        super().__init__()
        self._as_written, self._is_steady = as_written, is_steady

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, Op) and node.type.scalar in (f32, f64) and node not in self._as_written:
            if node.op in (ops.ADD, ops.SUB) and (fused := self._sum(node)):
                return fused
            if node.op is ops.DOT and self._as_written:  # `precise` may spread to it, and leave it unfused
                return self._dot(*self.each(node.args))
            if node.op is ops.DIV and node.type is f64 and self._is_steady and _has_a_reciprocal(by := node.args[1]):
                return self._quotient(self.value(node.args[0]), by)
        return super().visit(node)

    def _sum(self, node: Op) -> Value | None:
        left, right = self.each(node.args)
        if _rounds(*node.args) or _rounds(*reversed(node.args)):  # fused, `x - floor(x)` could be negative
            return None
        if len(node.type.shape) < 2 and (fused := self._fused(node.op, left, right, None)):
            return fused
        numbers = range(node.type.size) if node.type.shape else ()
        parts = [self._fused(node.op, left, right, number) for number in numbers]
        if not any(parts):
            return None
        plain = (self.op(node.op, self._part(left, number), self._part(right, number)) for number in numbers)
        return self.make(node.type.shape, [each or otherwise for each, otherwise in zip(parts, plain, strict=True)])

    def _fused(self, op: ops.OpDef, left: Value, right: Value, number: int | None) -> Value | None:
        """The sum or difference, or one component of it, if either side is a product."""
        if factors := self._factors(right, number):
            first = self.op(ops.NEG, factors[0]) if op is ops.SUB else factors[0]
            return self.op(ops.FMA, first, factors[1], self._part(left, number))
        if factors := self._factors(left, number):
            addend = self._part(right, number)
            return self.op(ops.FMA, *factors, self.op(ops.NEG, addend) if op is ops.SUB else addend)
        return None

    def _factors(self, value: Value, number: int | None) -> Factors | None:
        number = number if value.type.shape else None
        match value:
            case Op(ops.MUL, (a, b)):
                return self._part(a, number), self._part(b, number)
            case Op(ops.DIV, (a, b)) if value.type.scalar is f32 and self._is_steady:  # as NVIDIA divides anyway
                return self._part(a, number), self.op(ops.DIV, 1, self._part(b, number))
            case Op(ops.NEG, (inner,)) if factors := self._factors(inner, number):
                return self.op(ops.NEG, factors[0]), factors[1]
            case Op(ops.EXTRACT, (whole, *path)) if (known := ir.component(whole.type.shape, path)) is not None:
                return self._factors(whole, known)
            case Op(ops.OUTER, (a, b)) if number is not None:
                return self.component(a, number // b.type.size), self.component(b, number % b.type.size)
            case Op(ops.MAKE | ops.SWIZZLE | ops.TRANSPOSE) if number is not None:
                return self._factors(self.component(value, number), None)
        return None

    def _part(self, value: Value, number: int | None) -> Value:
        return value if number is None or not value.type.shape else self.component(value, number)

    def _dot(self, left: Value, right: Value) -> Value:
        first, *rest = zip(self.components(left), self.components(right), strict=True)
        return reduce(lambda total, pair: self.op(ops.FMA, *pair, total), rest, self.op(ops.MUL, *first))

    def _quotient(self, dividend: Value, divisor: Const) -> Value:
        """Markstein's correction rounds as dividing does, in a fifth of the time."""
        reciprocal = 1 / divisor.value
        rough = self.op(ops.MUL, dividend, reciprocal)
        corrected = self.op(ops.FMA, self.op(ops.FMA, rough, -divisor.value, dividend), reciprocal, rough)
        return self.op(ops.SELECT, self.op(ops.IS_INF, rough), rough, corrected)


def _rounds(value: Value, source: Value) -> bool:
    """Whether it is `source` made a whole number, perhaps after a shift."""
    return isinstance(value, Op) and value.op in _ROUNDING and source in _feeding({value})


def _has_a_reciprocal(value: Value) -> TypeGuard[Const]:
    return isinstance(value, Const) and 1e-100 < abs(value.value) < 1e100


def _feeding(chosen: set[Op]) -> set[Op]:
    """These ops, and those that they are computed from."""
    found, latest = set(chosen), chosen
    for _ in range(_DEPTH):
        latest = {arg for op in latest for arg in op.args if isinstance(arg, Op)} - found
        found |= latest
    return found


def contract_products(task: ir.Task, compilation: Compilation) -> ir.Task:
    if not compilation.spells_out_floats:
        return task
    as_written = _feeding(cancelling_ops(task.body))
    is_steady = Fault.UNSTEADY_ROUNDING not in compilation.target.faults
    return rewrite_everywhere(task, lambda: _Contractor(as_written, is_steady), compilation)
