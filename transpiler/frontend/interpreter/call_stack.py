"""Runs functions that call one another in a shader, which has no stack of its own.

Their code is cut at each call into stretches. One loop runs whichever stretch is next, and a call keeps the variables
that are still needed afterwards in local arrays.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.errors import KernelAssertionError
from glisk.transpiler.ir import Block, Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import Scalar, i32, tensor, u1

MAX_DEPTH = 256
_DONE = -1

# Stands for a call of the routine that is its attribute. No pass meets one.
CALL = ops.OpDef("call_routine", lambda *_: u1, elementwise=False, pinned=True)


@dataclass(eq=False)
class Routine:
    """A function for one set of types. A caller fills `arguments`, and reads `results` straight afterwards."""

    name: str
    arguments: list[Place]
    results: list[Place]
    body: Block = ()


@dataclass(eq=False)
class _Stretch:
    """Code that ends by going to one of `after`, perhaps through a call. With none, it returns."""

    nodes: Block = ()
    after: Sequence[_Stretch] = ()
    call: ir.Op | None = None
    # The cells that it, or what follows it, may read before assigning.
    needed: set[ir.Root] = field(default_factory=set)


def _is_call(node: ir.Node) -> bool:
    return isinstance(node, ir.Op) and node.op is CALL


def _exposed(block: Block, assigned: set[ir.Root]) -> Iterator[ir.Root]:
    """The cells that `block` may read before assigning. Those that it surely assigns are added to `assigned`."""
    for node in block:
        if isinstance(node, ir.Store) and not node.place.path:
            assigned.add(node.place.root)
        elif isinstance(node, ir.Access) and isinstance(node.place.root, ir.Cell) and node.place.root not in assigned:
            yield node.place.root
        for inner in node.blocks:
            yield from _exposed(inner, set(assigned))


class _Machine(Rewriter):
    def __init__(self, fast_math: bool, routines: Sequence[Routine]) -> None:
        super().__init__(fast_math)
        self.next, self.depth = Place(ir.Cell(i32, "next")), Place(ir.Cell(i32, "depth"))
        self.returns = ir.Cell(tensor(i32, (MAX_DEPTH,)), "returns")
        self.stacks: dict[tuple[Scalar, int], ir.Cell] = {}
        # The cell of each value that one stretch computes and another uses.
        self.carried: dict[Value, Place] = {}
        self.stretches: list[_Stretch] = []
        self.entries = {routine: _Stretch() for routine in routines}
        for routine, entry in self.entries.items():
            self._start(entry)
            self._cut(routine.body, None)
            self._end()
        self.numbers = {stretch: ir.integer(number) for number, stretch in enumerate(self.stretches)}
        self._carry_values()
        self._find_needs()

    def _start(self, stretch: _Stretch) -> None:
        self.stretches.append(stretch)
        self.open()

    def _end(self, *after: _Stretch, condition: Value | None = None) -> None:
        """With two to go to, the first is taken if `condition` holds."""
        if condition is not None:
            self.store(self.next, self.cast(condition, i32))
        self.stretches[-1].nodes, self.stretches[-1].after = self.close(), after

    def _cut(self, block: Block, loop: tuple[_Stretch, _Stretch] | None) -> None:
        """`loop` is where `continue` and `break` go."""
        for node in block:
            self.position, rest = node.position, _Stretch()
            if isinstance(node, ir.Op) and _is_call(node):
                self.stretches[-1].call = node
                self._end(rest)
            elif not any(map(_is_call, ir.walk((node,)))) and not access.effects((node,)).jumps:
                self.emit(node)
                continue
            elif isinstance(node, ir.If):
                sides = _Stretch(), _Stretch()
                self._end(*sides, condition=node.condition)
                for side, code in zip(sides, node.blocks, strict=True):
                    self._start(side)
                    self._cut(code, loop)
                    self._end(rest)
            elif isinstance(node, ir.Repeat):
                self._cut_loop(node, rest)
            else:
                assert loop is not None
                self._end(loop[isinstance(node, ir.Break)])
            self._start(rest)

    def _cut_loop(self, node: ir.Repeat, rest: _Stretch) -> None:
        test, body, step = _Stretch(), _Stretch(), _Stretch()
        if isinstance(node, ir.For):
            counter = self.carried[node.index] = self.variable(node.index.name or "k", node.start)
        self._end(test)
        self._start(test)
        if isinstance(node, ir.For):
            is_before = ops.GT if isinstance(node.step, ir.Const) and node.step.value < 0 else ops.LT
            self._end(body, rest, condition=self.op(is_before, node.index, node.stop))
        else:
            self._end(body)
        self._start(body)
        self._cut(node.body, (step, rest))
        self._end(step)
        self._start(step)
        if isinstance(node, ir.For):
            self.store(counter, self.op(ops.ADD, node.index, node.step))
        self._end(test)

    def _carry_values(self) -> None:
        homes = {node: stretch for stretch in self.stretches for node in stretch.nodes}
        taken: dict[_Stretch, list[Value]] = {}
        for stretch in self.stretches:
            used = dict.fromkeys(operand for node in ir.walk(stretch.nodes) for operand in node.operands)
            taken[stretch] = [x for x in used if homes.get(x) is not stretch and (x in homes or x in self.carried)]
            for value in taken[stretch]:
                self.carried.setdefault(value, Place(ir.Cell(value.type, value.name or "kept")))
        for stretch in self.stretches:
            self.open()
            self.values = {value: self.load(self.carried[value]) for value in taken[stretch]}
            self.replay(stretch.nodes)
            for value in (node for node in stretch.nodes if isinstance(node, Value) and node in self.carried):
                self.store(self.carried[value], self.value(value))
            stretch.nodes = self.close()

    def _find_needs(self) -> None:
        assigned: dict[_Stretch, set[ir.Root]] = {stretch: set() for stretch in self.stretches}
        for stretch in self.stretches:
            stretch.needed = set(_exposed(stretch.nodes, assigned[stretch]))
        has_grown = True
        while has_grown:
            has_grown = False
            for stretch in reversed(self.stretches):
                more = set().union(*(each.needed for each in stretch.after)) - assigned[stretch] - stretch.needed
                stretch.needed |= more
                has_grown |= bool(more)

    def _slots(self, cells: Sequence[ir.Root]) -> Iterator[tuple[Place, Place]]:
        """Each scalar of the cells, and where a call at this depth keeps it."""
        depth, counts = self.load(self.depth), Counter[Scalar]()
        for cell in cells:
            scalar, shape = cell.element.scalar, cell.element.shape
            for number in range(cell.element.size):
                counts[scalar] += 1
                stack = self.stacks.setdefault((scalar, counts[scalar]), ir.Cell(tensor(scalar, (MAX_DEPTH,)), "stack"))
                yield Place(cell, (), ir.path_to(shape, number)), Place(stack, (), (depth,))

    def _call(self, call: ir.Op, after: _Stretch, kept: Sequence[ir.Root]) -> None:
        self.position = call.position
        with self.when(self.op(ops.GE, self.load(self.depth), MAX_DEPTH)):
            message = f"calls of `{call.attribute.name}` are nested more than {MAX_DEPTH} deep, which is the limit"
            self.emit(ir.Report((message,), (), KernelAssertionError, position=call.position))
            self.emit(ir.Break())
        for scalar, slot in self._slots(kept):
            self.store(slot, self.load(scalar))
        self.store(Place(self.returns, (), (self.load(self.depth),)), self.numbers[after])
        self.store(self.depth, self.op(ops.ADD, self.load(self.depth), 1))
        self.store(self.next, self.numbers[self.entries[call.attribute]])

    def _leave(self, stretch: _Stretch) -> None:
        if len(stretch.after) == 2:
            holds = self.op(ops.NE, self.load(self.next), 0)
            self.store(self.next, self.op(ops.SELECT, holds, *map(self.numbers.__getitem__, stretch.after)))
        elif stretch.after:
            self.store(self.next, self.numbers[stretch.after[0]])
        else:
            depth = self.op(ops.SUB, self.load(self.depth), 1)
            self.store(self.depth, depth)
            self.store(self.next, self.load(Place(self.returns, (), (depth,))))

    def run(self, first: Routine, is_local: Callable[[ir.Root], bool]) -> Block:
        roots = (root for stretch in self.stretches for root in access.accesses(stretch.nodes))
        needed = set().union(*(stretch.needed for stretch in self.stretches))
        cells = [root for root in dict.fromkeys(roots) if root in needed and is_local(root)]
        passed = {place.root for routine in self.entries for place in (*routine.arguments, *routine.results)}
        resumed = {stretch.after[0] for stretch in self.stretches if stretch.call}
        kept = {each: [cell for cell in cells if cell in each.needed and cell not in passed] for each in resumed}
        self.open()
        for stretch, number in self.numbers.items():
            with self.when(self.op(ops.EQ, self.load(self.next), number)):
                for scalar, slot in self._slots(kept[stretch]) if stretch in resumed else ():
                    self.store(scalar, self.load(slot))
                self.splice(stretch.nodes)
                if stretch.call:
                    self._call(stretch.call, stretch.after[0], kept[stretch.after[0]])
                else:
                    self._leave(stretch)
        self.branch(self.op(ops.EQ, self.load(self.next), _DONE), (ir.Break(),))
        loop = ir.While(self.close(), position=self.position)
        for cell in dict.fromkeys([*cells, *(place.root for place in first.results), *self.stacks.values()]):
            self.store(Place(cell), ir.const(cell.element.scalar, 0))
        self.store(Place(self.returns), ir.integer(_DONE))
        self.store(self.depth, ir.integer(1))
        self.store(self.next, self.numbers[self.entries[first]])
        self.emit(loop)
        return self.close()


def run_routines(routines: Sequence[Routine], is_callers: Callable[[ir.Root], bool], fast_math: bool) -> Block:
    """Code that calls the first of the routines. `is_callers` picks out the cells that were there before."""
    given = {place.root for place in routines[0].arguments}
    return _Machine(fast_math, routines).run(routines[0], lambda cell: cell not in given and not is_callers(cell))
