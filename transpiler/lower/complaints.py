"""What a failed check says, and how one report can speak for all the checks of a stencil."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelIndexError, OutOfBounds, OutOfBoundsWarning
from glisk.transpiler.ir import Const, Value, ops
from glisk.transpiler.ir.builder import Builder

# Text, and values to be shown between it.
Wording = Sequence[str | Value]


class Step(NamedTuple):
    """One index of a subscript, and whether it is in range, if that is in doubt."""

    value: Value
    inside: Value | None


Subscript = tuple[Step, ...]


class Subject(NamedTuple):
    """What is subscripted: an array, or the vector or matrix whose components have these extents."""

    name: str | None
    starts: tuple[int, ...]
    extents: tuple[Value, ...]
    is_array: bool

    def wording(self, indices: Sequence[Value]) -> Wording:
        if self.is_array:
            noun, owner = "index ", f"`{self.name}`, of"
        else:
            noun, owner = (
                "component ",
                f"`{self.name}`, whose components have" if self.name else "a vector or matrix of",
            )
        offset = f" and offset {self.starts}" * any(self.starts)
        return [noun, *_tuple(indices), f" is out of bounds for {owner} shape ", *_tuple(self.extents), offset]

    def refusal(self, subscript: Subscript, position: ir.Position | None) -> KernelIndexError:
        parts = self.wording([step.value for step in subscript])
        text = "".join(part if isinstance(part, str) else _shown(part) for part in parts)
        is_negative = any(isinstance(step.value, Const) and step.value.value < 0 for step in subscript)
        return KernelIndexError(text + "\nA negative index does not count from the end." * is_negative, position)


class Complaints:
    """Gathers the checks of straight-line code. Reporting each apart would cost a scatter a sixth of its speed."""

    def __init__(self, builder: Builder) -> None:
        self._b = builder
        self._waiting: dict[tuple[Subject, bool, object], tuple[ir.Position | None, dict[Subscript, None]]] = {}

    def add(self, subject: Subject, subscript: Subscript, raises: bool) -> None:
        position = self._b.position
        line = position and position[:2]
        self._waiting.setdefault((subject, raises, line), (position, {}))[1][subscript] = None

    def flush(self) -> None:
        """Call before anything that control might not get past, or that reports something itself."""
        waiting, self._waiting = self._waiting, {}
        raised: set[Subscript] = set()
        for (subject, raises, _), (position, subscripts) in waiting.items():
            if not raises:
                what = f"`{subject.name}`" if subject.name else "a vector or matrix"
                text = f"this reads outside {what}, which gives zero"
                self._b.emit(report([text], OutOfBoundsWarning, self._all_inside(list(subscripts)), position))
            elif fresh := [each for each in subscripts if each not in raised]:  # only the first error is heard
                raised.update(fresh)
                self._raise(subject, fresh, position)

    def _raise(self, subject: Subject, subscripts: list[Subscript], position: ir.Position | None) -> None:
        axes = [list(dict.fromkeys(steps)) for steps in zip(*subscripts, strict=True)]
        if math.prod(map(len, axes)) > len(subscripts):
            for each in subscripts:
                self._raise(subject, [each], position)
            return
        # Every combination occurs, so a bad index on each axis that has one is a subscript that the kernel used.
        indices = [self._first_outside(steps) for steps in axes]
        self._b.emit(report(subject.wording(indices), OutOfBounds, self._all_inside(subscripts), position))

    def _first_outside(self, steps: list[Step]) -> Value:
        chosen = steps[-1].value
        for step in reversed(steps[:-1]):
            if step.inside is not None:
                chosen = self._b.op(ops.SELECT, step.inside, chosen, step.value)
        return chosen

    def _all_inside(self, subscripts: list[Subscript]) -> Value:
        return self._b.all_of(dict.fromkeys(step.inside for each in subscripts for step in each if step.inside))


def report(wording: Wording, error: type[Exception], unless: Value, position: ir.Position | None) -> ir.Report:
    pieces = [_shown(part) if isinstance(part, Const) else part for part in wording]
    args = tuple(dict.fromkeys(part for part in pieces if not isinstance(part, str)))
    parts: list[str | tuple[int, str]] = []
    for piece in pieces:
        if isinstance(piece, str) and parts and isinstance(parts[-1], str):
            parts[-1] += piece
        else:
            parts.append(piece if isinstance(piece, str) else (args.index(piece), ""))
    return ir.Report(tuple(parts), args, error, unless, position=position)


def _tuple(values: Sequence[Value]) -> Wording:
    """The values as Python writes a tuple."""
    separated: list[str | Value] = [part for value in values for part in (", ", value)]
    return ["(", *separated[1:], ",)" if len(values) == 1 else ")"]


def _shown(value: Value) -> str:
    if isinstance(value, Const):
        return str(list(value.value) if value.type.shape else value.value)
    return value.name or "..."
