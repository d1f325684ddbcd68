"""Particles in slabs of space, which move with the crowd so that every rank has about as many."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from glisk import _core as ti
from glisk.algorithms._arrays import MAX_SPANS, scratch
from glisk.algorithms._primitives import method
from glisk.distributed._split import Flat, Part, Split, buffer_of, download, put, take, upload
from glisk.runtime import ranks
from glisk.runtime.arrays.numeric import user_type
from glisk.transpiler.errors import KernelRuntimeTypeError
from glisk.transpiler.public import public

MOST = 1 << 30  # a label is twice the id, plus one for a ghost
_SPARE_ROWS = 100_000
_EXCHANGES_A_BALANCE = 32
_SAMPLES = 4096
# A GPU takes numbers that are much nearer zero for zero, and NumPy does not. The two must agree on every cut.
_NEAR_ZERO = 1e-30

_wholes: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class _Post(NamedTuple):
    """One exchange, worked out but not yet made."""

    # For each array: the rows that leave, on the host; and a buffer that holds them and then the rows that stay.
    outboxes: list[NDArray[Any]]
    buffers: list[Any]
    # Which of the rows that leave each other rank gets.
    addressed: dict[int, Any]
    # [a, b] is how many rows rank a has for rank b.
    counts: NDArray[np.int64]


@public("glisk.distributed")
@ti.data_oriented
class Particles(Split):
    """Divides `count` particles among the ranks, by their positions along `axis`.

    The first `held` rows of a rank's arrays are its own particles and its ghosts: copies of other ranks' that lie
    near. `labels` says which each row is, so a kernel that reorders the arrays must reorder it too.
    """

    def __init__(self, count: int, axis: int = 0, capacity: int | None = None) -> None:
        super().__init__()
        self.count, self.axis = operator.index(count), operator.index(axis)
        if not 0 < count <= MOST:
            raise ValueError(f"`count` must be from 1 to {MOST:,}, not {count:,}")
        share = -(-count // ranks.size)
        self.capacity = min(count, 2 * share + _SPARE_ROWS if capacity is None else operator.index(capacity))
        if self.capacity < share:
            raise ValueError(f"`capacity` must be at least {share:,}, for {count:,} particles on {ranks.size} ranks")
        self.shape, self._local_shape = (self.count,), (self.capacity,)
        self.labels = ti.field(ti.i32, self.capacity)
        self._cuts = np.zeros(ranks.size - 1, np.float32)
        self._last_exchange: tuple[Any, float] | None = None
        self._deal_evenly()

    def field(self, dtype: Any, **options: Any) -> Any:
        """A field with a row for each particle that this rank can hold."""
        return self._new(ti.field(dtype, self.capacity, **options))

    def ndarray(self, dtype: Any) -> Any:
        """The same, as an ndarray."""
        return self._new(ti.ndarray(dtype, self.capacity))

    @ti.func
    def id(self, i: int) -> Any:
        """The number of the particle in row `i`, which stays with it for good."""
        return self.labels[i] >> 1

    @ti.func
    def owns(self, i: int) -> Any:
        """Whether row `i` holds one of this rank's own particles."""
        return i < self.held and self.labels[i] & 1 == 0

    def whole(self, array: Any) -> Any:
        """An array on the device with every particle's row, for drawing. Arrays of one moment have the same order."""
        if ranks.size == 1:
            return array
        data = self.gather(array)
        if array not in _wholes:
            _wholes[array] = ti.ndarray(user_type(array._element), self.count)
        _wholes[array].from_numpy(data)
        return _wholes[array]

    def exchange(self, position: Any, *others: Any, ghosts: float = 0.0) -> None:
        """Send particles to the ranks whose slabs they are in, and ghosts to those within `ghosts` of them.

        The arrays given go along. Rows are renumbered, so any other array has to be worked out again.
        """
        arrays = self._adopted([position, *others])
        element: Any = getattr(position, "element_shape", ())
        if len(element) != 1 or not 0 <= self.axis < element[0] or position.dtype not in (ti.f32, ti.f64):
            raise KernelRuntimeTypeError(f"positions are f32 or f64 vectors with an axis {self.axis}, not {position!r}")
        if not 0 <= ghosts < math.inf:
            raise ValueError(f"`ghosts` is a distance, not {ghosts}")
        if ranks.size == 1:
            return
        self._last_exchange = position, ghosts
        arrays.append(self.labels)
        post = self._sorted(arrays, ghosts) if self._until_balance > 0 else None
        if post is None or post.counts.sum(axis=0).max() > self.capacity:
            self._balance(position)
            post = self._sorted(arrays, ghosts)
        needs = post.counts.sum(axis=0)
        if needs.max() > self.capacity:
            raise ranks.RankError(
                f"rank {needs.argmax()} needs room for {needs.max():,} particles and ghosts, not {self.capacity:,}\n"
                "Give `Particles` a larger `capacity`, or the `axis` along which they are most spread out."
            )
        self._deliver(arrays, post)
        self._until_balance -= 1

    def _sorted(self, arrays: Sequence[Any], ghosts: float) -> _Post:
        position, own = arrays[0], ranks.rank
        lows, highs = self._bounds(ghosts)
        # Rank 0's low and the last rank's high are NaN, and so also stand for the neighbours that they lack.
        limits = lows[own], highs[own], highs[own - 1], lows[(own + 1) % ranks.size]
        places = scratch(self.labels, "places", 3 * self.capacity + 1, ti.i32)
        partials = scratch(self.labels, "partials", MAX_SPANS, ti.i32)
        down, leaving, total = self._route(method(), position, places, partials, self.held, *map(float, limits))
        buffers = [buffer_of(array, leaving + self.capacity) for array in arrays]
        for array, buffer in zip(arrays, buffers, strict=True):
            _pack(array, places, buffer, self.held)
        outboxes = [download(buffer, leaving) for buffer in buffers]

        addressed: dict[int, Any] = {}
        counts = [0] * ranks.size
        counts[own] = total - leaving
        for rows, others in ((slice(0, down), range(own)), (slice(down, leaving), range(own + 1, ranks.size))):
            along = np.ascontiguousarray(outboxes[0][rows, self.axis])
            least, most = along.min(initial=np.inf), along.max(initial=-np.inf)
            for other in others:
                if len(along) and not (most < lows[other] or least >= highs[other]):
                    wanted = ~((along < lows[other]) | (along >= highs[other]))
                    counts[other] = int(np.count_nonzero(wanted))
                    addressed[other] = rows if counts[other] == len(along) else rows.start + np.flatnonzero(wanted)
        purpose = f"`Particles.exchange` of {self._describe(arrays[:-1])}, with ghosts within {ghosts}"
        return _Post(outboxes, buffers, addressed, ranks.table(purpose, counts))

    def _deliver(self, arrays: Sequence[Any], post: _Post) -> None:
        coming = post.counts[:, ranks.rank].copy()
        staying, coming[ranks.rank] = int(coming[ranks.rank]), 0
        ends, leaving = coming.cumsum(), len(post.outboxes[0])
        inboxes = [np.empty((ends[-1], *data.shape[1:]), data.dtype) for data in post.outboxes]
        sent = [(to, data[rows]) for data in post.outboxes for to, rows in post.addressed.items()]
        senders = np.flatnonzero(coming).tolist()
        received = [(by, data[ends[by] - coming[by] : ends[by]]) for data in inboxes for by in senders]
        ranks.trade([(to, data) for to, data in sent if len(data)], received)
        self.held = staying + int(ends[-1])
        for array, buffer, data in zip(arrays, post.buffers, inboxes, strict=True):
            upload(buffer, leaving + staying, data)
            put(array, 0, buffer, leaving, self.held)
        lows, highs = self._bounds(0.0)
        self._mark_ghosts(arrays[0], self.held, float(lows[ranks.rank]), float(highs[ranks.rank]))

    def _bounds(self, margin: float) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Where each slab begins and ends. An open end is NaN, which nothing lies beyond, not even infinity."""
        lows, highs = self._cuts, self._cuts
        if margin:
            lows = np.nextafter((lows.astype(float) - margin).astype(np.float32), np.float32(-np.inf))
            highs = np.nextafter((highs.astype(float) + margin).astype(np.float32), np.float32(np.inf))
        return np.insert(lows, 0, np.nan), np.append(highs, np.float32(np.nan))

    def _balance(self, position: Any) -> None:
        """Cut at the quantiles of a sample."""
        step = self.held // _SAMPLES + 1
        length = self.held // step
        for array in (position, self.labels):
            take(array, 0, step, buffer_of(array, length), 0, length)
        points, labels = (download(buffer_of(array, length), length) for array in (position, self.labels))
        along = points[:, self.axis]
        samples = ranks.from_all("`Particles.exchange`", (along[(labels & 1 == 0) & np.isfinite(along)], step))
        along = np.concatenate([each for each, _ in samples])
        if len(along):
            order = along.argsort(kind="stable")
            below = np.concatenate([np.full(len(each), weight) for each, weight in samples])[order].cumsum()
            cuts = along[order[np.searchsorted(below, below[-1] * np.arange(1, ranks.size) // ranks.size, "right")]]
            self._cuts = np.where(abs(cuts) < _NEAR_ZERO, _NEAR_ZERO, cuts).astype(np.float32)
        self._until_balance = _EXCHANGES_A_BALANCE

    @ti.kernel
    def _route(
        self,
        way: ti.Template,
        position: ti.Template,
        places: ti.Template,
        partials: ti.Template,
        held: ti.i32,
        low: ti.f32,
        high: ti.f32,
        high_below: ti.f32,
        low_above: ti.f32,
    ) -> tuple[ti.i32, ti.i32, ti.i32]:
        """Number the rows for lower ranks, then those for higher ones, then those that stay; give where each end.

        Old ghosts are dropped. A particle at NaN stays with its owner.
        """
        for i in range(held):
            x, own = position[i][self.axis], self.labels[i] & 1 == 0
            places[i] = own and x < high_below
            places[held + i] = own and x >= low_above
            places[2 * held + i] = own and not (x < low or x >= high)
        places[3 * held] = 0
        way.scan(places, places, 3 * held + 1, partials, True)
        return places[held], places[2 * held], places[3 * held]

    @ti.kernel
    def _mark_ghosts(self, position: ti.Template, held: ti.i32, low: ti.f32, high: ti.f32) -> None:
        for i in range(held):
            x = position[i][self.axis]
            self.labels[i] = self.labels[i] | int(x < low or x >= high)

    def _deal_evenly(self) -> None:
        """Share the particles out by id. The next exchange puts them where they belong."""
        first, end = (self.count * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1))
        self._label(2 * np.arange(first, end, dtype=np.int32))
        self._until_balance = 0

    def _label(self, labels: NDArray[Any]) -> None:
        self.held = len(labels)
        self.labels.from_numpy(np.pad(labels, (0, self.capacity - self.held)))

    def _part(self, array: Any) -> Part:
        labels = self.labels.to_numpy()[: self.held]
        own = labels & 1 == 0
        return labels[own] >> 1, np.asarray(array)[: self.held][own]

    def _rows_held(self) -> NDArray[Any]:
        return np.asarray(self.labels.to_numpy() >> 1)

    def _layout(self) -> Mapping[str, NDArray[Any]]:
        labels = ranks.to_first("saving particles' labels", self.labels.to_numpy()[: self.held]) or [np.empty(0)]
        return {
            "labels": np.concatenate(labels),
            "held": np.array([len(each) for each in labels]),
            "cuts": self._cuts,
            "until_balance": np.array(self._until_balance),
        }

    def _restore(self, layout: Mapping[str, NDArray[Any]], wholes: Sequence[tuple[Any, NDArray[Any]]]) -> None:
        """On as many ranks as saved them, the rows are as they were, so that sums come in the same order."""
        arrays, loaded = list(self._arrays.values()), {array for array, _ in wholes}
        others = [(array, self.gather(array)) for array in arrays if array not in loaded]
        held = layout.get("held", np.empty(0))
        is_same = len(held) == ranks.size and held.max() <= self.capacity
        if is_same:
            self._label(np.split(layout["labels"], held.cumsum())[ranks.rank])
            self._cuts, self._until_balance = layout["cuts"], int(layout["until_balance"])
        else:
            self._deal_evenly()
        super()._restore(layout, [*others, *wholes])
        if self._last_exchange and not is_same:
            position, ghosts = self._last_exchange
            self.exchange(position, *arrays, ghosts=ghosts)


@ti.kernel
def _pack(array: ti.Template, places: ti.Template, buffer: Flat, held: ti.i32) -> None:
    for i in range(held):
        for way in ti.static(range(3)):
            place = places[way * held + i]
            if places[way * held + i + 1] > place:
                buffer[place] = array[i]
