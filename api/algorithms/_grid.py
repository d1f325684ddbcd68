"""Neighbour search on a uniform grid, built by a counting sort."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from glisk import _core as ti
from glisk.algorithms._arrays import MAX_SPANS, index, require_array
from glisk.algorithms._primitives import method
from glisk.transpiler.errors import KernelRuntimeTypeError

# Cells are this much thinner along the last axis. A column's cells are contiguous, so a search reads
# one range a column, and thin cells trim that range closely to the sphere.
SLICES = 4
MAX_CELLS = 1 << 24


@ti.data_oriented
class HashGrid:
    """Finds the points within `radius` of any position, in 2-D or 3-D.

    It holds up to `capacity` points, however they crowd. The box from `lower` to `upper` is where the search is
    fast: points outside it are still found.

    After `build`, `point(k)` is the k-th point in cell order and `order[k]` is its index in the array given.
    """

    def __init__(self, lower: Sequence[float], upper: Sequence[float], radius: float, capacity: int) -> None:
        if len(lower) != len(upper) or len(lower) not in (2, 3):
            raise ValueError(f"`lower` and `upper` need 2 or 3 coordinates each, not {len(lower)} and {len(upper)}")
        sides = [float(high) - float(low) for low, high in zip(lower, upper, strict=True)]
        if not all(0 <= side < math.inf for side in sides):
            raise ValueError(f"{tuple(lower)} to {tuple(upper)} is not a finite box")
        if not 0 < radius < math.inf or capacity < 1:
            raise ValueError(f"`radius` and `capacity` must be positive, not {radius} and {capacity}")
        self.dim, self.radius, self.capacity = len(sides), float(radius), capacity

        # The margin outweighs rounding in a cell coordinate; a vast box gets wider cells.
        self._width = self.radius + 1e-6 * (self.radius + max(sides))
        while math.prod(self._shape(sides)) > MAX_CELLS:
            self._width *= 1.25
        self._lower, self._extent = [float(low) for low in lower], [side / self._width for side in sides]
        self._cells = self._shape(sides)
        cells = math.prod(self._cells) + 1

        # Padded to four components, a 3-D point is fetched by one load.
        self._points = ti.Vector.field(2 * self.dim - 2, float, capacity, layout=ti.Layout.AOS)
        self.order = ti.field(ti.i32, capacity)
        self._counts, self._starts = ti.field(ti.i32, cells), ti.field(ti.i32, cells)
        self._homes, self._arrivals = ti.field(ti.i32, capacity), ti.field(ti.i32, capacity)
        self.keys, self._partials = ti.field(ti.i32, capacity), ti.field(ti.i32, MAX_SPANS)

    def build(self, positions: Any, count: int | None = None, keys: Any = None) -> None:
        """Index the first `count` vectors of a field or ndarray, by default all. Call it again when they move.

        A cell's points are ordered by their `keys`, if any, and then by index. `keys[k]` becomes the k-th point's.
        """
        require_array("positions", positions, one_axis=True)
        if positions.element_shape != (self.dim,):
            raise KernelRuntimeTypeError(f"`positions` must hold {self.dim}-vectors, not {positions.element_shape}")
        count = positions.shape[0] if count is None else count
        if not 0 <= count <= min(self.capacity, positions.shape[0]):
            raise KernelRuntimeTypeError(
                f"cannot put {count} of {positions.shape[0]} points in a grid whose capacity is {self.capacity}"
            )
        if keys is not None:
            require_array("keys", keys, one_axis=True, scalars=True)
            if keys.dtype != ti.i32 or keys.shape[0] < count or keys is self.keys:
                raise KernelRuntimeTypeError(f"`keys` must be an array of your own, of at least {count} i32: {keys!r}")
        self._sort_into_cells(method(), positions, keys, count)

    @ti.func
    def point(self, k: int) -> Any:
        """Where the k-th point in cell order was when the grid was built."""
        return self._points[k][: self.dim]

    @ti.func
    def neighbors(self, position: Any) -> Iterator[int]:
        """The index of each point closer than the radius to `position`, including any at `position` itself."""
        for k in self.sorted_neighbors(position):
            yield self.order[k]

    @ti.func
    def sorted_neighbors(self, position: Any) -> Iterator[int]:
        """Like `neighbors`, but gives places in cell order: faster, for data that is kept in that order."""
        spot = self._locate(position)
        for column in range(3 ** (self.dim - 1)):
            steps = ti.Vector([column // 3, column % 3][3 - self.dim :]) - 1
            base, reach = 0, ti.cast(1, spot.dtype)
            for axis in ti.static(range(self.dim - 1)):
                cell = int(spot[axis]) + steps[axis]
                base = (base + cell) * self._cells[axis + 1]
                reach -= (ti.math.clamp(spot[axis], cell, cell + 1) - spot[axis]) ** 2
            reach = ti.sqrt(ti.max(reach, 0))
            first = self._starts[base + int((spot[self.dim - 1] - reach) * SLICES)]
            end = self._starts[base + int((spot[self.dim - 1] + reach) * SLICES) + 1]
            for k in range(first, end):
                if (position - self.point(k)).norm_sqr() < self.radius**2:
                    yield k

    def _shape(self, sides: list[float]) -> list[int]:
        """Cells along each axis, with a border so that a search never leaves the grid."""
        cells = [math.ceil(side / self._width) + 3 for side in sides]
        return [*cells[:-1], cells[-1] * SLICES]

    @ti.func
    def _locate(self, position: Any) -> Any:
        """A position in cell widths, moved into the box. That never moves two points apart, so no pair is lost."""
        spot = (ti.cast(position, float) - ti.Vector(self._lower)) * (1 / self._width)
        return ti.min(ti.select(spot > 0, spot, 0), ti.Vector(self._extent)) + 1

    @ti.kernel
    def _sort_into_cells(self, way: ti.Template, positions: ti.Template, keys: ti.Template, count: ti.i32) -> None:
        for i in range(count):
            spot = self._locate(positions[index(positions, i)])
            home = 0
            for axis in ti.static(range(self.dim - 1)):
                home = (home + int(spot[axis])) * self._cells[axis + 1]
            home += int(spot[self.dim - 1] * SLICES)
            self._homes[i] = home
            self._counts[home] += 1

        way.scan(self._counts, self._starts, self._counts.shape[0], self._partials, True)

        for i in range(count):
            home = self._homes[i]
            # Counting back down leaves the counts at zero for the next build.
            self._arrivals[self._starts[home] + ti.atomic_sub(self._counts[home], 1) - 1] = i

        # Points arrive in a cell in any order. Ranking them by index makes every run add up the same way.
        for i in range(count):
            home = self._homes[i]
            place = self._starts[home]
            for k in range(self._starts[home], self._starts[home + 1]):
                other = self._arrivals[k]
                if ti.static(keys is None):
                    place += other < i
                else:
                    theirs, own = keys[index(keys, other)], keys[index(keys, i)]
                    place += (theirs < own) | (theirs == own) & (other < i)
            self.order[place] = i
            if ti.static(keys is not None):
                self.keys[place] = keys[index(keys, i)]
            self._points[place] = ti.Vector([*positions[index(positions, i)], 0][: self._points.n])
