"""Make a loop again of statements that repeat, for a driver whose time grows with the square of a shader's length.

A *period* is one repetition. From one period to the next, each operand must stay the same, or be a constant, or be
the like value of its own period or of the one before.
"""

from __future__ import annotations

import enum
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Const, Node, Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import Struct, is_native, tensor

# Work is counted in accesses to memory. A loop takes over at least this much, and does at least this much a trip.
_LEAST_WORK, _WORK_A_TRIP = 64, 16
_PERIODS_TRIED = 64
# Each round can roll the bodies of the loops that the last one made.
_ROUNDS = 3


def reroll(task: ir.Task, compilation: Compilation) -> ir.Task:
    """It comes early, as other passes share work between repetitions, and so make them differ."""
    most = compilation.policy.most_unrolled_work
    for _ in range(_ROUNDS):
        if most is None or _work(task.body) <= most:
            break
        before, task = task, task.with_body(_Reroller(task.body, most, compilation.fast_math).block(task.body))
        if task is before:
            break
    return task


def _work(block: Sequence[Node]) -> int:
    total = 0
    for node in ir.walk(tuple(block)):
        if isinstance(node, ir.Call):
            total += _work(node.function.body)
        elif isinstance(node, ir.Access) and not isinstance(node.place.root, ir.Cell):
            total += min(node.place.target.size, _WORK_A_TRIP)
        elif isinstance(node, ir.Op) and node.op is ops.EXTRACT and not is_native(node.args[0].type):
            total += 1
        elif isinstance(node, ir.Repeat | ir.Report):
            total += 2
    return total


def _cell(node: Node) -> ir.Cell | None:
    return node.place.root if isinstance(node, ir.Access) and isinstance(node.place.root, ir.Cell) else None


def _form(node: Node) -> object:
    """All about a node but its operands, its cell and what its blocks hold."""
    detail: object
    if isinstance(node, ir.Access):
        root, path = node.place.root, node.place.path
        detail = root.element if _cell(node) else root, len(path), node.op if isinstance(node, ir.Atomic) else None
    elif isinstance(node, ir.Op):
        detail = node.op, node.attribute
    elif isinstance(node, ir.Report):
        detail = node.parts, node.error, node.position, len(node.args)
    elif isinstance(node, ir.Barrier | ir.Parallel):
        detail = node
    else:
        detail = node.function if isinstance(node, ir.Call) else node.step if isinstance(node, ir.For) else None
    return type(node), detail, tuple(each.type for each in node.operands), tuple(map(len, node.blocks))


class _Source(enum.Enum):
    OUTSIDE = enum.auto()
    CONSTANT = enum.auto()
    THIS_PERIOD = enum.auto()
    LAST_PERIOD = enum.auto()


# Where an operand comes from; and for a period's value, its statement's number in the period and its own in that.
_Origin = tuple[_Source, int, int]


class _Run(NamedTuple):
    start: int
    period: int
    times: int
    origins: list[_Origin]

    @property
    def stop(self) -> int:
        return self.start + self.period * self.times


