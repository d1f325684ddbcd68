"""Arrays in GLSL."""

from __future__ import annotations

from glisk.transpiler.emit.syntax import Expr, call
from glisk.transpiler.emit.targets.word_memory import WordMemory
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import i32, i64
from glisk.transpiler.target import Fault


class GlslMemory(WordMemory):
    # NVIDIA's compiler finds only the signed atomics.
    wide_word = i64

    def before_atomic(self) -> list[str]:
        """Mesa 22 forgets that an atomic reads, and drops the store before it if another follows."""
        needed = self.storage.stored and Fault.STORE_BEFORE_ATOMIC in self.dialect.faults
        return [f"memoryBarrier{'Shared' if self.shared else 'Buffer'}();"] * needed

    def update(self, op: ops.OpDef, address: Expr, value: Expr) -> Expr:
        if op is not ops.SWAP or self.packing > 1:
            return super().update(op, address, value)
        if "swap" not in self._functions:
            swap = call("atomicCompSwap", self.slot(Expr("at")), *(self._encode(Expr(f"value.{x}")) for x in "xy"))
            parameters = [self._parameter(i32, "at"), self._parameter(self._operand(op), "value")]
            result, lines = self.dialect.type(self.scalar), [f"return {self._decode(swap)};"]
            self._define("swap", "accessor", self.scalar, result=result, parameters=parameters, lines=lines)
        return call(self._functions["swap"], address, value)

    def _native(self, function: str, slot: Expr, value: Expr) -> Expr:
        return call(function, slot, value)
