"""Chooses the float ops that are marked `precise`. That spreads to what they are computed from, and blocks `fma`."""

from __future__ import annotations

from glisk.transpiler import ir
from glisk.transpiler.emit.dialect import Dialect
from glisk.transpiler.ir import Block, Const, Op, ops
from glisk.transpiler.target import Fault

_MOVES = (ops.MAKE, ops.EXTRACT, ops.SWIZZLE, ops.MEMBER, ops.OPAQUE)


def precise_ops(body: Block, cancelling: set[Op], dialect: Dialect) -> set[Op]:
    if not dialect.language.has_precise:
        return set()
    nodes = list(ir.walk(body))
    floats = {node for node in nodes if isinstance(node, Op) and _computes_floats(node)}
    if not dialect.fast_math:
        return floats
    chosen = floats & cancelling
    if Fault.FOLDED_COMPARISONS in dialect.faults:
        # Mesa makes `a < b ? b : a`, and `a < b && a < c`, into a min or max that drops a NaN. A loop's test is safe.
        tests = {_test(node) for node in nodes if isinstance(node, ir.While)}
        for node in floats:
            if _compares_a_sum_with_zero(node) or node.op in ops.MIRRORED and node not in tests:
                chosen.add(node)
    return chosen


def _computes_floats(node: Op) -> bool:
    return node.op not in _MOVES and any(arg.type.scalar.is_float for arg in node.args)


def _compares_a_sum_with_zero(node: Op) -> bool:
    """`a - b == 0` is not `a == b` when both are infinite."""
    has_zero = any(isinstance(arg, Const) and arg.is_all(0) for arg in node.args)
    has_sum = any(isinstance(arg, Op) and arg.op in (ops.ADD, ops.SUB, ops.EXTRACT) for arg in node.args)
    return node.op in ops.NEGATED and has_zero and has_sum


def _test(loop: ir.While) -> ir.Value | None:
    """The condition of a loop that begins by testing one."""
    match next((node for node in loop.body if not isinstance(node, Op | ir.Load)), None):
        case ir.If(condition=Op(ops.NOT, (test,)) | test) as first if ir.Break in map(
            type, first.then + first.otherwise
        ):
            return test
    return None
