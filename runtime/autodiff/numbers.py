"""Kernels' results that have derivatives, followed through Python's arithmetic into later calls."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, Protocol

import numpy as np

from glisk.transpiler.errors import KernelRuntimeTypeError

Parents = Sequence[tuple["Followed", float]]


class Follower(Protocol):
    is_open: bool

    def derive(self, value: float, parents: Parents) -> Followed:
        """A number computed from others, with its partial derivative by each."""


def _binary(op: Callable[[Any, Any], Any], *slopes: Callable[[float, float], float]) -> tuple[Any, Any]:
    def apply(left: Any, right: Any) -> Any:
        if not all(isinstance(each, Real) for each in (left, right)):
            return NotImplemented
        x, y = plain(left), plain(right)
        value = op(x, y)
        parents = [(each, slope(x, y)) for each, slope in zip((left, right), slopes, strict=True) if is_followed(each)]
        return parents[0][0].follower.derive(value, parents) if parents else value

    return apply, lambda right, left: apply(left, right)


def _unary(op: Callable[[float], float], slope: Callable[[float], float]) -> Any:
    return lambda x: x.follower.derive(op(x.value), [(x, slope(x.value))]) if is_followed(x) else op(x.value)


def _flat(op: Any) -> Any:
    return lambda *operands: op(*map(plain, operands))


def _power_slope(x: float, y: float) -> float:
    return 0.0 if y == 0 else math.inf if x == 0 and y < 1 else float(y * x ** (y - 1))


# The operators behind NumPy's functions, which its own scalars call.
_UFUNCS = {
    np.add: "__add__",
    np.subtract: "__sub__",
    np.multiply: "__mul__",
    np.true_divide: "__truediv__",
    np.remainder: "__mod__",
    np.power: "__pow__",
    np.negative: "__neg__",
    np.absolute: "__abs__",
} | {each: each.__name__ for each in (np.sqrt, np.exp, np.log, np.tanh, np.sin, np.cos)}


@Real.register
class Followed:
    """Not a `float`, since a function written in C would take the value of one and lose its derivative in silence."""

    __slots__ = ("value", "follower", "derivative")

    def __init__(self, value: float, follower: Follower, derivative: float = 0.0) -> None:
        self.value, self.follower = value, follower
        # Its adjoint, or its tangent.
        self.derivative = derivative

    def item(self) -> float:
        """Its value, as a constant."""
        return self.value

    def __float__(self) -> float:
        if self.follower.is_open:
            raise _lost()
        return self.value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(float(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        is_open = self.follower.is_open
        if is_open and ufunc in _UFUNCS and not options and all(isinstance(each, Real) for each in operands):
            return getattr(Followed, _UFUNCS[ufunc])(*operands)
        result = getattr(ufunc, method)(*map(plain, operands), **options)
        if is_open and np.asarray(result).dtype.kind not in "biu":
            raise _lost()
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)

    def __copy__(self, _memo: object = None) -> Followed:
        return self

    __deepcopy__ = __copy__

    __add__, __radd__ = _binary(operator.add, lambda x, y: 1, lambda x, y: 1)
    __sub__, __rsub__ = _binary(operator.sub, lambda x, y: 1, lambda x, y: -1)
    __mul__, __rmul__ = _binary(operator.mul, lambda x, y: y, lambda x, y: x)
    __truediv__, __rtruediv__ = _binary(operator.truediv, lambda x, y: 1 / y, lambda x, y: -x / y / y)
    __mod__, __rmod__ = _binary(operator.mod, lambda x, y: 1, lambda x, y: -(x // y))
    __pow__, __rpow__ = _binary(operator.pow, _power_slope, lambda x, y: x**y * math.log(x) if x else 0)
    __neg__, __pos__ = _unary(operator.neg, lambda x: -1), _unary(operator.pos, lambda x: 1)
    __abs__ = _unary(abs, lambda x: (x > 0) - (x < 0))
    sqrt, exp = _unary(math.sqrt, lambda x: _power_slope(x, 0.5)), _unary(math.exp, math.exp)
    log, tanh = _unary(math.log, lambda x: 1 / x), _unary(math.tanh, lambda x: 1 - math.tanh(x) ** 2)
    sin, cos = _unary(math.sin, math.cos), _unary(math.cos, lambda x: -math.sin(x))
    __lt__, __le__, __gt__, __ge__ = map(_flat, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __hash__, __bool__, __int__ = map(_flat, (operator.eq, hash, bool, int))
    __floordiv__, __round__, __floor__, __ceil__ = map(_flat, (operator.floordiv, round, math.floor, math.ceil))
    __rfloordiv__, __trunc__ = _flat(lambda right, left: left // right), _flat(math.trunc)
    __format__, __repr__ = _flat(format), _flat(repr)


def _lost() -> KernelRuntimeTypeError:
    return KernelRuntimeTypeError(
        "this would lose the derivative of a kernel's result\n"
        "Use operators or NumPy's `sqrt`, `exp` and `log`, and pass it to a kernel to store it. "
        "To take the value as a constant, use `.item()`."
    )


def plain(value: Any) -> Any:
    return value.value if isinstance(value, Followed) else value


def is_followed(value: object) -> bool:
    return isinstance(value, Followed) and value.follower.is_open
