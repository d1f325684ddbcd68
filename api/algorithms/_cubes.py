"""Marching cubes (Lorensen and Cline, 1987), with a table worked out from the cube's faces.

Corner c of a cube lies at (c & 1, c >> 1 & 1, c >> 2). An edge is its lower corner and its axis.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk import _core as ti
from glisk.algorithms._arrays import index, length, require_array
from glisk.algorithms._primitives import prefix_sum
from glisk.transpiler.errors import KernelRuntimeTypeError
from glisk.types import NDArray as DeviceArray

Edge = tuple[int, int]
MOST_TRIANGLES = 5  # in one cube
MAX_SAMPLES = 2**31 // MOST_TRIANGLES
Array = DeviceArray[Any]


def _sides() -> Iterator[list[int]]:
    """Each face of the cube, as its corners in anticlockwise order seen from outside."""
    for axis in range(3):
        u, v = 1 << (axis + 1) % 3, 1 << (axis + 2) % 3
        yield [0, v, u + v, u]
        yield [(1 << axis) + corner for corner in (0, u, u + v, v)]


def _edge(a: int, b: int) -> Edge:
    return min(a, b), (a ^ b).bit_length() - 1


def _outlines(case: int) -> Iterator[list[Edge]]:
    """The loops in which the surface meets the cube's faces, when the bits of `case` are the corners inside it.

    On a face, a line cuts off each run of inside corners. That depends on the face alone, so neighbours leave no crack.
    """
    following = {}
    for corners in _sides():
        steps = [(a, b) for a, b in itertools.pairwise([*corners, corners[0]]) if (case >> a ^ case >> b) & 1]
        for step, later in itertools.pairwise([*steps, *steps[:1]]):
            if case >> step[1] & 1:
                following[_edge(*step)] = _edge(*later)
    while following:
        loop = [min(following)]
        while (edge := following.pop(loop[-1])) != loop[0]:
            loop.append(edge)
        yield loop


def _fan(loop: list[Edge]) -> list[Edge]:
    """Triangles that span a loop, with no new side on a face of the cube, where the neighbour might put one too."""
    sides = [{_edge(a, b) for a, b in itertools.pairwise([*corners, corners[0]])} for corners in _sides()]
    turns = (loop[k:] + loop[:k] for k in range(len(loop)))
    apex, *rim = next(turn for turn in turns if not any({turn[0], e} <= side for e in turn[2:-1] for side in sides))
    return [edge for pair in itertools.pairwise(rim) for edge in (apex, *pair)]


@functools.cache
def _table() -> NDArray[np.int32]:
    """For each case, its number of triangles, and then their corners as `4 * corner + axis`."""
    table = np.zeros((256, 1 + 3 * MOST_TRIANGLES), np.int32)
    for case, row in enumerate(table):
        edges = [4 * corner + axis for loop in _outlines(case) for corner, axis in _fan(loop)]
        row[: 1 + len(edges)] = len(edges) // 3, *edges
    return table


def marching_cubes(
    values: Any, level: float = 0.0, origin: Sequence[float] = (0, 0, 0), spacing: float | Sequence[float] = 1.0
) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """The vertices and triangles of the surface where a 3-D array equals `level`. It faces the greater values.

    The array's first sample lies at `origin`, and the others follow `spacing` apart.
    """
    start, step = np.asarray(origin, float), np.asarray(spacing, float)
    if (
        start.shape != (3,)
        or step.shape not in [(), (3,)]
        or not (np.isfinite(start + step + level) & (step > 0)).all()
    ):
        raise ValueError(
            f"`level` must be finite, `origin` three numbers, and `spacing` one or three positive ones, "
            f"not {level}, {origin} and {spacing}"
        )
    if isinstance(values, np.ndarray):
        given, values = values, ti.ndarray(float, values.shape)
        values.from_numpy(given - np.float64(level))  # before any digits are lost
        level = 0.0
    require_array("values", values, scalars=True)
    if len(values.shape) != 3 or min(values.shape) < 2 or length(values) > MAX_SAMPLES:
        raise KernelRuntimeTypeError(
            f"`values` must have three axes of two or more samples, and at most {MAX_SAMPLES:,} in all, "
            f"but its shape is {values.shape}"
        )
    table, height = ti.ndarray(ti.i32, _table().shape), ti.ndarray(ti.f64 if values.dtype is ti.f64 else float, 1)
    height.fill(level)
    table.from_numpy(_table())
    cases, first_vertex, first_face = (ti.ndarray(ti.i32, length(values) + 1) for _ in range(3))
    if (bad := _classify(values, height, table, cases, first_vertex, first_face)) < length(values):
        raise ValueError(f"`values` is not a number at {index(values, bad)}")
    prefix_sum(first_vertex, exclusive=True)
    prefix_sum(first_face, exclusive=True)
    vertex_count, face_count = first_vertex[length(values)], first_face[length(values)]
    vertices, faces = ti.Vector.ndarray(3, float, vertex_count or 1), ti.Vector.ndarray(3, ti.i32, face_count or 1)
    _connect(values, height, table, cases, first_vertex, first_face, vertices, faces)
    return vertices.to_numpy()[:vertex_count] * step + start, faces.to_numpy()[:face_count]


@ti.func
def _place(values: ti.Template, sample: Any) -> Any:
    _, rows, columns = values.shape
    return ti.Vector([sample // (rows * columns), sample // columns % rows, sample % columns])


@ti.func
def _stride(values: ti.Template, corner: Any) -> Any:
    """How many samples after a cube's first corner another comes."""
    return ((corner & 1) * values.shape[1] + (corner >> 1 & 1)) * values.shape[2] + (corner >> 2)


