"""Visiting a serial loop's trips backwards, with no record of them.

Where a trip needs variables that earlier ones have changed, it is reached again from the nearest of a few saved
states. Those are one trip apart while there is room, and otherwise halve the distance, so any count fits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from glisk.transpiler import ir
from glisk.transpiler.ir import Block, Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.types import i32, tensor

# Halving 2**31 trips takes one less than this.
_DEPTH = 32


def counted_trips(b: Builder, start: Value, stop: Value, step: Value) -> Value | None:
    """How often a `For` runs if it does not break, where that is simple."""
    if start.type is not i32 or not isinstance(step, ir.Const):
        return None
    low, high, stride = (start, stop, step.value) if step.value > 0 else (stop, start, -step.value)
    return b.op(ops.FLOOR_DIV, b.op(ops.ADD, b.op(ops.SUB, high, low), stride - 1), stride)


def backwards(b: Builder, trips: Value, trip: Place, body: Block) -> None:
    """Run `body` with `trip` counting down to zero."""
    last = b.op(ops.SUB, trips, 1)
    with b.counting("back", 0, trips) as back:
        b.store(trip, b.op(ops.SUB, last, back))
        b.splice(body)


def backwards_from_saved_states(
    b: Builder, trips: Value, trip: Place, body: Block, state: Sequence[Place], advance: Callable[[Value], None]
) -> None:
    """Likewise, with `state` as each trip found it. It is as the first did now, and `advance` emits one trip."""
    depth = min(max(trips.value, 2), _DEPTH) if isinstance(trips, ir.Const) else _DEPTH
    b.store(trip, ir.integer(0))
    stacks = {cell: _stack(b, cell, depth) for cell in (trip, *state)}
    top, end = b.variable("top", ir.integer(0)), b.variable("end", trips)
    _push(b, stacks, ir.integer(0))
    b.open()
    b.branch(b.op(ops.LE, b.load(end), 0), (ir.Break(),))
    for cell, stack in stacks.items():
        b.store(cell, b.make(cell.target.shape, [b.load(each) for each in _level(stack, b.load(top))]))

    b.open()
    first, level = b.load(trip), b.load(top)
    left = b.op(ops.SUB, b.load(end), first).label("left")
    b.branch(b.op(ops.LE, left, 1), (ir.Break(),))
    has_room = b.op(ops.LE, left, b.op(ops.SUB, depth, level))
    reached = b.op(ops.ADD, first, b.op(ops.SELECT, has_room, 1, b.op(ops.SHR, left, 1))).label("reached")
    with b.counting("again", first, reached) as again:
        advance(again)
    b.store(trip, reached)
    b.store(top, b.op(ops.ADD, level, 1))
    _push(b, stacks, b.load(top))
    b.emit(ir.While(b.close(), position=b.position))

    b.splice(body)
    for counter in (top, end):
        b.store(counter, b.op(ops.SUB, b.load(counter), 1))
    b.emit(ir.While(b.close(), position=b.position))


def _stack(b: Builder, cell: Place, depth: int) -> Place:
    element = cell.target
    shape = (depth, element.size) if element.shape else (depth,)
    return b.variable(f"saved_{cell.root.name}", ir.const(tensor(element.scalar, shape), 0))


def _level(stack: Place, level: Value) -> list[Place]:
    _, *size = stack.target.shape
    paths = [(level, ir.integer(number)) for number in range(size[0])] if size else [(level,)]
    return [stack._replace(path=path) for path in paths]


def _push(b: Builder, stacks: dict[Place, Place], level: Value) -> None:
    for cell, stack in stacks.items():
        for place, part in zip(_level(stack, level), b.components(b.load(cell)), strict=True):
            b.store(place, part)
