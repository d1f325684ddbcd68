"""Stencils. A thread takes a strip of a block's cells, along the first axis, and finds the strips around it once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from glisk.runtime.launch.virtual_code import confined
from glisk.runtime.sparse.layout import Level
from glisk.runtime.sparse.sweeps import Sweeper
from glisk.runtime.sparse.usage import Visit
from glisk.runtime.sparse.walks import ZERO, Cell
from glisk.transpiler import ir
from glisk.transpiler.analysis.linear import Linear, Term, summands
from glisk.transpiler.ir import Value, ops

Offset = tuple[int, ...]

# Eight were slower on an H200.
_LONGEST = 4
# Threads side by side must fill a sector of memory; and the strips around stay in registers.
_FEWEST_ABREAST, _MOST_AROUND = 8, 27


class Strips:
    """For a loop over a dense block that lies directly under a pointer. No block may be activated meanwhile."""

    def __init__(self, walker: Sweeper, visit: Visit) -> None:
        self._walker, self._visit, level = walker, visit, visit.level
        first = level.splits.get(min(level.extents, default=0), 1)
        self.length, self._abreast = math.gcd(first, _LONGEST), level.count // first
        # The reads that have a fixed offset from the visited cell.
        self.offsets: dict[ir.Node, Offset] = {}
        self._around: dict[Offset, Cell] = {}
        self._step: Value = ZERO

    def note(self, read: ir.Load, starts: Offset) -> None:
        """It reads a field of the visited level, whose indices begin at `starts`."""
        theirs = map(_apart, read.place.indices, starts)
        pairs = list(zip(theirs, map(_apart, self._visit.indices, self._visit.starts), strict=True))
        if all(wanted[0] == own[0] for wanted, own in pairs):
            offset = tuple(wanted[1] - own[1] for wanted, own in pairs)
            if abs(offset[0]) <= self.length and max(map(abs, offset)) < 2**31:
                self.offsets[read] = offset

    @property
    def pay(self) -> bool:
        is_suited = _is_dense_under_a_pointer(self._visit.level) and self._abreast >= _FEWEST_ABREAST
        return is_suited and self.length > 1 and 0 < len(self._needed()) <= _MOST_AROUND

    def _needed(self) -> dict[Offset, None]:
        """The offsets of the strips that reads fall in."""
        return {(along, *x[1:]): None for x in self.offsets.values() for along in (0, self._beyond(x))}

    def _beyond(self, offset: Offset) -> int:
        return int(math.copysign(self.length, offset[0])) if offset[0] else 0

    @contextmanager
    def along(self, thread: Value) -> Iterator[tuple[Value, dict[Value, Value]]]:
        """A loop down the strip. Gives the number of its cell among all, and what the visit's values have become."""
        walker, b, (level, starts, indices, visited) = self._walker, self._walker.b, self._visit
        strip, lane = walker.split(thread, self._abreast)
        first = walker.join(strip, self.length * self._abreast, lane)
        cell, corner, _ = walker.visit(level, first)
        # Only where a whole strip fits.
        bounds = ir.Bounds("", (0,) * len(corner), (level.shape[0] - self.length + 1, *level.shape[1:]), True, False)
        corner = confined(b, bounds, corner, reports=False)[0]  # It is in range, but the checks could not tell.
        for offset in self._needed():
            coordinates = confined(b, bounds, self._moved(corner, offset), reports=False)[0]
            self._around[offset] = walker.find(level, coordinates) if any(offset) else cell
        with b.counting("step", 0, self.length) as self._step:
            here = self._moved([b.op(ops.ADD, corner[0], self._step), *corner[1:]], starts)
            new = [cell.block, walker.join(self._step, self._abreast, cell.local), *here]
            yield walker.join(self._step, self._abreast, first), dict(zip([*visited, *indices], new, strict=True))

    def _moved(self, coordinates: Sequence[Value], offset: Offset) -> list[Value]:
        return [self._walker.b.op(ops.ADD, *pair) for pair in zip(coordinates, offset, strict=True)]

    def find(self, read: ir.Node) -> Cell:
        """The cell that it reads, if that is in range. Otherwise some cell that is safe to read."""
        walker, b, offset = self._walker, self._walker.b, self.offsets[read]
        beside, beyond = (self._around[along, *offset[1:]] for along in (0, self._beyond(offset)))
        step = b.op(ops.ADD, self._step, offset[0])
        if not offset[0]:
            return Cell(beside.block, walker.join(step, self._abreast, beside.local))
        stays = b.op(ops.GE, step, 0) if offset[0] < 0 else b.op(ops.LT, step, self.length)
        block, local = (b.op(ops.SELECT, stays, *pair) for pair in zip(beside, beyond, strict=True))
        return Cell(block, walker.join(walker.split(step, self.length)[1], self._abreast, local))


def _is_dense_under_a_pointer(level: Level) -> bool:
    return level.kind == "dense" and level.parent is not None and level.parent.kind == "pointer"


def _apart(index: Value, start: int) -> tuple[Term, int]:
    """`index - start`, as something unknown, plus a constant."""
    term: Term = index, None
    constant = -start
    while parts := summands(term):
        unknown = [part for part in parts if not isinstance(part[0][0], ir.Const)]
        if [factor for _, factor in unknown] != [1]:
            break
        term = unknown[0][0]
        constant += sum(Linear.of(each).constant * factor for each, factor in parts)
    return term, constant
