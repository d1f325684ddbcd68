"""Reuse what is already known: stored and loaded values, and repeated expressions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, cast

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.ir import Block, Const, Node, Place, Root, Value
from glisk.transpiler.ir.builder import N
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.optimise.demote import update_plainly
from glisk.transpiler.options import Options

# Each store is compared with the remembered elements of its array, so remember only the latest few.
_REMEMBERED_ELEMENTS = 32

Path = tuple[Value, ...]


class _Element(NamedTuple):
    """An element's contents: `whole`, except where `parts` says otherwise."""

    whole: Value | None
    parts: dict[Path, Value]


_UNKNOWN = _Element(None, {})


class _Scoped:
    """A dictionary whose changes can be undone when a block ends."""

    def __init__(self) -> None:
        self.entries: dict[Any, Any] = {}
        self._journal: list[tuple[Hashable, object]] = []

    def set(self, key: Hashable, value: object) -> None:
        self._journal.append((key, self.entries.get(key)))
        self.entries[key] = value

    def mark(self) -> int:
        return len(self._journal)

    def undo(self, mark: int) -> None:
        while len(self._journal) > mark:
            key, value = self._journal.pop()
            self.entries[key] = value


def survives_store(known: Path, stored: Path) -> bool:
    """Whether what is known of one element outlasts a store to another of the same array."""
    return access.differ(known, stored)


def clobbered_roots(node: Node) -> Iterable[Root]:
    return access.summary(node).writes


class Forwarder(Rewriter):
    """Replaces each load whose value is already at hand, and each expression that was already computed.

    A thread's own cells always forward, and need no atomics. Memory forwards until something may have
    written the same element; a write by another thread in between would be a race in the user's program.
    """

    def __init__(self, options: Options, note: Callable[[str], None]) -> None:
        super().__init__(options.fast_math)
        self._note = note
        self._forwards_memory = options.enables("forward")
        self._merges = options.enables("cse")
        self._contents = _Scoped()
        self._expressions = _Scoped()
        self._memory: set[Root] = set()
        self._cells: set[Root] = set()
        # Inside a parallel loop, the cells from before it that it writes, which are memory like any other.
        self._shared_cells: set[Root] = set()

    def emit(self, node: N) -> N:
        if self._merges and isinstance(node, ir.Op | ir.Call) and access.is_pure(node):
            key = (node.op, node.args, node.attribute) if isinstance(node, ir.Op) else (node.function, node.args)
            earlier = self._expressions.entries.get(key)
            if earlier is not None:
                self._note("cse")
                return cast(N, earlier)
            self._expressions.set(key, node)
        elif isinstance(node, ir.Load):
            known = self._recall(node.place)
            if known is not None:
                if not isinstance(node.place.root, ir.Cell):
                    self._note("forward")
                return cast(N, known)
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
        marks = self._contents.mark(), self._expressions.mark()
        new = super().block(old)
        self._contents.undo(marks[0])
        self._expressions.undo(marks[1])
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
            if self._contents.entries.get(root):
                self._contents.set(root, None)

    def _elements(self, root: Root) -> dict[Path, _Element]:
        return self._contents.entries.get(root) or {}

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
        self._contents.set(root, elements)
