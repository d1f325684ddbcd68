"""How each op is written: as an operator, as a built-in function, or as a helper where those are wrong or poor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from glisk.transpiler import ir
from glisk.transpiler.emit.dialect import Dialect, widened
from glisk.transpiler.emit.syntax import LANES, Expr, call, conditional, infix, lane, merge_lanes, prefix
from glisk.transpiler.ir import Const, Op, ops
from glisk.transpiler.ir.types import Numeric, Scalar, f16, f32, f64, i32, i64, tensor, u1, u32, u64
from glisk.transpiler.lower import integers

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
    integers.QUOTIENT: "/",
    integers.REMAINDER: "%",
    integers.SHIFT_LEFT: "<<",
    integers.SHIFT_RIGHT: ">>",
}
_LOGICAL = {ops.AND: "&&", ops.OR: "||", ops.XOR: "!="}
_PREFIXES = {ops.NEG: "-", ops.NOT: "!", ops.INVERT: "~"}

# Any other built-in function has its op's name.
_GLSL_FUNCTIONS = {
    ops.RSQRT: "inversesqrt",
    ops.OUTER: "outerProduct",
    ops.IS_NAN: "isnan",
    ops.IS_INF: "isinf",
    ops.SHUFFLE: "subgroupShuffle",
}
_METAL_FUNCTIONS = {ops.TANH: "precise::tanh", ops.SHUFFLE: "simd_shuffle"}

# Helpers are templates. These are always needed...
_HELPERS = {
    ops.FLOOR_DIV: "floor_div",
    ops.MOD: "floor_mod",
    ops.TRUNC_DIV: "trunc_div",
    ops.TRUNC_MOD: "trunc_mod",
    ops.POW: "power",
    ops.SHL: "shift_left",
    ops.SHR: "shift_right",
    ops.ATAN2: "arctan2",
}
_GLSL_HELPERS = _HELPERS | {
    ops.ROUND: "round_away",
    ops.ASIN: "arcsin",
    ops.ACOS: "arccos",
    ops.TANH: "hyperbolic_tan",
    ops.POPCOUNT: "count_ones",
    ops.CLZ: "leading_zeros",
}
_METAL_HELPERS = _HELPERS | {ops.IS_NAN: "is_nan", ops.IS_INF: "is_inf"}
# ...these for f64, which GLSL has no such functions of, and without fast_math...
_ACCURATE_HELPERS = {op: f"accurate_{op.name}" for op in (ops.EXP, ops.LOG, ops.SIN, ops.COS, ops.TAN, ops.RSQRT)}
# ...and these, on floats, without fast_math.
_EXTREME_HELPERS = {ops.MIN: "minimum", ops.MAX: "maximum"}
# Mesa crashes on a 64-bit min of a max, and the reference compiler has neither, nor abs, before GLSL 4.50.
_INT64_HELPERS = _EXTREME_HELPERS | {ops.ABS: "absolute"}
# A GPU's own division and square root may be a unit or two out in the last place.
_ROUNDING_HELPERS = {ops.DIV: "divide", ops.SQRT: "square_root"}

# Ops whose result is already in a narrow type's range.
_CLOSED = frozenset(
    (ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR, ops.SELECT, ops.SHR, ops.FLOOR, ops.CEIL, ops.ROUND, ops.EXTRACT)
    + (ops.TRUNC_MOD, integers.SHIFT_RIGHT)
)
_WIDEST_CONSTRUCTOR = 90


class Operand(NamedTuple):
    value: ir.Value
    expr: Expr


def helper_for(dialect: Dialect, op: ops.OpDef, scalar: Scalar) -> str | None:
    name = (_METAL_HELPERS if dialect.metal else _GLSL_HELPERS).get(op)
    if name:
        return name
    if scalar.is_integer:
        return _INT64_HELPERS.get(op) if scalar.bits == 64 and not dialect.metal else None
    if not dialect.metal and (scalar is f64 or not dialect.fast_math) and op in _ACCURATE_HELPERS:
        return _ACCURATE_HELPERS[op]
    if dialect.fast_math:
        return None
    return _EXTREME_HELPERS.get(op) or (_ROUNDING_HELPERS.get(op) if dialect.on_gpu and scalar is not f64 else None)


def constant(dialect: Dialect, value: Const) -> Expr:
    scalar, shape = value.type.scalar, value.type.shape
    if not shape:
        return dialect.literal(scalar, value.value)
    parts = [dialect.literal(scalar, each) for each in value.value]
    if len(shape) == 2:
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
        return _cast(dialect, _convertible(dialect, first, node.type.scalar), first.value.type.scalar, node.type)
    if op is ops.BIT_CAST:
        return _bit_cast(dialect, first.expr, first.value.type.scalar, node.type.scalar)
    if op in (ops.SHUFFLE, ops.BALLOT):
        return _subgroup(dialect, op, [each.expr for each in operands])
    result = _compute(dialect, node, operands)
    return result if op in _CLOSED else dialect.wrap(result, node.type.scalar)


def _compute(dialect: Dialect, node: Op, operands: list[Operand]) -> Expr:
    op, type, scalar = node.op, node.type, operands[-1].value.type.scalar
    first = operands[0].expr

    def spread(operand: Operand) -> Expr:
        whole = operand.value.type.shape or not (op.elementwise and type.shape)
        return operand.expr if whole else call(dialect.type(type), operand.expr)

    if op is ops.SELECT:
        return conditional(first, spread(operands[1]), spread(operands[2]))
    if op is ops.TRANSPOSE and first.operator == "transpose" and getattr(node.args[0], "op", None) is ops.MAKE:
        return Expr(first.operands[0])
    if op in _PREFIXES:
        return prefix(_PREFIXES[op], first)
    if op is ops.ABS and not scalar.is_signed:
        return first
    if op in (ops.POPCOUNT, ops.CLZ) and scalar.bits < 32:
        bits = infix(first, "&", dialect.literal(widened(scalar), (1 << scalar.bits) - 1))
        count = call(dialect.helper(name, type) if (name := helper_for(dialect, op, scalar)) else op.name, bits)
        return count if op is ops.POPCOUNT else infix(count, "-", dialect.literal(scalar, 32 - scalar.bits))
    if op is ops.FLOOR_DIV and scalar is f16:
        return call("floor", dialect.wrap(infix(first, "/", operands[1].expr), f16))
    if op is ops.OUTER and dialect.metal:
        vectors = [dialect.type(each.value.type) for each in operands]
        text = dialect.render("outer_product", type, vectors=vectors, lanes=LANES[: type.shape[1]])
        dialect.helpers.setdefault((op, type), text)
        return call("outer_product", first, operands[1].expr)

    exponent = operands[-1].value
    if op is ops.POW and dialect.fast_math and scalar in (f16, f32) and _is_fraction(exponent):
        return call("pow", *map(spread, operands))
    if op is ops.MUL and scalar.is_float and not (dialect.fast_math or dialect.metal) and len(type.shape) < 2:
        if any(isinstance(each.value, Const) and each.value.is_all(0) for each in operands):
            return call(dialect.helper("times_zero", type, 2), *map(spread, operands))
    if len(type.shape) < 2 and (name := helper_for(dialect, op, scalar)):
        return call(dialect.helper(name, type.with_scalar(scalar), len(operands)), *map(spread, operands))
    if op in OPERATORS:
        left, right = (_as_scalar(dialect, each, other) for each, other in zip(operands, operands[::-1], strict=True))
        if op in (integers.SHIFT_LEFT, integers.SHIFT_RIGHT):
            left = spread(operands[0])
            if scalar.bits == 64 and not dialect.metal:
                right = call(dialect.type(operands[1].value.type.with_scalar(i32)), right)
        return infix(left, _LOGICAL.get(op, OPERATORS[op]) if scalar is u1 else OPERATORS[op], right)
    functions = _METAL_FUNCTIONS if dialect.metal else _GLSL_FUNCTIONS
    if op is ops.SQRT and scalar is f32 and first.operator == "dot" and first.operands[0] == first.operands[1]:
        return call("length", first.operands[0])
    if op in (ops.MIN, ops.MAX):
        bound = spread(operands[1]) if dialect.metal else _as_scalar(dialect, operands[1], operands[0])
        if op is ops.MIN and first.operator == "max" and _is_clamp(node):
            return call("clamp", *first.operands, bound)
        return call(op.name, spread(operands[0]), bound)
    return call(functions.get(op, op.name), *map(spread, operands))


def _is_clamp(node: Op) -> bool:
    """Whether this is min(max(x, low), high), with ordered numbers for bounds, as `clamp` requires."""
    match node.args:
        case Op(ops.MAX, (x, Const() as low)), Const() as high if x.type is node.type:
            return bool(low.data.min() == low.data.max() <= high.data.min() == high.data.max())
    return False


def _is_fraction(value: ir.Value) -> bool:
    """Whether this is a positive exponent that no negative base may have, so that `pow` is enough."""
    return isinstance(value, Const) and not value.type.shape and value.value > 0 and 0 < value.value % 1 < 1


def _as_scalar(dialect: Dialect, operand: Operand, other: Operand) -> Expr:
    """Operators broadcast, so a vector of one number can be that number."""
    value = operand.value
    if isinstance(value, Const) and len(value.type.shape) == 1 and other.value.type is value.type:
        if not isinstance(other.value, Const) and len(set(map(repr, value.value))) == 1:
            return dialect.literal(value.type.scalar, value.value[0])
    return operand.expr


def _convertible(dialect: Dialect, operand: Operand, target: Scalar) -> Expr:
    """NVIDIA's compiler folds a negation into a 64-bit conversion, and then its assembler refuses that."""
    value, source = operand.value, operand.value.type.scalar
    if not dialect.on_gpu or u1 in (source, target) or 64 not in (source.bits, target.bits):
        return operand.expr
    if isinstance(value, ir.Index) or (isinstance(value, ir.Load) and not isinstance(value.place.root, ir.Cell)):
        return operand.expr
    return call(dialect.helper("settled", value.type), operand.expr)


