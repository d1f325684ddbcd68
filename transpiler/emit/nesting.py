"""Decides which values get a variable, which nest in the expression that uses them, and where cells are declared."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from glisk.transpiler import ir
from glisk.transpiler.ir import Block, Node, Op, Value, ops
from glisk.transpiler.ir.types import f16
from glisk.transpiler.lower.addresses import ADDRESS

# The statements that lead to a node, outermost first, each with a number for the block that it stands in.
_Trail = tuple[tuple[int, Node], ...]

_OPERATORS = frozenset((ops.ADD, ops.SUB, ops.MUL, ops.NEG, *ops.NEGATED))


class _Site(NamedTuple):
    time: int
    block: int
    loops: int


class Nesting:
    """A value nests if it is unnamed and used once, in its own block, with no write to what it read in between.

    A `precise` op nests only in another, since GLSL attaches precision to variables.
    """

    def __init__(self, body: Block, results: Iterable[Value] = (), precise: Container[Node | None] = ()) -> None:
        self.uses: Counter[Value] = Counter()
        self.nested: set[Value] = set()
        # A name for each unnamed value that is stored, or that ends a loop.
        self.hints: dict[Value, str] = {}
        # The cells to declare at, or just before, each statement.
        self.declarations: dict[Node, list[ir.Cell]] = {}
        # Each call's live results, by number.
        self.members: dict[Value, dict[int, list[Op]]] = defaultdict(dict)

        self.precise = precise
        self._clock = 0
        self._sites: dict[Node, _Site] = {}
        self._ends: dict[Node, int] = {}
        self._writes: dict[ir.Root | None, list[int]] = defaultdict(list)
        # When each value is last evaluated if it nests, and by what.
        self._needed_until: dict[Value, int] = {}
        self.user: dict[Value, Node | None] = {}
        self._distant: set[Value] = set()
        self._trails: dict[ir.Cell, _Trail] = {}

        self._number(body, 0)
        for result in results:
            self._use(result, None, self._clock + 1, 0, (), 1)
        self._decide(body, (), ())
        for cell, trail in reversed(self._trails.items()):
            self.declarations.setdefault(trail[-1][1], []).append(cell)

    def is_dead(self, node: Node) -> bool:
        return isinstance(node, Value) and not self.uses[node] and not isinstance(node, ir.Atomic)

    def outlives(self, value: Value, node: Node) -> bool:
        """Whether `value` is still needed once `node` has been evaluated."""
        return self._needed_until[value] > self._sites[node].time

    def _number(self, block: Block, loops: int) -> None:
        number = self._clock
        self._clock += 1
        for node in block:
            self._clock += 1
            self._sites[node] = _Site(self._clock, number, loops)
            if isinstance(node, ir.Store | ir.Atomic):
                self._writes[node.place.root].append(self._clock)
            elif isinstance(node, ir.Barrier):
                self._writes[None].append(self._clock)
            elif blocks := node.blocks:
                for inner in blocks:
                    self._number(inner, loops + isinstance(node, ir.Repeat))
                self._ends[node] = self._clock + 1

    def _decide(self, block: Block, loops: tuple[Node, ...], trail: _Trail) -> None:
        """Go backwards, so that every use of a value is known by the time that it is reached."""
        for node in reversed(block):
            if isinstance(node, ir.Jump | ir.Barrier) or self.is_dead(node):
                continue
            time, number, _ = self._sites[node]
            count, operands = 1, node.operands
            if isinstance(node, Value):
                if self._nests(node, time):
                    self.nested.add(node)
                    time, count = self._needed_until[node], self.uses[node]
                if isinstance(node, Op) and node.op is ops.MEMBER:
                    self.members[node.args[0]].setdefault(node.attribute, []).append(node)
                elif isinstance(node, Op) and node.op is ops.MAKE and len(set(operands)) == 1:
                    operands = operands[: len(node.type.shape)]
            elif blocks := node.blocks:
                around = (*loops, node) if isinstance(node, ir.Repeat) else loops
                for inner in reversed(blocks):
                    self._decide(inner, around, (*trail, (number, node)))
                if isinstance(node, ir.For):
                    # These are evaluated again on every iteration.
                    operands = (node.start,)
                    self.hints[node.stop] = f"{node.index.name or 'k'}_end"
                    for bound in node.stop, node.step:
                        self._use(bound, node, time, -1, around, 1)
            elif isinstance(node, ir.Store):
                self.hints[node.value] = f"new_{node.place.root.name}"
            if isinstance(node, ir.Access) and isinstance(cell := node.place.root, ir.Cell):
                self._enclose(cell, (*trail, (number, node)))
            for operand in operands:
                self._use(operand, node, time, number, loops, count)

    def _use(self, value: Value, user: Node | None, time: int, block: int, loops: tuple[Node, ...], count: int) -> None:
        site = self._sites.get(value)
        if site is None:
            return
        if len(loops) > site.loops:
            time = self._ends[loops[site.loops]]
        self.uses[value] += count
        self.user[value] = user
        self._needed_until[value] = max(time, self._needed_until.get(value, 0))
        if block != site.block or user in self._distant and user in self.nested:
            self._distant.add(value)

    def _nests(self, value: Value, time: int) -> bool:
        if isinstance(value, ir.Load):
            root = value.place.root
            if self._is_written(root, time, value):
                return False
            if isinstance(root, ir.Cell):
                if all(isinstance(step, ir.Const) for step in value.place.path):
                    return True
            elif self._is_written(None, time, value):
                return False
        elif isinstance(value, Op):
            if value.op is ops.MEMBER:
                return True
            if value.op.pinned:
                return False
            if value.op is ops.EXTRACT and value.name is None and all(type(k) is ir.Const for k in value.args[1:]):
                return True
            if value in self.precise and not self._keeps_precision(self.user[value]):
                return False
        elif not isinstance(value, ir.Call) or len(value.function.results) != 1:
            return False
        if self.uses[value] > 1 or value in self._distant:
            return False
        user = self.user[value]
        return value.name in (None, ADDRESS) or (isinstance(user, ir.Store) and user.place.root.name == value.name)

    def _keeps_precision(self, user: Node | None) -> bool:
        """Precision does not reach the arguments of a helper function, such as the one that rounds to f16."""
        is_operator = isinstance(user, Op) and user.op in _OPERATORS and user.args[0].type.scalar is not f16
        return is_operator and user in self.precise

    def _is_written(self, root: ir.Root | None, time: int, load: Value) -> bool:
        writes = self._writes[root]
        following = bisect_right(writes, time)
        return following < len(writes) and writes[following] < self._needed_until[load]

    def _enclose(self, cell: ir.Cell, trail: _Trail) -> None:
        """Move the cell's declaration up to the earliest statement so far, in a block that holds every use."""
        common = 0
        for (block, _), (other, _) in zip(trail, self._trails.get(cell, trail), strict=False):
            if block != other:
                break
            common += 1
        self._trails[cell] = trail[:common]
