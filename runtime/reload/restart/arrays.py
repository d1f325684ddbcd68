"""The contents of fields, ndarrays and NumPy arrays, from one run to the next."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.arrays.numeric import NumericArray

Array = NumericArray | NDArray[Any]


def is_array(value: object) -> TypeGuard[Array]:
    return isinstance(value, NumericArray) or (type(value) is np.ndarray and value.dtype.kind in "biufc")


def checksum(array: Array) -> int | None:
    """None for an array that has no memory: one never used, or destroyed."""
    if isinstance(array, np.ndarray):
        return zlib.crc32(np.ascontiguousarray(array).data)
    if "_contents" not in vars(array) or not array._is_alive:
        return None
    storage = array._contents.storage
    return zlib.crc32(storage.read(0, storage.size, np.dtype(np.uint8), checks=False).data)


@dataclass(frozen=True)
class SavedArray:
    data: NDArray[Any]
    # The first index of each of the array's own axes. The axes of `data` after those are the element's.
    starts: tuple[int, ...]

    @staticmethod
    def of(array: Array) -> SavedArray:
        if isinstance(array, np.ndarray):
            return SavedArray(array.copy(), (0,) * array.ndim)
        return SavedArray(array._contents.read(), tuple(array._contents.type.starts))

    def put_into(self, array: Array) -> str | None:
        """Write the elements that both have, by index. Returns what to tell the user, unless the two are alike."""
        fresh = SavedArray.of(array)
        if (fresh.data.ndim, len(fresh.starts)) != (self.data.ndim, len(self.starts)):
            return f"was {self}, is {fresh}, and starts afresh"
        is_host = isinstance(array, np.ndarray)
        if isinstance(array, np.ndarray) and not array.flags.writeable:
            return None  # a view, whose owner is put back
        with np.errstate(invalid="ignore", over="ignore"):
            (array if is_host else fresh.data)[fresh._shared_with(self)] = self.data[self._shared_with(fresh)]
        if isinstance(array, NumericArray):
            array._contents.write(fresh.data)
        return None if str(self) == str(fresh) else f"was {self}, is {fresh}, and keeps what overlaps"

    def _shared_with(self, other: SavedArray) -> tuple[slice, ...]:
        inner = (0,) * (self.data.ndim - len(self.starts))
        axes = zip(self.starts + inner, self.data.shape, other.starts + inner, other.data.shape, strict=True)
        return tuple(
            slice(max(theirs - start, 0), max(min(extent, theirs + their_extent - start), 0))
            for start, extent, theirs, their_extent in axes
        )

    def __str__(self) -> str:
        return f"{self.data.dtype}{list(self.data.shape)}" + (f" from {self.starts}" if any(self.starts) else "")
