"""Loop sizes as arithmetic that the host can do before a launch."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping

from glisk.transpiler import ir
from glisk.transpiler.ir import Size, ops

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "min": min,
    "max": max,
}
_SPELLINGS = {ops.ADD: "+", ops.SUB: "-", ops.MUL: "*", ops.MIN: "min", ops.MAX: "max"}
_DEEPEST = 8


def formula(op: str, left: Size, right: Size) -> Size:
    if isinstance(left, int) and isinstance(right, int):
        return _ARITHMETIC[op](left, right)
    if (op, right) in (("+", 0), ("-", 0), ("*", 1), ("//", 1)):
        return left
    if op == "*" and 0 in (left, right):
        return 0
    return right if (op, left) == ("*", 1) else ir.Formula(op, left, right)


def evaluate(size: Size | None, scalars: Mapping[ir.Param, int]) -> int | None:
    """None unless all of its scalars are given."""
    if not isinstance(size, ir.Formula):
        return scalars.get(size) if isinstance(size, ir.Param) else size
    left, right = evaluate(size.left, scalars), evaluate(size.right, scalars)
    return None if left is None or right is None else _ARITHMETIC[size.op](left, right)


def divide_up(size: Size, divisor: int) -> Size:
    return formula("//", formula("+", size, divisor - 1), divisor)


def at_least(size: Size, least: int) -> Size:
    """1 if `size` reaches `least`, else 0."""
    return formula("min", formula("max", formula("//", size, least), 0), 1)


def most(size: Size) -> float:
    """An upper bound, whatever the launch."""
    if isinstance(size, ir.Formula) and size.op in ("min", "max"):
        return (min if size.op == "min" else max)(most(size.left), most(size.right))
    return size if isinstance(size, int) else math.inf


def host_size(value: ir.Value, depth: int = _DEEPEST) -> Size | None:
    """`value` in terms of the launch's scalars; None if it comes from memory or from other arithmetic."""
    scalar = value.type.scalar
    if scalar.is_float or value.type.shape or not depth:
        return None
    if isinstance(value, ir.Const):
        return int(value.value)
    if isinstance(value, ir.Param):
        return value
    # Python's integers do not wrap, as narrow and unsigned ones often do.
    if not isinstance(value, ir.Op) or not scalar.is_signed or scalar.bits < 32:
        return None
    parts = [host_size(arg, depth - 1) for arg in value.args]
    match value.op, parts:
        case ops.CAST, [only] if value.args[0].type.scalar.max <= scalar.max:
            return only
        case ops.FLOOR_DIV, [left, int(divisor)] if left is not None and divisor:
            return formula("//", left, divisor)
        case ops.SHR, [left, int(shift)] if left is not None and 0 <= shift < 32:
            return formula("//", left, 1 << shift)
        case op, [left, right] if op in _SPELLINGS and left is not None and right is not None:
            return formula(_SPELLINGS[op], left, right)
    return None


def iterations(loop: ir.Parallel) -> Size | None:
    """How many times the loop runs. Of a single axis, a negative number also means none."""
    total: Size = 1
    for start, stop in zip(map(host_size, loop.starts), map(host_size, loop.stops), strict=True):
        if start is None or stop is None:
            return None
        extent = formula("-", stop, start)
        total = formula("*", total, formula("max", extent, 0) if len(loop.indices) > 1 else extent)
    return total
