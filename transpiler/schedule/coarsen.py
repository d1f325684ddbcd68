"""Give each thread of a short loop several iterations."""

from __future__ import annotations

from glisk.transpiler import ir
from glisk.transpiler.analysis import access, sizes
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Const, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import i32, u1
from glisk.transpiler.optimise.simplify import simplify
from glisk.transpiler.schedule.grid import Grid, with_axes

_ROWS_PER_THREAD = 4


def _is_light(loop: ir.Parallel, compilation: Compilation) -> bool:
    """Whether a thread for each iteration would be over before its start-up had paid off."""
    nodes, size, policy = list(ir.walk(loop.body)), sizes.iterations(loop), compilation.policy
    if isinstance(size, int) and size < _ROWS_PER_THREAD * compilation.capabilities.resident_threads:
        return False
    if len(nodes) > policy.longest_coarsened or any(isinstance(node, ir.Atomic | ir.Repeat) for node in nodes):
        return False
    loads = (node for node in nodes if isinstance(node, ir.Load) and isinstance(node.place.root, ir.Array))
    few = policy.few_loaded_scalars_on_a_grid if len(loop.indices) > 1 else policy.few_loaded_scalars
    return bool(loop.indices) and sum(load.type.size for load in loads) <= few


def coarsen(grid: Grid, compilation: Compilation) -> Grid:
    """Give each thread of a short loop several rows: fewer groups start, and more loads are in flight."""
    task, loop, group_size = grid.task, grid.loop, compilation.policy.coarse_group_size
    if grid.reshaped or not _is_light(loop, compilation):
        return grid
    b = Rewriter(compilation.fast_math)
    b.splice(access.around(task, loop)[0])
    # A loop with one index is cut into rows of its own.
    axis, pitch = (-2, 1) if len(loop.indices) > 1 else (-1, group_size)
    row, start, stop = loop.indices[axis], loop.starts[axis], loop.stops[axis]
    extent, span = b.op(ops.SUB, stop, start), _ROWS_PER_THREAD * pitch
    band = ir.Index(i32, name="band")
    bands = band, ir.integer(0), b.op(ops.ADD, b.op(ops.FLOOR_DIV, b.op(ops.SUB, extent, 1), span), 1)
    b.open()
    first = b.op(ops.ADD, b.op(ops.MUL, band, span), start)
    columns = loop.indices[-1], loop.starts[-1], loop.stops[-1]
    if pitch > 1:
        columns = ir.Index(i32), ir.integer(0), ir.integer(pitch)
        first = b.op(ops.ADD, first, columns[0])
    left = b.op(ops.SUB, stop, first.label(row.name)).label("left")
    # The last band may be short, and `continue` needs a real loop to act on.
    rolled = b.op(ops.LE, left, span - pitch)
    if access.effects(loop.body).jumps or (isinstance(extent, Const) and extent.value % span == 0):
        rolled = ir.const(u1, bool(access.effects(loop.body).jumps))
    b.copying = True
    with b.when(rolled):
        with b.counting("step", 0, b.op(ops.MIN, left, span), pitch) as step:
            b.values[row] = b.op(ops.ADD, first, step)
            b.replay(loop.body)
        b.emit(ir.Continue())
    for step_size in range(0, span, pitch):
        b.values[row] = b.op(ops.ADD, first, step_size)
        b.replay(loop.body)
    b.emit(with_axes(loop, b.close(), [bands, columns]))
    return grid.reshaped_to(simplify(task.with_body(b.close()), compilation).body, group_size, compilation)
