"""Emitting run-time loops."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence

from glisk.transpiler import ir
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.state.exits import loop_body
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import i32

Bounds = Sequence[tuple[ir.Value, ir.Value]]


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


@contextlib.contextmanager
def _flattened(names: Sequence[str], bounds: Bounds) -> Iterator[Sequence[ir.Value]]:
    b = current().builder
    extents = [b.op(ops.MAX, b.op(ops.SUB, stop, start), 0) for start, stop in bounds]
    one: ir.Value = ir.integer(1)
    with serial_loop(
        "flat", ir.integer(0), functools.reduce(functools.partial(b.op, ops.MUL), extents, one), one
    ) as rest:
        indices = []
        for name, (start, _), extent in reversed(list(zip(names, bounds, extents, strict=True))):
            indices.append(b.op(ops.ADD, start, b.op(ops.TRUNC_MOD, rest, extent)).label(name))
            rest = b.op(ops.TRUNC_DIV, rest, extent)
        yield indices[::-1]
