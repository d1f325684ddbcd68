"""Runs steps on the device, so that no condition waits for the host.

Registers are words of one array, and the steps between launches are one-thread tasks. The word `BLOCK` names the
block of steps that is live, and every task does nothing unless that is its own. So the host can issue trips ahead,
and look now and then whether the device has left.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from threading import Lock
from typing import Any, NamedTuple
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from glisk.runtime import stream
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.devices.base import Dispatch
from glisk.runtime.launch.compiler import compile_kernel
from glisk.runtime.launch.plan import Buffers, Plan
from glisk.runtime.logs import Log
from glisk.runtime.program import steps
from glisk.runtime.program.arithmetic import LARGEST, Arithmetic, is_exact, scalar_for
from glisk.runtime.program.gates import (
    BLOCK,
    DRAWS,
    FIRST_REGISTER,
    HAS_FAILED,
    TRIPS,
    WORDS,
    gated_plan,
    packed,
    unpacked,
    word_at,
    words_array,
)
from glisk.runtime.program.on_host import Outcome
from glisk.runtime.program.sites import result_arrays
from glisk.runtime.program.steps import Input, Register, Step
from glisk.runtime.session import Session
from glisk.transpiler import ir
from glisk.transpiler.frontend.state.context import Dependencies
from glisk.transpiler.frontend.trace import Trace
from glisk.transpiler.ir import Place, Value, ops
from glisk.transpiler.ir.types import i32, i64, u64
from glisk.transpiler.reports import FAILED

# Of one batch, and before a loop leaves of its own accord.
_FEWEST_TRIPS, _MOST_TRIPS, _LONGEST_RUN = 4, 256, 4096


def suits_the_device(session: Session, compiled: steps.Compiled, inputs: Sequence[Any]) -> bool:
    """Whether the device can give the steps Python's meaning, and would save a wait by it."""
    body, launches = compiled.steps, compiled.launches
    every = list(steps.walk(body))
    repeated = [each for loop in every if isinstance(loop, steps.Loop) for each in steps.walk(loop.body)]
    conditional = [each for x in every if isinstance(x, steps.Branch) for each in steps.walk([x])]
    if sum(1 + (step in repeated) for step in launches if step.results) < 2:
        return False
    for step in launches:
        plan = inputs[step.call].plan
        prints = plan.log and any(message.error is None for message in plan.log.reports.messages)
        is_wide = any(each.element in (i64, u64) for each in result_arrays(plan))
        if prints or is_wide or plan.seeded and step in conditional:
            return False
    capabilities = session.device.capabilities
    fits = FIRST_REGISTER + len(compiled.registers) + len(inputs) <= WORDS
    return capabilities.float64 and capabilities.int64 and fits and all(map(is_exact, steps.expressions(body)))


class _Item(NamedTuple):
    """One launch: of a task of Glisk's own with these arrays, or of the kernel that an input is bound to."""

    plan: Plan
    line: stream.Line
    arrays: Sequence[Storage] = ()
    call: int | None = None
    block: int = 0


