"""Give each group its own copy, in shared memory, of a small array that all threads accumulate into."""

from __future__ import annotations

from dataclasses import dataclass, replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.access import accumulation
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.optimise.cache import when_contributing
from glisk.transpiler.schedule.grid import Grid, unravel
from glisk.transpiler.schedule.merge import sums_rows
from glisk.transpiler.schedule.reduce import words

# A loop with more updates than this is a scatter into a large grid, not a histogram.
_UNSIZED_UPDATES = 2


@dataclass(frozen=True)
class _Copy:
    shared: ir.Shared
    op: ops.OpDef
    # How many elements are private: all of the array's or, if they turn out not to fit, none.
    length: Value


class _Copier(Rewriter):
    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation.fast_math)
        self.copies: dict[ir.Array, _Copy] = {}

    def add_copy(self, array: ir.Array, op: ops.OpDef, capacity: int) -> None:
        length: Value = ir.integer(1)
        for extent in array.extents:
            length = self.op(ops.MUL, length, extent)
        length = self.op(ops.SELECT, self.op(ops.LE, length, capacity), length, 0).label(f"{array.name}_private")
        self.copies[array] = _Copy(ir.Shared(array.element, f"{array.name}_own", (capacity,)), op, length)

    def visit(self, node: ir.Node) -> Value | None:
        if not (
            isinstance(node, ir.Atomic) and isinstance(array := node.place.root, ir.Array) and array in self.copies
        ):
            return super().visit(node)
        copy, place, value = self.copies[array], self.place(node.place), self.value(node.value)
        slot: Value = ir.integer(0)
        for index, extent, start in zip(place.indices, array.extents, array.type.starts, strict=True):
            slot = self.op(ops.ADD, self.op(ops.MUL, slot, extent), self.op(ops.SUB, index, start))
        private = self.within(slot.label("slot"), 0, copy.length)
        if place.guard is not None:
            private = place.guard if array.type.count is not None else self.op(ops.AND, place.guard, private)
        self.open()
        self.atomic(node.op, Place(copy.shared, (slot,), place.path), value)
        inside = self.close()
        self.open()
        if array.type.count is None:
            self.atomic(node.op, place, value)
        self.branch(private, inside, self.close())
        return None

    def clear(self, group_size: int) -> None:
        for array, copy in self.copies.items():
            with self.counting("slot", self.op(ops.LANE), copy.length, group_size) as slot:
                scalar = array.element.scalar
                self.store(Place(copy.shared, (slot,)), ir.const(scalar, ops.identity(copy.op, scalar)))
        self.emit(ir.Barrier())

    def flush(self, group_size: int) -> None:
        self.emit(ir.Barrier())
        for array, copy in self.copies.items():
            with self.counting("slot", self.op(ops.LANE), copy.length, group_size) as slot:
                total = self.load(Place(copy.shared, (slot,))).label("total")
                with when_contributing(self, copy.op, total):
                    coordinates = zip(unravel(self, slot, list(array.extents)), array.type.starts, strict=True)
                    indices = tuple(self.op(ops.ADD, coordinate, start) for coordinate, start in coordinates)
                    self.atomic(copy.op, Place(array, indices), total)


def privatise_arrays(grid: Grid, compilation: Compilation) -> Grid:
    """Safe when the loop only accumulates into the array, with one op, and never looks at it."""
    b, used = _Copier(compilation), access.used_values(grid.body)
    b.splice(grid.before)
    policy = compilation.policy
    looping = access.effects(grid.body).has_loop
    reduced = (root for root in access.accesses(grid.after) if isinstance(root, ir.Shared))
    room = compilation.shared_room - sum(4 * words(Place(root, (grid.index,))) * grid.group_size for root in reduced)
    for array, found in access.accesses(grid.body).items():
        if not isinstance(array, ir.Array) or array.element.scalar.bits != 32:
            continue
        op, element_bytes, count = accumulation(found, used), 4 * array.element.size, array.type.count
        capacity = policy.unsized_private_bytes // element_bytes if count is None else count
        if count is None:
            worthwhile = grid.width > 1 or len(found) <= _UNSIZED_UPDATES
        else:
            updates = len(found) * (policy.updates_per_private_element if looping else 1)
            worthwhile = (
                not isinstance(grid.size, int) or grid.size * updates >= policy.updates_per_private_element * count
            )
        if compilation.capabilities.subgroup_size == 32 and op is ops.ADD and sums_rows(found, grid):
            continue
        if op is not None and worthwhile and 0 < capacity * element_bytes <= room:
            b.add_copy(array, op, capacity)
            room -= capacity * element_bytes
    if not b.copies:
        return grid
    b.clear(grid.group_size)
    body = b.block(grid.body)
    b.open()
    b.splice(grid.after)
    b.flush(grid.group_size)
    after = b.close()
    return replace(
        grid, before=b.close(), body=body, after=after, most_threads=compilation.capabilities.resident_threads
    )