class _Statements:
    """One block, searched for runs of periods."""

    def __init__(self, block: Block, uses: Counter[object]) -> None:
        self._block, self._uses = block, uses
        self._nodes = [list(ir.walk((statement,))) for statement in block]
        numbers: dict[object, int] = {}
        self._forms: list[int] = []
        self._alike: dict[int, list[int]] = defaultdict(list)
        self._last_uses: dict[Node, int] = {}
        self._definitions: dict[Node, tuple[int, int]] = {}
        for at, (statement, nodes) in enumerate(zip(block, self._nodes, strict=True)):
            # A jump out of the statement would act on the new loop.
            form = at if access.effects((statement,)).jumps else tuple(map(_form, nodes))
            self._forms.append(numbers.setdefault(form, len(numbers)))
            self._alike[self._forms[at]].append(at)
            for number, node in enumerate(nodes):
                self._last_uses.update(dict.fromkeys(node.operands, at))
                self._definitions[node.index if isinstance(node, ir.For) else node] = at, number

    def nodes(self, start: int, period: int) -> list[Node]:
        return [node for nodes in self._nodes[start : start + period] for node in nodes]

    def runs(self) -> Iterator[_Run]:
        passed: Counter[int] = Counter()
        free = 0
        for at, form in enumerate(self._forms):
            passed[form] += 1
            if at < free or not _work(self._block[at : at + 1]):
                continue
            later = self._alike[form][passed[form] : passed[form] + _PERIODS_TRIED]
            for run in islice(filter(None, (self._worthwhile(at, other - at) for other in later)), 1):
                free = run.stop
                yield run

    def _worthwhile(self, start: int, period: int) -> _Run | None:
        run = self._run(start, period)
        if run is None or (work := _work(self._block[start : run.stop])) < _LEAST_WORK:
            return None
        return self._run(start, period * math.ceil(_WORK_A_TRIP * run.times / work))

    def _run(self, start: int, period: int) -> _Run | None:
        origins, times = self._origins(start, period), 2
        while origins is not None and self._origins(start + (times - 1) * period, period) == origins:
            times += 1
        return None if origins is None else _Run(start, period, times, origins)

    def _origins(self, start: int, period: int) -> list[_Origin] | None:
        """Those of all the next period's operands, if it can share a loop with the period at `start`."""
        if start + 2 * period > len(self._block):
            return None
        origins: list[_Origin] = []
        cells: dict[ir.Cell | None, ir.Cell | None] = {}
        for at in range(start, start + period):
            outlives = self._last_uses.get(self._block[at], 0) >= start + 2 * period
            if outlives or self._forms[at] != self._forms[at + period]:
                return None
            for early, late in zip(self._nodes[at], self._nodes[at + period], strict=True):
                if cells.setdefault(_cell(early), _cell(late)) is not _cell(late):
                    return None
                for pair in zip(early.operands, late.operands, strict=True):
                    if (origin := self._origin(*pair, start, period)) is None:
                        return None
                    origins.append(origin)
        return origins if self._keeps_to_itself(start, period, cells) else None

    def _origin(self, early: Value, late: Value, start: int, period: int) -> _Origin | None:
        if isinstance(early, Const) and isinstance(late, Const):
            return (_Source.CONSTANT, 0, 0) if early is late or is_native(late.type) else None
        (early_at, early_number), (at, number) = (self._definitions.get(each, (-1, 0)) for each in (early, late))
        if at < start:
            return (_Source.OUTSIDE, 0, 0) if early is late else None
        if at >= start + period:
            is_alike = (early_at + period, early_number) == (at, number)
            return (_Source.THIS_PERIOD, early_at - start, number) if is_alike else None
        is_carried = early_at < start and not isinstance(late.type, Struct)
        return (_Source.LAST_PERIOD, at - start, number) if is_carried else None

    def _keeps_to_itself(self, start: int, period: int, cells: dict[ir.Cell | None, ir.Cell | None]) -> bool:
        """Whether nothing else sees the cells that differ between this period and the next."""
        early, late = _uses(self.nodes(start, period)), _uses(self.nodes(start + period, period))
        # No cell can hold a call's several results.
        calls = (each for each in self._block[start + period : start + 2 * period] if isinstance(each, ir.Call))
        if any(isinstance(call.type, Struct) and late[call] < self._uses[call] for call in calls):
            return False
        differing = [(mine, theirs) for mine, theirs in cells.items() if mine is not theirs]
        return all(self._uses[mine] == early[mine] == late[theirs] == self._uses[theirs] for mine, theirs in differing)


def _uses(nodes: Iterable[Node]) -> Counter[object]:
    """How often each value is an operand, and each cell is accessed."""
    return Counter(each for node in nodes for each in (*node.operands, _cell(node)))


def _is_fixed(path: Sequence[Value]) -> bool:
    return all(isinstance(step, Const) for step in path)


def _extracting_late(block: Block) -> Block:
    """Take each of a tensor's components just before its first use, so that a sum of them falls into periods."""
    pending: set[Node] = set()
    ordered: list[Node] = []
    for statement in block:
        if isinstance(statement, ir.Op) and statement.op is ops.EXTRACT and _is_fixed(statement.args[1:]):
            pending.add(statement)
            continue
        needed = dict.fromkeys(each for node in ir.walk((statement,)) for each in node.operands if each in pending)
        pending.difference_update(needed)
        ordered += *needed, statement
    return tuple(ordered)


