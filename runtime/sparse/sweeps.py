"""Loops over a whole pool: to visit its active cells, and to free the blocks that have been deactivated."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from glisk.runtime.sparse.layout import CAPACITY, COUNT, LISTED, OWNER, Level, Listing, Pool, Structure
from glisk.runtime.sparse.walks import ROOT, ZERO, Cell, Walker
from glisk.transpiler import ir
from glisk.transpiler.ir import Place, Value, ops
from glisk.transpiler.ir.types import i32


class Sweeper(Walker):
    """It emits parallel loops, so it must stand at a kernel's top level."""

    @contextmanager
    def _parallel(self, name: str, stop: Value) -> Iterator[Value]:
        index = ir.Index(i32, name=name)
        self.b.open()
        yield index
        self.b.emit(ir.Parallel(self.b.close(), (index,), (ZERO,), (stop,), position=self.b.position))

    def _list(self, pool: Pool, is_wanted: Callable[[Value], Value]) -> Value:
        """Draw up the pool's list, and give its length."""
        b, count = self.b, self.header(pool, COUNT)
        b.store(count, ZERO)
        with self._parallel("before", b.load(self.header(pool, CAPACITY))) as before:
            block = b.op(ops.ADD, before, 1).label("block")
            with b.when(is_wanted(block)):
                b.store(self.word(pool, b.atomic(ops.ADD, count, ir.integer(1)), LISTED), block)
        return b.load(count)

    def _listed(self, pool: Pool, number: Value) -> Value:
        return self.b.load(self.word(pool, number, LISTED)).label("block")

    def _list_mask(self, mask: Level, listing: Listing) -> Value:
        b, count = self.b, self.word(mask.pool, ZERO, listing.start)
        b.store(count, ZERO)
        with self._parallel("group", ir.integer(listing.most)) as group:
            if listing.is_of_cells:
                (is_wanted,) = self.is_marked(mask, *self.up(mask, Cell(ZERO, group)))
            else:
                is_wanted = b.op(ops.NE, b.load(self.word(mask.pool, ZERO, mask.start, group)), 0)
            with b.when(is_wanted):
                b.store(self.word(mask.pool, ZERO, listing.start + 1, b.atomic(ops.ADD, count, ir.integer(1))), group)
        return b.load(count)

    def _under_mask(self, target: Level, listing: Listing, item: Value) -> tuple[Cell, list[Value]]:
        """An iteration's cell, and any test of whether there is one: a mask's last word has bits to spare."""
        b, mask = self.b, target.sparse
        number, inner = self.split(item, each := target.cells // mask.cells)
        number, bit = self.split(number, 1 if listing.is_of_cells else 32)
        group = b.load(self.word(mask.pool, ZERO, listing.start + 1, number))
        if listing.is_of_cells or mask.count % 32 == 0:
            return Cell(ZERO, self.join(group if listing.is_of_cells else self.join(group, 32, bit), each, inner)), []
        above, word = self.split(group, mask.words)
        own = self.join(word, 32, bit)
        local = self.join(above, mask.count, b.op(ops.MIN, own, mask.count - 1))
        return Cell(ZERO, self.join(local, each, inner)), [b.op(ops.LT, own, mask.count)]

    def prepare(self, level: Level) -> Value:
        """How many iterations a loop over the level's cells takes. Those that are activated later are left out."""
        b, pool = self.b, level.pool
        if listing := level.sparse.listing:
            each = level.cells // level.sparse.cells * (1 if listing.is_of_cells else 32)
            return b.op(ops.MUL, self._list_mask(level.sparse, listing), each)
        if pool.parent is None:
            return ir.integer(level.cells)
        if level.is_lone:
            return b.load(self.length(level, ROOT))
        blocks = self._list(pool, lambda block: b.op(ops.NE, b.load(self.word(pool, block, OWNER)), 0))
        return b.op(ops.MUL, blocks, level.cells)

    def visit(self, target: Level, item: Value) -> tuple[Cell, list[Value], Value]:
        """For one of those iterations: its cell, the cell's coordinates, and whether it is active."""
        b = self.b
        if target.is_lone:
            return self.down(target, ROOT, item), [item], b.all_of([])
        listing = target.sparse.listing
        found, tests = self._under_mask(target, listing, item) if listing else (Cell(ZERO, item), [])
        if target.pool.parent:
            number, local = self.split(item, target.cells)
            found = Cell(self._listed(target.pool, number), local)
        cell = found
        coordinates: dict[int, Value] = dict.fromkeys(target.extents, ZERO)
        for level in target.path[::-1]:
            cell, number = self.up(level, cell)
            if level.pool is target.pool:  # a block is only ever under active cells
                tests += self.is_marked(level, cell, number)
            for k, (axis, extent) in reversed(list(enumerate(level.splits.items()))):
                number, digit = self.split(number, extent) if k else (ZERO, number)
                coordinates[axis] = self.join(digit, target.extents[axis] // level.extents[axis], coordinates[axis])
        return found, list(coordinates.values()), b.all_of(tests)

    def collect(self, structure: Structure) -> None:
        """Zero and free each block that no table leads to. A pool comes after its parent, so nothing is missed."""
        for pool in structure.pools[1:]:
            self._collect(pool)

    def _collect(self, pool: Pool) -> None:
        b = self.b

        def is_garbage(block: Value) -> Value:
            garbage, owner = b.variable("is_garbage", b.op(ops.NOT, b.all_of([]))), self.word(pool, block, OWNER)
            with b.when(b.op(ops.NE, key := b.load(owner), 0)):
                entry = b.load(table := self.entry(pool, *self.owner(pool, block)))
                b.store(garbage, b.op(ops.NE, entry, block))
                with b.when(b.op(ops.EQ, entry, b.op(ops.NEG, block))):
                    b.store(table, ZERO)
                # A kernel that raced to activate and deactivate one cell may have left it both.
                with b.when(b.op(ops.LT, key, 0)):
                    b.store(owner, b.op(ops.NEG, key))
            return b.load(garbage)

        shares = [(self.arrays.index(pool), pool.record), *((self.arrays.column(x), x.scalars) for x in pool.columns)]
        widest = max(share for _, share in shares)
        with self._parallel("item", b.op(ops.MUL, self._list(pool, is_garbage), widest)) as item:
            number, at = self.split(item, widest)
            block = self._listed(pool, number)
            for k, (array, share) in enumerate(shares):
                with b.when(b.all_of([b.op(ops.LT, at, share), *([] if k else [b.op(ops.NE, at, LISTED)])])):
                    b.store(Place(array, (self.join(block, share, at),)), ir.const(array.element, 0))
