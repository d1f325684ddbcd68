"""A triangle mesh that kernels can query."""

import math
import os
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from glisk import _core as ti
from glisk.algorithms._mesh_files import check_triangles, read_mesh
from glisk.algorithms._tree import MAX_TRIANGLES, Tree
from glisk.algorithms._triangles import TINY, frame_of, nearest, pierce


def _rows_of_three(name: str, given: Any, kinds: str, what: str) -> NDArray[Any]:
    array = np.asarray(given)
    if array.ndim == 1 and len(array) % 3 == 0:
        array = array.reshape(-1, 3)
    if array.ndim != 2 or array.shape[1] != 3 or not len(array) or array.dtype.kind not in kinds:
        raise ValueError(f"`{name}` must be one or more rows of three {what}, not {array.dtype} of shape {array.shape}")
    return array


def _examine_edges(faces: NDArray[Any]) -> tuple[bool, bool]:
    """Whether no edge borders a hole, and whether the triangles at each other edge agree on which side is out."""
    start, end = faces.ravel().astype(np.int64), faces[:, [1, 2, 0]].ravel().astype(np.int64)
    edges = np.sort((np.minimum(start, end) << 32 | np.maximum(start, end) << 1 | (start < end))[start != end])
    firsts = np.flatnonzero(np.diff(edges >> 1, prepend=-1))
    uses, forwards = np.diff(firsts, append=len(edges)), np.add.reduceat(edges & 1, firsts)
    paired = uses % 2 == 0
    return bool(paired.all()), bool((2 * forwards == uses)[paired].all())


@ti.data_oriented
class Mesh:
    """Triangles in 3-D, with a tree of bounding boxes for the queries that kernels make.

    `vertices` and `faces` are fields. After moving the vertices, call `refit`.
    """

    def __init__(self, vertices: Any, faces: Any) -> None:
        points = _rows_of_three("vertices", vertices, "fiu", "numbers")
        triangles = _rows_of_three("faces", faces, "iu", "integers")
        if len(triangles) > MAX_TRIANGLES:
            raise ValueError(f"a mesh may have {MAX_TRIANGLES:,} triangles, not {len(triangles):,}")
        check_triangles(points, triangles)
        self.closed, self._wound_alike = _examine_edges(triangles)
        self.vertices = ti.Vector.field(3, float, len(points))
        self.faces = ti.Vector.field(3, ti.i32, len(triangles))
        self.vertices.from_numpy(points)
        self.faces.from_numpy(triangles)
        self._tree = Tree(self.vertices, self.faces)
        self.rebuild()

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The mesh in an OBJ, STL or PLY file."""
        return cls(*read_mesh(path))

    def refit(self) -> None:
        """Follow `vertices` as they are now. Queries stay right, but slow down if neighbouring triangles part."""
        self._tree.refit()

    def rebuild(self) -> None:
        """Like `refit`, but also regroup the triangles."""
        self._tree.build()

    @ti.func
    def closest_point(self, point: Any, max_distance: float = math.inf) -> Any:
        """The place on the surface that is nearest to `point`, if one is closer than `max_distance`."""
        here = ti.cast(point, float)
        limit, found, weights = max_distance * abs(max_distance), ti.i32(-1), ti.zero(here.xy)
        if not _is_finite(here):
            limit = 0
        for leaf in self._tree.near(here, limit):
            a, b, c = self._tree.corners(leaf)
            squared, where = nearest(a - here, b - here, c - here)
            if squared < limit:
                limit, found, weights = squared, leaf, where
        return self._hit(found, ti.sqrt(limit) if found >= 0 else max_distance, weights)

    @ti.func
    def cast_ray(self, origin: Any, direction: Any, max_distance: float = math.inf) -> Any:
        """Where a ray first meets either side of the surface, if it does before `max_distance`."""
        start, heading = ti.cast(origin, float), ti.cast(direction, float)
        heading = (heading / abs(heading).max()).normalized()  # its square may be beyond a float's range
        limit, found, weights, frame = max_distance, ti.i32(-1), ti.zero(start.xy), frame_of(heading)
        if not _is_finite(start + heading):
            limit = 0
        for leaf in self._tree.along(start, heading, limit):
            a, b, c = self._tree.corners(leaf)
            winding, distance, where = pierce(frame @ (a - start), frame @ (b - start), frame @ (c - start))
            if winding != 0 and 0 <= distance < limit:
                limit, found, weights = distance, leaf, where
        return self._hit(found, limit if found >= 0 else max_distance, weights)

    @ti.func
    def contains(self, point: Any) -> Any:
        """Whether the surface encloses `point`. If it has holes, rays along the three axes vote."""
        here, votes = ti.cast(point, float), 0
        for ray in range(1 if ti.static(self.closed) else 3):
            if ray < 2 or votes == 1:
                votes += self._encloses(here, ti.Vector([ray == 0, ray == 1, ray == 2]).cast(float))
        return votes > (0 if ti.static(self.closed) else 1)

    @ti.func
    def signed_distance(self, point: Any, max_distance: float = math.inf) -> Any:
        """The distance to the surface, but at most `max_distance`; negative inside."""
        distance = self.closest_point(point, max_distance).distance
        return -distance if self.contains(point) else distance

    @ti.func
    def _encloses(self, start: Any, axis: Any) -> Any:
        """Whether a ray leaves the surface more or less often than it enters."""
        limit, total = math.inf if _is_finite(start) else 0.0, 0
        for leaf in self._tree.along(start, axis, limit):
            corners = [corner - start for corner in self._tree.corners(leaf)]
            a, b, c = [ti.select(axis.x > 0, p.yzx, ti.select(axis.y > 0, p.zxy, p)) for p in corners]
            winding, distance, _ = pierce(a, b, c)
            total += winding if distance > 0 else 0
        return total != 0 if ti.static(self._wound_alike) else total % 2 != 0

    @ti.func
    def _hit(self, leaf: Any, distance: Any, weights: Any) -> Any:
        zero = ti.Vector.zero(float, 3)
        hit = ti.Struct(face=ti.i32(-1), distance=distance, position=zero, normal=zero, weights=zero)
        if leaf >= 0:
            a, b, c = self._tree.corners(leaf)
            normal = (b - a).cross(c - a)
            hit.face, hit.weights = self._tree.face(leaf), ti.Vector([1 - weights.sum(), *weights])
            hit.position = a + weights.x * (b - a) + weights.y * (c - a)
            hit.normal = (normal / (abs(normal).max() + TINY)).normalized(TINY)
        return hit


@ti.func
def _is_finite(vector: Any) -> Any:
    return (abs(vector) < math.inf).all()
