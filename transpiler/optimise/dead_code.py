"""Remove what nothing can observe."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Node


def observers(node: Node) -> Iterable[ir.Root] | None:
    """The roots whose earlier stores `node` may see; None for all of them."""
    if isinstance(node, ir.Load | ir.Atomic):
        return (node.place.root,)
    if node.blocks:
        inside = access.summary(node)
        return None if inside.jumps or inside.has_barrier else inside.reads
    return None if isinstance(node, ir.Barrier) else ()


class _Liveness:
    def __init__(self, body: Block, results: Iterable[ir.Value]) -> None:
        self.live: set[Node] = set()
        self._parents: dict[Node, Node | None] = {}
        # What else comes alive with a loop (its jumps), or with a cell that is read (its stores).
        self._followers: dict[Node | ir.Root, list[Node]] = defaultdict(list)
        self._overwritten: set[Node] = set()
        self._needed: list[Node] = list(results)
        self._scan(body, None, None)
        self._mark()

    def _scan(self, block: Block, parent: Node | None, loop: Node | None) -> None:
        unread: dict[ir.Root, dict[ir.Place, Node]] = defaultdict(dict)
        for node in block:
            self._parents[node] = parent
            if isinstance(node, ir.Op):
                continue
            seen = observers(node)
            for root in list(unread) if seen is None else seen:
                unread.pop(root, None)
            if isinstance(node, ir.Store):
                stores = unread[node.place.root]
                if isinstance(node.place.root, ir.Cell) and not node.place.path:
                    # Its parts too, or one might outlive the store that declares the cell.
                    self._overwritten.update(stores.values())
                    stores.clear()
                elif node.place in stores:
                    self._overwritten.add(stores[node.place])
                stores[node.place] = node
            if isinstance(node, ir.Store | ir.Atomic) and isinstance(node.place.root, ir.Cell):
                self._followers[node.place.root].append(node)
            elif isinstance(node, ir.Break | ir.Continue) and loop is not None:
                self._followers[loop].append(node)
            elif isinstance(node, ir.Store | ir.Atomic | ir.Report | ir.Barrier | ir.Exit):
                self._needed.append(node)
            for inner in node.blocks:
                self._scan(inner, node, node if isinstance(node, ir.Repeat) else loop)

    def _mark(self) -> None:
        pending = self._needed
        while pending:
            node = pending.pop()
            if node in self.live or node in self._overwritten:
                continue
            self.live.add(node)
            pending += node.operands
            if (parent := self._parents.get(node)) is not None:
                pending.append(parent)
            pending += self._followers.pop(node.place.root if isinstance(node, ir.Load | ir.Atomic) else node, ())


def _sweep(block: Block, live: set[Node]) -> Block:
    kept: list[Node] = []
    for node in block:
        if node not in live:
            continue
        if isinstance(node, ir.If):
            then, otherwise = _sweep(node.then, live), _sweep(node.otherwise, live)
            if then is not node.then or otherwise is not node.otherwise:
                node = replace(node, then=then, otherwise=otherwise)
        elif isinstance(node, ir.Repeat):
            node = node.with_body(_sweep(node.body, live))
        kept.append(node)
    return block if tuple(kept) == block else tuple(kept)


def remove_dead_code(body: Block, results: Iterable[ir.Value] = ()) -> Block:
    """Keep writes to memory, reports and `results`, and what they depend on.

    A store that the same block overwrites before anything could read it goes too.
    """
    return _sweep(body, _Liveness(body, results).live)


def prune(task: ir.Task, compilation: Compilation) -> ir.Task:
    return task.with_body(remove_dead_code(task.body))
