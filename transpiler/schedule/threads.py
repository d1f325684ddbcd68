"""Give a parallel loop's iterations to threads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access, sizes
from glisk.transpiler.errors import CompilationError
from glisk.transpiler.ir import Block, Size, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import i32, u32
from glisk.transpiler.options import Options
from glisk.transpiler.target import Capabilities

# Where the driver limits a thread's loops, striding may use only this much of the allowance.
_TURNS_UNDER_A_LIMIT = 64


@dataclass(frozen=True)
class Grid:
    """A parallel task being scheduled: one loop over `range(count)`, and what each thread runs round it."""

    # The loop as it was, and what its indices have become in `body`.
    loop: ir.Parallel
    coordinates: tuple[Value, ...]
    before: Block
    index: ir.Index
    count: Value
    body: Block
    # `count` for the host or, unless `exact`, a guess at it.
    size: Size
    exact: bool
    group_size: int
    after: Block = ()
    # A serial task to run afterwards, which counts on there having been exactly `size` threads.
    finish: Block = ()
    # Launch only about this many threads, each taking several iterations.
    most_threads: int | None = None
    # How many of the user's iterations each of these is.
    width: int = 1
    # Whether lanes trade the values that they scatter.
    transposed: bool = False


def _extents(b: Builder, loop: ir.Parallel) -> list[Value]:
    extents = []
    for start, stop in zip(loop.starts, loop.stops, strict=True):
        extent = b.op(ops.SUB, stop, start)
        is_shape = isinstance(extent, ir.Param) and extent in _array_extents(loop)
        extents.append(extent if is_shape else b.op(ops.MAX, extent, 0))
    return extents


def _array_extents(loop: ir.Parallel) -> set[Value]:
    roots = access.summary(loop).roots
    return {extent for root in roots if isinstance(root, ir.Array) for extent in root.extents}


def unravel(b: Builder, flat: Value, extents: list[Value]) -> list[Value]:
    """The row-major coordinates of a non-negative `flat`."""
    coordinates = []
    for extent in reversed(extents[1:]):
        power_of_two = isinstance(extent, ir.Const) and extent.value.bit_count() == 1
        coordinates.append(b.op(ops.MOD if power_of_two else ops.TRUNC_MOD, flat, extent))
        flat = b.op(ops.FLOOR_DIV if power_of_two else ops.TRUNC_DIV, flat, extent)
    return [flat, *reversed(coordinates)][: len(extents)]


def with_axes(loop: ir.Parallel, body: ir.Block, axes: Sequence[tuple[ir.Index, Value, Value]]) -> ir.Parallel:
    """The loop with these in place of its last two axes, or of its only one."""
    indices, starts, stops = zip(*axes, strict=True)
    return replace(
        loop,
        body=body,
        indices=loop.indices[:-2] + indices,
        starts=loop.starts[:-2] + starts,
        stops=loop.stops[:-2] + stops,
    )


def _guess_size(loop: ir.Parallel, capabilities: Capabilities) -> Size:
    """For bounds that come from memory: the extents of the arrays that the loop's indices go into."""
    limits: dict[Value, Size | None] = {}
    for node in ir.walk(loop.body):
        if isinstance(node, ir.Access) and isinstance(node.place.root, ir.Array):
            for index, extent in zip(node.place.indices, node.place.root.extents, strict=True):
                limits.setdefault(index, sizes.host_size(extent))
    total: Size = 1
    for index in loop.indices:
        total = sizes.formula("*", total, limits.get(index) or max(capabilities.resident_threads, 1 << 16))
    return sizes.formula("min", sizes.formula("max", total, 1), 1 << 21)


