"""Hides zeros from the driver, which would take `x * 0.0` for 0.0, and `x - y == 0.0` for `x == y`.

Both are wrong for NaN or infinity.
"""

from __future__ import annotations

from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis.speculation import trips
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Const, Op, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import u1

_PRODUCTS = frozenset((ops.MUL, ops.DIV, ops.DOT, ops.CROSS, ops.OUTER, ops.MATMUL, ops.FMA))
_REARRANGEMENTS = frozenset((ops.MAKE, ops.TRANSPOSE, ops.NEG, ops.SELECT))
_EQUALITIES = frozenset((ops.EQ, ops.NE, ops.LE, ops.GE))
# No driver is known to unroll a longer loop wholly.
_LONGEST_UNROLLED = 64


def _is_a_sum(value: Value) -> bool:
    if isinstance(value, Op) and value.op in (ops.NEG, ops.ABS, ops.EXTRACT):
        return _is_a_sum(value.args[0])
    return isinstance(value, Op) and value.op in (ops.ADD, ops.SUB)


def _converts_a_choice(value: Value) -> bool:
    """Whether this is a test, or a choice of zero, made a float. A driver would multiply by it by choosing."""
    return isinstance(value, Op) and value.op is ops.CAST and _is_a_choice(value.args[0])


def _is_a_choice(value: Value) -> bool:
    match value:
        case Op(ops.SELECT, (_, *arms)) if any(isinstance(arm, Const) and arm.is_all(0) for arm in arms):
            return True
        case Op(ops.CAST | ops.MAKE, parts) if any(map(_is_a_choice, parts)):
            return True
    return value.type.scalar is u1


class _Hider(Rewriter):
    def __init__(self, fast_math: bool, functions: dict[ir.Function, ir.Function]) -> None:
        super().__init__(fast_math)
        self._functions = functions
        # The values that become constants if the driver unrolls the loops round them.
        self._unrolled: set[Value] = set()

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, ir.For) and 0 < (trips(node) or 0) <= _LONGEST_UNROLLED:
            self._unrolled.add(node.index)
        elif isinstance(node, ir.Call):
            function = self._function(node.function)
            return self.emit(replace(node, function=function, args=tuple(map(self._hidden, node.args))))
        elif isinstance(node, Op) and node.args:
            if all(isinstance(arg, Const) or arg in self._unrolled for arg in node.args):
                self._unrolled.add(node)
            elif node.op in _PRODUCTS or node.op in _EQUALITIES and any(map(_is_a_sum, node.args)):
                factors = tuple(map(self._hidden, node.args[:2]))
                if factors != self.each(node.args[:2]):
                    return self.op(node.op, *factors, *self.each(node.args[2:]))
        return super().visit(node)

    def _hidden(self, old: Value) -> Value:
        new = self.value(old)
        if not old.type.scalar.is_float:
            return new
        if old in self._unrolled or _converts_a_choice(old) or isinstance(old, Const) and not old.data.all():
            return self.op(ops.OPAQUE, new)
        if isinstance(old, Op) and old.op in _REARRANGEMENTS:
            parts = tuple(map(self._hidden, old.args))
            if parts != self.each(old.args):
                return self.op(old.op, *parts, attribute=old.attribute).label(old.name)
        return new

    def _function(self, function: ir.Function) -> ir.Function:
        if function not in self._functions:
            inner = _Hider(self.fast_math, self._functions)
            body = inner.block(function.body)
            self._functions[function] = replace(function, body=body, results=inner.each(function.results))
        return self._functions[function]


def hide_zeros(task: ir.Task, compilation: Compilation) -> ir.Task:
    if not compilation.target.language.simplifies_floats:
        return task
    return task.with_body(_Hider(compilation.fast_math, {}).block(task.body))
