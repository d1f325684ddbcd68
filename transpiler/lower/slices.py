"""Run a long serial task in slices, a dispatch each, where the driver rations a dispatch's loop iterations.

The long loops are numbered from 1. When the ration runs low, a loop puts its number in `paused`, and all code is then
skipped to the task's end, which saves the variables. The next dispatch restores them, and skips to that same loop.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from glisk.transpiler import ir
from glisk.transpiler.analysis import access, sizes
from glisk.transpiler.analysis.trips import most_iterations
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Node, Place, Value, ops
from glisk.transpiler.ir.inline import inlined
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import Numeric, i32
from glisk.transpiler.lower.roll import roll_tensors

# A loop with no more iterations than this, inner ones included, is never paused.
_SHORT = 256
_RUNNING = ir.integer(0)


def slice_serial_task(task: ir.Task, compilation: Compilation) -> ir.Task:
    # The other half is for saving and restoring, and for loops that are skipped, each of which still counts once.
    ration = compilation.capabilities.loop_limit // 2
    if not ration or task.group_size > 1 or sizes.most(task.groups) > 1 or most_iterations(task.body) < ration:
        return task
    if any(isinstance(root, ir.Shared) for root in access.effects(task.body).roots):
        return task
    progress = ir.scratch(i32, "progress")
    body = _Slicer(inlined(task.body, compilation.fast_math), compilation.fast_math).sliced(Place(progress), ration)
    return roll_tensors(replace(task, body=body, progress=progress), compilation)


class _Slicer(Rewriter):
    def __init__(self, body: Block, fast_math: bool) -> None:
        super().__init__(fast_math)
        self._body = body
        loops = [node for node in ir.walk(body) if isinstance(node, ir.Repeat) and most_iterations((node,)) > _SHORT]
        self._numbers: dict[Node, int] = {loop: number for number, loop in enumerate(loops, 1)}
        self._paused, self._left = Place(ir.Cell(i32, "paused")), Place(ir.Cell(i32, "trips_left"))
        # The cell for each value that outlives its stretch of code, and for each long loop's index.
        self._homes: dict[Value, Place] = {}
        uses: Counter[ir.Root] = Counter()
        for stretch in self._stretches(body):
            uses.update(dict.fromkeys(root for root in access.accesses(stretch) if isinstance(root, ir.Cell)).keys())
            self._house(_imports(stretch))
        for node in ir.walk(body):
            if self._pauses(node):
                self._house([each for each in node.operands if _is_computed(each)])
                self._house([node.index] if isinstance(node, ir.For) else [])
        self._kept = [*self._homes.values(), *(Place(cell) for cell, count in uses.items() if count > 1)]

    def _house(self, values: list[Value]) -> None:
        for value in values:
            self._homes.setdefault(value, Place(ir.Cell(value.type, f"kept_{value.name or 'value'}")))

    def _pauses(self, node: Node) -> list[int]:
        """The numbers of the long loops in `node`, itself included."""
        return [self._numbers[each] for each in ir.walk((node,)) if each in self._numbers] if node.blocks else []

    def _parts(self, block: Block) -> Iterator[Node | Block]:
        """Each branch or loop that can pause, and the stretches of code between them."""
        for pauses, run in groupby(block, lambda node: bool(self._pauses(node))):
            nodes = tuple(run)
            yield from nodes if pauses else [nodes]

    def _stretches(self, block: Block) -> Iterator[Block]:
        for part in self._parts(block):
            if isinstance(part, tuple):
                yield part
            else:
                for inner in part.blocks:
                    yield from self._stretches(inner)

    def sliced(self, progress: Place, ration: int) -> Block:
        slots = _slots(self._kept)
        self.store(self._paused, self.load(progress))
        self.store(progress, _RUNNING)
        self.store(self._left, ir.integer(ration))
        for cell, slot in slots.items():
            self.store(cell, self.load(slot))
        self.splice(self._skippable(self._body))
        with self.when(self.op(ops.NOT, self._is_running())):
            self.store(progress, self.load(self._paused))
            for cell, slot in slots.items():
                self.store(slot, self.load(cell))
        return self.close()

    def _is_running(self) -> Value:
        return self.op(ops.EQ, self.load(self._paused), _RUNNING)

    def _recalled(self, value: Value) -> Value:
        return self.load(self._homes[value]).label(value.name) if _is_computed(value) else value

    def _skippable(self, block: Block) -> Block:
        self.open()
        for part in self._parts(block):
            if isinstance(part, ir.If):
                self.branch(self._recalled(part.condition), *map(self._skippable, part.blocks))
            elif isinstance(part, ir.Repeat):
                self._pausable(part)
            else:
                assert isinstance(part, tuple)
                with self.when(self._is_running()):
                    self._stretch(part)
        return self.close()

    def _stretch(self, nodes: Block) -> None:
        self.values = {value: self._recalled(value) for value in _imports(nodes)}
        for node in nodes:
            self.replay((node,))
            if isinstance(node, Value) and node in self._homes:
                self.store(self._homes[node], self.value(node))

    def _pausable(self, loop: ir.Repeat) -> None:
        number, *inner = self._pauses(loop)
        if isinstance(loop, ir.For):
            with self.when(self._is_running()):
                self.store(self._homes[loop.index], self._recalled(loop.start))
        with self.when(self.op(ops.EQ, self.load(self._paused), number)):
            self.store(self._paused, _RUNNING)
        enters = self._is_running()
        if inner:
            paused = self.load(self._paused)
            is_inside = self.op(ops.AND, self.op(ops.GE, paused, inner[0]), self.op(ops.LE, paused, inner[-1]))
            enters = self.op(ops.OR, enters, is_inside)
        with self.when(enters):
            if isinstance(loop, ir.For):
                start, stop, step = self.load(self._homes[loop.index]), *map(self._recalled, loop.operands[1:])
                self.emit(replace(loop, body=self._iteration(loop, number), start=start, stop=stop, step=step))
            else:
                self.emit(loop.with_body(self._iteration(loop, number)))

    def _iteration(self, loop: ir.Repeat, number: int) -> Block:
        self.open()
        if isinstance(loop, ir.For):
            self.store(self._homes[loop.index], loop.index)
        with self.when(self._is_running()):
            with self.when(self.op(ops.LE, self.load(self._left), 0)):
                self.store(self._paused, ir.integer(number))
                self.emit(ir.Break())
            self.store(self._left, self.op(ops.SUB, self.load(self._left), 1 + self._cost(loop.body)))
        self.splice(self._skippable(loop.body))
        with self.when(self.op(ops.NOT, self._is_running())):
            self.emit(ir.Break())
        return self.close()

    def _cost(self, block: Block) -> int:
        """The iterations in one run of `block`, but for those that the long loops in it count for themselves."""
        return sum(
            int(most_iterations(part)) if isinstance(part, tuple) else 1 + sum(map(self._cost, part.blocks))
            for part in self._parts(block)
        )


def _is_computed(value: Value) -> bool:
    return not isinstance(value, ir.Const | ir.Param | ir.Index)


def _imports(stretch: Block) -> list[Value]:
    """The values that the stretch takes from earlier code."""
    own = access.defined_values(stretch)
    used = dict.fromkeys(operand for node in ir.walk(stretch) for operand in node.operands)
    return [value for value in used if _is_computed(value) and value not in own]


def _slots(cells: list[Place]) -> dict[Place, Place]:
    """Where each cell is saved. Those of one type share an array, since a shader can bind only a few."""
    by_type: dict[Numeric, list[Place]] = defaultdict(list)
    for cell in cells:
        by_type[cell.target].append(cell)
    arrays = {type: ir.scratch(type, "saved", (len(alike),)) for type, alike in by_type.items()}
    return {
        cell: Place(arrays[type], (ir.integer(number),))
        for type, alike in by_type.items()
        for number, cell in enumerate(alike)
    }
