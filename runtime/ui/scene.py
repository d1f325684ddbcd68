"""A 3-D scene: what a program declares in one frame."""

from __future__ import annotations

import copy
import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from glisk.runtime import session
from glisk.runtime.devices.base import Device, Span, round_up
from glisk.runtime.ui import sources
from glisk.runtime.ui.camera import Camera
from glisk.runtime.ui.sources import Source

GREY = (0.5, 0.5, 0.5)
MAX_LIGHTS = 32


@dataclass
class Item:
    """`count` particles, line ends or triangle corners, and what the shader needs to draw them."""

    count: int
    inputs: dict[str, Any]
    instances: int = 1
    wireframe: bool = False


@dataclass
class Contents:
    camera: Camera | None = None
    ambient: tuple[float, ...] | None = None
    lights: list[tuple[tuple[float, ...], tuple[float, ...]]] = field(default_factory=list)
    floors: list[Item] = field(default_factory=list)
    meshes: list[Item] = field(default_factory=list)
    particles: list[Item] = field(default_factory=list)
    lines: list[Item] = field(default_factory=list)
    liquids: list[Item] = field(default_factory=list)


class Scene:
    """Declare a camera, lights and shapes in any order, then draw them with `canvas.scene(scene)`.

    Offsets and counts choose part of an array. With `indices`, `vertex_offset` is added to every index.
    """

    def __init__(self) -> None:
        self._contents = Contents()
        self._copies: list[Span] = []
        self._spare_copies: list[Span] = []
        self._device: Device | None = None

    def set_camera(self, camera: Camera) -> None:
        self._contents.camera = copy.copy(camera)

    def ambient_light(self, color: Any) -> None:
        """Light that reaches every surface equally. It stays until it is set again."""
        self._contents.ambient = sources.vector(color, "color")

    def point_light(self, pos: Any, color: Any) -> None:
        """A light for this frame. A scene given no light of either kind is lit by a sky and a sun."""
        if len(self._contents.lights) == MAX_LIGHTS:
            raise ValueError(f"a scene has at most {MAX_LIGHTS} point lights")
        self._contents.lights.append((sources.vector(pos, "pos"), sources.vector(color, "color")))

    def particles(
        self,
        centers: Any,
        radius: float,
        color: Any = GREY,
        per_vertex_color: Any = None,
        per_vertex_radius: Any = None,
        index_offset: int = 0,
        index_count: int | None = None,
    ) -> None:
        """Spheres."""
        points = sources.points(centers, "centers", 3)
        first, count = _part(len(points), index_offset, index_count, "index")
        radii = sources.radii(radius, per_vertex_radius, first + count)
        colors = sources.colors(color, per_vertex_color, first + count)
        self._contents.particles.append(self._item(count, position=points, radius=radii, color=colors, first=first))

    def liquid(self, centers: Any, radius: float, color: Any = (0.1, 0.45, 0.8)) -> None:
        """A smooth, see-through surface around particles, whose radius should be about their spacing."""
        points = sources.points(centers, "centers", 3)
        if not radius > 0:
            raise ValueError(f"`radius` must be positive, not {radius}")
        tint = sources.vector(color, "color")
        self._contents.liquids.append(self._item(len(points), position=points, size=float(radius), tint=tint))

    def lines(
        self,
        vertices: Any,
        width: float,
        indices: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
    ) -> None:
        """A line, `width` pixels wide, for every two vertices or for every two `indices` into them."""
        count, inputs = _select(vertices, indices, vertex_offset, vertex_count, index_offset, index_count)
        colors = sources.colors(color, per_vertex_color, len(inputs["position"]))
        self._contents.lines.append(self._item(count // 2 * 2, color=colors, width=float(width), **inputs))

    def box(self, lower: Any, upper: Any, width: float = 1.5, color: Any = (0.7, 0.75, 0.8)) -> None:
        """The twelve edges of a box."""
        ranges = zip(sources.vector(lower, "lower"), sources.vector(upper, "upper"), strict=True)
        edges = [(corner, corner | axis) for corner in range(8) for axis in (1, 2, 4) if not corner & axis]
        self.lines(list(itertools.product(*ranges)), width, edges, color)

    def floor(self, height: float = 0.0, color: Any = (0.32, 0.35, 0.4), spacing: float = 0.1) -> None:
        """Level ground at y = `height`, ruled every `spacing`, fading into the distance."""
        if not spacing > 0:
            raise ValueError(f"`spacing` must be positive, not {spacing}")
        tint = sources.vector(color, "color")
        self._contents.floors.append(Item(3, {"height": float(height), "tint": tint, "spacing": float(spacing)}))

    def mesh(
        self,
        vertices: Any,
        indices: Any = None,
        normals: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        two_sided: bool = False,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
        show_wireframe: bool = False,
    ) -> None:
        """A triangle for every three vertices or `indices`. Normals are averaged from the triangles unless given."""
        part = vertex_offset, vertex_count, index_offset, index_count
        self.mesh_instance(
            vertices, indices, normals, color, per_vertex_color, two_sided, None, 0, None, *part, show_wireframe
        )

    def mesh_instance(
        self,
        vertices: Any,
        indices: Any = None,
        normals: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        two_sided: bool = False,
        transforms: Any = None,
        instance_offset: int = 0,
        instance_count: int | None = None,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
        show_wireframe: bool = False,
    ) -> None:
        """A mesh, once for each 4x4 matrix in `transforms`."""
        count, inputs = _select(vertices, indices, vertex_offset, vertex_count, index_offset, index_count)
        total, instances = len(inputs["position"]), 1
        inputs["color"] = sources.colors(color, per_vertex_color, total)
        if normals is not None:
            inputs["normal"] = sources.each(normals, "normals", total, (3,), "3-vectors")
        if transforms is not None:
            inputs["transforms"] = matrices = sources.elements(transforms, "transforms", (16,), "4x4 matrices")
            inputs["first_instance"], instances = _part(len(matrices), instance_offset, instance_count, "instance")
        item = self._item(count // 3 * 3, two_sided=bool(two_sided), **inputs)
        self._contents.meshes.append(replace(item, instances=instances, wireframe=bool(show_wireframe)))

    def _take(self) -> Contents:
        contents = self._contents
        if contents.camera is None:
            raise RuntimeError("the scene has no camera: call scene.set_camera(camera) before canvas.scene(scene)")
        self._start_frame()
        return contents

    def _start_frame(self) -> None:
        self._contents = Contents(self._contents.camera, self._contents.ambient)
        if self._copies:
            self._spare_copies, self._copies = self._copies, []

    def _item(self, count: int, **inputs: Any) -> Item:
        return Item(count, {name: self._keep(it) if isinstance(it, Source) else it for name, it in inputs.items()})

    def _keep(self, source: Source) -> Source:
        """Drawing waits for the lights and the camera, and by then the program may have reused the array."""
        data = source.data
        if isinstance(data, np.ndarray):
            return replace(source, data=data.copy())
        device = session.current().device
        if device is not self._device:
            self._device, self._copies, self._spare_copies = device, [], []
        spare = self._spare_copies.pop(0) if self._spare_copies else None
        if spare is None or spare.size != data.size:
            spare = Span(device.allocate(round_up(data.size, 16)), 0, data.size)
        device.copy(spare, data)
        self._copies.append(spare)
        return replace(source, data=spare)


def _part(total: int, offset: int, count: int | None, kind: str) -> tuple[int, int]:
    """The first and the number of the chosen elements that exist."""
    if offset < 0 or (count or 0) < 0:
        raise ValueError(f"`{kind}_offset` and `{kind}_count` cannot be negative")
    first = min(int(offset), total)
    return first, min(total - first, total if count is None else int(count))


def _select(
    vertices: Any,
    indices: Any,
    vertex_offset: int,
    vertex_count: int | None,
    index_offset: int,
    index_count: int | None,
) -> tuple[int, dict[str, Any]]:
    """How many vertices there are to draw, and the inputs that find them."""
    points = sources.points(vertices, "vertices", 3)
    base, count = _part(len(points), vertex_offset, vertex_count, "vertex")
    if indices is None:
        return count, {"position": points, "first": base}
    order = sources.indices(indices)
    first, count = _part(order.scalars, index_offset, index_count, "index")
    return count, {"position": points, "indices": order, "first": first, "base": base}
