"""A parallel loop on its way to threads: its iterations, numbered from 0."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access, sizes
from glisk.transpiler.analysis.ranges import Ranges, extents_in
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.errors import CompilationError, KernelRuntimeError
from glisk.transpiler.ir import Block, Size, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import f32, i32, u32

_LIMIT = f"the limit is {i32.max:,}; move some to an inner loop"


@dataclass(frozen=True)
class Grid:
    """A parallel task being scheduled: one loop over `range(count)`, and what each thread runs round it."""

    task: ir.Task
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
    # Whether a pass has given threads or groups other iterations, which only one may.
    reshaped: bool = False
    # Of two versions of a task, 1 for the launches that are to run this one, and 0 for the rest.
    wanted: Size = 1

    @property
    def code(self) -> Block:
        """All of it, for the verifier."""
        loop = ir.For(self.body, self.index, ir.integer(0), self.count, ir.integer(1))
        return (*self.before, loop, *self.after)

    def as_task(self, body: Block, groups: Size) -> ir.Task:
        return replace(self.task, body=body, group_size=self.group_size, groups=sizes.formula("*", groups, self.wanted))

    def reshaped_to(self, body: Block, group_size: int, compilation: Compilation) -> Grid:
        """The grid of another loop, at the end of `body`, that does the same work."""
        grid = flatten(self.task.with_body(body), group_size, compilation)
        return replace(grid, reshaped=True, wanted=self.wanted)


def _extents(b: Builder, loop: ir.Parallel) -> list[Value]:
    extents = []
    for start, stop in zip(loop.starts, loop.stops, strict=True):
        is_shape = start is ir.integer(0) and isinstance(stop, ir.Param) and stop in _array_extents(loop)
        extents.append(stop if is_shape else b.op(ops.SUB, b.op(ops.MAX, stop, start), start))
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


def _guess_size(loop: ir.Parallel, compilation: Compilation) -> Size:
    """For bounds that come from memory: the extents of the arrays that the loop's indices go into."""
    limits: dict[Value, Size | None] = {}
    for node in ir.walk(loop.body):
        if isinstance(node, ir.Access) and isinstance(node.place.root, ir.Array) and not node.place.root.grows:
            for index, extent in zip(node.place.indices, node.place.root.extents, strict=True):
                limits.setdefault(index, sizes.host_size(extent))
    total: Size = 1
    for index in loop.indices:
        total = sizes.formula("*", total, limits.get(index) or max(compilation.capabilities.resident_threads, 1 << 16))
    return sizes.formula("min", sizes.formula("max", total, 1), 1 << 21)


def _may_overflow(task: ir.Task, loop: ir.Parallel) -> bool:
    ranges = Ranges(extents_in(task.body))
    axes = zip(map(ranges.interval, loop.starts), map(ranges.interval, loop.stops), strict=True)
    return math.prod(max(stop[1] - start[0], 1) for start, stop in axes) > i32.max


def _checked_count(b: Builder, extents: list[Value], count: Value) -> Value:
    """For bounds that the host cannot see: raise, and run nothing, if the count has wrapped round."""
    # As floats, the product cannot wrap, and is near enough to tell whether the integer one did.
    estimate: Value = ir.const(f32, 1)
    for extent in extents:
        estimate = b.op(ops.MUL, estimate, b.cast(b.cast(extent, u32), f32))
    fits = b.op(ops.AND, b.op(ops.LT, estimate, 3e9), b.op(ops.GE, count, 0)).label("fits")
    message = f"this parallel loop has too many iterations: {_LIMIT}"
    b.emit(ir.Report((message,), (), KernelRuntimeError, fits, position=b.position))
    return b.zero_unless(fits, count)


def flatten(task: ir.Task, group_size: int, compilation: Compilation) -> Grid:
    """Number the loop's iterations from 0, the last index varying fastest."""
    loop = access.parallel_loop(task)
    assert loop is not None
    size = sizes.iterations(loop)
    if isinstance(size, int) and size > i32.max:
        message = f"this parallel loop has {size:,} iterations, and {_LIMIT}"
        raise CompilationError(message, task.position)
    b = Rewriter(compilation.fast_math)
    b.position = loop.position
    b.splice(access.around(task, loop)[0])
    extents = _extents(b, loop)
    count: Value = ir.integer(1)
    for extent in extents:
        count = b.op(ops.MUL, count, extent)
    if size is None and _may_overflow(task, loop):
        count = _checked_count(b, extents, count)
    plain = len(loop.indices) == 1 and loop.starts[0] is ir.integer(0)
    flat = loop.indices[0] if plain else ir.Index(i32, name="item")
    b.open()
    if not plain:
        for index, start, coordinate in zip(loop.indices, loop.starts, unravel(b, flat, extents), strict=True):
            b.values[index] = b.op(ops.ADD, coordinate, start).label(index.name)
    b.replay(loop.body)
    body = b.close()
    guess = _guess_size(loop, compilation) if size is None else size
    return Grid(task, loop, b.each(loop.indices), b.close(), flat, count, body, guess, size is not None, group_size)