@ti.func
def _cut_axes(case: Any) -> Any:
    """A bit for each edge from the cube's first corner that the surface cuts. Those are the cube's own vertices."""
    return ((case >> 1 & 3) | (case >> 2 & 4)) ^ (7 * (case & 1))


@ti.kernel
def _classify(values: ti.Template, level: Array, table: Array, cases: Array, vertices: Array, faces: Array) -> ti.i32:
    """Find each cube's case, and count its vertices and faces. Returns the first sample that is NaN, or the length."""
    bad: int = length(values)
    for sample in range(length(values)):
        # A cube on the far border is flattened onto it, and has vertices but no faces.
        room = _place(values, sample) + 1 < ti.Vector(values.shape)
        axes, case = ti.i32(room.x) + 2 * room.y + 4 * room.z, 0
        for corner in ti.static(range(8)):
            case |= ti.i32(values[index(values, sample + _stride(values, corner & axes))] < level[0]) << corner
        cases[sample], vertices[sample] = case, ti.math.popcnt(_cut_axes(case))
        faces[sample] = table[case, 0] if axes == 7 else 0
        if ti.math.isnan(float(values[index(values, sample)])):
            ti.atomic_min(bad, sample)
    return bad


@ti.kernel
def _connect(
    values: ti.Template,
    level: Array,
    table: Array,
    cases: Array,
    first_vertex: Array,
    first_face: Array,
    vertices: Array,
    faces: Array,
) -> None:
    for sample in range(length(values)):
        case, vertex = cases[sample], first_vertex[sample]
        for axis in ti.static(range(3)):
            if _cut_axes(case) >> axis & 1:
                here = abs(values[index(values, sample)] - level[0])
                there = abs(values[index(values, sample + _stride(values, 1 << axis))] - level[0])
                share = here / (here + there) if here < math.inf else 1 if there < math.inf else 0.5
                vertices[vertex] = _place(values, sample) + share * ti.Vector.unit(3, axis)
                vertex += 1
        for triangle in range(first_face[sample + 1] - first_face[sample]):
            face = ti.Vector.zero(ti.i32, 3)
            for k in ti.static(range(3)):
                edge = table[case, 1 + 3 * triangle + k]
                owner = sample + _stride(values, edge >> 2)
                face[k] = first_vertex[owner] + ti.math.popcnt(_cut_axes(cases[owner]) & ((1 << (edge & 3)) - 1))
            faces[first_face[sample] + triangle] = face
