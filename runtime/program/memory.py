"""What a trace knows of Python's variables, attributes and items, and the guards that keep that true."""

from __future__ import annotations

import builtins
import inspect
import operator
from collections.abc import Hashable
from itertools import combinations
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

from glisk.runtime.arrays.numeric import NumericArray
from glisk.runtime.launch.kernel import Kernel
from glisk.runtime.program.routines import Frame, Routine, Statement
from glisk.runtime.program.sites import Access
from glisk.runtime.program.steps import Apply, Register
from glisk.transpiler.frontend.state.tape import Step, Tape

Known = Step
# A value is known once the stretch is entered, or is computed as it runs. A list stands for a tuple of values.
Value = Known | Register | Apply | list["Value"]

_ARRAY_FACTS = ("shape", "dtype", "n", "m", "fill", "copy_from")
_PLAIN_ACCESS = (object, SimpleNamespace)


class Untraceable(Exception):
    """Python has to run this statement."""


class Callee:
    """Something callable that only stands for its `__wrapped__` function."""

    __wrapped__: Any


class Scope(NamedTuple):
    """One call of a function, in a trace."""

    routine: Routine
    function: Known
    # The scope and the statement that called it; None if it is the function that was entered.
    caller: tuple[Scope, Statement] | None = None

    @property
    def depth(self) -> int:
        return self.caller[0].depth + 1 if self.caller else 0


class Local(NamedTuple):
    scope: Scope
    name: str


class Slot(NamedTuple):
    """An attribute or an item, where other code may look too. Globals are items, and cells have an attribute."""

    holder: Known
    key: Any
    is_item: bool

    @property
    def access(self) -> Access:
        return (operator.getitem, operator.setitem, self.key) if self.is_item else (getattr, setattr, self.key)


Place = Local | Slot


def _is_empty(cell: CellType) -> bool:
    return cell == CellType()


