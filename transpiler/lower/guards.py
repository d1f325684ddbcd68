"""Put guarded writes and conditional reports under branches, now that no pass is left for those to hinder."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Const, Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import u1


def lower_guards(task: ir.Task, compilation: Compilation) -> ir.Task:
    return task.with_body(_Brancher(task.body, compilation).block(task.body))


class _Brancher(Rewriter):
    def __init__(self, body: Block, compilation: Compilation) -> None:
        super().__init__(compilation.fast_math)
        self._used = access.used_values(body)
        # While in a loop: whether each of its warnings has held so far.
        self._so_far: dict[ir.Report, Place] | None = None

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, ir.Repeat) and self._so_far is None and not access.summary(node).jumps:
            self._loop(node)
            return None
        if isinstance(node, ir.Report) and node.unless and self._so_far and (flag := self._so_far.get(node)):
            self.store(flag, self.op(ops.AND, self.load(flag), self.value(node.unless)))
            return None
        if isinstance(node, ir.Report) and node.unless:
            self._either(self.value(node.unless), (), (replace(node, args=self.each(node.args), unless=None),))
            return None
        match node:
            case ir.If(then=(ir.Atomic() as only,), otherwise=()) if only.place.guard and only not in self._used:
                both = self.op(ops.AND, self.value(node.condition), self.value(only.place.guard))
                node = replace(only, place=only.place._replace(guard=both))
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

    def _loop(self, loop: ir.Repeat) -> None:
        """A warning has no values to send, so it can wait in a register for the end of the outermost loop."""
        flags: dict[Hashable, Place] = {}
        self._so_far = {}
        for node in ir.walk(loop.body):
            if isinstance(node, ir.Report) and node.unless and node.error and issubclass(node.error, Warning):
                if (node.parts, node.position) not in flags:
                    flags[node.parts, node.position] = self.variable("all_inside", ir.const(u1, True))
                self._so_far[node] = flags[node.parts, node.position]
        super().visit(loop)
        for flag, warning in {flag: node for node, flag in self._so_far.items()}.items():
            self._either(self.load(flag), (), (replace(warning, unless=None),))
        self._so_far = None

    def _either(self, condition: Value, then: Block, otherwise: Block) -> None:
        """A branch, which joins the one just before it if that makes the same test."""
        if self.current and isinstance(last := self.current[-1], ir.If) and last.condition is condition:
            if not access.summary(last).jumps:
                self.current.pop()
                then, otherwise = last.then + then, last.otherwise + otherwise
        self.branch(condition, then, otherwise)
