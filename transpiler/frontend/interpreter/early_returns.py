"""Bringing parallel loops that follow an early `return` back to the kernel's top level.

Such a loop is built under the `if` that tests for the return. Here that `if` is cut at each loop: the serial
pieces keep the test, and the loop gets no iterations when the test fails. Cells carry values between the pieces.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import i32


def hoist_parallel_loops(body: ir.Block, fast_math: bool) -> ir.Block:
    return _Hoister(fast_math).block(body) if any(map(_hides_a_loop, body)) else body


def _hides_a_loop(node: ir.Node) -> bool:
    return isinstance(node, ir.If) and any(isinstance(each, ir.Parallel) for each in ir.walk((node,)))


class _Hoister(Rewriter):
    def visit(self, node: ir.Node) -> ir.Value | None:
        if not _hides_a_loop(node):
            return super().visit(node)
        assert isinstance(node, ir.If)
        self._branches(node, ir.const(node.condition.type, True))
        return None

    def _branches(self, node: ir.If, reached: ir.Value) -> None:
        condition = self.value(node.condition)
        self._side(node.then, self.op(ops.AND, reached, condition))
        self._side(node.otherwise, self.op(ops.AND, reached, self.op(ops.NOT, condition)))

    def _side(self, block: ir.Block, reached: ir.Value) -> None:
        done = 0
        for is_cut, group in itertools.groupby(
            block, lambda node: isinstance(node, ir.Parallel) or _hides_a_loop(node)
        ):
            nodes = tuple(group)
            done += len(nodes)
            if not is_cut:
                self._serial_piece(nodes, block[done:], reached)
            for node in nodes if is_cut else ():
                if isinstance(node, ir.If):
                    self._branches(node, reached)
                elif isinstance(node, ir.Parallel):
                    self._loop(node, reached)

    def _serial_piece(self, nodes: ir.Block, later: ir.Block, reached: ir.Value) -> None:
        needed = {operand for node in ir.walk(later) for operand in node.operands}
        carried = {
            node: self.variable(node.name or "carried", ir.const(node.type, 0))
            for node in nodes
            if isinstance(node, ir.Value) and node in needed
        }
        # A variable that this piece defines must also have a value where the piece is skipped.
        stored = {node.place.root for node in ir.walk(tuple(self.current)) if isinstance(node, ir.Store)}
        for node in nodes:
            if isinstance(node, ir.Store) and isinstance(node.place.root, ir.Cell) and node.place.root not in stored:
                stored.add(node.place.root)
                self.store(node.place.whole, ir.const(node.place.root.element, 0))
        with self.when(reached):
            self.replay(nodes)
            for value, cell in carried.items():
                self.store(cell, self.value(value))
        self.values.update({value: self.load(cell) for value, cell in carried.items()})

    def _loop(self, node: ir.Parallel, reached: ir.Value) -> None:
        indices, starts, stops = node.indices, self.each(node.starts), self.each(node.stops)
        if not indices:
            indices, starts, stops = (ir.Index(i32, name="once"),), (ir.integer(0),), (ir.integer(1),)
        stops = (self.op(ops.SELECT, reached, stops[0], starts[0]), *stops[1:])
        self.emit(replace(node, indices=indices, starts=starts, stops=stops, body=self.block(node.body)))
