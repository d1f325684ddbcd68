"""Triangles from and to OBJ, STL and PLY files, through trimesh."""

import codecs
import io
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.files import replacing

FORMATS = ("obj", "stl", "ply")
_PLY_TYPES = {
    "char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d",
    "int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I", "int64": "q", "uint64": "Q",
    "float16": "e", "float32": "f", "float64": "d",
}  # fmt: skip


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
    _, end, rest = data.lower().rpartition(b"endsolid")
    if not end or re.search(rb"[\r\n]\s*(solid|facet)\b", rest):
        raise ValueError("it is cut short, or is another kind of file")
    return _ascii(data)


def _ply_elements(header: bytes) -> list[tuple[int, list[list[str]]]]:
    """Each element's rows, and its properties' types: one for a number, and two for a list."""
    elements: list[tuple[int, list[list[str]]]] = []
    for key, *words in filter(None, map(str.split, header.decode().splitlines())):
        if key == "element":
            elements.append((int(words[1]), []))
        elif key == "property":
            elements[-1][1].append(words[words[0] == "list" : -1])
    return elements


def _ply_as_text(header: bytes, body: bytes) -> bytes:
    """A binary PLY's rows. trimesh reads lists of mixed lengths only from text."""
    order, stream = ">" if b"binary_big_endian" in header else "<", io.BytesIO(body)

    def take(kind: str, count: int) -> tuple[Any, ...]:
        layout = f"{order}{count}{_PLY_TYPES[kind]}"
        if count < 0 or (size := struct.calcsize(layout)) > len(body) - stream.tell():
            raise ValueError("it is cut short")
        return struct.unpack(layout, stream.read(size))

    lines = []
    for rows, properties in _ply_elements(header):
        for _ in range(rows if properties else 0):
            row: list[Any] = []
            for first, *listed in properties:
                row += take(first, 1)
                row += take(listed[0], row[-1]) if listed else ()
            lines.append(" ".join(map(str, row)))
    if stream.read().strip():
        raise ValueError("it is longer than its header says")
    return "\n".join(lines).encode()


def _plain_ply(data: bytes) -> bytes:
    header, end, body = data.partition(b"end_header")
    if not end:
        raise ValueError("it is cut short, or is another kind of file")
    header, body = _ascii(header), body.partition(b"\n")[2]
    elements = _ply_elements(header)
    if not re.search(rb"format\s+ascii", header):
        # Each property's bytes, if every list has three items.
        sizes = [
            rows * struct.calcsize("<" + _PLY_TYPES[first] + "".join(3 * _PLY_TYPES[kind] for kind in listed))
            for rows, properties in elements
            for first, *listed in properties
        ]
        if sum(sizes) == len(body):
            return header + end + b"\n" + body
        header, body = re.sub(rb"format\s+binary\w+", b"format ascii", header), _ply_as_text(header, body)
    lines = iter(body.strip().splitlines())
    for rows, properties in elements:
        for _ in range(rows):
            words, used = next(lines, b"").split(), 0
            for kinds in properties:
                used += 1 + (int(float(words[used])) if kinds[1:] and used < len(words) else 0)
            if len(words) < max(used, 1):
                raise ValueError("it is cut short")
    return header + end + b"\n" + body


def read_mesh(path: str | os.PathLike[str]) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    """The vertices and triangles of an OBJ, STL or PLY file. Vertices at the same place become one."""
    path, trimesh = Path(path), _trimesh()
    kind, data = _format(path), path.read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        data = {"obj": _plain_obj, "stl": _plain_stl, "ply": _plain_ply}[kind](data)
        mesh = trimesh.load(io.BytesIO(data), kind, force="mesh", process=False, skip_materials=True)
        if len(mesh.faces) and mesh.faces.min() < 0:
            raise ValueError("a face has a negative index")
        corners = np.asarray(mesh.vertices, np.float64)[mesh.faces].reshape(-1, 3)
    except Exception as error:  # each of trimesh's parsers fails in its own way
        raise ValueError(f"{path} cannot be read as {kind.upper()}: {error}") from error
    if not len(corners):
        raise ValueError(f"{path} holds no triangles")
    if not np.isfinite(corners).all():
        raise ValueError(f"{path} has a vertex that is not finite")
    vertices, faces = np.unique(corners + 0.0, axis=0, return_inverse=True)
    return vertices, faces.reshape(-1, 3).astype(np.int32)


def _rows(name: str, given: Any, kinds: str, what: str) -> NDArray[Any]:
    array = np.asarray(given)
    if array.ndim == 1 and len(array) % 3 == 0:
        array = array.reshape(-1, 3)
    if array.ndim != 2 or array.shape[1] != 3 or array.size and array.dtype.kind not in kinds:
        raise ValueError(f"`{name}` must be rows of three {what}, not {array.dtype} of shape {array.shape}")
    return array


def write_mesh(path: str | os.PathLike[str], vertices: Any, faces: Any) -> None:
    """Save triangles as OBJ, STL or PLY, as the name's suffix says. The file is replaced wholly or not at all."""
    path, trimesh = Path(path), _trimesh()
    points, triangles = _rows("vertices", vertices, "fiu", "numbers"), _rows("faces", faces, "iu", "integers")
    check_triangles(points, triangles)
    if (kind := _format(path)) == "obj":  # trimesh would round to eight decimal places
        lines = [f"v {x!s} {y!s} {z!s}\n" for x, y, z in points]
        data = "".join(lines + [f"f {a + 1} {b + 1} {c + 1}\n" for a, b, c in triangles.tolist()]).encode()
    else:
        data = trimesh.Trimesh(points, triangles, process=False).export(file_type=kind)
    with replacing(path) as draft:
        draft.write_bytes(data)


def check_triangles(points: NDArray[Any], triangles: NDArray[Any]) -> None:
    if not np.isfinite(points).all():
        raise ValueError(f"vertex {np.isfinite(points).all(axis=1).argmin()} is not finite")
    if triangles.size and (triangles.min() < 0 or triangles.max() >= len(points)):
        face = ((triangles < 0) | (triangles >= len(points))).any(axis=1).argmax()
        raise ValueError(f"face {face} is {triangles[face].tolist()}, but there are {len(points)} vertices")
