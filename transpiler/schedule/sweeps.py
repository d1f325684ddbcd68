"""Find the inner loops that every thread runs alike, and what of them can be staged or shared among lanes."""

from __future__ import annotations

from dataclasses import dataclass, field

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.speculation import certain_accesses, is_harmless, trips
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block, Node, Place, Value, ops
from glisk.transpiler.ir.types import i32
from glisk.transpiler.optimise.cache import reorderable
from glisk.transpiler.schedule.grid import Grid
from glisk.transpiler.schedule.privatise import privatise_arrays
from glisk.transpiler.schedule.reduce import Accumulators, needs_handing_over, words
from glisk.transpiler.schedule.searches import Search, find_search

# Words of shared memory for each thread: with groups of 256, each use takes 16 KiB. Exports have only the first.
_STAGED_WORDS = _REDUCED_WORDS = 16
_REDUCING = {op: op for op in (ops.ADD, ops.MUL, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR)} | {ops.SUB: ops.ADD}


@dataclass
class Sweep:
    # Loads that are the same in every thread, the ops that compute their indices, and those that always happen.
    staged: list[ir.Load] = field(default_factory=list)
    addressing: list[Node] = field(default_factory=list)
    certain: set[Node] = field(default_factory=set)
    # What the loop does to the cells from before it: accumulate into them, or keep a best candidate in them.
    reductions: Accumulators = field(default_factory=dict)
    search: Search | None = None
    divisible: bool = False

    @property
    def carried(self) -> tuple[Place, ...]:
        return (*self.reductions, *((*self.search.kept, self.search.turn) if self.search else ()))


@dataclass(frozen=True)
class Sweeps:
    """A grid that has such loops."""

    grid: Grid
    found: dict[ir.For, Sweep]
    # The body up to the end of the last sweep, which all threads run, and the rest.
    head: Block
    tail: Block
    splittable: bool
    # How many neighbouring threads share each iteration.
    lanes: int = 1

    @property
    def code(self) -> Block:
        return self.grid.code


def accumulating_op(cell: ir.Root, body: Block) -> ops.OpDef | None:
    """The op, if all that `body` does with the cell is to fold other values into it."""
    # The values that hold a running total, and of which part of the cell.
    totals: dict[Value, tuple[Value, ...]] = {}
    kinds: set[ops.OpDef] = set()
    for node in ir.walk(body):
        held = [operand for operand in node.operands if operand in totals]
        if isinstance(node, ir.Load) and node.place.root is cell and not held:
            totals[node] = node.place.path
        elif isinstance(node, ir.Store) and node.place.root is cell:
            if held != [node.value] or totals[node.value] != node.place.path:
                return None
        elif isinstance(node, ir.Op) and len(held) == 1 and node.op is ops.EXTRACT and held[0] is node.args[0]:
            totals[node] = node.args[1:]
        elif isinstance(node, ir.Op) and len(held) == 1 and node.op in _REDUCING and node.type is held[0].type:
            if node.op is ops.SUB and held[0] is not node.args[0]:
                return None
            totals[node] = totals[held[0]]
            kinds.add(_REDUCING[node.op])
        elif held:
            return None
    return kinds.pop() if len(kinds) == 1 else None


def _divide(sweep: Sweep, loop: ir.For, outer: set[ir.Root], compilation: Compilation) -> None:
    """Work out whether, and how, lanes could each take some of the loop's iterations."""
    others: list[ir.Root] = []
    for root, found in access.accesses(loop.body).items():
        if root not in access.summary(loop).writes:
            continue
        if isinstance(root, ir.Array):
            # Stores, or atomics of two kinds, would no longer happen in order.
            if access.accumulation(found, set()) is None:
                return
        elif root in outer:
            op = accumulating_op(root, loop.body)
            if op is not None and reorderable(op, Place(root), compilation.fast_math):
                sweep.reductions[Place(root)] = op
            else:
                others.append(root)
    sweep.search = find_search(loop, others) if others else None
    sweep.divisible = not others or sweep.search is not None