class _Layout:
    """Cuts steps into launches and the tasks between them."""

    def __init__(self, code: DeviceCode, plans: dict[steps.Launch, Plan]) -> None:
        self._code, self._plans = code, plans
        self._words, self._blocks = words_array(0), count(1)
        self._items: list[_Item] = []
        self._begin()

    def items(self, block: Sequence[Step]) -> list[_Item]:
        self._steps(block, 0)
        self._end()
        items, self._items = self._items, []
        return items

    def _begin(self) -> None:
        self._b = Arithmetic(self._read)
        self._arrays, self._is_needed = [self._code.memory], False
        self._block = self._b.variable("block", self._b.cast(self._b.load(word_at(self._words, BLOCK)), i32))

    def _end(self) -> None:
        if self._is_needed:
            b, session = self._b, self._code.session
            b.store(word_at(self._words, BLOCK), b.cast(b.load(self._block), i64))
            kernel = ir.Kernel(self._code.compiled.name, b.close(), self._code.compiled.position)
            options = replace(session.options, fast_math=False, check_out_of_bound=False, debug=False)
            compiled = compile_kernel(kernel, replace(options, raises_at_once=False), session.device.target, ())
            code = stream.Specialisation(kernel.name, Trace(kernel, None, Dependencies()), compiled, [], frozenset())
            self._items.append(_Item(Plan(session, code), stream.Line(*kernel.position[:2]), self._arrays))
        self._begin()

    def _live(self, block: int) -> Any:
        self._is_needed = True
        return self._b.when(self._b.op(ops.EQ, self._b.load(self._block), block))

    def _go(self, condition: Value, block: int, otherwise: int) -> None:
        self._b.store(self._block, self._b.op(ops.SELECT, condition, ir.integer(block), ir.integer(otherwise)))

    def _count(self, word: int) -> Value:
        place = word_at(self._words, word)
        self._b.store(place, total := self._b.op(ops.ADD, self._b.load(place), 1))
        return total

    def _read(self, leaf: Register | Input) -> Value:
        word = self._b.load(word_at(self._words, self._code.word_of(leaf)))
        return unpacked(self._b, word, scalar_for(leaf.kind))

    def _write(self, register: Register, value: Value) -> None:
        self._b.store(word_at(self._words, self._code.word_of(register)), packed(self._b, value))

    def _borrowed(self, array: ir.Array, plan: Plan) -> ir.Array:
        """A kernel's own scratch array, as one of this task's."""
        if (storage := plan.scratch[array]) not in self._arrays:
            self._arrays.append(storage)
        return replace(array, slot=self._arrays.index(storage))

    def _steps(self, block: Sequence[Step], number: int) -> None:
        for step in block:
            if isinstance(step, steps.Launch):
                self._launch(step, number)
            elif isinstance(step, steps.Branch):
                self._branch(step, number)
            elif isinstance(step, steps.Leave):
                with self._live(number):
                    self._b.store(self._block, ir.integer(-1 - step.exit))
            elif isinstance(step, steps.Loop):  # stands for the end of its body
                with self._live(number):
                    self._go(self._b.op(ops.LT, self._count(TRIPS), _LONGEST_RUN), number, -1 - step.exit)
            else:
                with self._live(number):
                    values, hazard = list(map(self._b.compute, step.values)), self._b.take_hazard()
                    self._go(hazard, -1 - step.exit, number)
                    with self._b.when(self._b.op(ops.NOT, hazard)):
                        for target, value in zip(step.targets, values, strict=True):
                            self._write(target, value)

    def _branch(self, step: steps.Branch, number: int) -> None:
        sides = [(side, next(self._blocks)) for side in (step.then, step.otherwise)]
        with self._live(number):
            self._go(self._b.truth(self._b.compute(step.condition)), sides[0][1], sides[1][1])
            with self._b.when(self._b.take_hazard()):
                self._b.store(self._block, ir.integer(-1 - step.exit))
        for side, own in sides:
            self._steps(side, own)
            with self._live(own):
                self._b.store(self._block, ir.integer(number))

    def _launch(self, step: steps.Launch, number: int) -> None:
        plan = self._plans[step]
        self._end()
        self._items.append(_Item(plan, self._code.compiled.exits[step.exit].line, (), step.call, number))
        if not (plan.answers or plan.seeded):
            return
        b = self._b
        with self._live(number):
            if plan.seeded:
                self._count(DRAWS)
            for register, array in zip(step.results, result_arrays(plan), strict=True):
                self._write(register, b.cast(b.load(Place(self._borrowed(array, plan))), scalar_for(register.kind)))
            # Python would wait here, and so hear of any kernel that has failed.
            for other in dict.fromkeys(self._plans.values()) if plan.answers else ():
                if other.log:
                    with b.when(b.truth(b.load(word_at(self._borrowed(other.log.reports.log, other), FAILED)))):
                        b.store(self._block, ir.integer(-1 - step.exit))
                        b.store(word_at(self._words, HAS_FAILED), ir.const(i64, 1))


class _Ready(NamedTuple):
    """An item, with all that it is launched with."""

    plan: Plan
    scalars: Sequence[int | float]
    arrays: Sequence[Storage]
    buffers: Buffers
    line: stream.Line


