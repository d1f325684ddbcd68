"""Reshape loops over grids, so that threads which read the same cells run together."""

from __future__ import annotations

from dataclasses import replace

from glisk.transpiler import ir, ops
from glisk.transpiler.capabilities import Capabilities
from glisk.transpiler.ir import Const, Value
from glisk.transpiler.options import Options
from glisk.transpiler.passes import access, sizes
from glisk.transpiler.passes.simplify import simplify
from glisk.transpiler.rewrite import Rewriter
from glisk.transpiler.types import i32

_ROWS_PER_THREAD = 4
_LONGEST_COARSENED = 120
# Rows by columns: loops of uneven length want the cells of a warp close together.
_BLOCK = (16, 8)
# A block may overhang the grid by this share of the work.
_OVERHANG = 0.1


def coarsen(task: ir.Task, loop: ir.Parallel, options: Options, capabilities: Capabilities) -> ir.Task:
    """Give each thread of a short loop several rows: fewer groups start, and more loads are in flight."""
    inside, size = access.effects(loop.body), sizes.iterations(loop)
    if any(isinstance(node, ir.Atomic) for node in ir.walk(loop.body)):
        return task
    if len(loop.indices) < 2 or inside.has_loop or inside.jumps:
        return task
    if isinstance(size, int) and size < _ROWS_PER_THREAD * capabilities.resident_threads:
        return task
    if sum(1 for _ in ir.walk(loop.body)) > _LONGEST_COARSENED:
        return task
    b = Rewriter(options.fast_math)
    b.splice(access.around(task, loop)[0])
    row, start, stop = loop.indices[-2], loop.starts[-2], loop.stops[-2]
    rows = b.op(ops.SUB, stop, start)
    bands = b.op(ops.FLOOR_DIV, b.op(ops.ADD, rows, _ROWS_PER_THREAD - 1), _ROWS_PER_THREAD)
    band = ir.Index(i32, name="band")
    b.open()
    first = b.op(ops.ADD, b.op(ops.MUL, band, _ROWS_PER_THREAD), start).label(row.name)
    b.copying = True
    if not (isinstance(rows, Const) and rows.value % _ROWS_PER_THREAD == 0):
        with b.when(b.op(ops.LT, b.op(ops.SUB, stop, first), _ROWS_PER_THREAD)):
            with b.counting("row", first, stop) as b.values[row]:
                b.replay(loop.body)
            b.emit(ir.Continue())
    for number in range(_ROWS_PER_THREAD):
        b.values[row] = b.op(ops.ADD, first, number)
        b.replay(loop.body)
    columns = loop.indices[-1], loop.starts[-1], loop.stops[-1]
    b.emit(_with_axes(loop, b.close(), [(band, ir.integer(0), bands), columns]))
    return task.with_body(simplify(b.close(), options, lambda _: None))


def _with_axes(loop: ir.Parallel, body: ir.Block, axes: list[tuple[ir.Index, Value, Value]]) -> ir.Parallel:
    """The loop with these in place of its last two axes."""
    indices, starts, stops = zip(*axes, strict=True)
    return replace(
        loop,
        body=body,
        indices=loop.indices[:-2] + indices,
        starts=loop.starts[:-2] + starts,
        stops=loop.stops[:-2] + stops,
    )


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
    return task.with_body((*access.around(task, loop)[0], _with_axes(loop, b.close(), blocks + cells)))
