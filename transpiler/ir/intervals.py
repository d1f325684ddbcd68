"""Interval arithmetic, for the op table. Each rule takes the operands' intervals, and ignores overflow."""

from __future__ import annotations

# The least and the greatest value.
Interval = tuple[int, int]


def hull(*numbers: int) -> Interval:
    return min(numbers), max(numbers)


def same(a: Interval) -> Interval:
    return a


def either(condition: Interval, a: Interval, b: Interval) -> Interval:
    return hull(*a, *b)


def product(a: Interval, b: Interval) -> Interval:
    return hull(*(x * y for x in a for y in b))


def magnitude(a: Interval) -> Interval:
    return max(a[0], -a[1], 0), max(-a[0], a[1])


def least(a: Interval, b: Interval) -> Interval:
    return min(a[0], b[0]), min(a[1], b[1])


def greatest(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), max(a[1], b[1])


def clamped(a: Interval, low: Interval, high: Interval) -> Interval:
    return least(greatest(a, low), high)


def masked(a: Interval, b: Interval) -> Interval | None:
    limits = [high for low, high in (a, b) if low >= 0]
    return (0, min(limits)) if limits else None


def merged_bits(a: Interval, b: Interval) -> Interval | None:
    return (0, (1 << max(a[1], b[1]).bit_length()) - 1) if min(a[0], b[0]) >= 0 else None


def floored_quotient(a: Interval, b: Interval) -> Interval | None:
    return hull(*(x // y for x in a for y in b)) if b[0] > 0 else None


def floored_remainder(a: Interval, b: Interval) -> Interval | None:
    return (0, min(a[1], b[1] - 1) if a[0] >= 0 else b[1] - 1) if b[0] > 0 else None


def quotient(a: Interval, b: Interval) -> Interval | None:
    return floored_quotient(a, b) if a[0] >= 0 else None


def remainder(a: Interval, b: Interval) -> Interval | None:
    return floored_remainder(a, b) if a[0] >= 0 else None


def shifted_left(a: Interval, b: Interval) -> Interval | None:
    return hull(*(x << y for x in a for y in b)) if 0 <= b[0] and b[1] < 64 else None


def shifted_right(a: Interval, b: Interval) -> Interval | None:
    return hull(*(x >> y for x in a for y in b)) if 0 <= b[0] and b[1] < 32 else None
