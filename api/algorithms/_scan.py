"""Reductions and prefix sums.

An array is cut into at most MAX_GROUPS spans, one for each group of threads. One task folds every span, and the
next uses those results, so no group ever waits for another and the order of additions is always the same.
"""

from typing import Any, Literal

import glisk as ti
from glisk.algorithms._arrays import index, length, require_array, scratch, widened
from glisk.transpiler.errors import KernelRuntimeTypeError

GROUP = 256
MAX_GROUPS = 1024  # about as many as a large GPU runs at once
ROW = 16  # the square root of GROUP
RUN = 11  # elements that a thread scans in a row; odd, so that threads use different banks of shared memory
TILE = GROUP * RUN


def reduce(array: Any, op: Literal["sum", "min", "max"] = "sum") -> Any:
    """The sum, minimum or maximum of an array's elements; of each component if they are vectors or matrices."""
    require_array("array", array)
    if op not in _COMBINERS:
        raise ValueError(f"`op` is 'sum', 'min' or 'max', not {op!r}")
    if op != "sum" and length(array) == 0:
        raise ValueError(f"an empty array has no {op}")
    partials = _partials(array)
    _reduce(array, partials, _COMBINERS[op])
    return partials[0] * 1  # a copy, not a view of the working space


def prefix_sum(array: Any, *, exclusive: bool = False) -> None:
    """Replace each element with the sum of those up to it, which leaves the element itself out if `exclusive`."""
    require_array("array", array, one_axis=True, scalars=True)
    _prefix_sum(array, array.shape[0], _partials(array), bool(exclusive))


class PrefixSumExecutor:
    """Runs an inclusive prefix sum over the first `length` elements of an array, in place."""

    def __init__(self, length: int) -> None:
        self.length = length

    def run(self, input_arr: Any) -> None:
        require_array("input_arr", input_arr, one_axis=True, scalars=True)
        if not 0 <= self.length <= input_arr.shape[0]:
            raise KernelRuntimeTypeError(f"cannot sum {self.length} elements of an array of {input_arr.shape[0]}")
        _prefix_sum(input_arr, self.length, _partials(input_arr), False)


def _partials(array: Any) -> Any:
    return scratch(array, "partials", MAX_GROUPS, widened(array.dtype), array.element_shape)


def add(a: Any, b: Any) -> Any:
    return a + b


_COMBINERS = {"sum": add, "min": ti.min, "max": ti.max}


def split(count: Any, tile: int) -> tuple[Any, Any]:
    """How many groups share `count` elements, and how many elements each takes: a whole number of tiles."""
    span = (ti.max(count - 1, 0) // (tile * MAX_GROUPS) + 1) * tile
    return ti.max(count - 1, 0) // span + 1, span


@ti.func
def scan_group(value: Any, lane: int, combine: ti.Template, identity: Any, kind: ti.Template) -> Any:
    """`value` folded over the threads before this one, and over the whole group. Every thread must call it."""
    before = ti.simt.block.SharedArray((ROW, ROW + 1), kind)  # the last column holds each row's total
    before[lane // ROW, lane % ROW] = value
    ti.simt.block.sync()
    if lane < ROW:
        running = identity
        for k in range(ROW):
            before[lane, k], running = running, combine(running, before[lane, k])
        before[lane, ROW] = running
    ti.simt.block.sync()
    prefix, total = identity, identity
    for row in range(ROW):
        if row == lane // ROW:
            prefix = combine(total, before[row, lane % ROW])
        total = combine(total, before[row, ROW])
    return prefix, total


@ti.func
def _fold_spans(
    source: ti.Template, count: int, partials: ti.Template, combine: ti.Template, kind: ti.Template
) -> None:
    groups, span = split(count, TILE)
    ti.loop_config(block_dim=GROUP)
    for thread in range(groups * GROUP):
        group, lane = thread // GROUP, thread % GROUP
        identity = ti.zero(partials[0])
        if ti.static(combine is not add):
            identity = source[index(source, 0)]  # a minimum or maximum is not changed by seeing an element twice
        folded = identity
        for tile in range(span // TILE):
            for k in range(RUN):
                i = group * span + tile * TILE + k * GROUP + lane
                if i < count:
                    folded = combine(folded, source[index(source, i)])
        _, total = scan_group(folded, lane, combine, identity, kind)
        if lane == 0:
            partials[group] = total


@ti.func
def scan(source: ti.Template, target: ti.Template, count: int, partials: ti.Template, exclusive: ti.Template) -> None:
    """Write the prefix sums of `source` to `target`, which may be the same array."""
    kind = ti.static(partials.dtype)
    _fold_spans(source, count, partials, add, kind)
    groups, span = split(count, TILE)
    ti.loop_config(block_dim=GROUP)
    for thread in range(groups * GROUP):
        group, lane = thread // GROUP, thread % GROUP
        staged = ti.simt.block.SharedArray((TILE,), kind)
        zero = ti.cast(0, kind)
        earlier = zero
        for other in range(lane, group, GROUP):
            earlier += partials[other]
        _, carry = scan_group(earlier, lane, add, zero, kind)
        for tile in range(span // TILE):
            # Neighbouring threads read and write neighbouring elements, but each sums a run of its own.
            first = group * span + tile * TILE
            for k in range(RUN):
                i = k * GROUP + lane
                staged[i] = source[index(source, first + i)] if first + i < count else zero
            ti.simt.block.sync()
            own = zero
            for k in range(RUN):
                own += staged[lane * RUN + k]
            running, total = scan_group(own, lane, add, zero, kind)
            for k in range(RUN):
                following = running + staged[lane * RUN + k]
                staged[lane * RUN + k] = carry + (running if ti.static(exclusive) else following)
                running = following
            carry += total
            ti.simt.block.sync()
            for k in range(RUN):
                i = k * GROUP + lane
                if first + i < count:
                    target[index(target, first + i)] = ti.cast(staged[i], target.dtype)


@ti.kernel
def _reduce(array: ti.Template, partials: ti.Template, combine: ti.Template) -> None:
    _fold_spans(array, length(array), partials, combine, partials.element_type)
    _fold_spans(partials, split(length(array), TILE)[0], partials, combine, partials.element_type)


@ti.kernel
def _prefix_sum(array: ti.Template, count: ti.i32, partials: ti.Template, exclusive: ti.Template) -> None:
    scan(array, array, count, partials, exclusive)
