"""The short way through a call: with the very same arrays and objects as before, only the numbers need a look."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import ref

from glisk.runtime.arrays.fields import Field
from glisk.runtime.arrays.ndarrays import Ndarray
from glisk.runtime.launch.arguments import Call, MatrixParameter, Parameter, ScalarParameter
from glisk.runtime.launch.plan import Launch, picker
from glisk.transpiler.frontend.function import Function

_MAX_LAUNCHES = 256
_BY_VALUE = (ScalarParameter, MatrixParameter)
_IMMUTABLE = (type(None), bool, int, float, str)


class Repeats:
    """A kernel's earlier launches, by the ids of the arguments that are not scalars, vectors or matrices."""

    __slots__ = ("count", "objects", "launches", "_parameters")

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self.count = len(parameters)
        self.objects = picker([k for k, each in enumerate(parameters) if not isinstance(each, _BY_VALUE)])
        self.launches: dict[tuple[int, ...], Launch] = {}
        self._parameters = parameters

    def remember(self, launch: Launch, arguments: Sequence[Any]) -> None:
        objects, launches = self.objects(arguments), self.launches
        if not all(map(_is_known_by_id, objects)):
            return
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
        key = tuple(map(id, objects))
        launch.scalars, launch.matrices = scalars, matrices
        # An id stays good while its object is kept alive, or if the launch goes when the object does.
        launch.kept = [x if type(x) in _IMMUTABLE else ref(x, lambda _: launches.pop(key, None)) for x in objects]
        launches[key] = launch


def _is_known_by_id(value: Any) -> bool:
    """Whether the same object always means the same code and buffers. A list or a vector could have changed."""
    kind = type(value)
    if kind in _IMMUTABLE or isinstance(value, Field | Ndarray | Function):
        return True
    return hasattr(kind, "_data_oriented") and kind.__weakrefoffset__ != 0
