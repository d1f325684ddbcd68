"""When a value matters. Both sides of `a if c else b`, `and`, `or` and `select` may be computed, and one dropped."""

from __future__ import annotations

from glisk.transpiler import ir
from glisk.transpiler.ir import Block, Node, Value, ops
from glisk.transpiler.ir.types import u1

# Conditions, each with the outcome that it must have. That of a vector or matrix holds component by component.
Conditions = dict[tuple[Value, bool], None]


def relevance(block: Block) -> dict[Value, Conditions]:
    """For each op that is used, conditions that come before it, and without which no use looks at it."""
    order = {node: number for number, node in enumerate(ir.walk(block))}
    found: dict[Value, Conditions] = {}
    for user in reversed(order):
        for k, operand in enumerate(user.operands):
            if isinstance(operand, ir.Op):
                found[operand] = {
                    (condition, outcome): None
                    for condition, outcome in _asked_by(user, k, found)
                    if order.get(condition, -1) < order[operand] and condition.type.shape in ((), operand.type.shape)
                    if operand not in found or (condition, outcome) in found[operand]
                }
    return found


def _asked_by(user: Node, k: int, found: dict[Value, Conditions]) -> list[tuple[Value, bool]]:
    """The conditions on which a node looks at its operand number `k`."""
    if not isinstance(user, ir.Op):
        return []
    inherited = [each for each in found.get(user, ()) if user.op.elementwise or not each[0].type.shape]
    if k and user.op is ops.SELECT:
        return [*inherited, (user.args[0], k == 1)]
    if user.op in (ops.AND, ops.OR) and user.type.scalar is u1:
        return [*inherited, (user.args[1 - k], user.op is ops.AND)]
    return inherited
