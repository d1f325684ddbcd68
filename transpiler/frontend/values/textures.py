"""Textures, as kernels see them. Texels lie in an array; `lower/sampling.py` hands filtering to a device that can."""

from __future__ import annotations

import enum
import re
from collections.abc import Sequence
from typing import Any

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelIndexError, KernelTypeError, refuse
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.values import expr
from glisk.transpiler.frontend.values.annotations import NDArray
from glisk.transpiler.frontend.values.arrays import ArrayView
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import SCALARS, Numeric, Scalar, f32, i32, tensor, u32
from glisk.transpiler.public import public


@public("glisk")
class Format(enum.Enum):
    """A texel's channels and their bits. The last letter means floats or integers; none, fractions from 0 to 1."""

    # fmt: off
    (
        unknown, r8, rg8, rgba8, rgba8srgb, bgra8, bgra8srgb, r8u, rg8u, rgba8u, r8i, rg8i, rgba8i,
        r16, rg16, rgb16, rgba16, r16u, rg16u, rgb16u, rgba16u, r16i, rg16i, rgb16i, rgba16i,
        r16f, rg16f, rgb16f, rgba16f, r32u, rg32u, rgb32u, rgba32u, r32i, rg32i, rgb32i, rgba32i,
        r32f, rg32f, rgb32f, rgba32f, depth16, depth24stencil8, depth32f,
    ) = range(44)
    # fmt: on


_STORED_AS = {
    **dict.fromkeys(("rgba8srgb", "bgra8", "bgra8srgb"), "rgba8"),
    **{"depth16": "r16", "depth24stencil8": "r32", "depth32f": "r32f"},
}
# A sampler is told only how texels are stored, and would misread these.
_FILTERED_IN_SHADERS = ("rgba8srgb", "bgra8", "bgra8srgb", "depth24stencil8")
_DEPTH_24 = 2**24 - 1


def texel_type(fmt: object) -> Numeric:
    """How a texel is stored."""
    if not isinstance(fmt, Format):
        raise KernelTypeError(f"`fmt` must be a format, such as `ti.Format.rgba8`, not {fmt!r}")
    if not (parts := re.fullmatch(r"(rg?b?a?)(\d+)([fiu]?)", _STORED_AS.get(fmt.name, fmt.name))):
        raise KernelTypeError("a texture's format cannot be `unknown`")
    channels, bits, kind = parts.groups()
    return tensor(SCALARS[f"{kind or 'u'}{bits}"], (len(channels),) * (channels != "r"))


@public("glisk.types")
class TextureType(NDArray):
    """The argument is a `ti.Texture` with this many axes."""

    fmt: Format | None = None

    def __init__(self, num_dimensions: int) -> None:
        if num_dimensions not in (1, 2, 3):
            raise KernelTypeError(f"a texture has 1, 2 or 3 dimensions, not {num_dimensions!r}")
        super().__init__(ndim=num_dimensions)
        self.num_dimensions = num_dimensions

    def _objection(self, texture: ir.Texture | None) -> str | None:
        if texture is None:
            return "must be a `ti.Texture`"
        if len(texture.shape) != self.ndim:
            return f"must be a texture with {self.ndim} dimensions, not {len(texture.shape)}"
        if self.fmt is not None and self.fmt.name != texture.format:
            return f"must be a texture of the format {self.fmt.name}, not {texture.format}"
        return None


@public("glisk.types")
class RWTextureType(TextureType):
    """The argument is a `ti.Texture` with this many axes, and of this format."""

    def __init__(self, num_dimensions: int, lod: int = 0, fmt: Format | None = None) -> None:
        super().__init__(num_dimensions)
        if fmt is None:
            raise KernelTypeError("`rw_texture` needs `fmt`, such as `fmt=ti.Format.rgba8`")
        if lod:
            refuse("a texture with more than one level", f"lod={lod}")
        texel_type(fmt)
        self.fmt, self.lod = fmt, lod


