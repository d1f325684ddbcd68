"""Reverse mode: the adjoint of one flattened task.

A block is computed again, without its writes to memory, and then gone through backwards. A branch or a loop inside
it is computed once more when its turn comes, from copies of the variables as it found them. So memory is only read,
and must hold what the task itself read: `needed` says where that matters.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.autodiff import loops, rules
from glisk.transpiler.autodiff.activity import Activity
from glisk.transpiler.autodiff.flatten import split_break
from glisk.transpiler.autodiff.primal import Replayer
from glisk.transpiler.autodiff.rules import NotDifferentiable
from glisk.transpiler.autodiff.sums import Sum
from glisk.transpiler.ir import Block, Node, Place, Root, Value, ops
from glisk.transpiler.optimise.dead_code import remove_dead_code


class Reversed(NamedTuple):
    body: Block
    # The task's reads whose values the adjoint uses.
    needed: set[ir.Load | ir.Atomic]


def reverse(body: Block, activity: Activity, adjoints: Mapping[ir.Array, ir.Array], fast_math: bool) -> Reversed:
    reverser = _Reverser(body, activity, adjoints, fast_math)
    adjoint = remove_dead_code(reverser.task(body))
    needed = {reverser.origins[node] for node in ir.walk(adjoint) if node in reverser.origins}
    for node in ir.walk(body):
        if isinstance(node, ir.Access) and isinstance(root := node.place.root, ir.Shared):
            if node in needed or root in activity:
                message = "a derivative cannot pass through a shared array\nRead the field or ndarray itself."
                raise NotDifferentiable(message, node.position)
    return Reversed(adjoint, needed)


class _Entry(NamedTuple):
    """How a branch or a loop was met on the way forward."""

    variables: dict[Root, Value]
    trips: Value | None


class _Reverser(Replayer):
    def __init__(self, body: Block, activity: Activity, adjoints: Mapping[ir.Array, ir.Array], fast_math: bool) -> None:
        super().__init__(fast_math, writes=lambda _: False)
        self._activity = activity
        self._adjoints: dict[Root, Root] = {array: adjoint for array, adjoint in adjoints.items()}
        self._sums: dict[Value, Sum] = {}
        self._contested = _contested_roots(body)

    def stand_in(self, node: ir.Op) -> Value:
        return self.value(node.args[2])

    def visit(self, node: Node) -> Value | None:
        return None if isinstance(node, ir.Barrier) else super().visit(node)

    def task(self, body: Block) -> Block:
        if not (body and isinstance(loop := body[-1], ir.Parallel)):
            return self._reversed(body, {})
        self.replay(body[:-1])
        starts, stops = self.each(loop.starts), self.each(loop.stops)
        self.emit(replace(loop, starts=starts, stops=stops, body=self._reversed(loop.body, {})))
        return self.close()

    def _reversed(self, block: Block, outer: Mapping[Value, Place], variables: Mapping[Root, Value] = {}) -> Block:
        """The block's adjoint, which adds the shares of values from outside it to the cells of `outer`."""
        self.open()
        sums, self._sums, cells, adjoints = self._sums, {}, self.cells, self._adjoints
        self.cells = cells | {root: self.variable(root.name, value).root for root, value in variables.items()}
        entries = {node: entry for node in block if (entry := self._forward(node, node is block[-1]))}
        self._adjoints = adjoints | {
            cell: self.variable(f"{cell.name}_grad", ir.const(cell.element, 0)).root
            for cell in _cells_at_home(block)
            if cell in self._activity and cell not in adjoints
        }
        for node in reversed(block):
            self.position = node.position
            if node in entries:
                self._back_through_blocks(node, entries[node])
            elif isinstance(node, ir.Store | ir.Atomic):
                self._back_through_write(node)
            elif isinstance(node, ir.Load) and node in self._sums:
                self._back_through_read(node, self._sums.pop(node))
            elif isinstance(node, ir.Op) and node in self._sums:
                self._back_through_op(node, self._sums.pop(node))
        for value, total in self._sums.items():
            self._accumulate(outer[value], total.total(self))
        self._sums, self.cells, self._adjoints = sums, cells, adjoints
        return self.close()

    def _forward(self, node: Node, is_last: bool) -> _Entry | None:
        """Compute a node again. For a branch or a loop that has an adjoint, note what that will need."""
        if not (node.blocks and self._activity.moves(node)):
            self.replay((node,))
            return None
        self.position, inside, trips = node.position, access.summary(node), None
        met = (root for root in access.accesses((node,)) if root in self.cells)
        variables = {root: self.load(Place(self.cells[root])) for root in met}
        if isinstance(node, ir.For) and not split_break(node)[1]:
            trips = loops.counted_trips(self, *self.each(node.operands))
        if isinstance(node, ir.Repeat) and trips is None:
            trips = self._replay_counting(node)
        elif not is_last and any(isinstance(root, ir.Cell) for root in inside.writes):
            self.replay((node,))
        return _Entry(variables, trips)

    def _replay_counting(self, loop: ir.Repeat) -> Value:
        count = self.variable("trips", ir.integer(0))
        self.replay((loop,))
        copy = self.current.pop()
        assert isinstance(copy, ir.Repeat)
        self.open()
        self._accumulate(count, ir.integer(1))
        self.emit(copy.with_body(self.close() + copy.body))
        return self.load(count)

    def _back_through_blocks(self, node: Node, entry: _Entry) -> None:
        defined = access.defined_values((node,))
        used = dict.fromkeys(x for each in ir.walk((node,)) for x in each.operands)
        outer = {
            value: self.variable(f"{value.name or 'value'}_grad", ir.const(value.type, 0))
            for value in used
            if value in self._activity and value not in defined
        }
        known, self.cells = self.cells, {}
        if isinstance(node, ir.If):
            sides = (self._reversed(side, outer, entry.variables) if side else () for side in node.blocks)
            self.branch(self.value(node.condition), *sides)
        else:
            assert isinstance(node, ir.Repeat) and entry.trips is not None
            self._back_through_loop(node, entry.variables, entry.trips, outer)
        self.cells = known
        for value, cell in outer.items():
            self._give(value, self.load(cell), is_sure=False)

    def _back_through_loop(
        self, loop: ir.Repeat, variables: Mapping[Root, Value], trips: Value, outer: Mapping[Value, Place]
    ) -> None:
        body, _ = split_break(loop)
        working = {root: self.variable(root.name, value) for root, value in variables.items()}
        trip = self.variable("trip", ir.integer(0))

        def begin(number: Value) -> None:
            self.cells = {root: place.root for root, place in working.items()}
            if isinstance(loop, ir.For):
                start, _, step = self.each(loop.operands)
                offset = self.op(ops.MUL, self.cast(number, start.type.scalar), step)
                self.values[loop.index] = self.op(ops.ADD, start, offset).label(loop.index.name)

        def advance(number: Value) -> None:
            begin(number)
            self.replay(body)

        self.open()
        begin(self.load(trip))
        self.splice(self._reversed(body, outer))
        kept = (*outer.values(), *(Place(root) for root in self._adjoints.values() if isinstance(root, ir.Cell)))
        results = [self.load(place) for place in kept]
        adjoint = remove_dead_code(self.close(), results)
        self.position = loop.position
        reads, writes = access.effects(adjoint).reads, access.summary(loop).writes
        if state := [place for root, place in working.items() if root in writes and place.root in reads]:
            loops.backwards_from_saved_states(self, trips, trip, adjoint, state, advance)
        else:
            loops.backwards(self, trips, trip, adjoint)

    def _adjoint_of(self, place: Place) -> Place:
        return Place(self._adjoints[place.root], self.each(place.indices), self.each(place.path))

    def _accumulate(self, place: Place, share: Value) -> None:
        if isinstance(place.root, ir.Cell):
            self.store(place, self.op(ops.ADD, self.load(place), share))
        else:
            self.atomic(ops.ADD, place, share)

    def _give(self, value: Value, share: Value, is_sure: bool, number: int | None = None) -> None:
        if value in self._activity and not (isinstance(share, ir.Const) and share.is_all(0)):
            total = self._sums.setdefault(value, Sum(value.type))
            total.is_sure |= is_sure
            total.add(self, share, number)

    def _back_through_read(self, node: ir.Load, total: Sum) -> None:
        if node.place.root not in self._adjoints:
            return
        place = self._adjoint_of(node.place)
        if total.whole is None:
            for number, share in total.parts.items():
                self._accumulate(place._replace(path=ir.path_to(node.type.shape, number)), share)
        else:
            self._accumulate(place, total.total(self))

    def _back_through_write(self, node: ir.Store | ir.Atomic) -> None:
        root = node.place.root
        if root not in self._activity or root not in self._adjoints:
            return
        place, zero = self._adjoint_of(node.place), ir.const(node.place.target, 0)
        if isinstance(node, ir.Atomic):
            require_plain_sum(node, self._activity)
            share = self.load(place)
        elif root in self._contested and node.value in self._activity:
            share = self.atomic(ops.MUL, place, zero)  # Of threads that store the same value, one takes the adjoint.
        else:
            share = self.load(place)
            self.store(place, zero)
        self._give(node.value, share, is_sure=not isinstance(root, ir.Cell))

    def _back_through_op(self, node: ir.Op, total: Sum) -> None:
        rules.require_rule(node)
        adjoint, args = total.total(self), self.each(node.args)
        if node.name:
            adjoint.label(f"{node.name}_grad")
        if node.op in rules.MOVES or node.op is rules.STAND_IN:
            return self._back_through_move(node, adjoint, total.is_sure)
        may_meet_nan = rules.has_factors(node) and (node in self._activity.risky or not total.is_sure)
        for k in rules.sources(node):
            if (arg := node.args[k]) not in self._activity:
                continue
            if node.op in rules.PRODUCTS:
                share = rules.transposed(self, node.op, k, adjoint, *args)
            else:
                share = rules.scaled(self, node, k, adjoint, self.value(node), args)
            if may_meet_nan:
                share = rules.unless_zero(self, adjoint, share, node.op.elementwise)
            self._give(arg, self._fitted(share, arg), total.is_sure and node.op not in rules.CHOICES)

    def _fitted(self, share: Value, operand: Value) -> Value:
        """A scalar that was spread over a tensor gets the sum of its shares."""
        if share.type.shape and not operand.type.shape:
            share, *others = self.components(share)
            for other in others:
                share = self.op(ops.ADD, share, other)
        return self.cast(share, operand.type.scalar)

    def _back_through_move(self, node: ir.Op, adjoint: Value, is_sure: bool) -> None:
        source, op = node.args[0], node.op
        if op is rules.STAND_IN:
            self._give(node.args[1], adjoint, is_sure)
        elif op is ops.TRANSPOSE:
            self._give(source, self.op(op, adjoint), is_sure)
        elif op is ops.MAKE:
            for number, part in enumerate(node.args):
                self._give(part, self.component(adjoint, number), is_sure)
        elif op is ops.SWIZZLE:
            for number, pick in enumerate(node.attribute):
                self._give(source, self.component(adjoint, number), False, pick)
        elif op is ops.INSERT:
            path = self.each(node.args[2:])
            self._give(node.args[1], self.extract(adjoint, path), is_sure)
            self._give(source, self.op(op, adjoint, ir.const(adjoint.type.scalar, 0), *path), False)
        elif (picked := ir.component(source.type.shape, path := self.each(node.args[1:]))) is not None:
            self._give(source, adjoint, is_sure, picked)
        else:
            self._give(source, self.op(ops.INSERT, ir.const(source.type, 0), adjoint, *path), False)


