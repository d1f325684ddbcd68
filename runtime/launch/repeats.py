"""The short way through a call: with the very same arrays and objects as before, only what can change needs a look."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from types import FunctionType, ModuleType
from typing import Any
from weakref import ref

from glisk.runtime.arrays.fields import Field
from glisk.runtime.arrays.ndarrays import Ndarray
from glisk.runtime.arrays.trees import SNode
from glisk.runtime.devices.base import Dispatch
from glisk.runtime.launch.arguments import Call, MatrixParameter, Parameter, ScalarParameter
from glisk.runtime.launch.plan import Buffers, Plan
from glisk.runtime.launch.variants import Match
from glisk.transpiler.frontend.function import Function

_MAX_LAUNCHES = 256
# For the same arguments. Each that does not suit costs a check.
_MAX_ALTERNATIVES = 16
_BY_VALUE = (ScalarParameter, MatrixParameter)
_BY_IDENTITY = (Field, Ndarray, Function, SNode, FunctionType, ModuleType)
_IMMUTABLE = (type(None), bool, int, float, str)


class Unsuited(Exception):
    """This call cannot go the way that the earlier one did. Nothing has been launched."""


@dataclass(frozen=True, eq=False, slots=True)
class Repeat:
    """An earlier launch, to be run again with other scalars. Running it changes nothing here."""

    plan: Plan
    buffers: Buffers
    values: Sequence[int | float]
    # For each scalar, vector or matrix that is taken afresh: its place among the arguments, and in `values`.
    scalars: Sequence[tuple[int, int, ScalarParameter]]
    matrices: Sequence[tuple[int, slice, MatrixParameter]]
    # An id stays good while its object is kept alive, or if the launch goes when the object does.
    kept: object
    # The variant's check of Python's values, and the arrays that it must arrive at.
    read: Callable[..., Sequence[int | float] | None] | None
    bound: Sequence[Callable[[], object]]
    # The launch to try if that fails, and how many more there are behind this one.
    older: Repeat | None
    depth: int
    # The dispatches, if they are the same at every call and nothing is waited for.
    fixed: Sequence[Dispatch] | None

    def run(self, arguments: Sequence[Any]) -> Any:
        """`Plan.launch`, for when the stream has no consumer to build a command for."""
        plan, dispatches = self.plan, self.fixed
        if dispatches is None or self.read is not None and self.read(arguments, self.bound) is None:
            self, values = self.resolve(arguments)
            plan = self.plan
            dispatches = plan.dispatches(values, plan.draw_seeds(values) if plan.seeded else (), self.buffers)
            if plan.answers:
                return plan.run(plan.device.launch, dispatches)
        if plan.log is None:
            return plan.device.launch(dispatches)
        return plan.send(plan.device.launch, dispatches)

    def resolve(self, arguments: Sequence[Any]) -> tuple[Repeat, list[int | float]]:
        """This launch or an older one, whichever suits Python's values, and the scalars to run it with."""
        supplied: Sequence[int | float] | None = ()
        while (read := self.read) is not None and (supplied := read(arguments, self.bound)) is None:
            if self.older is None:
                raise Unsuited
            self, supplied = self.older, ()
        plan, values = self.plan, [*self.values]
        if supplied:
            values += supplied
        for position, slot, parameter in self.scalars:
            value = arguments[position]
            if type(value) is not parameter.plain or not parameter.lowest <= value <= parameter.highest:
                value = parameter.converted(value)
            values[slot] = value
        for position, slots, matrix in self.matrices:
            values[slots] = matrix.components(arguments[position])
        if plan.suits is not None and not plan.suits(values):
            raise Unsuited
        return self, values


class Repeats:
    """A kernel's earlier launches, by the ids of the arguments that are not scalars, vectors or matrices."""

    __slots__ = ("count", "ids", "launches", "names", "_parameters", "_objects", "__weakref__")

    def __init__(self, parameters: Sequence[Parameter], names: Sequence[str] = ()) -> None:
        self._parameters = parameters
        self._objects = tuple(k for k, each in enumerate(parameters) if not isinstance(each, _BY_VALUE))
        self.count, self.names = len(parameters), names
        self.ids = _ids_at(self._objects)
        self.launches: dict[tuple[int, ...], Repeat] = {}

    def remember(self, plan: Plan, buffers: Buffers, arguments: Sequence[Any], match: Match) -> None:
        if plan.code.supervisor:
            return
        for position in self._objects:
            if not _is_known_by_id(arguments[position]):
                return
        objects, launches = [arguments[position] for position in self._objects], self.launches
        if len(launches) >= _MAX_LAUNCHES:
            launches.clear()
        call, scalars, matrices = Call(), [], []
        for position, (parameter, argument) in enumerate(zip(self._parameters, arguments, strict=True)):
            slot = len(call.values)
            parameter.collect(argument, call)
            if isinstance(parameter, ScalarParameter):
                scalars.append((position, slot, parameter))
            elif isinstance(parameter, MatrixParameter):
                matrices.append((position, slice(slot, len(call.values)), parameter))
        key, owner = self.ids(arguments), ref(self)  # a cycle would keep a dropped kernel's fields alive

        def forget(_: object) -> None:
            if (repeats := owner()) is not None:
                repeats.launches.pop(key, None)

        kept = [x if type(x) in _IMMUTABLE else ref(x, forget) for x in (*objects, *match.captured)]
        check, older = match.variant.check, launches.get(key)
        if check is None or older is not None and older.depth == _MAX_ALTERNATIVES:
            older = None
        read, bound, depth = (
            check.read if check else None,
            list(map(ref, match.reached)),
            older.depth + 1 if older else 0,
        )
        varies = scalars or matrices or match.scalars or plan.seeded or plan.answers
        fixed = None if varies else plan.dispatches(call.values, (), buffers)
        launches[key] = Repeat(plan, buffers, call.values, scalars, matrices, kept, read, bound, older, depth, fixed)


@cache
def _ids_at(positions: tuple[int, ...]) -> Callable[[Sequence[Any]], tuple[int, ...]]:
    """Written out, because a loop would be the dearest part of a call."""
    ids = "".join(f"id(arguments[{k}]), " for k in positions)
    return eval(f"lambda arguments: ({ids})", {})  # type: ignore[no-any-return]


def _is_known_by_id(value: Any) -> bool:
    """Whether the same object always means the same code and buffers. A list or a vector could have changed."""
    kind = type(value)
    if kind in _IMMUTABLE or isinstance(value, _BY_IDENTITY):
        return True
    return hasattr(kind, "_data_oriented") and kind.__weakrefoffset__ != 0
