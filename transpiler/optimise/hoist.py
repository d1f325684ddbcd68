"""Move what a loop does not change out of it."""

from __future__ import annotations

from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.speculation import Speculator, is_harmless
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Node, Value
from glisk.transpiler.ir.rewrite import Rewriter

# Each hoisted scalar holds a register for the whole loop.
_LOADED_SCALARS = 32
# A parallel loop gives up only integers, so that scheduling can see which bounds and indices all threads share.
_UNIFORM_SCALARS = 4


def stays_put(root: ir.Root, loop: ir.Repeat) -> bool:
    """Whether a place in `root` holds the same value throughout `loop`."""
    inside = access.summary(loop)
    return root not in inside.writes and not inside.has_barrier


class _Hoister(Speculator):
    def __init__(self, task: ir.Task, compilation: Compilation) -> None:
        super().__init__(task.body, compilation.fast_math)
        self._written = access.effects(task.body).writes

    def visit(self, node: Node) -> Value | None:
        result = super().visit(node)
        if isinstance(node, ir.Repeat):
            loop = self.current.pop()
            assert isinstance(loop, ir.Repeat)
            self._varying = access.defined_values((loop,))
            self._budget = _UNIFORM_SCALARS if isinstance(loop, ir.Parallel) else _LOADED_SCALARS
            self._moved = Rewriter(self.fast_math)
            body = self._thin(loop.body, loop)
            self.splice(self._moved.close())
            self.emit(loop.with_body(self._moved.block(body) if self._moved.values else body))
        return result

    def _thin(self, block: Block, loop: ir.Repeat) -> Block:
        """`block` less the nodes that move. Inner loops have given up theirs already."""
        kept: list[Node] = []
        for node in block:
            if isinstance(node, ir.If):
                then, otherwise = self._thin(node.then, loop), self._thin(node.otherwise, loop)
                changed = then is not node.then or otherwise is not node.otherwise
                kept.append(replace(node, then=then, otherwise=otherwise) if changed else node)
            elif isinstance(node, Value) and self._varying.isdisjoint(node.operands) and self._move(node, loop):
                self._varying.remove(node)
            else:
                kept.append(node)
        return block if tuple(kept) == block else tuple(kept)

    def _move(self, node: Value, loop: ir.Repeat) -> bool:
        moved = self._moved
        if not isinstance(node, ir.Load):
            if movable := is_harmless(node):
                moved.replay((node,))
            return movable
        place = node.place
        if node.type.size > self._budget or not stays_put(place.root, loop):
            return False
        if isinstance(loop, ir.Parallel) and node.type.scalar.is_float:
            return False
        if place.path and ir.component(place.root.element.shape, place.path) is None:
            return False
        if self.exists(place, loop):
            moved.replay((node,))
        elif place.root not in self._written:
            moved.position = node.position
            moved.values[node] = moved.load(moved.guarded(moved.place(place))).label(node.name)
        else:
            return False
        self._budget -= node.type.size
        return True


def hoist_invariants(task: ir.Task, compilation: Compilation) -> ir.Task:
    """Compute before a loop the ops and loads that are the same in every iteration.

    The loop, or a branch in it, might not have run them. So an op must be unable to trap, and
    a load's element must be known to exist, or else be guarded.
    """
    return task.with_body(_Hoister(task, compilation).block(task.body))
