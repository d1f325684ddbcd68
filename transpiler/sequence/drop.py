"""Leave out the clears and copies whose every result is overwritten before anything reads it."""

from __future__ import annotations

from collections.abc import Sequence

from glisk.transpiler.sequence.pieces import Part, Use

# An array's size is rounded up to this to make its buffer's.
_PADDING = 16


def overwrites(use: Use, buffer_bytes: int) -> bool:
    return use.covers > 0 and use.covers + _PADDING > buffer_bytes


def drop_dead_parts(parts: Sequence[Part], sizes: Sequence[int]) -> list[Part]:
    kept: list[Part] = []
    doomed: set[int] = set()
    for part in reversed(parts):
        piece = part.piece
        is_plain = piece.task and not (piece.effects.has_report or piece.effects.has_loop)
        if is_plain and all(buffer in doomed for buffer, use in part.uses if use.writes):
            continue
        kept.append(part)
        doomed.update(buffer for buffer, use in part.uses if overwrites(use, sizes[buffer]))
        doomed.difference_update(buffer for buffer, use in part.uses if use.reads)
    return kept[::-1]