class Memory:
    def __init__(self, frame: Frame) -> None:
        self.tape = Tape()
        self._frame = self.tape.step("arguments", value=frame)
        self.entered = Scope(frame.routine, self.attribute_of(self._frame, "function"))
        # What the trace has assigned so far.
        self.places: dict[Place, Value] = {}
        self._slots: dict[Hashable, Slot] = {}
        self._written: set[Slot] = set()

    def constant(self, value: object) -> Known:
        return self.tape.constant(value)

    def attribute_of(self, holder: Known, name: str) -> Known:
        return self.tape.step("{0}.{1}", holder, self.tape.name(name), value=getattr(holder.value, name))

    def item_of(self, holder: Known, key: Any) -> Known:
        return self.tape.step("{0}[{1}]", holder, self.constant(key), value=holder.value[key])

    def call(self, function: Any, *operands: Known) -> Known:
        """A function that has no effects, to be called as the stretch is entered."""
        value = function(*(each.value for each in operands))
        if not any(each.form for each in operands) and type(value) in (bool, int, float, range):
            return self.tape.constant(value, repr(value))
        form = "{0}(" + "".join(f"{{{k + 1}}}, " for k in range(len(operands))) + ")"
        return self.tape.step(form, self.constant(function), *operands, value=value)

    def tuple_of(self, items: list[Known]) -> Known:
        form = "(" + "".join(f"{{{k}}}, " for k in range(len(items))) + ")"
        return self.tape.step(form, *items, value=tuple(each.value for each in items))

    def kind(self, value: Value) -> type:
        if not isinstance(value, Known):
            return tuple if isinstance(value, list) else value.kind
        if value.form:
            self.tape.guard("type({0}) is {1}", value, self.constant(type(value.value)))
        return type(value.value)

    def pinned(self, value: Value, test: str = "is") -> Any:
        """The value itself, which the trace is then only good for."""
        if not isinstance(value, Known):
            raise Untraceable
        if value.form:
            self.tape.guard(f"{{0}} {test} {{1}}", value, self.constant(value.value))
        return value.value

    def read(self, place: Place) -> Value:
        return self.places[place] if place in self.places else self.at_entry(place)

    def at_entry(self, place: Place) -> Known:
        if isinstance(place, Slot):
            holder, key = place.holder, place.key
        elif place.scope is self.entered:
            holder, key = self._own_cell(place.name), "cell_contents"
        else:
            raise Untraceable
        if isinstance(holder.value, CellType) and _is_empty(holder.value):
            self.pinned(self.call(_is_empty, holder))
            raise Untraceable
        return (self.item_of if isinstance(place, Slot) and place.is_item else self.attribute_of)(holder, key)

    def write(self, place: Place, value: Value) -> None:
        if isinstance(place, Slot):
            self.tape.guard("{0} is {0}", self.at_entry(place))  # it has to be there already
            self._written.add(place)
        self.places[place] = value

    def variable(self, scope: Scope, name: str) -> Place:
        code = scope.routine.code
        if scope is self.entered and name in scope.routine.shared:
            return self._slot(self._own_cell(name), "cell_contents", False)
        if name in code.co_freevars:
            cell = self.item_of(self.attribute_of(scope.function, "__closure__"), code.co_freevars.index(name))
            return self._slot(cell, "cell_contents", False)
        if name in scope.routine.variables:
            return Local(scope, name)
        return self._slot(self.attribute_of(scope.function, "__globals__"), name, True)

    def name(self, scope: Scope, name: str) -> Value:
        place = self.variable(scope, name)
        if isinstance(place, Slot) and place.is_item and name not in place.holder.value:
            self.tape.guard("{1} not in {0}", place.holder, self.constant(name))
            return self.constant(vars(builtins)[name])
        return self.read(place)

    def attribute(self, holder: Value, name: str) -> Value:
        kind = self.kind(holder)
        if isinstance(holder, Known) and issubclass(kind, NumericArray) and name in _ARRAY_FACTS:
            return self.attribute_of(holder, name)
        return self.read(self.attribute_slot(holder, name, writes=False))

    def attribute_slot(self, holder: Value, name: str, writes: bool) -> Slot:
        """Only where no code of the user's would run."""
        kind = self.kind(holder)
        if not isinstance(holder, Known):
            raise Untraceable
        if kind is ModuleType:
            return self._slot(self.attribute_of(holder, "__dict__"), name, True)
        hook = "__setattr__" if writes else "__getattribute__"
        is_plain = any(getattr(kind, hook) is getattr(each, hook) for each in _PLAIN_ACCESS)
        if not (is_plain or kind is type and not writes):
            raise Untraceable
        found, is_own = inspect.getattr_static(holder.value, name), name in getattr(holder.value, "__dict__", ())
        binds = FunctionType, BuiltinFunctionType, Kernel, Callee, staticmethod, MemberDescriptorType
        if hasattr(type(found), "__get__") and not isinstance(found, binds):
            raise Untraceable
        if writes and not (is_own or isinstance(found, MemberDescriptorType)):
            raise Untraceable
        return self._slot(holder, name, False)

    def item_slot(self, holder: Value, index: Value) -> Slot:
        kind = self.kind(holder)
        if not isinstance(holder, Known) or kind not in (list, dict) or self.kind(index) not in (int, str):
            raise Untraceable
        key = self.pinned(index, "==")
        if kind is list and key < 0:
            key = range(self.pinned(self.call(len, holder), "=="))[key]
        return self._slot(holder, key, True)

    def finish(self) -> None:
        """Places that were taken to be different have to stay so."""
        for first, second in combinations(self._slots.values(), 2):
            if first[1:] == second[1:] and not self._written.isdisjoint((first, second)):
                self.tape.guard("{0} is not {1}", first.holder, second.holder)

    def _slot(self, holder: Known, key: Any, is_item: bool) -> Slot:
        slot = self._slots.setdefault((id(holder.value), key, is_item), Slot(holder, key, is_item))
        if slot.holder is not holder:
            self.tape.guard("{0} is {1}", holder, slot.holder)
        return slot

    def _own_cell(self, name: str) -> Known:
        return self.item_of(self.attribute_of(self._frame, "cells"), self.entered.routine.variables[name])
