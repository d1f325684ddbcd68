"""Draws a 3-D scene, and lays it over a window's canvas."""

from __future__ import annotations

from typing import Any

import moderngl
import numpy as np
from numpy.typing import NDArray

from glisk.runtime import session
from glisk.runtime.ui.painter import Painter
from glisk.runtime.ui.renderer import OVER, SUM, Blend, Renderer, Size, Target
from glisk.runtime.ui.scene import Contents, Item
from glisk.runtime.ui.sources import Constant, Source

NORMALS_WIDTH = 1024
SHADOW_HEIGHT = 128
# The liquid's surface is smooth, so it is found at a lower resolution than the picture's.
LIQUID_HEIGHT = {"software": 300, "hardware": 720}
SMOOTHING = {"software": (1.8, 0.7), "hardware": (2.6, 1.2, 0.5)}  # each round's reach, in particle radii
TILE = 12
# Thickness adds up in the colour channels, while alpha keeps the nearest particle.
THICKEST_AND_NEAREST = Blend(moderngl.ONE, moderngl.ONE, moderngl.MAX)

# The camera's depth runs from 1 (near) to 0, OpenGL's from -1 to 1.
TO_OPENGL_DEPTH = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -2, 1], [0, 0, 0, 1]])


class Stage:
    """Shaders light things in the camera's coordinates. Depth lasts the whole frame, so that scenes can share it."""

    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._target: Target | None = None
        self._has_depth = False

    def start_frame(self) -> None:
        self._has_depth = False

    def draw(self, contents: Contents, painter: Painter, density: float) -> None:
        renderer, size = self._renderer, painter.layer.size
        shared: dict[str, Any] = _view_inputs(contents, size) | {"density": density}
        with renderer.active():
            target = self._clear(size)
            for item in contents.particles:
                renderer.draw(target, "spheres", 3 * item.count, depth=True, **shared, **item.inputs)
            for item in contents.meshes:
                self._draw_mesh(target, item, shared)
            for item in contents.floors:
                shadows = self._cast_shadows(contents, size, shared | {"height": item.inputs["height"]})
                renderer.fill(target, "floor", depth=True, shadows=shadows, **shared, **item.inputs)
            self._draw_lines(target, contents.lines, shared)
            for item in contents.liquids:
                self._draw_liquid(target, item, shared, painter)
            if contents.liquids:  # those behind it were seen through it; those in front were painted over
                self._draw_lines(target, contents.lines, shared)
            renderer.fill(painter.layer, "antialias", blend=OVER, picture=target.color)

    def read_depth(self, size: Size) -> NDArray[np.float32]:
        if self._target is None or not self._has_depth:
            return np.zeros(size, np.float32)
        with self._renderer.active():
            result = self._renderer.scratch("depth", size, "f4")
            self._renderer.fill(result, "copy", picture=self._target.depth)
            return np.ascontiguousarray(1 - result.read(1, "f4")[..., 0].T)

    def _clear(self, size: Size) -> Target:
        if self._target is None or self._target.size != size:
            self._target = Target(self._renderer.gl, size, depth=True)
        framebuffer = self._target.framebuffer
        framebuffer.depth_mask = not self._has_depth
        framebuffer.clear()
        framebuffer.depth_mask = self._has_depth = True
        return self._target

    def _draw_mesh(self, target: Target, item: Item, shared: dict[str, Any]) -> None:
        renderer = self._renderer
        normals = None if "normal" in item.inputs else self._sum_normals(item)
        renderer.gl.wireframe = item.wireframe
        try:
            options: dict[str, Any] = shared | item.inputs | {"summed_normals": normals}
            renderer.draw(target, "mesh", item.count, depth=True, instances=item.instances, **options)
        finally:
            renderer.gl.wireframe = False

    def _sum_normals(self, item: Item) -> moderngl.Texture:
        """Add each triangle's normal to its corners' texels. Blending does the scatter, with no compute shader."""
        position: Source = item.inputs["position"]
        indices: Source | None = item.inputs.get("indices")
        rows = 1 << (len(position) // NORMALS_WIDTH).bit_length()
        sums = self._renderer.scratch(f"normals {rows}", (NORMALS_WIDTH, rows), "f4")
        sums.framebuffer.clear()
        # A part of an indexed mesh is shaded as it would be in the whole.
        count, first = (item.count, item.inputs["first"]) if indices is None else (indices.scalars // 3 * 3, 0)
        inputs: dict[str, Any] = dict(position=position, indices=indices, first=first, base=item.inputs.get("base"))
        self._renderer.draw(sums, "normals", count, blend=SUM, mode=moderngl.POINTS, **inputs)
        return sums.color

    def _cast_shadows(self, contents: Contents, size: Size, shared: dict[str, Any]) -> moderngl.Texture:
        """Everything flattened onto the floor, in a picture so small that enlarging it makes the edges soft."""
        renderer, small = self._renderer, _shrunk(size, SHADOW_HEIGHT)
        sharp, soft = (renderer.scratch(name, small) for name in ("shadows", "soft shadows"))
        sharp.framebuffer.clear()
        for item in contents.particles:
            renderer.draw(sharp, "sphere_shadows", 3 * item.count, blend=OVER, opacity=1.0, **shared, **item.inputs)
        for item in contents.liquids:
            drops: dict[str, Any] = item.inputs | {
                "radius": Constant((item.inputs["size"],)),
                "first": 0,
                "opacity": 0.12,
            }
            renderer.draw(sharp, "sphere_shadows", 3 * item.count, blend=OVER, **shared, **drops)
        flattened = shared | {"defines": shared["defines"] | {"shadow": True}}
        for item in contents.meshes:
            renderer.draw(sharp, "mesh", item.count, instances=item.instances, **flattened, **item.inputs)
        renderer.fill(soft, "blur", picture=sharp.color)
        return soft.color

    def _draw_lines(self, target: Target, lines: list[Item], shared: dict[str, Any]) -> None:
        target.framebuffer.depth_mask = False  # their soft edges would cut holes in each other
        for item in lines:
            self._renderer.draw(target, "scene_lines", 3 * item.count, blend=OVER, depth=True, **shared, **item.inputs)
        target.framebuffer.depth_mask = True

    def _draw_liquid(self, target: Target, item: Item, shared: dict[str, Any], painter: Painter) -> None:
        """Find the nearest particle at each pixel, smooth that surface, and shade it over what lies behind."""
        renderer = self._renderer
        kind = "software" if session.current().device.capabilities.software else "hardware"
        size = _shrunk(target.size, LIQUID_HEIGHT[kind])
        surface, spare = (renderer.scratch(name, size, "f4") for name in ("liquid", "liquid smoothing"))
        inputs = shared | item.inputs
        surface.framebuffer.clear()
        renderer.draw(surface, "liquid_splat", 3 * item.count, blend=THICKEST_AND_NEAREST, solid=target.depth, **inputs)
        del inputs["position"]
        tiles = renderer.scratch("liquid tiles", (-(-size[0] // TILE), -(-size[1] // TILE)))
        renderer.fill(tiles, "liquid_tiles", surface=surface.color)

        def run(shader: str, source: Target, result: Target, **extra: Any) -> None:
            vertices = 6 * tiles.size[0] * tiles.size[1]
            renderer.draw(result, shader, vertices, surface=source.color, tiles=tiles.color, **inputs, **extra)

        spare.framebuffer.clear()
        for reach in SMOOTHING[kind]:
            run("liquid_smooth", surface, spare, direction=(reach, 0.0))
            run("liquid_smooth", spare, surface, direction=(0.0, reach))
        run("liquid_normals", surface, spare)
        behind = renderer.scratch("behind liquid", target.size)
        renderer.gl.copy_framebuffer(behind.framebuffer, target.framebuffer)
        bottom, top = painter.background
        inputs |= {"bottom": bottom, "top": top, "extent": 1.3 * inputs["size"] * item.count ** (1 / 3)}
        run("liquid_shade", spare, target, blend=OVER, depth=True, behind=behind.color)


def _shrunk(size: Size, height: int) -> Size:
    height = min(height, size[1])
    return max(round(size[0] * height / size[1]), 1), height


def _view_inputs(contents: Contents, size: Size) -> dict[str, Any]:
    """The uniforms and switches that say where the camera and the lights are."""
    assert contents.camera is not None
    view = contents.camera.get_view_matrix().T
    projection = TO_OPENGL_DEPTH @ contents.camera.get_projection_matrix(size[0] / size[1]).T
    lights = np.array(contents.lights).reshape(-1, 2, 3)
    defines = {
        "lights": len(lights),
        "shadow": False,
        "daylight": contents.ambient is None and not contents.lights,
        "perspective": bool(projection[3, 3] == 0),
    }
    return {
        "defines": defines,
        "view": view,
        "projection": projection,
        "ambient": contents.ambient or (0.0, 0.0, 0.0),
        "light_positions": view[:3, :3] @ lights[:, 0].T + view[:3, 3:],
        "light_colors": lights[:, 1].T,
    }