def _cast(dialect: Dialect, value: Expr, source: Scalar, type: Numeric) -> Expr:
    target = type.scalar
    if target is u1:
        return infix(value, "!=", dialect.literal(source, 0))
    if source.is_float and target.is_integer and target.bits < 32:
        value, source = call("int", value), i32
    elif source in (f16, f32) and target in (i64, u64) and not dialect.metal:
        # NVIDIA's compiler would go by way of a 32-bit integer.
        value = call(dialect.type(type.with_scalar(f64)), value) if dialect.capabilities.float64 else value
    elif widened(source) is i32 and target in (i64, u64) and dialect.capabilities.loop_limit and not dialect.metal:
        value, source = _widen(dialect, value, type), i64
    if widened(source) is not widened(target):
        value = call(dialect.type(type), value)
    fits = source is u1 or (target.is_integer and target.min <= source.min and source.max <= target.max)
    return value if fits else dialect.wrap(value, target)


def _widen(dialect: Dialect, value: Expr, type: Numeric) -> Expr:
    """Old Mesa, the one with a loop limit, miscompiles comparisons of a sign-extended integer."""
    if not type.shape:
        return call(dialect.helper("sign_extend", i32), value)
    return construct(
        dialect, type.with_scalar(i64), [_widen(dialect, lane(value, k, 4), i64) for k in range(type.size)]
    )


def _bit_cast(dialect: Dialect, value: Expr, source: Scalar, target: Scalar) -> Expr:
    if source is f16:
        return _cast(dialect, call(dialect.helper("f16_bits", f32), value), u32, target)
    if target is f16:
        return call(dialect.helper("f16_from_bits", f32), dialect.bit_cast(value, widened(source), u32))
    return _cast(dialect, value, source, target) if source.bits < 32 else dialect.bit_cast(value, source, target)


def _subgroup(dialect: Dialect, op: ops.OpDef, args: list[Expr]) -> Expr:
    if not dialect.metal:
        dialect.extensions.add(f"GL_KHR_shader_subgroup_{'ballot' if op is ops.BALLOT else 'shuffle'}")
    if op is ops.BALLOT:
        return Expr(
            f"uint(simd_vote::vote_t(simd_ballot({args[0]})))" if dialect.metal else f"subgroupBallot({args[0]}).x"
        )
    function, index = (_METAL_FUNCTIONS[op], "ushort") if dialect.metal else (_GLSL_FUNCTIONS[op], "uint")
    return call(function, args[0], call(index, args[1]))
