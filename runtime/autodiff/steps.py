"""The steps that launch a kernel's tasks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Protocol

import numpy as np

from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.autodiff.code import Bound, bind
from glisk.runtime.autodiff.following import Placed
from glisk.runtime.autodiff.timeline import Journal, Scalars, Slabs, Step
from glisk.runtime.autodiff.tracks import ALL, MOST_SLABS, Arena, Checkpoint, Track
from glisk.transpiler import ir
from glisk.transpiler.autodiff import slabs
from glisk.transpiler.autodiff.rules import NotDifferentiable

Footprint = Callable[[Scalars], Slabs]


class Owner(Protocol):
    """The recording, or the forward mode, that a step is part of."""

    derivatives: dict[Storage, Storage]
    hidden: set[Storage]
    apart: set[Storage]
    # The hidden ones whose adjoints may be other than zero.
    reached: set[Storage]
    # Goes up when a track turns to another axis.
    turns: int

    def track(self, storage: Storage) -> Track: ...


@lru_cache(maxsize=1024)
def _compiled(expression: str) -> Any:
    return eval(expression, {})


class Task(Step):
    """One that has no adjoint. Under a custom gradient, all that it touches is `wanted`."""

    def __init__(self, owner: Owner, placed: Placed, scalars: Scalars, itself: Bound | None, is_wanted: bool) -> None:
        """`itself` is the kernel as it was compiled, if that can be launched in the task's place."""
        self._owner, (self._pieces, self._part, self._memory) = owner, placed
        self._itself, self._is_wanted = itself, is_wanted
        self._kept = frozenset(array for array in self._part.writes if self._memory[array] in owner.apart)
        for array, found in self._part.touches.items():
            self._orient(owner.track(self._memory[array]), array, found, scalars)
        self._aim()

    def _orient(self, track: Track, array: ir.Array, found: slabs.Slabs, scalars: Scalars) -> None:
        """Slabs lie along the first axis that a kernel has indexed by its scalars."""
        if track.layout is None:
            shape = tuple(_compiled(f"lambda s: {slabs.formula(extent)}")(scalars) for extent in array.extents)
            track.layout = Contents(track.storage, array.type, shape)
        moving = [axis for axis, indices in found.items() if any("s[" in index.partition("%")[0] for index in indices)]
        if moving and not track.is_settled:
            track.is_settled = True
            if track.axis not in moving:
                track.turn_to(moving[0])
                self._owner.turns += 1

    def _aim(self) -> None:
        self._turns = self._owner.turns
        self._writes, self._needs = self._footprint(self._part.writes), self._footprint(self._part.needs)
        self._touches = self._footprint(self._part.touches)

    def _footprint(self, touched: Mapping[ir.Array, slabs.Slabs]) -> Footprint:
        """Written out, because every call asks."""
        tracks, pairs = list[Track](), ""
        for array, found in touched.items():
            if self._memory[array] not in self._owner.apart:
                track = self._owner.track(self._memory[array])
                assert track.layout is not None
                is_known = track.axis in found and track.layout.shape[track.axis] <= MOST_SLABS
                bits = " | ".join(f"1 << {index}" for index in found[track.axis]) if is_known else str(ALL)
                pairs += f"(tracks[{len(tracks)}], {bits}), "
                tracks.append(track)
        footprint: Footprint = _compiled(f"lambda tracks: lambda s: ({pairs})")(tracks)
        return footprint

    def writes(self, scalars: Scalars) -> Slabs:
        if self._turns != self._owner.turns:
            self._aim()
        return self._writes(scalars)

    def touches(self, scalars: Scalars) -> Slabs:
        self.writes(scalars)
        return self._touches(scalars)

    def _bind(self, key: object, role: str, make: Callable[[], ir.Block], is_derived: bool) -> Bound:
        return bind(self._pieces.routine(key, role, make, is_derived), self._memory)

    @cached_property
    def _first(self) -> Bound:
        return self._itself or self._bind(self._part.task, "", self._part.forward, False)

    @cached_property
    def _again(self) -> Bound:
        if not (self._kept or self._part.has_reports):
            return self._first
        return self._bind((self._part.task, self._kept), "again", lambda: self._part.forward(self._kept, True), True)

    def run(self, scalars: Scalars, seeds: Sequence[int], is_repeat: bool) -> None:
        (self._again if is_repeat else self._first).launch(scalars, seeds)

    def record(self, journal: Journal, scalars: Scalars, seeds: Sequence[int], is_repeat: bool) -> None:
        journal.protect(self.writes(scalars), wanted_too=not self._is_wanted)
        self.run(scalars, seeds, is_repeat)
        for track, touched in self._touches(scalars) if self._is_wanted else ():
            track.wanted |= touched


