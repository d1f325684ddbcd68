"""Privatise reductions into one cell: a local for each thread, then one atomic for each group."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import u1
from glisk.transpiler.optimise.cache import when_contributing
from glisk.transpiler.optimise.demote import update_plainly
from glisk.transpiler.schedule.grid import Grid

# With groups of 256, this many words a thread fill the smallest shared memory.
_ACCUMULATED_WORDS = 16
# The threads of a 64-bit reduction on a device without 64-bit atomics.
_HANDED_OVER = 2048

Accumulators = dict[Place, ops.OpDef]
# From what two threads hold in some cells to what they would hold between them.
Fold = Callable[[dict[Place, Value], dict[Place, Value]], dict[Place, Value]]


def words(place: Place) -> int:
    """The 32-bit registers that a place's value takes, short vectors being padded in shared memory."""
    target = place.target
    return (4 if target.size == 3 else target.size) * (2 if target.scalar.bits == 64 else 1)


def only_accumulated(place: Place, op: ops.OpDef, found: list[ir.Access], used: set[Value]) -> bool:
    """Whether nothing in the loop can tell when the updates of `place` arrive."""
    return all(access.accumulation([each], used) is op or access.apart(place, each.place) for each in found)


def _find(grid: Grid) -> Accumulators:
    varying, used = access.defined_values(grid.body) | {grid.index}, access.used_values(grid.body)
    chosen: Accumulators = {}
    room = _ACCUMULATED_WORDS
    for root, found in access.accesses(grid.body).items():
        if not isinstance(root, ir.Array) or root.element.scalar is u1:
            continue
        fixed = {each.place: each.op for each in found if isinstance(each, ir.Atomic)}
        for place, op in fixed.items():
            if varying.isdisjoint(place.operands) and words(place) <= room and only_accumulated(place, op, found, used):
                chosen[place] = op
                room -= words(place)
    return chosen


def folding(b: Builder, cells: Accumulators) -> Fold:
    return lambda mine, theirs: {cell: b.op(op, mine[cell], theirs[cell]) for cell, op in cells.items()}


def combine(b: Builder, cells: Iterable[Place], fold: Fold, lanes: int, group_size: int) -> None:
    """Fold the cells over every run of `lanes` threads, into those of the run's first thread."""
    lane = b.op(ops.LANE).label("lane")
    parts = {cell: ir.Shared(cell.target, f"{cell.root.name}_of", (group_size,)) for cell in cells}
    for cell, shared in parts.items():
        b.store(Place(shared, (lane,)), b.load(cell))
    with b.counting("level", 1, lanes.bit_length()) as level:
        b.emit(ir.Barrier())
        gap = b.op(ops.SHR, lanes, level).label("gap")
        with b.when(b.op(ops.LT, lane if lanes == group_size else b.op(ops.MOD, lane, lanes), gap)):
            other = b.op(ops.ADD, lane, gap).label("other")
            theirs = {cell: b.load(Place(shared, (other,))) for cell, shared in parts.items()}
            for cell, total in fold({cell: b.load(cell) for cell in parts}, theirs).items():
                b.store(cell, total)
            for cell, shared in parts.items():
                b.store(Place(shared, (lane,)), b.load(cell))


class _Reducer(Rewriter):
    cells: dict[Place, Place]

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, ir.Atomic) and node.place in self.cells:
            return update_plainly(self, node.op, self.cells[node.place], self.value(node.value))
        return super().visit(node)


def needs_handing_over(grid: Grid, compilation: Compilation) -> bool:
    """Whether the loop has a reduction that the device has no atomics for."""
    return not compilation.capabilities.int64_atomics and any(place.target.scalar.bits == 64 for place in _find(grid))


def _hand_over(b: _Reducer, targets: Accumulators, prelude: Block) -> Block:
    """Have each thread leave its totals in memory. Returns the serial task that folds them in, with no atomics."""
    finish = Builder(b.fast_math)
    finish.splice(prelude)
    for place, op in targets.items():
        totals = ir.scratch(place.target, f"{place.root.name}_parts", (_HANDED_OVER,))
        b.store(Place(totals, (b.op(ops.THREAD),)), b.load(b.cells[place]))
        total = finish.variable("total", ir.const(place.target, ops.identity(op, place.target.scalar)))
        with finish.counting("thread", 0, _HANDED_OVER) as thread:
            update_plainly(finish, op, total, finish.load(Place(totals, (thread,))))
        with when_contributing(finish, op, value := finish.load(total)):
            update_plainly(finish, op, place, value)
    return finish.close()


def _fold_in(b: _Reducer, targets: Accumulators, group_size: int, together: bool) -> None:
    if together:
        cells = {b.cells[place]: op for place, op in targets.items()}
        combine(b, cells, folding(b, cells), group_size, group_size)
    with b.when(b.op(ops.EQ, b.op(ops.LANE), 0) if together else ir.const(u1, True)):
        for place, op in targets.items():
            with when_contributing(b, op, total := b.load(b.cells[place])):
                b.atomic(op, place, total)


def _needs_few_atomics(targets: Accumulators, compilation: Compilation) -> bool:
    """Iterations with loops of their own are uneven enough to want a thread each, but each atomic rounds a float sum.

    Without groups to add up in, `spread` takes care of that.
    """
    is_rounded = any(op is ops.ADD and place.target.scalar.is_float for place, op in targets.items())
    return is_rounded and compilation.policy.reduces_in_groups


def privatise_reductions(grid: Grid, compilation: Compilation) -> Grid:
    """Safe because the order of a parallel reduction is never promised, and nothing reads the cell meanwhile."""
    targets = _find(grid)
    if not targets:
        return grid
    b = _Reducer(compilation.fast_math)
    b.splice(grid.before)
    b.cells = {
        place: b.variable(f"{place.root.name}_part", ir.const(place.target, ops.identity(op, place.target.scalar)))
        for place, op in targets.items()
    }
    body = b.block(grid.body)
    b.open()
    if needs_handing_over(grid, compilation):
        grid = replace(grid, finish=_hand_over(b, targets, grid.before), size=_HANDED_OVER, exact=False)
    else:
        _fold_in(b, targets, grid.group_size, together=compilation.policy.reduces_in_groups)
        if not access.effects(body).has_loop or _needs_few_atomics(targets, compilation):
            grid = replace(grid, most_threads=2 * compilation.capabilities.resident_threads)
    after = b.close()
    return replace(grid, before=b.close(), body=body, after=after)
