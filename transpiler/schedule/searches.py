"""Recognise the loops that keep the best candidate: `if d < best: best, at = d, j`."""

from __future__ import annotations

from dataclasses import dataclass

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.ir import Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.types import i32
from glisk.transpiler.schedule.reduce import Fold


@dataclass(frozen=True)
class Search:
    # The branch that takes a candidate, and the test it makes as `candidate op best`.
    branch: ir.If
    op: ops.OpDef
    best: Place
    # Every cell that the branch sets, `best` among them.
    kept: tuple[Place, ...]
    # The iteration that last set them, which breaks ties as the serial loop would.
    turn: Place

    @property
    def is_strict(self) -> bool:
        return self.op in (ops.LT, ops.GT)

    def fold(self, b: Builder) -> Fold:
        def choose(mine: dict[Place, Value], theirs: dict[Place, Value]) -> dict[Place, Value]:
            better = b.op(ops.LT if self.op in (ops.LT, ops.LE) else ops.GT, theirs[self.best], mine[self.best])
            first = b.op(ops.LT if self.is_strict else ops.GT, theirs[self.turn], mine[self.turn])
            tied = b.op(ops.AND, b.op(ops.EQ, theirs[self.best], mine[self.best]), first)
            wins = b.op(ops.OR, better, tied).label("wins")
            return {cell: b.op(ops.SELECT, wins, theirs[cell], mine[cell]) for cell in (*self.kept, self.turn)}

        return choose


def find_search(loop: ir.For, changed: list[ir.Root]) -> Search | None:
    """The search, if one branch makes every change to these cells, and only its test looks at any of them."""
    found = access.accesses(loop.body)
    loads = [each for cell in changed for each in found[cell] if isinstance(each, ir.Load)]
    stores = {each for cell in changed for each in found[cell]} - set(loads)
    if len(loads) != 1 or loads[0].place.path or loads[0].type.shape:
        return None
    (best,) = loads
    nodes = list(ir.walk(loop.body))
    match [node for node in nodes if best in node.operands]:
        case [ir.Op(op, (left, right)) as test] if op in ops.MIRRORED and left is not right:
            candidate, op = (left, op) if right is best else (right, ops.MIRRORED[op])
        case _:
            return None
    match [node for node in nodes if test in node.operands]:
        case [ir.If(otherwise=()) as branch] if not access.effects(loop.body).has_loop:
            taken = {node.place: node.value for node in branch.then if isinstance(node, ir.Store) and node in stores}
        case _:
            return None
    inside = access.effects(branch.then)
    if len(taken) != len(stores) or taken.get(best.place) is not candidate or any(place.path for place in taken):
        return None
    if inside.jumps or inside.has_report or any(isinstance(root, ir.Array) for root in inside.writes):
        return None
    # A cell of the iteration's own that the branch sets would tell the rest of the body which way it went.
    if any(root not in changed for root in inside.writes):
        return None
    return Search(branch, op, best.place, tuple(taken), Place(ir.Cell(i32, f"{best.place.root.name}_turn")))
