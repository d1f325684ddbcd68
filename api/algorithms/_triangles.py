"""One triangle against a point or a line. Each corner is given as seen from the query."""

from typing import Any

from glisk import _core as ti

TINY = 1e-30


@ti.func
def _nearest_on_edge(start: Any, along: Any) -> Any:
    return ti.math.clamp(-start.dot(along) / (along.norm_sqr() + TINY), 0, 1)


@ti.func
def nearest(a: Any, b: Any, c: Any) -> Any:
    """The squared distance to the triangle, and the weights of `b` and `c` at its nearest point.

    Every candidate lies in the triangle, however the arithmetic rounds, so slivers and points are no special case.
    """
    ab, ac = b - a, c - a
    on_ab, on_ac, on_bc = _nearest_on_edge(a, ab), _nearest_on_edge(a, ac), _nearest_on_edge(b, c - b)
    normal = ab.cross(ac)
    upright = normal * (1 / (abs(normal).max() + TINY))  # the normal's own square is a length's fourth power
    turn = upright.cross(a) * (1 / (upright.dot(normal) + TINY))
    inner = ti.Vector([-turn.dot(ac), turn.dot(ab)])
    weights = inner if inner.x >= 0 and inner.y >= 0 and inner.sum() <= 1 else ti.Vector([1 - on_bc, on_bc])
    least = (a + weights.x * ab + weights.y * ac).norm_sqr()
    for u, v, point in ti.static([(on_ab, 0, a + on_ab * ab), (0, on_ac, a + on_ac * ac)]):
        if point.norm_sqr() < least:
            least, weights = point.norm_sqr(), ti.Vector([u, v])
    return least, weights


@ti.func
def _crossing(p: Any, q: Any) -> Any:
    """1 if the edge crosses the positive x axis upwards, -1 if downwards, and otherwise 0.

    Products are compared, never subtracted, so the two triangles of an edge get exactly opposite answers.
    """
    upwards = (p.y <= 0) & (q.y > 0) & (p.x * q.y > q.x * p.y)
    downwards = (q.y <= 0) & (p.y > 0) & (q.x * p.y > p.x * q.y)
    return ti.i32(upwards) - ti.i32(downwards)


@ti.func
def pierce(a: Any, b: Any, c: Any) -> Any:
    """Where the z axis meets the triangle: its winding round it (0 for a miss), z, and the weights of `b` and `c`.

    A line through an edge or a corner meets just one of the triangles that lie side by side there.
    """
    weights = abs(ti.Vector([b.xy.cross(c.xy), c.xy.cross(a.xy), a.xy.cross(b.xy)])) + TINY
    weights *= 1 / weights.sum()
    return _crossing(a, b) + _crossing(b, c) + _crossing(c, a), weights.dot(ti.Vector([a.z, b.z, c.z])), weights.yz


@ti.func
def frame_of(direction: Any) -> Any:
    """The rotation that turns a unit vector into the z axis."""
    x, y, z = direction
    across = (ti.Vector([-y, x, 0]) if abs(x) > abs(z) else ti.Vector([0, -z, y])).normalized()
    return ti.Matrix.rows([across, direction.cross(across), direction])
