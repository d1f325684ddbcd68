"""Whether a statement reads anything that a reload has changed. Names are followed to the objects that they mean."""

from __future__ import annotations

from collections.abc import Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from glisk.runtime.reload import syntax
from glisk.runtime.reload.attempt import ABSENT, Attempt
from glisk.runtime.reload.constructions import has_instances
from glisk.runtime.reload.scopes import CallScope, Scope, class_of
from glisk.transpiler.frontend.function import Function, Kind

_MAX_ITEMS = 256


class Reach:
    """With `through_calls`, it also counts what the program's own functions read, and edits to them."""

    def __init__(self, attempt: Attempt, through_calls: bool = True) -> None:
        self._attempt, self._through_calls = attempt, through_calls
        self._seen: set[tuple[int, int]] = set()

    def reaches(self, scope: Scope, names: Iterable[str]) -> bool:
        attempt = self._attempt
        return bool(attempt.changed or attempt.altered) and any(self._reaches(scope, name) for name in names)

    def _reaches(self, scope: Scope, name: str) -> bool:
        attempt, links = self._attempt, scope.follow(name)
        if any(part in attempt.changed.get(id(holder), ()) for holder, part, _ in links):
            return True
        values = [value for _, _, value in links if value is not ABSENT]
        # An attribute of an array, such as its shape, is not among those marked.
        if any(id(value) in attempt.altered and not callable(value) for value in values):
            return True
        return bool(values) and self._has_changed(values[-1], values[-2] if len(values) > 1 else None)

    def _has_changed(self, value: Any, owner: Any = None) -> bool:
        attempt = self._attempt
        if isinstance(value, list | tuple | dict):
            items = zip(range(_MAX_ITEMS), value.values() if isinstance(value, dict) else value, strict=False)
            return any(id(item) in attempt.altered or id(item) in attempt.changed for _, item in items)
        if isinstance(value, ModuleType) or not self._through_calls:
            return False
        if isinstance(value, MethodType):
            value, owner = value.__func__, value.__self__
        elif isinstance(value, type) and id(value) not in attempt.changed and not has_instances(value):
            # Live instances see to themselves, but one that is gone may have left its arrays behind.
            value, owner = getattr(value, "__init__", None), value
        if (function := host_function(value)) is None:
            return id(class_of(value) or value) in attempt.changed
        source = attempt.sources.get(id(function.__globals__))
        if source is None or (id(function), id(owner)) in self._seen:
            return False
        self._seen.add((id(function), id(owner)))
        if id(value) in attempt.altered or id(function) in attempt.altered:
            return True
        node = source.new.definition(function.__code__)
        return node is not None and self.reaches(CallScope.of(source, function, owner), syntax.reads(node))


def host_function(value: Any) -> FunctionType | None:
    """The plain function that calling the value, or getting the property, runs."""
    if isinstance(value, Function):
        return value.definition.function if value.kind is Kind.PYFUNC else None
    inner = value.fget if isinstance(value, property) else None
    if isinstance(value, staticmethod | classmethod):
        inner = value.__func__
    elif callable(value) and not isinstance(value, type):
        inner = getattr(value, "__dict__", {}).get("__wrapped__")
    return host_function(inner) if inner else value if isinstance(value, FunctionType) else None
