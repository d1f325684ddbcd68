"""Guards that say that a value is still the same to a kernel: 1 is not 1.0 or True, 0.0 not -0.0, and NaN is NaN."""

from __future__ import annotations

import array
import collections
import operator
import weakref

import numpy as np

from glisk.transpiler.frontend.interpreter.holders import ATOMS
from glisk.transpiler.frontend.state.tape import Step, Tape
from glisk.transpiler.frontend.values.kinds import PythonValue
from glisk.transpiler.frontend.values.matrix import Matrix

# Up to this many items, an array is as cheap to compare as a number, and a list is compared item by item.
_SMALL = 64
_BUFFERS = (bytearray, array.array, memoryview)


def is_data(value: object) -> bool:
    """Whether it is a number or a small array, and so could be supplied at each launch."""
    if type(value) is np.ndarray or isinstance(value, Matrix):
        data = value.entries if isinstance(value, Matrix) else value
        return data.dtype.kind in "biuf" and (data is not value or data.size <= _SMALL)
    return type(value) in (int, float) or isinstance(value, np.integer | np.floating)


def is_compared_whole(value: object) -> bool:
    """Whether it is a container with nothing in it to follow, and too much or too little order to take apart."""
    if isinstance(value, list | tuple | collections.deque | dict):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return len(value) > _SMALL and all(map(_is_flat, parts))
    return isinstance(value, (set, *_BUFFERS)) or isinstance(value, np.ndarray) and not value.dtype.hasobject


def _is_flat(value: object) -> bool:
    return type(value) in ATOMS or type(value) is tuple and all(map(_is_flat, value))


def guard_kind(tape: Tape, step: Step, value: PythonValue) -> None:
    """It may be any other value that a kernel would give the same type."""
    tape.guard("type({0}) is {1}", step, tape.constant(type(value)))
    if isinstance(value, Matrix | np.ndarray):
        step = _entries(tape, step, value)
        data = value.entries if isinstance(value, Matrix) else value
        shape, dtype = tape.constant(data.shape, ("shape", data.shape)), tape.constant(data.dtype)
        form = "{0}.shape == {1} and ({0}.dtype is {2} or {0}.dtype == {2})"
        if data is not value and data.base is None:  # A matrix's own array keeps its shape and type.
            tape.guard("{0} is {3} or " + form, step, shape, dtype, tape.constant(data))
        else:
            tape.guard(form, step, shape, dtype)


def guard_value(tape: Tape, step: Step, value: PythonValue) -> None:
    if isinstance(value, Matrix | np.ndarray | np.void):  # The last is a view of a record.
        guard_kind(tape, step, value)
        data = np.asarray(value).tobytes()
        form = "{0}.entries.tobytes() == {1}" if isinstance(value, Matrix) else "{0}.tobytes() == {1}"
        tape.guard(form, step, tape.constant(data, ("bytes", data)))
    elif isinstance(value, _BUFFERS):
        tape.guard("bytes({0}) == {1}", step, tape.constant(bytes(value)))
    elif isinstance(value, list | collections.deque | dict | set):
        tape.guard("{1}({0}, {2})", step, tape.constant(_same_items), tape.constant(_items(value)))
    elif type(value) in (int, str) or type(value) is float and abs(value) > 0:
        kind = tape.constant(type(value))
        tape.guard("{0} is {1} or type({0}) is {2} and {0} == {1}", step, tape.constant(value, id(value)), kind)
    elif value is None or isinstance(value, bool | type):
        tape.guard("{0} is {1}", step, tape.constant(value))
    else:
        tape.guard("{0} is {1} or {2}({0}, {1})", step, tape.constant(value, id(value)), tape.constant(_same))


def guard_object(tape: Tape, step: Step, value: object) -> None:
    """It is the same object, or an equal one if it is of a kind that cannot change."""
    kind = type(value)
    if not kind.__weakrefoffset__ or kind.__eq__ is not object.__eq__ and kind.__hash__ is not None:
        tape.guard("{0} is {1} or {2}({0}, {1})", step, tape.constant(value), tape.constant(_same))
    else:
        tape.guard("{0} is {1}() and {0} is not None", step, tape.constant(weakref.ref(value), ("weak", id(value))))


def _entries(tape: Tape, step: Step, value: object) -> Step:
    return tape.step("{0}.entries", step, value=value.entries) if isinstance(value, Matrix) else step


def _items(container: PythonValue) -> tuple[object, ...]:
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


def _same_items(container: PythonValue, items: tuple[object, ...]) -> bool:
    now = _items(container)
    return len(now) == len(items) and (all(map(operator.is_, now, items)) or all(map(_same, now, items)))


def _same(new: PythonValue, old: PythonValue) -> bool:
    if new is old or type(new) is not type(old):
        return new is old
    if isinstance(old, tuple):
        return _same_items(new, old)
    return repr(new) == repr(old) if isinstance(old, float | complex | np.inexact) else bool(new == old)
