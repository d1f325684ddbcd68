"""Run a parallel loop in one thread, in order."""

from __future__ import annotations

from contextlib import ExitStack

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.trips import fewest_iterations, most_iterations
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.lower.roll import is_rolled_product, rolled
from glisk.transpiler.optimise.demote import without_atomics
from glisk.transpiler.schedule.grid import Grid
from glisk.transpiler.schedule.threads import MANAGED_GROUP_SIZE


def serialise(task: ir.Task, compilation: Compilation) -> ir.Task:
    """When the program asks for it, or when the driver would cut every thread short: one thread can be resumed.

    Threads that share memory or wait for one another have no serial reading, so they stay as they are.
    """
    loop = access.parallel_loop(task)
    if loop is None:  # It needs no atomics, and the device may lack those for 64 bits.
        wide = {root for root in access.effects(task.body).writes if root.element.scalar.bits == 64}
        return task.with_body(without_atomics(task.body, wide, compilation))
    if not (compilation.options.serial or _outruns_the_driver(loop, compilation)):
        return task
    inside = access.summary(loop)
    if inside.has_barrier or any(isinstance(root, ir.Shared) for root in inside.roots):
        return task
    return _in_one_thread(task, loop, compilation)


def serialise_wide_atomics(grid: Grid, compilation: Compilation) -> Grid | ir.Task:
    """For a loop that needs atomics which the device lacks."""
    if compilation.capabilities.int64_atomics or not compilation.policy.may_run_serially:
        return grid
    if not any(isinstance(node, ir.Atomic) and node.type.scalar.bits == 64 for node in ir.walk(grid.body)):
        return grid
    return _in_one_thread(grid.task, grid.loop, compilation)


def _outruns_the_driver(loop: ir.Parallel, compilation: Compilation) -> bool:
    """Whether a thread is sure to pass the driver's limit, or may do so because Glisk made loops of its products."""
    limit = compilation.capabilities.loop_limit
    if not limit or not access.effects(loop.body).has_loop and not _has_rolled_product(loop, compilation):
        return False
    body = rolled(loop.body, compilation)
    return (most_iterations(body) if _has_rolled_product(loop, compilation) else fewest_iterations(body)) >= limit


def _has_rolled_product(loop: ir.Parallel, compilation: Compilation) -> bool:
    return any(is_rolled_product(node, compilation) for node in ir.walk(loop.body))


class _Player(Rewriter):
    """Replays a loop's body for one thread that plays every thread in turn."""

    thread: Value
    group_size: int

    def visit(self, node: ir.Node) -> Value | None:
        match node:
            case ir.Op(ops.THREAD):
                return self.thread
            case ir.Op(ops.LANE | ops.GROUP as op):
                return self.op(ops.MOD if op is ops.LANE else ops.FLOOR_DIV, self.thread, self.group_size)
        return super().visit(node)


def _in_one_thread(task: ir.Task, loop: ir.Parallel, compilation: Compilation) -> ir.Task:
    b = _Player(compilation.fast_math)
    b.position, b.group_size = loop.position, loop.group_size or MANAGED_GROUP_SIZE
    b.splice(access.around(task, loop)[0])
    played = b.variable("played", ir.integer(0))
    with ExitStack() as loops:
        for index, start, stop in zip(loop.indices, loop.starts, loop.stops, strict=True):
            b.values[index] = loops.enter_context(b.counting(index.name or "item", start, stop))
        if not loop.indices:
            loops.enter_context(b.counting("once", 0, 1))  # for `continue` to act on
        b.thread = b.load(played)
        b.store(played, b.op(ops.ADD, b.thread, 1))
        b.replay(loop.body)
    body = b.close()
    return task.with_body(without_atomics(body, access.effects(body).writes, compilation))
