"""Whatever a program passes to a drawing call, described so that a shader can read it where it lies."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.devices.base import Span


@dataclass(frozen=True)
class Constant:
    """One value for every element."""

    value: tuple[float, ...]


@dataclass(frozen=True)
class Source:
    """An array. Component c of element (i, j) is scalar `start + i*strides[0] + j*strides[1] + c*component_stride`."""

    data: Span | NDArray[Any]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    components: int = 1
    component_stride: int = 0
    start: int = 0

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def scalars(self) -> int:
        return prod(self.shape) * self.components

    def component_range(self, first: int, count: int) -> Source:
        return replace(self, components=count, start=self.start + first * self.component_stride)


Input = Source | Constant


def host(data: Any) -> NDArray[Any]:
    """A field, an ndarray or anything that NumPy takes, as a NumPy array."""
    array = np.asarray(data.to_numpy() if hasattr(data, "to_numpy") else data)
    return array[..., [2, 1, 0, 3]] if _is_blue_first(data) else array


def _is_blue_first(data: Any) -> bool:
    return hasattr(data, "_view") and hasattr(data, "fmt") and data.fmt.name.startswith("bgra")


def elements(data: Any, name: str, sizes: Container[int] = (1,), expected: str = "numbers") -> Source:
    """A list of elements whose number of components is one of `sizes`."""
    whole = _describe(data, name)
    if whole.shape == (0,):
        return replace(whole, components=min(size for size in range(1, 17) if size in sizes))
    found: Source | None = whole
    if whole.components not in sizes and whole.components == 1 and len(whole.shape) > 1:
        matrices = len(whole.shape) > 2 and (16 in sizes or whole.shape[-1] == 1)
        found = _take_components(whole, 2 if matrices else 1)
    if found is None or found.components not in sizes:
        raise ValueError(f"`{name}` must be a list of {expected}, but has shape {_shape_text(whole)}")
    stride = _merged_stride(found.shape, found.strides)
    if stride is None:  # a layout that the user chose, in which the axes do not follow one another
        return elements(host(data), name, sizes, expected)
    return replace(found, shape=(prod(found.shape),), strides=(stride,))


def points(data: Any, name: str, dimensions: int) -> Source:
    """Positions. A canvas also takes 3-vectors, and ignores z."""
    return elements(data, name, (dimensions, 3), f"{dimensions}-vectors")


def indices(data: Any, name: str = "indices") -> Source:
    """Integers, read in order whether they are stored singly or in vectors."""
    found = elements(data, name, range(1, 5), "integers")
    if found.dtype.kind not in "iu" and len(found):
        raise TypeError(f"`{name}` must hold integers, not {found.dtype}")
    return found


def each(data: Any, name: str, count: int, sizes: Container[int] = (1,), expected: str = "numbers") -> Source:
    """One element for each of `count` things."""
    found = elements(data, name, sizes, expected)
    if len(found) < count:
        raise ValueError(f"`{name}` has {len(found)} elements, but there are {count} things to draw")
    return found


def number_or_each(data: Any, name: str, count: int) -> Input:
    if not hasattr(data, "_view") and np.ndim(data) == 0:
        return Constant((float(data),))
    return each(data, name, count)


def radii(radius: float, per_vertex_radius: Any, count: int) -> Input:
    if per_vertex_radius is None:
        return Constant((float(radius),))
    return each(per_vertex_radius, "per_vertex_radius", count)


def colors(color: Any, per_vertex_color: Any, count: int) -> Input:
    if per_vertex_color is None:
        return Constant(vector(color, "color", (3, 4)))
    return each(per_vertex_color, "per_vertex_color", count, (3, 4), "RGB or RGBA colours")


def vector(data: Any, name: str, sizes: tuple[int, ...] = (3,)) -> tuple[float, ...]:
    """A few numbers, such as a position or a colour."""
    values = host(data).ravel()
    if values.dtype.kind not in "biuf" or len(values) not in sizes:
        raise ValueError(f"`{name}` must be {' or '.join(map(str, sizes))} numbers, not {data!r}")
    return tuple(values.astype(float).tolist())


def image(data: Any) -> Source:
    """Pixels indexed [x, y], with one to four channels."""
    whole = _describe(data, "img")
    found = _take_components(whole, 1) if len(whole.shape) == 3 and whole.components == 1 else whole
    if found is None or len(found.shape) != 2 or not 1 <= found.components <= 4 or 0 in found.shape:
        raise ValueError(f"an image has shape (width, height) and 1 to 4 channels, not {_shape_text(whole)}")
    full_scale(found.dtype)
    return replace(found, components=3, start=found.start + 2, component_stride=-1) if _is_blue_first(data) else found


def full_scale(dtype: np.dtype[Any]) -> int:
    """The value that means white in an image of this type."""
    if dtype.kind == "i":
        raise ValueError(f"an image holds floats from 0 to 1, or unsigned integers, not {dtype}: cast it first")
    return int(np.iinfo(dtype).max) if dtype.kind == "u" else 1


def _describe(data: Any, name: str) -> Source:
    if hasattr(data, "_view"):
        view = data._view()
        components = prod(view.element_shape)
        return Source(view.span, view.dtype, view.shape, view.strides, components, view.component_stride, view.start)
    array = host(data)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"`{name}` must be a field, an ndarray or a NumPy array of numbers, not {type(data).__name__}")
    dtype = np.dtype(np.float32) if array.dtype.kind in "bf" else array.dtype.newbyteorder("=")
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, dtype)
    return Source(array, dtype, array.shape, tuple(prod(array.shape[axis + 1 :]) for axis in range(array.ndim)))


def _take_components(source: Source, axes: int) -> Source | None:
    """Read the last axes of an array of scalars as the components of its elements."""
    shape, strides = source.shape, source.strides
    stride = _merged_stride(shape[-axes:], strides[-axes:])
    if stride is None:
        return None
    components = prod(shape[-axes:])
    return replace(source, shape=shape[:-axes], strides=strides[:-axes], components=components, component_stride=stride)


def _merged_stride(shape: tuple[int, ...], strides: tuple[int, ...]) -> int | None:
    """The stride of these axes read as one, if they have one."""
    axes = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    if any(outer != size * inner for (_, outer), (size, inner) in zip(axes, axes[1:], strict=False)):
        return None
    return axes[-1][1] if axes else 0


def _shape_text(source: Source) -> str:
    return f"{source.shape}" + (f" with {source.components} components" if source.components > 1 else "")
