"""Finds the buffer addresses that a GLSL compiler must not be able to see are constant.

NVIDIA's takes a literal index into an unsized array for a variable of its own, which no other index can reach, and so
moves its loads past their stores. Unrolling makes more such indices. Every compiler refuses a negative one.
"""

from __future__ import annotations

from collections import defaultdict

from glisk.transpiler import ir
from glisk.transpiler.ir import Const, Op, Value, ops


def exposed_accesses(body: ir.Block, driver_at_fault: bool) -> set[ir.Node]:
    """The accesses of a laid-out body whose addresses need hiding."""
    varying: set[Value] = set()
    accesses: dict[ir.Array, list[ir.Access]] = defaultdict(list)
    for node in ir.walk(body):
        if isinstance(node, ir.Access) and isinstance(node.place.root, ir.Array):
            accesses[node.place.root].append(node)
        if driver_at_fault and (value := _unknown_while_compiling(node, varying)):
            varying.add(value)
    exposed: set[ir.Node] = set()
    for group in accesses.values():
        at_risk = driver_at_fault and _is_at_risk(group)
        for node in group:
            address = node.place.operands[0]
            if isinstance(address, Const) and address.value < 0 or at_risk and not _varies(address, varying):
                exposed.add(node)
    return exposed


def _varies(value: Value, varying: set[Value]) -> bool:
    return value in varying or isinstance(value, ir.Param)


def _unknown_while_compiling(node: ir.Node, varying: set[Value]) -> Value | None:
    """The value that `node` defines, if no amount of unrolling and folding can make it a constant."""
    if isinstance(node, ir.For):
        return node.index if _varies(node.start, varying) else None
    if isinstance(node, ir.Load | ir.Atomic):
        return None if isinstance(node.place.root, ir.Cell) else node
    if not isinstance(node, Op):
        return None
    known = [not _varies(arg, varying) for arg in node.args if node.op is ops.MAKE or not isinstance(arg, Const)]
    return None if (all(known) if node.op in (ops.ADD, ops.SUB) else any(known)) else node


def _is_at_risk(accesses: list[ir.Access]) -> bool:
    # A whole element goes through a function, whose indices are not literals until it is inlined.
    places = {node.place for node in accesses}
    constant = [place for place in places if isinstance(place.operands[0], Const)]
    if len(constant) == len(places) and len({place.target for place in places}) == 1:
        return False
    return len(places) > 1 and (bool(constant) or not all(isinstance(node, ir.Load) for node in accesses))
