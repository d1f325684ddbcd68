"""Brings every thread of a group to every barrier, in a way that WGSL's compilers can prove.

They refuse a barrier under a condition that might differ between threads, or after a `return` that some might take.
So a thread that would have gone another way comes along too, with a flag that keeps it from doing anything.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Const, Node, Op, Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import is_native, u1
from glisk.transpiler.lower.bindings import BoundTask

_TRUE, _FALSE = ir.const(u1, True), ir.const(u1, False)


def _waits(node: Node) -> bool:
    return access.effects((node,)).has_barrier


def _jumps(node: Node) -> bool:
    return bool(access.effects((node,)).jumps)


def uniform_values(body: Block, unwritten: set[ir.Array]) -> set[Value]:
    """The values that a compiler is sure to see are the same in all of a group's threads that compute them."""
    found: set[Value] = set()

    def all_known(values: Sequence[Value]) -> bool:
        # A constant that is too large for a vector is a table, of which each thread has a copy.
        return all(each in found or isinstance(each, Const | ir.Param) and is_native(each.type) for each in values)

    for node in ir.walk(body):
        found.update(each for each in node.operands if isinstance(each, Const | ir.Param) and all_known([each]))
        if isinstance(node, ir.For) and all_known(node.operands) and not access.effects(node.body).jumps:
            found.add(node.index)
        elif isinstance(node, ir.Load) and node.place.root in unwritten and all_known(node.operands):
            found.add(node)
        elif isinstance(node, Op) and node.op is not ops.MEMBER and all_known(node.args):
            # Arithmetic on floats may read a variable of the thread's own, to hide from the driver's algebra.
            is_floating = any(each.type.scalar.is_float for each in (node, *node.args))
            if node.op in (ops.GROUP, ops.GROUP_COUNT) or not (node.op.per_thread or is_floating):
                found.add(node)
    return found


def _is_in_step(node: Node, uniform: set[Value]) -> bool:
    """Whether threads that come to this node together are seen to meet its barriers, and to leave it, together."""
    if not node.blocks or not (_waits(node) or _jumps(node)):
        return True
    decider = node.index if isinstance(node, ir.For) else node.condition if isinstance(node, ir.If) else None
    return decider in uniform and all(_is_in_step(inner, uniform) for block in node.blocks for inner in block)


class _Flag(NamedTuple):
    """Whether a thread is taking part in some block."""

    cell: Place
    # The kind of jump that leaves that block, and no block round it.
    ended_by: type[Node] | None = None


