"""Meshes and grids, checked and copied to the host, and then written by pyevtk as VTK's XML files."""

from __future__ import annotations

import html
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyevtk import vtk

from glisk.runtime.files import replacing

# Arrays with a row for each point or cell, by name.
Columns = dict[str, NDArray[Any]]

_LENGTH_BYTES = 8
_CELL_TYPES = {1: vtk.VtkVertex, 2: vtk.VtkLine, 3: vtk.VtkTriangle, 4: vtk.VtkQuad}


@dataclass
class Dataset:
    kind: Any
    # By XML element.
    sections: dict[str, Columns]
    piece: dict[str, Any]
    grid: dict[str, Any] = field(default_factory=dict)

    @property
    def suffix(self) -> str:
        return str(self.kind.ext)

    def write(self, path: Path) -> None:
        # The data lies in the reverse of its headers' order. Otherwise meshio mistakes one offset for another.
        arrays = [rows for columns in self.sections.values() for rows in columns.values()]
        start = sum(_LENGTH_BYTES + rows.nbytes for rows in arrays)
        with replacing(path) as draft:
            file = vtk.VtkFile(str(draft).removesuffix(self.suffix), self.kind)
            with file.xml.stream as stream:
                file.openGrid(**self.grid).openPiece(**self.piece)
                for section, columns in self.sections.items():
                    file.openElement(section)
                    for name, rows in columns.items():
                        file.offset = start = start - _LENGTH_BYTES - rows.nbytes
                        file.addHeader(html.escape(name), rows.dtype.name, *rows.shape)
                    file.closeElement(section)
                file.closePiece()
                file.closeGrid()
                for rows in reversed(arrays):
                    # pyevtk's `appendData` packs a number at a time, and holds up the thread that feeds the GPU.
                    file.appendHeader(rows.dtype.name, *rows.shape)
                    stream.write(np.ascontiguousarray(rows).data)
                file.save()


def mesh(points: NDArray[Any], cells: NDArray[Any] | None, on_points: Columns, on_cells: Columns) -> Dataset:
    """Without cells, each point is one."""
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise ValueError(f"points need the shape (n, 2) or (n, 3), not {points.shape}")
    count = len(points)
    cells = np.arange(count, dtype=np.int32)[:, None] if cells is None else _corners(cells, count)
    corners = cells.shape[1]
    topology: Columns = {
        "connectivity": cells.reshape(-1, 1),
        "offsets": np.arange(corners, cells.size + 1, corners, dtype=np.int32)[:, None],
        "types": np.full((len(cells), 1), _CELL_TYPES[corners].tid, np.uint8),
    }
    sections: dict[str, Columns] = {
        "Points": _columns({"points": points if points.dtype.kind == "f" else points.astype(float)}, (count,)),
        "Cells": topology,
        "PointData": _columns(on_points, (count,)),
        "CellData": _columns(on_cells, (len(cells),), "cells"),
    }
    # As numbers, zeros would be taken for counts that were left out.
    return Dataset(vtk.VtkUnstructuredGrid, sections, {"npoints": str(count), "ncells": str(len(cells))})


def image(shape: tuple[int, ...], origin: Any, spacing: Any, on_points: Columns) -> Dataset:
    _check_grid(shape)
    extent = {"start": (0, 0, 0), "end": tuple(side - 1 for side in (*shape, 1, 1)[:3])}
    place = {"origin": _triple("origin", origin, shape, 0.0), "spacing": _triple("spacing", spacing, shape, 1.0)}
    if min(place["spacing"]) <= 0:
        raise ValueError(f"`spacing` must be positive, not {spacing}")
    return Dataset(vtk.VtkImageData, {"PointData": _columns(on_points, shape)}, extent, extent | place)


def write_vtk(scalar_field: Any, filename: str | os.PathLike[str]) -> None:
    """Write a 2-D or 3-D array as `filename.vtr`: a unit cell for each element, whose data is named after the file."""
    shape, path = tuple(scalar_field.shape), Path(os.fspath(filename).removesuffix(".vtr") + ".vtr")
    if len(shape) not in (2, 3):
        raise ValueError(f"`write_vtk` takes a 2-D or 3-D array, not one of shape {shape}")
    _check_grid(shape)
    extent = {"start": (0, 0, 0), "end": (*shape, 0)[:3]}
    edges = {axis: np.arange(side + 1.0)[:, None] for axis, side in zip("xyz", extent["end"], strict=True)}
    sections = {"Coordinates": edges, "CellData": _columns({path.stem: np.asarray(scalar_field)}, shape, "cells")}
    Dataset(vtk.VtkRectilinearGrid, sections, extent, extent).write(path)


def _check_grid(shape: tuple[int, ...]) -> None:
    if not 1 <= len(shape) <= 3 or 0 in shape:
        raise ValueError(f"a grid has 1 to 3 axes, none of them empty, so it cannot have the shape {shape}")


def _triple(name: str, value: Any, shape: Sequence[int], filler: float) -> tuple[float, ...]:
    numbers = np.asarray(value, float)
    if numbers.shape not in ((), (len(shape),)) or not np.isfinite(numbers).all():
        raise ValueError(f"`{name}` must be a finite number, or one for each of the {len(shape)} axes, not {value}")
    return (*np.broadcast_to(numbers, len(shape)).tolist(), filler, filler)[:3]


def _corners(cells: NDArray[Any], points: int) -> NDArray[np.int32]:
    if cells.ndim == 1 and len(cells) % 3 == 0:
        cells = cells.reshape(-1, 3)
    if cells.ndim != 2 or cells.shape[1] not in _CELL_TYPES or (cells.size and cells.dtype.kind not in "iu"):
        raise ValueError(f"cells need 1 to 4 integers each, not {cells.dtype} of shape {cells.shape}")
    if cells.size and not 0 <= cells.min() <= cells.max() < points:
        raise ValueError(f"the cells name points {cells.min()} to {cells.max()}, but there are {points} points")
    return cells.astype(np.int32, copy=False)


def _columns(arrays: Mapping[str, NDArray[Any]], shape: tuple[int, ...], what: str = "points") -> Columns:
    """As VTK lists them: the first axis runs fastest, and a vector or matrix of the plane is one of space."""
    columns = {}
    for name, data in arrays.items():
        if not name or not name.isprintable():
            raise ValueError(f"an array cannot be called {name!r} in a VTK file")
        if data.dtype.kind not in "biuf":
            raise ValueError(f"`{name}` must hold real numbers, not {data.dtype}")
        if data.shape[: len(shape)] != shape:
            raise ValueError(
                f"`{name}` has the shape {data.shape}, but there are {' by '.join(map(str, shape))} {what}"
            )
        element = data.shape[len(shape) :]
        if element in ((2,), (2, 2)):
            data, element = np.pad(data, [(0, 0)] * len(shape) + [(0, 1)] * len(element)), (3,) * len(element)
        rows = data.swapaxes(0, len(shape) - 1).reshape(math.prod(shape), math.prod(element))
        columns[name] = rows.astype(_storable(rows.dtype), copy=False)
    return columns


def _storable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")
