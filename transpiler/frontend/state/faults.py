"""Faults that show only in a value: refused while compiling if it is known, and otherwise reported by the kernel."""

from __future__ import annotations

from glisk.transpiler import ir
from glisk.transpiler.errors import GliskError, KernelAssertionError, KernelSyntaxError
from glisk.transpiler.frontend.state.context import current


def forbid(fault: ir.Value, message: str, refusal: type[GliskError] = KernelSyntaxError) -> None:
    if isinstance(fault, ir.Const) and fault.value:
        raise refusal(message)
    builder = current().builder
    with builder.when(fault):
        builder.emit(ir.Report((message,), (), KernelAssertionError, position=builder.position))
