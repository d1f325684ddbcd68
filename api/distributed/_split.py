"""What grids and particles share: arrays of which each rank holds some rows, and buffers to send them through."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from glisk import _core as ti
from glisk import types
from glisk.algorithms._arrays import index, require_array
from glisk.runtime import ranks
from glisk.runtime.arrays.numeric import user_type
from glisk.runtime.arrays.shapes import ShapeError

T = TypeVar("T")
Flat = types.NDArray[Any]
# Some rows of the whole, and their contents.
Part = tuple[Any, NDArray[Any]]

_buffers: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_serials = count()


class Split(ranks.Split):
    """Divides arrays of one `shape` among the ranks, by their first index."""

    _local_shape: tuple[int, ...]

    def __init__(self) -> None:
        self._arrays: WeakValueDictionary[int, Any] = WeakValueDictionary()

    def gather(self, array: Any) -> Any:
        """The whole array, in NumPy, on every rank. A struct field gives a dictionary."""
        if isinstance(array, ti.StructField):
            return {name: self.gather(member) for name, member in array.field_dict.items()}
        self._adopted([array])
        return self._joined(ranks.from_all(f"`gather` of {self._describe([array])}", self._part(array)))

    def scatter(self, array: Any, whole: Any) -> None:
        """Set this rank's part of an array from the whole, as `gather` gives it."""
        if isinstance(array, ti.StructField):
            for name, member in array.field_dict.items():
                self.scatter(member, whole[name])
            return
        self._adopted([array])
        data = np.asarray(whole)
        if data.shape != self.shape + array.element_shape:
            raise ShapeError(f"the whole array has the shape {self.shape + array.element_shape}, not {data.shape}")
        array.from_numpy(data[self._rows_held()])

    def _part(self, array: Any) -> Part:
        """What this rank owns."""
        raise NotImplementedError

    def _rows_held(self) -> NDArray[Any]:
        """For each row of this rank's arrays, which of the whole it is."""
        raise NotImplementedError

    def _joined(self, parts: Sequence[Part]) -> NDArray[Any]:
        sample = parts[0][1]
        whole, owners = np.empty(self.shape[:1] + sample.shape[1:], sample.dtype), np.zeros(self.shape[0], bool)
        for rows, data in parts:
            whole[rows], owners[rows] = data, True
        if not owners.all():
            raise ranks.RankError(f"no rank owns particle {owners.argmin()}: `labels` may only be reordered")
        return whole

    def _collect(self, array: Any) -> NDArray[Any] | None:
        parts = ranks.to_first(f"saving {self._describe([array])}", self._part(array))
        return None if parts is None else self._joined(parts)

    def _layout(self) -> Mapping[str, NDArray[Any]]:
        return {}

    def _restore(self, layout: Mapping[str, NDArray[Any]], wholes: Sequence[tuple[Any, NDArray[Any]]]) -> None:
        for array, whole in wholes:
            self.scatter(array, whole)

    def _new(self, array: T) -> T:
        self._adopted([array])
        return array

    def _adopted(self, arrays: Iterable[Any]) -> list[Any]:
        """The arrays of numbers among these, once each, checked and marked as split."""
        found = list(dict.fromkeys(leaves(arrays)))
        for array in found:
            if ranks.split_of(array) is not self:
                require_array("array", array)
                if array.shape != self._local_shape:
                    raise ShapeError(
                        f"{array!r} does not belong to this `{type(self).__name__}`, whose arrays have the shape "
                        f"{self._local_shape} on this rank: make it with its `field`"
                    )
                array._split, self._arrays[next(_serials)] = self, array
        return found

    def _describe(self, arrays: Iterable[Any]) -> str:
        """The same text on all ranks, if they mean the same arrays."""
        return f"{', '.join(str(array._element) for array in arrays)} of shape {self.shape}"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_arrays": list(self._arrays.values())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _arrays=WeakValueDictionary())
        self._adopted(state["_arrays"])


def leaves(arrays: Iterable[Any]) -> Iterator[Any]:
    for array in arrays:
        yield from leaves(array.field_dict.values()) if isinstance(array, ti.StructField) else [array]


def buffer_of(array: Any, length: int) -> Any:
    """An ndarray of at least `length` of the array's elements, which lasts as long as the array."""
    if array not in _buffers or _buffers[array].shape[0] < length:
        _buffers[array] = ti.ndarray(user_type(array._element), length + length // 8 + 1)
    return _buffers[array]


def download(buffer: Any, length: int) -> NDArray[Any]:
    """Only the first elements of an ndarray."""
    scalars = buffer._storage.read(0, length * math.prod(buffer.element_shape), buffer.dtype.numpy)
    return np.reshape(scalars, (length, *buffer.element_shape))


def upload(buffer: Any, start: int, data: NDArray[Any]) -> None:
    buffer._storage.write(start * math.prod(buffer.element_shape) * data.itemsize, data)


@ti.kernel
def take(array: ti.Template, first: ti.i32, step: ti.i32, buffer: Flat, start: ti.i32, length: ti.i32) -> None:
    """Copy elements, counted in row-major order, into a buffer."""
    for i in range(length):
        buffer[start + i] = array[index(array, first + i * step)]


@ti.kernel
def put(array: ti.Template, first: ti.i32, buffer: Flat, start: ti.i32, length: ti.i32) -> None:
    for i in range(length):
        array[index(array, first + i)] = buffer[start + i]
