"""Where a sparse tree keeps its cells.

A pointer's active cells, and a list's chunks, are *blocks* of a pool. A block has a *record* of words in the pool's
index, which holds its tables, masks and lengths, and a share of each *column*, which holds a field. Block 0 is never
given out and stays zero, so a read that follows an empty table needs no test. All that is inactive is zero too.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glisk.runtime import session
from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.shapes import ShapeError
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.arrays.trees import SNodeTree, Splits
from glisk.transpiler.errors import DeviceError, KernelRuntimeError
from glisk.transpiler.ir.types import ArrayType, Numeric, Scalar

# A record begins with the number of the table's entry that leads to its block, counted from 1; 0 if the block is free,
# and negative once it has been deactivated. Then comes a word of the pool's list of blocks, which loops draw up.
OWNER, LISTED = 0, 1
# The root's record ends in two words for each pool: how many blocks it can give out, and the length of its list.
CAPACITY, COUNT = 0, 1

_FIRST_BYTES = 1 << 16
# A pool grows fourfold up to this size, and then doubles.
_SMALL_BYTES = 1 << 22
# The most entries in a table, and in each of the further tables that a larger one is cut into.
_POINTER_TABLES, _LONE_LIST_TABLES, _LIST_TABLES = (1 << 22, 4096), (1 << 18, 4096), (64, 64)
_LONE_CHUNK, _CHUNK = 4096, 256
# Under a mask that lies in no pool, a loop over this many cells first lists what is active.
_FEWEST_LISTED = 1 << 16


class Growing(Contents):
    """A pool's storage, for kernels. The extent only decides which arrays share a buffer: the smallest do."""

    grows = True

    def __init__(self, storage: Storage, scalar: Scalar, extent: int) -> None:
        super().__init__(storage, ArrayType(scalar, (extent,)), (extent,))


