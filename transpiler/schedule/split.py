"""How many threads share each iteration of an all-pairs loop."""

from __future__ import annotations

from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis.linear import linear
from glisk.transpiler.analysis.sizes import at_least, formula, host_size
from glisk.transpiler.analysis.speculation import trips
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Size
from glisk.transpiler.schedule.grid import Grid
from glisk.transpiler.schedule.sweeps import Sweeps


def _walks_own_row(loop: ir.For, grid: Grid) -> bool:
    """Whether each thread reads along a row of its own, as in `a[i, j]`: alone, it would waste most of each access."""
    loads = (node for node in ir.walk(loop.body) if isinstance(node, ir.Load))
    return any(
        load.place.indices[-1:] == (loop.index,) and grid.coordinates[-1] in load.place.indices for load in loads
    )


def _choose_lanes(sweeps: Sweeps, compilation: Compilation) -> tuple[int, Size]:
    """The number of lanes, and a formula that is 1 for the launches that should use them and 0 for the rest."""
    grid, policy = sweeps.grid, compilation.policy
    if not sweeps.splittable or not grid.coordinates:
        return 1, 1
    loops = list(sweeps.found)
    rows = any(_walks_own_row(loop, grid) for loop in loops)
    known = [count for count in map(trips, loops) if count is not None]
    if grid.exact and isinstance(grid.size, int) and len(known) == len(loops):
        wanted = max(compilation.capabilities.resident_threads // max(grid.size, 1), policy.row_lanes if rows else 1)
        return 1 << min(wanted, min(known) // policy.fewest_trips_a_lane, grid.group_size).bit_length() - 1, 1
    lanes = policy.row_lanes if rows else policy.unsized_lanes
    stops = set(map(linear, grid.loop.stops))
    if all(linear(loop.stop) in stops for loop in loops):
        return lanes, 1
    crowded = 0 if rows else at_least(grid.size, compilation.capabilities.resident_threads)
    suits = formula("-", 1, crowded)
    for loop in loops:
        start, stop = host_size(loop.start), host_size(loop.stop)
        if start is None or stop is None:
            return 1, 1
        suits = formula("*", suits, at_least(formula("-", stop, start), policy.fewest_swept_trips))
    return (1, 1) if suits == 0 else (lanes, suits)


def split_among_lanes(sweeps: Sweeps, compilation: Compilation) -> list[Sweeps]:
    """When only a launch's sizes can tell whether it pays, give both versions; each launch runs one."""
    lanes, suits = _choose_lanes(sweeps, compilation)
    if suits == 1:
        return [sweeps if lanes == 1 else replace(sweeps, lanes=lanes)]
    task = replace(sweeps.grid.task, name=f"{sweeps.grid.task.name}_split")
    return [
        replace(sweeps, grid=replace(sweeps.grid, task=task, wanted=suits), lanes=lanes),
        replace(sweeps, grid=replace(sweeps.grid, wanted=formula("-", 1, suits))),
    ]