class Differentiable(Task):
    """One whose adjoint needs only what it leaves in the arrays."""

    def record(self, journal: Journal, scalars: Scalars, seeds: Sequence[int], is_repeat: bool) -> None:
        journal.protect(self.writes(scalars))
        self.run(scalars, seeds, is_repeat)
        self._enter(journal, self, scalars, seeds)

    def _enter(self, journal: Journal, step: Step, scalars: Scalars, seeds: Sequence[int]) -> None:
        for track, needed in self._needs(scalars):
            track.needed |= needed
        journal.entries.append((step, scalars, seeds))

    @cached_property
    def _hidden(self) -> tuple[set[Storage] | None, set[Storage]]:
        """Its outputs, unless any has a gradient of the user's; and all of its arrays that have none."""
        outputs = {self._memory[array] for array in self._part.outputs}
        hidden = self._owner.hidden.intersection(self._memory[array] for array in self._part.twins)
        return outputs if outputs <= hidden else None, hidden

    def is_reached(self) -> bool:
        outputs, hidden = self._hidden
        if outputs is not None and outputs.isdisjoint(self._owner.reached):
            return False
        if hidden:
            self._owner.reached |= hidden
        return True

    def adjoint(self, memory: Mapping[ir.Array, Storage]) -> Bound:
        part, adjoint = self._part, self._part.adjoint
        if isinstance(adjoint, NotDifferentiable):
            raise adjoint
        for node in adjoint.needed:
            if isinstance(root := node.place.root, ir.Array) and memory[root] in self._owner.apart:
                problem = f"the gradient needs `{root.name}`, which is a gradient itself, and changes on the way back"
                raise NotDifferentiable(f"{problem}\nCall this kernel after the tape.", node.position)
        return bind(self._pieces.routine(part, "grad", lambda: adjoint.body, True, part.notes.lengths), memory)

    @cached_property
    def _adjoint(self) -> Bound:
        return self.adjoint(self._memory)

    def back(self, scalars: Scalars, seeds: Sequence[int]) -> None:
        if self.is_reached():
            self._adjoint.launch(scalars, seeds)


class Noting(Differentiable):
    """One that takes notes for its adjoint. If their size cannot be foreseen, it may have to run twice."""

    @cached_property
    def _foreseen(self) -> Callable[[Scalars], list[int]] | None:
        threads, rows = slabs.threads_of(self._part.task), self._part.notes.rows()
        return _compiled(f"lambda s: [{threads} * each for each in {rows}]") if threads and rows is not None else None

    @cached_property
    def _pads(self) -> dict[tuple[Storage, ...], _Pad]:
        return {}

    def _pad(self, lengths: Sequence[int]) -> _Pad:
        storages = tuple(map(self._pieces.storage, self._part.notes.arrays.values(), lengths))
        if storages not in self._pads:
            self._pads[storages] = _Pad(self, dict(zip(self._part.notes.arrays.values(), storages, strict=True)))
        return self._pads[storages]

    def taker(self, memory: Mapping[ir.Array, Storage], is_repeat: bool) -> Bound:
        is_repeat = is_repeat and bool(self._kept or self._part.has_reports)
        part, kept, measures = self._part, self._kept if is_repeat else frozenset(), self._foreseen is None
        key, lengths = (part, kept, is_repeat), part.notes.lengths
        routine = self._pieces.routine(
            key, "noting", lambda: part.noting(kept, is_repeat, measures), is_repeat, lengths
        )
        return bind(routine, memory)

    def weight(self, scalars: Scalars) -> int:
        return sum(track.storage.size for track, _ in self._pad(self._lengths(scalars)).slabs)

    def _lengths(self, scalars: Scalars) -> Sequence[int]:
        return self._foreseen(scalars) if self._foreseen else [1] * len(self._part.notes.arrays)

    def record(self, journal: Journal, scalars: Scalars, seeds: Sequence[int], is_repeat: bool) -> None:
        journal.protect(self.writes(scalars))
        pad = self._pad(self._lengths(scalars))
        if self._foreseen:
            pad.take(journal, scalars, seeds, is_repeat)
        else:
            pad = self._take_until_it_fits(pad, journal, scalars, seeds, is_repeat)
        self._enter(journal, pad, scalars, seeds)

    @cached_property
    def _spare(self) -> Arena:
        return Arena()

    def _take_until_it_fits(
        self, pad: _Pad, journal: Journal, scalars: Scalars, seeds: Sequence[int], is_repeat: bool
    ) -> _Pad:
        self._spare.reset()
        before, demand = Checkpoint(self._spare), self._pieces.storage(self._part.notes.demand)
        for track, written in self.writes(scalars):
            before.cover(track, written)
        while True:
            demand.repeat(0, np.zeros(1, np.uint32), demand.size // 4)
            pad.take(journal, scalars, seeds, is_repeat)
            threads, *rows = demand.read(0, 1 + len(pad.lengths), np.dtype(np.uint32)).tolist()
            if all(threads * count <= length for count, length in zip(rows, pad.lengths, strict=True)):
                return pad
            before.restore()
            pad, is_repeat = self._pad([threads * count for count in rows]), True


class _Pad(Step):
    """A noting task, with one set of arrays for its notes."""

    def __init__(self, task: Noting, storages: Mapping[ir.Array, Storage]) -> None:
        self._task, demand = task, task._part.notes.demand
        self._memory = {**task._memory, **storages, demand: task._pieces.storage(demand)}
        self.lengths = [each.size // array.element.scalar.numpy.itemsize for array, each in storages.items()]
        self.slabs = [(task._owner.track(storage), ALL) for storage in storages.values()]
        self._takers: dict[bool, Bound] = {}

    def take(self, journal: Journal, scalars: Scalars, seeds: Sequence[int], is_repeat: bool) -> None:
        journal.protect(self.slabs)
        journal.notes.update(self.slabs)
        if is_repeat not in self._takers:
            self._takers[is_repeat] = self._task.taker(self._memory, is_repeat)
        self._takers[is_repeat].launch([*scalars, *self.lengths], seeds)
        for track, _ in self.slabs:
            track.needed = ALL

    @cached_property
    def _adjoint(self) -> Bound:
        return self._task.adjoint(self._memory)

    def back(self, scalars: Scalars, seeds: Sequence[int]) -> None:
        if self._task.is_reached():
            self._adjoint.launch([*scalars, *self.lengths], seeds)
