"""Arrays in GLSL."""

from __future__ import annotations

from glisk.transpiler.emit.syntax import Expr, call
from glisk.transpiler.emit.targets.word_memory import WordMemory
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import i64
from glisk.transpiler.target import Fault


class GlslMemory(WordMemory):
    # NVIDIA's compiler finds only the signed atomics.
    wide_word = i64

    def before_atomic(self) -> list[str]:
        """Mesa 22 forgets that an atomic reads, and drops the store before it if another follows."""
        needed = self.storage.stored and Fault.STORE_BEFORE_ATOMIC in self.dialect.faults
        return [f"memoryBarrier{'Shared' if self.shared else 'Buffer'}();"] * needed

    def update(self, op: ops.OpDef, address: Expr, value: Expr) -> Expr:
        if op is not ops.FIRST:
            return super().update(op, address, value)
        zero = self.dialect.literal(self.word or self.scalar, 0)
        return self._decode(call("atomicCompSwap", self.slot(address), zero, self._encode(value)))

    def _native(self, function: str, slot: Expr, value: Expr) -> Expr:
        return call(function, slot, value)
