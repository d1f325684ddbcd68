"""Choose how a task runs on this device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.sizes import formula
from glisk.transpiler.optimise.demote import without_atomics
from glisk.transpiler.options import Options
from glisk.transpiler.schedule.batch import batch_gathers
from glisk.transpiler.schedule.coarsen import COARSE_GROUP_SIZE, coarsen
from glisk.transpiler.schedule.merge import merge_scatters
from glisk.transpiler.schedule.privatise import privatise_arrays
from glisk.transpiler.schedule.reduce import needs_handing_over, privatise_reductions
from glisk.transpiler.schedule.shape import shape_groups
from glisk.transpiler.schedule.split import choose_lanes
from glisk.transpiler.schedule.sweeps import Sweeps, find_sweeps
from glisk.transpiler.schedule.threads import Grid, as_virtual_threads, distribute, flatten
from glisk.transpiler.schedule.tile import tile
from glisk.transpiler.schedule.vectorise import vectorise
from glisk.transpiler.target import Capabilities, Target

GridPass = Callable[[Grid, Options, Capabilities], Grid]

_GROUP_SIZE = 256
_RESHAPING = {"coarsen": (coarsen, COARSE_GROUP_SIZE), "shape": (shape_groups, _GROUP_SIZE)}
_GRID_PASSES: dict[str, GridPass] = {
    "reduce": privatise_reductions,
    "privatise": privatise_arrays,
    "merge": merge_scatters,
    "batch": batch_gathers,
}
# Taichi's default, which programs that use groups without naming a size rely on.
_MANAGED_GROUP_SIZE = 128


def _has_wide_atomics(grid: Grid) -> bool:
    return any(isinstance(node, ir.Atomic) and node.type.scalar.bits == 64 for node in ir.walk(grid.body))


class Scheduler:
    def __init__(self, options: Options, target: Target, note: Callable[[str], None]) -> None:
        capabilities = target.capabilities
        self._target = options, capabilities
        self._options, self._software, self._note = options, capabilities.software, note
        # Passes that repeat the user's code are tuned to a device, and would make an export hard to read.
        self._unrolls = not target.policy.skipped
        suitable = _GRID_PASSES if self._unrolls else ["reduce"] if self._software else ["reduce", "privatise"]
        self._chosen = set(filter(options.enables, suitable))

    def schedule(self, task: ir.Task) -> list[ir.Task]:
        """The dispatches that do the task, with explicit threads. Of two versions, a launch's sizes pick one."""
        loop = access.parallel_loop(task)
        if loop is None:
            return [task]
        if access.manages_threads(loop):
            grid = flatten(task, loop, loop.group_size or _MANAGED_GROUP_SIZE, *self._target)
            return distribute(task, grid if grid.exact else as_virtual_threads(grid, self._options), *self._target)
        grid = flatten(task, loop, _GROUP_SIZE, *self._target)
        sweeps = self._sweeps(grid)
        if sweeps is None:
            return self._without_sweeps(task, grid)
        lanes, suits = choose_lanes(grid, sweeps, self._target[1]) if self._unrolls else (1, 1)
        if suits == 1:
            return self._with_sweeps(task, grid, sweeps, lanes)
        split = self._with_sweeps(replace(task, name=f"{task.name}_split"), grid, sweeps, lanes)
        versions = (split, suits), (self._with_sweeps(task, grid, sweeps, 1), formula("-", 1, suits))
        return [replace(each, groups=formula("*", each.groups, wanted)) for tasks, wanted in versions for each in tasks]

    def _sweeps(self, grid: Grid) -> Sweeps | None:
        """The inner loops to tile, unless the task needs a schedule that cannot be combined with that."""
        if self._software or needs_handing_over(grid, self._target[1]):
            return None
        sweeps = find_sweeps(grid, self._options)
        if sweeps and any(isinstance(node, ir.Atomic) for node in ir.walk(tuple(sweeps.found))):
            # A histogram of all pairs gains far more from private bins.
            if "privatise" in self._chosen and privatise_arrays(grid, *self._target) is not grid:
                return None
        return sweeps

    def _with_sweeps(self, task: ir.Task, grid: Grid, sweeps: Sweeps, lanes: int) -> list[ir.Task]:
        staged = any(sweep.staged for sweep in sweeps.found.values())
        if not staged and lanes == 1:
            return self._without_sweeps(task, grid)
        for name in ["tile"] * staged + ["split"] * (lanes > 1):
            self._note(name)
        return [tile(task, grid, sweeps, lanes, *self._target)]

    def _without_sweeps(self, task: ir.Task, grid: Grid) -> list[ir.Task]:
        plain = grid
        if self._unrolls:
            grid = self._reshaped(task, grid)
        for name, run in _GRID_PASSES.items():
            if name in self._chosen and (changed := run(grid, *self._target)) is not grid:
                grid = changed
                self._note(name)
        if self._software and not self._target[1].int64_atomics and _has_wide_atomics(grid):
            # On a CPU, one thread is slow but not absurd, and it needs no atomics.
            body = without_atomics(plain.body, access.effects(plain.body).writes, self._options)
            grid = replace(plain, body=body, size=1, exact=False, group_size=1)
        if grid.transposed:
            self._note("transpose")
        return distribute(task, grid, *self._target)

    def _reshaped(self, task: ir.Task, grid: Grid) -> Grid:
        """The first that applies of the ways to hand a thread, or a group, other iterations."""
        if self._options.enables("vectorise") and (wide := vectorise(grid, *self._target)) is not grid:
            self._note("vectorise")
            return wide
        for name, (reshape, group_size) in _RESHAPING.items():
            if self._options.enables(name) and (reshaped := reshape(task, grid.loop, *self._target)) is not task:
                self._note(name)
                return flatten(reshaped, access.parallel_loop(reshaped) or grid.loop, group_size, *self._target)
        return grid
