"""Put guarded writes and conditional reports under branches, now that no pass is left for those to hinder."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Const, Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import u1, u32


def lower_guards(task: ir.Task, compilation: Compilation) -> ir.Task:
    return task.with_body(_Brancher(task.body, compilation).block(task.body))


def _limit(test: Value | None) -> Const | None:
    """The constant that a test wants an index to stay below. A running maximum is cheaper than a running test."""
    if isinstance(test, ir.Op) and test.op is ops.LT and isinstance(limit := test.args[1], Const):
        return limit if limit.type is u32 and limit.value else None
    return None


class _Brancher(Rewriter):
    def __init__(self, body: Block, compilation: Compilation) -> None:
        super().__init__(compilation.fast_math)
        self._used = access.used_values(body)
        # While in a loop: whether each of its warnings has held so far, or its highest index.
        self._so_far: dict[ir.Report, Place] | None = None

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, ir.Repeat) and self._so_far is None and not access.summary(node).jumps:
            self._loop(node)
            return None
        if isinstance(node, ir.Report) and node.unless and self._so_far and (flag := self._so_far.get(node)):
            op, news = (ops.MAX, node.unless.operands[0]) if _limit(node.unless) else (ops.AND, node.unless)
            self.store(flag, self.op(op, self.load(flag), self.value(news)))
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
                limit = _limit(node.unless)
                if (key := (node.parts, node.position, limit)) not in flags:
                    name, start = ("highest_index", ir.const(u32, 0)) if limit else ("all_inside", ir.const(u1, True))
                    flags[key] = self.variable(name, start)
                self._so_far[node] = flags[key]
        super().visit(loop)
        for flag, warning in {flag: node for node, flag in self._so_far.items()}.items():
            limit = _limit(warning.unless)
            held = self.op(ops.LT, self.load(flag), limit) if limit else self.load(flag)
            self._either(held, (), (replace(warning, unless=None),))
        self._so_far = None

    def _either(self, condition: Value, then: Block, otherwise: Block) -> None:
        """A branch, which joins the one just before it if that makes the same test."""
        if self.current and isinstance(last := self.current[-1], ir.If) and last.condition is condition:
            if not access.summary(last).jumps:
                self.current.pop()
                then, otherwise = last.then + then, last.otherwise + otherwise
        self.branch(condition, then, otherwise)
