"""Which values a derivative flows through."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from glisk.transpiler import ir
from glisk.transpiler.autodiff import rules
from glisk.transpiler.ir import Block, Root, Value

Carrier = Value | Root


class Activity:
    """Of a flattened task, given the arrays whose contents depend on what is being varied."""

    def __init__(self, body: Block, inputs: Collection[ir.Array]) -> None:
        onward: dict[Carrier, list[Carrier]] = defaultdict(list)
        back: dict[Carrier, list[Carrier]] = defaultdict(list)
        for source, target in _flows(body):
            onward[source].append(target)
            back[target].append(source)
        varied = _reached(inputs, onward)
        # The inputs, and the arrays that they reach here.
        self.arrays = frozenset(each for each in varied if isinstance(each, ir.Array))
        written = {node.place.root for node in ir.walk(body) if isinstance(node, ir.Store | ir.Atomic)}
        self.outputs = self.arrays & written
        self._active = varied & _reached(self.outputs, back)
        # The values that may be infinite or NaN although all that the task reads is finite.
        self.risky = _reached((x for x in ir.walk(body) if isinstance(x, ir.Op) and rules.is_singular(x)), onward)

    def __contains__(self, carrier: object) -> bool:
        return carrier in self._active

    def moves(self, node: ir.Node) -> bool:
        """Whether it, or anything inside it, has a part in the derivative."""
        return any(
            each in self._active or isinstance(each, ir.Store | ir.Atomic) and each.place.root in self._active
            for each in ir.walk((node,))
        )


def _flows(body: Block) -> Iterator[tuple[Carrier, Carrier]]:
    for node in ir.walk(body):
        if isinstance(node, ir.Op):
            yield from ((node.args[k], node) for k in rules.sources(node))
        elif isinstance(node, ir.Access) and node.place.target.scalar.is_float:
            if not isinstance(node, ir.Load):
                yield node.value, node.place.root
            if not isinstance(node, ir.Store):
                yield node.place.root, node


def _reached(starts: Iterable[Carrier], edges: Mapping[Carrier, list[Carrier]]) -> set[Carrier]:
    pending = list(starts)
    found = set(pending)
    while pending:
        for target in edges.get(pending.pop(), ()):
            if target not in found:
                found.add(target)
                pending.append(target)
    return found