class Stepper(Rewriter):
    def __init__(self, fast_math: bool, uniform: set[Value]) -> None:
        super().__init__(fast_math)
        self._uniform = uniform
        self._flags: list[_Flag] = []

    def flagged(self, block: Sequence[Node], name: str, start: Value, ended_by: type[Node] | None = None) -> Place:
        """Emit `block`, for the threads in which `start` holds. Return their flag."""
        flag = _Flag(self.variable(name, start), ended_by)
        self._flags.append(flag)
        self._in_step(block)
        self._flags.pop()
        return flag.cell

    def _is_live(self) -> Value:
        return self.load(self._flags[-1].cell)

    def _in_step(self, block: Sequence[Node]) -> None:
        for node in block:
            self.position = node.position
            if isinstance(node, ir.Jump):
                self._jump(node)
            elif isinstance(node, ir.If) and (_waits(node) or _jumps(node)):
                self._branch(node)
            elif isinstance(node, ir.Repeat) and (_waits(node) or _jumps(node)):
                self._loop(node)
            elif isinstance(node, ir.Barrier | ir.Load) or isinstance(node, Op) and not node.op.pinned:
                # These are harmless in an idle thread: in WGSL, so is a read out of bounds.
                self.replay([] if isinstance(node, Op) and node.op is ops.MEMBER else [node])
            else:
                self._if_live(node, [each for each in block if isinstance(each, Op) and _is_result_of(each, node)])

    def _if_live(self, node: Node, members: Sequence[Value]) -> None:
        has_several = isinstance(node, ir.Call) and len(node.function.results) != 1
        results = [node] if isinstance(node, Value) and not has_several else members
        cells = {each: self.variable(each.name or "result", ir.const(each.type, 0)) for each in results}
        self.open()
        self.replay([node, *members])
        for value, cell in cells.items():
            self.store(cell, self.value(value))
        done = self.close()
        match self.current:
            case [*_, ir.If(ir.Load(place=place), then, ()) as last] if place == self._flags[-1].cell and not any(
                flag.cell.root in access.effects(then).writes for flag in self._flags
            ):
                self.current[-1] = replace(last, then=then + done)
            case _:
                self.branch(self._is_live(), done)
        self.values.update({value: self.load(cell) for value, cell in cells.items()})

    def _jump(self, node: Node) -> None:
        with self.when(self._is_live()):
            for flag in reversed(self._flags):
                self.store(flag.cell, _FALSE)
                if flag.ended_by is type(node):
                    break

    def _branch(self, node: ir.If) -> None:
        condition = self.value(node.condition)
        if node.condition in self._uniform:
            sides = []
            for side in node.blocks:
                self.open()
                self._in_step(side)
                sides.append(self.close())
            self.branch(condition, *sides)
            return
        live = self._is_live()
        # Both are settled first, since the first side may change what they are computed from.
        starts = [self.op(ops.AND, live, each) for each in (condition, self.op(ops.NOT, condition))]
        for side, start in zip(node.blocks, starts, strict=True):
            if side:
                self.flagged(side, "chosen", start)

    def _loop(self, node: ir.Repeat) -> None:
        if isinstance(node, ir.For) and node.index in self._uniform:
            start, stop, step = self.each(node.operands)
            self.open()
            self._in_step(node.body)
            self.emit(replace(node, body=self.close(), start=start, stop=stop, step=step))
            return
        looping = self.variable("looping", self._is_live())
        counter = self.variable(node.index.name or "k", self.value(node.start)) if isinstance(node, ir.For) else None
        self.open()
        if isinstance(node, ir.For) and counter:
            index = self.values[node.index] = self.load(counter)
            test = ops.GT if isinstance(node.step, Const) and node.step.value < 0 else ops.LT
            self.store(looping, self.op(ops.AND, self.load(looping), self.op(test, index, self.value(node.stop))))
        self.branch(self.op(ops.ANY_IN_GROUP, self.load(looping), self.op(ops.LANE)), (), (ir.Break(),))
        self._flags.append(_Flag(looping, ir.Break))
        self.flagged(node.body, "in_turn", self.load(looping), ir.Continue)
        self._flags.pop()
        if isinstance(node, ir.For) and counter:
            self.store(counter, self.op(ops.ADD, self.load(counter), self.value(node.step)))
        self.emit(ir.While(self.close(), position=node.position))


def _is_result_of(member: Op, call: Node) -> bool:
    return member.op is ops.MEMBER and member.args[0] is call


class _Unbarred(Rewriter):
    def visit(self, node: Node) -> Value | None:
        return None if isinstance(node, ir.Barrier) else super().visit(node)


def run_in_lockstep(bound: BoundTask, compilation: Compilation) -> BoundTask:
    """Leaves a task as it is if the proof is there already, as it is for most that Glisk's own passes make."""
    task, body = bound.task, bound.task.body
    if not compilation.target.language.proves_barriers or not access.effects(body).has_barrier:
        return bound
    if task.group_size == 1:
        return replace(bound, task=task.with_body(_Unbarred(compilation.fast_math).block(body)))
    uniform = uniform_values(body, {array for each in bound.bindings if not each.written for array in each.arrays})
    end = 1 + max(number for number, node in enumerate(body) if _waits(node))
    start = next((number for number, node in enumerate(body[:end]) if not _is_in_step(node, uniform)), None)
    if start is None:
        return bound
    b = Stepper(compilation.fast_math, uniform)
    b.splice(body[:start])
    live = b.flagged(body[start:end], "live", _TRUE, ir.Exit)
    if body[end:]:
        b.branch(b.load(live), (), (ir.Exit(),))
        b.replay(body[end:])
    return replace(bound, task=task.with_body(b.close()))
