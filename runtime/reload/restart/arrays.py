"""The contents of fields, ndarrays and NumPy arrays, from one run to the next."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from glisk.runtime import session, stream
from glisk.runtime.arrays.fields import NumericField
from glisk.runtime.arrays.numeric import NumericArray
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.launch.virtual import VirtualField, scatter

Array = NumericArray | NDArray[Any]


def is_array(value: object) -> TypeGuard[Array]:
    return isinstance(value, NumericArray) or (type(value) is np.ndarray and not value.dtype.hasobject)


def checksum(array: Array) -> int | None:
    """None for an array that has no memory: one never used, or destroyed."""
    if isinstance(array, np.ndarray):
        return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    if isinstance(array, VirtualField):
        return array._checksum() if array._placed and array._is_alive else None
    memory = memory_of(array)
    return None if memory is None else memory_checksum(memory)


def memory_of(array: object) -> stream.Memory | None:
    return array._contents.storage if isinstance(array, NumericArray) and "_contents" in vars(array) else None


def memory_checksum(memory: stream.Memory) -> int | None:
    """Straight from the device: this is no read of the program's, and raises none of its kernels' errors."""
    if (span := memory.placed) is None:
        initial = memory.initial if isinstance(memory, Storage) else None
        return None if initial is None else zlib.crc32(initial.data)
    data = np.empty(memory.size, np.uint8)
    memory.device.read(span.buffer, span.offset, data)
    return zlib.crc32(data.data)


class Overwritten(stream.Consumer):
    """Notes the checksum that each array had before it was first written."""

    def __init__(self) -> None:
        self.before: dict[stream.Memory, int | None] = {}

    def on_command(self, command: stream.Command) -> None:
        self.before |= {memory: memory_checksum(memory) for memory in command.writes if memory not in self.before}


def saved(array: Array) -> SavedArray | SavedCells:
    if not isinstance(array, VirtualField):
        return SavedArray.of(array)
    session.current().unplaced.clear()  # what an abandoned edit has made would stop the kernels that read it
    return SavedCells(_outline(array), *array._active_cells(), array._state())


def _outline(field: VirtualField) -> str:
    return f"{field._element}{list(field.shape)}" + f" from {field.offset}" * any(field.offset) + f" ({field._form()})"


@dataclass(frozen=True)
class SavedCells:
    """A sparse or quantised field."""

    outline: str
    indices: NDArray[Any]
    values: NDArray[Any]
    state: dict[str, NDArray[Any]]

    def put_into(self, array: Any) -> str | None:
        if isinstance(array, VirtualField) and _outline(array) == self.outline:
            return array._restorer(self.state)()
        outline = (self.indices.shape[1], self.values.shape[1:])
        if not isinstance(array, NumericField) or (len(array.shape), array.element_shape) != outline:
            return f"was {self.outline}, is another kind of array, and starts afresh"
        cells = self.indices - array.offset
        kept = ((cells >= 0) & (cells < array.shape)).all(axis=1)
        scatter(array, self.indices[kept], self.values[kept])
        return f"was {self.outline}, is declared otherwise, and keeps what overlaps"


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
        if isinstance(array, VirtualField):
            rank = len(self.starts)
            cells = np.argwhere(self.data.any(axis=tuple(range(rank, self.data.ndim))))
            values = self.data[tuple(cells.T)].reshape(len(cells), *self.data.shape[rank:])
            return SavedCells(str(self), cells + self.starts, values, {}).put_into(array)
        fresh = SavedArray.of(array)
        kinds = {fresh.data.dtype.kind, self.data.dtype.kind}
        converts = fresh.data.dtype == self.data.dtype or kinds <= set("biuf")
        if not converts or (fresh.data.ndim, len(fresh.starts)) != (self.data.ndim, len(self.starts)):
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
