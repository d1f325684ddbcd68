"""Let an array that is overwritten again and again take turns with a spare, so that no clear waits for a reader."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from glisk.transpiler.sequence.drop import overwrites
from glisk.transpiler.sequence.pieces import Part


def count_overwrites(parts: Sequence[Part], sizes: Sequence[int]) -> Counter[int]:
    return Counter(buffer for part in parts for buffer, use in part.uses if overwrites(use, sizes[buffer]))


def renamed(parts: Sequence[Part], buffers: Collection[int], sizes: Sequence[int]) -> list[Part]:
    """The turns are counted from the end, where each array must be back in its own buffer."""
    left, homes = count_overwrites(parts, sizes), dict[int, int]()
    moved = []
    for part in parts:
        for buffer, use in part.uses:
            if buffer in buffers and overwrites(use, sizes[buffer]):
                left[buffer] -= 1
                homes[buffer] = ~buffer if left[buffer] % 2 else buffer
        moved.append(part._replace(buffers=tuple(homes.get(buffer, buffer) for buffer in part.buffers)))
    return moved
