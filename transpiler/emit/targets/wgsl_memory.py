"""Arrays in WGSL."""

from __future__ import annotations

from glisk.transpiler.emit.memory import Memory
from glisk.transpiler.emit.syntax import Expr, call
from glisk.transpiler.emit.targets.word_memory import WordMemory
from glisk.transpiler.ir.types import u64


def _needs_atomics(memory: Memory) -> bool:
    is_packed = memory.scalar.bits < 32 and not memory.shared
    return bool(memory.storage.atomics) or is_packed and memory.storage.stored


class WgslMemory(WordMemory):
    """If one access to a buffer is atomic, it is declared to hold atomics, and then every access must be."""

    wide_word = u64

    @property
    def _is_atomic(self) -> bool:
        return any(map(_needs_atomics, self.pooled_with))

    @property
    def _adds_floats(self) -> bool:
        # wgpu has that only in buffers.
        return super()._adds_floats and not self.shared

    @property
    def slot_type(self) -> str:
        return f"atomic<{super().slot_type}>" if self._is_atomic else super().slot_type

    @property
    def pool_type(self) -> str:
        return self.slot_type

    def _get(self, slot: Expr) -> Expr:
        return call("atomicLoad", f"&{slot}") if self._is_atomic else slot

    def _set(self, slot: Expr, value: Expr) -> str:
        return f"{self._native('atomicStore', slot, value)};" if self._is_atomic else super()._set(slot, value)

    def _native(self, function: str, slot: Expr, value: Expr) -> Expr:
        return call(function, f"&{slot}", value)
