"""What a stretch of a program compiles to. It is plain data, and holds none of the user's arrays or objects.

Numbers have Python's meaning. The *kind* of one is its Python type.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from glisk.runtime.program.routines import Routine, Statement
from glisk.runtime.stream import Line
from glisk.transpiler.ir.types import Scalar
from glisk.transpiler.position import Position

KINDS = (bool, int, float, np.bool_, np.float64)


@dataclass(frozen=True)
class Literal:
    value: Any
    kind: type


@dataclass(frozen=True)
class Input:
    """One of the values that are taken from Python as the stretch is entered."""

    number: int
    kind: type


@dataclass(frozen=True)
class Register:
    number: int
    kind: type


@dataclass(frozen=True)
class Apply:
    function: Callable[..., Any]
    operands: tuple[Expression, ...]
    kind: type


Expression = Literal | Input | Register | Apply


def fitted(value: Any, scalar: Scalar) -> Any:
    """A number on its way to a parameter of this type. The launch checks it, but the device has to do so here."""
    return value


@dataclass(frozen=True)
class Leave:
    """Hand over to Python. A step that fails does the same, by its `exit`, and Python then meets the error itself."""

    exit: int


@dataclass(frozen=True)
class Assign:
    """All at once."""

    targets: tuple[Register, ...]
    values: tuple[Expression, ...]
    exit: int


@dataclass(frozen=True)
class Launch:
    # The input that is the kernel, bound to its other arguments.
    call: int
    scalars: tuple[Register, ...]
    results: tuple[Register, ...]
    exit: int


@dataclass(frozen=True)
class Branch:
    condition: Expression
    then: Sequence[Step]
    otherwise: Sequence[Step]
    exit: int


@dataclass(frozen=True)
class Loop:
    """It comes last, and repeats until a step leaves. Swapped arrays make its body several trips long."""

    body: Sequence[Step]
    # It leaves by this now and then, after a whole body, so that it sees what other threads do to Python's values.
    exit: int


Step = Leave | Assign | Launch | Branch | Loop

# A value to put back: any object may be an input. A list stands for a tuple.
Saved = Literal | Input | Register | list["Saved"]


class Resumption(NamedTuple):
    """Where one call goes on: the function that was entered, or a helper."""

    routine: Routine
    function: Saved
    # In the innermost, the next to run. In the others, the call that is under way.
    statement: Statement | None
    variables: dict[str, Saved]


class Exit(NamedTuple):
    calls: Sequence[Resumption]
    # How to set an attribute or an item, of what, which, and to what.
    stores: Sequence[tuple[Callable[..., None], Saved, object, Saved]]

    @property
    def line(self) -> Line:
        routine, _, statement, _ = self.calls[-1]
        return Line(*routine.position((statement or routine.start).node)[:2])


@dataclass(frozen=True)
class Compiled:
    name: str
    position: Position
    steps: Sequence[Step]
    registers: Sequence[Register]
    # The first is at the start, where nothing has been done.
    exits: Sequence[Exit]

    @cached_property
    def launches(self) -> list[Launch]:
        return [step for step in walk(self.steps) if isinstance(step, Launch)]


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Branch):
            yield from walk([*step.then, *step.otherwise])
        elif isinstance(step, Loop):
            yield from walk(step.body)


def parts(expression: Expression) -> Iterator[Expression]:
    yield expression
    for operand in expression.operands if isinstance(expression, Apply) else ():
        yield from parts(operand)


def expressions(steps: Sequence[Step]) -> Iterator[Expression]:
    for step in walk(steps):
        wholes = step.values if isinstance(step, Assign) else [step.condition] if isinstance(step, Branch) else []
        for whole in wholes:
            yield from parts(whole)
