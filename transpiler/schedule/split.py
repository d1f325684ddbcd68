"""How many threads share each iteration of an all-pairs loop."""

from __future__ import annotations

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.sizes import at_least, formula, host_size
from glisk.transpiler.analysis.speculation import trips
from glisk.transpiler.ir import Size
from glisk.transpiler.schedule.sweeps import FEWEST_TRIPS, Sweeps
from glisk.transpiler.schedule.threads import Grid
from glisk.transpiler.target import Capabilities

# Costs a large loop little, and fills the device with a small one.
_UNSIZED_LANES = 8
# Enough for lanes that walk along a row together to read whole cache lines.
_ROW_LANES = 32
_FEWEST_TRIPS_A_LANE = 8


def _walks_own_row(loop: ir.For, grid: Grid) -> bool:
    """Whether each thread reads along a row of its own, as in `a[i, j]`: alone, it would waste most of each access."""
    loads = (node for node in ir.walk(loop.body) if isinstance(node, ir.Load))
    return any(
        load.place.indices[-1:] == (loop.index,) and grid.coordinates[-1] in load.place.indices for load in loads
    )


def choose_lanes(grid: Grid, sweeps: Sweeps, capabilities: Capabilities) -> tuple[int, Size]:
    """The number of lanes, and a formula that is 1 for the launches that should use them and 0 for the rest."""
    if not sweeps.splittable or not grid.coordinates:
        return 1, 1
    loops = list(sweeps.found)
    rows = any(_walks_own_row(loop, grid) for loop in loops)
    known = [count for count in map(trips, loops) if count is not None]
    if grid.exact and isinstance(grid.size, int) and len(known) == len(loops):
        wanted = max(capabilities.resident_threads // max(grid.size, 1), _ROW_LANES if rows else 1)
        return 1 << min(wanted, min(known) // _FEWEST_TRIPS_A_LANE, grid.group_size).bit_length() - 1, 1
    lanes = _ROW_LANES if rows else _UNSIZED_LANES
    stops = set(map(access.affine, grid.loop.stops))
    if all(access.affine(loop.stop) in stops for loop in loops):
        return lanes, 1
    crowded = 0 if rows else at_least(grid.size, capabilities.resident_threads)
    suits = formula("-", 1, crowded)
    for loop in loops:
        start, stop = host_size(loop.start), host_size(loop.stop)
        if start is None or stop is None:
            return 1, 1
        suits = formula("*", suits, at_least(formula("-", stop, start), FEWEST_TRIPS))
    return (1, 1) if suits == 0 else (lanes, suits)
