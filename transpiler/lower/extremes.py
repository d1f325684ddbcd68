"""Test for NaN once at the end of a chain of `min` and `max`, instead of at each.

The hardware's own drop a NaN, and are three times as fast as those that pass it on. In a distance function, the NaN
can only have come from a few values, however many extremes are taken of what follows from them.
"""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.analysis.linear import Term, operands
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Const, Op, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import f32
from glisk.transpiler.optimise.simplify import rewrite_everywhere

_LOOSE = {ops.MIN: ops.LOOSE_MIN, ops.MAX: ops.LOOSE_MAX}
# The result is NaN if any operand is.
_INFECTIOUS = (ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.NEG, ops.ABS, ops.SQRT, ops.DOT)
_FEWEST_EXTREMES, _MOST_SUSPECTS, _DEPTH = 3, 8, 12


class _Loose(NamedTuple):
    """It is right unless a suspect is NaN; and then the right value is NaN, or for a vector one of its components."""

    value: Value
    suspects: dict[Term, None]
    extremes: frozenset[Value]


def _suspects(term: Term, depth: int = _DEPTH) -> list[Term]:
    """Values of which one is NaN exactly if this one is; apart from those of loose extremes, which are known."""
    value, number = term
    if isinstance(value, Const):
        return [term] if np.isnan(value.data.ravel()[number or 0]) else []
    found: list[Term] | None = None
    match value:
        case Op(ops.LOOSE_MIN | ops.LOOSE_MAX):
            found = []
        case Op(ops.NEG | ops.ABS):
            found = operands(term)
        case Op(ops.ADD | ops.SUB | ops.MUL | ops.DIV as op, args) if any(_is_harmless(op, each) for each in args):
            found = operands(term)
        case Op(ops.SQRT, (Op(ops.DOT, (x, y)),)) if x is y:
            found = [(x, each) for each in range(x.type.size)]
        case Op(ops.EXTRACT, (whole, *path)) if (known := ir.component(whole.type.shape, path)) is not None:
            found = [(whole, known)]
        case Op(ops.MAKE, parts) if number is not None:
            found = [(parts[number], None)]
        case Op(ops.SWIZZLE, (whole,)) if number is not None:
            found = [(whole, value.attribute[number])]
    return [term] if found is None or not depth else [x for each in found for x in _suspects(each, depth - 1)]


def _is_harmless(op: ops.OpDef, operand: Value) -> bool:
    """Whether it is a constant with which the op makes no NaN, even of zero or infinity."""
    if not isinstance(operand, Const):
        return False
    sizes = np.abs(operand.data)
    return bool(np.all(sizes < 1e30) and (op in (ops.ADD, ops.SUB) or np.all(sizes > 1e-30)))


class _Deferrer(Rewriter):
    """It emits both versions of each value. Whichever is not used is dead code."""

    def __init__(self) -> None:
        super().__init__()
        self._loose: dict[Value, _Loose] = {}

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, Op) and (loose := self._loosened(node)):
            self._loose[node] = loose
            if node.type is f32 and len(loose.extremes) >= _FEWEST_EXTREMES:
                suspects = [x if k is None else self.component(x, k) for x, k in loose.suspects]
                return self.op(ops.SELECT, self._any_nan(suspects), math.nan, loose.value) if suspects else loose.value
        return super().visit(node)

    def _any_nan(self, values: list[Value]) -> Value:
        """Sizes add up to NaN only if one is. A GPU adds twice as fast as it compares, and in other units."""
        if len(values) > 1:
            values = [reduce(partial(self.op, ops.ADD), (self.op(ops.ABS, each) for each in values))]
        return self.op(ops.IS_NAN, values[0])

    def _loosened(self, node: Op) -> _Loose | None:
        is_extreme = node.op in _LOOSE
        if not (node.type is f32 and (is_extreme or node.op in _INFECTIOUS) or node.op is ops.MAKE):
            return None
        if not is_extreme and self._loose.keys().isdisjoint(node.args):
            return None
        args = [self._loose.get(arg) or _Loose(self.value(arg), {}, frozenset()) for arg in node.args]
        suspects = {term: None for arg in args for term in arg.suspects}
        extremes = frozenset({node} if is_extreme else ()).union(*(arg.extremes for arg in args))
        if is_extreme:
            suspects |= {term: None for arg in args for term in _suspects((arg.value, None))}
        if len(suspects) > _MOST_SUSPECTS:
            return None
        value = self.op(_LOOSE.get(node.op, node.op), *(arg.value for arg in args), attribute=node.attribute)
        # Past a few, the count no longer matters.
        return _Loose(value.label(node.name), suspects, frozenset(list(extremes)[:_FEWEST_EXTREMES]))


def defer_nan_tests(task: ir.Task, compilation: Compilation) -> ir.Task:
    return rewrite_everywhere(task, _Deferrer, compilation) if compilation.spells_out_floats else task
