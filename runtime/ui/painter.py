"""Two-dimensional drawing, for both interfaces. Positions run from 0 to 1, from the bottom left."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import moderngl
from PIL import Image, ImageDraw, ImageFont

from glisk.runtime.ui import sources
from glisk.runtime.ui.renderer import OVER, SUM, Renderer, Size, Target
from glisk.runtime.ui.sources import Source

Color = tuple[float, ...]

# A particle of a liquid has weight out to so many radii, which need no more than so many texels.
POOL_REACH, POOL_TEXELS = 2.5, 6
POOL_DEPTH_ROWS = 64


class Painter:
    """Draws, in the order of the calls, on a layer that is later laid over the background.

    Radii are in units of `unit` pixels, less `inset` pixels. Colours are RGB or RGBA; with `packed` they are 0xRRGGBB,
    and `palette_indices` chooses among them.
    """

    def __init__(self, renderer: Renderer, size: Size, dtype: str) -> None:
        self.renderer = renderer
        self.dtype = dtype
        self.unit = 1.0
        self.inset = 0.0
        self.background: tuple[Color, Color] = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)  # bottom and top
        self.layer = Target(renderer.gl, size, dtype)
        self.clear()

    def resize(self, size: Size) -> None:
        if size != self.layer.size:
            self.layer = Target(self.renderer.gl, size, self.dtype)

    def clear(self, color: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)) -> None:
        with self.renderer.active():
            self.layer.framebuffer.clear(color=color)

    def circles(self, centers: Source, *, packed: bool = False, additive: bool = False, **inputs: Any) -> None:
        self._shapes("circles", 3 * len(centers), {"packed": packed, "additive": additive}, position=centers, **inputs)

    def liquid(self, centers: Source, radius: float, color: sources.Input) -> None:
        """Add up the particles' weights, find how deep each place lies, and shade where there is enough weight."""
        renderer, (width, height), pixels = self.renderer, self.layer.size, POOL_REACH * radius * self.unit
        shrink, reach = min(max(pixels // POOL_TEXELS, 1), 3), (pixels / width, pixels / height)
        with renderer.active():
            sums = renderer.scratch("pool", (math.ceil(width / shrink), math.ceil(height / shrink)), "f2")
            columns = min(math.ceil(width * POOL_DEPTH_ROWS / height), renderer.max_size)
            depth = renderer.scratch("pool depth", (columns, POOL_DEPTH_ROWS))
            sums.framebuffer.clear()
            renderer.draw(sums, "pool_splat", 3 * len(centers), blend=SUM, position=centers, color=color, reach=reach)
            renderer.fill(depth, "pool_depth", picture=sums.color)
            renderer.fill(self.layer, "pool_shade", blend=OVER, picture=sums.color, depths=depth.color, reach=reach)

    def lines(self, count: int, *, packed: bool = False, **inputs: Any) -> None:
        """From `position` to `second`, or between consecutive vertices of `position`."""
        self._shapes("lines", 6 * count, {"packed": packed}, **inputs)

    def triangles(self, count: int, *, packed: bool = False, **inputs: Any) -> None:
        """Between `position`, `second` and `third`, or between consecutive vertices of `position`."""
        self._shapes("triangles", 3 * count, {"packed": packed}, **inputs)

    def image(self, image: Source, *, keep_alpha: bool = False) -> None:
        """Stretch an image over the whole layer."""
        renderer = self.renderer
        size = image.shape[0], image.shape[1]
        if max(size) > renderer.max_size:
            raise ValueError(f"an image of shape {size} is over this device's limit of {renderer.max_size} a side")
        with renderer.active():
            target = self.layer if size == self.layer.size else renderer.scratch("image", size, self.dtype)
            white = float(sources.full_scale(image.dtype))
            renderer.fill(target, "image", defines={"keep_alpha": keep_alpha}, image=image, white=white)
            if target is not self.layer:
                renderer.fill(self.layer, "copy", picture=target.color)

    def text(self, content: str, position: tuple[float, ...], size: float, color: Color) -> None:
        """Text whose top left corner is at `position`."""
        with self.renderer.active():
            glyphs = _rasterise(self.renderer, content, max(round(size * self.unit), 1))
            self.renderer.draw(self.layer, "text", 6, blend=OVER, glyphs=glyphs, corner=position, color=color)

    def _shapes(self, shader: str, vertices: int, defines: dict[str, bool], **inputs: Any) -> None:
        with self.renderer.active():
            self.renderer.draw(
                self.layer, shader, vertices, blend=OVER, defines=defines, unit=self.unit, inset=self.inset, **inputs
            )


@lru_cache(maxsize=16)
def _font(size: int) -> Any:
    return ImageFont.load_default(size)


@lru_cache(maxsize=256)
def _rasterise(renderer: Renderer, content: str, size: int) -> moderngl.Texture:
    font = _font(size)
    *_, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).multiline_textbbox((1, 0), content, font)
    width, height = (min(int(extent) + 1, renderer.max_size) for extent in (right, bottom))
    coverage = Image.new("L", (width, height))
    ImageDraw.Draw(coverage).multiline_text((1, 0), content, 255, font)
    return renderer.gl.texture(coverage.size, 1, coverage.tobytes())
