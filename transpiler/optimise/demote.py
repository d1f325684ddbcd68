"""Atomics that need not be."""

from __future__ import annotations

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter


def update_plainly(b: Builder, op: ops.OpDef, place: ir.Place, value: ir.Value) -> ir.Value:
    """An atomic's load, op and store, apart. Returns what was loaded."""
    old = b.load(place)
    if op is ops.ADD and isinstance(value, ir.Op) and value.op is ops.NEG:
        op, value = ops.SUB, value.args[0]
    b.store(place, b.op(op, old, value))
    return old


class _Demoter(Rewriter):
    private: set[ir.Root]

    def visit(self, node: ir.Node) -> ir.Value | None:
        if isinstance(node, ir.Atomic) and node.place.root in self.private:
            return update_plainly(self, node.op, self.place(node.place), self.value(node.value))
        return super().visit(node)


def without_atomics(body: ir.Block, roots: set[ir.Root], compilation: Compilation) -> ir.Block:
    demoter = _Demoter(compilation.fast_math)
    demoter.private = roots
    return demoter.block(body) if roots else body


def demote_atomics(task: ir.Task, compilation: Compilation) -> ir.Task:
    """Turn `a[i] += x` into a plain load, add and store.

    Safe when every access to `a` uses the parallel index in the same way, or the task is serial:
    no other thread can reach that element.
    """
    return task.with_body(without_atomics(task.body, access.private_roots(task), compilation))
