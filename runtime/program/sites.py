"""A place where a program calls a kernel. The kernel is looked up once as a stretch is entered, not at each trip."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from glisk.runtime import stream
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.devices.base import Dispatch
from glisk.runtime.launch.arguments import ScalarParameter
from glisk.runtime.launch.kernel import Kernel
from glisk.runtime.launch.plan import Buffers, Plan
from glisk.runtime.launch.repeats import Unsuited
from glisk.transpiler import ir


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

    result: object
    waits: bool
    draws: bool


class Bound:
    """A kernel, ready to launch."""

    __slots__ = ("plan", "scalars", "arrays", "buffers", "varied", "dispatches", "_numbers")

    def __init__(
        self,
        plan: Plan,
        scalars: list[Any],
        arrays: Sequence[Storage] | None,
        buffers: Buffers,
        varied: Sequence[Varied],
    ) -> None:
        self.plan, self.scalars, self.arrays, self.buffers, self.varied = plan, scalars, arrays, buffers, varied
        self.dispatches = () if varied else plan.dispatches(scalars, (0, 0), buffers)
        self._numbers: object = None

    @property
    def habits(self) -> Habits:
        result = self.plan.code.trace.result
        return Habits(result.element if isinstance(result, ir.Array) else result, self.plan.answers, self.plan.seeded)

    def dispatches_for(self, *numbers: Any) -> Sequence[Dispatch]:
        self.take(numbers)
        plan = self.plan
        return plan.dispatches(self.scalars, plan.draw_seeds(), self.buffers) if plan.seeded else self.dispatches

    def command_for(self, line: stream.Line, *numbers: Any) -> stream.Launch:
        assert self.arrays is not None
        self.take(numbers)
        command = self.plan.command(self.scalars[:], self.arrays, self.buffers)
        command.line = line
        return command

    def take(self, numbers: tuple[Any, ...]) -> None:
        """Put the registers' values among the scalars, or raise if they do not suit."""
        plan, scalars = self.plan, self.scalars
        if numbers != self._numbers:
            self._numbers = None
            for (slot, parameter), value in zip(self.varied, numbers, strict=False):
                if type(value) is not parameter.plain or not parameter.lowest <= value <= parameter.highest:
                    value = parameter.converted(value)
                scalars[slot] = value
            if plan.suits is not None and not plan.suits(scalars):
                raise Unsuited
            self.dispatches, self._numbers = plan.dispatches(scalars, (0, 0), self.buffers), numbers


class Site:
    def __init__(self, varied: Sequence[Varied], stores: Sequence[Access]) -> None:
        self._varied, self._stores = varied, stores
        # Whether to find the arrays' storage too, which takes longer.
        self.needs_arrays = False

    def bind(self, kernel: Kernel, arguments: tuple[Any, ...], *stored: tuple[object, object]) -> Bound:
        """Look the kernel up as things will be at the call: `stored` has a holder and a value for each store."""
        if not stored:
            return self._look_up(kernel, arguments)
        pairs = list(zip(self._stores, stored, strict=True))
        before = [(put, holder, key, get(holder, key)) for (get, put, key), (holder, _) in pairs]
        try:
            for (_, put, key), (holder, value) in pairs:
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
        return Bound(*kernel.look_up(arguments), self._varied)
