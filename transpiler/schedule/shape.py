"""Reshape loops over grids, so that threads which read the same cells run together."""

from __future__ import annotations

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.ir import Const, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import i32
from glisk.transpiler.options import Options
from glisk.transpiler.schedule.threads import with_axes
from glisk.transpiler.target import Capabilities

# Rows by columns: loops of uneven length want the cells of a warp close together.
_BLOCK = (16, 8)
# A block may overhang the grid by this share of the work.
_OVERHANG = 0.1


def shape_groups(task: ir.Task, loop: ir.Parallel, options: Options, capabilities: Capabilities) -> ir.Task:
    """Walk the last two axes in blocks, instead of row by row."""
    bounds = [each.value for each in loop.starts[-2:] + loop.stops[-2:] if isinstance(each, Const)]
    if len(bounds) < 4 or not access.effects(loop.body).has_loop:
        return task
    b = Rewriter(options.fast_math)
    b.open()
    blocks, cells, covered = [], [], 1.0
    for index, start, stop, length in zip(loop.indices[-2:], bounds[:2], bounds[2:], _BLOCK, strict=True):
        outer, inner = ir.Index(i32, name=f"{index.name}_block"), ir.Index(i32)
        first, last = start // length, -(-stop // length)
        covered *= (last - first) * length / max(stop - start, 1)
        blocks.append((outer, ir.integer(first), ir.integer(last)))
        cells.append((inner, ir.integer(0), ir.integer(length)))
        own = b.values[index] = b.op(ops.ADD, b.op(ops.MUL, outer, length), inner).label(index.name)
        for overhangs, outside, limit in ((start % length, ops.LT, start), (stop % length, ops.GE, stop)):
            if overhangs:
                with b.when(b.op(outside, own, limit)):
                    b.emit(ir.Continue())
    if not 0 < covered <= 1 + _OVERHANG or bounds[2] <= bounds[0] or bounds[3] <= bounds[1]:
        return task
    b.replay(loop.body)
    return task.with_body((*access.around(task, loop)[0], with_axes(loop, b.close(), blocks + cells)))
