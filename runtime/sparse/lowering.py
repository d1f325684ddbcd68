"""Turns a trace's accesses to sparse fields into walks through their tables, with activation before each write."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from glisk.runtime.launch.virtual_code import VirtualRewriter
from glisk.runtime.sparse.growth import Growth
from glisk.runtime.sparse.layout import Column, Level
from glisk.runtime.sparse.strips import Strips
from glisk.runtime.sparse.sweeps import Sweeper
from glisk.runtime.sparse.usage import Usage, Visit
from glisk.runtime.sparse.walks import Cell
from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.linear import linear
from glisk.transpiler.analysis.scoped import Scoped
from glisk.transpiler.errors import KernelRuntimeError, NotSupported
from glisk.transpiler.ir import Block, Node, Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.optimise.demote import update_plainly

Write = ir.Store | ir.Atomic


class SparseLowering(Usage):
    def lower(self, kernel: ir.Kernel) -> ir.Kernel:
        lowerer = _Lowerer(self, kernel)
        lowerer.splice(lowerer.block(lowerer.forwarded))
        lowerer.position = kernel.position
        for structure in self.deactivated:
            lowerer.walker.collect(structure)
        body = lowerer.close()
        if self.claimed:
            body = _Escaper(self).block(body)
            self.captures.supervisor = Growth(self.flags, list(self.claimed), self._is_repeatable(kernel))
        return replace(kernel, body=body)

    def for_gradient(self, kernel: ir.Kernel) -> ir.Kernel:
        """It draws up its own lists of blocks."""
        if any(level.structure in self.activated for level in self.looped):
            raise NotSupported(
                "this kernel loops over cells and may activate more, so its `grad` cannot tell which it visited\n"
                "Call it inside `ti.ad.Tape`.",
                kernel.position,
            )
        for node in ir.walk(kernel.body):
            if isinstance(node, ir.Access) and isinstance(root := node.place.root, ir.Array):
                if root.grows and root.slot is None:
                    raise NotSupported(
                        f"the gradient passes through a sparse field that has none: there is no `{root.name}`\n"
                        "Make the field with `needs_grad=True`.",
                        node.position,
                    )
        b = Builder()
        b.position = kernel.position
        for level in self.looped:
            Sweeper(b, self).prepare(level)
        return replace(kernel, body=b.close() + kernel.body)

    def _is_repeatable(self, kernel: ir.Kernel) -> bool:
        """Whether nothing that it writes or activates can change what it does."""
        effects = access.effects(kernel.body)
        both = [root for root in effects.reads & effects.writes if isinstance(root, ir.Array)]
        watches = any(pool.structure in self.observed for pool in self.claimed)
        # A list that has been lengthened is taken to have its chunks.
        changes = self.deactivated or any(pool.is_lists for pool in self.claimed)
        return self.indices.issuperset(both) and not (changes or watches or effects.has_report)


class _Escaper(Rewriter):
    """After a shortage, writes go astray, and a `while` that waits to see one would never end."""

    def __init__(self, usage: Usage) -> None:
        super().__init__()
        self._usage = usage

    def body(self, loop: ir.Repeat) -> Block:
        inner = super().body(loop)
        if not isinstance(loop, ir.While) or access.summary(loop).has_barrier:
            return inner
        self.open()
        is_well = self.all_of(self.op(ops.EQ, self.load(self._usage.shortage(x)), 0) for x in self._usage.claimed)
        self.branch(self.op(ops.NOT, is_well), (ir.Break(),))
        return self.close() + inner


class _Lowerer(VirtualRewriter):
    def __init__(self, usage: Usage, kernel: ir.Kernel) -> None:
        super().__init__(kernel)
        self._usage, self.walker = usage, Sweeper(self, usage)
        self._columns: dict[ir.Root, Column] = {array: column for column, array in usage.stand_ins.items()}
        # The cells that loops are visiting. Like all that is known to be active, they count unless it may be undone.
        self._visited: dict[Hashable, Visit] = {}
        for level, starts, indices, cell in usage.visits:
            if level.structure not in usage.deactivated and not all(isinstance(x, ir.Const) for x in indices):
                visit = Visit(level, starts, self.forwarder.each(indices), Cell(*self.forwarder.each(cell)))
                self._visited[visit[:3]] = visit
        self._activated: Scoped[Hashable, bool] = Scoped()
        # For the first of some writes that fill a box, all of them.
        self._boxes: dict[Node, list[Write]] = {}
        # The fields of which each thread touches only the cell that it is visiting.
        self._private: set[ir.Root] = set()
        # In a loop whose threads take strips: those, and the values that they supply.
        self._strips: Strips | None = None
        self._supplied: dict[Value, Value] = {}

    def _key(self, place: Place) -> tuple[Level, tuple[int, ...], tuple[Value, ...]]:
        assert isinstance(place.root, ir.Array)
        return self._columns[place.root].level, place.root.starts, place.indices

    def block(self, old: Block) -> Block:
        for writes in self._runs(old):
            offsets = {_offsets(write) for write in writes}
            if len(offsets) > 1 and len(offsets) == math.prod(max(x) - min(x) + 1 for x in zip(*offsets, strict=True)):
                self._boxes[writes[0]] = writes
        self._activated.open()
        new = super().block(old)
        self._activated.close()
        return new

    def _runs(self, block: Block) -> Iterator[list[Write]]:
        """Writes whose indices differ by constants, with nothing between that could tell if they came early."""
        runs: dict[Hashable, list[Write]] = defaultdict(list)
        for node in block:
            root = node.place.root if isinstance(node, ir.Access) else None
            if node.blocks or isinstance(node, ir.Jump) or isinstance(root, ir.Array) and root.grows:
                yield from runs.values()
                runs.clear()
            elif isinstance(node, Write) and root in self._columns and isinstance(root, ir.Array):
                terms = tuple(linear(index).terms for index in node.place.indices)
                runs[self._columns[root].level, root.starts, terms].append(node)
        yield from runs.values()

    def body(self, loop: ir.Repeat) -> Block:
        if not isinstance(loop, ir.Parallel):
            return super().body(loop)
        found = access.accesses(loop.body)
        self._private = {
            root
            for root in found.keys() & self._columns.keys()
            if all(self._key(each.place) in self._visited for each in found[root])
        }
        new, self._private = super().body(loop), set()
        return new

    def _strips_for(self, loop: ir.Parallel) -> Strips | None:
        """If it is a short stencil, which activates nothing."""
        visit = next((x for x in self._visited.values() if x.cell.block in loop.body), None)
        effects = access.effects(loop.body)
        if visit is None or effects.has_loop or effects.writes & self._usage.indices or access.manages_threads(loop):
            return None
        strips = Strips(self.walker, visit)
        for node in ir.walk(loop.body):
            if isinstance(node, ir.Access) and node.place.root in self._columns:
                if (key := self._key(node.place)) in self._visited:
                    continue
                if not isinstance(node, ir.Load):
                    return None
                if key[0] is visit.level:
                    strips.note(node, key[1])
        return strips if strips.pay else None

    def _in_strips(self, loop: ir.Parallel, strips: Strips) -> None:
        (item,), thread = loop.indices, replace(loop.indices[0], name="strip")
        count = self.walker.split(self.value(loop.stops[0]), strips.length)[0]
        self.open()
        with strips.along(thread) as (self.values[item], self._supplied):
            self._strips = strips
            self.splice(self.body(loop))
        self._strips, self._supplied = None, {}
        self.emit(replace(loop, body=self.close(), indices=(thread,), stops=(count,)))

    def visit(self, node: Node) -> Value | None:
        if isinstance(node, ir.Parallel) and (strips := self._strips_for(node)):
            self._in_strips(node, strips)
            return None
        if isinstance(node, Value) and node in self._supplied:
            return self._supplied[node]
        if not isinstance(node, ir.Access) or node.place.root not in self._columns:
            return super().visit(node)
        place, column, key = self.place(node.place), self._columns[node.place.root], self._key(node.place)
        array, level, is_write = place.root, column.level, not isinstance(node, ir.Load)
        assert isinstance(array, ir.Array)
        components, exists = self.components_of(place, is_write)
        if key in self._visited:
            return self._perform(node, column, Cell(*self.each(self._visited[key].cell)), components, exists)
        if not is_write:
            coordinates, inside = self.coordinates(array, place.indices, is_write)
            if self._strips and node in self._strips.offsets:
                return self._read_near(node, column, self._strips.find(node), components, self.all_of([inside, exists]))
            cell, is_active = self._find_to_read(column, coordinates)
            return self._perform(node, column, cell, components, self.all_of([inside, exists, is_active]))
        is_ready = self._activated.get(key)
        if self._is_never_activated(level):
            coordinates, inside = self.coordinates(array, place.indices, is_write)
            cell, is_active = self.walker.find_active(level, coordinates)
            message = f"this writes to an inactive cell of `{array.name}`, which `no_activate` forbids"
            self.emit(ir.Report((message,), (), KernelRuntimeError, is_active, position=self.position))
            return self._perform(node, column, cell, components, self.all_of([inside, exists, is_active]))
        if not is_ready and node in self._boxes:
            self._activate_box(level, array, node, self._boxes[node])
            is_ready = True
        coordinates, inside = self.coordinates(array, place.indices, is_write, reports=not is_ready)
        if not is_ready:
            with self.when(inside):
                self.walker.activate(level, coordinates)
            self._note_active(level, [node])
        return self._perform(
            node, column, self.walker.find(level, coordinates), components, self.all_of([inside, exists])
        )

    def _read_near(self, read: ir.Access, column: Column, cell: Cell, parts: Sequence[Value], inside: Value) -> Value:
        """With no branch round the load, so that a stencil's are all in flight at once."""
        cell = cell._replace(block=self.zero_unless(inside, cell.block))
        value = self.make(read.place.target.shape, [self.load(self.walker.scalar(column, cell, x)) for x in parts])
        if not column.element.scalar.is_float:
            return value
        # Block 0 holds zeros, which `floor` leaves alone. It only keeps gradients out.
        return self.op(ops.SELECT, self.walker.exists(column.level, cell), value, self.op(ops.FLOOR, value))

    def _find_to_read(self, column: Column, coordinates: Sequence[Value]) -> tuple[Cell, Value]:
        """An inactive cell holds zero anyway. The test keeps gradients out of it, and above all out of block 0."""
        if column in self._usage.twinned:
            return self.walker.find_active(column.level, coordinates)
        cell = self.walker.find(column.level, coordinates)
        return cell, self.walker.exists(column.level, cell) if column.element.scalar.is_float else self.all_of([])

    def _is_never_activated(self, level: Level) -> bool:
        return all(each.kind == "dense" or each in self._usage.unactivated for each in level.path)

    def _note_active(self, level: Level, writes: Sequence[ir.Access]) -> None:
        for write in writes if level.structure not in self._usage.deactivated else ():
            self._activated[self._key(write.place)] = True

    def _activate_box(self, level: Level, array: ir.Array, first: ir.Access, writes: Sequence[Write]) -> None:
        """Activate the blocks that a stencil covers in one loop: eight, for the 27 cells round a particle."""
        indices, own = self.each(first.place.indices), _offsets(first)
        spans = [
            (min(x) - at, max(x) - at) for at, x in zip(own, zip(*map(_offsets, writes), strict=True), strict=True)
        ]
        corners = [[self.op(ops.ADD, i, span[k]) for i, span in zip(indices, spans, strict=True)] for k in (0, 1)]
        (lows, _), (highs, _) = (self.coordinates(array, corner, True) for corner in corners)
        overlaps = self.all_of(
            self.within(high, start, ir.integer(min(extent + last - first, 2**31 - 1)))
            for high, start, extent, (first, last) in zip(corners[1], array.starts, level.shape, spans, strict=True)
        )
        strides = [extent // level.sparse.extents.get(axis, 1) for axis, extent in level.extents.items()]
        counts = [-((first - last) // stride) + 1 for (first, last), stride in zip(spans, strides, strict=True)]
        with self.when(overlaps), self.counting("corner", 0, math.prod(counts)) as corner:
            rest: Value = corner
            coordinates = []
            for low, high, stride, count in zip(lows, highs, strides, counts, strict=True):
                rest, digit = self.walker.split(rest, count)
                coordinates.append(self.op(ops.MIN, self.walker.join(digit, stride, low), high))
            self.walker.activate(level, coordinates)
        self._note_active(level, writes)

    def _perform(
        self, node: ir.Access, column: Column, cell: Cell, components: Sequence[Value], exists: Value
    ) -> Value | None:
        places, shape = [self.walker.scalar(column, cell, each) for each in components], node.place.target.shape
        if isinstance(node, ir.Load):
            return self.zero_unless(exists, self.make(shape, list(map(self.load, places))))
        before = self.variable("before", ir.const(node.place.target, 0))
        with self.when(exists):
            value = self.value(node.value)
            parts = zip(places, self.components(value) if shape else [value], strict=True)
            if isinstance(node, ir.Store):
                for place, part in parts:
                    self.store(place, part)
            elif node.place.root in self._private:
                self.store(before, self.make(shape, [update_plainly(self, node.op, *pair) for pair in parts]))
            else:
                self.store(before, self.make(shape, [self.atomic(node.op, *pair) for pair in parts]))
        return self.load(before) if isinstance(node, ir.Atomic) else None


def _offsets(write: ir.Access) -> tuple[int, ...]:
    return tuple(linear(index).constant for index in write.place.indices)
