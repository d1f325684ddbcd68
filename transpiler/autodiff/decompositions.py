"""Derivatives of `svd` and `sym_eig`, from their results rather than from the iterations that find them.

With equal values the vectors are arbitrary and have no derivative, although what programs make of them has one.
An `svd` whose `S` is used whole then passes the change on in the entries off its diagonal, which is exact. Otherwise
the values are moved slightly apart, which gives the derivative at a matrix that near.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

from glisk.transpiler import ir
from glisk.transpiler.autodiff.rules import STAND_IN
from glisk.transpiler.ir import Op, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.ops import ADD, DIV, MATMUL, MUL, SELECT, SUB, TRANSPOSE

# Values closer than this, relative to the largest, count as equal. It balances rounding against curvature.
_GAPS = {16: 3e-2, 32: 5e-4, 64: 3e-8}


class Uses:
    """What a body does with each value."""

    def __init__(self, body: ir.Block) -> None:
        self._users: dict[ir.Node, list[ir.Node]] = defaultdict(list)
        for node in ir.walk(body):
            for operand in node.operands:
                self._users[operand].append(node)

    def of_result(self, call: ir.Call, number: int) -> list[ir.Node]:
        members = (each for each in self._users[call] if isinstance(each, Op) and each.attribute == number)
        return [user for member in members for user in self._users[member]]

    def must_part(self, call: ir.Call) -> bool:
        """Whether single values meet the vectors, other than as the rotation `U @ V.transpose()`."""
        if call.function.rule == "sym_eig":
            return bool(self.of_result(call, 0) and self.of_result(call, 1))
        left, values, right = (self.of_result(call, number) for number in range(3))
        flips = [each for each in right if _is(each, TRANSPOSE)]
        rotations = [each for each in left if _is(each, MATMUL) and each.operands[1] in flips]
        mixes = len(flips) < len(right) or {*left, *(x for flip in flips for x in self._users[flip])} != set(rotations)
        return mixes and not all(_is(each, MATMUL) for each in values)


def _is(node: ir.Node, op: ops.OpDef) -> bool:
    return isinstance(node, Op) and node.op is op


def with_derivatives(b: Builder, rule: str, matrix: Value, results: Sequence[Value], parts: bool) -> list[Value]:
    """The results of a decomposition, each with the derivative of an expression that is linear in `matrix`."""
    return (_svd if rule == "svd" else _sym_eig)(b, matrix, results, parts)


def _svd(b: Builder, matrix: Value, results: Sequence[Value], parts: bool) -> list[Value]:
    (u, sigma, v), n = results, matrix.type.shape[0]
    zero: Value = ir.const(matrix.type.scalar, 0)
    values = b.components(sigma)[:: n + 1]
    gap = _gap(b, values)
    values = _parted(b, values, gap, falling=True) if parts else values
    change = b.components(b.op(MATMUL, b.op(MATMUL, b.op(TRANSPOSE, u), matrix), v))
    left, right, middle, nearby = ([zero] * (n * n) for _ in range(4))
    middle[:: n + 1], nearby[:: n + 1] = change[:: n + 1], values
    for i, j in combinations(range(n), 2):
        upper, lower = i * n + j, j * n + i
        halves = (b.op(MUL, b.op(op, change[upper], change[lower]), 0.5) for op in (ADD, SUB))
        divisors = b.op(SUB, values[j], values[i]), b.op(ADD, values[j], values[i])
        (shear, stuck_shear), (turn, stuck_turn) = map(lambda x, y: _divided(b, x, y, gap), halves, divisors)
        left[upper], right[upper] = b.op(ADD, shear, turn), b.op(SUB, shear, turn)
        left[lower], right[lower] = b.op(ops.NEG, left[upper]), b.op(ops.NEG, right[upper])
        middle[upper], middle[lower] = b.op(ADD, stuck_shear, stuck_turn), b.op(SUB, stuck_shear, stuck_turn)
    return [
        b.op(STAND_IN, u, b.op(MATMUL, u, b.make((n, n), left)), u),
        b.op(STAND_IN, sigma, b.make((n, n), middle), b.make((n, n), nearby)),
        b.op(STAND_IN, v, b.op(MATMUL, v, b.make((n, n), right)), v),
    ]


def _sym_eig(b: Builder, matrix: Value, results: Sequence[Value], parts: bool) -> list[Value]:
    exact, vectors = results
    n, values = matrix.type.shape[0], b.components(exact)
    gap = _gap(b, values)
    values = _parted(b, values, gap, falling=n == 2) if parts else values
    change = b.components(b.op(MATMUL, b.op(MATMUL, b.op(TRANSPOSE, vectors), matrix), vectors))
    turns: list[Value] = [ir.const(matrix.type.scalar, 0)] * (n * n)
    for i, j in combinations(range(n), 2):
        shear = b.op(MUL, b.op(ADD, change[i * n + j], change[j * n + i]), 0.5)
        turns[i * n + j] = _divided(b, shear, b.op(SUB, values[j], values[i]), gap)[0]
        turns[j * n + i] = b.op(ops.NEG, turns[i * n + j])
    return [
        b.op(STAND_IN, exact, b.make((n,), change[:: n + 1]), b.make((n,), values)),
        b.op(STAND_IN, vectors, b.op(MATMUL, vectors, b.make((n, n), turns)), vectors),
    ]


def _gap(b: Builder, values: Sequence[Value]) -> Value:
    largest = b.op(ops.MAX, b.op(ops.ABS, values[0]), b.op(ops.ABS, values[-1]))
    scale = b.op(SELECT, b.op(ops.EQ, largest, 0), 1, largest)
    return b.op(MUL, scale, _GAPS[largest.type.scalar.bits]).label("gap")


def _parted(b: Builder, values: Sequence[Value], gap: Value, falling: bool) -> list[Value]:
    """Sorted values, at least `gap` apart, with the same mean."""
    high, *rest = values if falling else values[::-1]
    overlap = b.op(ops.MAX, b.op(SUB, gap, b.op(SUB, high, rest[0])), 0)
    if len(rest) == 1:
        half = b.op(MUL, overlap, 0.5)
        parted = [b.op(ADD, high, half), b.op(SUB, rest[0], half)]
    else:
        parted = [b.op(ADD, high, overlap), rest[0], b.op(ops.MIN, rest[1], b.op(SUB, rest[0], gap))]
    return parted if falling else parted[::-1]


def _divided(b: Builder, change: Value, divisor: Value, gap: Value) -> tuple[Value, Value]:
    """`change / divisor` and zero; or, if the divisor is as good as zero, zero and `change`."""
    is_sound = b.op(ops.GT, b.op(ops.ABS, divisor), b.op(MUL, gap, 0.5))
    inverse = b.zero_unless(is_sound, b.op(DIV, 1, divisor))
    return b.op(MUL, change, inverse), b.op(SELECT, is_sound, 0, change)
