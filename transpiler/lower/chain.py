"""Several small tasks in one shader, which runs them in the order that a script gives, for the price of one dispatch.

Each step of the script is cut into shares. A group draws a ticket for the next share, and waits until all shares of
earlier steps are done. Those are in the hands of running groups, so it is safe however few groups the device runs.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.speculation import trips
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.compiled import Binding, Link, Member
from glisk.transpiler.ir import Block, Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import f32, i32, u32
from glisk.transpiler.lower.bindings import BoundTask, Declared, survey
from glisk.transpiler.target import Target

# A step's record begins with the ticket after its last, its member's number and its threads. Its scalars follow.
END, MEMBER, THREADS, SCALARS = range(4)
_DRAWN, _DONE = range(2)
# What to assume of a loop whose length is not known.
_MANY_TRIPS = 1000


def find_link(bound: BoundTask, compilation: Compilation) -> BoundTask:
    """Say up to what size the task gains from being in a chain, if at all."""
    groups, policy, body = compilation.capabilities.waiting_groups, compilation.policy, bound.code
    if not groups or bound.task.progress or any(each.offsets for each in bound.bindings) or not _is_plain(body):
        return bound
    work, loads = _cost(body)
    if loads > policy.most_chained_loads:
        return bound
    a_group = policy.most_chained_light_threads if work <= policy.longest_light_task else policy.group_size
    lanes = tuple(bound.storages[binding.arrays[0]].lanes for binding in bound.bindings)
    size = sum(1 for _ in ir.walk(body))
    return replace(bound, link=Link(bound.task, lanes, groups * a_group, size, compilation.options))


def _is_plain(body: Block) -> bool:
    """Whether any thread of any group can play any of the task's threads, and each scalar is one word."""
    if any(isinstance(value, ir.Param) and value.type not in (f32, i32, u32) for value in access.used_values(body)):
        return False
    inside = access.effects(body)
    exits_a_loop = any(isinstance(node, ir.Repeat) and access.summary(node).jumps for node in ir.walk(body))
    return not (exits_a_loop or inside.has_barrier or any(isinstance(root, ir.Shared) for root in inside.roots))


def _cost(block: Block) -> tuple[int, int]:
    """A thread's nodes, and its loads from device memory, each as often as it may run."""
    work = loads = 0
    for node in block:
        work += 1
        if isinstance(node, ir.Load) and isinstance(node.place.root, ir.Array):
            loads += 1
        times = trips(node) or _MANY_TRIPS if isinstance(node, ir.Repeat) else 1
        for inner in (node.function.body,) if isinstance(node, ir.Call) else node.blocks:
            inner_work, inner_loads = _cost(inner)
            work, loads = work + times * inner_work, loads + times * inner_loads
    return work, loads


def choose(candidates: Sequence[Member], target: Target) -> tuple[dict[int, Member], int]:
    """Those that fit in one shader, by their places among the candidates, the most wanted first; and its group size.

    Large groups leave a thread few registers, so they are used only for large tasks, and only light ones join them.
    """
    policy, limits = target.policy, target.capabilities
    small = limits.waiting_groups * policy.group_size
    is_large = candidates[0].threads > small
    chosen: dict[int, Member] = {}
    views: set[tuple[int, Hashable]] = set()
    room = policy.longest_chain
    for place, member in enumerate(candidates):
        suits = member.link.most_threads > small if is_large else member.threads <= small
        more = views.union(member.views)
        fits = len(more) + 2 <= limits.max_buffers and member.link.size <= room
        if suits and fits and member.link.options == candidates[0].link.options:
            chosen[place], views, room = member, more, room - member.link.size
    return chosen, limits.max_group_size if is_large else policy.group_size


def record_words(members: Sequence[Member]) -> int:
    return SCALARS + max(len(member.task.params) for member in members)


def join(members: Sequence[Member], group_size: int) -> tuple[BoundTask, list[int]]:
    """The chain, and the memory for each of its bindings but the last two: a pair of zeroed counters, and the script.

    The script's last record has no member, and an end that no ticket reaches.
    """
    roots: dict[tuple[int, Hashable], ir.Array] = {}
    lanes: dict[ir.Array, int] = {}
    joiner = _Joiner(record_words(members), group_size)
    renamings = []
    for member in members:
        arrays = [binding.arrays[0] for binding in member.task.bindings]
        renamed = [roots.setdefault(view, replace(array)) for view, array in zip(member.views, arrays, strict=True)]
        lanes.update(zip(renamed, member.link.lanes, strict=True))
        renamings.append(dict[ir.Root, ir.Root](zip(arrays, renamed, strict=True)))
    body = joiner.chain(members, renamings)

    storages = survey(body)
    for root, count in lanes.items():
        storages.setdefault(root, Declared(root, None)).lanes = count
    for memory in {memory for memory, _ in roots}:
        _declare_overlap([storages[root] for (each, _), root in roots.items() if each == memory])
    arrays = [*roots.values(), joiner.counters, joiner.script]
    bindings = tuple(Binding((array,), storages[array].written) for array in arrays)
    task = ir.Task("chain", body, members[0].link.task.position, group_size)
    return BoundTask(task, storages, bindings), [memory for memory, _ in roots]


def _declare_overlap(views: list[Declared]) -> None:
    if len(views) > 1 and any(view.written for view in views):
        for view in views:
            view.read = view.stored = view.overlaps = True


