"""A manifest's expressions, printed in a language with C's operators."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from enum import IntEnum
from functools import reduce
from typing import Any, NamedTuple

from glisk.runtime.export.kernels import ExportError


class Level(IntEnum):
    """How tightly an operator binds."""

    LOGIC, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(6)


class Code(NamedTuple):
    text: str
    level: Level = Level.ATOM
    # Whether it is the language's true or false, rather than a double.
    is_truth: bool = False

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


_ARITHMETIC = {"+": Level.SUM, "-": Level.SUM, "*": Level.PRODUCT, "/": Level.PRODUCT}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_CHAINED = ("+", "*", "min", "max", "and", "or")


def constant(expression: Any) -> int | float | None:
    """Its value, if it is a plain number."""
    if isinstance(expression, int | float):
        return int(expression) if isinstance(expression, bool) else expression
    return float(expression) if expression in ("inf", "-inf", "nan") else None


def can_fail(expression: Any) -> bool:
    return isinstance(expression, list) and (expression[0] == "exact" or any(map(can_fail, expression[1:])))


class Infix(ABC):
    # For each operator that is a call, its text, with a `{}` for each operand.
    calls: Mapping[str, str]
    # For `and`, `or` and `not`.
    logic: Mapping[str, str]

    @abstractmethod
    def literal(self, value: float) -> str: ...

    @abstractmethod
    def variable(self, name: str) -> str: ...

    @abstractmethod
    def truth_as_number(self, truth: Code) -> Code: ...

    @abstractmethod
    def select(self, condition: Code, yes: Code, no: Code) -> Code: ...

    def number(self, expression: Any) -> Code:
        return self._as_number(self._code(expression))

    def truth(self, expression: Any) -> Code:
        return self._as_truth(self._code(expression))

    def _as_number(self, code: Code) -> Code:
        return self.truth_as_number(code) if code.is_truth else code

    def _as_truth(self, code: Code) -> Code:
        return code if code.is_truth else Code(f"{code.at(Level.SUM)} != 0.0", Level.COMPARISON, True)

    def _code(self, expression: Any) -> Code:
        if (value := constant(expression)) is not None:
            text = self.literal(float(value))
            return Code(text, Level.UNARY if text.startswith("-") else Level.ATOM)
        if isinstance(expression, str):
            return Code(self.variable(expression))
        operator, operands = expression[0], [self._code(operand) for operand in expression[1:]]
        if operator in _CHAINED and len(operands) > 2:
            return reduce(lambda left, right: self._apply(operator, [left, right]), operands)
        return self._apply(operator, operands)

    def _apply(self, operator: str, operands: Sequence[Code]) -> Code:
        numbers, truths = list(map(self._as_number, operands)), list(map(self._as_truth, operands))
        match operator, len(operands):
            case _, 2 if level := _ARITHMETIC.get(operator):
                return Code(f"{numbers[0].at(level)} {operator} {numbers[1].at(level + 1)}", level)
            case _, 2 if operator in _COMPARISONS:
                return Code(f"{numbers[0].at(Level.SUM)} {operator} {numbers[1].at(Level.SUM)}", Level.COMPARISON, True)
            case "and" | "or", 2:
                left, right = (truth.at(Level.COMPARISON) for truth in truths)
                return Code(f"{left} {self.logic[operator]} {right}", Level.LOGIC, True)
            case "not", 1:
                return Code(self.logic["not"] + truths[0].at(Level.ATOM), Level.COMPARISON, True)
            case "neg", 1:
                return Code("-" + numbers[0].at(Level.ATOM), Level.UNARY)
            case "select", 3:
                return self.select(truths[0], numbers[1], numbers[2])
            case _, count if operator in self.calls and self.calls[operator].count("{}") == count:
                return Code(self.calls[operator].format(*(number.text for number in numbers)))
        raise ExportError(f"this host has no operator `{operator}` of {len(operands)} operands")
