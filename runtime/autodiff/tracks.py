"""What a tape knows of each array's memory, slab by slab, and the copies that it keeps of slabs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from glisk.runtime import stream
from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.devices.base import round_up

# A set of slabs is an integer with a bit for each index along one axis, usually time.
ALL = -1
# With a longer axis, such integers would be slow.
MOST_SLABS = 1 << 16
_FIRST_CHUNK, _LARGEST_CHUNK = 1 << 18, 1 << 22


class Track:
    __slots__ = ("storage", "layout", "axis", "is_settled", "needed", "wanted", "touched")

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        # Known once a kernel has used it.
        self.layout: Contents | None = None
        self.axis, self.is_settled = 0, False
        # The slabs whose present contents an adjoint will read; and those that a custom gradient may.
        self.needed = self.wanted = 0
        self.touched = 0

    def turn_to(self, axis: int) -> None:
        """Count slabs along another axis from now on."""
        self.axis = axis
        self.needed, self.wanted, self.touched = (ALL if x else 0 for x in (self.needed, self.wanted, self.touched))

    def slabs_at(self, offset: int, size: int) -> int:
        """Those that hold any of these bytes."""
        layout = self.layout
        if layout is None or not layout.shape or not 0 < layout.shape[self.axis] <= MOST_SLABS:
            return ALL
        first, last = offset // layout.dtype.itemsize, (offset + size - 1) // layout.dtype.itemsize
        plane = layout.component_stride if layout.type.planar else layout.count
        extent, stride = layout.shape[self.axis], layout.strides[self.axis]
        low, high = first % plane // stride, last % plane // stride
        if first // plane != last // plane or high - low + 1 >= extent:
            return ALL
        return sum(1 << index % extent for index in range(low, high + 1))

    def stretches(self, slabs: int) -> tuple[int, list[tuple[int, int]]]:
        """Offsets and sizes that cover the slabs; and the slabs that they really cover."""
        layout = self.layout
        if slabs < 0 or layout is None or layout.type.axes[0] != self.axis:
            return ALL, [(0, self.storage.size)]
        self.is_settled = True
        width = layout.dtype.itemsize
        slab = layout.strides[self.axis] * width
        planes = range(layout.type.element.size if layout.type.planar else 1)
        starts = (plane * layout.component_stride * width for plane in planes)
        return slabs, [(start + index * slab, slab) for start in starts for index in _bits(slabs)]


def _bits(slabs: int) -> Iterator[int]:
    while slabs:
        yield (index := slabs.bit_length() - 1)
        slabs ^= 1 << index


class Saved(NamedTuple):
    track: Track
    slabs: int
    # Each puts one stretch back.
    copies: list[tuple[int, int, Storage, int]]

    def restore(self) -> None:
        for copy in self.copies:
            stream.submit(stream.Copy(self.track.storage, *copy))


class Arena:
    """Room for copies, which are all given up at once."""

    def __init__(self) -> None:
        self._chunks: list[Storage] = []
        self.reset()

    def reset(self) -> None:
        self.used = self._chunk = self._offset = 0

    def save(self, track: Track, slabs: int) -> Saved:
        slabs, stretches = track.stretches(slabs)
        copies = [(offset, size, *self._room(track.storage, size)) for offset, size in stretches]
        for offset, size, chunk, start in copies:
            stream.submit(stream.Copy(chunk, start, size, track.storage, offset))
        return Saved(track, slabs, copies)

    def _room(self, like: Storage, size: int) -> tuple[Storage, int]:
        size, chunks = round_up(size, 16), self._chunks
        while self._chunk < len(chunks) and self._offset + size > chunks[self._chunk].size:
            self._chunk, self._offset = self._chunk + 1, 0
        if self._chunk == len(chunks):
            usual = min(_FIRST_CHUNK << len(chunks), _LARGEST_CHUNK)
            chunks.append(Storage(like.session, max(usual // size, 1) * size, "a tape's copies"))
        self.used, self._offset = self.used + size, self._offset + size
        return chunks[self._chunk], self._offset - size


class Checkpoint:
    """One moment's contents, each slab copied just before it first changes."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._covered: dict[Track, int] = {}
        self.saved: list[Saved] = []

    def cover(self, track: Track, slabs: int) -> bool:
        """False if all of them were covered already."""
        covered = self._covered.get(track, 0)
        if missing := slabs & ~covered:
            self.saved.append(saved := self._arena.save(track, missing))
            self._covered[track] = covered | saved.slabs
        return bool(missing)

    def restore(self, outer: Checkpoint | None = None) -> None:
        """Go back to that moment, covering what this changes in `outer`."""
        for saved in reversed(self.saved):
            if outer:
                outer.cover(saved.track, saved.slabs)
            saved.restore()
