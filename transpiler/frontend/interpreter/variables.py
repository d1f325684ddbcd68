"""Defining and assigning variables, whatever they hold: numbers, tensors, structs, or containers of them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from glisk.transpiler.errors import KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.interpreter.frame import Frame
from glisk.transpiler.frontend.state.context import active_tracer
from glisk.transpiler.frontend.values import expr, triplets
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import PythonValue
from glisk.transpiler.frontend.values.structs import ArgPack, Struct, is_place, snapshot
from glisk.transpiler.frontend.values.tensors import Operand

T = TypeVar("T")


def is_numeric(value: object) -> bool:
    """Whether a variable can hold it whole."""
    return isinstance(value, Operand | int | float | np.number | np.bool_) or (
        isinstance(value, np.ndarray) and value.ndim == 0
    )


def map_numbers(function: Callable[..., object], name: str, first: object, *others: PythonValue) -> object:
    """Apply `function(name, *parts)` to the matching numeric parts of values that are built alike."""
    values: tuple[PythonValue, ...] = (first, *others)
    if is_numeric(first) and all(is_numeric(x) or isinstance(x, list | tuple) for x in others):
        return function(name, *values)
    if isinstance(first, Struct) and all(isinstance(x, Struct) and x._names == first._names for x in others):
        typed = [x if x._type is None or isinstance(x, ArgPack) else x._type.cast(x) for x in values]
        return first._map(lambda key, _: map_numbers(function, f"{name}_{key}", *(x._get(key) for x in typed)))
    if isinstance(first, list | tuple) and all(isinstance(x, list | tuple) and len(x) == len(first) for x in others):
        parts = [map_numbers(function, f"{name}_{k}", *group) for k, group in enumerate(zip(*values, strict=True))]
        return _copy_of(first, getattr(type(first), "_make", type(first))(parts))
    if isinstance(first, dict) and all(isinstance(x, dict) and x.keys() == first.keys() for x in others):
        entries = copy.copy(first)  # Of the same class.
        dict.update(entries, {key: map_numbers(function, f"{name}_{key}", *(x[key] for x in values)) for key in first})
        return _copy_of(first, entries)
    for other in others:
        if other is not first and not (isinstance(first, str) and first == other):
            raise KernelTypeError(f"cannot choose at run time between {describe(first)} and {describe(other)}")
    return first


def _copy_of(original: object, duplicate: T) -> T:
    tracer = active_tracer.get()
    if tracer is not None and not isinstance(duplicate, tuple):
        tracer.objects.check(original, f"a {type(original).__name__} that is used here")
        tracer.own(duplicate)
    return duplicate


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, Struct | dict):
        return (value._entries if isinstance(value, Struct) else value).values()
    return value if isinstance(value, list | tuple) else ()


def numbers_in(value: object) -> list[object]:
    return [value] if is_numeric(value) else [number for part in _parts(value) for number in numbers_in(part)]


def _twinned(original: object, duplicate: T) -> T:
    """Note each list and dictionary of the copy that Python would have shared with the original."""
    tracer = active_tracer.get()
    if tracer is not None and duplicate is not original and isinstance(original, list | tuple | dict):
        if not isinstance(original, tuple):
            tracer.objects.note_copy(original, duplicate)
        for pair in zip(_parts(original), _parts(duplicate), strict=False):
            _twinned(*pair)
    return duplicate


def describe(value: object) -> str:
    if isinstance(value, Expr):
        return f"a value of type {value._type}"
    if isinstance(value, list | tuple):
        return f"{len(value)} values"
    return "None" if value is None else f"a {type(value).__name__}"


def new_variable(name: str, value: object) -> object:
    """A copy of `value` that can be assigned to. Fields, functions and other Python objects are only named."""
    return _twinned(value, map_numbers(expr.variable, name, value))


def settled(value: object) -> object:
    """`value` as it is now, with the lists and tuples that hold it."""
    if type(value) is list or type(value) is tuple:
        return _twinned(value, _copy_of(value, type(value)(map(settled, value))))
    return snapshot(value)


def pinned(value: object) -> object:
    """Like `settled`, but its variables can still be assigned through it."""
    if is_place(value) and isinstance(value, Struct):
        return value._map(lambda _, member: pinned(member))
    return value._pinned() if isinstance(value, Expr) else value


def by_reference(value: object) -> object:
    """Undo `pinned`: the variables in `value` are read at each use again."""
    if isinstance(value, Struct | list | tuple):
        for part in value._entries.values() if isinstance(value, Struct) else value:
            by_reference(part)
    return value._unpinned() if isinstance(value, Expr) else value


def store(target: object, value: object, what: str) -> None:
    """Assign to something that a kernel has already defined."""
    if isinstance(target, Expr | Struct) and not isinstance(target, ArgPack) and is_assignable(target):
        target._assign(value)
    elif isinstance(target, list | tuple) and target and all(map(is_assignable, target)):
        for part, new in zip(target, unpack(settled(value), len(target)), strict=True):
            store(part, new, what)
        _twinned(value, target)
    elif isinstance(target, triplets.Entry):
        target._assign(value)
    else:
        advice = "Copy it to a new variable first." if is_numeric(target) else "Use another name."
        raise KernelSyntaxError(f"cannot assign to {what}, which is not a variable or an array's element\n{advice}")


def is_assignable(value: object) -> bool:
    if isinstance(value, Struct):
        return all(map(is_assignable, value._entries.values()))
    if isinstance(value, list | tuple):
        return all(map(is_assignable, value))
    return isinstance(value, Expr) and value._is_place


def assign_name(frame: Frame, name: str, value: object) -> None:
    scope = frame.scope_of(name)
    if scope is None or name == "_":
        frame.define(name, new_variable(name, value))
    else:
        store(writable(frame, name), value, f"`{name}`")


def writable(frame: Frame, name: str) -> object:
    if name in frame.read_only and frame.scope_of(name) is frame.scopes[0]:
        raise KernelSyntaxError(f"kernel argument `{name}` cannot be assigned to\nCopy it to a new variable first.")
    return frame.look_up(name)


def unpack(value: object, count: int, starred: int | None = None) -> list[object]:
    """The parts of `value` for `count` targets, of which the one at `starred` takes what is left over."""
    if not isinstance(value, Iterable) or isinstance(value, Operand) and value.ndim != 1:
        raise KernelSyntaxError(f"cannot unpack {describe(value)}")
    parts = list(value)
    if starred is not None and len(parts) >= count - 1:
        stop = starred + len(parts) - count + 1
        parts[starred:stop] = [parts[starred:stop]]
    if len(parts) != count:
        raise KernelSyntaxError(f"cannot unpack {len(parts)} values into {count} targets")
    return parts
