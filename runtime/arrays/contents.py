"""Where an array's scalars lie in its storage, and how the host reads and writes them."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from glisk.runtime import session, stream
from glisk.runtime.arrays.shapes import HostIndexError, host_indices
from glisk.runtime.arrays.storage import Storage
from glisk.transpiler.ir import Texture
from glisk.transpiler.ir.types import ArrayType

# Up to this many, NumPy interleaves planes several times as fast one by one.
_FEW_PLANES = 4


class Contents:
    """An array's scalars in its storage: all of each element, or only the component numbered `component`."""

    # As `ir.Array.grows`.
    grows = False
    texture: Texture | None = None

    def __init__(self, storage: Storage, type: ArrayType, shape: tuple[int, ...], component: int | None = None) -> None:
        self.storage, self.type, self.shape, self.component = storage, type, shape, component
        self.dtype = type.element.scalar.numpy
        self.element_shape = type.element.shape if component is None else ()
        self.strides = type.strides(shape)
        self.component_stride = type.component_stride or math.prod(shape)
        self._format = struct.Struct(self.dtype.char)
        self._element_size = math.prod(self.element_shape)
        # Python code expects Python's arithmetic, not that of narrow types.
        self.wide = np.float64 if self.dtype.kind == "f" else self.dtype if self.dtype.itemsize == 8 else np.int64
        self._axes = list(zip(type.starts, shape, self.strides, strict=True))
        self._is_as_in_numpy = not (type.planar or type.order or component is not None)
        self._is_in_planes_of_words = type.planar and not type.order and component is None and self.dtype.itemsize == 4
        self.start = (component or 0) * self.component_stride

    @staticmethod
    def allocate(type: ArrayType, shape: tuple[int, ...], label: str) -> Contents:
        return Contents(Storage(session.current(), type.bytes(shape), label), type, shape)

    def read(self) -> NDArray[Any]:
        """The result is no view, so that NumPy may compute in it instead of in a second array."""
        if self._is_as_in_numpy:
            self.storage.read_into(0, (out := np.empty(self.full_shape, self.dtype)).reshape(-1))
            return out
        if self._is_in_planes_of_words and self.storage.moves_planes():
            out = np.empty(self.full_shape, self.dtype)
            self.storage.read_planes(self.component_stride, out.reshape(-1, self._element_size))
            return out
        window = self.window(self._read_all())
        if self.type.planar and len(self.element_shape) == 1 and self.element_shape[0] <= _FEW_PLANES:
            return np.stack(list(np.moveaxis(window, -1, 0)), axis=-1, out=np.empty(window.shape, self.dtype))
        return np.asarray(window, order="C")

    def write(self, data: NDArray[Any]) -> None:
        if self.component is not None and stream.differentiator is not None:
            stream.submit(stream.Write(self.storage, 0, self.laid_out(data), self))
        elif self._is_in_planes_of_words and data.shape == self.full_shape and self.storage.moves_planes():
            rows = np.ascontiguousarray(data, self.dtype).reshape(-1, self._element_size)
            self.storage.write_planes(self.component_stride, rows)
        else:
            self.storage.write(0, self.laid_out(data))

    def laid_out(self, data: NDArray[Any]) -> NDArray[Any]:
        """The storage's scalars, with every element set from `data`, which broadcasts to `full_shape`."""
        if self._is_as_in_numpy and data.shape == self.full_shape:
            return data
        scalars = np.zeros(self.count, self.dtype) if self.component is None else self._read_all()
        self.window(scalars)[...] = data
        return scalars

    def fill(self, element: NDArray[Any]) -> None:
        count = math.prod(self.shape)
        if self.type.planar and self.component is None and not (stream.consumers or element.tobytes().strip(b"\0")):
            self.storage.repeat(0, element.ravel()[:1], self.count)
        elif self.type.planar:
            for number, value in enumerate(element.ravel()):
                self.storage.repeat(self._bytes(self.start + number * self.component_stride), np.array(value), count)
        elif self.component is None:
            self.storage.repeat(0, element, count)
        else:
            self.write(element)

    def read_scalar(self, number: int) -> Any:
        """As a Python number."""
        size = self._format.size
        return self._format.unpack(self.storage.read_few(number * size, size))[0]

    def write_number(self, number: int, value: object) -> bool:
        """The quick way for a Python number that fits as it is. Says whether it was one."""
        if type(value) is not float and type(value) is not int:
            return False
        try:
            data = self._format.pack(value)
        except (struct.error, OverflowError):
            return False
        self.storage.write(number * len(data), np.frombuffer(data, self.dtype))
        return True

    def read_element(self, start: int) -> NDArray[Any]:
        """In 64 bits."""
        size, read = self._format.size, self.storage.read_few
        if self.component_stride == 1:
            data = read(start * size, self._element_size * size)
        else:
            data = b"".join([read(offset, size) for offset in self._offsets(start, self._element_size)])
        return np.ndarray(self.element_shape, self.dtype, data).astype(self.wide)

    def write_components(self, start: int, values: NDArray[Any]) -> None:
        write = self.storage.write
        if self.component_stride == 1:
            return write(start * self._format.size, values)
        for offset, component in zip(self._offsets(start, values.size), values.reshape(-1, 1), strict=True):
            write(offset, component)

    def _offsets(self, start: int, count: int) -> range:
        """In bytes, of components from the scalar `start` on."""
        first, step = start * self._format.size, self.component_stride * self._format.size
        return range(first, first + count * step, step)

    def locate(self, key: Any) -> int:
        """The first scalar of the element that Python code indexes with `key`."""
        indices = host_indices(key)
        if len(indices) != len(self.shape):
            wanted = f"{len(self.shape)} indices, not {len(indices)}" if self.shape else "the index `[None]`"
            raise HostIndexError(f"{self.storage.label} takes {wanted}")
        start = self.start
        for index, (first, extent, stride) in zip(indices, self._axes):  # noqa: B905 (the keyword is slow)
            if not first <= index < first + extent:
                offset = f" and offset {self.type.offset}" if self.type.offset else ""
                raise HostIndexError(f"index {indices} is out of bounds for {self.storage.label}{offset}")
            start += (index - first) * stride
        return start

    @property
    def full_shape(self) -> tuple[int, ...]:
        return self.shape + self.element_shape

    @property
    def count(self) -> int:
        return self.type.scalars(self.shape)

    def _bytes(self, scalars: int) -> int:
        return scalars * self.dtype.itemsize

    def _read_all(self) -> NDArray[Any]:
        return self.storage.read(0, self.count, self.dtype)

    def window(self, scalars: NDArray[Any]) -> NDArray[Any]:
        inner = [self.component_stride * math.prod(self.element_shape[k + 1 :]) for k in range(len(self.element_shape))]
        return as_strided(scalars[self.start :], self.full_shape, [self._bytes(s) for s in (*self.strides, *inner)])
