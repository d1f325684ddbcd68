"""Forward mode: one flattened task, with each value's tangent worked out beside it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.autodiff import rules
from glisk.transpiler.autodiff.activity import Activity
from glisk.transpiler.autodiff.flatten import extremes
from glisk.transpiler.autodiff.primal import Replayer, primal
from glisk.transpiler.autodiff.reverse import require_plain_sum
from glisk.transpiler.autodiff.winners import if_it_won
from glisk.transpiler.ir import Block, Node, Place, Root, Value, ops


def with_tangents(body: Block, activity: Activity, duals: Mapping[ir.Array, ir.Array], fast_math: bool) -> Block:
    """If it seeks a minimum or a maximum, it does that first, so that the winner knows itself."""
    seekers = {node for node in extremes(body) if node.place.root in duals}
    sought = {node.place.root for node in seekers}
    if seekers:
        _refuse_rereading(body, next(iter(seekers)))
    search = primal(body, fast_math, sought.__contains__) if seekers else ()
    return search + _Tangents(activity, duals, seekers, fast_math).block(body)


def _refuse_rereading(body: Block, seeker: ir.Atomic) -> None:
    effects = access.effects(body)
    for root, found in access.accesses(body).items():
        if isinstance(root, ir.Array) and root in effects.writes and any(isinstance(x, ir.Load) for x in found[1:]):
            problem = f"forward mode cannot follow `atomic_{seeker.op}` in a loop that rereads `{root.name}`"
            raise rules.NotDifferentiable(f"{problem}\nGive it a loop of its own.", seeker.position)


class _Tangents(Replayer):
    def __init__(
        self, activity: Activity, duals: Mapping[ir.Array, ir.Array], seekers: set[ir.Atomic], fast_math: bool
    ) -> None:
        super().__init__(fast_math, writes=lambda _: True, reports=True)
        self._activity, self._seekers = activity, seekers
        self._duals: dict[Root, Root] = {array: dual for array, dual in duals.items()}
        self._tangents: dict[Value, Value] = {}

    def stand_in(self, node: ir.Op) -> Value:
        return self.value(node.args[2])

    def visit(self, node: Node) -> Value | None:
        new = super().visit(node)
        if isinstance(node, ir.Access) and node.place.root in self._activity:
            self._access(node, self._dual_of(node.place))
        elif isinstance(node, ir.Op) and node in self._activity:
            assert new is not None
            self._tangents[node] = self._of_op(node, new).label(node.name and f"{node.name}_dual")
        return new

    def _tangent(self, value: Value) -> Value:
        return self._tangents.get(value) or ir.const(value.type, 0)

    def _dual_of(self, place: Place) -> Place:
        if place.root not in self._duals:
            self._duals[place.root] = replace(place.root, name=f"{place.root.name}_dual")
        return Place(self._duals[place.root], self.each(place.indices), self.each(place.path))

    def _access(self, node: ir.Access, dual: Place) -> None:
        if isinstance(node, ir.Load):
            self._tangents[node] = self.load(dual)
        elif isinstance(node, ir.Store):
            self.store(dual, self._tangent(node.value))
        elif node in self._seekers:
            for place, number in if_it_won(self, node.op, self.place(node.place), self.value(node.value), False):
                self.store(dual._replace(path=place.path), self.component(self._tangent(node.value), number))
        else:
            require_plain_sum(node, self._activity)
            self.atomic(ops.ADD, dual, self._tangent(node.value))

    def _of_op(self, node: ir.Op, result: Value) -> Value:
        rules.require_rule(node)
        args, sources = self.each(node.args), rules.sources(node)
        if node.op is rules.STAND_IN:
            return self._tangent(node.args[1])
        if node.op in rules.MOVES or node.op is ops.SELECT:
            moved = (self._tangent(old) if k in sources else args[k] for k, old in enumerate(node.args))
            return self.op(node.op, *moved, attribute=node.attribute)
        terms = []
        for k in (k for k in sources if node.args[k] in self._activity):
            tangent = self._tangent(node.args[k])
            may_meet_nan = rules.has_factors(node) and node in self._activity.risky
            if node.op in rules.PRODUCTS:
                term = self.op(node.op, *((args[0], tangent) if k else (tangent, args[1])))
            else:
                values = [self._tamed(each, tangent, node) if may_meet_nan else each for each in (result, *args)]
                term = rules.scaled(self, node, k, self.cast(tangent, node.type.scalar), values[0], values[1:])
            if may_meet_nan:
                term = rules.unless_zero(self, tangent, term, node.op.elementwise)
            terms.append(self.broadcast(term, node.type))
        return reduce(lambda total, term: self.op(ops.ADD, total, term), terms)

    def _tamed(self, value: Value, tangent: Value, node: ir.Op) -> Value:
        """Where the tangent is zero, a value at which no slope is infinite: `check_nan` would report their product."""
        if isinstance(value, ir.Const) or not value.type.scalar.is_float:
            return value
        return self.op(ops.SELECT, self.op(ops.EQ, self.broadcast(tangent, node.type), 0), 0.5, value)
