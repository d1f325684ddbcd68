"""Textures: ndarrays of texels, which kernels can sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from glisk.runtime.arrays.captures import captures
from glisk.runtime.arrays.ndarrays import Ndarray
from glisk.runtime.arrays.numeric import NumericArray, refuse_in_kernel, user_type
from glisk.runtime.arrays.shapes import ShapeError, checked_shape
from glisk.runtime.launch.kernel import kernel
from glisk.transpiler import ir
from glisk.transpiler.errors import KernelRuntimeError, KernelRuntimeTypeError, refuse
from glisk.transpiler.frontend.state.context import active_tracer
from glisk.transpiler.frontend.values.annotations import Template
from glisk.transpiler.frontend.values.textures import Format, texel_type
from glisk.transpiler.language import Vector, grouped, ndrange, static
from glisk.transpiler.public import public

if TYPE_CHECKING:
    from PIL.Image import Image

Given: Any = Template()


@public("glisk")
class Texture(Ndarray):
    """An image with one to three axes, which starts at zero. As an ndarray, it holds its texels as they are stored."""

    def __init__(self, fmt: Format, arr_shape: Sequence[int]) -> None:
        refuse_in_kernel("making a texture", "Make it beforehand, and pass it in.")
        element, shape = texel_type(fmt), checked_shape(arr_shape)
        if not 1 <= len(shape) <= 3 or 0 in shape:
            raise ShapeError(f"a texture has 1, 2 or 3 dimensions, none of them empty, not the shape {shape}")
        super().__init__(user_type(element), shape)
        self.fmt, self.num_dims = fmt, len(shape)
        self._storage.label = f"the {fmt.name} texture of shape {shape}"
        self._contents.texture = ir.Texture(fmt.name, shape)
        self._kind = self._kind._replace(texture=self._contents.texture)

    def from_ndarray(self, ndarray: Any) -> None:
        """Copy in an ndarray's or a field's elements, in their order, with the texture's first axis changing fastest.

        Those of the type that the texture stores are kept as they are. Floats are converted, as `store` does.
        """
        refuse_in_kernel("filling a texture from an array", "Call `store` in a loop instead.")
        source: Any = ndarray
        if not isinstance(ndarray, NumericArray):
            raise KernelRuntimeTypeError(f"expected a field or an ndarray, not {type(ndarray).__name__}")
        if source.shape not in (self.shape, self.shape[::-1]) or source._element.size != self._element.size:
            raise ShapeError(f"cannot copy {source._title} into {self._title}: their shapes or channels differ")
        if source.dtype is not self.dtype and not source.dtype.is_float:
            raise KernelRuntimeTypeError(f"{self._title} takes {self.dtype} or floats, not {source.dtype}")
        if source is self:
            raise KernelRuntimeError(f"{self._title} cannot be filled from itself")
        _upload(self, source, tuple(getattr(source, "offset", (0,) * self.num_dims)), self._element.size)

    def from_field(self, field: Any) -> None:
        """As `from_ndarray`."""
        self.from_ndarray(field)

    def from_image(self, image: Image) -> None:
        """Copy in a Pillow image of the same size. Its top right pixel becomes texel (0, 0)."""
        from PIL.Image import Image

        self._require_picture("from_image")
        if not isinstance(image, Image):
            raise KernelRuntimeTypeError(f"`from_image` takes a Pillow image, not {type(image).__name__}")
        if image.size != self.shape:
            raise ShapeError(f"cannot copy an image of size {image.size} into {self._title}")
        self.from_numpy(np.rot90(np.asarray(image.convert("RGBA"))))

    def to_image(self) -> Image:
        """An RGB Pillow image, the way round that `from_image` takes it."""
        from PIL.Image import fromarray

        self._require_picture("to_image")
        return fromarray(np.ascontiguousarray(np.rot90(self.to_numpy()[..., :3], -1)))

    def _require_picture(self, method: str) -> None:
        if (self.fmt, self.num_dims) != (Format.rgba8, 2):
            raise KernelRuntimeError(f"`{method}` needs a 2-D texture of the format rgba8, not {self._title}")

    def sample_lod(self, uv: Any, lod: Any = 0) -> Any:
        return self._kernel_view().sample_lod(uv, lod)

    def fetch(self, index: Any, lod: Any = 0) -> Any:
        return self._kernel_view().fetch(index, lod)

    def load(self, index: Any) -> Any:
        return self._kernel_view().load(index)

    def store(self, index: Any, value: Any) -> None:
        self._kernel_view().store(index, value)

    def _kernel_view(self) -> Any:
        if active_tracer.get() is None:
            raise KernelRuntimeError("only a kernel can sample, fetch, load or store\nIn Python, use `to_numpy()`.")
        super()._kernel_view()
        return captures.get().texture_view(captures.get().arrays[self._storage])

    def _unshared(self, *arguments: Any, **keywords: Any) -> NoReturn:
        """A sampler's copy would miss what another library writes."""
        refuse("sharing a texture's memory with another library")

    to_moderngl = __dlpack__ = _unshared

    def __reduce__(self) -> tuple[Any, ...]:
        return Texture, (self.fmt, self.shape), self.__getstate__()

    def __repr__(self) -> str:
        return f"<ti.Texture of {self.fmt.name}, shape {self.shape}>"


@kernel
def _upload(texture: Given, source: Given, offset: Given, channels: Given) -> None:
    for cell in grouped(ndrange(*source.shape)):
        number = 0
        for axis in static(range(len(offset))):
            number = number * source.shape[axis] + cell[axis]
        index = Vector([0] * len(offset))
        for axis in static(range(len(offset))):
            index[axis] = number % texture.shape[axis]
            number //= texture.shape[axis]
        element = source[cell + Vector(offset)]
        if static(source.dtype == texture.dtype):
            texture[index] = element
        else:
            color = Vector([0.0] * 4)
            color[:channels] = element
            texture.store(index, color)
