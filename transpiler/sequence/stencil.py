"""Put several sweeps over a grid into one dispatch.

A group keeps a tile of the grid in shared memory, with a halo that it computes too instead of waiting for its
neighbours. Those are still reading the arrays, so it writes to spares; and a second dispatch brings them back.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, compress

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.linear import Term, linear, operands
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Place, Value, ops
from glisk.transpiler.ir.intervals import Interval
from glisk.transpiler.ir.types import i32
from glisk.transpiler.schedule.grid import unravel
from glisk.transpiler.sequence.pieces import Part, Piece, is_own, shape_of
from glisk.transpiler.sequence.steps import Step, Weaver, arrays_of, fit_one_shader

_COLUMNS, _MOST_ROWS, _FEWEST_ROWS = 64, 64, 32
_MOST_THREADS = 1024
# With fewer sweeps that look at neighbours, loading and storing the tile costs more than the dispatches saved.
_FEWEST_SWEEPS = 3
_LENGTHS = (16, 8, 4)


@dataclass(frozen=True)
class Stencil(Step):
    switch = "stencil"

    # The buffers of the arrays that have a tile, and those that each is loaded from, if at all, and stored to.
    tiled: tuple[int, ...]
    sources: tuple[int | None, ...]
    targets: tuple[int, ...]
    shape: tuple[int, ...]
    tile: tuple[int, ...]
    # For each part, how far from the tile's edge its results are right.
    margins: tuple[int, ...]

    @property
    def buffers(self) -> list[int]:
        """Sources and targets have slots of their own, so that one shader can serve there and back."""
        sources = (own if source is None else source for own, source in zip(self.tiled, self.sources, strict=True))
        return [*super().buffers, *sources, *self.targets]

    @property
    def pattern(self) -> Hashable:
        return super().pattern, *map(self.buffers.index, self.tiled), *(each is None for each in self.sources)

    def weave(self, weaver: Weaver) -> None:
        halo, arrays = self.margins[-1], weaver.arrays
        threads = _threads(weaver.compilation)
        counts = [-(-extent // (side - 2 * halo)) for extent, side in zip(self.shape, self.tile, strict=True)]
        thread = ir.Index(i32, name="thread")
        weaver.open()
        blocks = zip(unravel(weaver, weaver.op(ops.GROUP), list(map(ir.integer, counts))), self.tile, strict=True)
        corner = [weaver.op(ops.SUB, weaver.op(ops.MUL, block, side - 2 * halo), halo) for block, side in blocks]
        tiles = [ir.Shared(arrays[each].element, f"{arrays[each].name}_tile", self.tile) for each in self.tiled]
        weaver.tiles = {arrays[each]: (tile, corner) for each, tile in zip(self.tiled, tiles, strict=True)}

        ends = [replace(arrays[each], slot=slot) for slot, each in enumerate(self.tiled * 2, len(arrays))]
        whole = [range(extent) for extent in self.shape]
        with self._cells(weaver, corner, threads, whole, 0) as (own, cell):
            for tile, source, array in zip(tiles, self.sources, ends, strict=False):
                if source is not None:
                    weaver.store(Place(tile, own), weaver.load(Place(array, cell)))
        for part, margin in zip(self.parts, self.margins, strict=True):
            weaver.emit(ir.Barrier())
            weaver.play(part, part.piece.prelude)
            with self._cells(weaver, corner, threads, part.piece.bounds, margin) as (_, cell):
                weaver.play(part, part.piece.body, cell)
        with self._cells(weaver, corner, threads, whole, halo) as (own, cell):
            for tile, array in zip(tiles, ends[len(tiles) :], strict=True):
                weaver.store(Place(array, cell), weaver.load(Place(tile, own)))
        total = ir.integer(math.prod(counts) * threads)
        weaver.emit(ir.Parallel(weaver.close(), (thread,), (ir.integer(0),), (total,), threads))

    @contextmanager
    def _cells(
        self, b: Weaver, corner: Sequence[Value], threads: int, bounds: Sequence[range], margin: int
    ) -> Iterator[tuple[tuple[Value, ...], tuple[Value, ...]]]:
        """Build a loop over a thread's cells of the tile, which has their indices there and in the grid."""
        with b.counting("turn", 0, math.prod(self.tile) // threads) as turn:
            rows, *columns = unravel(b, b.op(ops.LANE), list(map(ir.integer, self.tile)))
            own = b.op(ops.ADD, rows, b.op(ops.MUL, turn, threads // math.prod(self.tile[1:]))), *columns
            cell = tuple(b.op(ops.ADD, *pair) for pair in zip(corner, own, strict=True))
            inside = (b.within(x, axis.start, ir.integer(len(axis))) for x, axis in zip(cell, bounds, strict=True))
            sides = zip(own, self.tile, strict=True)
            right = (b.within(x, margin, ir.integer(side - 2 * margin)) for x, side in sides if margin)
            with b.when(b.all_of([*inside, *right])):
                yield own, cell


def _threads(compilation: Compilation) -> int:
    """Of a group. They must divide a tile."""
    return min(1 << compilation.capabilities.max_group_size.bit_length() - 1, _MOST_THREADS)


def _offsets(term: Term, index: Value, axis: range) -> Interval | None:
    """How far a subscript may be from a loop's index."""
    form = linear(*term)
    match list(form.terms):
        case []:
            return form.constant - axis[-1], form.constant - axis[0]
        case [((value, _), 1)] if value is index:
            return form.constant, form.constant
        case [((ir.Op(ops.MIN | ops.MAX as op), _) as choice, 1)]:
            a, b = (_offsets(each, index, axis) for each in operands(choice))
            pick = min if op is ops.MIN else max
            return a and b and (pick(a[0], b[0]) + form.constant, pick(a[1], b[1]) + form.constant)
    return None


@lru_cache(maxsize=256)
def reach(piece: Piece, are_tiled: tuple[bool, ...]) -> int | None:
    """How far beyond its own cell an iteration reads the tiled arrays. None if it is no sweep over them."""
    assert piece.loop is not None
    found, prepared, furthest = access.accesses(piece.body), access.effects(piece.prelude).roots, 0
    for use, array in compress(zip(piece.uses, piece.arrays, strict=True), are_tiled):
        if array in prepared or array not in found:
            return None
        for node in found[array]:
            if isinstance(node, ir.Atomic) or use.writes and not is_own(node.place, piece):
                return None
            for subscript, index, axis in zip(node.place.indices, piece.loop.indices, piece.bounds, strict=True):
                if (offsets := _offsets((subscript, None), index, axis)) is None:
                    return None
                furthest = max(furthest, *map(abs, offsets))
    return furthest


def _may_sweep(part: Part, compilation: Compilation) -> bool:
    piece, policy = part.piece, compilation.policy
    if not piece.task or len(piece.bounds) not in (1, 2):
        return False
    is_light = piece.length <= policy.longest_stencil and not piece.effects.has_loop
    return is_light and policy.group_size < piece.iterations <= policy.largest_stencil


def _needed_first(parts: Sequence[Part], buffer: int) -> bool:
    """Whether what the buffer holds before these parts matters after them, or to them."""
    return not next((use.covers for part in parts for each, use in part.uses if each == buffer), 0)


def _pair(parts: Sequence[Part], compilation: Compilation) -> list[Stencil] | None:
    """Two dispatches, each for half of the parts."""
    tiled = tuple(dict.fromkeys(buffer for part in parts for buffer, use in part.uses if use.writes))
    halves = tuple(parts[: len(parts) // 2]), tuple(parts[len(parts) // 2 :])
    if not tiled or not all(set(tiled) <= set(Step(half).buffers) for half in halves):
        return None
    if (arrays := arrays_of(parts)) is None or not all(fit_one_shader(x, compilation, len(tiled)) for x in halves):
        return None
    grids = [arrays[buffer] for buffer in tiled]
    shape = shape_of(grids[0])
    if not shape or any(shape_of(x) != shape or any(x.starts) or x.element.scalar.bits < 32 for x in grids):
        return None
    for bounds in {part.piece.bounds for part in parts}:
        if len(bounds) != len(shape) or any(x.start < 0 or x.stop > n for x, n in zip(bounds, shape, strict=True)):
            return None
    cell_bytes = sum(each.element.size * each.element.scalar.bits // 8 for each in grids)
    rows = min(compilation.shared_room // (cell_bytes * _COLUMNS) // 16 * 16, _MOST_ROWS)
    if rows < _FEWEST_ROWS:
        return None
    tile = (rows, _COLUMNS) if len(shape) == 2 else (_threads(compilation),)
    spares, steps = tuple(~buffer for buffer in tiled), []
    for half, origins, targets in zip(halves, (tiled, spares), (spares, tiled), strict=True):
        found = (reach(part.piece, tuple(buffer in tiled for buffer in part.buffers)) for part in half)
        reaches = [each for each in found if each is not None]
        if len(reaches) < len(half) or sum(map(bool, reaches)) < _FEWEST_SWEEPS or sum(reaches) > tile[0] // 8:
            return None
        sources = tuple(x if _needed_first(half, own) else None for own, x in zip(tiled, origins, strict=True))
        steps.append(Stencil(half, tiled, sources, targets, shape, tile, tuple(accumulate(reaches))))
    return steps


def find_stencils(parts: Sequence[Part], compilation: Compilation) -> list[Part | Stencil]:
    found: list[Part | Stencil] = []
    sweeps, at = [_may_sweep(part, compilation) for part in parts], 0
    while at < len(parts):
        runs = (parts[at : at + 2 * n] for n in _LENGTHS if sum(sweeps[at : at + 2 * n]) == 2 * n)
        pair = next(filter(None, (_pair(run, compilation) for run in runs)), None)
        found += pair or [parts[at]]
        at += 2 * len(pair[0].parts) if pair else 1
    return found