def flatten(task: ir.Task, loop: ir.Parallel, group_size: int, options: Options, capabilities: Capabilities) -> Grid:
    """Number the loop's iterations from 0, the last index varying fastest."""
    size = sizes.iterations(loop)
    if isinstance(size, int) and size > i32.max:
        message = (
            f"this parallel loop has {size:,} iterations, and the limit is {i32.max:,}; move some to an inner loop"
        )
        raise CompilationError(message, task.position)
    b = Rewriter(options.fast_math)
    b.position = loop.position
    b.splice(access.around(task, loop)[0])
    extents = _extents(b, loop)
    count: Value = ir.integer(1)
    for extent in extents:
        count = b.op(ops.MUL, count, extent)
    plain = len(loop.indices) == 1 and loop.starts[0] is ir.integer(0)
    flat = loop.indices[0] if plain else ir.Index(i32, name="item")
    b.open()
    if not plain:
        for index, start, coordinate in zip(loop.indices, loop.starts, unravel(b, flat, extents), strict=True):
            b.values[index] = b.op(ops.ADD, coordinate, start).label(index.name)
    b.replay(loop.body)
    body = b.close()
    guess = _guess_size(loop, capabilities) if size is None else size
    return Grid(loop, b.each(loop.indices), b.close(), flat, count, body, guess, size is not None, group_size)


def as_virtual_threads(grid: Grid, options: Options) -> Grid:
    """For code that deals in groups, when one real group may have to play several in turn."""
    b = Rewriter(options.fast_math)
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


def has_surplus(count: Value, group_size: int, capabilities: Capabilities) -> bool:
    """Whether the last group, or the last row of groups, may hold threads with nothing to do."""
    if not isinstance(count, ir.Const):
        return True
    return bool(count.value % group_size or count.value // group_size > capabilities.max_groups)


def _one_each(grid: Grid, options: Options, capabilities: Capabilities) -> tuple[Block, Size]:
    b = _Threader(options.fast_math)
    b.splice(grid.before)
    thread = b.values[grid.index] = b.op(ops.THREAD).label(grid.index.name)
    if has_surplus(grid.count, grid.group_size, capabilities):
        with b.when(b.op(ops.GE, thread, grid.count)):
            b.emit(ir.Exit())
    b.replay(grid.body)
    return b.close(), sizes.divide_up(grid.size, grid.group_size)


def _fewer_groups(grid: Grid, capabilities: Capabilities) -> Size:
    needed = sizes.divide_up(grid.size, grid.group_size)
    if grid.most_threads is None or grid.finish:
        return needed
    most: Size = max(1, grid.most_threads // grid.group_size)
    if capabilities.loop_limit:
        most = sizes.formula("max", sizes.divide_up(needed, _TURNS_UNDER_A_LIMIT), most)
    groups = sizes.formula("min", needed, most)
    if len(grid.loop.indices) == 1:
        return groups
    # A count that overflows in the shader must ask for more groups than can be launched, and so be refused.
    return sizes.formula("+", groups, sizes.formula("*", sizes.formula("//", grid.size, 2**31 // grid.width), 2**31))


def _several_each(grid: Grid, options: Options, capabilities: Capabilities) -> tuple[Block, Size]:
    b, groups = Rewriter(options.fast_math), _fewer_groups(grid, capabilities)
    b.splice(grid.before)
    # The counter overshoots `count` once, which only an unsigned one survives near the top of the range.
    counter = i32 if isinstance(grid.count, ir.Const) and grid.count.value < 1 << 30 else u32
    fixed = isinstance(groups, int) and 0 < groups <= capabilities.max_groups
    threads = b.op(ops.MUL, ir.const(i32, groups) if fixed else b.op(ops.GROUP_COUNT), grid.group_size)
    start, stop, step = (b.cast(each, counter) for each in (b.op(ops.THREAD), grid.count, threads))
    if capabilities.software:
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


def distribute(task: ir.Task, grid: Grid, options: Options, capabilities: Capabilities) -> list[ir.Task]:
    """One iteration a thread where the host knows how many there are; otherwise each thread strides through them."""
    spread = _one_each if grid.exact and not grid.after else _several_each
    body, groups = spread(grid, options, capabilities)
    finish = [replace(task, name=f"{task.name}_finish", body=grid.finish)] if grid.finish else []
    return [replace(task, body=body, group_size=grid.group_size, groups=groups), *finish]
