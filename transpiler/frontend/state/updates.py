"""Recognising `x[i] += n` in the read, the sum and the write that Python makes of it, so that it can be atomic."""

from __future__ import annotations

from collections.abc import Sequence

from glisk.transpiler import ir


def is_current(read: ir.Value, block: Sequence[ir.Node]) -> bool:
    """Whether `read`, a load or some components of loads, would give the same at the end of `block`."""
    if not isinstance(read, ir.Load):
        return all(is_current(operand, block) for operand in read.operands)
    for node in reversed(block):
        if node is read:
            return True
        writes = (each for each in ir.walk((node,)) if isinstance(each, ir.Store | ir.Atomic))
        if any(write.place.root is read.place.root for write in writes):
            break
    return False


def same_place(earlier: ir.Place, later: ir.Place, block: Sequence[ir.Node]) -> bool:
    """Whether they are the same memory, though their indices may have been worked out twice in `block`."""
    return earlier.root is later.root and _all_same(earlier.operands, later.operands, block)


def _all_same(earlier: Sequence[ir.Value], later: Sequence[ir.Value], block: Sequence[ir.Node]) -> bool:
    return len(earlier) == len(later) and all(_same(a, b, block) for a, b in zip(earlier, later, strict=True))


def _same(earlier: ir.Value, later: ir.Value, block: Sequence[ir.Node]) -> bool:
    if earlier is later:
        return True
    if isinstance(earlier, ir.Load) and isinstance(later, ir.Load):
        return same_place(earlier.place, later.place, block) and is_current(earlier, block) and is_current(later, block)
    if isinstance(earlier, ir.Op) and isinstance(later, ir.Op) and not earlier.op.pinned:
        alike = earlier.op is later.op and earlier.attribute == later.attribute
        return alike and _all_same(earlier.args, later.args, block)
    return False
