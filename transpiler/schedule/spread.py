"""Keep a float sum from stalling where no group adds up its threads' shares: ones stop counting at 2**24."""

from __future__ import annotations

from dataclasses import dataclass, replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import f32
from glisk.transpiler.optimise.cache import when_contributing
from glisk.transpiler.optimise.demote import update_plainly
from glisk.transpiler.schedule.grid import Grid, unravel
from glisk.transpiler.schedule.reduce import only_accumulated

_COPIES = 256
# The elements of one array that get copies, and of all: one thread folds them, within Mesa's limit on loops.
_MOST_ELEMENTS, _ROOM = 64, 192
# So few iterations lose too little to be worth a second dispatch.
_FEW_ITERATIONS = 1024
# A loop with more updates of an array than this is a scatter into a large grid.
_UNSIZED_UPDATES = 2


@dataclass(frozen=True)
class _Subtotals:
    array: ir.Array
    # The one element that they are for, or None if they are for the whole array.
    element: Place | None
    # By copy and element. Zero between launches.
    parts: ir.Array

    def length(self, b: Builder) -> Value:
        """How many elements have copies: none, if the array turns out to be large."""
        length: Value = ir.integer(1)
        for extent in () if self.element else self.array.extents:
            length = b.op(ops.MUL, length, extent)
        return b.op(ops.SELECT, b.op(ops.LE, length, self.parts.extents[1]), length, 0)


class _Spreader(Rewriter):
    subtotals: dict[ir.Node, _Subtotals]

    def visit(self, node: ir.Node) -> Value | None:
        if not isinstance(node, ir.Atomic) or (found := self.subtotals.get(node)) is None:
            return super().visit(node)
        array, place, value = found.array, self.place(node.place), self.value(node.value)
        slot: Value = ir.integer(0)
        if found.element is None:
            for index, extent, start in zip(place.indices, array.extents, array.type.starts, strict=True):
                slot = self.op(ops.ADD, self.op(ops.MUL, slot, extent), self.op(ops.SUB, index, start))
        copied = self.within(slot, 0, found.length(self))
        if place.guard is not None:
            copied = self.op(ops.AND, place.guard, copied)
        self.open()
        self.atomic(
            ops.ADD, Place(found.parts, (self.op(ops.MOD, self.op(ops.GROUP), _COPIES), slot), place.path), value
        )
        spread = self.close()
        self.open()
        self.atomic(ops.ADD, place, value)
        self.branch(copied, spread, self.close())
        return None


def _find(grid: Grid) -> dict[ir.Node, _Subtotals]:
    """The atomic additions to redirect: those that `reduce` left after long iterations, and those into small arrays."""
    code, looping = grid.body + grid.after, access.effects(grid.body).has_loop
    used, in_body = access.used_values(code), access.effects(grid.body).writes
    chosen: dict[ir.Node, _Subtotals] = {}
    room = _ROOM
    for array, found in access.accesses(code).items():
        if not isinstance(array, ir.Array) or array.element.scalar is not f32:
            continue
        count = array.type.count
        groups: dict[Place | None, list[ir.Access]] = {}
        if array in in_body and access.accumulation(found, used) is ops.ADD:
            if len(found) <= _UNSIZED_UPDATES if count is None else 0 < count <= _MOST_ELEMENTS:
                groups[None] = found
        if looping and not groups:
            for each in access.accesses(grid.after).get(array, ()):
                if only_accumulated(each.place, ops.ADD, found, used):
                    groups.setdefault(each.place.whole, []).append(each)
        for element, atomics in groups.items():
            size = 1 if element else count or _MOST_ELEMENTS
            if size <= room:
                parts = ir.scratch(array.element, f"{array.name}_parts", (_COPIES, size))
                chosen.update(dict.fromkeys(atomics, _Subtotals(array, element, parts)))
                room -= size
    return chosen


def _fold_in(grid: Grid, subtotals: list[_Subtotals], fast_math: bool) -> Block:
    b = Rewriter(fast_math)
    b.splice(grid.before)
    groups = b.op(ops.ADD, b.op(ops.FLOOR_DIV, grid.count, grid.group_size), 1)
    copies = b.op(ops.MIN, groups, _COPIES).label("copies")
    for each in subtotals:
        array, zero = each.array, ir.const(each.array.element, 0)
        with b.counting("slot", 0, each.length(b)) as slot:
            total = b.variable("total", zero)
            with b.counting("copy", 0, copies) as copy:
                update_plainly(b, ops.ADD, total, b.load(Place(each.parts, (copy, slot))))
                b.store(Place(each.parts, (copy, slot)), zero)
            with when_contributing(b, ops.ADD, value := b.load(total)):
                update_plainly(b, ops.ADD, each.element or _element(b, array, slot), value)
    return b.close()


def _element(b: Builder, array: ir.Array, slot: Value) -> Place:
    coordinates = zip(unravel(b, slot, list(array.extents)), array.type.starts, strict=True)
    return Place(array, tuple(b.op(ops.ADD, coordinate, start) for coordinate, start in coordinates))


def spread_sums(grid: Grid, compilation: Compilation) -> Grid:
    """Let groups add into different copies, which a serial task then folds in. Safe as `reduce` is."""
    few = grid.exact and isinstance(grid.size, int) and grid.size <= _FEW_ITERATIONS
    if compilation.policy.reduces_in_groups or grid.finish or few or not (subtotals := _find(grid)):
        return grid
    b = _Spreader(compilation.fast_math)
    b.subtotals = subtotals
    finish = _fold_in(grid, list(dict.fromkeys(subtotals.values())), compilation.fast_math)
    return replace(grid, body=b.block(grid.body), after=b.block(grid.after), finish=finish)
