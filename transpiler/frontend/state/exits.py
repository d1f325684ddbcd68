"""Leaving a stretch of code early, in an IR whose only jumps are `Break` and `Continue`.

Taking an exit sets its flag and breaks out of the loops between. Code that follows without a loop to break
is put in the other branch of the `if` that left, or else under a test of the flag.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelSyntaxError
from glisk.transpiler.frontend.state.context import Escape, RuntimeLoop, Tracer, current
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import Numeric, u1


class Exit(Escape):
    """The end of a function's body, or of a stretch like one."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__(len(tracer.loops))
        self.tracer = tracer
        self.region = tracer.region
        self._cells: list[ir.Place] = []

    @property
    def is_direct(self) -> bool:
        """Whether taking it here would be the only way out, and needs no code."""
        return self.flag is None and self.tracer.region is self.region

    def new_cell(self, element: Numeric, name: str) -> ir.Place:
        """A cell that is zero from the start of the stretch."""
        self._cells.append(self.tracer.new_cell(element, name))
        return self._cells[-1]

    def take(self) -> None:
        builder, loops = self.tracer.builder, self.tracer.loops[self.loop_depth :]
        if any(loop.parallel for loop in loops):
            raise KernelSyntaxError(
                "cannot return from inside a parallel loop\nPut `ti.loop_config(serialize=True)` before the loop."
            )
        self.flag = self.flag or self.new_cell(u1, "done")
        builder.store(self.flag, ir.const(u1, True))
        for loop in loops:
            _add(loop.escapes, self)
        if loops:
            builder.emit(ir.Break(position=builder.position))
        else:
            _add(self.tracer.pending, self)

    @contextlib.contextmanager
    def stretch(self) -> Iterator[None]:
        """Build the code that this exit is the end of."""
        builder = self.tracer.builder
        builder.open()
        yield
        body = builder.close()
        for cell in self._cells:
            builder.store(cell, ir.const(cell.target, 0))
        builder.splice(body)
        if self in self.tracer.pending:
            self.tracer.pending.remove(self)


def _add(exits: list[Escape], *more: Escape) -> None:
    exits.extend(each for each in more if each not in exits)


def _taken(tracer: Tracer, exits: list[Escape]) -> ir.Value:
    flags = [tracer.builder.load(each.flag) for each in exits if each.flag is not None]
    return functools.reduce(functools.partial(tracer.builder.op, ops.OR), flags)


@contextlib.contextmanager
def set_aside(tracer: Tracer) -> Iterator[None]:
    """Build code that is not reached if one of the pending exits was taken."""
    pending, tracer.pending = tracer.pending, []
    yield
    _add(tracer.pending, *pending)


@contextlib.contextmanager
def unless_left(tracer: Tracer) -> Iterator[None]:
    """Build code that runs only if no pending exit was taken."""
    if not tracer.pending:
        yield
        return
    still_here = tracer.builder.op(ops.NOT, _taken(tracer, tracer.pending))
    with set_aside(tracer), tracer.nested() as region, tracer.transparent():
        yield
    tracer.builder.branch(still_here, region.block)


@contextlib.contextmanager
def loop_body(make_loop: Callable[[ir.Block], ir.Node], parallel: bool = False) -> Iterator[RuntimeLoop]:
    """Build a loop's body, emit the loop, and carry on leaving if an exit was taken in it."""
    tracer, loop = current(), RuntimeLoop(parallel)
    tracer.loops.append(loop)
    with tracer.nested() as region:
        yield loop
    tracer.loops.pop()
    tracer.builder.emit(make_loop(region.block))
    further = [each for each in loop.escapes if each.loop_depth < len(tracer.loops)]
    if further:
        tracer.builder.branch(_taken(tracer, further), (ir.Break(position=tracer.builder.position),))
    _add(tracer.pending, *(each for each in loop.escapes if each not in further))
