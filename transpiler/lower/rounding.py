"""Where a language cannot mark arithmetic `precise`, hides each such result from the driver's algebra."""

from __future__ import annotations

from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis.cancellation import cancelling_ops
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Op, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter

# What a driver may fuse with the op that follows, or rearrange.
_ARITHMETIC = frozenset(
    (ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.FMA, ops.OUTER, ops.SQRT, ops.RSQRT, ops.EXP, ops.LOG, ops.CAST)
)
# What gives a constant, by algebra, when both operands are the same: `x - x`, `x + -x` and `x / x`.
_SELF_CANCELLING = frozenset((ops.ADD, ops.SUB, ops.DIV))


def _is_hidden(value: Value) -> bool:
    return isinstance(value, Op) and value.op is ops.ROUNDED


class _Pinner(Rewriter):
    def __init__(self, fast_math: bool, cancelling: set[Op], functions: dict[ir.Function, ir.Function]) -> None:
        super().__init__(fast_math)
        self._cancelling, self._functions = cancelling, functions

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, ir.Call):
            return self.emit(replace(node, function=self._function(node.function), args=self.each(node.args)))
        if not isinstance(node, Op) or not (node in self._cancelling or not self.fast_math and node.op in _ARITHMETIC):
            return super().visit(node)
        if not node.type.scalar.is_float:
            return super().visit(node)
        args = self.each(node.args)
        if node in self._cancelling and node.op in _SELF_CANCELLING and not any(isinstance(a, ir.Const) for a in args):
            if not _is_hidden(args[0]) or not isinstance(args[1], ir.Param):
                args = self.op(ops.ROUNDED, args[0]), args[1]
        return self.op(ops.ROUNDED, self.emit(replace(node, args=args, name=None)))

    def _function(self, function: ir.Function) -> ir.Function:
        if function not in self._functions:
            inner = _Pinner(self.fast_math, self._cancelling, self._functions)
            body = inner.block(function.body)
            self._functions[function] = replace(function, body=body, results=inner.each(function.results))
        return self._functions[function]


def pin_rounding(task: ir.Task, compilation: Compilation) -> ir.Task:
    """With `fast_math`, only the arithmetic that algebra would cancel; without, all of it."""
    language = compilation.target.language
    if language.has_precise or not language.simplifies_floats:
        return task
    cancelling = cancelling_ops(task.body)
    if compilation.fast_math and not cancelling:
        return task
    return task.with_body(_Pinner(compilation.fast_math, cancelling, {}).block(task.body))
