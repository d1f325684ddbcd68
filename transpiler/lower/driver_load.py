"""Mesa's compiler takes time that grows with the square of a shader's accesses to memory, and of its local arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import sizes
from glisk.transpiler.analysis.trips import trips
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.errors import KernelSyntaxError
from glisk.transpiler.ir import Block, Node, Place, Value, ops
from glisk.transpiler.ir.inline import inlined
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import i32

# The host supplies this 0, so that the driver cannot tell how long a loop is.
ZERO = ir.Param(i32, name="zero")

# The driver writes out loops of up to this many trips. It may do so until a loop has this many accesses.
_MOST_UNROLLED_TRIPS, _MOST_UNROLLED_ACCESSES = 32, 32
# Local arrays with fewer components than this, all together, compile quickly enough.
_FEWEST_SPILLED = 512
_MOST_SPILLED_BYTES = 1 << 26
# An access costs the driver as much as this many components of a local array.
_COMPONENTS_AN_ACCESS = 4


def _as_compiled(block: Block) -> Iterator[Node]:
    """Every node, as the driver sees them once it has inlined every call."""
    for node in ir.walk(block):
        yield node
        if isinstance(node, ir.Call):
            yield from _as_compiled(node.function.body)


def _unrolled_accesses(block: Block) -> float:
    """How many accesses to arrays the driver would have, if it wrote out every short loop."""
    total = 0.0
    for node in block:
        inside = sum(map(_unrolled_accesses, (node.function.body,) if isinstance(node, ir.Call) else node.blocks))
        if isinstance(node, ir.Access):
            total += not isinstance(node.place.root, ir.Cell) or not _is_fixed(node.place)
        total += inside * (trips(node) if isinstance(node, ir.For) and trips(node) <= _MOST_UNROLLED_TRIPS else 1)
    return total


def _is_fixed(place: Place) -> bool:
    return all(isinstance(step, ir.Const) for step in place.path)


def keep_loops_rolled(task: ir.Task, compilation: Compilation) -> ir.Task:
    """Stop the driver from writing out loops, if that would make the task long."""
    most = compilation.policy.most_unrolled_work
    if most is None or _unrolled_accesses(task.body) <= most:
        return task
    return task.with_body(_Veiler(compilation.fast_math).block(inlined(task.body, compilation.fast_math)))


class _Veiler(Rewriter):
    def visit(self, node: Node) -> Value | None:
        if isinstance(node, ir.For) and node.index.type is i32 and trips(node) <= _MOST_UNROLLED_TRIPS:
            if _unrolled_accesses((node,)) > _MOST_UNROLLED_ACCESSES:
                node = replace(node, start=self.op(ops.ADD, ZERO, node.start))
        return super().visit(node)


def _local_arrays(body: Block, compilation: Compilation) -> dict[ir.Root, int]:
    """The large cells that are indexed at run time, and how many scalars the code moves to and from each."""
    moved: Counter[ir.Root] = Counter()
    indexed = set()
    for node in _as_compiled(body):
        if isinstance(node, ir.Access) and isinstance(cell := node.place.root, ir.Cell):
            moved[cell] += node.place.target.size
            if not _is_fixed(node.place):
                indexed.add(cell)
    largest = compilation.policy.largest_unrolled_tensor
    return {cell: count for cell, count in moved.items() if cell in indexed and cell.element.size > largest}


def spill_local_arrays(task: ir.Task, compilation: Compilation) -> ir.Task:
    """Keep large local arrays in scratch memory instead, an element for each thread, if the threads are few."""
    if compilation.policy.most_accesses is None:
        return task
    arrays = [cell for cell, moved in _local_arrays(task.body, compilation).items() if moved < cell.element.size // 2]
    threads = max(sizes.most(task.groups), 1) * task.group_size
    components = sum(cell.element.size for cell in arrays)
    if components < _FEWEST_SPILLED or 8 * components * threads > _MOST_SPILLED_BYTES:
        return task
    spiller = _Spiller(compilation.fast_math)
    spiller.thread = spiller.op(ops.THREAD)
    spiller.homes = {cell: ir.scratch(cell.element, cell.name, (int(threads),)) for cell in arrays}
    spiller.replay(inlined(task.body, compilation.fast_math))
    return replace(task, body=spiller.close())


class _Spiller(Rewriter):
    thread: Value
    homes: dict[ir.Root, ir.Array]

    def place(self, old: Place) -> Place:
        place = super().place(old)
        if old.root not in self.homes:
            return place
        # A stray component must stay the thread's own, as it does in a cell.
        steps = zip(place.path, old.root.element.shape, strict=False)
        path = tuple(self.op(ops.MAX, self.op(ops.MIN, step, extent - 1), 0) for step, extent in steps)
        return place._replace(root=self.homes[old.root], indices=(self.thread,), path=path)


def refuse_overload(task: ir.Task, compilation: Compilation) -> ir.Task:
    """Raise now, rather than leave the driver to work for minutes, out of reach of Ctrl-C."""
    most = compilation.policy.most_accesses
    if most is None:
        return task
    by_line: Counter[ir.Position] = Counter()
    for node in _as_compiled(task.body):
        if isinstance(node, ir.Access) and not isinstance(node.place.root, ir.Cell):
            by_line[node.position or task.position] += node.place.target.size
        elif isinstance(node, ir.Repeat):
            by_line[node.position or task.position] += 1
    components = sum(cell.element.size for cell in _local_arrays(task.body, compilation))
    by_line[task.position] += components // _COMPONENTS_AN_ACCESS
    if by_line.total() > most:
        raise KernelSyntaxError(
            f"unrolled and inlined, the code around this line counts as {by_line.total():,} accesses to arrays, and "
            f"the limit on a software driver is {most:,}: compiling it would take minutes\n"
            "Use `range` instead of `ti.static(range)`, keep large vectors and matrices in fields, or share the work "
            "among several outermost loops.",
            by_line.most_common(1)[0][0],
        )
    return task
