"""The one way that passes change IR: replay it through a builder, sharing whatever stays the same."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from operator import is_

from glisk.transpiler import ir
from glisk.transpiler.ir import Block, Const, Node, Place, Value
from glisk.transpiler.ir.builder import Builder, N


def same(new: Iterable[object], old: Iterable[object]) -> bool:
    return all(map(is_, new, old))


class Rewriter(Builder):
    """Copies blocks node by node. Subclasses override `visit` for the nodes that they change.

    A node whose operands and blocks are unchanged is emitted as it is, and so is a block whose nodes are.
    Replaying a block twice in one scope, with other `values`, therefore needs `copying`.
    """

    def __init__(self, fast_math: bool = True) -> None:
        super().__init__(fast_math)
        # What each old value has become.
        self.values: dict[Value, Value] = {}
        # Make fresh nodes and indices even when nothing has changed.
        self.copying = False

    def value(self, old: Value) -> Value:
        return self.values.get(old, old)

    def each(self, old: tuple[Value, ...]) -> tuple[Value, ...]:
        get = self.values.get
        return tuple([get(value, value) for value in old])

    def place(self, old: Place) -> Place:
        if not (old.indices or old.path):
            return old
        return Place(old.root, self.each(old.indices), self.each(old.path), self.condition(old.guard))

    def condition(self, old: Value | None) -> Value | None:
        """What an optional condition has become; None also once it is sure to hold."""
        new = old and self.value(old)
        return None if isinstance(new, Const) and new.value else new

    def block(self, old: Block) -> Block:
        """The rewritten block, unattached."""
        self.open()
        self.replay(old)
        new = self.close()
        return old if len(new) == len(old) and same(new, old) else new

    def side(self, old: Block, condition: Value, outcome: bool) -> Block:
        """The rewritten branch that runs when the new `condition` has this outcome."""
        return self.block(old)

    def body(self, loop: ir.Repeat) -> Block:
        """The rewritten body of a loop whose bounds and indices are the new ones already."""
        return self.block(loop.body)

    def replay(self, old: Iterable[Node]) -> None:
        """Rewrite nodes into the current block."""
        for node in old:
            if self.ended:
                break
            self.position = node.position
            new = self.visit(node)
            if new is not None and new is not node and isinstance(node, Value):
                self.values[node] = new.label(node.name)

    def visit(self, node: Node) -> Value | None:
        """Emit what `node` becomes and, if it is a value, return its replacement."""
        if isinstance(node, Value):
            return self._visit_value(node)
        if isinstance(node, ir.Store):
            place, value = self.place(node.place), self.value(node.value)
            unchanged = place == node.place and value is node.value and not self.copying
            self.emit(node if unchanged else ir.Store(place, value, position=node.position))
        elif isinstance(node, ir.If):
            self._visit_if(node)
        elif isinstance(node, ir.Repeat):
            self._visit_loop(node)
        elif isinstance(node, ir.Report):
            if (unless := self.condition(node.unless)) or not node.unless:
                self.emit(self._updated(node, args=self.each(node.args), unless=unless))
        else:
            self.emit(self._updated(node))  # Passes tell jumps apart by identity, too.
        return None

    def _visit_value(self, node: Value) -> Value:
        if isinstance(node, ir.Op):
            args = self.each(node.args)
            if args == node.args and not self.copying:
                return self.emit(node)
            return self.op(node.op, *args, attribute=node.attribute)
        if isinstance(node, ir.Load):
            place = self.place(node.place)
            return self.emit(node) if place == node.place and not self.copying else self.load(place)
        if isinstance(node, ir.Atomic):
            return self.emit(self._updated(node, place=self.place(node.place), value=self.value(node.value)))
        assert isinstance(node, ir.Call)
        return self.emit(self._updated(node, args=self.each(node.args)))

    def _visit_if(self, node: ir.If) -> None:
        condition = self.value(node.condition)
        if isinstance(condition, Const):
            self.replay(node.then if condition.value else node.otherwise)
            return
        then, otherwise = self.side(node.then, condition, True), self.side(node.otherwise, condition, False)
        if then or otherwise:
            self.emit(self._updated(node, condition=condition, then=then, otherwise=otherwise))

    def _visit_loop(self, node: ir.Repeat) -> None:
        if isinstance(node, ir.For):
            start, stop, step = self.each(node.operands)
            index = node.index
            if self.copying:
                index = self.values[node.index] = replace(index)
            node = self._updated(node, index=index, start=start, stop=stop, step=step)
        elif isinstance(node, ir.Parallel):
            node = self._updated(node, starts=self.each(node.starts), stops=self.each(node.stops))
        elif self.copying:
            node = replace(node)
        self.emit(node.with_body(self.body(node)))

    def _updated(self, node: N, **parts: object) -> N:
        if not self.copying and all(getattr(node, name) == part for name, part in parts.items()):
            return node
        return replace(node, **parts)  # type: ignore[arg-type]
