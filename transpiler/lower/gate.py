"""Let the device decide whether a launch does anything, as a program needs for a call under a condition."""

from __future__ import annotations

from glisk.transpiler import ir
from glisk.transpiler.compilation import Compilation


def add_gate(task: ir.Task, compilation: Compilation) -> ir.Task:
    """Safe before a barrier too, since the gate reads nothing that the kernel writes: all threads agree."""
    return task.with_body(compilation.gate + task.body) if compilation.gate else task
