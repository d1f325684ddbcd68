"""Arrays in a language that cannot cast a pointer, as GLSL and WGSL cannot."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any, ClassVar

from glisk.transpiler.emit.dialect import Dialect
from glisk.transpiler.emit.memory import ADVICE, NATIVE_ATOMICS, Memory
from glisk.transpiler.emit.namer import Namer
from glisk.transpiler.emit.syntax import SUM, Expr, assignment, call, infix
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import Numeric, Scalar, f32, f64, i32, tensor, u32, u64
from glisk.transpiler.lower.bindings import Declared

_BITWISE = (ops.AND, ops.OR, ops.XOR)


class WordMemory(Memory):
    """Holds scalars as their own type where it can, and otherwise as the bits of integer words."""

    # The integer whose atomics serve u64 and f64.
    wide_word: ClassVar[Scalar]

    def __init__(self, storage: Declared, dialect: Dialect, namer: Namer) -> None:
        super().__init__(storage, dialect, namer)
        scalar, capabilities = self.scalar, dialect.capabilities
        self.word: Scalar | None = None
        if storage.offset is not None or (scalar.bits < 32 and (storage.atomics or not self.shared)):
            self.word = u32
        elif scalar is f32 and storage.atomics - ({ops.ADD} if self._adds_floats else set()):
            self.word = u32
        elif scalar in (f64, u64) and scalar is not self.wide_word and storage.atomics:
            self.word = self.wide_word
        if scalar.bits == 64 and storage.atomics:
            if not capabilities.int64_atomics or self.word is u32:
                raise dialect.refusal(f"64-bit atomics, which updating `{storage.root.name}` ({scalar}) needs", ADVICE)
            dialect.require("shader_atomic_int64")
        # Scalars to a word.
        self.packing = 1 if self.shared or scalar.bits >= 32 else 32 // max(scalar.bits, 8)

    @abstractmethod
    def _native(self, function: str, slot: Expr, value: Expr) -> Expr:
        """A call of a built-in atomic function."""

    def _get(self, slot: Expr) -> Expr:
        return slot

    def _set(self, slot: Expr, value: Expr) -> str:
        return assignment(slot.text, value)

    @property
    def _adds_floats(self) -> bool:
        return self.dialect.capabilities.float_atomics

    @property
    def _held(self) -> Numeric:
        lanes = self.storage.lanes
        return self.word or tensor(self.scalar, (lanes,) if lanes > 1 else ())

    @property
    def slot_type(self) -> str:
        return self.dialect.type(self._held)

    def slot(self, number: Expr) -> Expr:
        if self.pool is None:
            return super().slot(number)
        return Expr(f"{self.pool[0]}[{self.pool[1]} + {number.tight(SUM)}]")

    def read(self, address: Expr) -> Expr:
        if self.word is None:
            return self._get(self.slot(address))
        if self.packing > 1:
            word = infix(self._get(self._packed_word()), ">>", self._packed_shift())
            return self._function("read", [address], "accessor", lines=[f"return {self._decode(word)};"])
        if self._is_split:
            halves = call(self.dialect.type(tensor(u32, (2,))), *map(self._get, self._halves()))
            joined = self.dialect.joined(halves, self.scalar)
            return self._function("read", [address], "accessor", lines=[f"return {joined};"])
        return self._decode(self._get(self.slot(address)))

    def write(self, address: Expr, value: Expr) -> str:
        if self.packing > 1:
            return f"{self._exchange('write', address, value, Expr('value'))};"
        if self._is_split:
            halved = self.dialect.halved(Expr("value"), self.scalar)
            stores = list(map(self._set, self._halves(), (Expr("halves.x"), Expr("halves.y"))))
            return f"{self._function('write', [address, value], 'write_halves', stores=stores, halved=halved)};"
        return self._set(self.slot(address), value if self.word is None else self._encode(value))

    def update(self, op: ops.OpDef, address: Expr, value: Expr) -> Expr:
        function = f"atomic{op.name.title()}"
        if self.word is None and op in NATIVE_ATOMICS:
            if self.scalar is f32:
                self.dialect.require("shader_atomic_float")
            return self._native(function, self.slot(address), value)
        if self.scalar.is_integer and self.scalar.bits >= 32 and op in (ops.ADD, *_BITWISE):
            return self._decode(self._native(function, self.slot(address), self._encode(value)))
        suffix = "_scalar" if self.element.shape else ""
        return self._exchange(f"atomic_{op.name}{suffix}", address, value, self._combined(op), op)

    @property
    def _is_split(self) -> bool:
        return self.word is u32 and self.scalar.bits == 64

    def _halves(self) -> list[Expr]:
        low = infix(Expr("at"), "*", Expr("2"))
        return [self.slot(low), self.slot(infix(low, "+", Expr("1")))]

    def _packed_word(self) -> Expr:
        return self.slot(infix(Expr("at"), ">>", Expr(str(self.packing // 2))))

    def _packed_shift(self) -> Expr:
        place = infix(Expr("at"), "&", Expr(str(self.packing - 1)))
        return self.dialect.shift_count(infix(place, "*", Expr(str(32 // self.packing))))

    def _encode(self, value: Expr) -> Expr:
        if self.scalar.bits == 64 or self.word is None:
            return self.dialect.bit_cast(value, self.scalar, self.word or self.scalar)
        return super()._encode(value)

    def _decode(self, word: Expr) -> Expr:
        if self.scalar.bits == 64 or self.word is None:
            return self.dialect.bit_cast(word, self.word or self.scalar, self.scalar)
        return super()._decode(word)

    def _exchange(self, verb: str, address: Expr, value: Expr, new: Expr, op: ops.OpDef | None = None) -> Expr:
        """Call a compare-and-swap loop that replaces `old` by `new`."""
        packed = self.packing > 1
        return self._function(
            verb,
            [address, value],
            "compare_and_swap",
            operand=self.dialect.type(self._operand(op)),
            word_type=self.slot_type,
            word=self._packed_word() if packed else self.slot(Expr("at")),
            shift=self._packed_shift() if packed else None,
            mask=f"{(1 << 32 // self.packing) - 1:#x}u",
            old=None
            if verb == "write"
            else self._decode(infix(Expr("seen"), ">>", Expr("shift")) if packed else Expr("seen")),
            new=self._encode(new),
        )

    def _function(self, verb: str, args: list[Expr], template: str, **context: Any) -> Expr:
        if verb not in self._functions:
            result, at = self.dialect.type(self.scalar), self._parameter(i32, "at")
            self._define(verb, template, self.scalar, result=result, parameters=[at], **context)
        return call(self._functions[verb], *args)
