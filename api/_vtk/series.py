"""Time series, from arrays of any kind and from any number of ranks."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from glisk._vtk import datasets
from glisk._vtk.datasets import Columns, Dataset
from glisk._vtk.folder import Folder
from glisk.runtime import frames, ranks, session
from glisk.runtime.arrays.fields import StructField
from glisk.transpiler.public import public


@public("glisk.tools")
class VTKSeries:
    """Frames for ParaView, listed in `directory/name.pvd`. Each is written by a thread while the program goes on.

    The first frame replaces any series of this name. With `resume`, the frames from before its time stay; that is
    the default once `ti.load` has been called.
    """

    def __init__(self, directory: str | os.PathLike[str], name: str = "frames", *, resume: bool | None = None) -> None:
        if not name or not name.isprintable() or Path(name).name != name:
            raise ValueError(f"a series needs a plain file name, not {name!r}")
        self.path = Path(directory).absolute() / f"{name}.pvd"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._resume = resume
        self._latest = -math.inf
        self._folder = Folder(self.path)
        weakref.finalize(self, self._folder.close)  # or the last frame's failure would pass in silence

    def write_particles(self, time: float, positions: Any, /, **data: Any) -> None:
        """Add a `.vtu` of points, with a row of each named array for each."""
        points, columns = _fetched({"positions": positions}), _fetched(data)
        self._add(time, lambda: datasets.mesh(points["positions"], None, columns, {}))

    def write_mesh(
        self, time: float, vertices: Any, cells: Any, /, cell_data: Mapping[str, Any] | None = None, **data: Any
    ) -> None:
        """Add a `.vtu` of lines, triangles or quads. `cells` has a row of corners for each, or is flat triangles."""
        shape, columns = _fetched({"vertices": vertices, "cells": cells}), _fetched(data)
        on_cells = _fetched(cell_data or {})
        self._add(time, lambda: datasets.mesh(shape["vertices"], shape["cells"], columns, on_cells))

    def write_grid(self, time: float, /, origin: Any = 0.0, spacing: Any = 1.0, **data: Any) -> None:
        """Add a `.vti` whose point (i, j, k) lies at `origin + spacing * (i, j, k)`."""
        if not data:
            raise ValueError("name the grid's arrays, as in `write_grid(time, pressure=pressure)`")
        columns = _fetched(data)
        # A NumPy array's shape has its elements' axes too.
        shape = min(map(_grid_shape, data.values()), key=len)
        self._add(time, lambda: datasets.image(shape, origin, spacing, columns))

    def close(self) -> None:
        """Wait until every frame is written, and raise if one could not be."""
        self._folder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _add(self, time: float, make: Callable[[], Dataset]) -> None:
        time = float(time)
        if not self._latest < time < math.inf:
            last = f", and the last was at {self._latest}" if self._latest > -math.inf else ""
            raise ValueError(f"a frame's time must be finite and later than those before it; this is at {time}{last}")
        ranks.meet(f"a frame of {self.path.name}")
        if ranks.rank == 0:
            resume = session.current().resumed if self._resume is None else self._resume
            self._folder.add(time, make(), afresh=self._latest == -math.inf and not resume)
            if frames.rehearsal:  # a restart under `--watch` puts files back after this turn of the main loop
                self._folder.wait()
        self._latest = time


def _grid_shape(array: Any) -> tuple[int, ...]:
    if isinstance(array, StructField):
        return _grid_shape(next(iter(array.field_dict.values())))
    split = ranks.split_of(array)
    return split.shape if split else tuple(np.shape(array))


def _fetched(arrays: Mapping[str, Any]) -> Columns:
    """Copies, which the program may change at once. A struct field gives one for each member."""
    copies: dict[str, Any] = {}
    for name, array in arrays.items():
        if isinstance(array, StructField):
            copies |= _fetched({f"{name}.{key}": member for key, member in array.field_dict.items()})
        elif split := ranks.split_of(array):
            copies[name] = split._collect(array)
        else:
            copies[name] = array.to_numpy() if hasattr(array, "to_numpy") else np.array(array)
    return copies
