"""What a script is made of. docs/manifest.md gives the meaning of each operator and step."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from glisk.runtime import stream
from glisk.runtime.export.kernels import Exported
from glisk.runtime.stream import Line, Memory
from glisk.transpiler import ir
from glisk.transpiler.ir.types import Scalar


@dataclass(eq=False)
class Variable:
    label: str
    start: float = 0


# A tuple is an operator and its operands.
Expression: TypeAlias = int | float | Variable | tuple[Any, ...]


def _exact(x: float) -> float:
    if abs(x) > 2**53:
        raise OverflowError("an integer has grown past 2**53")
    return x


def _on_integers(function: Callable[[int, int], int]) -> Callable[[float, float], int]:
    return lambda a, b: function(int(a), int(b))


# fmt: off
OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "//": operator.floordiv,
    "%": operator.mod, "**": operator.pow, "neg": operator.neg, "abs": abs, "min": min, "max": max,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
    "not": operator.not_, "and": lambda a, b: bool(a and b), "or": lambda a, b: bool(a or b),
    "select": lambda test, a, b: a if test else b,
    "&": _on_integers(operator.and_), "|": _on_integers(operator.or_), "^": _on_integers(operator.xor),
    "<<": _on_integers(operator.lshift), ">>": _on_integers(operator.rshift),
    "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "round": np.rint,
    "sqrt": np.sqrt, "exp": np.exp, "log": np.log, "sin": np.sin, "cos": np.cos, "tan": np.tan, "tanh": np.tanh,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan, "atan2": np.arctan2, "f32": np.float32, "exact": _exact,
}
# fmt: on


def evaluate(expression: Expression, values: Mapping[Variable, float]) -> float:
    """As a host does. Call it with NumPy's warnings off."""
    if isinstance(expression, Variable):
        return values.get(expression, expression.start)
    if not isinstance(expression, tuple):
        return expression
    return float(OPERATORS[expression[0]](*(np.float64(evaluate(each, values)) for each in expression[1:])))


def variables_in(part: object) -> Iterator[Variable]:
    """Those of an expression, or of any nest of them."""
    if isinstance(part, Variable):
        yield part
    elif isinstance(part, tuple | list | dict):
        for each in part.values() if isinstance(part, dict) else part:
            yield from variables_in(each)


@dataclass(eq=False)
class Set:
    target: Variable
    value: Expression


@dataclass(eq=False)
class Launch:
    kernel: Exported
    # Both by slot.
    scalars: list[Expression]
    arrays: Sequence[Memory]
    line: Line
    # The values of `ir.SEEDS`, if they are to be Python's.
    seeds: Sequence[int] = ()


@dataclass(eq=False)
class Fetch:
    target: Variable
    # An array of the program's, or one that holds the last launch's result.
    source: Memory | ir.Array
    offset: Expression
    scalar: Scalar


@dataclass(eq=False)
class Store:
    target: Memory
    offset: Expression
    values: list[Expression]
    scalar: Scalar
    line: Line
    # If not 0, the one value is repeated over so many bytes.
    filled: int = 0


@dataclass(eq=False)
class If:
    condition: Expression
    then: list[Step]
    otherwise: list[Step]


@dataclass(eq=False)
class While:
    condition: Expression
    body: list[Step]


@dataclass(eq=False)
class Fail:
    line: Line
    message: str


@dataclass(eq=False)
class View:
    name: str
    # In the manifest's forms, with a `Memory` for an array's name.
    arguments: dict[str, Any]


Change: TypeAlias = stream.Write | stream.Fill | stream.Copy
Command: TypeAlias = Launch | Store | Change
Step: TypeAlias = Command | Set | Fetch | If | While | Fail | View


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, If):
            yield from walk([*step.then, *step.otherwise])
        elif isinstance(step, While):
            yield from walk(step.body)


def has_commands(steps: Sequence[Step]) -> bool:
    return any(isinstance(step, Command) for step in walk(steps))


@dataclass
class Function:
    line: Line
    arguments: list[Variable]
    results: list[Variable] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


@dataclass
class Script:
    frame: list[Step] = field(default_factory=list)
    functions: dict[str, Function] = field(default_factory=dict)
    # What fills the arrays that the script has made for itself.
    setup: list[Step] = field(default_factory=list)
    # The manifest's members of these names, by variable.
    parameters: dict[Variable, dict[str, Any]] = field(default_factory=dict)
    inputs: dict[Variable, dict[str, Any]] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)
    window: dict[str, Any] | None = None
    # For each variable of the program's that holds one array after another: its name, which it holds, and those.
    swaps: list[tuple[str, Variable, list[Memory]]] = field(default_factory=list)
    # The `Contents` of each array that is read, written or drawn.
    arrays: dict[Memory, Any] = field(default_factory=dict)
    # What the export leaves out, and why.
    omissions: dict[Line, str] = field(default_factory=dict)

    @property
    def blocks(self) -> list[list[Step]]:
        return [self.frame, *(each.steps for each in self.functions.values())]