class _Joiner(Builder):
    def __init__(self, words: int, group_size: int) -> None:
        super().__init__()
        self._words, self._group_size = words, group_size
        self.counters = ir.scratch(i32, "counters", (2,))
        self.script = ir.scratch(i32, "script", (1,))
        self._step = self.variable("step", ir.integer(0))
        self._first = self.variable("first_ticket", ir.integer(0))
        self._lane = self.op(ops.LANE).label("lane")

    def chain(self, members: Sequence[Member], renamings: Sequence[dict[ir.Root, ir.Root]]) -> Block:
        leads = self.op(ops.EQ, self._lane, 0).label("leads")
        drawn = Place(ir.Shared(i32, "drawn", (1,)), (ir.integer(0),))
        finished = self.variable("finished", ir.integer(0))
        self.open()
        # One branch between two barriers. Given two in a row, a compiler may loop the other lanes past the leader.
        with self.when(leads):
            self.atomic(ops.ADD, Place(self.counters, (ir.integer(_DONE),)), self.load(finished))
            ticket = self._count(_DRAWN, 1)
            self._find_step(ticket)
            self.store(drawn, ticket)
            with self.when(self.op(ops.GE, self._word(MEMBER), 0)):
                self._wait_for_earlier_steps()
        self.emit(ir.Barrier())
        ticket = self.load(drawn).label("ticket")
        self._find_step(ticket)
        number = self._word(MEMBER).label("member")
        with self.when(self.op(ops.LT, number, 0)):
            self.emit(ir.Break())
        self._run_share(ticket, number, members, renamings)
        self.emit(ir.Barrier(fence=True, wait=False))
        self.emit(ir.Barrier())
        self.store(finished, ir.integer(1))
        self.emit(ir.While(self.close()))
        return self.close()

    def _word(self, number: int) -> Value:
        return self.load(Place(self.script, (self.op(ops.ADD, self.load(self._step), number),)))

    def _count(self, counter: int, more: int) -> Value:
        return self.atomic(ops.ADD, Place(self.counters, (ir.integer(counter),)), ir.integer(more))

    def _find_step(self, ticket: Value) -> None:
        self.open()
        end = self._word(END).label("end")
        with self.when(self.op(ops.LT, ticket, end)):
            self.emit(ir.Break())
        self.store(self._first, end)
        self.store(self._step, self.op(ops.ADD, self.load(self._step), self._words))
        self.emit(ir.While(self.close()))

    def _wait_for_earlier_steps(self) -> None:
        self.open()
        with self.when(self.op(ops.GE, self._count(_DONE, 0), self.load(self._first))):
            self.emit(ir.Break())
        self.emit(ir.While(self.close()))

    def _run_share(
        self, ticket: Value, number: Value, members: Sequence[Member], renamings: Sequence[dict[ir.Root, ir.Root]]
    ) -> None:
        first, threads = self.load(self._first), self._word(THREADS).label("threads")
        start = self.op(ops.MUL, self.op(ops.SUB, ticket, first), self._group_size)
        stride = self.op(ops.MUL, self.op(ops.SUB, self._word(END), first), self._group_size).label("stride")
        start = self.op(ops.ADD, start, self._lane).label("start")
        for k, (member, renaming) in enumerate(zip(members, renamings, strict=True)):
            with self.when(self.op(ops.EQ, number, k)):
                scalars = {param: self._scalar(j, param) for j, param in enumerate(member.task.params)}
                with self.counting("thread", start, threads, stride) as thread:
                    self.splice(_Player(member.link.task, thread, threads, scalars, renaming).play())

    def _scalar(self, number: int, param: ir.Param) -> Value:
        word = self._word(SCALARS + number)
        value = word if param.type is i32 else self.op(ops.BIT_CAST, word, attribute=param.type)
        return value.label(param.name)


class _Player(Rewriter):
    """Copies a task's body as one turn of a loop over its threads. Its arithmetic stays exactly as it was lowered."""

    def __init__(
        self,
        task: ir.Task,
        thread: Value,
        threads: Value,
        scalars: dict[ir.Param, Value],
        roots: dict[ir.Root, ir.Root],
    ) -> None:
        super().__init__()
        self._task, self._thread, self._threads, self._roots = task, thread, threads, roots
        self.values.update(scalars.items())
        self.copying = True

    def play(self) -> Block:
        return self.block(self._task.body)

    def place(self, old: Place) -> Place:
        if old.root not in self._roots:
            self._roots[old.root] = replace(old.root)
        return super().place(old)._replace(root=self._roots[old.root])

    def visit(self, node: ir.Node) -> Value | None:
        size = self._task.group_size
        match node:
            case ir.Exit():
                self.emit(ir.Continue(position=node.position))
                return None
            case ir.Op(ops.THREAD):
                return self._thread
            case ir.Op(ops.LANE):
                return self.op(ops.REMAINDER, self._thread, size)
            case ir.Op(ops.GROUP):
                return self.op(ops.QUOTIENT, self._thread, size)
            case ir.Op(ops.GROUP_COUNT):
                return self.op(ops.QUOTIENT, self._threads, size)
            case ir.Op():
                return self.emit(replace(node, args=self.each(node.args)))
        return super().visit(node)
