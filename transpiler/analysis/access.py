"""Who accesses what: the analysis that the passes share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from glisk.transpiler import ir
from glisk.transpiler.analysis.linear import differ, linear
from glisk.transpiler.ir import Block, Node, Place, Root, Value, ops


@dataclass
class Effects:
    reads: set[Root] = field(default_factory=set)
    writes: set[Root] = field(default_factory=set)
    # The kinds of jump that leave the code in question.
    jumps: set[type] = field(default_factory=set)
    has_barrier: bool = False
    has_report: bool = False
    # Of reports, only prints must come exactly once, and in order.
    has_print: bool = False
    has_loop: bool = False

    @property
    def roots(self) -> set[Root]:
        return self.reads | self.writes

    def include(self, other: Effects) -> None:
        self.reads |= other.reads
        self.writes |= other.writes
        self.jumps |= other.jumps
        self.has_barrier |= other.has_barrier
        self.has_report |= other.has_report
        self.has_print |= other.has_print
        self.has_loop |= other.has_loop


# Nodes never change, so a summary holds for as long as its node lives.
_summaries: WeakKeyDictionary[Node, Effects] = WeakKeyDictionary()


def effects(nodes: Iterable[Node]) -> Effects:
    """What running these nodes may do."""
    total = Effects()
    for node in nodes:
        if isinstance(node, ir.Op):
            continue
        if isinstance(node, ir.Access):
            if not isinstance(node, ir.Store):
                total.reads.add(node.place.root)
            if not isinstance(node, ir.Load):
                total.writes.add(node.place.root)
        elif node.blocks:
            total.include(summary(node))
        elif isinstance(node, ir.Jump):
            total.jumps.add(type(node))
        else:
            total.has_barrier |= isinstance(node, ir.Barrier)
            total.has_report |= isinstance(node, ir.Report)
            total.has_print |= isinstance(node, ir.Report) and node.error is None
    return total


def summary(node: Node) -> Effects:
    """The effects of a branch or a loop. Shared: do not change them."""
    if node not in _summaries:
        total = _summaries[node] = effects(inner for block in node.blocks for inner in block)
        if isinstance(node, ir.Repeat):
            total.jumps -= {ir.Break, ir.Continue}
            total.has_loop = True
    return _summaries[node]


def accesses(block: Block) -> dict[Root, list[ir.Access]]:
    found: dict[Root, list[ir.Access]] = defaultdict(list)
    for node in ir.walk(block):
        if isinstance(node, ir.Access):
            found[node.place.root].append(node)
    return found


def used_values(block: Block) -> set[Value]:
    return {operand for node in ir.walk(block) for operand in node.operands}


def defined_values(block: Block) -> set[Value]:
    """The values that `block` computes, and the indices of its loops."""
    found: set[Value] = set()
    for node in ir.walk(block):
        if isinstance(node, Value):
            found.add(node)
        elif isinstance(node, ir.For):
            found.add(node.index)
        elif isinstance(node, ir.Parallel):
            found.update(node.indices)
    return found


def is_pure(node: Node) -> bool:
    return isinstance(node, ir.Call) or (isinstance(node, ir.Op) and not node.op.pinned)


def apart(a: Place, b: Place) -> bool:
    """Whether two places of one root, evaluated at the same moment, certainly share no memory."""
    return differ(a.indices, b.indices) or differ(a.path, b.path)


def parallel_loop(task: ir.Task) -> ir.Parallel | None:
    return next((node for node in task.body if isinstance(node, ir.Parallel)), None)


def around(task: ir.Task, loop: ir.Parallel) -> tuple[Block, Block]:
    """What each thread runs before the task's loop, and after it."""
    at = task.body.index(loop)
    return task.body[:at], task.body[at + 1 :]


def one_thread_each(places: list[Place], loop: ir.Parallel, varies: Callable[[Value], bool]) -> bool:
    """Whether different iterations of `loop` reach different elements through these places of one array.

    They do when each of the loop's indices decides an axis alone, and in the same way in every place.
    """
    undecided: set[Value] = set(loop.indices)
    for axis in range(len(places[0].indices)):
        forms = {linear(index) for index in {place.indices[axis] for place in places}}
        terms, *others = {form.terms for form in forms}
        varying = [term for term in terms if varies(term[0][0])]
        if not others and len(varying) == 1:
            (index, _), stride = varying[0]
            constants = [form.constant for form in forms]
            if max(constants) - min(constants) < abs(stride) < 2**16:
                undecided.discard(index)
    return not undecided


def private_roots(task: ir.Task) -> set[Root]:
    """The written arrays of an unscheduled task whose every element belongs to one thread at most."""
    loop = parallel_loop(task)
    written: set[Root] = {root for root in effects(task.body).writes if isinstance(root, ir.Array)}
    if loop is None:
        return written
    found, inside = accesses(task.body), defined_values((loop,))
    return {
        root for root in written if one_thread_each([access.place for access in found[root]], loop, inside.__contains__)
    }


def accumulation(found: list[ir.Access], used: set[Value]) -> ops.OpDef | None:
    """The op, if these accesses are all atomics of that one op and nothing looks at what they return."""
    kinds = {access.op if isinstance(access, ir.Atomic) and access not in used else None for access in found}
    return kinds.pop() if len(kinds) == 1 and ops.SWAP not in kinds else None


def manages_threads(loop: ir.Parallel) -> bool:
    """Whether the user's code deals in groups itself, so that iteration k must be thread k."""
    return any(
        isinstance(node, ir.Barrier)
        or (isinstance(node, ir.Access) and isinstance(node.place.root, ir.Shared))
        or (isinstance(node, ir.Op) and node.op.per_thread and not node.op.pinned)
        for node in ir.walk(loop.body)
    )
