"""The derivative of an atomic minimum or maximum is that of the value that won."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.ir import Place, Value, ops
from glisk.transpiler.ir.builder import Builder

# Another shader may round the same expression differently, by this many units in the last place.
_SLACK = 8


def if_it_won(b: Builder, op: ops.OpDef, place: Place, offer: Value, is_exact: bool) -> Iterator[tuple[Place, int]]:
    """For each component, its place and number; what is emitted meanwhile runs if `place` now holds that offer."""
    for number, part in enumerate(b.components(offer)):
        at = place._replace(path=ir.path_to(offer.type.shape, number)) if offer.type.shape else place
        best = b.load(at).label("best")
        if not is_exact:
            slack = b.op(ops.MUL, _magnitude(b, part), _SLACK * float(np.finfo(part.type.scalar.numpy).eps))
            best = b.op(ops.SUB if op is ops.MAX else ops.ADD, best, slack)
        with b.when(b.op(ops.GE if op is ops.MAX else ops.LE, part, best)):
            yield at, number


def _magnitude(b: Builder, value: Value) -> Value:
    """The size that its rounding error is relative to."""
    if isinstance(value, ir.Op) and value.op in (ops.ADD, ops.SUB):
        return b.op(ops.ADD, *(b.op(ops.ABS, arg) for arg in value.args))
    return b.op(ops.ABS, value)
