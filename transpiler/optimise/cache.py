"""Keep the global cells that a loop updates in registers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.speculation import Speculator
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Node, Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.types import u1
from glisk.transpiler.optimise.demote import update_plainly

_CACHED_SCALARS = 32


def reorderable(op: ops.OpDef, place: Place, fast_math: bool) -> bool:
    """Whether one thread's updates of `place` may be combined before they reach it."""
    scalar = place.target.scalar
    return scalar is not u1 and (fast_math or scalar.is_integer or op in (ops.MIN, ops.MAX))


@contextmanager
def when_contributing(b: Builder, op: ops.OpDef, total: Value) -> Iterator[None]:
    """Skip code unless `total` would change something. If nothing was added, the target may not even exist."""
    flags = b.components(b.op(ops.NE, total, ops.identity(op, total.type.scalar)))
    for flag in flags[1:]:
        flags[0] = b.op(ops.OR, flags[0], flag)
    with b.when(flags[0]):
        yield


def distinct_elements(found: list[ir.Access], varying: set[Value]) -> list[Place] | None:
    """The elements that a loop's accesses to one array reach, if they stay the same and cannot be one another."""
    elements = list(dict.fromkeys(each.place.whole for each in found))
    if len(elements) > _CACHED_SCALARS or any(not varying.isdisjoint(each.operands) for each in elements):
        return None
    return elements if all(access.apart(a, b) for a, b in combinations(elements, 2)) else None


class _Cacher(Speculator):
    def __init__(self, task: ir.Task, compilation: Compilation) -> None:
        super().__init__(task.body, compilation.fast_math)
        self._private = access.private_roots(task)
        self._used = access.used_values(task.body)
        self._cells: dict[Place, ir.Root] = {}

    def visit(self, node: Node) -> Value | None:
        if isinstance(node, ir.Access) and (cell := self._cells.get(node.place.whole)):
            place = Place(cell, (), self.each(node.place.path))
            guard = self.condition(node.place.guard)
            if isinstance(node, ir.Load):
                return self.zero_unless(guard, self.load(place))
            if isinstance(node, ir.Atomic):
                return self.zero_unless(guard, update_plainly(self, node.op, place, self.value(node.value)))
            self.store(place, self.value(node.value))
            return None
        if not isinstance(node, ir.For | ir.While) or access.summary(node).has_barrier:
            return super().visit(node)

        chosen = self._choose(node)
        for element, op in chosen.items():
            type = element.target
            initial = ir.const(type, ops.identity(op, type.scalar)) if op else self.load(self.place(element))
            self._cells[element] = self.variable(f"{element.root.name}_{'part' if op else 'here'}", initial).root
        super().visit(node)
        for element, op in chosen.items():
            final = self.load(Place(self._cells.pop(element)))
            if op is None:
                self.store(self.place(element), final)
                continue
            with when_contributing(self, op, final):
                self.atomic(op, self.place(element), final)
        return None

    def _choose(self, loop: ir.Repeat) -> dict[Place, ops.OpDef | None]:
        """The elements to cache, each with the op that folds its cell into memory, or None if it is a copy."""
        chosen: dict[Place, ops.OpDef | None] = {}
        varying, written = access.defined_values((loop,)), access.summary(loop).writes
        room = _CACHED_SCALARS - sum(element.target.size for element in self._cells)
        for root, found in access.accesses(loop.body).items():
            found = [each for each in found if each.place.whole not in self._cells]
            if not isinstance(root, ir.Array) or root not in written or not found:
                continue
            elements = distinct_elements(found, varying) if root in self._private else None
            op = None
            if elements is None or not all(self.exists(element, loop) for element in elements):
                op = access.accumulation(found, self._used)
                if op is None or not reorderable(op, found[0].place, self.fast_math):
                    continue
                wholes = dict.fromkeys(each.place.whole for each in found)
                elements = [element for element in wholes if varying.isdisjoint(element.operands)]
            if len(elements) * root.element.size <= room:
                chosen.update(dict.fromkeys(elements, op))
                room -= len(elements) * root.element.size
        return chosen


def cache_global_cells(task: ir.Task, compilation: Compilation) -> ir.Task:
    """Give a serial loop a local for each array element that it updates without moving.

    The local is a copy if no other thread can reach the element, and the loop touches only such elements
    of that array. It is a partial result if the loop does nothing to the array but accumulate into it.
    """
    return task.with_body(_Cacher(task, compilation).block(task.body))
