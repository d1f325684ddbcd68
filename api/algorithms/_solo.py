"""The primitives for a software driver, where barriers and shared memory are dear: one thread walks each span.

The functions mean what their namesakes in `_groups` and `_radix` do.
"""

from typing import Any

from glisk import _core as ti
from glisk.algorithms._arrays import DIGITS, MAX_SPANS, add, digit, index, neutral, scratch, spans, tiles

GROUP = 8  # small, so that there is work for every core
TILE = MAX_SPANS


def _span(own: Any, count: Any) -> tuple[Any, Any]:
    first, end = tiles(own, count, TILE)
    return first * TILE, first * TILE + ti.min((end - first) * TILE, count - first * TILE)


@ti.func
def fold_spans(source: ti.Template, count: int, partials: ti.Template, combine: ti.Template, kind: ti.Template) -> None:
    ti.loop_config(block_dim=GROUP)
    for own in range(spans(count, TILE)):
        folded = neutral(source, partials, combine)
        for i in range(*_span(own, count)):
            folded = combine(folded, source[index(source, i)])
        partials[own] = folded


@ti.func
def scan(source: ti.Template, target: ti.Template, count: int, partials: ti.Template, exclusive: ti.Template) -> None:
    fold_spans(source, count, partials, add, partials.dtype)
    ti.loop_config(block_dim=GROUP)
    for own in range(spans(count, TILE)):
        carry, running = ti.zero(partials[0]), ti.zero(partials[0])
        for other in range(own):
            carry += partials[other]
        for i in range(*_span(own, count)):
            before, running = running, running + source[index(source, i)]
            target[index(target, i)] = ti.cast(carry + (before if ti.static(exclusive) else running), target.dtype)


def workspace(keys: Any) -> tuple[Any, ...]:
    table = scratch(keys, "table", DIGITS * spans(keys.shape[0], TILE), ti.i32)
    return table, scratch(keys, "table partials", MAX_SPANS, ti.i32)


@ti.kernel
def sort_by_digit(
    keys: ti.Template,
    sorted_keys: ti.Template,
    values: ti.Template,
    sorted_values: ti.Template,
    table: ti.Template,
    partials: ti.Template,
    shift: ti.i32,
) -> None:
    count = keys.shape[0]
    columns = spans(count, TILE)
    table.fill(0)
    ti.loop_config(block_dim=GROUP)
    for own in range(spans(count, TILE)):
        for i in range(*_span(own, count)):
            table[digit(keys[index(keys, i)], shift) * columns + own] += 1

    scan(table, table, DIGITS * columns, partials, True)

    ti.loop_config(block_dim=GROUP)
    for own in range(spans(count, TILE)):
        for i in range(*_span(own, count)):
            key = keys[index(keys, i)]
            place = ti.atomic_add(table[digit(key, shift) * columns + own], 1)
            sorted_keys[index(sorted_keys, place)] = key
            if ti.static(values is not None):
                sorted_values[index(sorted_values, place)] = values[index(values, i)]
