"""Adjoints on their way back through one block."""

from __future__ import annotations

from dataclasses import dataclass, field

from glisk.transpiler import ir
from glisk.transpiler.ir import Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.types import Numeric


@dataclass
class Sum:
    """What a value's uses have given it so far: to the whole, and to components by their numbers."""

    type: Numeric
    whole: Value | None = None
    parts: dict[int, Value] = field(default_factory=dict)
    # Whether one of those uses counts whenever the value is computed.
    is_sure: bool = False

    def add(self, b: Builder, share: Value, number: int | None = None) -> None:
        if number is None:
            self.whole = share if self.whole is None else b.op(ops.ADD, self.whole, share)
        else:
            self.parts[number] = b.op(ops.ADD, self.parts[number], share) if number in self.parts else share

    def total(self, b: Builder) -> Value:
        if self.whole is not None and not self.parts:
            return self.whole
        zero = ir.const(self.type.scalar, 0)
        parts = b.make(self.type.shape, [self.parts.get(number, zero) for number in range(self.type.size)])
        return parts if self.whole is None else b.op(ops.ADD, self.whole, parts)
