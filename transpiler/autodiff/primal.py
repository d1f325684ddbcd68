"""Copies of a task's own code, with some of its effects left out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.autodiff.rules import STAND_IN
from glisk.transpiler.ir import Block, Node, Place, Root, Value
from glisk.transpiler.ir.rewrite import Rewriter


class Replayer(Rewriter):
    """Copies code into cells of its own. It writes only to the arrays that `writes` allows."""

    def __init__(self, fast_math: bool, writes: Callable[[Root], bool], reports: bool = False) -> None:
        super().__init__(fast_math)
        self.copying = True
        self._writes, self._reports = writes, reports
        self.cells: dict[Root, Root] = {}
        # What each read of memory is a copy of.
        self.origins: dict[Node, ir.Load | ir.Atomic] = {}

    def place(self, old: Place) -> Place:
        if isinstance(old.root, ir.Cell):
            if old.root not in self.cells:
                self.cells[old.root] = replace(old.root)
            old = old._replace(root=self.cells[old.root])
        return super().place(old)

    def stand_in(self, node: ir.Op) -> Value:
        return self.value(node.args[0])

    def visit(self, node: Node) -> Value | None:
        if isinstance(node, ir.Op) and node.op is STAND_IN:
            return self.stand_in(node)
        if isinstance(node, ir.Report) and not self._reports:
            return None
        if not isinstance(node, ir.Access) or isinstance(node.place.root, ir.Cell):
            return super().visit(node)
        if not isinstance(node, ir.Load) and self._writes(node.place.root):
            return super().visit(node)
        if isinstance(node, ir.Store):
            return None
        copy = self.load(self.place(node.place))
        self.origins[copy] = node
        return copy


def primal(body: Block, fast_math: bool, writes: Callable[[Root], bool], reports: bool = False) -> Block:
    return Replayer(fast_math, writes, reports).block(body)
