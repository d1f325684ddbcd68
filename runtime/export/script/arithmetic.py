"""What Python's, NumPy's and Glisk's functions compute, in the host's operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from glisk.runtime.export.script.heap import boxed
from glisk.runtime.export.script.values import Opaque, converted, is_truth, operate, truth

Function = Callable[..., Any]


def _each(function: Function) -> Function:
    """For arrays of objects too, as NumPy broadcasts them."""

    def apply(*operands: Any) -> Any:
        arrays = (x if isinstance(x, np.ndarray) else boxed([x], ()) for x in operands)
        return np.frompyfunc(function, len(operands), 1)(*arrays)

    return apply


def _op(name: str) -> Function:
    return partial(operate, name)


def _folded(name: str, values: Any, axis: int | None = None) -> Any:
    array = values if isinstance(values, np.ndarray) else boxed([values])
    return reduce(_each(_op(name)), array.flat if axis is None else np.moveaxis(array, axis, 0))


def _length(values: Any, axis: int | None = None) -> Any:
    return _each(_op("sqrt"))(_folded("+", values * values, axis))


def _invert(x: Any) -> Any:
    return operate("not", x) if is_truth(x) else -1 - x


def _sign(x: Any) -> Any:
    return operate("select", operate(">", x, 0), 1, operate("select", operate("<", x, 0), -1, x))


def _is_infinite(x: Any) -> Any:
    return operate("==", operate("abs", x), math.inf)


def _with_nan(name: str) -> Function:
    return lambda a, b: operate("select", operate("!=", b, b), b, operate(name, a, b))


def _round_away(x: Any) -> Any:
    whole = operate("trunc", x)
    return whole + operate("select", operate(">=", operate("abs", x - whole), 0.5), _sign(x), 0)


def _extreme(name: str) -> Function:
    return lambda *values: reduce(_op(name), values[0] if len(values) == 1 else values)


def _round(x: Any, digits: int | None = None) -> Any:
    if digits is not None:
        raise Opaque("it rounds a changing number to decimal places")
    return operate("round", x)


_SAME_NAMES = ("sqrt", "exp", "sin", "cos", "tan", "tanh", "asin", "acos", "atan", "atan2", "floor", "ceil", "trunc")

# On numbers, by name.
_SCALAR: dict[str, Function] = {
    name: _op(name)
    for name in (*"+ - * / // % ** & | ^ << >> < <= > >= == != neg abs not and or select".split(), *_SAME_NAMES)
} | {
    "~": _invert,
    "pos": lambda x: x,
    "min": _with_nan("min"),
    "max": _with_nan("max"),
    "log": lambda x, base=None: operate("log", x) if base is None else operate("log", x) / operate("log", base),
    "log2": lambda x: operate("log", x) / math.log(2),
    "log10": lambda x: operate("log", x) / math.log(10),
    "rsqrt": lambda x: operate("/", 1, operate("sqrt", x)),
    "sinh": lambda x: (operate("exp", x) - operate("exp", -x)) / 2,
    "cosh": lambda x: (operate("exp", x) + operate("exp", -x)) / 2,
    "radians": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "fmod": lambda a, b: _sign(a) * operate("%", operate("abs", a), operate("abs", b)),
    "hypot": lambda *parts: operate("sqrt", sum(x * x for x in parts)),
    "sign": _sign,
    "square": lambda x: x * x,
    "isnan": lambda x: operate("!=", x, x),
    "isinf": _is_infinite,
    "isfinite": lambda x: operate("<", operate("abs", x), math.inf),
    "clip": lambda x, low, high: operate("min", operate("max", x, low), high),
    "fma": lambda a, b, c: a * b + c,
    "round": _round_away,
    "rint": _op("round"),
}

# By the names that `matrix.apply` takes, and others. Operands are numbers, or arrays of objects.
NAMED: dict[str, Function] = {name: _each(function) for name, function in _SCALAR.items()} | {
    "@": np.matmul,
    "sum": partial(_folded, "+"),
    "any": lambda values: _folded("or", _each(truth)(values)),
    "all": lambda values: _folded("and", _each(truth)(values)),
    "dot": lambda a, b: _folded("+", a * b),
    "cross": lambda a, b: a[[1, 2, 0]] * b[[2, 0, 1]] - a[[2, 0, 1]] * b[[1, 2, 0]],
    "outer": lambda a, b: a[:, None] * b,
    "transpose": np.transpose,
}

# fmt: off
_NUMPY_NAMES = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "mod": "%", "power": "**",
    "negative": "neg", "absolute": "abs", "fabs": "abs", "minimum": "min", "maximum": "max", "where": "select",
    "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2", "deg2rad": "radians", "matmul": "@",
    "rad2deg": "degrees", "round": "rint", "logical_and": "and", "logical_or": "or", "logical_not": "not",
}
# fmt: on

# All but the first argument of these are plain Python.
_OF_ONE_ARRAY: dict[Any, Function] = {
    np.linalg.norm: lambda x, *, axis=None: _length(x, axis),
    np.sum: NAMED["sum"],
    np.prod: partial(_folded, "*"),
    np.min: partial(_folded, "min"),
    np.max: partial(_folded, "max"),
    np.mean: lambda x: NAMED["sum"](x) / x.size,
    np.any: NAMED["any"],
    np.all: NAMED["all"],
    **dict.fromkeys((np.array, np.asarray, np.ascontiguousarray, np.copy), lambda x, *_, **__: x),
    **{function: function for function in (np.reshape, np.ravel, np.transpose, np.squeeze, np.tile, np.repeat)},
    np.stack: lambda x, axis=0: np.moveaxis(x, 0, axis),
    np.concatenate: np.concatenate,
}
_OF_NUMBERS: dict[Any, Function] = {
    **{
        getattr(module, name): NAMED[name]
        for module in (math, np)
        for name in NAMED
        if hasattr(module, name) and getattr(module, name) not in _OF_ONE_ARRAY
    },
    **{getattr(np, name): NAMED[meaning] for name, meaning in _NUMPY_NAMES.items()},
    **{kind: _each(partial(converted, kind=kind)) for kind in (int, float, np.float32, np.float64, np.int32, np.int64)},
    np.dot: np.dot,
    math.fabs: NAMED["abs"],
    math.pow: NAMED["**"],
    abs: NAMED["abs"],
    pow: NAMED["**"],
    round: _round,
    min: _extreme("min"),
    max: _extreme("max"),
}


def meaning_of(function: Any) -> tuple[Function, int | None] | None:
    """What it computes from changing numbers; and how many arguments are made of those, if not all."""
    if function in _OF_ONE_ARRAY:
        return _OF_ONE_ARRAY[function], 1
    return (_OF_NUMBERS[function], None) if function in _OF_NUMBERS else None
