"""What stands for a Python value that differs from frame to frame, and the ways in which following one can end."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from glisk.runtime.export.script.steps import OPERATORS, Expression, evaluate
from glisk.runtime.stream import Line


class StandIn:
    """No code that Python runs may be given one."""


MISSING: Any = StandIn()


@dataclass(eq=False)
class Unknown(StandIn):
    """What the script cannot compute. That only matters if it reaches the device."""

    reason: str
    line: Line | None = None
    # Ways round it: to take an `if` as when nobody touches the window, or to follow these variables case by case.
    blame: object = None
    sources: frozenset[str] = frozenset()


@dataclass(eq=False)
class Cases(StandIn):
    """The option whose number the selector has."""

    selector: Expression
    options: Sequence[Any]


class Opaque(Exception):
    """The expression's value is unknown."""

    def __init__(self, cause: str | Unknown) -> None:
        self.unknown = Unknown(cause) if isinstance(cause, str) else cause


class Refusal(Exception):
    """The device's work depends on something unknown."""

    def __init__(self, unknown: Unknown, line: Line) -> None:
        self.unknown, self.line = unknown, line


class Fork(Exception):
    """The statement has to be followed once for each value of the selector."""

    def __init__(self, selector: Expression, count: int) -> None:
        self.selector, self.count = selector, count


class Failed(Exception):
    """This path ends in an error."""


class Ended(Exception):
    """This path ends the program. A host decides for itself when to stop, so the path is never taken."""


def _operator(name: str) -> Callable[..., Any]:
    return lambda self, *other: operate(name, self, *other) if all(map(is_number, other)) else NotImplemented


def _reflected(name: str) -> Callable[..., Any]:
    return lambda self, other: operate(name, other, self) if is_number(other) else NotImplemented


@dataclass(eq=False)
class Number(StandIn):
    """It has enough operators for NumPy to multiply and add arrays of them."""

    expression: Expression
    # Its type in Python.
    kind: type
    # Its value while nobody touches the window, if that is always the same.
    idle: float | None = None
    # If not 0, it is a whole number below this, and not negative.
    count: int = 0
    # The names of the program's variables that it is made from.
    sources: frozenset[str] = field(default_factory=frozenset)

    __add__, __radd__ = _operator("+"), _reflected("+")
    __sub__, __rsub__ = _operator("-"), _reflected("-")
    __mul__, __rmul__ = _operator("*"), _reflected("*")
    __truediv__, __neg__ = _operator("/"), _operator("neg")
    __array_ufunc__ = None

    def __bool__(self) -> bool:
        raise Opaque("it tests a changing number")


def is_number(value: object) -> bool:
    return isinstance(value, Number | int | float | np.integer | np.floating | np.bool_)


def kind_of(number: Any) -> type:
    return number.kind if isinstance(number, Number) else type(number)


def is_truth(number: Any) -> bool:
    return kind_of(number) in (bool, np.bool_)


def is_float(number: Any) -> bool:
    return issubclass(kind_of(number), float | np.floating)


def expression_of(number: Any) -> Expression:
    if isinstance(number, Number):
        return number.expression
    return float(number) if is_float(number) else int(number)


def idle_of(number: Any) -> float | None:
    return number.idle if isinstance(number, Number) else float(number)


# Where Python's meaning, which also gives the result's type, is not the host's.
# fmt: off
_IN_PYTHON: dict[str, Callable[..., Any]] = OPERATORS | {
    "&": operator.and_, "|": operator.or_, "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift,
    "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "round": round,
}
# fmt: on


def operate(name: str, *operands: Any) -> Any:
    """One of the host's operators, on numbers."""
    if not all(map(is_number, operands)):
        raise Opaque(f"it applies `{name}` to a changing number and to something that is no number")
    if not any(isinstance(each, Number) for each in operands):
        return _IN_PYTHON[name](*operands)
    if name == "select" and not isinstance(operands[0], Number):
        return operands[1] if operands[0] else operands[2]
    if name in ("and", "or"):
        for fixed, other in (operands, operands[::-1]):
            if not isinstance(fixed, Number):
                return truth(other) if bool(fixed) == (name == "and") else bool(fixed)
    if name in ("min", "max", "select"):
        kind = widest(operands[-2:])
    else:
        kind = type(_IN_PYTHON[name](*(x.kind(1) if isinstance(x, Number) else x for x in operands)))
    result = _applied(name, operands, kind)
    if name == "%" and issubclass(kind, int | np.integer) and not isinstance(operands[1], Number):
        result.count = max(int(operands[1]), 0)
    if kind is np.float32 and name not in ("f32", "neg", "abs"):
        return _applied("f32", [result], kind)
    may_outgrow = name in ("*", "**", "<<") and issubclass(kind, int | np.integer)
    result = _applied("exact", [result], kind) if may_outgrow else result
    return _wrapped(result) if may_outgrow or name in ("+", "-", "neg") else result


def _wrapped(number: Number) -> Number:
    """NumPy's narrow integers overflow."""
    if not issubclass(number.kind, np.integer) or (limits := np.iinfo(number.kind)).bits == 64:
        return number
    rest = _applied("%", [_applied("-", [number, limits.min], int), 2**limits.bits], int)
    return _applied("+", [rest, limits.min], number.kind)


def _applied(name: str, operands: Sequence[Any], kind: type) -> Number:
    idles = list(map(idle_of, operands))
    idle = None if None in idles or name == "exact" else evaluate((name, *idles), {})
    sources = frozenset[str]().union(*(x.sources for x in operands if isinstance(x, Number)))
    return Number((name, *map(expression_of, operands)), kind, idle, 2 * (kind in (bool, np.bool_)), sources)


def widest(numbers: Sequence[Any]) -> type:
    kinds = set(map(kind_of, numbers))
    if len(kinds) == 1:
        return kinds.pop()
    return float if any(map(is_float, numbers)) else bool if all(map(is_truth, numbers)) else int


def truth(number: Any) -> Any:
    return number if is_truth(number) else operate("!=", number, 0)


def converted(number: Any, kind: type) -> Any:
    """What `kind(number)` gives."""
    if not isinstance(number, Number):
        return kind(number)
    if kind in (bool, np.bool_):
        number = truth(number)
    elif kind is np.float32 and number.kind is not kind:
        number = operate("f32", number)
    elif issubclass(kind, int | np.integer) and is_float(number):
        number = operate("trunc", number)
    elif kind is np.float16:
        raise Opaque("it rounds a changing number to 16 bits")
    return Number(number.expression, kind, number.idle, number.count, number.sources)


def same(first: Any, second: Any) -> bool:
    """Whether a script cannot tell them apart."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, Number):
        return first.expression == second.expression and first.kind is second.kind
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if is_number(first):
        return repr(first) == repr(second)
    return isinstance(first, str | bytes | range) and first == second
