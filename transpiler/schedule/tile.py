"""All-pairs loops: stage what every thread reads in shared memory, and share a reduction among lanes."""

from __future__ import annotations

from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import sizes
from glisk.transpiler.analysis.speculation import trips
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Node, Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import i32, u1
from glisk.transpiler.schedule.grid import Grid
from glisk.transpiler.schedule.reduce import combine, folding
from glisk.transpiler.schedule.sweeps import Sweep, Sweeps
from glisk.transpiler.schedule.threads import has_surplus


class _Tiler(Rewriter):
    def __init__(self, sweeps: Sweeps, compilation: Compilation) -> None:
        super().__init__(compilation.fast_math)
        grid, lanes = sweeps.grid, sweeps.lanes
        self._grid, self._plan = grid, sweeps
        self._lanes, self._size = lanes, grid.group_size
        self._sweeps = {loop: sweep for loop, sweep in sweeps.found.items() if sweep.staged or lanes > 1}
        self._tiles: dict[Node, Place] = {}
        self._branches: dict[Node, Node] = {}
        self.splice(grid.before)
        self._lane = self.op(ops.LANE).label("lane")
        self._part = self.op(ops.MOD, self._lane, self._lanes).label("part")

    def run_group(self, first: Value, surplus: bool) -> None:
        """Emit a group's share of the iterations, which starts at `first`."""
        grid = self._grid
        item = self.op(ops.ADD, first, self.op(ops.FLOOR_DIV, self._lane, self._lanes))
        self._active: Value = ir.const(u1, True)
        if surplus:
            # Surplus threads must still meet the barriers, so they shadow the last iteration, writing nothing.
            self._active = self.op(ops.LT, item, grid.count).label("active")
            item = self.op(ops.MIN, item, self.op(ops.SUB, grid.count, 1))
        self.values[grid.index] = item.label(grid.index.name)
        self._leads = self.op(ops.AND, self._active, self.op(ops.EQ, self._part, 0)).label("leads")
        # Who may write memory at this point; None when the code is already under that test.
        self._writer: Value | None = self._leads
        self.replay(self._plan.head)
        self._writer = None
        with self.when(self._leads):
            self.replay(self._plan.tail)

    def visit(self, node: Node) -> Value | None:
        if node in self._tiles:
            return self.load(self._tiles[node])
        if isinstance(node, ir.For) and node in self._sweeps:
            self._sweep(node, self._sweeps[node])
            return None
        if self._writer and isinstance(node, ir.Store | ir.Atomic) and isinstance(node.place.root, ir.Array):
            with self.when(self._writer):
                super().visit(node)
            return None
        return super().visit(self._branches.get(node, node))

    def _sweep(self, loop: ir.For, sweep: Sweep) -> None:
        start, stop = self.value(loop.start), self.value(loop.stop)
        search = sweep.search if self._lanes > 1 else None
        with self.when(self.op(ops.NE, self._part, 0)):
            for cell, op in sweep.reductions.items():
                self.store(cell, ir.const(cell.target, ops.identity(op, cell.target.scalar)))
        if search:
            self.store(search.turn, ir.integer(int(i32.min)))
            noting = replace(search.branch, then=(*search.branch.then, ir.Store(search.turn, loop.index)))
            self._branches[search.branch] = noting
        self._writer = self._active
        if sweep.staged:
            self._tiled(loop, sweep, start, stop)
        else:
            first = self.op(ops.ADD, start, self._part)
            with self.counting(loop.index.name or "j", first, stop, self._lanes) as self.values[loop.index]:
                self.replay(loop.body)
        self._writer = self._leads
        if self._lanes == 1:
            return
        folds = [folding(self, sweep.reductions), *([search.fold(self)] if search else [])]

        def fold(mine: dict[Place, Value], theirs: dict[Place, Value]) -> dict[Place, Value]:
            return {cell: value for each in folds for cell, value in each(mine, theirs).items()}

        # Even with nothing to fold, its barriers keep the first lane from writing what the others have yet to read.
        combine(self, sweep.carried, fold, self._lanes, self._size)

    def _tiled(self, loop: ir.For, sweep: Sweep, start: Value, stop: Value) -> None:
        count = trips(loop)
        whole_tiles = count is not None and count % self._size == 0
        tiles = {load: ir.Shared(load.type, f"{load.place.root.name}_tile", (self._size,)) for load in sweep.staged}
        with self.counting("base", start, stop, self._size) as base:
            self.emit(ir.Barrier())
            stager = Rewriter(self.fast_math)
            stager.values, stager.copying = dict(self.values), True
            stager.values[loop.index] = stager.op(ops.ADD, base, self._lane)
            stager.replay(sweep.addressing)
            for load, tile in tiles.items():
                place = stager.place(load.place)
                exists = whole_tiles and load in sweep.certain
                stager.store(Place(tile, (self._lane,)), stager.load(place if exists else stager.guarded(place)))
            self.splice(stager.close())
            self.emit(ir.Barrier())

            length = self._size if whole_tiles else self.op(ops.MIN, self.op(ops.SUB, stop, base), self._size)
            steps = self._size // self._lanes if whole_tiles else None
            with self.counting("k", *((0, steps, 1) if steps else (self._part, length, self._lanes))) as k:
                slot = self.op(ops.ADD, self.op(ops.MUL, k, self._lanes), self._part).label("slot") if steps else k
                self._tiles = {load: Place(tile, (slot,)) for load, tile in tiles.items()}
                self.values[loop.index] = self.op(ops.ADD, base, slot).label(loop.index.name)
                self.replay(loop.body)


def tile(sweeps: Sweeps, compilation: Compilation) -> ir.Task | Grid:
    """Schedule a grid that has something to stage, or several lanes to an iteration. Hand any other back."""
    grid = sweeps.grid
    if any(sweep.staged for sweep in sweeps.found.values()):
        compilation.applied.add("tile")
    elif sweeps.lanes == 1:
        return grid
    b, per_group = _Tiler(sweeps, compilation), grid.group_size // sweeps.lanes
    first = b.op(ops.MUL, b.op(ops.GROUP), per_group)
    if grid.exact:
        b.run_group(first, has_surplus(grid.count, per_group, compilation))
    else:
        with b.counting("first", first, grid.count, b.op(ops.MUL, b.op(ops.GROUP_COUNT), per_group)) as turn:
            b.run_group(turn, True)
            b.emit(ir.Barrier())
    return grid.as_task(b.close(), sizes.divide_up(grid.size, per_group))
