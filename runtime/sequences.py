"""Runs of dispatches that keep coming back, and the shorter runs that replace them.

A replacement is compiled a little at a time, between launches, while the run goes on being issued as it is. That may
take only time that would go on waiting for the device, or time in proportion to the dispatches that are to be replaced.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Sequence
from itertools import groupby
from operator import itemgetter
from time import perf_counter
from typing import TYPE_CHECKING, Any
from weakref import ref

from glisk.runtime.collector import collected_after
from glisk.runtime.devices.base import Device, Dispatch, Site
from glisk.runtime.turns import Turns
from glisk.transpiler.errors import GliskError, LostWork
from glisk.transpiler.options import Options

if TYPE_CHECKING:
    from glisk.runtime.replacements import Replacer

# A run is worth compiling once it has come this often, with this many dispatches in all.
FEWEST_SIGHTINGS, FEWEST_DISPATCHES = 3, 32
# The time for compiling that each such dispatch earns, and the most that can be saved up for one turn.
_DISPATCH_SECONDS, _MOST_CREDIT = 20e-6, 4e-3
# What asking the driver whether it has finished is charged, so that not every launch asks.
_POLL_SECONDS = 1e-3
_LONGEST_RUN, _MOST_RUNS = 128, 256

Run = Sequence[Dispatch]
Replacement = Callable[[Run], Run]
# The identities of a run's sites.
Key = tuple[int, ...]

_spans_of = itemgetter(1)


class Sequences:
    def __init__(self, device: Device, options: Options) -> None:
        self._device, self._options = device, options
        self._replacer: Replacer | None = None
        self._seen: dict[Key, tuple[ref[Site], int]] = {}
        # With the weak references that remove it when one of its sites goes.
        self._replacements: dict[Key, tuple[Replacement, object]] = {}
        self._jobs: dict[Key, Generator[bool | None, None, None]] = {}
        # The one that has been started.
        self._current: Key | None = None
        self._is_working, self._credit, self._turns = False, 0.0, Turns()
        # The passes that have changed some run.
        self.applied: set[str] = set()

    def replace(self, commands: list[Any]) -> Run:
        """Commands that do what these do. Any that is not from a `Site` stays where it is."""
        if known := self._replacements.get(tuple(map(id, map(_spans_of, commands)))):
            return known[0](commands)
        replaced: list[Dispatch] = []
        for kind, group in groupby(commands, lambda command: type(command[1])):
            run = list(group)
            for start in range(0, len(run), _LONGEST_RUN):
                part = run[start : start + _LONGEST_RUN]
                replaced += self._replace_run(part) if kind is Site and len(part) > 1 else part
        return replaced

    def _replace_run(self, run: list[Any]) -> Run:
        key = tuple(map(id, map(_spans_of, run)))
        if known := self._replacements.get(key):
            return known[0](run)
        if len(self._seen) > _MOST_RUNS:
            self._seen.clear()
        # A site that is made for one launch often has the address of the last such.
        first, count = self._seen.get(key, (None, 0))
        count = count + len(run) if first and first() is run[0][1] else len(run)
        self._seen[key] = ref(run[0][1]), count
        if key in self._jobs:
            self.earn(len(run) * _DISPATCH_SECONDS)
        elif count >= FEWEST_DISPATCHES and len(self._jobs) < _MOST_RUNS:
            # A loop shows itself within one run. But where the clock has cut a known loop, it may never again.
            is_new = not all(dispatch[1].has_been_compiled for dispatch in run)
            if count >= FEWEST_SIGHTINGS * (len(set(key)) if is_new else len(run)):
                for dispatch in run:
                    dispatch[1].has_been_compiled = True
                self._jobs[key] = self._compile(key, [ref(each[1]) for each in run], [each[2] for each in run])
        return self._replace_in_parts(run, key)

    def _replace_in_parts(self, run: list[Any], key: Key) -> Run:
        """A loop that has been cut in a new place still holds runs that are known."""
        lengths = sorted({len(each) for each in tuple(self._replacements)}, reverse=True)
        replaced: list[Dispatch] = []
        start = 0
        while lengths and start + lengths[-1] <= len(run):
            keys = (key[start : start + length] for length in lengths if start + length <= len(run))
            found = next(((len(each), known[0]) for each in keys if (known := self._replacements.get(each))), None)
            if found is None:
                break
            replaced += found[1](run[start : start + found[0]])
            start += found[0]
        return replaced + run[start:]

    def _adopt(self, key: Key, sites: Sequence[ref[Site]], replacement: Replacement) -> None:
        replacements = self._replacements
        if len(replacements) > _MOST_RUNS:
            del replacements[next(iter(replacements))]
        alive = [site for each in sites if (site := each()) is not None]
        if len(alive) == len(sites):
            replacements[key] = replacement, [ref(site, lambda _: replacements.pop(key, None)) for site in alive]

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    def earn(self, seconds: float) -> None:
        self._credit = min(self._credit + seconds, _MOST_CREDIT)

    def work(self, spare_seconds: float = 0.0) -> bool:
        """Compile until the credit is spent, or for these seconds. Says whether that got anywhere."""
        if spare_seconds:
            self._credit = max(self._credit, spare_seconds)
        # While the interpreter ends, no other thread runs.
        if not self._jobs or sys.is_finalizing() or self._credit <= 0 or self._is_working:
            return False
        try:
            # Threads switch only at calls and jumps back. One that waited for a lock could hold the device's.
            self._is_working = True
            return self._spend_credit()
        finally:
            self._is_working = False

    def _spend_credit(self) -> bool:
        is_waiting: bool | None = False
        with collected_after():
            while self._jobs and self._credit > 0:
                deadline = self._turns.deadline = perf_counter() + self._credit
                key = self._current = self._current or max(tuple(self._jobs), key=self._demand)
                try:
                    is_waiting = next(self._jobs[key])
                except StopIteration:
                    is_waiting, self._current = False, None
                    del self._jobs[key]
                self._credit = -_POLL_SECONDS if is_waiting else deadline - perf_counter()
        self._credit = min(self._credit, 0.0)
        return not is_waiting

    def _demand(self, key: Key) -> int:
        return self._seen.get(key, (None, 0))[1]

    def _compile(
        self, key: Key, sites: Sequence[ref[Site]], scalars: Sequence[Sequence[int | float]]
    ) -> Generator[bool | None, None, None]:
        """It yields often; and True while it waits for the driver."""
        from glisk.runtime.replacements import Replacer

        self._replacer = self._replacer or Replacer(self._device, self._options, self._turns)
        replacement: Replacement | None = None
        try:
            replacement = yield from self._replacer.compile(sites, scalars, self.applied)
        except LostWork:
            raise
        except GliskError:
            pass
        except Exception:  # The run works as it is, so a fault in replacing it need not stop the program.
            if self._options.verify:
                raise
        self._adopt(key, sites, replacement or (lambda run: run))
