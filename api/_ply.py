"""Point clouds and meshes in the PLY format."""

import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_TYPES = {
    "char": "i1",
    "uchar": "u1",
    "short": "<i2",
    "ushort": "<u2",
    "int": "<i4",
    "uint": "<u4",
    "float": "<f4",
    "double": "<f8",
}
_CORNERS = {"tri": 3, "quad": 4}

FileName = str | os.PathLike[str]


@dataclass
class _Element:
    """The vertices or the faces: named columns with a row each."""

    name: str
    count: int
    declarations: dict[str, str] = field(default_factory=dict)
    columns: dict[str, NDArray[Any]] = field(default_factory=dict)

    def add(self, key: str, data_type: str, data: ArrayLike) -> None:
        if data_type not in _TYPES:
            warnings.warn(f"skipping channel {key!r}: {data_type!r} is not one of {', '.join(_TYPES)}", stacklevel=3)
            return
        if key.split() != [key]:
            raise ValueError(f"a PLY channel's name is one word, not {key!r}")
        values = np.asarray(data).astype(_TYPES[data_type])
        if values.ndim == 0 or len(values) != self.count:
            raise ValueError(f"channel {key!r} needs {self.count} rows, one a {self.name}, not shape {values.shape}")
        if values.ndim == 1:
            self.declarations[key], self.columns[key] = data_type, values
        else:
            for k, index in enumerate(np.ndindex(values.shape[1:]), start=1):
                self.add(f"{key}_{k}", data_type, values[:, *index])

    def header(self, *lists: str) -> list[str]:
        properties = [*lists, *(f"{data_type} {key}" for key, data_type in self.declarations.items())]
        return [f"element {self.name} {self.count}", *(f"property {text}" for text in properties)]


class PLYWriter:
    """Collects channels of vertex and face data, and writes them as a PLY file.

    `face_type` is "tri" or "quad". Adding a channel again replaces it, so one writer can serve every frame.
    """

    def __init__(
        self, num_vertices: int, num_faces: int = 0, face_type: str = "tri", comment: str = "created by PLYWriter"
    ) -> None:
        if num_vertices < 0 or num_faces < 0:
            raise ValueError(f"a PLY file cannot have {num_vertices} vertices and {num_faces} faces")
        if face_type not in _CORNERS:
            raise ValueError(f"face_type is 'tri' or 'quad', not {face_type!r}")
        self.num_vertices, self.num_faces, self.face_type, self.comment = num_vertices, num_faces, face_type, comment
        self._vertices, self._faces = _Element("vertex", num_vertices), _Element("face", num_faces)
        self._corners: NDArray[np.int32] | None = None

    def add_vertex_channel(self, key: str, data_type: str, data: ArrayLike) -> None:
        """Add a value to each vertex. Data with several columns becomes `key_1`, `key_2` and so on."""
        self._vertices.add(key, data_type, data)

    def add_vertex_pos(self, x: ArrayLike, y: ArrayLike, z: ArrayLike) -> None:
        self._add_floats(x=x, y=y, z=z)

    def add_vertex_normal(self, nx: ArrayLike, ny: ArrayLike, nz: ArrayLike) -> None:
        self._add_floats(nx=nx, ny=ny, nz=nz)

    def add_vertex_vel(self, vx: ArrayLike, vy: ArrayLike, vz: ArrayLike) -> None:
        self._add_floats(vx=vx, vy=vy, vz=vz)

    def add_vertex_color(self, r: ArrayLike, g: ArrayLike, b: ArrayLike) -> None:
        self._add_floats(red=r, green=g, blue=b)

    def add_vertex_alpha(self, alpha: ArrayLike) -> None:
        self._add_floats(Alpha=alpha)

    def add_vertex_rgba(self, r: ArrayLike, g: ArrayLike, b: ArrayLike, a: ArrayLike) -> None:
        self._add_floats(red=r, green=g, blue=b, Alpha=a)

    def add_vertex_id(self) -> None:
        self._vertices.add("id", "int", np.arange(self.num_vertices))

    def add_vertex_piece(self, piece: ArrayLike) -> None:
        self._vertices.add("piece", "int", piece)

    def add_faces(self, indices: ArrayLike) -> None:
        """Give each face's vertices, by number."""
        corners, sides = np.array(indices, np.int32), _CORNERS[self.face_type]
        if corners.size != self.num_faces * sides:
            raise ValueError(f"{self.num_faces} faces need {self.num_faces * sides} indices, not {corners.size}")
        if ((corners < 0) | (corners >= self.num_vertices)).any():
            raise ValueError(f"a face names a vertex outside 0 to {self.num_vertices - 1}")
        self._corners = corners.reshape(self.num_faces, sides)

    def add_face_channel(self, key: str, data_type: str, data: ArrayLike) -> None:
        """Add a value to each face. Data with several columns becomes `key_1`, `key_2` and so on."""
        self._faces.add(key, data_type, data)

    def add_face_id(self) -> None:
        self._faces.add("id", "int", np.arange(self.num_faces))

    def add_face_piece(self, piece: ArrayLike) -> None:
        self._faces.add("piece", "int", piece)

    def sanity_check(self) -> None:
        """Raise unless the vertices have positions and the faces have vertices."""
        if not {"x", "y", "z"} <= self._vertices.columns.keys():
            raise ValueError("the vertices have no positions: call add_vertex_pos")
        if self.num_faces and self._corners is None:
            raise ValueError("the faces have no vertices: call add_faces")

    def print_header(self, path: FileName, _format: str) -> None:
        """Start the file with its header alone."""
        lines = ["ply", f"format {_format} 1.0", *(f"comment {line}" for line in self.comment.splitlines())]
        lines += self._vertices.header()
        if self.num_faces:
            lines += self._faces.header("list uchar int vertex_indices")
        Path(path).write_bytes("\n".join([*lines, "end_header\n"]).encode())

    def export(self, path: FileName) -> None:
        """Write a binary file."""
        tables = self._tables()
        self.print_header(path, "binary_little_endian")
        with open(path, "ab") as file:
            for columns in tables:
                file.write(np.rec.fromarrays(columns).tobytes())

    def export_ascii(self, path: FileName) -> None:
        """Write a text file."""
        tables = self._tables()
        self.print_header(path, "ascii")
        with open(path, "ab") as file:
            for columns in tables:
                np.savetxt(file, np.column_stack([column.astype(str) for column in columns]), fmt="%s")

    def export_frame(self, series_num: int, path: FileName) -> None:
        """Write a binary file of a series: frame 7 of `water.ply` is `water_000007.ply`."""
        self.export(_frame_name(series_num, path))

    def export_frame_ascii(self, series_num: int, path: FileName) -> None:
        """Write a text file of a series, named as by `export_frame`."""
        self.export_ascii(_frame_name(series_num, path))

    def _add_floats(self, **channels: ArrayLike) -> None:
        for key, data in channels.items():
            self._vertices.add(key, "float", np.ravel(data))

    def _tables(self) -> list[list[NDArray[Any]]]:
        self.sanity_check()
        tables = [list(self._vertices.columns.values())]
        if self._corners is not None:
            sides = np.full(self.num_faces, _CORNERS[self.face_type], np.uint8)
            tables.append([sides, *self._corners.T, *self._faces.columns.values()])
        return tables


def _frame_name(series_num: int, path: FileName) -> str:
    return f"{os.fspath(path).removesuffix('.ply')}_{series_num:06d}.ply"
