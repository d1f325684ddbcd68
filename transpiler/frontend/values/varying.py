"""Python's numbers and small arrays that change from call to call.

One passes for the value that it has now, even to `isinstance`. What Python computes from it is recorded, to be
computed again on the host at each call, and it becomes one of the launch's scalars where a literal would become a
constant. Whatever needs the number itself *pins* it: the code then only serves calls in which it is the same.
It is no subclass of `float`, which C code would read without a word.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator

import numpy as np

from glisk.transpiler.frontend.state.context import active_tracer, current
from glisk.transpiler.frontend.state.tape import Step, Tape
from glisk.transpiler.frontend.values.host import OPERATIONS
from glisk.transpiler.frontend.values.kinds import Computed, PythonValue
from glisk.transpiler.frontend.values.tensors import Operand

# What is the same for all its values.
_FIXED = frozenset({"shape", "ndim", "dtype", "size", "n", "m", "get_shape", "element_type", "__array_priority__"})


def varies(value: object) -> bool:
    """Whether it is a changing value, or a list or tuple with one in it."""
    return isinstance(value, Varying) or type(value) in (list, tuple) and any(map(varies, value))  # type: ignore[call-overload]


def pin(value: PythonValue) -> PythonValue:
    """The plain value, which the trace relies on from here on."""
    if type(value) in (list, tuple) and varies(value):
        return type(value)(map(pin, value))
    if not isinstance(value, Varying):
        return value
    if value._is_current:
        current().reads.pin(value._step, value._value)
    return value._value


def glimpse(value: object) -> object:
    """The value of the moment, to learn its type and shape from."""
    return value._value if isinstance(value, Varying) else value


def derived(function: Callable[..., object], *arguments: object, **keywords: object) -> Computed:
    """The result of a call that the host is to repeat at each launch; NotImplemented if it cannot."""
    tracer = active_tracer.get()
    return NotImplemented if tracer is None else tracer.reads.derive(function, arguments, keywords)


def _computed(function: Callable[..., object], *arguments: object) -> Computed:
    result = derived(function, *arguments)
    return function(*map(pin, arguments)) if result is NotImplemented else result


def _operate(name: str, *operands: PythonValue) -> Computed:
    if not all(
        isinstance(x, int | float | np.generic | np.ndarray | Operand) or _is_list(x, operands) for x in operands
    ):
        return NotImplemented
    if (result := derived(OPERATIONS[name], *operands)) is not NotImplemented:
        return result
    if any(isinstance(x, Operand) for x in operands) and active_tracer.get():
        return current().reads.apply_at_run_time(name, *operands)
    return OPERATIONS[name](*map(pin, operands))


def _is_list(operand: object, operands: tuple[object, ...]) -> bool:
    """Whether it is a list that stands for an array."""
    return isinstance(operand, list | tuple) and any(isinstance(x, VaryingArray) for x in operands)


def _operator(name: str) -> Callable[..., Computed]:
    return lambda self, *other: _operate(name, self, *other)


def _reflected(name: str) -> Callable[..., Computed]:
    return lambda self, other: _operate(name, other, self)


def _computing(function: Callable[..., object]) -> Callable[..., Computed]:
    return lambda self, *others: _computed(function, self, *others)


def _pinning(function: Callable[..., object]) -> Callable[..., Computed]:
    return lambda self, *others: function(pin(self), *others)


class Varying:
    __slots__ = ("_step", "_tape", "_value")

    def __init__(self, tape: Tape, step: Step, value: PythonValue) -> None:
        self._tape, self._step, self._value = tape, step, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._value)

    @property
    def _is_current(self) -> bool:
        """One that has been left in a cache is only a number to later traces."""
        tracer = active_tracer.get()
        return tracer is not None and tracer.reads.tape is self._tape

    __add__, __radd__ = _operator("+"), _reflected("+")
    __sub__, __rsub__ = _operator("-"), _reflected("-")
    __mul__, __rmul__ = _operator("*"), _reflected("*")
    __truediv__, __rtruediv__ = _operator("/"), _reflected("/")
    __floordiv__, __rfloordiv__ = _operator("//"), _reflected("//")
    __mod__, __rmod__ = _operator("%"), _reflected("%")
    __pow__, __rpow__ = _operator("**"), _reflected("**")
    __matmul__, __rmatmul__ = _operator("@"), _reflected("@")
    __and__, __rand__ = _operator("&"), _reflected("&")
    __or__, __ror__ = _operator("|"), _reflected("|")
    __xor__, __rxor__ = _operator("^"), _reflected("^")
    __lshift__, __rlshift__ = _operator("<<"), _reflected("<<")
    __rshift__, __rrshift__ = _operator(">>"), _reflected(">>")
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")
    __neg__, __invert__, __abs__ = _operator("neg"), _operator("~"), _operator("abs")

    __pos__, __round__, __divmod__ = _computing(operator.pos), _computing(round), _computing(divmod)
    __floor__, __ceil__, __trunc__ = _computing(math.floor), _computing(math.ceil), _computing(math.trunc)
    __bool__ = _computing(bool)
    __index__, __int__, __float__ = _pinning(operator.index), _pinning(int), _pinning(float)
    __hash__, __format__, __str__, __repr__ = _pinning(hash), _pinning(format), _pinning(str), _pinning(repr)

    def __array__(self, dtype: PythonValue = None, copy: bool | None = None) -> Computed:
        return np.array(pin(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object, **options: object) -> Computed:
        if any(isinstance(x, Operand) and hasattr(type(x), "__array_ufunc__") and not varies(x) for x in operands):
            return NotImplemented  # A run-time value takes it from here.
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return function(*map(pin, operands), **options) if options else _computed(function, *operands)

    def __getattr__(self, name: str) -> Computed:
        if name.startswith("__") and name not in _FIXED:
            raise AttributeError(name)
        found = getattr(self._value, name)
        if name in _FIXED:
            return found
        if name.startswith("_") or name == "entries":
            return getattr(pin(self), name)
        return self._method(name) if callable(found) else _computed(getattr, self, name)

    def _method(self, name: str) -> Callable[..., Computed]:
        def call(*arguments: object, **keywords: object) -> Computed:
            result = derived(getattr(self.__class__, name), self, *arguments, **keywords)
            return getattr(self._otherwise(), name)(*arguments, **keywords) if result is NotImplemented else result

        return call

    def _otherwise(self) -> Computed:
        """What stands for it where the host cannot do the work."""
        return current().reads.at_run_time(self) if isinstance(self, Operand) and self._is_current else pin(self)


class VaryingArray(Varying):
    """A vector, a matrix or a NumPy array."""

    __slots__ = ()
    _link = None

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Computed]:
        yield from _computed(list, self)

    def __getitem__(self, key: object) -> Computed:
        result = derived(operator.getitem, self, key)
        return self._otherwise()[key] if result is NotImplemented else result

    def _snapshot(self) -> VaryingArray:
        return self
