"""How each op is written: as an operator, as a built-in function, or as a helper where those are wrong or poor."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.emit.dialect import Dialect, Operand, widened
from glisk.transpiler.emit.syntax import LANES, Expr, call, infix, lane, merge_lanes, prefix
from glisk.transpiler.ir import Const, Op, ops
from glisk.transpiler.ir.types import Numeric, Scalar, f16, f32, i32, tensor, u1, u32

OPERATORS = {
    ops.ADD: "+",
    ops.SUB: "-",
    ops.MUL: "*",
    ops.DIV: "/",
    ops.MATMUL: "*",
    ops.AND: "&",
    ops.OR: "|",
    ops.XOR: "^",
    ops.LT: "<",
    ops.LE: "<=",
    ops.GT: ">",
    ops.GE: ">=",
    ops.EQ: "==",
    ops.NE: "!=",
    ops.QUOTIENT: "/",
    ops.REMAINDER: "%",
    ops.SHIFT_LEFT: "<<",
    ops.SHIFT_RIGHT: ">>",
}
_LOGICAL = {ops.AND: "&&", ops.OR: "||", ops.XOR: "!="}
_PREFIXES = {ops.NEG: "-", ops.NOT: "!", ops.INVERT: "~"}
_BOUNDS = {ops.MIN: "at_most", ops.MAX: "at_least"}

# Ops whose result is already in a narrow type's range.
_CLOSED = frozenset(
    (ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR, ops.SELECT, ops.SHR, ops.FLOOR, ops.CEIL, ops.ROUND, ops.EXTRACT)
    + (ops.TRUNC_MOD, ops.SHIFT_RIGHT)
)
_WIDEST_CONSTRUCTOR = 90


def constant(dialect: Dialect, value: Const) -> Expr:
    scalar, shape = value.type.scalar, value.type.shape
    if not shape:
        return dialect.literal(scalar, value.value)
    parts = [dialect.literal(scalar, each) for each in value.value]
    if len(shape) == 2 and dialect.spreads_diagonals:
        diagonal = [parts[0].text if row == column else None for row in range(shape[0]) for column in range(shape[1])]
        zero = dialect.literal(scalar, 0).text
        if [part.text for part in parts] == [text or zero for text in diagonal]:
            return call(dialect.type(value.type), parts[0])
    return construct(dialect, value.type, parts)


def construct(dialect: Dialect, type: Numeric, parts: list[Expr]) -> Expr:
    """A vector, or a matrix from its components row by row."""
    name = dialect.type(type)
    if len(type.shape) == 1:
        args = [parts[0].text] if len(set(parts)) == 1 else merge_lanes(parts)
        if len(args) == 1 and len(set(parts)) > 1:
            return Expr(args[0])
        return _constructor(name, args)
    height, width = type.shape
    columns = [construct(dialect, tensor(type.scalar, (height,)), parts[k::width]).text for k in range(width)]
    rows = [construct(dialect, tensor(type.scalar, (width,)), parts[k * width :][:width]).text for k in range(height)]
    if 2 * sum(map(len, rows)) < sum(map(len, columns)):
        return call("transpose", _constructor(dialect.type(tensor(type.scalar, (width, height))), rows))
    return _constructor(name, columns)


def _constructor(name: str, args: list[str]) -> Expr:
    if sum(map(len, args)) <= _WIDEST_CONSTRUCTOR:
        return call(name, *args)
    return Expr(f"{name}(\n" + ",\n".join("    " + arg.replace("\n", "\n    ") for arg in args) + ")")


def component(whole: Expr, shape: tuple[int, ...], path: Sequence[Operand]) -> Expr:
    """A component of a native vector or matrix, which is an array of columns."""
    if len(path) == 2:
        whole = Expr(f"{whole.tight()}[{path[1].expr}]")
    step = path[0].value
    if isinstance(step, Const):
        return lane(whole, step.value, shape[0])
    return Expr(f"{whole.tight()}[{path[0].expr}]")


def spell(dialect: Dialect, node: Op, operands: list[Operand]) -> Expr:
    op, first = node.op, operands[0]
    if op is ops.MAKE:
        return construct(dialect, node.type, [each.expr for each in operands])
    if op is ops.EXTRACT:
        return component(first.expr, first.value.type.shape, operands[1:])
    if op is ops.SWIZZLE:
        return Expr(f"{first.expr.tight()}.{''.join(LANES[pick] for pick in node.attribute)}")
    if op is ops.CAST:
        return _cast(dialect, *dialect.before_conversion(first, node.type), node.type)
    if op is ops.BIT_CAST:
        return _bit_cast(dialect, first.expr, first.value.type.scalar, node.type.scalar)
    if special := dialect.special(node, operands):
        return special
    result = _compute(dialect, node, operands)
    return result if op in _CLOSED else dialect.wrap(result, node.type.scalar)


def spread(dialect: Dialect, node: Op, operand: Operand) -> Expr:
    """The operand, as a whole tensor if it is a scalar that stands for one."""
    whole = operand.value.type.shape or not (node.op.elementwise and node.type.shape)
    return operand.expr if whole else call(dialect.type(node.type), operand.expr)


def _compute(dialect: Dialect, node: Op, operands: list[Operand]) -> Expr:
    op, type, scalar = node.op, node.type, operands[-1].value.type.scalar
    first = operands[0].expr

    wide = partial(spread, dialect, node)
    if op is ops.SELECT:
        return dialect.choice(first, wide(operands[1]), wide(operands[2]), type)
    if op is ops.TRANSPOSE and first.operator == "transpose" and getattr(node.args[0], "op", None) is ops.MAKE:
        return Expr(first.operands[0])
    if op in _PREFIXES:
        return prefix(_PREFIXES[op], first)
    if op is ops.ABS and not scalar.is_signed:
        return first
    if op in (ops.POPCOUNT, ops.CLZ) and scalar.bits < 32:
        bits = infix(first, "&", dialect.literal(widened(scalar), (1 << scalar.bits) - 1))
        count = call(dialect.helper(name, type) if (name := dialect.helper_for(op, scalar)) else op.name, bits)
        return count if op is ops.POPCOUNT else infix(count, "-", dialect.literal(scalar, 32 - scalar.bits))
    if op in _BOUNDS and scalar.is_float and any(_is_never_nan(each.value) for each in operands):
        return _bounded(dialect, node, operands)
    exponent = operands[-1].value
    if op is ops.POW and dialect.fast_math and scalar in (f16, f32) and _is_fraction(exponent):
        return call(dialect.helper("fractional_power", type, 2), *map(wide, operands))
    if len(type.shape) < 2 and (name := dialect.helper_for(op, scalar)):
        return call(dialect.helper(name, type.with_scalar(scalar), len(operands)), *map(wide, operands))
    if op is ops.NE:
        return dialect.unequal(first, operands[1].expr, scalar)
    if op in OPERATORS:
        left, right = (_as_scalar(dialect, each, other) for each, other in zip(operands, operands[::-1], strict=True))
        if op in (ops.SHIFT_LEFT, ops.SHIFT_RIGHT):
            left = wide(operands[0])
        return infix(left, _LOGICAL.get(op, OPERATORS[op]) if scalar is u1 else OPERATORS[op], right)
    if op is ops.SQRT and scalar is f32 and first.operator == "dot" and first.operands[0] == first.operands[1]:
        return call("length", first.operands[0])
    if op in (ops.MIN, ops.MAX):
        bound = _as_scalar(dialect, operands[1], operands[0]) if dialect.broadcasts_bounds else wide(operands[1])
        if op is ops.MIN and first.operator == "max" and _is_clamp(node):
            return call("clamp", *first.operands, bound)
        return call(op.name, wide(operands[0]), bound)
    return call(dialect.functions.get(op, op.name), *map(wide, operands))


def _is_never_nan(value: ir.Value) -> bool:
    if isinstance(value, Const):
        return not np.isnan(value.data).any()
    return isinstance(value, Op) and value.op is ops.CAST and value.args[0].type.scalar.is_integer


def _bounded(dialect: Dialect, node: Op, operands: list[Operand]) -> Expr:
    """A min or max of which only one side can be NaN, so that one comparison is enough."""
    x, bound = (spread(dialect, node, each) for each in operands[:: 1 if _is_never_nan(node.args[1]) else -1])
    if node.op is ops.MIN and x.operator == dialect.helper_name(_BOUNDS[ops.MAX], node.type):
        return call(dialect.helper("clamp_between", node.type, 3), *x.operands, bound)
    return call(dialect.helper(_BOUNDS[node.op], node.type, 2), x, bound)


def _is_clamp(node: Op) -> bool:
    """Whether this is min(max(x, low), high), with ordered numbers for bounds, as `clamp` requires."""
    match node.args:
        case Op(ops.MAX, (x, Const() as low)), Const() as high if x.type is node.type:
            return bool(low.data.min() == low.data.max() <= high.data.min() == high.data.max())
    return False


def _is_fraction(value: ir.Value) -> bool:
    """Whether this is a positive exponent that no negative base may have, which leaves few special cases."""
    return isinstance(value, Const) and not value.type.shape and value.value > 0 and 0 < value.value % 1 < 1


def _as_scalar(dialect: Dialect, operand: Operand, other: Operand) -> Expr:
    """Operators broadcast, so a vector of one number can be that number."""
    value = operand.value
    if isinstance(value, Const) and len(value.type.shape) == 1 and other.value.type is value.type:
        if not isinstance(other.value, Const) and len(set(map(repr, value.value))) == 1:
            return dialect.literal(value.type.scalar, value.value[0])
    return operand.expr


def _cast(dialect: Dialect, value: Expr, source: Scalar, type: Numeric) -> Expr:
    target = type.scalar
    if target is u1:
        return dialect.unequal(value, dialect.literal(source, 0), source)
    if source.is_float and target.is_integer and target.bits < 32:
        value, source = call(dialect.type(i32), value), i32
    if widened(source) is not widened(target):
        value = call(dialect.type(type), value)
    fits = source is u1 or (target.is_integer and target.min <= source.min and source.max <= target.max)
    return value if fits else dialect.wrap(value, target)


def _bit_cast(dialect: Dialect, value: Expr, source: Scalar, target: Scalar) -> Expr:
    if source is f16:
        return _cast(dialect, call(dialect.helper("f16_bits", f32), value), u32, target)
    if target is f16:
        return call(dialect.helper("f16_from_bits", f32), dialect.bit_cast(value, widened(source), u32))
    return _cast(dialect, value, source, target) if source.bits < 32 else dialect.bit_cast(value, source, target)