class DeviceCode:
    """Steps, compiled for one choice of the kernels' variants."""

    def __init__(self, session: Session, compiled: steps.Compiled, plans: dict[steps.Launch, Plan]) -> None:
        self.session, self.compiled, self._registers = session, compiled, compiled.registers
        name, body = compiled.name, compiled.steps
        self.memory = Storage(session, 8 * WORDS, f"the registers of `{name}`")
        self._inputs = list(dict.fromkeys(each for each in steps.expressions(body) if isinstance(each, Input)))
        first, repeated = list(body), list[Step]()
        if isinstance(loop := first[-1], steps.Loop):
            # Begun at a launch, a trip needs one task, and not two, where it meets the next.
            turn = next((k for k, step in enumerate(loop.body) if isinstance(step, steps.Launch)), 0)
            first, repeated = [*first[:-1], *loop.body[:turn]], [*loop.body[turn:], loop, *loop.body[:turn]]
        layout = _Layout(self, plans)
        self._first = layout.items(first)
        self._trip = layout.items(repeated) if repeated else []
        self._lock = Lock()
        # How many trips the last run began, and the last two.
        self.trips = 0
        self._history = 0, 0
        self._buffers: list[Buffers] = []
        self._watched: list[object] = []

    @staticmethod
    def plans(compiled: steps.Compiled, inputs: Sequence[Any]) -> dict[steps.Launch, Plan]:
        return {step: gated_plan(inputs[step.call], step.scalars) for step in compiled.launches}

    def word_of(self, leaf: Register | Input) -> int:
        after = leaf.number if isinstance(leaf, Register) else len(self._registers) + self._inputs.index(leaf)
        return FIRST_REGISTER + after

    def takes(self, inputs: Sequence[Any]) -> bool:
        return all(each.kind is not int or abs(inputs[each.number]) < LARGEST for each in self._inputs)

    def run(self, inputs: Sequence[Any], ready: Sequence[_Ready]) -> Outcome:
        used = FIRST_REGISTER + len(self._registers)
        codes = "".join("d" if issubclass(each.kind, float) else "q" for each in self._inputs)
        numbers = (x if isinstance(x := inputs[each.number], float) else int(x) for each in self._inputs)
        start = np.frombuffer(struct.pack(f"{8 * used}x{codes}", *numbers), np.int64)
        with self._lock:
            first, trip = ready[: len(self._first)], ready[len(self._first) :]
            seeds = self.session.seeds.getstate() if any(each.plan.seeded for each in ready) else None
            self.memory.write(0, start)
            issued, expected = 0, min(self._history)
            while True:
                # As many as last time; then a few more; then ever more, so that waits and waste both stay small.
                wanted = (
                    expected - issued
                    if issued < expected
                    else max((issued - expected) // 2, issued // 16, _FEWEST_TRIPS)
                )
                self._issue(() if issued else first, trip, batch := min(wanted, _MOST_TRIPS))
                words, reporting = self._look(used)
                if words[BLOCK] < 0:
                    break
                issued += batch
            self.trips = int(words[TRIPS]) + 1
            self._history = self._history[1] or self.trips, self.trips
        if seeds is not None:  # give back those of the launches that did nothing
            self.session.seeds.setstate(seeds)
            for _ in range(words[DRAWS]):
                ready[0].plan.draw_seeds()
        whole, real = words[FIRST_REGISTER:].tolist(), words[FIRST_REGISTER:].view(np.float64).tolist()
        values = [each.kind((real if issubclass(each.kind, float) else whole)[each.number]) for each in self._registers]
        # A kernel of these steps that failed after the last wait is not heard of until the next.
        is_heard = (
            words[HAS_FAILED] or reporting and not any(reporting.get(each.plan.log) for each in ready if each.plan.log)
        )
        return Outcome(-1 - int(words[BLOCK]), values, self._failure() if is_heard else None)

    def _look(self, count: int) -> tuple[NDArray[np.int64], dict[Log, bool]]:
        """The first words; and the logs that have something to say, which stay unread, with whether it is an error."""
        unread, words = self.session.logs.unread, np.empty(count, np.int64)
        logs = {log: log.download(0, log.reports.prints_start) for log in list(unread)}
        stream.submit(stream.Read(self.memory, 0, words, list(logs.values())))
        reporting = {log: bool(header[FAILED]) for log, (_, _, header) in logs.items() if header.any()}
        for log in logs.keys() - reporting.keys():
            unread.pop(log, None)
        return words, reporting

    def _failure(self) -> Exception | None:
        try:
            self.session.logs.check()
        except Exception as error:
            return error
        return None

    def bind(self, inputs: Sequence[Any]) -> list[_Ready]:
        given = [
            (item.plan, (), item.arrays)
            if item.call is None
            else (item.plan, [*inputs[item.call].scalars, item.block], [*inputs[item.call].arrays, self.memory])
            for item in (*self._first, *self._trip)
        ]
        while True:
            moves = self.session.moves
            found = [plan.bind(arrays) for plan, _, arrays in given]
            if moves == self.session.moves:
                break
        # The device knows a launch again by its very lists of spans, so they are kept while their arrays live.
        kept = self._buffers
        if found == (last := kept[:]):
            found = last
        else:
            kept[:] = found
            self._watched = [ref(each, lambda _: kept.clear()) for _, _, arrays in given for each in arrays]
        rows = zip(given, found, (*self._first, *self._trip), strict=True)
        return [_Ready(plan, scalars, arrays, buffers, item.line) for (plan, scalars, arrays), buffers, item in rows]

    def _issue(self, first: Sequence[_Ready], trip: Sequence[_Ready], trips: int) -> None:
        device = self.session.device
        try:
            if stream.consumers:
                for plan, scalars, arrays, buffers, line in [*first, *list(trip) * trips]:
                    stream.submit(replace(plan.command(scalars, arrays, buffers), line=line))
            elif any(each.plan.seeded for each in trip):
                device.launch(_dispatches([*first, *list(trip) * trips]))
            else:
                device.launch(_dispatches(first) + _dispatches(trip) * trips)
        finally:  # an interrupted launch may still run
            for each in (*first, *trip):
                if each.plan.log:
                    self.session.logs.unread[each.plan.log] = None


def _dispatches(launches: Sequence[_Ready]) -> list[Dispatch]:
    return [
        dispatch
        for plan, scalars, _, buffers, _ in launches
        for dispatch in plan.dispatches(scalars, plan.draw_seeds() if plan.seeded else (), buffers)
    ]
