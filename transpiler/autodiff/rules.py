"""What each op's derivative is. An elementwise op scales, so one rule serves both directions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from glisk.transpiler import ir
from glisk.transpiler.errors import NotSupported
from glisk.transpiler.ir import Const, Op, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.ops import ADD, DIV, EQ, GT, LT, MATMUL, MUL, NEG, OUTER, SELECT, SUB, TRANSPOSE

# stand_in(exact, proxy, nearby) is `exact`, with the derivative of `proxy`. Where derivatives are worked out, it is
# `nearby`, which differs only at a point where they would be 0 / 0.
STAND_IN = ops.OpDef("stand_in", lambda types, _: types[0], elementwise=False)


class NotDifferentiable(NotSupported):
    pass


def stand_in(b: Builder, value: Value, proxy: Value | None = None) -> Value:
    """`value` with the derivative of `proxy`, or with none."""
    return b.op(STAND_IN, value, proxy or ir.const(value.type, 0), value)


def _power_by_base(b: Builder, d: Value, _: Value, x: Value, y: Value) -> Value:
    slope = b.op(MUL, y, b.op(ops.POW, x, b.op(SUB, y, 1)))
    return b.op(MUL, d, b.op(SELECT, b.op(EQ, y, 0), ir.const(slope.type, 0), slope))


def _power_by_exponent(b: Builder, d: Value, result: Value, x: Value, _: Value) -> Value:
    return b.op(MUL, d, b.op(MUL, result, b.op(ops.LOG, b.op(SELECT, b.op(EQ, x, 0), ir.const(x.type, 1), x))))


def _by_modulus(b: Builder, d: Value, result: Value, x: Value, y: Value) -> Value:
    return b.op(MUL, d, b.op(ops.ROUND, b.op(DIV, b.op(SUB, result, x), y)))


def _over_squares(b: Builder, d: Value, factor: Value, x: Value, y: Value) -> Value:
    return b.op(DIV, b.op(MUL, d, factor), b.op(ADD, b.op(MUL, x, x), b.op(MUL, y, y)))


def _arcsine(b: Builder, d: Value, _: Value, x: Value) -> Value:
    return b.op(MUL, d, b.op(ops.RSQRT, b.op(MUL, b.op(SUB, 1, x), b.op(ADD, x, 1))))


def _either(b: Builder, condition: Value, d: Value, outcome: bool) -> Value:
    zero = ir.const(d.type, 0)
    return b.op(SELECT, condition, *((d, zero) if outcome else (zero, d)))


def _same(b: Builder, d: Value, *_: Value) -> Value:
    return d


def _negated(b: Builder, d: Value, *_: Value) -> Value:
    return b.op(NEG, d)


# For each operand: from a change `d`, the op's result and its operands, to `d` times the partial derivative.
Scale = Callable[..., Value]
SCALES: dict[ops.OpDef, tuple[Scale | None, ...]] = {
    ADD: (_same, _same),
    SUB: (_same, _negated),
    NEG: (_negated,),
    ops.CAST: (_same,),
    ops.SATURATE: (_same,),
    ops.ABS: (lambda b, d, r, x: b.op(SELECT, b.op(GT, x, 0), d, _either(b, b.op(LT, x, 0), b.op(NEG, d), True)),),
    MUL: (lambda b, d, r, x, y: b.op(MUL, d, y), lambda b, d, r, x, y: b.op(MUL, d, x)),
    ops.FMA: (lambda b, d, r, x, y, z: b.op(MUL, d, y), lambda b, d, r, x, y, z: b.op(MUL, d, x), _same),
    DIV: (lambda b, d, r, x, y: b.op(DIV, d, y), lambda b, d, r, x, y: b.op(NEG, b.op(MUL, b.op(DIV, d, y), r))),
    ops.MOD: (_same, _by_modulus),
    ops.TRUNC_MOD: (_same, _by_modulus),
    ops.POW: (_power_by_base, _power_by_exponent),
    # A tie goes to the second operand, as in Taichi.
    ops.MIN: (
        lambda b, d, r, x, y: _either(b, b.op(LT, x, y), d, True),
        lambda b, d, r, x, y: _either(b, b.op(LT, x, y), d, False),
    ),
    ops.MAX: (
        lambda b, d, r, x, y: _either(b, b.op(GT, x, y), d, True),
        lambda b, d, r, x, y: _either(b, b.op(GT, x, y), d, False),
    ),
    SELECT: (None, lambda b, d, r, c, x, y: _either(b, c, d, True), lambda b, d, r, c, x, y: _either(b, c, d, False)),
    ops.SQRT: (lambda b, d, r, x: b.op(DIV, b.op(MUL, d, 0.5), r),),
    ops.RSQRT: (lambda b, d, r, x: b.op(MUL, b.op(MUL, d, -0.5), b.op(DIV, r, x)),),
    ops.EXP: (lambda b, d, r, x: b.op(MUL, d, r),),
    ops.LOG: (lambda b, d, r, x: b.op(DIV, d, x),),
    ops.SIN: (lambda b, d, r, x: b.op(MUL, d, b.op(ops.COS, x)),),
    ops.COS: (lambda b, d, r, x: b.op(NEG, b.op(MUL, d, b.op(ops.SIN, x))),),
    ops.TAN: (lambda b, d, r, x: b.op(MUL, d, b.op(ADD, b.op(MUL, r, r), 1)),),
    ops.TANH: (lambda b, d, r, x: b.op(MUL, d, b.op(SUB, 1, b.op(MUL, r, r))),),
    ops.ASIN: (_arcsine,),
    ops.ACOS: (lambda b, d, r, x: b.op(NEG, _arcsine(b, d, r, x)),),
    ops.ATAN2: (
        lambda b, d, r, y, x: _over_squares(b, d, x, x, y),
        lambda b, d, r, y, x: _over_squares(b, d, b.op(NEG, y), x, y),
    ),
}

# Linear in each operand apart, and in all of their float operands together.
PRODUCTS = (ops.DOT, ops.CROSS, OUTER, MATMUL)
MOVES = (ops.MAKE, ops.EXTRACT, ops.INSERT, ops.SWIZZLE, TRANSPOSE)
# Constant between their steps.
FLAT = (ops.FLOOR, ops.CEIL, ops.ROUND, ops.FLOOR_DIV, ops.BIT_CAST)
# These choose, and so pass on a zero whatever the values are.
CHOICES = (SELECT, ops.MIN, ops.MAX)
_WITHOUT_FACTORS = (ADD, SUB, NEG, ops.CAST, ops.SATURATE, ops.ABS, STAND_IN, *CHOICES, *MOVES)
_SINGULAR = (ops.SQRT, ops.RSQRT, ops.LOG, ops.EXP, ops.POW, ops.ASIN, ops.ACOS, ops.ATAN2)


def sources(node: Op) -> Sequence[int]:
    """The places of the operands that its derivative depends on."""
    if node.op is ops.MEMBER or node.op in FLAT or not node.type.scalar.is_float:
        return ()
    if node.op is STAND_IN:
        return (1,)
    return [k for k, arg in enumerate(node.args) if arg.type.scalar.is_float]


def require_rule(node: Op) -> None:
    if node.op not in SCALES and node.op not in (STAND_IN, *PRODUCTS, *MOVES):
        raise NotDifferentiable(f"`{node.op}` has no derivative", node.position)


def is_singular(node: Op) -> bool:
    """Whether finite operands can give it, or its derivative, a value that is not finite."""
    if node.op in (DIV, ops.MOD, ops.TRUNC_MOD):
        return not isinstance(node.args[1], Const)
    return node.op in _SINGULAR


def has_factors(node: Op) -> bool:
    """Whether its derivative multiplies by values, so that no change times a NaN would be a NaN."""
    return node.op not in _WITHOUT_FACTORS and not (node.op in (MUL, DIV) and isinstance(node.args[1], Const))


def scaled(b: Builder, node: Op, k: int, change: Value, result: Value, args: Sequence[Value]) -> Value:
    """`change` times the partial derivative of an elementwise op by operand `k`."""
    scale = SCALES[node.op][k]
    assert scale is not None
    product = scale(b, change, result, *args)
    if node.op is ops.SQRT and _is_sum_of_squares(node.args[0]):  # A length is least at zero, and flat by choice.
        return _either(b, b.op(EQ, result, 0), product, False)
    return product


def _is_sum_of_squares(value: Value) -> bool:
    pending = [value]
    while pending:
        match pending.pop():
            case Op(ops.DOT | ops.MUL, (x, y)) if x is y:
                pass
            case Op(ops.ADD | ops.MAKE, parts):
                pending += parts
            case Op(ops.EXTRACT, (whole, *_)):
                pending.append(whole)
            case _:
                return False
    return True


def transposed(b: Builder, op: ops.OpDef, k: int, adjoint: Value, x: Value, y: Value) -> Value:
    """What the adjoint of a product of `x` and `y` gives to operand `k`."""
    if op is ops.DOT:
        return b.op(MUL, adjoint, x if k else y)
    if op is ops.CROSS:
        return b.op(op, adjoint, x) if k else b.op(op, y, adjoint)
    if op is OUTER:
        return b.op(MATMUL, x, adjoint) if k else b.op(MATMUL, adjoint, y)
    if len(y.type.shape) == 1:
        return b.op(MATMUL, adjoint, x) if k else b.op(OUTER, adjoint, y)
    if len(x.type.shape) == 1:
        return b.op(OUTER, x, adjoint) if k else b.op(MATMUL, y, adjoint)
    return b.op(MATMUL, b.op(TRANSPOSE, x), adjoint) if k else b.op(MATMUL, adjoint, b.op(TRANSPOSE, y))


def unless_zero(b: Builder, change: Value, product: Value, is_elementwise: bool) -> Value:
    """`product`, but zero where `change` is, even if the other factor was infinite or NaN."""
    moves = b.op(ops.NE, change, 0)
    if not is_elementwise:
        first, *others = b.components(moves)
        for other in others:
            first = b.op(ops.OR, first, other)
        moves = first
    return _either(b, moves, product, True)