class Pool:
    """The root has one too, of a single block."""

    def __init__(self, structure: Structure, parent: Pool | None = None, cells: int = 1, fanout: int = 1) -> None:
        self.structure, self.parent, self.number = structure, parent, len(structure.pools)
        # Each of `cells` in a block of the parent has `fanout` entries in the table that leads here.
        self.fanout, self.entries = fanout, cells * fanout
        self.table = parent.reserve(self.entries) if parent else 0
        self.record = LISTED + 1 if parent else 0
        self.columns: list[Column] = []
        self.capacity, self.is_lists = 0, False
        self.index = structure.allocate("the index of a sparse block")
        structure.pools.append(self)

    def reserve(self, words: int) -> int:
        self.record += words
        return self.record - words

    @property
    def shares(self) -> list[tuple[Storage, int]]:
        """Each storage, and the bytes that a block has of it."""
        return [(self.index, 4 * self.record), *((column.storage, column.bytes) for column in self.columns)]

    def header(self, word: int) -> int:
        return self.structure.header + 2 * self.number + word

    def resize(self, capacity: int) -> None:
        for storage, share in self.shares:
            storage.grow((capacity + 1) * share)
        self.capacity = capacity
        if self.parent:
            self.structure.root.index.write(4 * self.header(CAPACITY), np.array([capacity], np.int32))

    def start(self) -> None:
        if self.parent is None:
            return self.resize(0)
        most = max(self.parent.capacity, 1) * self.entries
        self.resize(min(max(_FIRST_BYTES // sum(share for _, share in self.shares), 2), 2 * most))

    def grow(self) -> None:
        storage, share = max(self.shares, key=lambda pair: pair[1])
        limit = min(storage.device.capabilities.max_buffer_bytes, 2**31 - 16)
        capacity = min(self.capacity * (4 if storage.size < _SMALL_BYTES else 2), limit // share - 1)
        if capacity <= self.capacity:
            raise DeviceError(
                f"{storage.label} has outgrown the {limit:,} bytes that {storage.device.name} allows in one binding, "
                f"with {self.capacity:,} blocks of {share:,} bytes"
            )
        self.resize(capacity)


@dataclass(eq=False)
class Column:
    """A field's scalars. In each run of `tile` elements, the components lie in planes."""

    level: Level
    element: Numeric
    storage: Storage

    @property
    def contents(self) -> Contents:
        return Growing(self.storage, self.element.scalar, 1 << 30)

    @property
    def scalars(self) -> int:
        """Of one block."""
        return self.level.cells * self.element.size

    @property
    def bytes(self) -> int:
        return self.scalars * self.element.scalar.numpy.itemsize

    @property
    def tile(self) -> int:
        return self.level.cells // self.level.sparse.cells


class Listing(NamedTuple):
    """Room in the root's record for a count, and then a list: of a mask's active cells, or its words with any."""

    start: int
    most: int
    is_of_cells: bool


class Level:
    """A block as the user declared it. The topmost stands for all the dense ones above the first that is sparse."""

    def __init__(self, pool: Pool, parent: Level | None, kind: str, splits: Splits, chunk_size: int | None) -> None:
        self.structure, self.parent, self.kind = pool.structure, parent, kind
        # Stands for it in a kernel's description, without keeping it alive.
        self.token = object()
        self.splits = _multiplied(splits)
        self.extents: dict[int, int] = _multiplied([*(parent.extents.items() if parent else ()), *splits])
        self.count = math.prod(self.splits.values())
        self.children: list[Level] = []
        self.columns: list[Column] = []
        if max(self.count, *self.extents.values(), 0) >= 2**31:
            raise ShapeError(f"a block must have fewer than 2**31 cells, and so must each axis: not {self.shape}")
        above = parent.cells if parent else 1
        # Where its masks or lengths begin, in a record of its parent's pool.
        self.start = pool.reserve(above * self.words)
        # The cells in a block of its own pool, if it has one.
        self.chunk = 1
        tables = max(_POINTER_TABLES[0] // above, 64), _POINTER_TABLES[1]
        if kind == "dynamic":
            self.chunk = min(self.count, _LONE_CHUNK if self.is_lone else min(chunk_size or _CHUNK, _CHUNK))
            tables = _LONE_LIST_TABLES if self.is_lone else _LIST_TABLES
            if above > 8 and self.count > self.chunk * tables[0]:  # of many long lists, most are empty
                tables = min(tables[0], 4), tables[1]
        # The pools whose tables lead to its cells, the last being its own.
        self.hops: list[Pool] = []
        for fanout in _fanouts(-(-self.count // self.chunk), *tables) if kind in ("pointer", "dynamic") else ():
            self.hops.append(pool := Pool(self.structure, pool, 1 if self.hops else above, fanout))
            pool.is_lists = kind == "dynamic"
        # Where its cells lie, and how many are in a block there.
        self.pool = pool
        self.cells: int = self.chunk if self.hops else above * self.count
        self.listing: Listing | None = None

    @property
    def words(self) -> int:
        """Of mask or length, for each of its parent's cells."""
        return {"bitmasked": -(-self.count // 32), "dynamic": 1}.get(self.kind, 0)

    @property
    def is_lone(self) -> bool:
        """Whether it is the only list of its kind, and not one in each of many cells."""
        return self.kind == "dynamic" and self.parent is not None and not self.parent.extents

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.extents.values())

    @property
    def path(self) -> list[Level]:
        return [*(self.parent.path if self.parent else ()), self]

    @property
    def sparse(self) -> Level:
        """The nearest at or above it that is not dense."""
        return self.parent.sparse if self.kind == "dense" and self.parent else self

    def neighbours(self) -> Iterator[Level]:
        """It, and those under it whose cells lie in the same pool."""
        yield self
        for child in self.children:
            if not child.hops:
                yield from child.neighbours()

    def child(self, kind: str, splits: Splits, chunk_size: int | None = None) -> Level:
        """Dense children of one shape are one level, so that their fields share addresses."""
        if kind == "dense" and not splits:
            return self
        for other in self.children:
            if kind == other.kind == "dense" and other.splits == _multiplied(splits):
                return other
        if kind != "dense" and self.structure.is_used:
            raise KernelRuntimeError("a sparse block cannot be given another under it, once it has been used")
        self.children.append(Level(self.pool, self, kind, splits, chunk_size))
        return self.children[-1]

    def add_column(self, element: Numeric, label: str) -> Column:
        if self.structure.is_sealed:
            raise KernelRuntimeError(
                f"{label} cannot join a sparse block that a kernel has already deactivated cells of\n"
                "Place every field, and every `grad`, before using the block."
            )
        column = Column(self, element, self.structure.allocate(label))
        column.storage.grow((self.pool.capacity + 1) * column.bytes)
        self.columns.append(column)
        self.pool.columns.append(column)
        return column


class Structure:
    """A sparse block with only dense ones above it, and all that is under it."""

    def __init__(self, tree: SNodeTree, above: Splits) -> None:
        self._tree, self._session = tree, session.current()
        self.pools: list[Pool] = []
        self.root = Pool(self)
        self.top = Level(self.root, None, "dense", above, None)
        # Once it is used, its records are fixed. Once code has been made to zero its columns, so are those.
        self.is_used = self.is_sealed = False
        self.header = 0

    def allocate(self, label: str) -> Storage:
        storage = Storage(self._session, 0, label)
        self._tree.storages.add(storage)
        return storage

    @property
    def storages(self) -> list[Storage]:
        return [storage for pool in self.pools for storage, _ in pool.shares]

    def use(self) -> None:
        self.root.index.check_alive()
        if not self._tree.finalized:
            raise KernelRuntimeError("this block's FieldsBuilder is not finalized: call its `finalize()` first")
        if not self.is_used:
            self.is_used, self.header = True, self.root.reserve(2 * len(self.pools))
            for level in (each for each in self.top.neighbours() if each.kind == "bitmasked"):
                if (cells := max(each.cells for each in level.neighbours() if each.sparse is level)) >= _FEWEST_LISTED:
                    is_of_cells = level.count < 32 or cells >= 16 * level.cells
                    most = level.cells if is_of_cells else level.cells // level.count * level.words
                    level.listing = Listing(self.root.reserve(1 + most), most, is_of_cells)
            for pool in self.pools:
                pool.start()

    def checksum(self, column: Column) -> int:
        """Of the column and of what is active, but not of the lists that loops leave behind."""
        total = zlib.crc32(column.storage.peek().data, zlib.crc32(self.root.index.peek()[: 4 * self.header].data))
        for pool in self.pools[1:] if self.is_used else ():
            words = pool.index.peek().view(np.int32)
            words[LISTED :: pool.record] = 0
            total = zlib.crc32(words.data, total)
        return total

    def clear(self) -> None:
        """Deactivate everything."""
        for storage in self.storages:
            storage.check_alive()
            if storage.placed:
                words = self.header if storage is self.root.index else storage.size // 4
                storage.repeat(0, np.zeros(1, np.uint32), words)


def _multiplied(splits: Splits) -> dict[int, int]:
    return {axis: math.prod(n for other, n in splits if other == axis) for axis, _ in sorted(splits)}


def _fanouts(count: int, most: int, further: int) -> list[int]:
    return [count] if count <= most else [*_fanouts(-(-count // further), most, further), further]
