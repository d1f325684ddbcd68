"""The primitives for a software driver, where barriers and shared memory are dear: one thread walks each span.

The functions mean what their namesakes in `_groups` do.
"""

from glisk import _core as ti
from glisk.algorithms._arrays import DIGITS, MAX_SPANS, add, digit, index, neutral, split

GROUP = 8  # small, so that there is work for every core
TILE = SORT_TILE = MAX_SPANS


@ti.func
def fold_spans(source: ti.Template, count: int, partials: ti.Template, combine: ti.Template, kind: ti.Template) -> None:
    spans, span = split(count, TILE)
    ti.loop_config(block_dim=GROUP)
    for own in range(spans):
        folded = neutral(source, partials, combine)
        for i in range(own * span, ti.min((own + 1) * span, count)):
            folded = combine(folded, source[index(source, i)])
        partials[own] = folded


@ti.func
def scan(source: ti.Template, target: ti.Template, count: int, partials: ti.Template, exclusive: ti.Template) -> None:
    fold_spans(source, count, partials, add, partials.dtype)
    spans, span = split(count, TILE)
    ti.loop_config(block_dim=GROUP)
    for own in range(spans):
        carry, running = ti.zero(partials[0]), ti.zero(partials[0])
        for other in range(own):
            carry += partials[other]
        for i in range(own * span, ti.min((own + 1) * span, count)):
            before, running = running, running + source[index(source, i)]
            target[index(target, i)] = ti.cast(carry + (before if ti.static(exclusive) else running), target.dtype)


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
    spans, span = split(keys.shape[0], SORT_TILE)
    table.fill(0)
    ti.loop_config(block_dim=GROUP)
    for own in range(spans):
        for i in range(own * span, ti.min((own + 1) * span, keys.shape[0])):
            table[digit(keys[index(keys, i)], shift) * spans + own] += 1

    scan(table, table, DIGITS * spans, partials, True)

    ti.loop_config(block_dim=GROUP)
    for own in range(spans):
        for i in range(own * span, ti.min((own + 1) * span, keys.shape[0])):
            key = keys[index(keys, i)]
            place = ti.atomic_add(table[digit(key, shift) * spans + own], 1)
            sorted_keys[index(sorted_keys, place)] = key
            if ti.static(values is not None):
                sorted_values[index(sorted_values, place)] = values[index(values, i)]
