"""Values that a task notes down as it runs, because its adjoint could not find them again.

They are what a thread reads and then overwrites, what atomics return, and the offers to an atomic minimum or maximum.
Each type has an array, in which thread `t` of `n` puts its k-th value at `k * n + t`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from glisk.transpiler import ir
from glisk.transpiler.autodiff import loops
from glisk.transpiler.autodiff.flatten import extremes
from glisk.transpiler.autodiff.primal import Replayer
from glisk.transpiler.autodiff.rules import stand_in
from glisk.transpiler.autodiff.winners import if_it_won
from glisk.transpiler.ir import Block, Node, Place, Root, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import ArrayType, Scalar, f32, i32, u1, u32


def _wide(scalar: Scalar) -> Scalar:
    return scalar if scalar.bits >= 32 else f32 if scalar.is_float else i32


class Notes:
    """Their arrays' lengths are scalars of the launch, from `first_slot` on."""

    def __init__(self, body: Block, noted: Collection[Value], first_slot: int) -> None:
        self.body, self.noted = body, noted
        scalars = dict.fromkeys(_wide(node.type.scalar) for node in ir.walk(body) if node in noted)  # type: ignore[attr-defined]
        self.lengths = [ir.Param(i32, slot, name="notes_length") for slot, _ in enumerate(scalars, first_slot)]
        self.arrays = {
            scalar: ir.Array(ArrayType(scalar, (None,)), f"notes_{scalar}", (length,))
            for scalar, length in zip(scalars, self.lengths, strict=True)
        }
        # How many threads there were, and then the most values that one had for each array.
        self.demand = ir.scratch(u32, "notes_demand", (1 + len(scalars),))

    def rows(self) -> list[int] | None:
        """For each array, the most values that a thread can have, if that is known."""
        counts = [self._most(self.body, scalar) for scalar in self.arrays]
        return None if None in counts else [count or 0 for count in counts]

    def _most(self, block: Block, scalar: Scalar) -> int | None:
        total = 0
        for node in block:
            if isinstance(node, Value) and node in self.noted and _wide(node.type.scalar) is scalar:
                total += node.type.size
            inner = [self._most(each, scalar) for each in node.blocks]
            if None in inner:
                return None
            most = max((each or 0 for each in inner), default=0)
            if most and isinstance(node, ir.For | ir.While):
                trips = isinstance(node, ir.For) and loops.counted_trips(Builder(), *node.operands)
                if not isinstance(trips, ir.Const):
                    return None
                most *= max(trips.value, 0)
            total += most
        return total

    def taking(self, fast_math: bool, writes: Callable[[Root], bool], reports: bool, measures: bool) -> Block:
        """The task, noting all that fits. If it `measures`, it says in `demand` how much there was."""
        taker = _Taker(fast_math, writes, reports)
        taker.notes, taker.measures, taker.extremes = self, measures, extremes(self.body)
        return taker.task(self.body)

    def reversible(self, fast_math: bool) -> Block:
        """The task as its adjoint sees it: it reads the notes, and an offer that has won is simply stored."""
        reader = _Reader(fast_math)
        reader.notes, reader.extremes = self, extremes(self.body)
        return reader.task(self.body)


class _Pen(Rewriter):
    """Keeps a thread's place in the notes."""

    notes: Notes
    extremes: set[ir.Atomic]

    def task(self, body: Block) -> Block:
        is_parallel = body and isinstance(body[-1], ir.Parallel)
        return self.block(body) if is_parallel else self._thread(body, None)

    def body(self, loop: ir.Repeat) -> Block:
        return self._thread(loop.body, loop) if isinstance(loop, ir.Parallel) else super().body(loop)

    def _thread(self, body: Block, loop: ir.Parallel | None) -> Block:
        self.open()
        self.number: Value = ir.integer(0)
        self.count: Value = ir.integer(1)
        for index, start, stop in zip(loop.indices, loop.starts, loop.stops, strict=True) if loop else ():
            extent = self.op(ops.SUB, stop, start)
            self.number = self.op(ops.ADD, self.op(ops.MUL, self.number, extent), self.op(ops.SUB, index, start))
            self.count = self.op(ops.MUL, self.count, extent)
        self.rows = {scalar: self.variable("row", ir.integer(0)) for scalar in self.notes.arrays}
        self.replay(body)
        self.finish()
        return self.close()

    def finish(self) -> None:
        pass

    def next_places(self, value: Value) -> Iterator[tuple[Place, Value]]:
        """Where each component's note goes, and in which row."""
        scalar = _wide(value.type.scalar)
        first = self.load(self.rows[scalar])
        self.store(self.rows[scalar], self.op(ops.ADD, first, value.type.size))
        for row in (self.op(ops.ADD, first, number) for number in range(value.type.size)):
            at = self.op(ops.ADD, self.op(ops.MUL, row, self.count), self.number)
            yield Place(self.notes.arrays[scalar], (at,)), row


class _Taker(_Pen, Replayer):
    measures: bool

    def visit(self, node: Node) -> Value | None:
        new = super().visit(node)
        if node in self.notes.noted:
            value = self.value(node.value) if isinstance(node, ir.Atomic) and node in self.extremes else new
            assert value is not None
            for (place, row), part in zip(self.next_places(value), self.components(value), strict=True):
                assert isinstance(place.root, ir.Array)
                room = self.op(ops.TRUNC_DIV, place.root.extents[0], self.op(ops.MAX, self.count, 1))
                with self.when(self.op(ops.LT, row, room) if self.measures else ir.const(u1, True)):
                    self.store(place, self.cast(part, place.target.scalar))
        return new

    def finish(self) -> None:
        for number, count in enumerate((self.count, *map(self.load, self.rows.values())) if self.measures else ()):
            self.atomic(ops.MAX, Place(self.notes.demand, (ir.integer(number),)), self.cast(count, u32))


class _Reader(_Pen):
    def visit(self, node: Node) -> Value | None:
        if isinstance(node, ir.Atomic) and node in self.extremes:
            offer, is_noted = self.value(node.value), node in self.notes.noted
            for place, number in if_it_won(
                self, node.op, self.place(node.place), self._read(node) if is_noted else offer, is_noted
            ):
                self.store(place, self.component(offer, number))
            return None
        new = super().visit(node)
        if not isinstance(node, Value) or node not in self.notes.noted:
            return new
        return stand_in(self, self._read(node), new) if node.type.scalar.is_float else self._read(node)

    def _read(self, node: Value) -> Value:
        parts = [self.cast(self.load(place), node.type.scalar) for place, _ in self.next_places(node)]
        return self.make(node.type.shape, parts)
