"""Reads whose values may be gone by the time that a task's adjoint wants them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.linear import linear
from glisk.transpiler.autodiff.primal import Replayer
from glisk.transpiler.errors import KernelAssertionError
from glisk.transpiler.ir import Block, Node, Place, Value, ops
from glisk.transpiler.ir.types import i32
from glisk.transpiler.optimise.dead_code import remove_dead_code

# Elements share marks beyond this many, and then some overwrites go unseen; none is imagined.
_MOST_MARKS = 1 << 16


def overwritten(body: Block, later: Sequence[Block] = ()) -> set[ir.Load]:
    """The loads from memory that the same thread may write over, or any thread of the `later` tasks."""
    placed, found = list(_with_outermost_loops(body)), set()
    writes: dict[ir.Root, dict[tuple[Place, ir.Repeat | None], int]] = defaultdict(dict)
    for number, (node, loop) in enumerate(placed):
        if not isinstance(node, ir.Load):
            writes[node.place.root][node.place, loop] = number
    afterwards: dict[ir.Root, set[Place]] = defaultdict(set)
    for write in (x for task in later for x in ir.walk(task) if isinstance(x, ir.Store | ir.Atomic)):
        afterwards[write.place.root].add(write.place)
    moving = {loop: access.defined_values((loop,)) for _, loop in placed if loop}
    everything = access.defined_values(body) if later else set()
    for number, (node, loop) in enumerate(placed):
        if isinstance(node, ir.Load):
            root = node.place.root
            rivals = [
                (place, moving[loop] if loop and other is loop else ())
                for (place, other), last in writes[root].items()
                if last > number or (loop and other is loop)
            ] + [(place, everything) for place in afterwards[root]]
            if not all(_apart(node.place, place, changing) for place, changing in rivals):
                found.add(node)
    return found


def _with_outermost_loops(block: Block, loop: ir.Repeat | None = None) -> Iterator[tuple[ir.Access, ir.Repeat | None]]:
    for node in block:
        if isinstance(node, ir.Access) and isinstance(node.place.root, ir.Array):
            yield node, loop
        for inner in node.blocks:
            yield from _with_outermost_loops(inner, loop or (node if isinstance(node, ir.For | ir.While) else None))


def _apart(a: Place, b: Place, changing: Collection[Value]) -> bool:
    """Whether they differ along an axis, whatever values those in `changing` take at each."""
    for left, right in (*zip(a.indices, b.indices, strict=True), *zip(a.path, b.path, strict=False)):
        first, second = linear(left), linear(right)
        if first.terms == second.terms and first.constant != second.constant:
            if not any(value in changing for (value, _), _ in first.terms):
                return True
    return False


def marks_for(array: ir.Array) -> ir.Array:
    """Where to note which of its scalars have been read. It starts as zeros."""
    count = math.prod(extent or _MOST_MARKS for extent in array.type.shape) * array.element.size
    return ir.scratch(i32, f"{array.name}_read", (min(count, _MOST_MARKS),))


def audit(body: Block, watched: Collection[Node], marks: Mapping[ir.Array, ir.Array], advice: str, fast: bool) -> Block:
    """Follows a task without its writes. The `watched` reads leave marks, and a write that meets one raises."""
    auditor = _Auditor(fast, writes=lambda _: False)
    auditor.watched, auditor.marks, auditor.advice = watched, marks, advice
    return remove_dead_code(auditor.block(body))


class _Auditor(Replayer):
    watched: Collection[Node]
    marks: Mapping[ir.Array, ir.Array]
    advice: str

    def visit(self, node: Node) -> Value | None:
        if isinstance(node, ir.Access) and isinstance(root := node.place.root, ir.Array) and root in self.marks:
            if node in self.watched or not isinstance(node, ir.Load):
                for mark, key in self._marks_of(root, self.place(node.place)):
                    if isinstance(node, ir.Load):
                        self.store(mark, key)
                    else:
                        text = f"this overwrites an element of `{root.name}` that the gradient needs\n{self.advice}"
                        is_unread = self.op(ops.NE, self.load(mark), key)
                        self.emit(ir.Report((text,), (), KernelAssertionError, is_unread, position=node.position))
        return None if isinstance(node, ir.Barrier) else super().visit(node)

    def _marks_of(self, array: ir.Array, place: Place) -> Iterator[tuple[Place, Value]]:
        table = self.marks[array]
        number: Value = ir.integer(0)
        for index, start, extent in zip(
            (*place.indices, *place.path),
            (*array.starts, 0, 0),
            (*array.extents, *map(ir.integer, array.element.shape)),
            strict=False,
        ):
            number = self.op(ops.ADD, self.op(ops.MUL, number, extent), self.op(ops.SUB, index, start))
        for component in range(size := place.target.size):
            scalar = self.op(ops.ADD, self.op(ops.MUL, number, size), component)
            yield Place(table, (self.op(ops.MOD, scalar, table.extents[0]),)), self.op(ops.ADD, scalar, 1)
