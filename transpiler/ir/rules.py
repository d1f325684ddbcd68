"""Algebra that the builder applies to each new op. A rule returns something simpler, or None."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.ir import Const, Op, Value, ops
from glisk.transpiler.ir.types import Scalar, f16, f32, u1


class Maker(Protocol):
    """What a rule may ask of the builder that applies it."""

    fast_math: bool

    def op(self, op: ops.OpDef, *args: Value | int | float) -> Value: ...
    def cast(self, value: Value, scalar: Scalar) -> Value: ...
    def make(self, shape: tuple[int, ...], components: Sequence[Value]) -> Value: ...
    def extract(self, value: Value, path: Sequence[Value]) -> Value: ...
    def component(self, value: Value, number: int) -> Value: ...


Rule = Callable[[Maker, Op], Value | None]
RULES: dict[ops.OpDef, list[Rule]] = {}

# Beyond this, `pow` is cheaper than multiplying.
_LARGEST_MULTIPLIED_POWER = 32
# An insertion spells out every component, which is only worth it for tensors up to this size.
_LARGEST_SPELT_OUT = 16


def rule(*targets: ops.OpDef) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for op in targets:
            RULES.setdefault(op, []).append(function)
        return function

    return register


def _is(value: Value, number: float) -> bool:
    return isinstance(value, Const) and value.is_all(number)


def _scalar_constant(value: Value) -> int | float | None:
    return value.value if isinstance(value, Const) and not value.type.shape else None


@rule(ops.ADD, ops.MUL, ops.AND, ops.OR, ops.XOR)
def drop_identity(b: Maker, node: Op) -> Value | None:
    """x + 0 is x, and so on. Adding a float zero changes -0.0, so that needs fast_math."""
    scalar = node.type.scalar
    if node.op is ops.ADD and scalar.is_float and not b.fast_math:
        return None
    x, y = node.args
    if not (isinstance(x, Const) or isinstance(y, Const)):
        return None
    neutral = ops.identity(node.op, scalar)
    return x if _is(y, neutral) else y if _is(x, neutral) else None


@rule(ops.SUB, ops.SHL, ops.SHR)
def drop_zero_operand(b: Maker, node: Op) -> Value | None:
    exact = node.type.scalar.is_integer or b.fast_math
    return node.args[0] if exact and _is(node.args[1], 0) else None


@rule(ops.ADD)
def subtract_negative(b: Maker, node: Op) -> Value | None:
    """x + -1 reads better as x - 1."""
    addend = _scalar_constant(node.args[1])
    negatable = addend is not None and node.type.scalar.min < addend < 0
    return b.op(ops.SUB, node.args[0], -addend) if addend and negatable else None


@rule(ops.DIV, ops.TRUNC_DIV)
def divide_by_one(b: Maker, node: Op) -> Value | None:
    return node.args[0] if _is(node.args[1], 1) else None


@rule(ops.MUL, ops.AND)
def absorb_into_zero(b: Maker, node: Op) -> Value | None:
    """x * 0 is 0. Integers only: a float may be infinite."""
    if node.type.scalar.is_integer and any(_is(arg, 0) for arg in node.args):
        return ir.const(node.type, 0)
    return None


@rule(ops.OR)
def absorb_into_true(b: Maker, node: Op) -> Value | None:
    return ir.const(node.type, 1) if node.type.scalar is u1 and any(_is(arg, 1) for arg in node.args) else None


@rule(ops.ADD, ops.SUB)
def join_offsets(b: Maker, node: Op) -> Value | None:
    """(x + 1) + 2 is x + 3. Integers only: they wrap the same in any order."""
    match node.args:
        case Op(ops.ADD | ops.SUB as inner, (x, Const() as first)), Const() as second if x.type.scalar.is_integer:
            return b.op(inner, x, b.op(ops.ADD if inner is node.op else ops.SUB, first, second))
    return None


@rule(ops.FLOOR_DIV, ops.MOD)
def divide_by_power_of_two(b: Maker, node: Op) -> Value | None:
    """Python's floored division by 2**k is a shift, and its remainder a mask, whatever the sign."""
    divisor = _scalar_constant(node.args[1])
    if not isinstance(divisor, int) or divisor <= 0 or divisor.bit_count() != 1:
        return None
    if node.op is ops.MOD:
        return b.op(ops.AND, node.args[0], divisor - 1)
    return b.op(ops.SHR, node.args[0], divisor.bit_length() - 1)


@rule(ops.MOD)
def wrap_at_power_of_two(b: Maker, node: Op) -> Value | None:
    """Dividing a float by 1, 2, 4... is exact, so the plain formula fails only for a tiny negative number."""
    x, divisor = node.args[0], _scalar_constant(node.args[1])
    if not isinstance(divisor, float) or divisor < 1 or math.frexp(divisor)[0] != 0.5 or node.type.scalar is f16:
        return None
    rest = b.op(ops.SUB, x, b.op(ops.MUL, b.op(ops.FLOOR, b.op(ops.MUL, x, 1 / divisor)), divisor))
    largest = divisor * (1 - float(np.finfo(node.type.scalar.numpy).epsneg))
    return b.op(ops.MIN, b.op(ops.ABS, rest), largest)