def _stage(loop: ir.For, varying: set[Value], written: set[ir.Root], room: int) -> Sweep:
    sweep = Sweep(certain=set(certain_accesses(loop.body)))
    unshared = (varying | access.defined_values(loop.body)) - {loop.index}
    moving: set[Value] = {loop.index}
    # Values that come from this iteration's loads. A branch on one is a cut-off, and is seldom taken.
    loaded: set[Value] = set()
    pending = list(reversed(loop.body))
    while pending:
        node = pending.pop()
        if isinstance(node, ir.If) and node.condition not in loaded:
            pending += reversed(node.then + node.otherwise)
        if not isinstance(node, Value):
            continue
        if isinstance(node, ir.Load) or not loaded.isdisjoint(node.operands):
            loaded.add(node)
        if not unshared.isdisjoint(node.operands) or moving.isdisjoint(node.operands):
            continue
        if is_harmless(node):
            sweep.addressing.append(node)
            unshared.remove(node)
            moving.add(node)
        elif isinstance(node, ir.Load) and isinstance(node.place.root, ir.Array) and node.place.root not in written:
            if moving.isdisjoint(node.place.path) and words(node.place) <= room:
                sweep.staged.append(node)
                room -= words(node.place)
    return sweep


def can_be_shadowed(head: Block, used: set[Value]) -> bool:
    """Whether extra threads can run `head` alongside the real one, its writes masked, and compute the same."""
    inside = access.effects(head)
    for root, found in access.accesses(head).items():
        if isinstance(root, ir.Array) and root in inside.writes:
            if any(isinstance(each, ir.Load) or each in used for each in found):
                return False
    return not (inside.jumps or inside.has_print)


def _can_split(grid: Grid, found: dict[ir.For, Sweep], head: Block) -> bool:
    carried = [cell for sweep in found.values() for cell in sweep.carried]
    if not all(sweep.divisible for sweep in found.values()) or sum(map(words, carried)) > _REDUCED_WORDS:
        return False
    for loop, sweep in found.items():
        # Only the first lane has the result, so no later code of the head may need it.
        later = access.effects(head[head.index(loop) + 1 :]).roots
        if any(cell.root in later for cell in sweep.carried):
            return False
        # Nor is there any order between one lane's updates of memory and another's.
        elsewhere = access.effects(node for node in grid.body if node is not loop).roots
        if any(isinstance(root, ir.Array) for root in elsewhere & access.summary(loop).writes):
            return False
    return True


def find_sweeps(grid: Grid, compilation: Compilation) -> Sweeps | Grid:
    """The grid as it is if there are none, if the code round them cannot take barriers, or if another schedule wins."""
    if not (compilation.enables("tile") or compilation.enables("split")) or needs_handing_over(grid, compilation):
        return grid
    varying, written = access.defined_values(grid.body) | {grid.index}, access.effects(grid.body).writes
    room = _STAGED_WORDS if compilation.enables("tile") else 0
    found: dict[ir.For, Sweep] = {}
    outer: set[ir.Root] = set()
    for node in grid.body:
        if isinstance(node, ir.For) and node.step is ir.integer(1) and node.index.type is i32:
            count = trips(node)
            alike = varying.isdisjoint(node.operands) and ir.Break not in access.effects(node.body).jumps
            if alike and (count is None or count >= compilation.policy.fewest_swept_trips):
                sweep = found[node] = _stage(node, varying, written, room)
                _divide(sweep, node, outer, compilation)
                room -= sum(words(load.place) for load in sweep.staged)
        outer |= access.effects((node,)).writes
    if not found:
        return grid
    end = grid.body.index(list(found)[-1]) + 1
    head, tail = grid.body[:end], grid.body[end:]
    if not can_be_shadowed(head, access.used_values(grid.body)) or access.effects(tail).jumps:
        return grid
    # A histogram of all pairs gains far more from private bins.
    if compilation.enables("privatise") and any(isinstance(node, ir.Atomic) for node in ir.walk(tuple(found))):
        if privatise_arrays(grid, compilation) is not grid:
            return grid
    return Sweeps(grid, found, head, tail, _can_split(grid, found, head))
