"""What a checkpoint makes of each kind of Python value."""

from __future__ import annotations

import datetime
import functools
import inspect
import io
import logging
import random
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.runtime import ranks
from glisk.runtime.arrays.fields import Field, StructField
from glisk.runtime.arrays.numeric import NumericArray
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.structs import Struct

# Values that are stored as text: the type, and the ways there and back.
TEXTS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "complex": (complex, repr, complex),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "path": (Path, str, Path),
    "fraction": (Fraction, str, Fraction),
    "decimal": (Decimal, str, Decimal),
    "datetime": (datetime.datetime, str, datetime.datetime.fromisoformat),
    "range": (range, lambda r: f"{r.start} {r.stop} {r.step}", lambda text: range(*map(int, text.split()))),
}
_CHANGEABLE: dict[str, Any] = {
    "array": NumericArray,
    "matrix": Matrix,
    "struct": Struct | StructField,
    "numpy": np.ndarray,
    "random": random.Random | np.random.Generator | np.random.RandomState,
    "list": list,
    "deque": deque,
    "set": set,
    "dict": dict,
}
_CODE = (type, ModuleType, functools.partial, np.ufunc, np.dtype)
_RESOURCES = (io.IOBase, logging.Logger, threading.Thread, threading.Event, Executor)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))


@dataclass(frozen=True)
class Attribute:
    """The key of a container's own attribute, which no item's key can equal."""

    name: str


def kind_of(value: object) -> str | None:
    """For a value that can change in place. "unsaved" is code, or what belongs to the process: a window, a file."""
    for kind, types in _CHANGEABLE.items():
        if isinstance(value, types):
            return None if isinstance(value, np.ma.MaskedArray | random.SystemRandom) else kind
    if isinstance(value, Field):  # it holds data, so it must not pass for a resource
        return None
    if has_own_form(type(value)):
        return "object"
    is_ours = any(map(_is_ours, type(value).__mro__))
    if is_ours or isinstance(value, _CODE + _RESOURCES + _LOCKS) or inspect.isroutine(value):
        return "unsaved"
    # Any other `__new__` may keep state out of sight, or share one object among equal values.
    is_plain_class = type(value).__new__ is object.__new__ and (
        hasattr(value, "__dict__") or hasattr(value, "__slots__")
    )
    return "object" if is_plain_class or isinstance(value, SimpleNamespace) else None


def has_own_form(kind: type | None) -> bool:
    """Whether a class of ours says what to store: it has `_for_checkpoint`, `_for_loading` and `_from_checkpoint`."""
    return hasattr(kind, "_for_checkpoint")


def _is_ours(kind: type) -> bool:
    package, _, rest = kind.__module__.partition(".")
    return package == "glisk" and not rest.startswith(("algorithms", "demos"))


def attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, StructField):
        return value.field_dict
    if isinstance(value, Struct):
        return value._entries
    if has_own_form(type(value)):
        return dict(value._for_checkpoint())
    found = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__[:-1] if not isinstance(value, SimpleNamespace) else ():
        slots = (name for name, member in vars(kind).items() if isinstance(member, MemberDescriptorType))
        found |= {name: getattr(value, name) for name in slots if hasattr(value, name)}
        for name, member in vars(kind).items():
            if isinstance(member, NumericArray | StructField) and inspect.getattr_static(value, name) is member:
                found[name] = member
    left_out = unsaved(value)
    if isinstance(value, dict):  # some show their items as attributes too
        left_out |= {name for name, part in found.items() if dict.get(value, name, left_out) is part}
    return {name: part for name, part in found.items() if name not in left_out}


def unsaved(value: object) -> set[str]:
    names = inspect.getattr_static(value, "_unsaved", ())
    return {"_unsaved", *([names] if isinstance(names, str) else names)}


def set_attribute(value: object, name: str, part: object) -> None:
    """Past any property or `__setattr__`, as `attributes` reads it."""
    slot = inspect.getattr_static(type(value), name, None)
    if isinstance(slot, MemberDescriptorType):
        slot.__set__(value, part)
    elif name in vars(value) or slot is not part or not isinstance(part, NumericArray | StructField):
        vars(value)[name] = part  # but an array of the class's stays the class's


def array_type(array: Any) -> dict[str, Any]:
    """What must match between an array and its entry. Fields and ndarrays, and their layouts, need not."""
    if not isinstance(array, NumericArray):
        data = np.asarray(array)
        return {"dtype": str(data.dtype), "shape": [*data.shape]}
    if array._is_virtual:
        field: Any = array
        sizes = {"shape": [*field.shape], "element": [*field.element_shape], "offset": [*field.offset]}
        return {"dtype": str(field.dtype), **sizes, "form": field._form()}
    split = ranks.split_of(array)
    shape = split.shape if split else array._contents.shape
    offset = [0] * len(shape) if split else array._contents.type.starts
    found = {"dtype": str(array.dtype), "shape": [*shape], "element": [*array.element_shape], "offset": [*offset]}
    return found | {"form": f"{texture.format} texture"} if (texture := array._contents.texture) else found


def parts(value: Any, name: str) -> Iterator[tuple[Any, Any, str]]:
    """The key, value and name of each thing that a value holds."""
    if isinstance(value, dict):
        yield from ((key, part, f"{name}[{key!r}]") for key, part in value.items())
    elif isinstance(value, list | tuple | deque):
        yield from ((k, part, f"{name}[{k}]") for k, part in enumerate(value))
    elif kind_of(value) in ("object", "struct"):
        yield from ((key, part, f"{name}.{key}") for key, part in attributes(value).items())
    if isinstance(value, dict | list | deque | set) and type(value) not in (dict, list, deque, set):
        yield from ((Attribute(key), part, f"{name}.{key}") for key, part in attributes(value).items())


def window_of(array: NDArray[Any]) -> list[int] | None:
    """Where a view lies in the array that owns its memory: its first byte, and its strides."""
    if not isinstance(array.base, np.ndarray):
        return None
    return [array.ctypes.data - array.base.ctypes.data, *array.strides]


def random_state(generator: Any) -> Any:
    """In JSON's types."""
    if isinstance(generator, random.Random):
        version, words, gauss = generator.getstate()
        return [version, list(words), gauss]
    is_modern = isinstance(generator, np.random.Generator)
    return _listed(generator.bit_generator.state if is_modern else generator.get_state(legacy=False))


def set_random_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def _listed(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _listed(part) for key, part in state.items()}
    return state.tolist() if isinstance(state, np.ndarray | np.generic) else state


def nodes(value: Any) -> Iterator[dict[str, Any]]:
    """A value or entry of a manifest, and all that is written inside it."""
    if isinstance(value, dict):
        yield value
        for part in (*value.get("items", ()), *value.get("keys", ()), *value.get("attributes", {}).values()):
            yield from nodes(part)