class TextureView(ArrayView):
    """A subscript gives a texel as it is stored. The methods convert it, to and from four 32-bit channels."""

    def __init__(self, root: ir.Array) -> None:
        super().__init__(root)
        assert root.texture is not None
        self._array, self._texture, self._format = root, root.texture, root.texture.format
        # The number that stands for 1, if channels are fractions.
        self._unit = 0 if self._format[-1] in "fiu" else min(root.element.scalar.max, _DEPTH_24)
        self._is_srgb = self._format.endswith("srgb")
        self._channel: Scalar = {"i": i32, "u": u32}.get(self._format[-1], f32)

    def load(self, index: Any) -> Expr:
        return Expr(self._decoded(expr.load(self._element_at(index))))

    def fetch(self, index: Any, lod: Any = 0) -> Expr:
        b, level = current().builder, expr.index_value(lod)
        texel = expr.load(self._element_at(index))
        exists = b.op(ops.INSIDE, level, attribute=ir.Bounds(f"{self._array.name}.levels", (0,), (1,), True, False))
        return Expr(self._decoded(b.zero_unless(exists, texel)))

    def store(self, index: Any, value: Any) -> None:
        b, color, stored = current().builder, expr.load(value), self._array.element
        if color.type.shape != (4,):
            raise KernelTypeError(f"`store` takes a vector of 4 channels, not {color.type}")
        channels = self._reordered(b.components(color)[: stored.size])
        if self._is_srgb:
            channels[:3] = (_to_srgb(b.cast(each, f32)) for each in channels[:3])
        texel = b.make(stored.shape, [b.cast(each, f32) for each in channels] if self._unit else channels)
        if self._unit:
            exact = b.op(ops.MUL, texel, self._unit)
            nearest, even = b.op(ops.ROUND, exact), b.op(ops.MUL, b.op(ops.ROUND, b.op(ops.MUL, exact, 0.5)), 2)
            texel = b.op(ops.SELECT, b.op(ops.EQ, b.op(ops.SUB, nearest, exact), 0.5), even, nearest)
            texel = b.op(ops.SATURATE, texel, attribute=stored.scalar)
        if self._unit == _DEPTH_24:
            texel = b.op(ops.MIN, texel, _DEPTH_24)
        self._element_at(index)._assign(Expr(b.cast(texel, stored.scalar)))

    def sample_lod(self, uv: Any, lod: Any = 0) -> Expr:
        """There is one level, which every `lod` comes to."""
        b, rank = current().builder, len(self._extents)
        if self._channel is not f32:
            raise KernelTypeError(f"a texture of integers ({self._format}) cannot be filtered\nUse `fetch`.")
        point = b.components(b.cast(expr.load(uv), f32))
        if len(point) != rank:
            raise KernelIndexError(f"the texture has {rank} dimensions, but got {len(point)} coordinates")
        computed = self._padded(self._blend(list(map(_neighbours, point, self._extents)), ()))
        if self._format in _FILTERED_IN_SHADERS:
            return Expr(computed)
        # To a driver, the first axis is the one whose texels lie side by side.
        backwards = b.make((rank,) * (rank > 1), point[::-1])
        return Expr(b.op(ops.FILTERED, computed, backwards, attribute=self._array))

    def _blend(self, axes: Sequence[Sequence[ir.Value]], indices: tuple[ir.Value, ...]) -> ir.Value:
        b = current().builder
        if not axes:
            return self._linear(b.load(ir.Place(self._array, indices)))
        *pair, weight = axes[0]
        low, high = (self._blend(axes[1:], (*indices, index)) for index in pair)
        return b.op(ops.ADD, b.op(ops.MUL, low, b.op(ops.SUB, 1, weight)), b.op(ops.MUL, high, weight))

    def _decoded(self, texel: ir.Value) -> ir.Value:
        return self._padded(self._linear(texel))

    def _linear(self, texel: ir.Value) -> ir.Value:
        """Its channels, in a form that can be blended, and still to the scale that they are stored in."""
        b = current().builder
        texel = b.cast(b.op(ops.AND, texel, _DEPTH_24) if self._unit == _DEPTH_24 else texel, self._channel)
        if not self._is_srgb:
            return texel
        *colors, alpha = b.components(texel)
        return b.make((4,), [*(b.op(ops.MUL, _from_srgb(b.op(ops.DIV, x, 255)), 255) for x in colors), alpha])

    def _padded(self, texel: ir.Value) -> ir.Value:
        b = current().builder
        texel = b.op(ops.DIV, texel, self._unit) if self._unit else texel
        absent = [ir.const(self._channel, number) for number in (0, 0, 0, 1)[texel.type.size :]]
        return b.make((4,), [*self._reordered(b.components(texel)), *absent])

    def _reordered(self, channels: Sequence[ir.Value]) -> list[ir.Value]:
        return [channels[k] for k in (2, 1, 0, 3)] if self._format.startswith("bgra") else list(channels)


def _from_srgb(x: ir.Value) -> ir.Value:
    b = current().builder
    curve = b.op(ops.POW, b.op(ops.DIV, b.op(ops.ADD, x, 0.055), 1.055), 2.4)
    return b.op(ops.SELECT, b.op(ops.GT, x, 0.04045), curve, b.op(ops.DIV, x, 12.92))


def _to_srgb(x: ir.Value) -> ir.Value:
    b = current().builder
    curve = b.op(ops.SUB, b.op(ops.MUL, b.op(ops.POW, b.op(ops.MAX, x, 0.003), 1 / 2.4), 1.055), 0.055)
    return b.op(ops.SELECT, b.op(ops.GT, x, 0.0031308), curve, b.op(ops.MUL, x, 12.92))


def _neighbours(coordinate: ir.Value, extent: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
    """On an axis that repeats: the texel whose centre is before a point, the next, and the weight of the next."""
    b = current().builder
    fraction = b.op(ops.SUB, coordinate, b.op(ops.FLOOR, coordinate))
    position = b.op(ops.ADD, b.op(ops.MUL, fraction, b.cast(extent, f32)), 0.5)
    whole, last = b.op(ops.FLOOR, position), b.op(ops.SUB, extent, 1)
    after = b.cast(whole, i32)
    low = b.op(ops.SELECT, b.op(ops.LE, after, 0), last, b.op(ops.SUB, after, 1))
    high = b.op(ops.SELECT, b.op(ops.GT, after, last), ir.integer(0), after)
    # Clamping shows the checks that no coordinate, even a NaN, gives a bad index.
    low, high = (b.op(ops.MAX, b.op(ops.MIN, index, last), 0) for index in (low, high))
    return low, high, b.op(ops.SUB, position, whole)
