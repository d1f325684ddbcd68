"""Python's arithmetic in a shader: floats are f64, and integers i64.

Where the two would part ways, by an error or by an integer beyond 2**53, there is a *hazard*, and Python takes over.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from glisk.runtime.program.evaluation import power
from glisk.runtime.program.steps import Apply, Expression, Literal, fitted
from glisk.transpiler import ir, language
from glisk.transpiler.ir import Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.types import Scalar, f64, i64

# Up to here every integer is a float too.
LARGEST = 2**53
# A driver may take a result below this for zero.
_TINY = 1e-290

# fmt: off
_COMPARISONS: dict[object, ops.OpDef] = {
    operator.lt: ops.LT, operator.le: ops.LE, operator.gt: ops.GT, operator.ge: ops.GE,
    operator.eq: ops.EQ, operator.ne: ops.NE,
}
_ARITHMETIC: dict[object, ops.OpDef] = {
    operator.add: ops.ADD, operator.sub: ops.SUB, operator.mul: ops.MUL, operator.truediv: ops.DIV,
    operator.neg: ops.NEG, abs: ops.ABS, math.fabs: ops.ABS, np.abs: ops.ABS, language.abs: ops.ABS,
}
_ON_INTEGERS: dict[object, ops.OpDef] = {
    operator.floordiv: ops.FLOOR_DIV, operator.mod: ops.MOD,
    operator.and_: ops.AND, operator.or_: ops.OR, operator.xor: ops.XOR,
}
_TESTS: dict[object, Sequence[ops.OpDef]] = {
    math.isnan: [ops.IS_NAN], np.isnan: [ops.IS_NAN], math.isinf: [ops.IS_INF], np.isinf: [ops.IS_INF],
    math.isfinite: [ops.IS_NAN, ops.IS_INF], np.isfinite: [ops.IS_NAN, ops.IS_INF],
}
_ROUNDINGS: dict[object, ops.OpDef | None] = {int: None, math.trunc: None, math.floor: ops.FLOOR, math.ceil: ops.CEIL}
# fmt: on
_ROOTS = (math.sqrt, np.sqrt, language.sqrt)
_OTHERS = (fitted, float, bool, operator.pos, operator.not_, min, max, *_ROOTS)


def scalar_for(kind: type) -> Scalar:
    return f64 if issubclass(kind, float) else i64


def is_exact(expression: Expression) -> bool:
    """Whether the device can do this one operation as Python does."""
    if not isinstance(expression, Apply):
        return (
            not isinstance(expression, Literal) or type(expression.value) is not int or abs(expression.value) < LARGEST
        )
    function, last = expression.function, expression.operands[-1]
    if function in (power, operator.pow):
        return isinstance(last, Literal) and last.value in (2, 0.5)
    if function in _ON_INTEGERS:
        return scalar_for(expression.kind) is i64
    is_logical = expression.kind is np.bool_ and function in _ARITHMETIC
    return not is_logical and any(function in each for each in (_COMPARISONS, _ARITHMETIC, _TESTS, _ROUNDINGS, _OTHERS))


class Arithmetic(Builder):
    def __init__(self, leaf: Callable[[Any], Value]) -> None:
        super().__init__(fast_math=False)
        self._leaf = leaf
        self._hazards: list[Value] = []

    def take_hazard(self) -> Value:
        """Whether anything that was computed since the last time is not to be trusted."""
        hazards, self._hazards = self._hazards, []
        return self.op(ops.NOT, self.all_of(self.op(ops.NOT, each) for each in hazards))

    def truth(self, value: Value) -> Value:
        return self.op(ops.NE, value, 0)

    def compute(self, expression: Expression) -> Value:
        scalar = scalar_for(expression.kind)
        if isinstance(expression, Literal):
            return ir.const(scalar, expression.value)
        if not isinstance(expression, Apply):
            return self._leaf(expression)
        if expression.function is fitted:
            number, wanted = expression.operands
            assert isinstance(wanted, Literal)
            return self._fitted(self.compute(number), wanted.value)
        return self.cast(self._apply(expression, list(map(self.compute, expression.operands)), scalar), scalar)

    def _fitted(self, value: Value, scalar: Scalar) -> Value:
        real = self.cast(value, f64)
        highest = float(np.finfo(scalar.numpy).max if scalar.is_float else scalar.max)
        lowest = -highest if scalar.is_float else float(scalar.min)
        self._hazards += [self.op(ops.LT, real, lowest), self.op(ops.GT, real, highest)]
        return self.cast(real if scalar.is_float else value, scalar)

    def _apply(self, expression: Apply, operands: list[Value], scalar: Scalar) -> Value:
        function, first = expression.function, operands[0]
        if function in (power, operator.pow):
            exponent = expression.operands[1]
            if isinstance(exponent, Literal) and exponent.value == 0.5:
                self._hazards.append(self.op(ops.IS_INF, self.cast(first, f64)))
                return self._root(self.cast(first, f64))
            square = self._arithmetic(ops.MUL, [first, first], scalar)
            self._hazards.append(self.op(ops.IS_INF, self.cast(square, f64)))
            return square
        if function in _COMPARISONS:
            common = f64 if any(each.type is f64 for each in operands) else i64
            return self.op(_COMPARISONS[function], *(self.cast(each, common) for each in operands))
        if op := _ARITHMETIC.get(function) or _ON_INTEGERS.get(function):
            return self._arithmetic(op, operands, scalar)
        if function in _TESTS:
            fails = self.all_of(self.op(ops.NOT, self.op(test, self.cast(first, f64))) for test in _TESTS[function])
            return fails if len(_TESTS[function]) == 2 else self.op(ops.NOT, fails)
        if function in _ROUNDINGS and first.type is f64:
            self._hazards.append(self.op(ops.NOT, self.op(ops.LT, self.op(ops.ABS, first), LARGEST)))
            return self.op(op, first) if (op := _ROUNDINGS[function]) else first
        if function in _ROOTS:
            return self._root(self.cast(first, f64))
        if function in (bool, operator.not_):
            return self.op(ops.NE if function is bool else ops.EQ, first, 0)
        for other in operands[1:]:  # `min` and `max` keep the first, unless another beats it
            first = self.op(ops.SELECT, self.op(ops.LT if function is min else ops.GT, other, first), other, first)
        return first

    def _arithmetic(self, op: ops.OpDef, operands: list[Value], scalar: Scalar) -> Value:
        operands = [self.cast(each, scalar) for each in operands]
        if op is ops.DIV or op.divides:
            self._hazards.append(is_zero := self.op(ops.EQ, operands[1], 0))
            operands[1] = self.op(ops.SELECT, is_zero, ir.const(scalar, 1), operands[1])
        result = self.op(op, *operands)
        if scalar is f64 and op in (ops.MUL, ops.DIV):
            self._hazards.append(
                self.all_of([self.op(ops.LT, self.op(ops.ABS, result), _TINY), *map(self.truth, operands)])
            )
        elif scalar is i64 and op in (ops.ADD, ops.SUB, ops.MUL):
            real = self.op(op, *(self.cast(each, f64) for each in operands))
            self._hazards.append(self.op(ops.GE, self.op(ops.ABS, real), LARGEST))
        return result

    def _root(self, square: Value) -> Value:
        """A GPU's may be a unit off. One Newton step rounds it rightly, given the exact residual that halves allow."""
        op = self.op
        self._hazards.append(op(ops.AND, op(ops.LT, square, _TINY), self.truth(square)))
        root = op(ops.SQRT, square)
        scaled = op(ops.MUL, root, 2.0**27 + 1)
        high = op(ops.SUB, scaled, op(ops.SUB, scaled, root))
        low, residual = op(ops.SUB, root, high), square
        for first, second in [(high, high), (op(ops.ADD, high, high), low), (low, low)]:
            residual = op(ops.SUB, residual, op(ops.MUL, first, second))
        better = op(ops.ADD, root, op(ops.DIV, residual, op(ops.ADD, root, root)))
        return op(ops.SELECT, op(ops.OR, op(ops.IS_NAN, better), op(ops.IS_INF, better)), root, better)
