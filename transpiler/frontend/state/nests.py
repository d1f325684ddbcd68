"""Emitting run-time loops."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from glisk.transpiler import ir
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.state.exits import loop_body
from glisk.transpiler.frontend.state.faults import forbid
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import i32, u1, u32

Bounds = Sequence[tuple[ir.Value, ir.Value]]
# Builds the body of a loop, and gives its indices.
Nest = contextlib.AbstractContextManager[Sequence[ir.Value]]

TOO_MANY_ITERATIONS = f"the loop has more than {i32.max:,} iterations"


@contextlib.contextmanager
def loop_nest(
    names: Sequence[str], bounds: Bounds, parallel: bool, breaks: bool = False, group_size: int | None = None
) -> Iterator[Sequence[ir.Value]]:
    """Build the body of a loop over every combination of i32 indices. With `breaks`, one `Break` ends it all."""
    if parallel:
        with _parallel(names, bounds, group_size) as indices:
            yield indices
    elif len(bounds) == 0 or breaks and len(bounds) > 1:
        with _flattened(names, bounds) as indices:
            yield indices
    else:
        with contextlib.ExitStack() as loops:
            yield [
                loops.enter_context(serial_loop(name, start, stop, ir.integer(1)))
                for name, (start, stop) in zip(names, bounds, strict=True)
            ]


@contextlib.contextmanager
def serial_loop(name: str, start: ir.Value, stop: ir.Value, step: ir.Value) -> Iterator[ir.Value]:
    index, position = ir.Index(start.type, name=name), current().builder.position
    with loop_body(lambda body: ir.For(body, index, start, stop, step, position=position)):
        yield index


@contextlib.contextmanager
def _parallel(names: Sequence[str], bounds: Bounds, group_size: int | None) -> Iterator[Sequence[ir.Value]]:
    tracer = current()
    indices, position = tuple(ir.Index(i32, name=name) for name in names), tracer.builder.position
    starts, stops = tuple(start for start, _ in bounds), tuple(stop for _, stop in bounds)
    tracer.first_private_cell = len(tracer.cells)
    with loop_body(lambda body: ir.Parallel(body, indices, starts, stops, group_size, position=position), True):
        yield indices
    tracer.first_private_cell = 0


def _count(bounds: Bounds) -> tuple[ir.Value, list[ir.Value]]:
    """How many combinations there are, and each axis's extent. Too many are reported, and count as none."""
    b = current().builder
    count: ir.Value = ir.const(u32, 1)
    overflows: ir.Value = ir.const(u1, False)
    extents = []
    for start, stop in bounds:
        extent = b.cast(b.op(ops.SUB, b.op(ops.MAX, stop, start), start), u32)  # Unsigned, any distance fits.
        room = b.op(ops.TRUNC_DIV, i32.max, b.op(ops.MAX, count, 1))
        overflows = b.op(ops.OR, overflows, b.op(ops.GT, extent, room))
        count = b.op(ops.MUL, count, extent)
        extents.append(b.cast(extent, i32))
    for extent in extents:
        overflows = b.op(ops.AND, overflows, b.op(ops.NE, extent, 0))
    forbid(overflows, TOO_MANY_ITERATIONS)
    return b.op(ops.SELECT, overflows, 0, b.cast(count, i32)), extents


@contextlib.contextmanager
def _flattened(names: Sequence[str], bounds: Bounds) -> Iterator[Sequence[ir.Value]]:
    b, (count, extents) = current().builder, _count(bounds)
    with serial_loop("flat", ir.integer(0), count, ir.integer(1)) as rest:
        indices = []
        for name, (start, _), extent in reversed(list(zip(names, bounds, extents, strict=True))):
            indices.append(b.op(ops.ADD, start, b.op(ops.TRUNC_MOD, rest, extent)).label(name))
            rest = b.op(ops.TRUNC_DIV, rest, extent)
        yield indices[::-1]
