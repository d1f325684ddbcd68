"""Sums for a GPU: a group of threads shares each span, and passes it through shared memory a tile at a time.

One task sums up every span and the next uses those results, so no group ever waits for another.
"""

from typing import Any

from glisk import _core as ti
from glisk.algorithms._arrays import DIGITS, MAX_SPANS, add, index, length, neutral, spans, tiles

GROUP = DIGITS  # so that each thread of the sort can look after one digit
ROW = 16  # the square root of GROUP
RUN = 11  # elements that a thread scans in a row; odd, so that threads use different banks of shared memory
TILE = GROUP * RUN


def below(limit: Any, number: Any) -> Any:
    """`number`, or the last below `limit` if it is out of range. This costs less than the check that it saves."""
    return ti.cast(ti.min(ti.cast(number, ti.u32), ti.cast(ti.max(limit - 1, 0), ti.u32)), ti.i32)


def at(array: Any, position: Any) -> Any:
    return index(array, below(length(array), position))


def fetch(array: Any, positions: list[Any]) -> list[Any]:
    """The elements at `positions`, with the last one standing in for any past the end.

    With no branch between the loads, the thread waits for memory once, not once for each.
    """
    return [_element(array, position) for position in positions]


@ti.func
def _element(array: ti.Template, position: int) -> Any:
    element = array[at(array, position)]  # named, so that it is not loaded under a later condition
    return element


def stripes(first: Any, number: int, gap: int = GROUP) -> list[Any]:
    return [first + k * gap for k in range(number)]


def scan_room(kind: Any) -> Any:
    """Shared memory for `scan_group`: rows of a value from each thread, with one more for the row's total."""
    return ti.simt.block.SharedArray((ROW * (ROW + 1),), kind)


@ti.func
def scan_group(value: Any, lane: int, combine: ti.Template, identity: Any, room: ti.Template) -> Any:
    """`value` folded over the threads before this one, and over the whole group. Every thread must call it."""
    room[lane + lane // ROW] = value
    ti.simt.block.sync()
    if lane < ROW:
        running, first = identity, lane * (ROW + 1)
        for k in range(ROW):
            room[first + k], running = running, combine(running, room[first + k])
        room[first + ROW] = running
    ti.simt.block.sync()
    prefix, total = identity, identity
    for row in range(ROW):
        prefix = ti.select(row == lane // ROW, total, prefix)
        total = combine(total, room[row * (ROW + 1) + ROW])
    return combine(prefix, room[lane + lane // ROW]), total


@ti.func
def fold_spans(source: ti.Template, count: int, partials: ti.Template, combine: ti.Template, kind: ti.Template) -> None:
    ti.loop_config(block_dim=GROUP)
    for thread in range(spans(count, TILE) * GROUP):
        group, lane = thread // GROUP, thread % GROUP
        identity = neutral(source, partials, combine)
        folded = identity
        for tile in range(*tiles(group, count, TILE)):
            first = tile * TILE
            for k, value in ti.static(enumerate(fetch(source, stripes(first + lane, RUN)))):
                folded = combine(folded, ti.select(k * GROUP + lane < count - first, value, identity))
        _, total = scan_group(folded, lane, combine, identity, scan_room(kind))
        if lane == 0:
            partials[group] = total


@ti.func
def scan(source: ti.Template, target: ti.Template, count: int, partials: ti.Template, exclusive: ti.Template) -> None:
    """Write the prefix sums of `source` to `target`, which may be the same array."""
    kind = ti.static(partials.dtype)
    fold_spans(source, count, partials, add, kind)
    ti.loop_config(block_dim=GROUP)
    for thread in range(spans(count, TILE) * GROUP):
        group, lane = thread // GROUP, thread % GROUP
        staged = ti.simt.block.SharedArray((TILE,), kind)
        zero = ti.cast(0, kind)
        earlier, others = zero, stripes(lane, MAX_SPANS // GROUP)
        for other, value in ti.static(zip(others, fetch(partials, others), strict=True)):
            earlier += ti.select(other < group, value, zero)
        _, carry = scan_group(earlier, lane, add, zero, scan_room(kind))
        for tile in range(*tiles(group, count, TILE)):
            # Neighbouring threads read and write neighbouring elements, but each sums a run of its own.
            first = tile * TILE
            for k, value in ti.static(enumerate(fetch(source, stripes(first + lane, RUN)))):
                staged[k * GROUP + lane] = value  # those past the end only spoil sums that are not kept
            ti.simt.block.sync()
            own = zero
            for k in range(RUN):
                own += staged[lane * RUN + k]
            running, total = scan_group(own, lane, add, zero, scan_room(kind))
            for k in range(RUN):
                following = running + staged[lane * RUN + k]
                staged[lane * RUN + k] = carry + (running if ti.static(exclusive) else following)
                running = following
            carry += total
            ti.simt.block.sync()
            for k in ti.static(range(RUN)):
                i = k * GROUP + lane
                if i < count - first:
                    target[at(target, first + i)] = ti.cast(staged[i], target.dtype)
