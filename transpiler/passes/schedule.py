"""Choose how a task runs on this device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.capabilities import Capabilities
from glisk.transpiler.options import Options
from glisk.transpiler.passes import access
from glisk.transpiler.passes.merge import merge_scatters
from glisk.transpiler.passes.privatise import privatise_arrays
from glisk.transpiler.passes.reduce import privatise_reductions
from glisk.transpiler.passes.shape import coarsen, shape_groups
from glisk.transpiler.passes.sweeps import find_sweeps
from glisk.transpiler.passes.threads import Grid, distribute, flatten
from glisk.transpiler.passes.tile import tile
from glisk.transpiler.passes.vectorise import vectorise

GridPass = Callable[[Grid, Options, Capabilities], Grid]

_RESHAPING = {"coarsen": coarsen, "shape": shape_groups}
_ON_GPUS: dict[str, GridPass] = {
    "vectorise": vectorise,
    "reduce": privatise_reductions,
    "privatise": privatise_arrays,
    "merge": merge_scatters,
}
_ON_CPUS: dict[str, GridPass] = {"reduce": privatise_reductions}

_GROUP_SIZE = 256
# Taichi's default, which programs that use groups without naming a size rely on.
_MANAGED_GROUP_SIZE = 128


def schedule(task: ir.Task, options: Options, capabilities: Capabilities, note: Callable[[str], None]) -> ir.Task:
    loop = access.parallel_loop(task)
    if loop is None:
        return task
    if access.manages_threads(loop):
        grid = flatten(task, loop, loop.group_size or _MANAGED_GROUP_SIZE, options, capabilities)
        return distribute(task, grid, options, capabilities)

    grid = flatten(task, loop, _GROUP_SIZE, options, capabilities)
    if not capabilities.software and (sweeps := find_sweeps(grid, options, capabilities)):
        if any(sweep.staged for sweep in sweeps.found.values()):
            note("tile")
        if sweeps.lanes > 1:
            note("split")
        return tile(task, grid, sweeps, options, capabilities)
    for name, reshape in ({} if capabilities.software else _RESHAPING).items():
        if options.enables(name) and (reshaped := reshape(task, loop, options, capabilities)) is not task:
            task, loop = reshaped, access.parallel_loop(reshaped) or loop
            grid = flatten(task, loop, _GROUP_SIZE, options, capabilities)
            note(name)
    for name, run in (_ON_CPUS if capabilities.software else _ON_GPUS).items():
        if options.enables(name) and (changed := run(grid, options, capabilities)) is not grid:
            grid = changed
            note(name)
    if not grid.after and access.effects(grid.body).has_loop:
        # Long, uneven iterations: smaller groups hand their place on sooner.
        grid = replace(grid, group_size=_GROUP_SIZE // 2)
    return distribute(task, grid, options, capabilities)
