"""Choose which threads run together: those that read the same cells of a grid, or few at a time if all are few."""

from __future__ import annotations

import math
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access, sizes
from glisk.transpiler.analysis.speculation import trips
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Const, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import i32
from glisk.transpiler.schedule.grid import Grid, with_axes

# A block may overhang the grid by this share of the work.
_OVERHANG = 0.1


def shape_groups(grid: Grid, compilation: Compilation) -> Grid:
    if not grid.reshaped and _is_few_and_long(grid, compilation):
        return replace(grid, group_size=compilation.policy.small_group_size)
    return _in_blocks(grid, compilation)


def _is_few_and_long(grid: Grid, compilation: Compilation) -> bool:
    """Whether whole groups would leave most of the device idle for long. With atomics, groups have other work."""
    policy, nodes = compilation.policy, list(ir.walk(grid.loop.body))
    is_few = sizes.most(grid.size) * policy.small_group_size < compilation.capabilities.resident_threads
    is_long = any(isinstance(node, ir.For) and (trips(node) or 0) >= policy.fewest_swept_trips for node in nodes)
    return is_few and is_long and not any(isinstance(node, ir.Atomic) for node in nodes)


def _in_blocks(grid: Grid, compilation: Compilation) -> Grid:
    """Walk the last two axes in blocks, instead of row by row."""
    loop, block = grid.loop, compilation.policy.block
    bounds = [each.value for each in loop.starts[-2:] + loop.stops[-2:] if isinstance(each, Const)]
    if grid.reshaped or len(bounds) < 4 or not access.effects(loop.body).has_loop:
        return grid
    b = Rewriter(compilation.fast_math)
    b.open()
    blocks, cells, covered = [], [], 1.0
    for index, start, stop, length in zip(loop.indices[-2:], bounds[:2], bounds[2:], block, strict=True):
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
        return grid
    b.replay(loop.body)
    body = (*access.around(grid.task, loop)[0], with_axes(loop, b.close(), blocks + cells))
    # A group keeps its place on the device until its slowest thread is done, which tells if others are waiting.
    is_crowded = isinstance(grid.size, int) and grid.size > 2 * compilation.capabilities.resident_threads
    return grid.reshaped_to(body, math.prod(block) if is_crowded else grid.group_size, compilation)