class _Reroller(Rewriter):
    def __init__(self, body: Block, most_unrolled: int, fast_math: bool) -> None:
        super().__init__(fast_math)
        self._uses, self._most_unrolled = _uses(ir.walk(body)), most_unrolled
        self._is_heavy = _work([node for node in body if not isinstance(node, ir.Parallel)]) > most_unrolled

    def body(self, loop: ir.Repeat) -> Block:
        outer = self._is_heavy
        if isinstance(loop, ir.Parallel):  # a shader of its own
            self._is_heavy = _work(loop.body) > self._most_unrolled
        new = super().body(loop)
        self._is_heavy = outer
        return new

    def replay(self, old: Iterable[Node]) -> None:
        block, done = tuple(old), 0
        if self._is_heavy and _work(block) >= _LEAST_WORK:
            block = _extracting_late(block)
            statements = _Statements(block, self._uses)
            for run in statements.runs():
                super().replay(block[done : run.start])
                self._loop(run, block, statements)
                done = run.stop
        super().replay(block[done:])

    def _loop(self, run: _Run, block: Block, statements: _Statements) -> None:
        first, last = block[run.start : run.start + run.period], block[run.stop - run.period : run.stop]
        periods = (statements.nodes(start, run.period) for start in range(run.start, run.stop, run.period))
        columns = list(zip(*([each for node in nodes for each in node.operands] for nodes in periods), strict=True))
        self.position = first[0].position
        # Cells, by the statement whose value each takes at the end of a trip and by what it holds before the first.
        cells: dict[tuple[int, Value], Place] = {}

        def hold(at: int, initial: Value) -> Place:
            if (at, initial) not in cells:
                cells[at, initial] = self.variable("carried", self.value(initial))
            return cells[at, initial]

        carried = {
            slot: hold(at, columns[slot][0])
            for slot, (source, at, _) in enumerate(run.origins)
            if source is _Source.LAST_PERIOD
        }
        inside = _uses(ir.walk(last))
        results = {
            node: hold(at, ir.const(node.type, 0))
            for at, node in enumerate(last)
            if isinstance(node, Value) and inside[node] < self._uses[node]
        }
        with self.counting("repeat", 0, run.times) as index:
            held = {cell: self.load(cell) for cell in dict.fromkeys(carried.values())}
            operands = (
                held[carried[slot]] if slot in carried else self._chosen(column, index)
                for slot, column in enumerate(columns)
            )
            self._copy(first, operands)
            for (at, _), cell in cells.items():
                self.store(cell, self.values[first[at]])  # type: ignore[index]
        self.values.update({node: self.load(cell).label(node.name) for node, cell in results.items()})

    def _chosen(self, column: Sequence[Value], index: Value) -> Value:
        """An operand, given what it is in each period."""
        constants = [each for each in column if isinstance(each, Const)]
        if len(set(constants)) <= 1:
            return self.value(column[0])
        type = column[0].type
        if type.shape:
            parts = zip(*map(self.components, constants), strict=True)
            return self.make(type.shape, [self._chosen(part, index) for part in parts])
        numbers = [each.value for each in constants]
        first, step = numbers[0], numbers[1] - numbers[0]
        is_whole = all(abs(each) < 2**24 and repr(each) != "-0.0" and each == int(each) for each in numbers)
        if is_whole and all(each == first + k * step for k, each in enumerate(numbers)):
            return self.cast(self.op(ops.ADD, self.op(ops.MUL, index, int(step)), int(first)), type.scalar)
        return self.extract(ir.const(tensor(type.scalar, (len(numbers),)), numbers), (index,))

    def _copy(self, block: Block, supply: Iterator[Value]) -> None:
        """Emit the nodes again, drawing their operands from `supply` in the order of `ir.walk`."""
        for node in block:
            copy = _with_operands(node, tuple(islice(supply, len(node.operands))))
            blocks = []
            for inner in node.blocks:
                self.open()
                self._copy(inner, supply)
                blocks.append(self.close())
            if isinstance(copy, ir.If):
                copy = replace(copy, then=blocks[0], otherwise=blocks[1])
            elif isinstance(copy, ir.Repeat):
                copy = copy.with_body(blocks[0])
            self.emit(copy)
            if isinstance(node, Value) and isinstance(copy, Value):
                self.values[node] = copy


def _with_operands(node: Node, operands: tuple[Value, ...]) -> Node:
    if isinstance(node, ir.Access):
        place, rest = node.place, iter(operands)
        indices, path = tuple(islice(rest, len(place.indices))), tuple(islice(rest, len(place.path)))
        place = Place(place.root, indices, path, place.guard and next(rest))
        return replace(node, place=place) if isinstance(node, ir.Load) else replace(node, place=place, value=next(rest))
    if isinstance(node, ir.Op | ir.Call):
        return replace(node, args=operands)
    if isinstance(node, ir.Report):
        return replace(node, args=operands[: len(node.args)], unless=node.unless and operands[-1])
    if isinstance(node, ir.For):
        return replace(node, start=operands[0], stop=operands[1], step=operands[2])
    return replace(node, condition=operands[0]) if isinstance(node, ir.If) else node
