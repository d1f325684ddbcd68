"""Give a parallel loop's iterations to threads."""

from __future__ import annotations

from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access, sizes
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Size, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import i32, u32
from glisk.transpiler.schedule.grid import Grid, flatten

# Where the driver limits a thread's loops, striding may use only this much of the allowance.
_TURNS_UNDER_A_LIMIT = 64
# Taichi's default, which programs that use groups without naming a size rely on.
MANAGED_GROUP_SIZE = 128


def make_grid(task: ir.Task, compilation: Compilation) -> ir.Task | Grid | list[ir.Task]:
    """A grid for the scheduling passes; unless the task is serial, or its own code deals in threads."""
    loop = access.parallel_loop(task)
    if loop is None:
        return task
    if not access.manages_threads(loop):
        return flatten(task, compilation.policy.group_size, compilation)
    grid = flatten(task, loop.group_size or MANAGED_GROUP_SIZE, compilation)
    return distribute(grid if grid.exact else _as_virtual_threads(grid, compilation), compilation)


def _as_virtual_threads(grid: Grid, compilation: Compilation) -> Grid:
    """For code that deals in groups, when one real group may have to play several in turn."""
    b = Rewriter(compilation.fast_math)
    b.emit(ir.Barrier())
    b.values = {
        node: grid.index if node.op is ops.THREAD else b.op(ops.FLOOR_DIV, grid.index, grid.group_size)
        for node in ir.walk(grid.body)
        if isinstance(node, ir.Op) and node.op in (ops.THREAD, ops.GROUP)
    }
    b.replay(grid.body)
    return replace(grid, body=b.close())


class _Threader(Rewriter):
    """Replays a loop's body as a whole thread, in which `continue` is the end."""

    depth = 0

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, ir.Continue) and not self.depth:
            self.emit(ir.Exit(position=node.position))
            return None
        self.depth += isinstance(node, ir.Repeat)
        result = super().visit(node)
        self.depth -= isinstance(node, ir.Repeat)
        return result


def has_surplus(count: Value, group_size: int, compilation: Compilation) -> bool:
    """Whether the last group, or the last row of groups, may hold threads with nothing to do."""
    if not isinstance(count, ir.Const):
        return True
    return bool(count.value % group_size or count.value // group_size > compilation.capabilities.max_groups)


def _one_each(grid: Grid, compilation: Compilation) -> tuple[Block, Size]:
    b = _Threader(compilation.fast_math)
    b.splice(grid.before)
    thread = b.values[grid.index] = b.op(ops.THREAD).label(grid.index.name)
    if has_surplus(grid.count, grid.group_size, compilation):
        with b.when(b.op(ops.GE, thread, grid.count)):
            b.emit(ir.Exit())
    b.replay(grid.body)
    return b.close(), sizes.divide_up(grid.size, grid.group_size)


def _fewer_groups(grid: Grid, compilation: Compilation) -> Size:
    needed = sizes.divide_up(grid.size, grid.group_size)
    if grid.most_threads is None or grid.finish:
        return needed
    most: Size = max(1, grid.most_threads // grid.group_size)
    if compilation.capabilities.loop_limit:
        most = sizes.formula("max", sizes.divide_up(needed, _TURNS_UNDER_A_LIMIT), most)
    groups = sizes.formula("min", needed, most)
    if len(grid.loop.indices) == 1:
        return groups
    # A count that overflows in the shader must ask for more groups than can be launched, and so be refused.
    return sizes.formula("+", groups, sizes.formula("*", sizes.formula("//", grid.size, 2**31 // grid.width), 2**31))


def _several_each(grid: Grid, compilation: Compilation) -> tuple[Block, Size]:
    b, groups = Rewriter(compilation.fast_math), _fewer_groups(grid, compilation)
    b.splice(grid.before)
    # The counter overshoots `count` once, which only an unsigned one survives near the top of the range.
    counter = i32 if isinstance(grid.count, ir.Const) and grid.count.value < 1 << 30 else u32
    fixed = isinstance(groups, int) and 0 < groups <= compilation.capabilities.max_groups
    threads = b.op(ops.MUL, ir.const(i32, groups) if fixed else b.op(ops.GROUP_COUNT), grid.group_size)
    start, stop, step = (b.cast(each, counter) for each in (b.op(ops.THREAD), grid.count, threads))
    if compilation.policy.keeps_to_a_stretch:
        # A CPU runs one group at a time, and its cache wants that group's iterations side by side.
        turns = b.op(ops.FLOOR_DIV, b.op(ops.SUB, b.op(ops.ADD, stop, step), 1), step)
        share = b.op(ops.MUL, turns, grid.group_size).label("share")
        first = b.op(ops.MUL, b.cast(b.op(ops.GROUP), counter), share).label("first")
        start = b.op(ops.ADD, first, b.cast(b.op(ops.LANE), counter))
        stop, step = b.op(ops.MIN, b.op(ops.ADD, first, share), stop), ir.const(counter, grid.group_size)
    with b.counting((grid.index.name or "item") if counter is i32 else "turn", start, stop, step) as turn:
        b.values[grid.index] = b.cast(turn, i32).label(grid.index.name)
        b.replay(grid.body)
    b.replay(grid.after)
    return b.close(), groups


def distribute(grid: Grid, compilation: Compilation) -> list[ir.Task]:
    """One iteration a thread where the host knows how many there are; otherwise each thread strides through them."""
    spread = _one_each if grid.exact and not grid.after else _several_each
    body, groups = spread(grid, compilation)
    finish = replace(grid.task, name=f"{grid.task.name}_finish", body=grid.finish, groups=grid.wanted)
    return [grid.as_task(body, groups), *([finish] if grid.finish else [])]