@rule(ops.POW)
def multiply_out_power(b: Maker, node: Op) -> Value | None:
    """A small whole power is repeated squaring, which is also right for a negative base."""
    base, exponent = node.args[0], _scalar_constant(node.args[1])
    if exponent == 0.5 and b.fast_math:
        return b.op(ops.SQRT, base)
    if exponent is None or not abs(exponent) <= _LARGEST_MULTIPLIED_POWER or exponent != int(exponent):
        return None
    if exponent < 0 and node.type.scalar.is_integer:
        return None
    if exponent == 0:
        return ir.const(node.type, 1)
    if exponent < 0:
        base = b.op(ops.DIV, 1, base)
    power = base
    for bit in f"{abs(int(exponent)):b}"[1:]:
        power = b.op(ops.MUL, power, power)
        if bit == "1":
            power = b.op(ops.MUL, power, base)
    return power


@rule(ops.NEG, ops.NOT, ops.INVERT, ops.TRANSPOSE)
def undo_involution(b: Maker, node: Op) -> Value | None:
    (x,) = node.args
    return x.args[0] if isinstance(x, Op) and x.op is node.op else None


@rule(ops.NOT)
def negate_comparison(b: Maker, node: Op) -> Value | None:
    """not (a < b) is a >= b. Orderings only of integers: NaN fails both."""
    match node.args[0]:
        case Op(op, (x, y)) if op in ops.NEGATED and (x.type.scalar.is_integer or op in (ops.EQ, ops.NE)):
            return b.op(ops.NEGATED[op], x, y)
    return None


@rule(ops.LT, ops.LE, ops.GT, ops.GE)
def compare_length_squared(b: Maker, node: Op) -> Value | None:
    """|d| < c is d.d < t, where t is exactly the float at which the rounded root crosses c."""
    side = int(isinstance(node.args[0], Const))
    limit = node.args[1 - side]
    match node.args[side]:
        case Op(ops.SQRT, (Op(ops.DOT, (x, y)) as square,)) if x is y and isinstance(limit, Const):
            if limit.type is not f32 or not 1e-15 < limit.value < 1e15:
                return None
            near = (np.square(limit.data).view(np.int32) + np.arange(-4, 5, dtype=np.int32)).view(np.float32)
            # Strict and loose tests want the first square whose root reaches c, or the last that stays within it.
            first = (node.op in (ops.LT, ops.GE)) != bool(side)
            bound = float(near[np.sqrt(near) >= limit.data][0] if first else near[np.sqrt(near) <= limit.data][-1])
            return b.op(node.op, bound, square) if side else b.op(node.op, square, bound)
    return None


@rule(ops.CAST, ops.BIT_CAST)
def drop_idle_cast(b: Maker, node: Op) -> Value | None:
    return node.args[0] if node.args[0].type is node.type else None


@rule(ops.CAST, ops.NE)
def recover_truth(b: Maker, node: Op) -> Value | None:
    """A truth value survives being made a number and tested again."""
    match node.args[0]:
        case Op(ops.CAST, (truth,)) if truth.type is node.type and truth.type.scalar is u1:
            return truth if node.op is ops.CAST or _is(node.args[1], 0) else None
    return None


@rule(ops.SELECT)
def decide_select(b: Maker, node: Op) -> Value | None:
    condition, x, y = node.args
    if x is y or _is(condition, 1):
        return x
    return y if _is(condition, 0) else None


@rule(ops.EXTRACT)
def extract_known_component(b: Maker, node: Op) -> Value | None:
    """Look through the ops that only move components about."""
    source, *path = node.args
    number = ir.component(source.type.shape, path)
    if number is None:
        return None
    while isinstance(source, Op) and source.op is ops.INSERT:
        inserted = ir.component(source.type.shape, source.args[2:])
        if inserted is None:
            break
        if inserted == number:
            return source.args[1]
        source = source.args[0]
    match source:
        case Op(ops.MAKE, components):
            return components[number]
        case Op(ops.SWIZZLE, (whole,)):
            return b.component(whole, source.attribute[number])
        case Op(ops.TRANSPOSE, (whole,)):
            return b.extract(whole, path[::-1])
    return None if source is node.args[0] else b.extract(source, path)


@rule(ops.INSERT)
def insert_at_known_component(b: Maker, node: Op) -> Value | None:
    source, value, *path = node.args
    number = ir.component(source.type.shape, path)
    if number is None or source.type.size > _LARGEST_SPELT_OUT:
        return None
    parts = [value if each == number else b.component(source, each) for each in range(source.type.size)]
    return b.make(source.type.shape, parts)


@rule(ops.SWIZZLE)
def swizzle_known_components(b: Maker, node: Op) -> Value | None:
    (source,) = node.args
    if source.type is node.type and node.attribute == tuple(range(source.type.size)):
        return source
    if isinstance(source, Op) and source.op is ops.MAKE:
        return b.make(node.type.shape, [source.args[pick] for pick in node.attribute])
    return None


@rule(ops.MAKE)
def reassemble(b: Maker, node: Op) -> Value | None:
    """A tensor of another's components, all and in order, is that other."""
    first = node.args[0]
    if not (isinstance(first, Op) and first.op is ops.EXTRACT and first.args[0].type is node.type):
        return None
    source = first.args[0]
    for number, part in enumerate(node.args):
        if not (isinstance(part, Op) and part.op is ops.EXTRACT and part.args[0] is source):
            return None
        if ir.component(source.type.shape, part.args[1:]) != number:
            return None
    return source


@rule(ops.SWAP)
def _swap_plainly(b: Maker, node: Op) -> Value:
    old, pair = node.args
    expected, new = (b.cast(b.component(pair, k), old.type.scalar) for k in (0, 1))
    return b.op(ops.SELECT, b.op(ops.EQ, old, expected), new, old)
