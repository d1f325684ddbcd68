"""What one trace has done with sparse fields, and the arrays that stand for their memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from glisk.runtime.arrays.captures import Captures, Lowering
from glisk.runtime.sparse.layout import Column, Growing, Level, Pool, Structure
from glisk.runtime.sparse.walks import Cell
from glisk.transpiler import ir
from glisk.transpiler.ir.types import i32

_MOST_POOLS = 256


class Visit(NamedTuple):
    """Indices whose cell is known, and active: those of a loop's iteration, or of an item being appended."""

    level: Level
    starts: tuple[int, ...]
    indices: tuple[ir.Value, ...]
    cell: Cell


class Usage(Lowering):
    order = 1

    def __init__(self, captures: Captures) -> None:
        super().__init__(captures)
        # The array that the front end takes for each column.
        self.stand_ins: dict[Column, ir.Array] = {}
        # Those whose fields have a `grad` or a `dual`.
        self.twinned: set[Column] = set()
        self.indices: set[ir.Array] = set()
        self.visits: list[Visit] = []
        # The structures that the kernel looks at the activity of, and those that it may change.
        self.observed: set[Structure] = set()
        self.activated: set[Structure] = set()
        self.deactivated: dict[Structure, None] = {}
        # The levels that it loops over, and those that it has promised not to activate.
        self.looped: dict[Level, None] = {}
        self.unactivated: set[Level] = set()
        # The pools that it takes blocks from, each of which has a flag.
        self.claimed: dict[Pool, int] = {}
        self.flags = ir.scratch(i32, "shortages", (_MOST_POOLS,))

    def follow(self, new: Callable[[ir.Value], ir.Value]) -> None:
        self.visits = [
            x._replace(indices=tuple(map(new, x.indices)), cell=Cell(*map(new, x.cell))) for x in self.visits
        ]

    def visited(self) -> set[tuple[ir.Value, ...]]:
        return {each.indices for each in self.visits if not all(isinstance(x, ir.Const) for x in each.indices)}

    def index(self, pool: Pool) -> ir.Array:
        self.indices.add(array := self.captures.declare(Growing(pool.index, i32, 1 << 20), "blocks"))
        return array

    def column(self, column: Column) -> ir.Array:
        name = self.stand_ins[column].name if column in self.stand_ins else "field"
        return self.captures.declare(column.contents, name)

    def shortage(self, pool: Pool, position: ir.Position | None = None) -> ir.Place:
        advice = (
            "Activate the cells before the tape, and write only to the cell that a loop visits; or use `bitmasked`."
        )
        self.captures.refuse_gradient(f"may take a block for a sparse field\n{advice}", position)
        return ir.Place(self.flags, (ir.integer(self.claimed.setdefault(pool, len(self.claimed))),))
