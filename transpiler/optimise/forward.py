"""Reuse what is already known: the values last stored or loaded."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, cast

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.linear import differ
from glisk.transpiler.analysis.scoped import Scoped
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Const, Node, Place, Root, Value
from glisk.transpiler.ir.builder import N
from glisk.transpiler.optimise.cse import Deduplicator
from glisk.transpiler.optimise.demote import update_plainly

# Each store is compared with the remembered elements of its array, so remember only the latest few.
_REMEMBERED_ELEMENTS = 32

Path = tuple[Value, ...]


class _Element(NamedTuple):
    """An element's contents: `whole`, except where `parts` says otherwise."""

    whole: Value | None
    parts: dict[Path, Value]


_UNKNOWN = _Element(None, {})


def survives_store(known: Path, stored: Path) -> bool:
    """Whether what is known of one element outlasts a store to another of the same array."""
    return differ(known, stored)


def clobbered_roots(node: Node) -> Iterable[Root]:
    return access.summary(node).writes


class Forwarder(Deduplicator):
    """Replaces each load whose value is already at hand.

    A thread's own cells always forward, and need no atomics. Memory forwards until something may have
    written the same element; a write by another thread in between would be a race in the user's program.
    """

    def __init__(self, compilation: Compilation) -> None:
        super().__init__(compilation)
        self._forwards_memory = compilation.enables("forward")
        self._contents: Scoped[Root, dict[Path, _Element]] = Scoped()
        self._memory: set[Root] = set()
        self._cells: set[Root] = set()
        # Inside a parallel loop, the cells from before it that it writes, which are memory like any other.
        self._shared_cells: set[Root] = set()

    def emit(self, node: N) -> N:
        if isinstance(node, ir.Load):
            known = self._recall(node.place)
            if known is not None:
                if not isinstance(node.place.root, ir.Cell):
                    self.applied.add("forward")
                is_masked = isinstance(known, ir.Load) and known.place == node.place
                return cast(N, known if is_masked else self.zero_unless(node.place.guard, known))
            self._remember(node.place, node, stored=False)
        elif isinstance(node, ir.Store):
            if isinstance(node.place.root, ir.Cell):
                self._cells.add(node.place.root)
                if not node.place.path:
                    node.value.label(node.place.root.name)
            self._remember(node.place, node.value, stored=True)
        elif isinstance(node, ir.Atomic):
            self._remember(node.place.whole, None, stored=True)
        elif isinstance(node, ir.Barrier):
            self._forget(self._memory)
        return super().emit(node)

    def block(self, old: Block) -> Block:
        self._contents.open()
        new = super().block(old)
        self._contents.close()
        return new

    def visit(self, node: Node) -> Value | None:
        if isinstance(node, ir.Atomic):
            root = node.place.root
            if isinstance(root, ir.Cell) and root not in self._shared_cells:
                return update_plainly(self, node.op, self.place(node.place), self.value(node.value))
        if not node.blocks or (isinstance(node, ir.If) and isinstance(self.value(node.condition), Const)):
            return super().visit(node)
        # A parallel loop becomes a task of its own, which had better load again than be handed values.
        fenced = isinstance(node, ir.Parallel) or access.summary(node).has_barrier
        stale = [*clobbered_roots(node), *(self._memory if fenced else ())]
        if isinstance(node, ir.Parallel):
            self._shared_cells = self._cells & access.summary(node).writes
            self._memory |= self._shared_cells
        if isinstance(node, ir.Repeat):
            self._forget(stale)
        super().visit(node)
        self._forget(stale)
        if isinstance(node, ir.Parallel):
            self._memory -= self._shared_cells
            self._shared_cells = set()
        return None

    def _forget(self, roots: Iterable[Root]) -> None:
        for root in roots:
            if self._contents.get(root):
                self._contents[root] = None

    def _elements(self, root: Root) -> dict[Path, _Element]:
        return self._contents.get(root) or {}

    def _recall(self, place: Place) -> Value | None:
        whole, parts = self._elements(place.root).get(place.indices, _UNKNOWN)
        shape = place.root.element.shape
        if place.path in parts:
            return parts[place.path]
        if place.path:
            constant = ir.component(shape, place.path) is not None
            readable = constant or (isinstance(whole, Const) and not parts)
            return self.extract(whole, place.path) if whole is not None and readable else None
        if not parts:
            return whole
        paths = [ir.path_to(shape, number) for number in range(place.root.element.size)]
        if whole is None:
            return self.make(shape, [parts[path] for path in paths]) if all(map(parts.get, paths)) else None
        return self.make(shape, [parts.get(path) or self.extract(whole, path) for path in paths])

    def _remember(self, place: Place, value: Value | None, stored: bool) -> None:
        root = place.root
        if not isinstance(root, ir.Cell):
            if not self._forwards_memory:
                return
            self._memory.add(root)
        before = self._elements(root)
        elements = {
            indices: element
            for indices, element in list(before.items())[-_REMEMBERED_ELEMENTS:]
            if not stored or survives_store(indices, place.indices)
        }
        whole, parts = before.get(place.indices, _UNKNOWN)
        shape = root.element.shape
        if not place.path or value is None:
            elements[place.indices] = _Element(value, {})
        elif ir.component(shape, place.path) is not None:
            elements[place.indices] = _Element(whole, {**parts, place.path: value})
        elif stored:
            elements[place.indices] = _UNKNOWN
        self._contents[root] = elements
