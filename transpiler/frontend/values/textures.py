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


def texel_type(fmt: object) -> Numeric:
    """How a texel is stored."""
    if not isinstance(fmt, Format):
        raise KernelTypeError(f"`fmt` must be a format, such as `ti.Format.rgba8`, not {fmt!r}")
    if not (parts := re.fullmatch(r"(rg?b?a?)(\d+)([fiu]?)", fmt.name)):
        refuse(f"textures of the format `{fmt.name}`")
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
        self._is_fraction = self._format[-1].isdigit()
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
        texel = b.make(stored.shape, b.components(color)[: stored.size])
        if self._is_fraction:
            exact = b.op(ops.MUL, b.cast(texel, f32), stored.scalar.max)
            nearest, even = b.op(ops.ROUND, exact), b.op(ops.MUL, b.op(ops.ROUND, b.op(ops.MUL, exact, 0.5)), 2)
            texel = b.op(ops.SELECT, b.op(ops.EQ, b.op(ops.SUB, nearest, exact), 0.5), even, nearest)
            texel = b.op(ops.SATURATE, texel, attribute=stored.scalar)
        self._element_at(index)._assign(Expr(b.cast(texel, stored.scalar)))

    def sample_lod(self, uv: Any, lod: Any = 0) -> Expr:
        """There is one level, which every `lod` comes to."""
        b, rank = current().builder, len(self._extents)
        if self._channel is not f32:
            raise KernelTypeError(f"a texture of integers ({self._format}) cannot be filtered\nUse `fetch`.")
        point = b.components(b.cast(expr.load(uv), f32))
        if len(point) != rank:
            raise KernelIndexError(f"the texture has {rank} dimensions, but got {len(point)} coordinates")
        computed = self._decoded(self._blend(list(map(_neighbours, point, self._extents)), ()))
        # To a driver, the first axis is the one whose texels lie side by side.
        backwards = b.make((rank,) * (rank > 1), point[::-1])
        return Expr(b.op(ops.FILTERED, computed, backwards, attribute=self._array))

    def _blend(self, axes: Sequence[Sequence[ir.Value]], indices: tuple[ir.Value, ...]) -> ir.Value:
        b = current().builder
        if not axes:
            return b.cast(b.load(ir.Place(self._array, indices)), f32)
        *pair, weight = axes[0]
        low, high = (self._blend(axes[1:], (*indices, index)) for index in pair)
        return b.op(ops.ADD, b.op(ops.MUL, low, b.op(ops.SUB, 1, weight)), b.op(ops.MUL, high, weight))

    def _decoded(self, texel: ir.Value) -> ir.Value:
        b = current().builder
        texel = b.cast(texel, self._channel)
        if self._is_fraction:
            texel = b.op(ops.DIV, texel, self.dtype.max)
        absent = [ir.const(self._channel, number) for number in (0, 0, 0, 1)[texel.type.size :]]
        return b.make((4,), [*b.components(texel), *absent])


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
