"""Where signed overflow is undefined, as in Metal, computes through unsigned integers unless ranges rule it out."""

from __future__ import annotations

from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis.ranges import Givens, RangedRewriter, extents_in, threads_of
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Op, Value, intervals, ops
from glisk.transpiler.ir.intervals import Interval
from glisk.transpiler.ir.types import i32, i64, u32, u64
from glisk.transpiler.lower.bindings import BoundTask

# Narrower types are computed in 32 bits, which they cannot overflow.
_UNSIGNED = {i32: u32, i64: u64}
_OVERFLOWING = frozenset((ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.ABS, ops.SHIFT_LEFT))


def _unwrapped(op: ops.OpDef, a: Interval, b: Interval = (0, 0)) -> Interval | None:
    """The interval of the result among all the integers, or None if the op may be undefined even so."""
    if op is ops.ADD:
        return a[0] + b[0], a[1] + b[1]
    if op is ops.SUB:
        return a[0] - b[1], a[1] - b[0]
    if op is ops.MUL:
        return intervals.product(a, b)
    if op is ops.SHIFT_LEFT:
        return (0, a[1] << b[1]) if a[0] >= 0 and 0 <= b[1] < 64 else None
    return -a[1], -a[0]


class _Wrapper(RangedRewriter):
    def __init__(self, fast_math: bool, givens: Givens, functions: dict[ir.Function, ir.Function]) -> None:
        super().__init__(fast_math, givens)
        self._functions = functions

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, ir.Call):
            return self.emit(replace(node, function=self._function(node.function), args=self.each(node.args)))
        if not (isinstance(node, Op) and node.op in _OVERFLOWING and node.type.scalar in _UNSIGNED):
            return super().visit(node)
        scalar, args = node.type.scalar, self.each(node.args)
        result = _unwrapped(node.op, *map(self.ranges.interval, args))
        if result is not None and scalar.min <= result[0] and result[1] <= scalar.max:
            return super().visit(node)
        wrapped = self.cast(self.op(ops.NEG if node.op is ops.ABS else node.op, *map(self._unsigned, args)), scalar)
        return self.op(ops.MAX, args[0], wrapped) if node.op is ops.ABS else wrapped

    def _unsigned(self, value: Value) -> Value:
        """A chain of ops stays unsigned, until it reaches a value with a name."""
        unsigned = _UNSIGNED[value.type.scalar]
        match value:
            case Op(ops.CAST, (source,)) if source.type.scalar is unsigned and value.name is None:
                return source
        return self.cast(value, unsigned)

    def _function(self, function: ir.Function) -> ir.Function:
        if function not in self._functions:
            inner = _Wrapper(self.fast_math, {}, self._functions)
            body = inner.block(function.body)
            self._functions[function] = replace(function, body=body, results=inner.each(function.results))
        return self._functions[function]


def wrap_integers(bound: BoundTask, compilation: Compilation) -> BoundTask:
    if compilation.target.language.wraps_signed:
        return bound
    task = bound.task
    givens = extents_in(task.body) | threads_of(task, compilation.capabilities.max_groups)
    return replace(bound, task=task.with_body(_Wrapper(compilation.fast_math, givens, {}).block(task.body)))
