"""What each live instance's `__init__` was given, and what it left, so that its statements can run again."""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Hashable, Mapping
from types import CellType
from typing import Any

from glisk.runtime.reload.imprints import imprints
from glisk.transpiler.frontend.state.context import active_tracer

# For one `__init__`. A class with more live instances than this is data, and following each would slow the program.
MAX_INSTANCES = 64

# By the `id` of the instance, in the order that its class's and its bases' `__init__`s began.
constructions: dict[int, list[Construction]] = {}
_counts = Counter[tuple[str, str]]()


class Construction:
    """One call of an `__init__`, whose body runs inside it. It keeps no instance alive."""

    is_followed = is_finished = False

    def __enter__(self) -> None:
        frame = sys._getframe(1)
        self.code = code = frame.f_code
        key = code.co_filename, code.co_qualname
        if _counts[key] >= MAX_INSTANCES or not code.co_argcount or active_tracer.get() is not None:
            return
        instance = frame.f_locals[code.co_varnames[0]]
        if not (type(instance).__weakrefoffset__ and hasattr(instance, "__dict__")):
            return
        identity = id(instance)

        def forget(_: object) -> None:
            _counts[key] -= 1
            constructions.pop(identity, None)

        _counts[key] += 1
        self.instance, self.globals, self.is_followed = weakref.ref(instance, forget), frame.f_globals, True
        others = constructions.get(identity, ())
        constructions[identity] = [*(each for each in others if each.code.co_qualname != code.co_qualname), self]
        self._arguments = _held(frame.f_locals)

    def __exit__(self, error: object, *_: object) -> None:
        if self.is_followed and error is None:
            variables = sys._getframe(1).f_locals
            self._variables, self.is_finished = _held(variables), True
            self.settled: dict[str, Hashable] = imprints(variables)
            self.settled |= imprints(vars(self.instance()), f"{self.code.co_varnames[0]}.")

    def arguments(self) -> dict[str, Any]:
        return _released(self._arguments)

    def cells(self) -> dict[str, CellType]:
        return {name: CellType(value) for name, value in _released(self._variables).items()}

    def keep(self, arguments: Mapping[str, Any], variables: Mapping[str, Any]) -> None:
        self._arguments, self._variables = _held(arguments), _held(variables)


def has_instances(kind: type) -> bool:
    return any(kind in type(made[0].instance()).__mro__ for made in list(constructions.values()))


class _Weak(weakref.ref[Any]):
    """Stands for an instance, which may well hold the one whose variable it is."""


def _held(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _Weak(value) if id(value) in constructions else value for name, value in variables.items()}


def _released(variables: Mapping[str, Any]) -> dict[str, Any]:
    alive = {name: value for name, value in variables.items() if not isinstance(value, _Weak) or value() is not None}
    return {name: value() if isinstance(value, _Weak) else value for name, value in alive.items()}
