"""Arrays in Metal."""

from __future__ import annotations

from glisk.transpiler.emit.dialect import Dialect
from glisk.transpiler.emit.memory import ADVICE, NATIVE_ATOMICS, Memory
from glisk.transpiler.emit.namer import Namer
from glisk.transpiler.emit.syntax import Expr, assignment, call, infix
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import i32, tensor, u1, u32
from glisk.transpiler.lower.bindings import Declared

_METAL_NARROW = {"u1": "bool", "i8": "char", "u8": "uchar", "i16": "short", "u16": "ushort", "f16": "half"}


class MetalMemory(Memory):
    """Holds every scalar as its own type, and casts the pointer for an atomic."""

    def __init__(self, storage: Declared, dialect: Dialect, namer: Namer) -> None:
        super().__init__(storage, dialect, namer)
        self.space = "threadgroup" if self.shared else "device"
        # Shared scalars each get a word, so that an atomic never reaches past the array.
        self.narrow = self.scalar.bits < 32 and not self.shared
        self.words = self.scalar.bits < 32 and self.shared and bool(storage.atomics)
        if self.scalar.bits == 64 and storage.atomics:
            raise dialect.refusal(f"64-bit atomics, which updating `{storage.root.name}` ({self.scalar}) needs", ADVICE)

    @property
    def slot_type(self) -> str:
        if self.narrow or self.words:
            return "uint" if self.words else _METAL_NARROW[self.scalar.name]
        lanes = self.storage.lanes
        return self.dialect.type(tensor(self.scalar, (lanes,) if lanes > 1 else ()))

    @property
    def pointer(self) -> str:
        return f"{'' if self.storage.written else 'const '}{self.space} {self.slot_type}*"

    def handle(self) -> tuple[list[str], list[str]]:
        return [f"{self.pointer} {self.name}"], [self.name]

    def read(self, address: Expr) -> Expr:
        slot = self.slot(address)
        if self.words:
            return self._decode(slot)
        return call(self.dialect.type(self.scalar), slot) if self.narrow and self.scalar is not u1 else slot

    def write(self, address: Expr, value: Expr) -> str:
        if self.words:
            value = self._encode(value)
        elif self.narrow and self.scalar is not u1:
            value = call(self.slot_type, value)
        return assignment(self.slot(address).text, value)

    def update(self, op: ops.OpDef, address: Expr, value: Expr) -> Expr:
        if self.scalar in (i32, u32) and op in NATIVE_ATOMICS:
            cell = f"({self.space} atomic_{self.slot_type}*)&{self.slot(address)}"
            return call(f"atomic_fetch_{op.name}_explicit", cell, value, "memory_order_relaxed")
        key = op, self.scalar, self.space
        name = f"atomic_{op.name}_{self.scalar}"
        if key not in self.dialect.helpers:
            packing = 32 // max(self.scalar.bits, 8) if self.narrow else 1
            self.dialect.helpers[key] = self.dialect.render(
                "compare_and_swap",
                self.scalar,
                name=name,
                operand=self.dialect.type(self._operand(op)),
                space=self.space,
                slot_type=self.slot_type,
                packing=packing,
                old=self._decode(infix(Expr("seen"), ">>", Expr("shift")) if self.narrow else Expr("seen")),
                new=self._encode(self._combined(op)),
            )
        return call(name, self.name, address, value)
