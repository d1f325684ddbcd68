"""The steps of a tape, and the way back through them.

At first, whatever an adjoint needs is copied just before it is overwritten. Once that has taken some memory, steps
are only grouped into segments, each with a checkpoint, and run again on the way back. A segment ends when its copies
would take as much as all the checkpoints do, so both grow as the square root of the number of steps.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from glisk.runtime.autodiff.tracks import Arena, Checkpoint, Saved, Track

Scalars = Sequence[int | float]
Slabs = Iterable[tuple[Track, int]]

# Copies may take this much before anything is run twice to save memory.
FREE_BYTES = 8 << 20


class Step:
    """Something that a program has done. Its scalars and seeds are kept beside it, so one can serve many launches."""

    def writes(self, scalars: Scalars) -> Slabs:
        return ()

    def touches(self, scalars: Scalars) -> Slabs:
        return self.writes(scalars)

    def run(self, scalars: Scalars, seeds: Sequence[int], is_repeat: bool) -> None:
        """Do it, with no thought of a gradient."""

    def record(self, journal: Journal, scalars: Scalars, seeds: Sequence[int], is_repeat: bool) -> None:
        """Do it, so that `back` can follow."""
        journal.protect(self.writes(scalars))
        self.run(scalars, seeds, is_repeat)
        journal.entries.append((self, scalars, seeds))

    def back(self, scalars: Scalars, seeds: Sequence[int]) -> None:
        """Take the adjoints back through it."""

    def weight(self, scalars: Scalars) -> int:
        """Roughly the bytes that it adds to a journal, beside the slabs that it overwrites."""
        return 0


Entry = tuple[Step, Scalars, Sequence[int]]


class Journal:
    """Steps, each after the copies of what it overwrote."""

    def __init__(self, arena: Arena) -> None:
        self.arena = arena
        self.entries: list[Entry | Saved] = []
        # The arrays that only `record` writes, and so no checkpoint covers.
        self.notes: dict[Track, int] = {}

    def protect(self, writes: Slabs, wanted_too: bool = True) -> None:
        for track, slabs in writes:
            if (track.needed | track.wanted if wanted_too else track.needed) & slabs:
                self.entries.append(saved := self.arena.save(track, slabs))
                track.needed &= ~saved.slabs
                track.wanted &= ~saved.slabs

    def unwind(self, final: Checkpoint) -> None:
        for entry in reversed(self.entries):
            if isinstance(entry, Saved):
                final.cover(entry.track, entry.slabs)
                entry.restore()
            else:
                entry[0].back(entry[1], entry[2])


class _Segment:
    def __init__(self, arena: Arena) -> None:
        self.start = Checkpoint(arena)
        self.entries: list[Entry] = []
        self.weight = 0


class Timeline:
    def __init__(self, is_repeatable: bool = False) -> None:
        """If it `is_repeatable`, all of it lies in segments, for `rewind` and `repeat`."""
        self._journal, self._checkpoints = Journal(Arena()), Arena()
        self._segments = [_Segment(self._checkpoints)] if is_repeatable else []
        # The steps that `touched` does not count yet.
        self._uncounted: list[Entry] = []

    @property
    def has_segments(self) -> bool:
        return bool(self._segments)

    def add(self, step: Step, scalars: Scalars = (), seeds: Sequence[int] = ()) -> None:
        """Run it."""
        self._uncounted.append(entry := (step, scalars, seeds))
        if not self._segments:
            step.record(self._journal, scalars, seeds, False)
            if self._journal.arena.used > FREE_BYTES:
                self._journal.protect(self._journal.notes.items())
                self._segments.append(_Segment(self._checkpoints))
            return
        if self._segments[-1].weight > max(FREE_BYTES, self._checkpoints.used):
            self._segments.append(_Segment(self._checkpoints))
        segment = self._segments[-1]
        segment.weight += step.weight(scalars)
        for track, slabs in step.writes(scalars):
            if not segment.start.cover(track, slabs):
                segment.weight += sum(size for _, size in track.stretches(slabs)[1])
        segment.entries.append(entry)
        step.run(scalars, seeds, False)

    def count_touches(self) -> None:
        """Bring each track's `touched` up to date."""
        for step, scalars, _ in self._uncounted:
            for track, slabs in step.touches(scalars):
                track.touched |= slabs
        self._uncounted.clear()

    def unwind(self, tracks: Iterable[Track]) -> None:
        """Take the adjoints back through every step, and leave the arrays as they are."""
        final, arena = Checkpoint(Arena()), Arena()
        try:
            for segment in reversed(self._segments):
                segment.start.restore(final)
                arena.reset()
                journal = Journal(arena)
                for track in tracks:
                    track.needed = track.wanted = 0
                for step, scalars, seeds in segment.entries:
                    step.record(journal, scalars, seeds, True)
                journal.unwind(final)
                segment.start.restore(final)
            self._journal.unwind(final)
        finally:
            final.restore()

    def rewind(self, final: Checkpoint) -> None:
        for segment in reversed(self._segments):
            segment.start.restore(final)

    def repeat(self) -> None:
        for segment in self._segments:
            for step, scalars, seeds in segment.entries:
                step.run(scalars, seeds, True)
