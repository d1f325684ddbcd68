"""The code that finds, activates and deactivates cells.

No thread waits for another. Those that want the same block try the same series of places in its pool, and each takes
the first that is free or has already been taken for that block. So they all agree, and none is left with a spare.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple, Protocol

from glisk.runtime.sparse.layout import CAPACITY, OWNER, Column, Level, Pool, Structure
from glisk.transpiler import ir
from glisk.transpiler.ir import Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.types import i32, u32

# If this many places are all taken, the pool counts as full. That happens at about three quarters.
PROBES = 32
_GOLDEN, _MIXER = 0x9E3779B1, 0x85EBCA6B
ZERO = ir.integer(0)


class Cell(NamedTuple):
    """A block of a level's pool, and one of that level's cells in it."""

    block: Value
    local: Value


ROOT = Cell(ZERO, ZERO)


class Arrays(Protocol):
    activated: set[Structure]

    def index(self, pool: Pool) -> ir.Array: ...

    def column(self, column: Column) -> ir.Array: ...

    def shortage(self, pool: Pool, position: ir.Position | None) -> Place:
        """The flag that asks the host for more of its blocks."""


class Walker:
    """Coordinates count from 0, and must be in range."""

    def __init__(self, builder: Builder, arrays: Arrays) -> None:
        self.b, self.arrays = builder, arrays

    def join(self, high: Value, extent: int, low: Value | int) -> Value:
        return self.b.op(ops.ADD, self.b.op(ops.MUL, high, extent), low)

    def split(self, number: Value, extent: int) -> tuple[Value, Value]:
        if extent == 1:
            return number, ZERO
        if extent.bit_count() == 1:
            return self.b.op(ops.SHR, number, extent.bit_length() - 1), self.b.op(ops.AND, number, extent - 1)
        return self.b.op(ops.TRUNC_DIV, number, extent), self.b.op(ops.TRUNC_MOD, number, extent)

    def word(self, pool: Pool, block: Value, start: int, offset: Value = ZERO) -> Place:
        at = self.b.op(ops.ADD, self.join(block, pool.record, offset), start)
        return Place(self.arrays.index(pool), (at,))

    def header(self, pool: Pool, word: int) -> Place:
        return self.word(pool.structure.root, ZERO, pool.header(word))

    def entry(self, pool: Pool, block: Value, entry: Value) -> Place:
        """In the table that leads to the pool."""
        assert pool.parent
        return self.word(pool.parent, block, pool.table, entry)

    def length(self, level: Level, above: Cell) -> Place:
        assert level.parent
        return self.word(level.parent.pool, above.block, level.start, above.local)

    def bit(self, level: Level, above: Cell, number: Value) -> tuple[Place, Value]:
        word, shift = self.split(number, 32)
        place = self.word(level.pool, above.block, level.start, self.join(above.local, level.words, word))
        return place, self.b.op(ops.SHL, ir.integer(1), shift)

    def scalar(self, column: Column, cell: Cell, component: Value) -> Place:
        size, tile = column.element.size, column.tile
        run, lane = self.split(cell.local, tile) if size > 1 and tile < column.level.cells else (ZERO, cell.local)
        first = self.join(cell.block, column.scalars, self.join(run, tile * size, lane))
        return Place(self.arrays.column(column), (self.b.op(ops.ADD, first, self.b.op(ops.MUL, component, tile)),))

    def numbers(self, target: Level, coordinates: Sequence[Value]) -> Iterator[tuple[Level, Value]]:
        """Each level on the way down, with the number of the cell to take among those that its parent's holds."""
        for level in target.path:
            number: Value = ZERO
            for (axis, whole), coordinate in zip(target.extents.items(), coordinates, strict=True):
                if (extent := level.splits.get(axis, 1)) > 1:
                    digit = self.split(coordinate, whole // level.extents[axis])[0]
                    digit = digit if extent == level.extents[axis] else self.split(digit, extent)[1]
                    number = self.join(number, extent, digit)
            yield level, number

    def digits(self, level: Level, chunk: Value) -> list[Value]:
        """The entry to take in each of the level's tables."""
        found = []
        for pool in level.hops[:0:-1]:
            chunk, digit = self.split(chunk, pool.fanout)
            found.append(digit)
        return [chunk, *found[::-1]]

    def down(self, level: Level, above: Cell, number: Value) -> Cell:
        if not level.hops:
            return Cell(above.block, self.join(above.local, level.count, number))
        (block, local), (chunk, place) = above, self.split(number, level.chunk)
        for pool, digit in zip(level.hops, self.digits(level, chunk), strict=True):
            found = self.b.load(self.entry(pool, block, self.join(local, pool.fanout, digit)))
            block, local = self.b.op(ops.MAX, found, 0).label("block"), ZERO
        return Cell(block, place)

    def is_marked(self, level: Level, above: Cell, number: Value) -> list[Value]:
        """What a mask or a length says about a cell."""
        if level.kind == "bitmasked":
            word, bit = self.bit(level, above, number)
            return [self.b.op(ops.NE, self.b.op(ops.AND, self.b.load(word), bit), 0)]
        return [self.b.op(ops.LT, number, self.b.load(self.length(level, above)))] if level.kind == "dynamic" else []

    def find(self, target: Level, coordinates: Sequence[Value]) -> Cell:
        cell = ROOT
        for level, number in self.numbers(target, coordinates):
            cell = self.down(level, cell, number)
        return cell

    def find_active(self, target: Level, coordinates: Sequence[Value]) -> tuple[Cell, Value]:
        """The cell, and whether it is active."""
        cell, tests = ROOT, []
        for level, number in self.numbers(target, coordinates):
            tests += self.is_marked(level, cell, number)
            cell = self.down(level, cell, number)
        return cell, self.b.all_of([*tests, self.exists(target, cell)])

    def exists(self, level: Level, cell: Cell) -> Value:
        return self.b.op(ops.NE, cell.block, 0) if level.pool.parent else self.b.all_of([])

    def activate(self, target: Level, coordinates: Sequence[Value]) -> None:
        b, cell = self.b, ROOT
        if target.sparse.parent is None:
            return
        self.arrays.activated.add(target.structure)
        with b.when(b.op(ops.NOT, self.find_active(target, coordinates)[1])), ExitStack() as found:
            for level, number in self.numbers(target, coordinates):
                if level.kind == "bitmasked":
                    b.atomic(ops.OR, *self.bit(level, cell, number))
                elif level.kind == "pointer":
                    self.claim(level, cell, number)
                elif level.kind == "dynamic":
                    self._lengthen(level, cell, number)
                if level is target.sparse:
                    break
                cell = self.down(level, cell, number)
                if level.hops:
                    found.enter_context(b.when(self.exists(level, cell)))

    def _lengthen(self, level: Level, above: Cell, number: Value) -> None:
        """A list has every chunk up to its length. The cell's own may be another thread's job, but none can wait."""
        b, own = self.b, self.split(number, level.chunk)[0]
        before = b.atomic(ops.MAX, self.length(level, above), b.op(ops.ADD, number, 1))
        with b.counting(
            "chunk", b.op(ops.MIN, self.split(before, level.chunk)[0], own), b.op(ops.ADD, own, 1)
        ) as chunk:
            with b.when(b.op(ops.EQ, self.claim(level, above, chunk), 0)):
                b.emit(ir.Break())

    def claim(self, level: Level, above: Cell, chunk: Value) -> Value:
        """The block of a pointer's cell or a list's chunk, which is made if need be; 0 if a pool is full."""
        block, local = above
        for pool, digit in zip(level.hops, self.digits(level, chunk), strict=True):
            block, local = self._claim(pool, block, self.join(local, pool.fanout, digit)), ZERO
        return block

    def _claim(self, pool: Pool, above: Value, entry: Value) -> Value:
        assert pool.parent
        b, table = self.b, self.entry(pool, above, entry)
        block = b.variable("block", before := b.load(table))
        is_reachable = [b.op(ops.NE, above, 0)] if pool.parent.parent else []
        with b.when(b.all_of([b.op(ops.LE, before, 0), *is_reachable])):
            key = self.join(above, pool.entries, b.op(ops.ADD, entry, 1)).label("key")
            capacity = b.load(self.header(pool, CAPACITY))
            b.store(block, ZERO)
            with b.counting("probe", 0, PROBES) as probe:
                # The entry of a deactivated cell is minus its old block, so that it never tries the same series again.
                candidate = self._candidate(key, self.join(before, PROBES, probe), capacity)
                owner = b.swap(self.word(pool, candidate, OWNER), ZERO, key)
                with b.when(b.op(ops.OR, b.op(ops.EQ, owner, 0), b.op(ops.EQ, owner, key))):
                    b.store(block, candidate)
                    b.emit(ir.Break())
            b.store(table, b.load(block))
            with b.when(b.op(ops.EQ, b.load(block), 0)):
                b.store(self.arrays.shortage(pool, b.position), ir.integer(1))
        return b.load(block)

    def _candidate(self, key: Value, attempt: Value, capacity: Value) -> Value:
        """Small keys first try to be their own blocks, which packs a list, and keeps it in order."""
        b = self.b
        mixed = b.op(ops.ADD, b.op(ops.MUL, b.cast(key, u32), _GOLDEN), b.op(ops.MUL, b.cast(attempt, u32), _MIXER))
        for multiplier in (_MIXER, _GOLDEN):
            mixed = b.op(ops.MUL, b.op(ops.XOR, mixed, b.op(ops.SHR, mixed, 15)), multiplier)
        anywhere = b.op(ops.TRUNC_MOD, b.cast(b.op(ops.SHR, mixed, 1), i32), b.op(ops.MAX, capacity, 1))
        is_own = b.op(ops.AND, b.op(ops.EQ, attempt, 0), b.op(ops.LE, key, capacity))
        return b.op(ops.SELECT, is_own, key, b.op(ops.ADD, anywhere, 1)).label("candidate")

    def deactivate(self, level: Level, coordinates: Sequence[Value]) -> None:
        """One cell of a pointer or a mask. The blocks that it held are zeroed and freed later, by `collect`."""
        b, above = self.b, ROOT
        *upper, (_, number) = self.numbers(level, coordinates)
        for ancestor, taken in upper:
            above = self.down(ancestor, above, taken)
        if level.kind == "pointer":
            (block, local), digits = above, self.digits(level, number)
            for pool, digit in zip(level.hops[:-1], digits, strict=False):
                block, local = (
                    b.op(ops.MAX, b.load(self.entry(pool, block, self.join(local, pool.fanout, digit))), 0),
                    ZERO,
                )
            return self._release(level.pool, block, self.join(local, level.pool.fanout, digits[-1]))
        with b.when(b.all_of(self.is_marked(level, above, number))):
            word, bit = self.bit(level, above, number)
            b.atomic(ops.AND, word, b.op(ops.INVERT, bit))
            self._clear(level, self.down(level, above, number))

    def empty(self, level: Level, above: Cell) -> None:
        """Deactivate a whole list."""
        b, length, first = self.b, self.length(level, above), level.hops[0]
        with b.when(b.op(ops.GT, items := b.load(length), 0)):
            last = self.digits(level, self.split(b.op(ops.SUB, items, 1), level.chunk)[0])[0]
            with b.counting("entry", 0, b.op(ops.MIN, b.op(ops.ADD, last, 1), first.fanout)) as entry:
                self._release(first, above.block, self.join(above.local, first.fanout, entry))
            b.store(length, ZERO)

    def _release(self, pool: Pool, above: Value, entry: Value) -> None:
        b, table = self.b, self.entry(pool, above, entry)
        with b.when(b.op(ops.GT, block := b.load(table), 0)):
            b.store(table, b.op(ops.NEG, block))
            b.store(self.word(pool, block, OWNER), b.op(ops.INVERT, self.join(above, pool.entries, entry)))

    def _clear(self, level: Level, cell: Cell) -> None:
        b = self.b

        def share(per_block: int) -> Iterator[Value]:
            """The cell's part of something that its block has."""
            if (count := per_block // level.cells) == 1:
                yield cell.local
            elif count:
                with b.counting("k", 0, count) as k:
                    yield self.join(cell.local, count, k)

        for inner in level.neighbours():
            for column in inner.columns:
                for at in share(column.scalars):
                    place = Place(self.arrays.column(column), (self.join(cell.block, column.scalars, at),))
                    b.store(place, ir.const(place.target, 0))
            for child in inner.children:
                for at in share(inner.cells * child.words):
                    b.store(self.word(level.pool, cell.block, child.start, at), ZERO)
                for at in share(child.hops[0].entries if child.hops else 0):
                    self._release(child.hops[0], cell.block, at)

    def up(self, level: Level, cell: Cell) -> tuple[Cell, Value]:
        """The inverse of `down`."""
        if not level.hops:
            local, number = self.split(cell.local, level.count) if level.cells > level.count else (ZERO, cell.local)
            return Cell(cell.block, local), number
        (block, number), scale = cell, level.chunk
        for pool in level.hops[::-1]:
            block, entry = self.owner(pool, block)
            local, digit = self.split(entry, pool.fanout) if pool.entries > pool.fanout else (ZERO, entry)
            number, scale = self.join(digit, scale, number), scale * pool.fanout
        return Cell(block, local), number

    def owner(self, pool: Pool, block: Value) -> tuple[Value, Value]:
        """The block above, and its entry that leads to this one, or did."""
        assert pool.parent
        key = self.b.op(ops.SUB, self.b.op(ops.ABS, self.b.load(self.word(pool, block, OWNER))), 1)
        return self.split(key, pool.entries) if pool.parent.parent else (ZERO, key)