def require_plain_sum(node: ir.Atomic, activity: Activity) -> None:
    if node in activity:
        problem = "what an atomic returns depends on the order of threads, so it has no derivative"
        raise NotDifferentiable(f"{problem}\nRead the total in a later loop.", node.position)
    if node.op is ops.MUL:
        problem = "a product that many threads multiply into cannot be differentiated"
        raise NotDifferentiable(f"{problem}\nAdd up logarithms, or multiply in a serial loop.", node.position)
    if node.op is not ops.ADD:
        problem = f"`atomic_{node.op}` cannot be differentiated in a loop that also uses that array in another way"
        raise NotDifferentiable(f"{problem}\nGive it a loop, or an array, of its own.", node.position)


def _cells_at_home(block: Block) -> list[Root]:
    """The cells that the block uses, other than those that only one of its inner blocks does."""
    uses: Counter[Root] = Counter()
    for node in block:
        if isinstance(node, ir.Access):
            uses[node.place.root] += 2
        for inner in node.blocks:
            uses.update(access.accesses(inner).keys())
    return [root for root, count in uses.items() if count > 1 and isinstance(root, ir.Cell)]


def _contested_roots(body: Block) -> set[Root]:
    """The arrays in which two threads might store to one element."""
    if not (body and isinstance(loop := body[-1], ir.Parallel)):
        return set()
    inside, contested = access.defined_values((loop,)), set[Root]()
    for root, found in access.accesses(loop.body).items():
        places = [node.place for node in found if isinstance(node, ir.Store)]
        if places and isinstance(root, ir.Array):
            if not all(access.one_thread_each([place], loop, inside.__contains__) for place in set(places)):
                contested.add(root)
    return contested
