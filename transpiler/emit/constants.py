"""Declares the program's named constants in each function that uses them, where no built-in name can clash."""

from __future__ import annotations

from collections.abc import Mapping

from glisk.transpiler import ir
from glisk.transpiler.emit import spellings
from glisk.transpiler.emit.dialect import Dialect
from glisk.transpiler.emit.namer import Namer, comment
from glisk.transpiler.emit.syntax import Expr, prefix
from glisk.transpiler.ir.types import is_native

Names = Mapping[ir.Const, ir.ConstantName]


class NamedConstants:
    def __init__(self, dialect: Dialect, namer: Namer, names: Names) -> None:
        self._dialect, self._namer, self._names = dialect, namer, names
        self._identifiers: dict[ir.Const, str] = {}
        self._used: dict[ir.Const, None] = {}

    def find(self, value: ir.Const) -> Expr | None:
        if not self._names or not is_native(value.type):
            return None
        own = self._names.get(value)
        if value.type.scalar.is_float and (own is None or own.formula):
            opposite = ir.const(value.type, -value.data)
            if opposite in self._names and not (own and self._names[opposite].formula):
                return prefix("-", self._use(opposite))
        return own and self._use(value)

    def _use(self, value: ir.Const) -> Expr:
        if value not in self._identifiers:
            self._identifiers[value] = self._namer.fresh(self._names[value].name, "constant_", outermost=True)
        self._used[value] = None
        return Expr(self._identifiers[value])

    def declarations(self) -> list[str]:
        """Of those that have been used since it was last asked."""
        dialect, used, self._used = self._dialect, self._used, {}
        lines = []
        for value in used:
            literal, formula = spellings.constant(dialect, value), self._names[value].formula
            declaration = dialect.statements.literal(dialect.type(value.type), self._identifiers[value], literal)
            lines.append(f"{declaration};  // {comment(formula)}" if formula else f"{declaration};")
        return lines
