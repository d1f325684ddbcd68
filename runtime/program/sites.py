"""A place where a program calls a kernel. The kernel is looked up once as a stretch is entered, not at each trip."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, NoReturn
from weakref import WeakSet

from glisk.runtime import stream
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.devices.base import Dispatch
from glisk.runtime.launch.arguments import ScalarParameter
from glisk.runtime.launch.kernel import Kernel
from glisk.runtime.launch.plan import Buffers, Plan
from glisk.runtime.launch.repeats import Unsuited
from glisk.transpiler import ir
from glisk.transpiler.ir.types import Scalar


class _Unknown:
    """Stands where only the running program knows the value, so that no kernel that looks there can be bound."""

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("the program computes this value as it runs")

    __bool__ = __eq__ = __ne__ = __str__ = __format__ = __hash__ = _refuse


UNKNOWN = _Unknown()

# How to get and to set an attribute or an item, and which.
Access = tuple[Callable[..., Any], Callable[..., None], object]


class Varied(NamedTuple):
    """An argument that comes from a register: its place among the launch's scalars, and its parameter."""

    slot: int
    parameter: ScalarParameter


class Habits(NamedTuple):
    """All that the steps take for granted of a kernel."""

    # The type of each number that it returns, and whether they come in a list; None for anything else.
    results: tuple[Scalar, ...] | None
    lists: bool
    waits: bool
    draws: bool


def result_arrays(plan: Plan) -> list[Any]:
    result = plan.code.trace.result
    return [] if result is None else result if isinstance(result, list) else [result]


class Bound:
    """A kernel, ready to launch."""

    __slots__ = ("plan", "scalars", "arrays", "buffers", "varied", "dispatches", "as_they_stand")

    def __init__(
        self,
        plan: Plan,
        scalars: list[Any],
        arrays: Sequence[Storage] | None,
        buffers: Buffers,
        varied: Sequence[Varied],
    ) -> None:
        self.plan, self.scalars, self.arrays, self.buffers, self.varied = plan, scalars, arrays, buffers, varied
        # Gives the dispatches for `scalars`, without seeds.
        self.as_they_stand = partial(plan.dispatches, scalars, (0, 0), buffers)
        self.dispatches = () if varied else self.as_they_stand()
        if plan.suits is not None:
            self.as_they_stand = partial(_if_suited, plan.suits, scalars, self.as_they_stand)

    @property
    def habits(self) -> Habits:
        plan = self.plan
        if plan.code.trace.result is None:
            return Habits((), False, plan.answers, plan.seeded)
        are_numbers = all(isinstance(x, ir.Array) and not x.element.shape for x in result_arrays(plan))
        results = tuple(each.element.scalar for each in result_arrays(plan)) if are_numbers else None
        return Habits(results, isinstance(plan.code.trace.result, list), plan.answers, plan.seeded)

    def take(self, numbers: Sequence[Any]) -> Sequence[Dispatch]:
        """Given the registers' values. It raises if they do not suit, and draws no seed."""
        for (slot, parameter), value in zip(self.varied, numbers, strict=True):
            is_plain = type(value) is parameter.plain and parameter.lowest <= value <= parameter.highest
            self.scalars[slot] = value if is_plain else parameter.converted(value)
        return self.as_they_stand()

    def dispatches_for(self, *numbers: Any) -> Sequence[Dispatch]:
        plan, unseeded = self.plan, self.take(numbers)
        return plan.dispatches(self.scalars, plan.draw_seeds(), self.buffers) if plan.seeded else unseeded

    def command_for(self, line: stream.Line, *numbers: Any) -> stream.Launch:
        assert self.arrays is not None
        self.take(numbers)
        return replace(self.plan.command(self.scalars[:], self.arrays, self.buffers), line=line)


def _if_suited(
    suits: Callable[[Sequence[Any]], bool], scalars: Sequence[Any], dispatches: Callable[[], Sequence[Dispatch]]
) -> Sequence[Dispatch]:
    if not suits(scalars):
        raise Unsuited
    return dispatches()


class Site:
    def __init__(self, varied: Sequence[Varied], stores: Sequence[Access]) -> None:
        self._varied, self._stores = varied, stores
        # Whether to find the arrays' storage too, which takes longer.
        self.needs_arrays = False
        # The plans that do not depend on the stores whose values are unknown.
        self._indifferent: WeakSet[Plan] = WeakSet()

    def bind(self, kernel: Kernel, arguments: tuple[Any, ...], *stored: tuple[object, object]) -> Bound:
        """Look the kernel up as things will be at the call: `stored` has a holder and a value for each store."""
        if not stored:
            return self._look_up(kernel, arguments)
        stores = [(access, *pair) for access, pair in zip(self._stores, stored, strict=True)]
        # Other threads could see `UNKNOWN`, so it is only put there to try a plan for the first time.
        if self._indifferent:
            bound = self._with([each for each in stores if each[2] is not UNKNOWN], kernel, arguments)
            if bound.plan in self._indifferent:
                return bound
        bound = self._with(stores, kernel, arguments)
        self._indifferent.add(bound.plan)
        return bound

    def _with(
        self, stores: Sequence[tuple[Access, object, object]], kernel: Kernel, arguments: tuple[Any, ...]
    ) -> Bound:
        before = [(put, holder, key, get(holder, key)) for (get, put, key), holder, _ in stores]
        try:
            for (_, put, key), holder, value in stores:
                put(holder, key, value)
            return self._look_up(kernel, arguments)
        finally:
            for put, holder, key, value in before:
                put(holder, key, value)

    def _look_up(self, kernel: Kernel, arguments: tuple[Any, ...]) -> Bound:
        if not (self.needs_arrays or stream.consumers):
            with suppress(Unsuited):
                repeat, scalars = kernel.repeat_for(arguments)
                return Bound(repeat.plan, scalars, None, repeat.buffers, self._varied)
        bound = Bound(*kernel.look_up(arguments), self._varied)
        if bound.plan.code.supervisor:
            raise Unsuited
        return bound
