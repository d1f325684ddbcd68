"""What each operation means for Python numbers and NumPy arrays: in Python scope, and while compiling."""

import operator
from collections.abc import Callable

import numpy as np

from glisk.transpiler.frontend.values.kinds import Computed, HostArray, HostValue


def _round(x: HostValue) -> HostValue:
    whole = np.trunc(x)
    return whole + np.where(np.abs(x - whole) >= 0.5, np.sign(x), 0)


def _is_integer(*operands: HostValue) -> bool:
    return np.result_type(*operands).kind in "biu"


def _raw_div(a: Computed, b: Computed) -> Computed:
    return (a - np.fmod(a, b)) // b if _is_integer(a, b) else a / b


def _word(x: HostValue) -> HostArray:
    """The bits of an integer, which has 32 unless it needs more."""
    x = np.asarray(x)
    return np.where(x < 0, x.astype(np.uint32) if np.all(x >= -(2**31)) else x.astype(np.uint64), x.astype(np.uint64))


def _per_word(function: Callable[[int], int]) -> Callable[[HostValue], HostValue]:
    return lambda x: np.vectorize(lambda word: function(int(word)))(_word(x))


def _keeping_integers(function: Callable[[HostValue], HostValue]) -> Callable[[HostValue], HostValue]:
    return lambda x: x if _is_integer(x) else function(x)


OPERATIONS: dict[str, Callable[..., Computed]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "@": operator.matmul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "neg": operator.neg,
    "~": operator.invert,
    "abs": abs,
    "not": np.logical_not,
    "and": np.logical_and,
    "or": np.logical_or,
    "min": np.minimum,
    "max": np.maximum,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan2": np.arctan2,
    "floor": _keeping_integers(np.floor),
    "ceil": _keeping_integers(np.ceil),
    "round": _keeping_integers(_round),
    "isnan": np.isnan,
    "isinf": np.isinf,
    "raw_div": _raw_div,
    "raw_mod": np.fmod,
    "bit_shr": lambda x, count: (_word(x) >> np.asarray(count, np.uint64)).astype(np.int64),
    "popcnt": _per_word(int.bit_count),
    "clz": _per_word(lambda word: (32 if word < 2**32 else 64) - word.bit_length()),
    "fma": lambda a, b, c: a * b + c,
    "select": np.where,
    "sum": np.sum,
    "any": np.any,
    "all": np.all,
    "dot": lambda a, b: np.sum(a * b),
    "cross": np.cross,
    "outer": np.outer,
    "transpose": np.transpose,
}
