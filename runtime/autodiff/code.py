"""Code that has been derived from a kernel, compiled on first use."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from glisk.runtime import stream
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.autodiff.timeline import Scalars
from glisk.runtime.collector import collected_after
from glisk.runtime.launch.compiler import compile_kernel
from glisk.runtime.launch.plan import Buffers, Plan
from glisk.runtime.session import Session
from glisk.transpiler import ir
from glisk.transpiler.autodiff.parts import Part
from glisk.transpiler.autodiff.tasks import arrays_in, cut, renamed
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.frontend.state.context import Dependencies
from glisk.transpiler.frontend.trace import Trace


class Routine:
    """Its arrays all have slots, in the order of `arrays`."""

    def __init__(self, pieces: Pieces, role: str, body: ir.Block, is_derived: bool, extra: Sequence[ir.Param]) -> None:
        self._session, code = pieces.session, pieces.code
        self.arrays = arrays_in(body)
        slotted: dict[ir.Root, ir.Root] = {array: replace(array, slot=slot) for slot, array in enumerate(self.arrays)}
        body = renamed(body, slotted, self._session.options.fast_math)
        name = code.trace.kernel.name + (role and f"_{role}")
        kernel = replace(code.trace.kernel, name=name, body=body, is_derived=is_derived)
        self._name = code.qualified_name + (role and f".{role}")
        self._trace, self._params = Trace(kernel, None, Dependencies()), [*code.params, *extra]
        self._plans: list[Plan] = []

    def plan_for(self, scalars: Scalars) -> Plan:
        """As for a kernel, the first is compiled on conditions that these scalars meet, and the second on none."""
        for plan in self._plans:
            if plan.suits is None or plan.suits(scalars):
                return plan
        start, current = time.perf_counter(), self._session
        with collected_after():
            known = () if self._plans else scalars
            compiled = compile_kernel(self._trace.kernel, current.options, current.device.target, known)
            fixed = frozenset(slot for slot, array in enumerate(self.arrays) if array.type.count is not None)
            self._plans.append(
                Plan(current, stream.Specialisation(self._name, self._trace, compiled, self._params, fixed))
            )
        stream.announce_compiled(self._plans[-1].code, time.perf_counter() - start)
        return self._plans[-1]


class Bound:
    """Code with its arrays, ready to launch."""

    __slots__ = ("_plan_for", "_arrays", "_plan", "_buffers", "_moves")

    def __init__(self, plan_for: Callable[[Scalars], Plan], arrays: Sequence[Storage]) -> None:
        self._plan_for, self._arrays = plan_for, arrays
        self._plan: Plan | None = None
        self._buffers, self._moves = Buffers((), ()), 0

    def launch(self, scalars: Scalars, seeds: Sequence[int]) -> Any:
        plan = self._plan
        if plan is None or self._moves != plan.session.moves or plan.suits and not plan.suits(scalars):
            plan = self._plan_for(scalars)
            self._buffers = plan.bind(self._arrays)
            self._plan, self._moves = plan, plan.session.moves
        dispatches = plan.dispatches(scalars, seeds, self._buffers)
        if len(stream.consumers) > (stream.differentiator is not None):
            launch = stream.Launch(plan.code, scalars, self._arrays, plan.scratch, seeds, plan.device, dispatches)
            return plan.run(stream.submit, launch)
        if plan.answers or plan.log:
            return plan.run(plan.device.launch, dispatches)
        return plan.device.launch(dispatches)


class Pieces:
    """A specialisation's tasks, and all that has been derived from them. It owns the memory that they share."""

    def __init__(self, session: Session, code: stream.Specialisation) -> None:
        self.session, self.code = session, code
        self._compilation = Compilation(session.options, session.device.target)
        with collected_after():
            self.tasks = cut(code.trace.kernel, self._compilation)
        self.arrays = [arrays_in(task) for task in self.tasks]
        self._parts: dict[object, Part] = {}
        self._routines: dict[object, Routine] = {}
        self._inputs: dict[int, ir.Array] = {}
        self._storages: dict[ir.Array, Storage] = {}

    def part(self, number: int, varied: frozenset[ir.Array], inputs: tuple[int, ...]) -> Part:
        """`inputs` are the slots of the scalars that vary."""
        if (key := (number, varied, inputs)) not in self._parts:
            given = {self.code.params[slot]: self.input(slot) for slot in inputs}
            with collected_after():
                self._parts[key] = Part(self.tasks[number], varied, given, len(self.code.params), self._compilation)
        return self._parts[key]

    def input(self, slot: int) -> ir.Array:
        """The array that stands for a scalar, so that it can have a derivative."""
        param = self.code.params[slot]
        return self._inputs.setdefault(slot, ir.scratch(param.type, param.name or "argument"))

    def routine(
        self, key: object, role: str, make: Callable[[], ir.Block], is_derived: bool, extra: Sequence[ir.Param] = ()
    ) -> Routine:
        if (key, role) not in self._routines:
            with collected_after():
                self._routines[key, role] = Routine(self, role, make(), is_derived, extra)
        return self._routines[key, role]

    def storage(self, array: ir.Array, length: int = 0) -> Storage:
        """Memory for an array that is not the user's. One whose `length` is open gets more when it has too little."""
        size = array.type.bytes(tuple(length if extent is None else extent for extent in array.type.shape))
        known = self._storages.get(array)
        if known is None or known.size < size:
            size = max(size, known.size * 3 // 2 if known else 0)
            known = self._storages[array] = Storage(
                self.session, size, f"`{array.name}` of `{self.code.qualified_name}`"
            )
        return known


def bind(routine: Routine, memory: Mapping[ir.Array, Storage]) -> Bound:
    return Bound(routine.plan_for, [memory[array] for array in routine.arrays])


_pieces: WeakKeyDictionary[Plan, Pieces] = WeakKeyDictionary()


def pieces_of(plan: Plan) -> Pieces:
    return _pieces.get(plan) or _pieces.setdefault(plan, Pieces(plan.session, plan.code))
