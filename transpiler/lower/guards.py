"""Put guarded writes and conditional reports under branches, now that no pass is left for those to hinder."""

from __future__ import annotations

from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Const, Value
from glisk.transpiler.ir.rewrite import Rewriter


def lower_guards(task: ir.Task, compilation: Compilation) -> ir.Task:
    return task.with_body(_Brancher(task.body, compilation).block(task.body))


class _Brancher(Rewriter):
    def __init__(self, body: Block, compilation: Compilation) -> None:
        super().__init__(compilation.fast_math)
        self._used = access.used_values(body)

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, ir.Report) and node.unless:
            self._either(self.value(node.unless), (), (replace(node, args=self.each(node.args), unless=None),))
            return None
        if not isinstance(node, ir.Access) or (guard := self.condition(node.place.guard)) is None:
            return super().visit(node)
        if isinstance(node, ir.Load):
            return ir.const(node.type, 0) if isinstance(guard, Const) else super().visit(node)
        write = replace(node, place=self.place(node.place)._replace(guard=None), value=self.value(node.value))
        if not isinstance(write, ir.Atomic) or node not in self._used:
            self._either(guard, (write,), ())
            return None
        before = self.variable(write.name or "before", ir.const(write.type, 0))
        self._either(guard, (write, ir.Store(before, write)), ())
        return self.load(before)

    def _either(self, condition: Value, then: Block, otherwise: Block) -> None:
        """A branch, which joins the one just before it if that makes the same test."""
        if self.current and isinstance(last := self.current[-1], ir.If) and last.condition is condition:
            if not access.summary(last).jumps:
                self.current.pop()
                then, otherwise = last.then + then, last.otherwise + otherwise
        self.branch(condition, then, otherwise)
