"""What may run earlier, or more often, than the program says."""

from __future__ import annotations

from collections.abc import Iterable

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.ranges import RangedRewriter, extents_in
from glisk.transpiler.ir import Block, Const, Node, Place, Value


def is_harmless(node: Node) -> bool:
    """Whether an op can be computed on any operands. An integer division can trap on a CPU."""
    if not isinstance(node, ir.Op) or node.op.pinned or node.op.per_thread:
        return False
    if node.op.divides and node.type.scalar.is_integer:
        divisor = node.args[1]
        return isinstance(divisor, Const) and bool((divisor.data > 0).all())
    return True


def certain_accesses(block: Block) -> Iterable[ir.Access]:
    """The accesses that happen whenever `block` starts."""
    for node in block:
        if isinstance(node, ir.Access):
            yield node
        elif isinstance(node, ir.Jump) or (node.blocks and access.summary(node).jumps):
            return


class Speculator(RangedRewriter):
    """A rewriter that knows which elements exist at the point that it has reached."""

    def __init__(self, body: Block, fast_math: bool) -> None:
        super().__init__(fast_math, extents_in(body))
        # The elements that each open block has touched so far.
        self._touched: list[set[Place]] = [set()]

    def block(self, old: Block) -> Block:
        self._touched.append(set())
        new = super().block(old)
        self._touched.pop()
        return new

    def visit(self, node: Node) -> Value | None:
        if isinstance(node, ir.Access):
            self._touched[-1].add(self.place(node.place).whole)
        return super().visit(node)

    def exists(self, place: Place, loop: ir.Repeat) -> bool:
        """Whether the element at `place`, which `loop` does not move, can be touched just before `loop`."""
        root, element = place.root, place.whole
        if not isinstance(root, ir.Array) or any(element in touched for touched in self._touched):
            return True
        if all(map(self.ranges.within, self.each(place.indices), root.type.starts, root.extents)):
            return True
        return runs(loop) and any(each.place.whole == element for each in certain_accesses(loop.body))


def trips(loop: ir.Repeat) -> int | None:
    """How often a counted loop runs unless it is left early, if that is known."""
    if isinstance(loop, ir.For) and all(isinstance(each, Const) for each in loop.operands):
        start, stop, step = (each.value for each in loop.operands if isinstance(each, Const))
        return max(0, -((start - stop) // step))
    return None


def runs(loop: ir.Repeat) -> bool:
    if isinstance(loop, ir.Parallel):
        axes = zip(loop.starts, loop.stops, strict=True)
        return all(isinstance(a, Const) and isinstance(b, Const) and a.value < b.value for a, b in axes)
    return isinstance(loop, ir.While) or bool(trips(loop))
