"""A grid cut into slabs, each with a halo of its neighbours' cells."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk import _core as ti
from glisk.algorithms._arrays import require_array
from glisk.distributed._split import Part, Split, buffer_of, download, leaves, put, take, upload
from glisk.runtime import ranks
from glisk.runtime.arrays.shapes import ShapeError, checked_shape
from glisk.transpiler.public import public


@public("glisk.distributed")
@ti.data_oriented
class Grid(Split):
    """Gives each rank the cells whose first index runs from its `start` up to its `stop`.

    Its fields take the whole grid's indices, and hold `halo` more layers on each side. The grid's own ends have
    none, unless it is `periodic` along that axis.
    """

    def __init__(self, shape: Any, halo: int = 1, periodic: bool = False) -> None:
        super().__init__()
        self.shape, self.halo, self.periodic = checked_shape(shape), operator.index(halo), bool(periodic)
        if not self.shape or 0 in self.shape or halo < 0:
            raise ShapeError(f"a grid cannot have the shape {self.shape} and a halo of {halo}")
        layers, least = self.shape[0], max(halo, 1)
        if layers // ranks.size < least and (ranks.size > 1 or periodic):
            raise ShapeError(
                f"{layers} layers cannot be split among {ranks.size} ranks with a halo of {halo}: "
                f"each rank needs at least {least}"
            )
        self.start, self.stop = (layers * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1))
        self._first = self.start - halo * (periodic or self.start > 0)
        end = self.stop + halo * (periodic or self.stop < layers)
        self._local_shape = (end - self._first, *self.shape[1:])

    def field(self, dtype: Any, **options: Any) -> Any:
        """This rank's part of a field, with its halo. It takes `ti.field`'s types and options."""
        offset = (self._first, *[0] * (len(self.shape) - 1)) if self._first else None
        return self._new(ti.field(dtype, self._local_shape, offset=offset, **options))

    def cells(self) -> Any:
        """This rank's own cells, for a kernel to loop over."""
        return ti.ndrange((self.start, self.stop), *self.shape[1:])

    @ti.func
    def owns(self, i: int) -> bool:
        """Whether the cells whose first index is `i` are this rank's own."""
        return self.start <= i < self.stop

    def exchange(self, *fields: Any) -> None:
        """Fill the fields' halos from the ranks that own those cells."""
        arrays = self._adopted(fields)
        if self._local_shape[0] == self.stop - self.start:
            return
        layer = math.prod(self.shape[1:])
        length, low, high = self.halo * layer, (self.start - self._first) * layer, (self.stop - self._first) * layer
        # For each side: the neighbour, the first element that it needs, and the first that it gives.
        sides = [(ranks.rank - 1, low, low - length), (ranks.rank + 1, high - length, high)]
        sides = [side for side in sides if self.periodic or 0 <= side[0] < ranks.size]
        neighbours = [rank % ranks.size for rank, _, _ in sides]
        buffers = [buffer_of(array, 2 * length) for array in arrays]
        for array, buffer in zip(arrays, buffers, strict=True):
            for k, (_, edge, _) in enumerate(sides):
                take(array, edge, 1, buffer, k * length, length)
        if ranks.size > 1:
            edges = [download(buffer, len(sides) * length) for buffer in buffers]
            halos = [np.empty_like(data) for data in edges]
            ranks.meet(f"`Grid.exchange` of {self._describe(arrays)}, with a halo of {self.halo}")
            # Halos come in the other order, which pairs them rightly when both neighbours are one rank.
            ranks.trade(_for_each(neighbours, edges), _for_each(neighbours[::-1], halos))
            for buffer, data in zip(buffers, halos, strict=True):
                upload(buffer, 0, data)
        for array, buffer in zip(arrays, buffers, strict=True):
            for k, (_, _, halo) in enumerate(reversed(sides)):
                put(array, halo, buffer, k * length, length)

    def share(self, *arrays: Any) -> None:
        """Complete ordinary arrays of the whole grid's shape, in which each rank has set its own cells."""
        for array in leaves(arrays):
            require_array("array", array)
            if array.shape != self.shape:
                raise ShapeError(f"`share` takes arrays of the grid's shape, {self.shape}, not {array.shape}")
            if ranks.size > 1:
                own = np.asarray(array)[self.start : self.stop]
                array.from_numpy(np.concatenate(ranks.from_all(f"`Grid.share` of {self._describe([array])}", own)))

    def _part(self, array: Any) -> Part:
        return slice(self.start, self.stop), np.asarray(array)[self.start - self._first : self.stop - self._first]

    def _rows_held(self) -> NDArray[Any]:
        return np.arange(self._first, self._first + self._local_shape[0]) % self.shape[0]


def _for_each(neighbours: list[int], arrays: list[NDArray[Any]]) -> list[tuple[int, NDArray[Any]]]:
    return [pair for data in arrays for pair in zip(neighbours, np.split(data, len(neighbours)), strict=True)]
