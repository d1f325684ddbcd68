"""Carrying state from a variable's old value into the one that its statement has just made.

An allocation's identity is the variable that the statement sets, and the way from there to the array: through items,
attributes and closures. An array that is made again under the same identity is the old array.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from types import FunctionType
from typing import Any

from glisk.runtime import frames
from glisk.runtime.reload import arrays
from glisk.runtime.reload.attempt import ABSENT, Attempt
from glisk.runtime.reload.constructions import constructions
from glisk.runtime.reload.guard import Unrepeatable
from glisk.runtime.reload.scopes import cells_of, contents
from glisk.transpiler.frontend.function import Function

_MAX_ITEMS = 4096

# Takes an old value, a new one and their name, and gives the one to use.
Carry = Callable[[Any, Any, str], Any]


class Carrier:
    def __init__(
        self, attempt: Attempt, existing: Container[object], set_up_like: Callable[[Any, Any, Carry], bool]
    ) -> None:
        """`set_up_like` gives an old instance the arguments of a new one, if it can."""
        self._attempt, self._existing, self._set_up_like = attempt, existing, set_up_like
        # By `id`, each new value that has been met, and the one to use for it.
        self._carried: dict[int, tuple[Any, Any]] = {}

    def carry(self, old: Any, new: Any, name: str) -> Any:
        """The value to use: `old`, brought up to date, or else `new`, holding the arrays of `old`."""
        if id(new) not in self._carried and old is not new and old is not ABSENT:
            self._carried[id(new)] = new, new  # first, in case it holds itself
            self._carried[id(new)] = new, self._carry(old, new, name)
        return self._carried.get(id(new), (new, new))[1]

    def _carry(self, old: Any, new: Any, name: str) -> Any:
        if arrays.can_become(old, new) or (arrays.storages(old) and isinstance(new, arrays.Array)):
            memory = arrays.storages(new)
            if not memory or any(storage in self._existing for storage in memory):
                return new  # not an allocation, but another name for an array
            if arrays.is_virtual(old) or arrays.is_virtual(new):
                raise Unrepeatable(f"makes `{name}` again, which is sparse or quantised")
            if not arrays.can_become(old, new):
                arrays.hand_over(old, new, name, self._attempt)
                return new
            arrays.become(old, new, name, self._attempt)
            return old
        if type(old) is not type(new):
            if self._is_programs(old) and self._is_programs(new) and _holds_arrays(old):
                raise Unrepeatable(f"`{name}` is now an instance of another class")  # a restart carries it by name
            return new
        if id(new) in constructions and self._set_up_like(old, new, self.carry):
            return old
        if isinstance(new, list | tuple) and len(new) <= _MAX_ITEMS:
            items = [self.carry(a, b, f"{name}[{k}]") for k, (a, b) in enumerate(zip(old, new, strict=False))]
            if any(item is not made for item, made in zip(items, new, strict=False)):
                return getattr(new, "_make", type(new))([*items, *new[len(items) :]])
        elif isinstance(new, dict) and len(new) <= _MAX_ITEMS:
            new.update({key: self.carry(old[key], new[key], f"{name}[{key!r}]") for key in new if key in old})
        elif isinstance(new, Function | FunctionType):
            before = cells_of(old)
            for variable, cell in cells_of(new).items():
                if variable in before and (value := contents(cell)) is not ABSENT:
                    cell.cell_contents = self.carry(contents(before[variable]), value, variable)
        elif self._is_programs(new):
            shared = [attribute for attribute in vars(new) if attribute in vars(old)]
            vars(new).update({each: self.carry(vars(old)[each], vars(new)[each], f"{name}.{each}") for each in shared})
        elif any(arrays.storages(part) for part in getattr(new, "__dict__", {}).values()):
            self._attempt.notes.append(f"`{name}` has been made again, with new arrays.")
        return new

    def _is_programs(self, value: Any) -> bool:
        """A library's objects are made afresh, arrays and all: there is no knowing what they take for granted."""
        modules = {source.module.__name__ for source in self._attempt.sources.values()} | {"types"}
        return type(value).__module__ in modules and hasattr(value, "__dict__")


def parts(value: Any) -> list[Any]:
    """The value, or the items of a container."""
    if isinstance(value, list | tuple | dict) and len(value) <= _MAX_ITEMS:
        return list(value.values() if isinstance(value, dict) else value)
    return [value]


def _holds_arrays(value: Any, depth: int = 3) -> bool:
    held = (part for each in getattr(value, "__dict__", {}).values() for part in parts(each))
    return depth > 0 and any(arrays.storages(part) or _holds_arrays(part, depth - 1) for part in held)


def holds_window(value: Any) -> bool:
    return any(part is window for window in frames.open_windows for part in parts(value))
