"""Python's changeable objects, all seen as a dictionary of what they hold."""

from __future__ import annotations

import argparse
import array
import collections
import contextlib
import functools
import pickle
import queue
import random
import sys
from collections.abc import Iterator, Mapping
from types import CellType, MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np

from glisk.transpiler.frontend.function import live_functions
from glisk.transpiler.frontend.values.arrays import Indexable
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import PythonValue
from glisk.transpiler.frontend.values.matrix import Matrix, is_runtime
from glisk.transpiler.frontend.values.structs import Struct
from glisk.transpiler.frontend.values.varying import Varying, VaryingArray

Contents = dict[Any, object]

SEQUENCES = (list, collections.deque, bytearray, array.array)
CONTAINERS = (*SEQUENCES, dict, set)
LIBRARY_RECORDS = (SimpleNamespace, argparse.Namespace, collections.UserList, collections.UserDict, queue.Queue)
# Those that can neither change nor lead to anything that can.
ATOMS = frozenset({int, float, bool, complex, str, bytes, range, slice, type(None), np.float32, np.float64, np.int64})
ATOMS |= {Varying, VaryingArray}


@functools.cache
def is_users(module: object) -> bool:
    """Whether a module is part of the program, and not a library, whose caches are its own affair."""
    package = str(module).partition(".")[0]
    if package == "glisk" or package in sys.stdlib_module_names:
        return f"{module}.".startswith("glisk.demos.")
    if "-packages" not in (getattr(sys.modules.get(package), "__file__", None) or ""):
        return True
    return any(f"{function.__module__}.".startswith(f"{package}.") for function in live_functions)


def is_users_class(kind: type) -> bool:
    """Whether the program wrote its body, as it did that of a dataclass's structs."""
    if issubclass(kind, Struct) and kind._type is not None:
        return bool(kind._type.methods)
    return is_users(kind.__module__)


def has_methods(value: object) -> bool:
    """Whether an operator, a subscript or an attribute of it may run the user's code."""
    return is_users_class(type(value))


def declaration(owner: object, name: str) -> object:
    """What the object's class has under this name, or None."""
    for base in type(owner).__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def is_record(value: object) -> bool:
    """Whether it is an object whose attributes are the program's data."""
    is_ours = isinstance(value, LIBRARY_RECORDS) or is_users(type(value).__module__)
    return is_ours and not isinstance(value, Indexable)


def is_random_generator(value: object) -> bool:
    if isinstance(value, random.Random):
        return not isinstance(value, random.SystemRandom)
    return str(type(value).__module__).startswith("numpy.random") and hasattr(value, "normal")


def has_runtime_values(value: object) -> bool:
    if isinstance(value, Struct | dict):
        return any(map(has_runtime_values, (value._entries if isinstance(value, Struct) else value).values()))
    return any(map(has_runtime_values, value)) if isinstance(value, list | tuple) else is_runtime(value)


def contents(holder: PythonValue) -> Contents:
    if isinstance(holder, SEQUENCES):
        return dict(enumerate(holder))
    if isinstance(holder, dict):
        return dict(holder)
    if isinstance(holder, set):
        return dict.fromkeys(holder, True)
    if isinstance(holder, np.ndarray):
        return {None: holder.copy()}
    if isinstance(holder, Matrix):
        return {None: holder.entries.copy()} if holder._link is None else {}
    if isinstance(holder, Struct):
        return dict(holder._entries)
    if isinstance(holder, CellType):
        with contextlib.suppress(ValueError):  # An empty cell.
            return {None: holder.cell_contents}
        return {}
    if is_random_generator(holder):
        return {None: pickle.dumps(holder)}
    return {**getattr(holder, "__dict__", {}), **dict(_slots(holder))}


def _slots(holder: object) -> Iterator[tuple[str, object]]:
    for base in type(holder).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # Not set yet.
                    yield name, slot.__get__(holder)


def put(holder: PythonValue, key: PythonValue, value: PythonValue) -> None:
    """Replace one thing that it holds, without running any of the user's code."""
    if isinstance(holder, CONTAINERS):
        base: PythonValue = next(base for base in CONTAINERS if isinstance(holder, base))
        base.__setitem__(holder, key, value)
    elif isinstance(holder, np.ndarray):
        holder[...] = value
    elif isinstance(holder, Matrix):
        vars(holder)["entries"] = value
    elif isinstance(holder, Struct):
        holder._entries[key] = value
    elif isinstance(holder, CellType):
        holder.cell_contents = value
    elif isinstance(holder, type):
        type.__setattr__(holder, key, value)
    elif isinstance(key, str) and key in dict(_slots(holder)) or not hasattr(holder, "__dict__"):
        object.__setattr__(holder, key, value)
    else:
        holder.__dict__[key] = value


def restore(holder: PythonValue, before: Mapping[Any, PythonValue]) -> None:
    if isinstance(holder, CONTAINERS):
        while holder:  # Not all have `clear`.
            holder.popitem() if isinstance(holder, dict) else holder.pop()
        if isinstance(holder, set):
            holder.update(before)
        elif isinstance(holder, dict):
            for key, value in before.items():
                holder[key] = value
        else:
            holder.extend(before.values())
    elif not is_random_generator(holder):
        for key in contents(holder).keys() - before.keys():
            remove = type.__delattr__ if isinstance(holder, type) else object.__delattr__
            remove(holder, "cell_contents" if isinstance(holder, CellType) else key)
        for key in changed_keys(before, contents(holder)):
            put(holder, key, before[key])


def changed_keys(before: Mapping[Any, object], after: Mapping[Any, object]) -> list[Any]:
    """Those that were added, removed or given another value; or else moved."""
    changed = [key for key, old in before.items() if key not in after or not _same(old, after[key])]
    changed += [key for key in after if key not in before]
    return changed or [key for key, other in zip(before, after, strict=True) if key is not other and key != other]


def _same(old: PythonValue, new: PythonValue) -> bool:
    if old is new or type(old) is not type(new) or isinstance(old, Expr):
        return old is new
    if isinstance(old, np.ndarray | Matrix):
        first, second = np.asarray(old), np.asarray(new)
        return (first.shape, first.dtype, first.tobytes()) == (second.shape, second.dtype, second.tobytes())
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(_same, old, new))
    return type(old) in ATOMS and bool(old == new)
