"""Turn a scatter on its side, so that four lanes update one particle's neighbouring words in one memory request.

A lane that adds to three adjacent words makes three requests. If lanes trade values within groups of four,
each of four instructions serves one particle instead, and its words, being adjacent, travel together.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from glisk.transpiler import ir
from glisk.transpiler.analysis.linear import linear
from glisk.transpiler.ir import Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import u32

_QUAD = 4
# Trading pays only if it leaves at most this share of the requests.
_REQUESTS_LEFT = 0.5

# An atomic, and the number of one of its scalars.
Word = tuple[ir.Atomic, int]


@dataclass(eq=False)
class Row:
    """Up to four adjacent words of one array."""

    array: ir.Array
    # Each index's distance from the anchor's, the last one's being that of the first word, counted in words.
    offsets: tuple[int, ...]
    # The component, in an array of planes.
    plane: int | None
    length: int
    # Whether some of the scatter's targets may not exist.
    guarded: bool
    values: dict[int, Value] = field(default_factory=dict)


def plan_rows(atomics: Sequence[ir.Atomic], most_words: int) -> dict[Word, tuple[Row, int]]:
    """Each word's row and slot; nothing unless all the atomics are at constant distances from the first."""
    if sum(atomic.type.size for atomic in atomics) > most_words:
        return {}
    anchor = [linear(index) for index in atomics[0].place.indices]
    lines: dict[tuple[ir.Array, tuple[int, ...], int | None], list[tuple[int, Word]]] = defaultdict(list)
    for atomic in atomics:
        array, indices, path, _ = atomic.place
        assert isinstance(array, ir.Array)
        forms, shape = [linear(index) for index in indices], array.element.shape
        first = ir.component(shape, path) if path else 0
        if not forms or [form.terms for form in forms] != [form.terms for form in anchor]:
            return {}
        if first is None or array.type.order or (len(shape) > 1 and not array.type.planar):
            return {}
        *slow, last = (form.constant - base.constant for form, base in zip(forms, anchor, strict=True))
        for number in range(atomic.type.size):
            plane = first + number if array.type.planar else None
            at = last if array.type.planar else last * array.element.size + first + number
            lines[array, tuple(slow), plane].append((at, (atomic, number)))
    guarded = any(atomic.place.guard for atomic in atomics)
    plan: dict[Word, tuple[Row, int]] = {}
    for (array, slower, plane), words in lines.items():
        row = None
        for at, word in sorted(words, key=lambda each: each[0]):
            if row is None or row.length == _QUAD or at != row.offsets[-1] + row.length:
                row = Row(array, (*slower, at), plane, 0, guarded)
            plan[word] = row, row.length
            row.length += 1
    return plan if len({row for row, _ in plan.values()}) <= _REQUESTS_LEFT * len(plan) else {}


class Quads:
    """Emits the atomics of one plan. A quad with an idle lane cannot trade, so each of its lanes serves itself."""

    def __init__(self, b: Rewriter, anchor: Place, lane: Value, active: Value, leads: Value) -> None:
        self._b = b
        corner, own = b.op(ops.AND, lane, -_QUAD).label("quad"), b.op(ops.MOD, lane, _QUAD)
        mates = b.op(ops.AND, b.op(ops.SHR, active, b.cast(corner, u32)), (1 << _QUAD) - 1)
        trades = b.op(ops.EQ, mates, (1 << _QUAD) - 1).label("trades")
        self._swaps = [
            (
                b.op(ops.NE, b.op(ops.AND, lane, bit), 0).label("upper"),
                b.op(ops.SELECT, trades, b.op(ops.XOR, lane, bit), lane).label("mate"),
            )
            for bit in (1, 2)
        ]
        # For each instruction: the slot that this lane updates (past the end if its owner has nothing to add),
        # its owner's anchor, and the sum of the slot and the anchor's last index.
        self._turns: list[tuple[Value, list[Value], Value]] = []
        silence = b.op(ops.SELECT, leads, ir.integer(0), _QUAD)
        for turn in range(_QUAD):
            source = b.op(ops.SELECT, trades, b.op(ops.ADD, corner, turn), lane).label("source")
            slot = b.op(ops.ADD, b.op(ops.SELECT, trades, own, turn), b.op(ops.SHUFFLE, silence, source))
            indices = [b.op(ops.SHUFFLE, index, source).label("anchor") for index in anchor.indices]
            self._turns.append((slot.label("slot"), indices, b.op(ops.ADD, indices[-1], slot).label("column")))

    def add(self, row: Row, slot: int, value: Value) -> None:
        """Note one word's value, and emit its row if that was the last."""
        b = self._b
        row.values[slot] = value
        if len(row.values) < row.length:
            return
        values = [row.values.get(each) or ir.const(value.type, 0) for each in range(_QUAD)]
        element = row.array.element
        for (own, anchor, aimed), traded in zip(self._turns, self._transposed(values), strict=True):
            with b.when(b.op(ops.LT, own, row.length)):
                *slower, last = anchor
                offsets, path = row.offsets, () if row.plane is None else ir.path_to(element.shape, row.plane)
                if row.plane is None and element.shape:
                    word = b.op(ops.ADD, own, offsets[-1])
                    last = b.op(ops.ADD, last, b.op(ops.FLOOR_DIV, word, element.size))
                    offsets, path = (*offsets[:-1], 0), (b.op(ops.MOD, word, element.size),)
                else:
                    last = aimed
                indices = tuple(b.op(ops.ADD, *pair) for pair in zip((*slower, last), offsets, strict=True))
                target = Place(row.array, indices, path)
                b.atomic(ops.ADD, b.guarded(target) if row.guarded else target, traded)

    def _transposed(self, values: list[Value]) -> list[Value]:
        b = self._b
        for upper, mate in self._swaps:
            # Each round swaps the off-diagonal blocks, and reorders the values ready for the next.
            low, high = b.make((2,), values[0::2]), b.make((2,), values[1::2])
            received = b.op(ops.SHUFFLE, b.op(ops.SELECT, upper, low, high), mate)
            low, high = b.op(ops.SELECT, upper, received, low), b.op(ops.SELECT, upper, high, received)
            values = b.components(low) + b.components(high)
        return values
