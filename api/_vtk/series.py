"""A file for each frame, and the `.pvd` that gives their times."""

from __future__ import annotations

import math
import os
import re
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Self
from xml.etree import ElementTree

import numpy as np

from glisk._vtk import datasets
from glisk._vtk.datasets import Columns, Dataset
from glisk.runtime import ranks, session
from glisk.runtime.arrays.fields import StructField
from glisk.runtime.files import replacing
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
        self._index: _Index | None = None
        self._thread = ThreadPoolExecutor(1, "glisk-vtk")
        self._pending: list[Future[None]] = []
        weakref.finalize(self, _finish, self._pending)  # or the last frame's failure would pass in silence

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
        _finish(self._pending)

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
            dataset = make()
            _finish(self._pending)  # a slow disk holds the program back, rather than filling the memory
            if self._index is None:
                resume = session.current().resumed if self._resume is None else self._resume
                self._index = _Index(self.path, keep_before=time if resume else -math.inf)
            self._pending.append(self._thread.submit(partial(self._index.add, time, dataset)))
        self._latest = time


class _Index:
    """The `.pvd`. Whenever the program stops, it lists only whole files."""

    def __init__(self, path: Path, keep_before: float) -> None:
        self._path = path
        found = self._listed() if path.exists() else []
        self._frames = [(time, file) for time, file in found if time < keep_before]
        self._replaced = [file for time, file in found if time >= keep_before]

    def add(self, time: float, dataset: Dataset) -> None:
        if self._replaced:
            self._write()
            while self._replaced:
                self._path.with_name(self._replaced.pop()).unlink(missing_ok=True)
        number = max((int(Path(file).stem.rpartition("_")[2]) + 1 for _, file in self._frames[-1:]), default=0)
        file = f"{self._path.stem}_{number:06}{dataset.suffix}"
        dataset.write(self._path.with_name(file))
        self._frames.append((time, file))
        self._write()

    def _write(self) -> None:
        root = ElementTree.Element("VTKFile", type="Collection", version="0.1")
        collection = ElementTree.SubElement(root, "Collection")
        for time, file in self._frames:
            ElementTree.SubElement(collection, "DataSet", timestep=repr(time), part="0", file=file).tail = "\n"
        with replacing(self._path) as draft:
            ElementTree.ElementTree(root).write(draft, "utf-8", xml_declaration=True)

    def _listed(self) -> list[tuple[float, str]]:
        try:
            entries = ElementTree.parse(self._path).iter("DataSet")
            frames = [(float(each.attrib["timestep"]), each.attrib["file"]) for each in entries]
            if all(re.fullmatch(rf"{re.escape(self._path.stem)}_\d+\.vt[ui]", file) for _, file in frames):
                return frames
        except (ElementTree.ParseError, KeyError, ValueError):
            pass
        raise FileExistsError(f"{self._path} is not a series that Glisk wrote: move it, or choose another name")


def _finish(pending: list[Future[None]]) -> None:
    while pending:
        pending.pop().result()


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
