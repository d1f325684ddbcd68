"""A program's state as a graph: which objects hold values by name, and how to read and set those."""

from __future__ import annotations

import argparse
import ctypes
import enum
import numbers
import random
import sys
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from types import CellType, FrameType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from glisk.runtime import frames
from glisk.runtime.arrays.fields import StructField
from glisk.runtime.arrays.numeric import NumericArray
from glisk.runtime.reload.hooks import RunningLoop
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.structs import Struct

# A collection with more items than this is data: it is carried whole, and not searched for arrays and objects.
MANY = 1000

_VALUES = (
    *(type(None), numbers.Number, np.generic, str, bytes, range, tuple, frozenset, PurePath, enum.Enum),
    *(Matrix, Struct, random.Random, np.random.Generator, np.random.RandomState),
)
COLLECTIONS = (list, deque, set, dict)
# Glisk's own classes whose attributes are the program's state.
_OURS = frozenset({"Camera", "WidgetValue", "VideoManager"})


def is_value(thing: object) -> bool:
    """Whether a copy is as good as the thing itself. Other things have an identity, which a restart keeps."""
    return isinstance(thing, _VALUES)


def things_in(value: object, route: tuple[Hashable, ...]) -> Iterator[tuple[tuple[Hashable, ...], object]]:
    """The value if it has an identity, or else the things in it that have."""
    if not is_value(value):
        yield route, value
    elif isinstance(value, tuple) and len(value) <= MANY:
        for index, item in enumerate(value):
            yield from things_in(item, (*route, index))


def is_whole(thing: object) -> bool:
    """Whether it is a collection whose items have no names, and so are carried all together or not at all."""
    if isinstance(thing, dict):
        return len(thing) > MANY or not all(isinstance(key, str | int) for key in thing)
    return isinstance(thing, COLLECTIONS)


def refill(collection: Any, items: list[Any]) -> None:
    collection.clear()
    (collection.update if isinstance(collection, set | dict) else collection.extend)(items)


def items_of(collection: Any) -> list[Any]:
    return list(collection.items() if isinstance(collection, dict) else collection)


def variables(thing: object, modules: frozenset[str]) -> dict[Any, object]:
    """What it holds, by name or index. `modules` are the user's: other people's objects are not looked into."""
    match thing:
        case dict() if len(thing) <= MANY:
            return {key: value for key, value in thing.items() if is_value(key) and not isinstance(key, enum.Enum)}
        case list() | deque() if len(thing) <= MANY:
            return dict(enumerate(thing))
        case FrameType():
            return _without_specials(thing.f_locals)
        case RunningLoop():
            return _without_specials(_filled(thing.cells.items()))
        case StructField():
            return dict(thing._members)
        case NumericArray():
            return {name: twin for name in ("grad", "dual") if (twin := vars(thing).get(name)) is not None}
        case FunctionType() if thing.__module__ in modules:
            return _filled(zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True))
        case ModuleType():
            return _attributes(thing) if thing.__name__ in modules else {}
        case type():
            return _attributes(thing) if thing.__module__ in modules and not issubclass(thing, enum.Enum) else {}
    kind = type(thing)
    if any(thing is window for window in frames.open_windows):
        return {name: value for name, value in vars(thing).items() if name[0] != "_" and name != "event"}
    is_ours = any(base.__module__.startswith("glisk.") and base.__name__ in _OURS for base in kind.__mro__)
    is_users = kind.__module__ in modules or hasattr(kind, "_data_oriented")
    return _attributes(thing) if is_ours or is_users or kind in (SimpleNamespace, argparse.Namespace) else {}


def assign(thing: Any, name: Any, value: object) -> None:
    match thing:
        case dict():
            thing[name] = value
        case FrameType():
            if name in (*thing.f_code.co_varnames, *thing.f_code.co_cellvars, *thing.f_code.co_freevars):
                thing.f_locals[name] = value
                if sys.version_info < (3, 13):  # where `f_locals` is only a copy
                    ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(thing), ctypes.c_int(0))
        case RunningLoop():
            if name in thing.cells:
                thing.cells[name].cell_contents = value
        case FunctionType():
            if name in thing.__code__.co_freevars and thing.__closure__:
                thing.__closure__[thing.__code__.co_freevars.index(name)].cell_contents = value
        case type():
            setattr(thing, name, value)
        case StructField() | NumericArray():
            pass
        case _:
            with suppress(AttributeError):  # the name is now a property's
                object.__setattr__(thing, name, value)


def _attributes(thing: object) -> dict[str, object]:
    found = dict(getattr(thing, "__dict__", ()))
    for base in () if isinstance(thing, type | ModuleType) else type(thing).__mro__:
        for name, slot in vars(base).items():
            if isinstance(slot, MemberDescriptorType):
                with suppress(AttributeError):
                    found[name] = slot.__get__(thing)
    return _without_specials(found)


def _without_specials(found: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in found.items() if not (name.startswith("__") and name.endswith("__"))}


def _filled(cells: Iterable[tuple[str, CellType]]) -> dict[str, object]:
    found = {}
    for name, cell in cells:
        with suppress(ValueError):  # not yet assigned
            found[name] = cell.cell_contents
    return found
