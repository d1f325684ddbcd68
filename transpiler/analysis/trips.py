"""How many loop iterations one thread runs, as a driver that rations them counts."""

from __future__ import annotations

import math

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.ir import Block, Node, ops

# A generous count for the loop in one of the emitter's helper functions.
_HELPER_TRIPS = 64
_LOOPING_ON_FLOATS = (ops.MOD, ops.TRUNC_MOD, ops.SIN, ops.COS, ops.TAN)


def trips(loop: ir.Repeat) -> float:
    """How often the loop runs unless it is left early; infinite if only the launch can tell."""
    constants = [bound.value for bound in loop.operands if isinstance(bound, ir.Const)]
    if not isinstance(loop, ir.For) or len(constants) < 3:
        return math.inf
    start, stop, step = constants
    return float(max(-((start - stop) // step), 0))


def most_iterations(block: Block, each_helper: int = _HELPER_TRIPS) -> float:
    """A bound. Threads run in step, so both sides of a branch count, and so does a loop's last test."""
    total = 0.0
    for node in block:
        blocks = (node.function.body,) if isinstance(node, ir.Call) else node.blocks
        inside = sum(most_iterations(inner, each_helper) for inner in blocks)
        if isinstance(node, ir.Repeat):
            total += (trips(node) + 1) * (inside + 1)
        else:
            total += inside + each_helper * helper_loops(node)
    return total


def fewest_iterations(block: Block) -> float:
    """What every thread that enters the block is sure to run."""
    total = 0.0
    for node in block:
        if isinstance(node, ir.For) and trips(node) < math.inf and ir.Break not in access.effects(node.body).jumps:
            total += trips(node) * (fewest_iterations(node.body) + 1)
        elif isinstance(node, ir.Call):
            total += fewest_iterations(node.function.body)
        elif isinstance(node, ir.Store):
            total += helper_loops(node)
        elif access.effects((node,)).jumps:
            break
    return total


def helper_loops(node: Node) -> int:
    """A guess at how many loops the emitter adds for this node. Nothing may count on it for being right."""
    if isinstance(node, ir.Store):
        packed = isinstance(node.place.root, ir.Array) and node.value.type.scalar.bits < 32
        return node.value.type.size * packed
    if isinstance(node, ir.Atomic):
        scalar = node.type.scalar
        is_native = scalar.bits == 32 and node.op is not ops.MUL and (scalar.is_integer or node.op is ops.ADD)
        return node.type.size * (not is_native)
    if isinstance(node, ir.Op):
        return node.type.size * (node.op in (_LOOPING_ON_FLOATS if node.type.scalar.is_float else (ops.POW,)))
    return 0
