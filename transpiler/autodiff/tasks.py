"""A kernel as tasks that can be differentiated one at a time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.autodiff.rules import stand_in
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.lower.random import lower_random
from glisk.transpiler.optimise.simplify import simplify, simplify_functions
from glisk.transpiler.optimise.tasks import split_into_tasks


def cut(kernel: ir.Kernel, compilation: Compilation) -> list[Block]:
    """Each is serial code, or one parallel loop. No task overwrites what an earlier one has handed on in scratch."""
    task = ir.Task(kernel.name, _Detacher(compilation.fast_math).block(kernel.body), kernel.position)
    for step in (lower_random, simplify_functions, simplify):
        task = step(task, compilation)
    versions: dict[ir.Root, ir.Root] = {}
    tasks = split_into_tasks(task, compilation)
    return [body for task in tasks for body in _versioned(task, versions, compilation.fast_math)]


class _Detacher(Rewriter):
    """Applies `stop_grad`, which holds for the whole block that it stands in."""

    _stopped: frozenset[ir.Root] = frozenset()

    def block(self, old: Block) -> Block:
        outer = self._stopped
        self._stopped |= {node.attribute for node in old if isinstance(node, ir.Op) and node.op is ops.STOP_GRAD}
        new = super().block(old)
        self._stopped = outer
        return new

    def visit(self, node: ir.Node) -> Value | None:
        new = super().visit(node)
        return stand_in(self, new) if new and isinstance(node, ir.Load) and node.place.root in self._stopped else new


class _Renamer(Rewriter):
    roots: Mapping[ir.Root, ir.Root]

    def place(self, old: Place) -> Place:
        place = super().place(old)
        return place._replace(root=self.roots[old.root]) if old.root in self.roots else place


def renamed(body: Block, roots: Mapping[ir.Root, ir.Root], fast_math: bool) -> Block:
    renamer = _Renamer(fast_math)
    renamer.roots = roots
    return renamer.block(body)


def arrays_in(nodes: Iterable[ir.Node]) -> list[ir.Array]:
    """In the order that they are first met."""
    roots = (node.place.root for node in ir.walk(tuple(nodes)) if isinstance(node, ir.Access))
    return [root for root in dict.fromkeys(roots) if isinstance(root, ir.Array)]


def _versioned(task: ir.Task, versions: dict[ir.Root, ir.Root], fast_math: bool) -> list[Block]:
    """The task, writing to new scratch arrays that start as copies of the old ones."""
    writes, b = access.effects(task.body).writes, Builder(fast_math)
    written = [array for array in arrays_in(task.body) if array.slot is None and array in writes]
    is_serial = access.parallel_loop(task) is None
    inside: dict[ir.Root, ir.Root] = {}
    for array in written:
        old = versions.get(array)
        before = b.load(Place(old)) if old else ir.const(array.element, 0)
        versions[array] = replace(array) if old else array
        inside[array] = ir.Cell(array.element, array.name) if is_serial else versions[array]
        b.store(Place(inside[array]), before)
    body = renamed(task.body, versions | inside, fast_math)
    if not is_serial:
        return [block for block in (b.close(), body) if block]
    b.splice(body)
    for array in written:
        b.store(Place(versions[array]), b.load(Place(inside[array])))
    return [b.close()]
