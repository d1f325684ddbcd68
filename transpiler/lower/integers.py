"""Tracks the range of each integer, to use the hardware's own ops wherever they agree with Python's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from glisk.transpiler import ir
from glisk.transpiler.ir import Const, Op, Value, ops
from glisk.transpiler.ir.builder import N
from glisk.transpiler.ir.ops import OpDef
from glisk.transpiler.ir.rewrite import Rewriter

# The least and the greatest value; of a tensor, over all its components.
Range = tuple[int, int]

# Defined only on operands that are not negative, and on counts within the type's width.
QUOTIENT = OpDef("quotient", ops.ADD.typing)
REMAINDER = OpDef("remainder", ops.ADD.typing)
SHIFT_LEFT = OpDef("shift_left", ops.ADD.typing)
SHIFT_RIGHT = OpDef("shift_right", ops.ADD.typing)
CLAMP = OpDef("clamp", ops.ADD.typing)

_DIVISIONS = {ops.FLOOR_DIV: QUOTIENT, ops.TRUNC_DIV: QUOTIENT, ops.MOD: REMAINDER, ops.TRUNC_MOD: REMAINDER}
_SHIFTS = {ops.SHL: SHIFT_LEFT, ops.SHR: SHIFT_RIGHT}


def _hull(*numbers: int) -> Range:
    return min(numbers), max(numbers)


def _masked(a: Range, b: Range) -> Range | None:
    limits = [high for low, high in (a, b) if low >= 0]
    return (0, min(limits)) if limits else None


_RANGES: dict[OpDef, Callable[..., Range | None]] = {
    ops.ADD: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    ops.SUB: lambda a, b: (a[0] - b[1], a[1] - b[0]),
    ops.MUL: lambda a, b: _hull(*(x * y for x in a for y in b)),
    ops.MIN: lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    ops.MAX: lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    ops.MOD: lambda a, b: (0, b[1] - 1) if b[0] > 0 else None,
    ops.AND: _masked,
    ops.SELECT: lambda _, a, b: _hull(*a, *b),
    ops.CAST: lambda a: a,
    ops.EXTRACT: lambda a, *_: a,
    ops.SWIZZLE: lambda a: a,
    ops.MAKE: lambda *parts: _hull(*(end for part in parts for end in part)),
    QUOTIENT: lambda a, b: (a[0] // max(b[1], 1), a[1] // max(b[0], 1)),
    REMAINDER: lambda a, b: (0, min(a[1], max(b[1] - 1, 0))),
    SHIFT_LEFT: lambda a, b: _hull(*(x << y for x in a for y in b)),
    SHIFT_RIGHT: lambda a, b: _hull(*(x >> y for x in a for y in b)),
    CLAMP: lambda a, low, high: (low[0], high[1]),
}
# For each comparison, and each outcome: which operand is then the lesser, and by at least how much.
_ORDERINGS = {
    ops.LT: {True: (0, 1), False: (1, 0)},
    ops.LE: {True: (0, 0), False: (1, 1)},
    ops.GT: {True: (1, 1), False: (0, 0)},
    ops.GE: {True: (1, 0), False: (0, 1)},
}


class Bounded(Rewriter):
    """A rewriter that knows the range of each new value. `givens` has those of parameters and thread numbers."""

    def __init__(self, fast_math: bool, givens: dict[Any, Range], metal: bool) -> None:
        super().__init__(fast_math)
        self.metal = metal
        self.ranges = dict(givens)
        # What comparisons have overwritten in `ranges`, to put back as their blocks end.
        self._narrowed: list[tuple[Value, Range]] = []

    def range(self, value: Value) -> Range:
        if isinstance(value, Const):
            return _hull(*value.value) if value.type.shape else (value.value, value.value)
        scalar = value.type.scalar
        return self.ranges.get(value) or (int(scalar.min), int(scalar.max))

    def within(self, index: Value, extent: int) -> Value:
        """`index`, made safe for local or shared memory, where a stray access could take the process down."""
        low, high = self.range(index)
        if isinstance(index, Const):
            return ir.integer(min(max(low, 0), extent - 1))
        if low >= 0:
            return index if high < extent else self.op(ops.MIN, index, extent - 1)
        return self.op(CLAMP, index, 0, extent - 1)

    def emit(self, node: N) -> N:
        if isinstance(node, Op) and node.op is not ops.MEMBER and node.type.scalar.kind != "f":
            rule, scalar = _RANGES.get(node.op), node.type.scalar
            if rule is None:
                found = self.ranges.get(node.op)
            else:
                exact = all(arg.type.scalar.kind != "f" for arg in node.args)
                found = rule(*map(self.range, node.args)) if exact else None
            if found is not None and scalar.min <= found[0] and found[1] <= scalar.max:
                self.ranges[node] = found
        return super().emit(node)

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, Op):
            if node.op in _DIVISIONS or node.op in _SHIFTS:
                args = self.each(node.args)
                if node.type.scalar.is_integer and (direct := self._direct(node.op, *args)):
                    if direct is REMAINDER and self.range(args[0])[1] < self.range(args[1])[0]:
                        return self.broadcast(args[0], node.type)
                    return self.op(direct, *args)
                if node.op in (ops.MOD, ops.FLOOR_DIV) and node.type.scalar.is_integer and not node.type.shape:
                    if lifted := self._lifted(node.op, *args):
                        return lifted
        elif isinstance(node, ir.If):
            self._branch(node)
            return None
        elif isinstance(node, ir.For):
            start, stop, step = map(self.range, self.each(node.operands))
            index = self.values[node.index] = ir.Index(node.index.type, name=node.index.name)
            descending = step[1] < 0
            ends = (stop[0] + 1, start[1]) if descending else (start[0], stop[1] - 1)
            self.ranges[index] = ends[0], max(ends)
            self.emit(ir.For(self.block(node.body), index, *self.each(node.operands), position=node.position))
            return None
        return super().visit(node)

    def block(self, old: ir.Block, *facts: tuple[Value, bool]) -> ir.Block:
        depth = len(self._narrowed)
        for condition, outcome in facts:
            self._assume(condition, outcome)
        new = super().block(old)
        while len(self._narrowed) > depth:
            value, before = self._narrowed.pop()
            self.ranges[value] = before
        return new

    def _direct(self, op: OpDef, a: Value, b: Value) -> OpDef | None:
        low, high = self.range(b)
        if op in _SHIFTS:
            return _SHIFTS[op] if 0 <= low and high < a.type.scalar.bits else None
        # Dividing by zero gives some number in GLSL, but makes a C++ program undefined.
        return _DIVISIONS[op] if self.range(a)[0] >= 0 and low >= (1 if self.metal else 0) else None

    def _lifted(self, op: OpDef, a: Value, b: Value) -> Value | None:
        """Floored division by a positive constant, of a number that a multiple of it makes positive."""
        low, high = self.range(a)
        if not isinstance(b, Const) or b.value <= 0:
            return None
        turns = -(low // b.value)
        if max(high, 0) + turns * b.value > a.type.scalar.max:
            return None
        raised = self.op(ops.ADD, a, turns * b.value)
        if op is ops.FLOOR_DIV:
            return self.op(ops.SUB, self.op(QUOTIENT, raised, b), turns)
        if turns > 1 or high >= b.value:
            return self.op(REMAINDER, raised, b)
        wrapped = self.op(ops.SELECT, self.op(ops.LT, a, 0), raised, a)
        self.ranges[wrapped] = 0, b.value - 1
        return wrapped

    def _branch(self, node: ir.If) -> None:
        condition = self.value(node.condition)
        then, otherwise = self.block(node.then, (condition, True)), self.block(node.otherwise, (condition, False))
        self.position = node.position
        self.branch(condition, then, otherwise)
        if then and isinstance(then[-1], ir.Jump):
            self._assume(condition, False)

    def _assume(self, condition: Value, outcome: bool) -> None:
        if not (isinstance(condition, Op) and condition.op in _ORDERINGS and condition.args[0].type.scalar.is_integer):
            return
        first, gap = _ORDERINGS[condition.op][outcome]
        lesser, greater = condition.args[first], condition.args[1 - first]
        below, above = self.range(lesser), self.range(greater)
        if below[0] + gap <= above[1]:
            self._narrowed += (lesser, below), (greater, above)
            self.ranges[lesser] = below[0], min(below[1], above[1] - gap)
            self.ranges[greater] = max(above[0], below[0] + gap), above[1]
