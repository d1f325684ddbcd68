"""Run in one thread a loop that needs atomics which the device lacks."""

from __future__ import annotations

from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.optimise.demote import without_atomics
from glisk.transpiler.schedule.grid import Grid, flatten


def serialise_wide_atomics(grid: Grid, compilation: Compilation) -> Grid:
    if compilation.capabilities.int64_atomics or not compilation.policy.may_run_serially:
        return grid
    if not any(isinstance(node, ir.Atomic) and node.type.scalar.bits == 64 for node in ir.walk(grid.body)):
        return grid
    plain = flatten(grid.task, 1, compilation)
    body = without_atomics(plain.body, access.effects(plain.body).writes, compilation)
    return replace(plain, body=body, size=1, exact=False)
