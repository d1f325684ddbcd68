"""A balanced tree of boxes round triangles, which needs neither pointers nor a stack.

Node 1 is the root and node k has the children 2k and 2k + 1. With n triangles, nodes n to 2n - 1 are the leaves.
"""

from collections.abc import Iterator
from typing import Any

from glisk import _core as ti
from glisk.algorithms._primitives import sort
from glisk.algorithms._triangles import TINY

MAX_TRIANGLES = 1 << 24
# Threads that run in step take this many nodes, and then a triangle if they have reached one. With fewer, few threads
# share each triangle's test; with more, most wait for the slowest.
STEPS_A_TURN = 3
_MOST_KEY_BITS = 22  # of a position within its node: all that a float has


@ti.func
def lesser(a: Any, b: Any) -> Any:
    """A minimum that spends nothing on passing a NaN on."""
    return ti.select(a < b, a, b)


@ti.func
def greater(a: Any, b: Any) -> Any:
    return ti.select(a > b, a, b)


@ti.data_oriented
class Tree:
    def __init__(self, vertices: Any, faces: Any) -> None:
        self.vertices, self.faces = vertices, faces
        self.count = faces.shape[0]
        self.depth = (self.count - 1).bit_length()
        # For each axis, the centres of a node's two children and then their half-widths: three loads test both.
        self._bounds = ti.Vector.field(4, float, 3 * self.count, layout=ti.Layout.AOS)
        self._corners = ti.Vector.field(4, float, 3 * self.count, layout=ti.Layout.AOS)
        self._face_of_leaf = ti.field(ti.i32, self.count)
        self._keys, self._order = ti.ndarray(ti.i32, self.count), ti.ndarray(ti.i32, self.count)

    def build(self) -> None:
        """Halve every node along the axis on which its triangles' centres spread most: one sort for each level."""
        self._number(self._order)
        for level in range(self.depth - 1):
            self._fit(level, centres=True)
            self._make_keys(self._keys, level, min(31 - level, _MOST_KEY_BITS))
            sort(self._keys, self._order)
        self.refit()

    def refit(self) -> None:
        self._fit(0, centres=False)

    def _fit(self, top: int, centres: bool) -> None:
        self._fill_leaves(self._order, centres)
        for level in range(self.depth - 1, top - 1, -1):
            self._fit_nodes(1 << level, min(2 << level, self.count))

    @ti.func
    def corners(self, leaf: int) -> Any:
        return [self._corners[3 * leaf + k].xyz for k in ti.static(range(3))]

    @ti.func
    def face(self, leaf: int) -> Any:
        return self._face_of_leaf[leaf]

    @ti.func
    def box(self, node: int) -> Any:
        """The lower and upper corners of a node that is not a leaf."""
        bounds = ti.Matrix.rows([self._bounds[3 * node + axis] for axis in ti.static(range(3))])
        lower, upper = bounds[:, :2] - bounds[:, 2:], bounds[:, :2] + bounds[:, 2:]
        return lesser(lower[:, 0], lower[:, 1]), greater(upper[:, 0], upper[:, 1])

    @ti.func
    def near(self, point: Any, limit: ti.Template) -> Iterator[int]:
        """The leaves whose boxes' squared distance is within `limit`, which the caller may lower as it goes."""
        for leaf in self._walk(self._squared_distances, point, limit):  # noqa: UP028
            yield leaf

    @ti.func
    def along(self, origin: Any, direction: Any, limit: ti.Template) -> Iterator[int]:
        """The leaves whose boxes a ray enters within `limit`."""
        # Boxes are widened by more than rounding can move a triangle.
        margin = ti.zero(origin.x)
        if ti.static(self.count > 1):
            lower, upper = self.box(1)
            margin = 1e-6 * (abs(origin) + greater(-lower, upper)).max()
        pace = 1 / ti.select(abs(direction) < 1e-18, 1e-18, direction)
        ray = ti.Matrix.rows([origin, pace, margin * abs(pace)])
        for leaf in self._walk(self._entries, ray, limit):  # noqa: UP028
            yield leaf

    @ti.func
    def _squared_distances(self, node: int, point: Any) -> Any:
        total = ti.zero(point.xy)
        for axis in ti.static(range(3)):
            bounds = self._bounds[3 * node + axis]
            gap = abs(bounds.xy - point[axis]) - bounds.zw
            total += (gap + abs(gap)) ** 2  # a maximum would take twice the instructions
        return total / 4

    @ti.func
    def _entries(self, node: int, ray: Any) -> Any:
        enter, leave = ti.zero(ray[0, :2]), ti.zero(ray[0, :2])
        for axis in ti.static(range(3)):
            bounds, (start, pace, margin) = self._bounds[3 * node + axis], ray[:, axis]
            middle, half = (bounds.xy - start) * pace, bounds.zw * abs(pace) + margin
            enter = greater(enter, middle - half)
            leave = lesser(leave, middle + half) if ti.static(axis) else middle + half
        return ti.select(enter <= leave, enter, ti.math.inf)

    @ti.func
    def _walk(self, costs_of: ti.Template, query: Any, limit: ti.Template) -> Iterator[int]:
        """The leaves that cost less than `limit`, taking each node's cheaper child first.

        Bit k of `waiting` says that the sibling of the ancestor k levels up is still to come. The root's is 0, the end.
        """
        node, waiting = ti.i32(1), ti.i32(1)
        while node > 0:
            for _ in range(STEPS_A_TURN):
                if 0 < node < self.count:
                    first, second = costs_of(node, query)
                    if first < limit or second < limit:
                        node = 2 * node + ti.i32(second < first or not first < limit)
                        waiting = 2 * waiting + ti.i32(first < limit and second < limit)
                    else:
                        node, waiting = _next_waiting(node, waiting)
            if node >= self.count:
                yield node - self.count
                node, waiting = _next_waiting(node, waiting)

    @ti.func
    def _leaf_at(self, place: int) -> Any:
        """The node of the leaf that is `place` from the left. Those on the deepest level come first."""
        node = place + (1 << self.depth)
        return ti.select(node < 2 * self.count, node, node - self.count)

    @ti.kernel
    def _number(self, order: ti.Template) -> None:
        for place in range(self.count):
            order[place] = place

    @ti.kernel
    def _fill_leaves(self, order: ti.Template, centres: bool) -> None:
        for place in range(self.count):
            leaf, face = self._leaf_at(place) - self.count, order[place]
            corners = [self.vertices[index] for index in self.faces[face]]
            self._face_of_leaf[leaf] = face
            for k in ti.static(range(3)):
                self._corners[3 * leaf + k] = ti.Vector([*ti.select(centres, sum(corners) / 3, corners[k]), 0])

    @ti.kernel
    def _fit_nodes(self, first: ti.i32, end: ti.i32) -> None:
        for node in range(first, end):
            bounds = ti.Matrix.zero(float, 3, 4)
            for side in ti.static(range(2)):
                child, lower, upper = 2 * node + side, bounds[:, 0], bounds[:, 0]
                if child < self.count:
                    lower, upper = self.box(child)
                else:
                    a, b, c = self.corners(child - self.count)
                    lower, upper = lesser(lesser(a, b), c), greater(greater(a, b), c)
                centre = (lower + upper) / 2
                bounds[:, side], bounds[:, side + 2] = centre, greater(upper - centre, centre - lower) * (1 + 3e-7)
            for axis in ti.static(range(3)):
                self._bounds[3 * node + axis] = bounds[axis, :]

    @ti.kernel
    def _make_keys(self, keys: ti.Template, level: ti.i32, bits: ti.i32) -> None:
        """Keys that keep each triangle in its node of this level, and order it along that node's longest side."""
        for place in range(self.count):
            leaf = self._leaf_at(place)
            node = leaf >> (31 - ti.math.clz(leaf) - level)
            lower, upper = self.box(node)
            sides, offset = upper - lower, self.corners(leaf - self.count)[0] - lower
            longest = sides.max()
            along = offset.x if sides.x == longest else offset.y if sides.y == longest else offset.z
            steps = ti.math.clamp(ti.i32(along / (longest + TINY) * (1 << bits)), 0, (1 << bits) - 1)
            keys[place] = (node - (1 << level)) << bits | steps


@ti.func
def _next_waiting(node: Any, waiting: Any) -> Any:
    levels = ti.math.popcnt(~waiting & (waiting - 1)) & 31
    return (node >> levels) ^ 1, (waiting >> levels) ^ 1
