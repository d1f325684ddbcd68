"""Let each thread of a streaming loop take four elements, in one access to each array."""

from __future__ import annotations

from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access, sizes
from glisk.transpiler.analysis.linear import linear
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import ArrayType, i32, tensor, u1
from glisk.transpiler.optimise.demote import update_plainly
from glisk.transpiler.schedule.grid import Grid
from glisk.transpiler.schedule.merge import sums_rows

_WIDTH = 4


def is_streamed(array: ir.Array, found: list[ir.Access], grid: Grid) -> bool:
    """Whether iteration k touches the array's k-th word, always, and no other."""
    loop, type = grid.loop, array.type
    in_order = not type.offset and not type.order and loop.stops[1:] == array.extents[1:]
    plain = array.slot is not None and not type.element.shape and type.element.scalar.bits == 32
    certain = set(grid.body)
    writes = [each for each in found if not isinstance(each, ir.Load)]
    return (
        in_order
        and plain
        and all(each.place.indices == grid.coordinates and not each.place.guard for each in found)
        and not certain.isdisjoint(writes or found)
    )


class _Widener(Rewriter):
    cells: dict[ir.Root, ir.Root]
    slot: Value

    def visit(self, node: ir.Node) -> Value | None:
        if not (isinstance(node, ir.Access) and node.place.root in self.cells):
            return super().visit(node)
        place = Place(self.cells[node.place.root], (), (self.slot,))
        if isinstance(node, ir.Load):
            return self.load(place)
        if isinstance(node, ir.Atomic):
            return update_plainly(self, node.op, place, self.value(node.value))
        self.store(place, self.value(node.value))
        return None


def _streamed_arrays(grid: Grid) -> dict[ir.Array, list[ir.Access]]:
    """Empty if the loop also walks some array in step with these, as that would stop being coalesced."""
    streamed = {}
    for root, found in access.accesses(grid.body).items():
        if not isinstance(root, ir.Array):
            continue
        if is_streamed(root, found, grid):
            streamed[root] = found
            continue
        forms = [linear(index) for each in found for index in each.place.indices]
        moving = linear(grid.coordinates[-1]).terms
        if sums_rows(found, grid) or any(term in dict(form.terms) for term, _ in moving for form in forms):
            return {}
    return streamed


def vectorise(grid: Grid, compilation: Compilation) -> Grid:
    """Iterations are independent, so four can load before any stores. Buffers are padded to a multiple of four."""
    inside = access.effects(grid.body)
    if inside.has_loop or inside.jumps or sum(1 for _ in ir.walk(grid.body)) > compilation.policy.longest_vectorised:
        return grid
    if isinstance(grid.size, int) and grid.size < _WIDTH * compilation.capabilities.resident_threads:
        return grid
    if not grid.coordinates or any(start is not ir.integer(0) for start in grid.loop.starts):
        return grid
    streamed = _streamed_arrays(grid)
    if not streamed:
        return grid

    b = _Widener(compilation.fast_math)
    b.splice(grid.before)
    even = isinstance(grid.count, ir.Const) and grid.count.value % _WIDTH == 0
    count = b.op(ops.ADD, b.op(ops.FLOOR_DIV, b.op(ops.SUB, grid.count, 1), _WIDTH), 1)
    quad = ir.Index(i32, name="quad")
    b.open()
    first = b.op(ops.MUL, quad, _WIDTH)
    left = b.op(ops.SUB, grid.count, first).label("left")
    views, b.cells = {}, {}
    for array, found in streamed.items():
        element, words = tensor(array.element.scalar, (_WIDTH,)), array.type.count
        type = ArrayType(element, (None if words is None else -(-words // _WIDTH),))
        extent = array.extents[0] if type.count is None else ir.integer(type.count)
        view = views[array] = Place(replace(array, type=type, extents=(extent,), wide=True), (quad,))
        if any(not isinstance(each, ir.Store) for each in found):
            cell = b.variable(f"{array.name}4", b.load(view))
        else:
            cell = b.variable(f"{array.name}4", ir.const(element, 0))
            with b.when(ir.const(u1, False) if even else b.op(ops.LT, left, _WIDTH)):
                b.store(cell, b.load(view))
        b.cells[array] = cell.root
    b.copying = True
    for component in range(_WIDTH):
        b.slot = ir.integer(component)
        with b.when(b.op(ops.GT, left, component) if component and not even else ir.const(u1, True)):
            b.values[grid.index] = b.op(ops.ADD, first, component).label(grid.index.name)
            b.replay(grid.body)
    for array, view in views.items():
        if array in inside.writes:
            b.store(view, b.load(Place(b.cells[array])))
    body, size = b.close(), sizes.divide_up(grid.size, _WIDTH)
    return replace(grid, before=b.close(), index=quad, count=count, body=body, size=size, width=_WIDTH, reshaped=True)
