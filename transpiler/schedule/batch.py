"""Speed up cell lists: loops with bounds of each thread's own, that gather through an array of indices."""

from __future__ import annotations

from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.speculation import is_harmless
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Node, Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import i32, tensor, u1
from glisk.transpiler.schedule.grid import Grid

_BATCH = 4


def fetchable(loop: ir.For, written: set[ir.Root], room: int) -> list[Value]:
    """The loads that every iteration makes whatever the others did, with the ops that lead to them."""
    blocked = access.defined_values(loop.body)
    free: list[Value] = []
    for node in loop.body:
        if not isinstance(node, Value) or not blocked.isdisjoint(node.operands):
            continue
        if isinstance(node, ir.Load) and isinstance(node.place.root, ir.Array) and node.place.root not in written:
            room -= node.type.size
        elif not is_harmless(node):
            continue
        if room >= 0:
            free.append(node)
            blocked.remove(node)
    needed: set[Value] = set()
    for node in reversed(free):
        if isinstance(node, ir.Load) or node in needed:
            needed.update((node, *node.operands))
    return [node for node in free if node in needed]


def _gathers(fetched: list[Value]) -> bool:
    loaded: set[Value] = set()
    for node in fetched:
        if isinstance(node, ir.Load) and not loaded.isdisjoint(node.operands):
            return True
        if isinstance(node, ir.Load) or not loaded.isdisjoint(node.operands):
            loaded.add(node)
    return False


class _Batcher(Rewriter):
    def __init__(self, grid: Grid, compilation: Compilation) -> None:
        super().__init__(compilation.fast_math)
        self._found = access.accesses(grid.before + grid.body + grid.after)
        self._room = compilation.policy.most_fetched_scalars
        self._written = access.effects(grid.body).writes

    def visit(self, node: Node) -> Value | None:
        if isinstance(node, ir.For) and node.step is ir.integer(1) and node.index.type is i32:
            inside = access.effects(node.body)
            if not (inside.has_loop or inside.jumps) and _gathers(
                fetched := fetchable(node, self._written, self._room)
            ):
                self._batch(node, fetched)
                return None
        return super().visit(node)

    def _four_at_once(self, node: ir.Load, loop: ir.For) -> ir.Array | None:
        """The array seen as groups of four, if `node` alone reads it, along a row from its start."""
        if loop.start is not ir.integer(0):
            return None
        array, indices = node.place.root, node.place.indices
        if not isinstance(array, ir.Array) or self._found[array] != [node] or indices[-1:] != (loop.index,):
            return None
        type, row = array.type, array.type.shape[-1]
        fixed = access.defined_values((loop,)).isdisjoint((*indices[:-1], node.place.guard))
        if not fixed or type.element is not i32 or type.order or type.offset or row is None or row % _BATCH:
            return None
        type = replace(type, element=tensor(i32, (_BATCH,)), shape=(*type.shape[:-1], row // _BATCH))
        return replace(array, type=type, extents=(*array.extents[:-1], ir.integer(row // _BATCH)), wide=True)

    def _batch(self, loop: ir.For, fetched: list[Value]) -> None:
        stop, outer = self.value(loop.stop), self.values
        with self.counting(loop.index.name or "k", self.value(loop.start), stop, _BATCH) as first:
            left = self.op(ops.SUB, stop, first).label("left")
            rows: dict[Value, Value] = {}
            for node in fetched:
                if isinstance(node, ir.Load) and (view := self._four_at_once(node, loop)):
                    indices = (*self.each(node.place.indices[:-1]), self.op(ops.FLOOR_DIV, first, _BATCH))
                    rows[node] = self.load(Place(view, indices, (), self.condition(node.place.guard))).label(
                        f"{view.name}4"
                    )
            self.copying = True
            turns = []
            for number in range(_BATCH):
                # A turn past the end fetches what the first did, which is sure to exist.
                real = self.op(ops.GT, left, number) if number else ir.const(u1, True)
                self.values = {**outer, loop.index: self.op(ops.SELECT, real, self.op(ops.ADD, first, number), first)}
                for node, row in rows.items():
                    picked = self.op(ops.SELECT, real, self.component(row, number), self.component(row, 0))
                    self.values[node] = picked.label(node.name)
                self.replay(node for node in fetched if node not in rows)
                turns.append((real, self.values))
            for real, self.values in turns:
                with self.when(real):
                    self.replay(node for node in loop.body if node not in fetched)
            self.values, self.copying = outer, False


def batch_gathers(grid: Grid, compilation: Compilation) -> Grid:
    """Fetch for four iterations, then run them in order: the waits overlap, and a row of indices is one load.

    Safe because nothing in the task writes the arrays that are fetched.
    """
    if sum(1 for _ in ir.walk(grid.body)) > compilation.policy.longest_batched:
        return grid
    body = _Batcher(grid, compilation).block(grid.body)
    return grid if body is grid.body else replace(grid, body=body)
