"""Who accesses what: the analysis that the passes share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from glisk.transpiler import ir
from glisk.transpiler.ir import Block, Const, Node, Place, Root, Value, ops
from glisk.transpiler.ir.types import i32

# Offsets are rarely more than a few additions deep; the cap keeps the analysis linear.
_AFFINE_DEPTH = 8


@dataclass
class Effects:
    reads: set[Root] = field(default_factory=set)
    writes: set[Root] = field(default_factory=set)
    # The kinds of jump that leave the code in question.
    jumps: set[type] = field(default_factory=set)
    has_barrier: bool = False
    has_report: bool = False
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


# A scalar, or one component of a vector.
Term = tuple[Value, int | None]


class Affine(NamedTuple):
    """The sum of each term times its coefficient, plus a constant."""

    terms: frozenset[tuple[Term, int]]
    constant: int


def affine(value: Value) -> Affine:
    terms: dict[Term, int] = defaultdict(int)
    constant = 0
    pending: list[tuple[Value, int | None, int, int]] = [(value, None, 1, _AFFINE_DEPTH)]
    while pending:
        part, component, scale, depth = pending.pop()
        component = component if part.type.shape else None
        if isinstance(part, Const):
            constant += scale * (part.value if component is None else part.value[component])
            continue
        match part if depth else None:
            case ir.Op(ops.ADD | ops.SUB as op, (left, right)):
                signed = scale if op is ops.ADD else -scale
                pending += [(left, component, scale, depth - 1), (right, component, signed, depth - 1)]
            case ir.Op(ops.MUL, (other, Const() as factor) | (Const() as factor, other)) if factor.type is i32:
                pending.append((other, component, scale * factor.value, depth - 1))
            case ir.Op(ops.EXTRACT, (vector, Const() as step)) if 0 <= step.value < vector.type.size:
                pending.append((vector, step.value, scale, depth - 1))
            case ir.Op(ops.MAKE, components) if component is not None:
                pending.append((components[component], None, scale, depth - 1))
            case _:
                terms[part, component] += scale
    return Affine(frozenset(term for term in terms.items() if term[1]), constant)


def differ(left: Iterable[Value], right: Iterable[Value]) -> bool:
    """Whether two lists of indices, evaluated at the same moment, certainly differ somewhere."""
    for a, b in zip(left, right, strict=False):
        if a is not b:
            first, second = affine(a), affine(b)
            if first.terms == second.terms and (first.constant - second.constant) % 2**32:
                return True
    return False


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
        forms = {affine(index) for index in {place.indices[axis] for place in places}}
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
    return kinds.pop() if len(kinds) == 1 else None


def manages_threads(loop: ir.Parallel) -> bool:
    """Whether the user's code deals in groups itself, so that iteration k must be thread k."""
    return any(
        isinstance(node, ir.Barrier)
        or (isinstance(node, ir.Access) and isinstance(node.place.root, ir.Shared))
        or (isinstance(node, ir.Op) and node.op in (ops.THREAD, ops.LANE, ops.GROUP, ops.GROUP_COUNT))
        for node in ir.walk(loop.body)
    )
