"""How the report of a NaN spells the operation that made it, and the iteration."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from glisk.transpiler import ir
from glisk.transpiler.ir import Value, ops
from glisk.transpiler.ir.types import Numeric
from glisk.transpiler.lower.complaints import Wording

_OPERATORS = {
    ops.ADD: "+", ops.SUB: "-", ops.MUL: "*", ops.DIV: "/", ops.FLOOR_DIV: "//", ops.MOD: "%", ops.POW: "**",
    ops.MATMUL: "@",
}  # fmt: skip
_NAMES = {ops.TRUNC_MOD: "raw_mod", ops.OUTER: "outer_product"}


def spec(type: Numeric) -> str:
    """Enough digits to tell 1 from the next float, which is often all that is wrong with an argument of `acos`."""
    return {16: ".4", 32: ".8", 64: ".17"}[type.scalar.bits] if type.scalar.is_float else ""


def operation(op: ops.OpDef, args: Sequence[Value]) -> Wording:
    return _joined(f" {_OPERATORS[op]} ", args) if op in _OPERATORS else call(_NAMES.get(op, op.name), args)


def call(name: str, args: Sequence[Value]) -> Wording:
    return [f"{name}(", *_joined(", ", args), ")"]


def iteration(loops: Sequence[ir.Repeat], values: Mapping[Value, Value], kernel: str) -> Wording:
    """`loops` are those around the operation, outermost first, and `values` has what their values have become."""
    wording: list[str | Value] = []
    for loop in loops:
        variables = _variables(loop)
        names = list(dict.fromkeys(_name(each, loop) for each in variables))
        # An inner loop that the user did not write is left out.
        if names and (isinstance(loop, ir.Parallel) or all(_is_written(name, loop) for name in names)):
            shown = _joined(", ", [values.get(each, each) for each in variables])
            target = names[0] if len(names) == 1 else f"({', '.join(names)})"
            wording += [", " if wording else ", in iteration ", f"{target} = "]
            wording += shown if len(variables) == 1 else ["(", *shown, ")"]
    return [*wording, f" of `{kernel}`" if wording else f", in `{kernel}`"]


def _variables(loop: ir.Repeat) -> Sequence[Value]:
    """A loop with a step counts its trips, and begins by working its variable out."""
    indices = loop.indices if isinstance(loop, ir.Parallel) else (loop.index,) if isinstance(loop, ir.For) else ()
    if len(indices) == 1 and (name := indices[0].name or "").endswith("_trip"):
        named = (node for node in loop.body if isinstance(node, ir.Op) and f"{node.name}_trip" == name)
        return [next(named, indices[0])]
    return indices


def _name(variable: Value, loop: ir.Repeat) -> str:
    """The indices of a `grouped` loop are its variable's name and an axis."""
    name = variable.name or "_"
    whole = re.sub(r"_\d+$", "", name)
    return whole if isinstance(loop, ir.Parallel) and not _is_written(name, loop) else name


def _is_written(name: str, loop: ir.Repeat) -> bool:
    return loop.position is not None and name in re.findall(r"\w+", loop.position.text.partition(" in ")[0])


def _joined(separator: str, values: Iterable[Value]) -> list[str | Value]:
    parts: list[str | Value] = [part for value in values for part in (separator, value)]
    return parts[1:]
