"""Which slabs of an array a task touches, where the host can tell from a launch's scalars: `x[t + 1, i]` has one."""

from __future__ import annotations

from collections.abc import Iterable

from glisk.transpiler import ir
from glisk.transpiler.ir import Value, ops

# For each axis along which every index is known: those indices, from zero, as Python over the scalars `s`.
Slabs = dict[int, tuple[str, ...]]

_FORMS = {
    ops.ADD: "({} + {})",
    ops.SUB: "({} - {})",
    ops.MUL: "({} * {})",
    ops.NEG: "(-{})",
    ops.AND: "({} & {})",
    ops.XOR: "({} ^ {})",
    ops.SHR: "({} >> ({} & 63))",
    ops.MOD: "({} % ({} or 1))",
    ops.FLOOR_DIV: "({} // ({} or 1))",
    ops.MIN: "min({}, {})",
    ops.MAX: "max({}, {})",
    ops.CAST: "{}",
    ops.SATURATE: "{}",
}
_DEPTH = 8


def formula(value: Value, depth: int = _DEPTH) -> str | None:
    """Python that gives an integer from the scalars, if it depends on nothing else."""
    if value.type.shape or value.type.scalar.kind != "i" or value.type.scalar.bits < 32:
        return None
    if isinstance(value, ir.Const):
        return str(value.value)
    if isinstance(value, ir.Param):
        return None if value.slot is None else f"s[{value.slot}]"
    if not (depth and isinstance(value, ir.Op) and value.op in _FORMS):
        return None
    parts = [formula(arg, depth - 1) for arg in value.args]
    return None if None in parts else _FORMS[value.op].format(*parts)


def slabs_of(accesses: Iterable[ir.Access]) -> dict[ir.Array, Slabs]:
    places: dict[ir.Array, dict[tuple[Value, ...], None]] = {}
    for node in accesses:
        if isinstance(node.place.root, ir.Array):
            places.setdefault(node.place.root, {})[node.place.indices] = None
    found: dict[ir.Array, Slabs] = {array: {} for array in places}
    for array, indices in places.items():
        for axis, (start, extent) in enumerate(zip(array.starts, array.extents, strict=True)):
            known = dict.fromkeys(formula(each[axis]) for each in indices)
            if None not in known:
                found[array][axis] = tuple(f"({each} - {start}) % ({formula(extent)} or 1)" for each in known)
    return found


def threads_of(body: ir.Block) -> str | None:
    """Python that gives a task's number of threads."""
    if not isinstance(loop := body[-1], ir.Parallel):
        return "1"
    bounds = [(formula(start), formula(stop)) for start, stop in zip(loop.starts, loop.stops, strict=True)]
    if any(None in each for each in bounds):
        return None
    return " * ".join(["1", *(f"max({stop} - {start}, 0)" for start, stop in bounds)])
