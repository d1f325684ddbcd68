"""What may run earlier, or more often, than the program says."""

from __future__ import annotations

from collections.abc import Iterable

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.ir import Block, Const, Node, Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter

_DIVISIONS = (ops.FLOOR_DIV, ops.MOD, ops.TRUNC_DIV, ops.TRUNC_MOD)


def is_harmless(node: Node) -> bool:
    """Whether an op can be computed on any operands. An integer division can trap on a CPU."""
    # An op without operands asks where the thread is, which must not be mistaken for a constant.
    if not isinstance(node, ir.Op) or node.op.pinned or not node.args:
        return False
    if node.op in _DIVISIONS and node.type.scalar.is_integer:
        divisor = node.args[1]
        return isinstance(divisor, Const) and bool((divisor.data > 0).all())
    return True


def clamped(b: Builder, place: Place) -> Place:
    """The nearest element to `place` that its array really has."""
    root = place.root
    assert isinstance(root, ir.Array)
    indices = (
        b.op(ops.MAX, b.op(ops.MIN, index, b.op(ops.ADD, extent, start - 1)), start)
        for index, extent, start in zip(place.indices, root.extents, root.type.starts, strict=True)
    )
    return place._replace(indices=tuple(indices))


def certain_accesses(block: Block) -> Iterable[ir.Access]:
    """The accesses that happen whenever `block` starts."""
    for node in block:
        if isinstance(node, ir.Access):
            yield node
        elif isinstance(node, ir.Jump) or (node.blocks and access.summary(node).jumps):
            return


class Speculator(Rewriter):
    """A rewriter that knows which elements exist at the point that it has reached."""

    def __init__(self, fast_math: bool) -> None:
        super().__init__(fast_math)
        self._bounds: dict[Value, tuple[Value, Value]] = {}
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
        elif isinstance(node, ir.Parallel):
            self._bounds.update(zip(node.indices, zip(node.starts, node.stops, strict=True), strict=True))
        elif isinstance(node, ir.For) and not (isinstance(node.step, Const) and node.step.value < 0):
            self._bounds[node.index] = node.start, node.stop
        return super().visit(node)

    def exists(self, place: Place, loop: ir.Repeat) -> bool:
        """Whether the element at `place`, which `loop` does not move, can be touched just before `loop`."""
        root, element = place.root, place.whole
        if not isinstance(root, ir.Array) or any(element in touched for touched in self._touched):
            return True
        if all(map(self._within, place.indices, root.extents, root.type.starts)):
            return True
        return runs(loop) and any(each.place.whole == element for each in certain_accesses(loop.body))

    def _within(self, index: Value, extent: Value, first: int) -> bool:
        if isinstance(index, Const):
            return isinstance(extent, Const) and bool(first <= index.value < first + extent.value)
        start, stop = self._bounds.get(index, (None, None))
        if not (isinstance(start, Const) and start.value >= first and stop is not None):
            return False
        last, limit = access.affine(stop), access.affine(extent)
        return last.terms == limit.terms and last.constant <= limit.constant + first


def trips(loop: ir.Repeat) -> int | None:
    """How often a counted loop runs unless it is left early, if that is known."""
    if isinstance(loop, ir.For) and all(isinstance(each, Const) for each in loop.operands):
        start, stop, step = (each.value for each in loop.operands if isinstance(each, Const))
        return max(0, -((start - stop) // step))
    return None


def runs(loop: ir.Repeat) -> bool:
    return isinstance(loop, ir.While) or bool(trips(loop))
