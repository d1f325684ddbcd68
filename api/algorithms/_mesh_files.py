"""Triangles from and to OBJ, STL and PLY files, through trimesh."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FORMATS = ("obj", "stl", "ply")


def _trimesh() -> Any:
    try:
        import trimesh
    except ImportError:
        raise ImportError("mesh files need an extra: pip install 'glisk[mesh]'") from None
    return trimesh


def _format(path: Path) -> str:
    kind = path.suffix.lower()[1:]
    if kind not in FORMATS:
        raise ValueError(f"{path}: a mesh file's name must end in .obj, .stl or .ply")
    return kind


def _ascii(text: bytes) -> bytes:
    """Names and comments come in every encoding, and none of them matters."""
    return re.sub(rb"[\x80-\xff]", b"_", text)


def _ears(polygon: list[int], points: list[list[float]]) -> Iterator[tuple[int, ...]]:
    """Triangles that cover a polygon. The fan that trimesh makes would overhang one that is not convex."""
    corners = [points[index - 1] for index in polygon]
    planes = [[complex(corner[axis - 2], corner[axis - 1]) for corner in corners] for axis in range(3)]
    areas = [sum((flat[k - 1].conjugate() * flat[k]).imag for k in range(len(flat))) for flat in planes]
    area = max(areas, key=abs)
    flat = planes[areas.index(area)]

    def turn(a: complex, b: complex, c: complex) -> float:
        return ((b - a).conjugate() * (c - a)).imag * area

    def is_ear(k: int) -> bool:
        a, b, c = ear = flat[k - 2], flat[k - 1], flat[k]
        others = (p for p in flat if p not in ear)
        return turn(a, b, c) > 0 and not any(min(turn(a, b, p), turn(b, c, p), turn(c, a, p)) >= 0 for p in others)

    while len(polygon) > 2:
        k = next(filter(is_ear, range(len(flat))), 0)
        yield polygon[k - 2], polygon[k - 1], polygon[k]
        del polygon[k - 1], flat[k - 1]


def _plain_obj(data: bytes) -> bytes:
    """Only the vertices and triangles, checked: trimesh takes a bad or relative index for another vertex."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16").encode()
    points, polygons, carried = [], [], b""
    for number, line in enumerate(data.splitlines(), 1):
        line = carried + line.partition(b"#")[0]
        carried = line[:-1] + b" " if line.endswith(b"\\") else b""
        key, *words = (not carried and line.split()) or [b""]
        try:
            if key == b"v":
                x, y, z = map(float, words[:3])
                points.append([x, y, z])
            elif key == b"f":
                indices = [int(word.partition(b"/")[0]) for word in words]
                polygons.append((number, [index + (index < 0) * (len(points) + 1) for index in indices]))
        except ValueError:
            raise ValueError(f"line {number} is not a {'vertex' if key == b'v' else 'face'}") from None
    lines = [f"v {x} {y} {z}" for x, y, z in points]
    for number, polygon in polygons:
        if len(polygon) < 3 or min(polygon) < 1 or max(polygon) > len(points):
            raise ValueError(f"line {number} must name three or more of the {len(points)} vertices")
        lines += [f"f {a} {b} {c}" for a, b, c in ([polygon] if len(polygon) == 3 else _ears(polygon, points))]
    return "\n".join(lines).encode()


def _plain_stl(data: bytes) -> bytes:
    if len(data) == 84 + 50 * int.from_bytes(data[80:84], "little"):
        return data
    if b"endsolid" not in data.lower():
        raise ValueError("it is cut short, or is another kind of file")
    return _ascii(data)


def _plain_ply(data: bytes) -> bytes:
    header, end, body = data.partition(b"end_header")
    rows = sum(map(int, re.findall(rb"^element\s+\S+\s+(\d+)", header, re.MULTILINE)))
    if re.search(rb"format\s+ascii", header) and len(body.strip().splitlines()) < rows:
        raise ValueError("it is cut short")
    return _ascii(header) + end + body


def read_mesh(path: str | os.PathLike[str]) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """The vertices and triangles of an OBJ, STL or PLY file. Vertices at the same place become one."""
    path, trimesh = Path(path), _trimesh()
    kind, data = _format(path), path.read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        data = {"obj": _plain_obj, "stl": _plain_stl, "ply": _plain_ply}[kind](data)
        mesh = trimesh.load(io.BytesIO(data), kind, force="mesh", process=False, skip_materials=True)
        corners = np.asarray(mesh.vertices, np.float64)[mesh.faces].reshape(-1, 3)
    except Exception as error:  # each of trimesh's parsers fails in its own way
        raise ValueError(f"{path} cannot be read as {kind.upper()}: {error}") from error
    if not len(corners):
        raise ValueError(f"{path} holds no triangles")
    if not np.isfinite(corners).all():
        raise ValueError(f"{path} has a vertex that is not finite")
    vertices, faces = np.unique(corners + 0.0, axis=0, return_inverse=True)
    return vertices, faces.reshape(-1, 3).astype(np.int32)


def write_mesh(path: str | os.PathLike[str], vertices: Any, faces: Any) -> None:
    """Save triangles as OBJ, STL or PLY, as the name's suffix says."""
    path = Path(path)
    mesh = _trimesh().Trimesh(np.asarray(vertices), np.asarray(faces).reshape(-1, 3), process=False)
    data = mesh.export(file_type=_format(path))
    if isinstance(data, str):
        data = data.encode() if len(mesh.vertices) else b""  # or trimesh would write one vertex without coordinates
    path.write_bytes(data)
