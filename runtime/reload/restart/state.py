"""What a program has changed since its set-up, taken from one run and put into the next.

Every thing with an identity gets a number. Values are pickled with numbers in place of those things, so a swapped pair
of buffers, or a list of bodies, comes back referring to the new run's own.
"""

from __future__ import annotations

import functools
import io
import numbers
import pickle
import time
import zlib
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import GeneratorType
from typing import Any, NamedTuple

import numpy as np

from glisk.runtime import stream
from glisk.runtime.arrays.numeric import NumericArray
from glisk.runtime.launch.virtual import VirtualField
from glisk.runtime.reload.arrays import storages
from glisk.runtime.reload.restart import holders
from glisk.runtime.reload.restart.arrays import (
    Overwritten,
    SavedArray,
    SavedCells,
    checksum,
    is_array,
    memory_checksum,
    memory_of,
    saved,
)
from glisk.transpiler.frontend.values.matrix import Matrix

# A variable's name, then the indices that lead through tuples.
Route = tuple[Hashable, ...]
# A thing's number, and one of its variables or else `_ITEMS`.
Slot = tuple[int, Hashable]
_ITEMS = ("items",)

_CLOCKS = {clock: clock() for clock in (time.time, time.perf_counter, time.monotonic)}


class _Mark(NamedTuple):
    """Enough of a value to tell later whether it has changed."""

    checksum: int | None
    kind: Hashable


@dataclass(eq=False)
class _Place:
    """Where one thing stands in the graph."""

    name: str
    kind: Hashable
    children: dict[Route, int] = field(default_factory=dict)
    marks: dict[Hashable, _Mark] = field(default_factory=dict)
    contents: int | None = None  # an array's checksum


class Baseline:
    """A run as its set-up left it. `roots` are its modules, running functions and windows, by name."""

    def __init__(self, roots: dict[str, object], modules: frozenset[str]) -> None:
        self._modules = modules
        self._things: list[Any] = []
        self._places: list[_Place] = []
        self._numbers: dict[int, int] = {}
        self._add(roots, "")

    @contextmanager
    def following_edits(self) -> Iterator[Callable[[stream.Memory], bool]]:
        """What is assigned or written inside the block comes from the source, and so is no doing of the program's.

        Gives a test of whether the program has changed an array since its set-up.
        """
        self._follow_replacements()
        before = [self._variables(thing) for thing in self._things]
        memories, overwritten = list(map(memory_of, self._things)), Overwritten()
        # A sparse or quantised field has several memories, so it is judged beforehand.
        virtual = [pair for pair in zip(self._things, self._places, strict=True) if isinstance(pair[0], VirtualField)]
        untouched = [(thing, place) for thing, place in virtual if checksum(thing) == place.contents]
        touched = (thing for thing, place in virtual if all(place is not other for _, other in untouched))
        changed: dict[stream.Memory, bool] = {memory: True for thing in touched for memory in storages(thing)}

        def earlier(memory: stream.Memory) -> int | None:
            return overwritten.before[memory] if memory in overwritten.before else memory_checksum(memory)

        def has_changed(memory: stream.Memory) -> bool:
            # An array that the block has resized is judged by its old memory.
            if memory not in changed:
                held = zip(self._things, self._places, memories, strict=True)
                changed[memory] = any(
                    earlier(old) != place.contents for thing, place, old in held if old and memory_of(thing) is memory
                )
            return changed[memory]

        with stream.followed_by(overwritten):
            yield has_changed
        for thing, place, memory in zip(self._things, self._places, memories, strict=True):
            if memory and (memory in overwritten.before or memory is not memory_of(thing)):  # or else resized
                if place.contents is not None and earlier(memory) == place.contents:
                    place.contents = checksum(thing)
        for thing, place in untouched:
            place.contents = checksum(thing)
        for number, old in enumerate(before):
            for name, value in self._variables(self._things[number]).items():
                if name not in old or old[name] is not value:
                    self._adopt(number, name, value)

    def changes(self, roots: dict[str, object], renames: Mapping[str, str]) -> Changes:
        self._things[0].update(roots)
        self._follow_replacements()
        changes, values = Changes(self._places, renames), {}
        for number in self._reachable():
            thing, place = self._things[number], self._places[number]
            if is_array(thing) and checksum(thing) not in (place.contents, None):
                changes.arrays[number] = saved(thing)
            if isinstance(thing, GeneratorType) and thing.gi_suspended:
                changes.lost.append((number, _ITEMS))
            current = self._slots(thing) if number else {}
            if isinstance(thing, dict) and number and _ITEMS not in current:
                changes.removed += [(number, key) for key in place.marks if key not in current]
            for name, value in current.items():
                slot, pickled = (number, name), self._pickle(value)
                if _is_reading(value):
                    changes.readings[slot] = value
                if name in place.marks and place.marks[name].checksum == _checksum(pickled):
                    continue
                if pickled is None:
                    changes.lost.append(slot)
                else:
                    changes.values[slot], values[slot] = pickled, value
        changes.together = self._pickle(values)
        return changes

    def _variables(self, thing: object) -> dict[Any, object]:
        return holders.variables(thing, self._modules)

    def _slots(self, thing: object) -> dict[Any, Any]:
        return {_ITEMS: holders.items_of(thing)} if holders.is_whole(thing) else self._variables(thing)

    def _children(self, thing: object) -> dict[Route, object]:
        return _children(self._variables(thing))

    def _add(self, top: object, name: str) -> int:
        """Number a thing and all that it leads to, nearest first so that each has its shortest name."""
        first = number = len(self._things)
        found = self._number(top, name)
        while number < len(self._things):
            thing, place = self._things[number], self._places[number]
            for route, child in self._children(thing).items():
                place.children[route] = self._number(child, _name(place.name, route))
            number += 1
        for thing, place in zip(self._things[first:], self._places[first:], strict=True):
            place.contents = checksum(thing) if is_array(thing) else None
            place.marks = {name: self._mark(value) for name, value in self._slots(thing).items()}
        return found

    def _number(self, thing: object, name: str) -> int:
        if id(thing) not in self._numbers:
            self._numbers[id(thing)] = len(self._things)
            self._things.append(thing)
            self._places.append(_Place(name, _kind(thing)))
        return self._numbers[id(thing)]

    def _adopt(self, number: int, name: Hashable, value: object) -> None:
        place = self._places[number]
        for route, child in holders.things_in(value, (name,)):
            is_replacement = route in place.children and id(child) not in self._numbers
            place.children[route] = self._add(child, _name(place.name, route))
            if is_replacement and isinstance(child, NumericArray):  # resized, with the program's contents in it
                self._places[place.children[route]].contents = None
        if _ITEMS not in place.marks:
            place.marks[name] = self._mark(value)
        elif isinstance(name, int):
            place.marks[_ITEMS] = self._mark(holders.items_of(self._things[number]))

    def _reachable(self) -> list[int]:
        """The numbered things that the program still holds."""
        seen, pending = {id(self._things[0])}, [self._things[0]]
        for thing in pending:
            for child in self._children(thing).values():
                if id(child) not in seen:
                    seen.add(id(child))
                    pending.append(child)
        return sorted(self._numbers[identity] for identity in seen if identity in self._numbers)

    def _follow_replacements(self) -> None:
        """After `sim = Simulation()` or `x = x + v`, the new thing takes the number of the one that was dropped."""
        taken = set(self._reachable())
        pending = sorted(taken)
        for number in pending:
            if isinstance(self._things[number], list | deque):  # an index is not a name
                continue
            for route, child in self._children(self._things[number]).items():
                old = self._places[number].children.get(route)
                if old is None or old in taken or id(child) in self._numbers:
                    continue
                if _kind(child) == self._places[old].kind:
                    del self._numbers[id(self._things[old])]
                    self._things[old], self._numbers[id(child)] = child, old
                    taken.add(old)
                    pending.append(old)

    def _mark(self, value: object) -> _Mark:
        return _Mark(_checksum(self._pickle(value)), _kind(value))

    def _pickle(self, value: object) -> bytes | None:
        file = io.BytesIO()
        try:
            _Pickler(file, self._numbers).dump(value)
        except Exception:  # whatever the value's own class makes of it
            return None
        return file.getvalue()


@dataclass
class Changes:
    """All that a run did to its state. It refers to nothing of that run's, which can be freed."""

    places: list[_Place]
    # By their old names, the new ones of the variables, classes and functions that edits have renamed.
    renames: Mapping[str, str]
    arrays: dict[int, SavedArray | SavedCells] = field(default_factory=dict)
    values: dict[Slot, bytes] = field(default_factory=dict)
    # The same values in one pickle, in which they still share what they shared.
    together: bytes | None = None
    # Numbers such as `start = time.time()`.
    readings: dict[Slot, float] = field(default_factory=dict)
    removed: list[Slot] = field(default_factory=list)
    lost: list[Slot] = field(default_factory=list)
    taken_at: float = field(default_factory=time.perf_counter)

    def put_into(self, roots: dict[str, object], modules: frozenset[str]) -> list[str]:
        """Returns a line to sum it up, then one for each thing that did not carry over as it was."""
        (things, fresh), notes, arrays = self._counterparts(roots, modules), [], 0
        for number, contents in self.arrays.items():
            if not is_array(array := things.get(number)):
                notes.append(f"`{self.places[number].name}` is gone, and its contents with it")
                continue
            arrays += 1
            if note := contents.put_into(array):
                notes.append(f"`{self.places[number].name}` {note}")
        values = self._load(things)
        afresh = [slot for slot in (*self.lost, *self.values) if slot not in values and slot[0] in things]
        for slot, value in values.items():
            home = self._home(slot, fresh)
            if home != slot and home in values:  # renamed in place, and changed since
                continue
            if home[0] in things and not self._put(things[home[0]], fresh[home[0]], slot, home[1], value):
                afresh.append(slot)
        for number, key in self.removed:
            if isinstance(things.get(number), dict):
                things[number].pop(key, None)
        # The program's clocks stand still while it restarts.
        pause = time.perf_counter() - self.taken_at
        for slot, reading in self.readings.items():
            number, name = self._home(slot, fresh)
            if number in things and _is_reading(fresh[number].get(name), within=pause):
                holders.assign(things[number], name, reading + pause)
        if afresh:
            names = (_name(self.places[number].name, () if name == _ITEMS else (name,)) for number, name in afresh)
            notes.append(f"starting afresh: {', '.join(f'`{name}`' for name in names)}")
        return [f"{arrays} array{'s' * (arrays != 1)} carried over", *notes]

    def _home(self, slot: Slot, fresh: Mapping[int, Mapping[Any, object]]) -> Slot:
        """Where the new run has a variable: it may have been renamed, or moved between the script and its `main()`."""
        number, name = slot
        if not isinstance(name, str) or name in fresh.get(number, ()):
            return slot
        word = name.removesuffix("()")
        now = self.renames.get(word, word) + name[len(word) :]
        if now in fresh.get(number, ()):
            return number, now
        scopes = [each for (root, *_), each in self.places[0].children.items() if _is_scope(root)]
        for other in (*scopes, *(each for each in fresh if each < 0)) if number in scopes else ():
            if now in fresh.get(other, ()) and (other < 0 or now not in self.places[other].marks):
                return other, now
        return slot

    def _kind_now(self, kind: Hashable) -> Hashable:
        match kind:
            case (str(name), shape):
                return self.renames.get(name, name), shape
        return kind

    def _put(self, thing: object, fresh: Mapping[Any, object], slot: Slot, now: Hashable, value: Any) -> bool:
        """Assign a value to the variable `now`, unless the edit has made the variable hold another kind of thing."""
        place, name = self.places[slot[0]], slot[1]
        if name == _ITEMS:
            if _kind(thing) != place.kind:
                return False
            holders.refill(thing, value)
            return True
        if now in fresh and name in place.marks:
            if _kind(fresh[now]) not in (self._kind_now(place.marks[name].kind), _kind(value)):
                return False
        holders.assign(thing, now, value)
        return True

    def _counterparts(
        self, roots: dict[str, object], modules: frozenset[str]
    ) -> tuple[dict[int, Any], dict[int, dict[Any, object]]]:
        """By its number, the thing of the new run that has one of the same names; and the variables of each.

        The running functions that the last run did not have get negative numbers.
        """
        things: dict[int, Any] = {0: roots}
        fresh: dict[int, dict[Any, object]] = {0: dict(roots)}
        known = {self._home((0, root), fresh)[1] for root, *_ in self.places[0].children}
        for root in [root for root in roots if _is_scope(root) and root not in known]:
            fresh[number := -len(things)] = holders.variables(roots[root], modules)
            things[number] = roots[root]
        pending, children = [0], functools.cache(lambda number: _children(fresh.get(number, {})))
        for number in pending:
            for (name, *indices), child in self.places[number].children.items():
                owner, now = self._home((number, name), fresh)
                if child not in things and (route := (now, *indices)) in children(owner):
                    things[child] = children(owner)[route]
                    fresh[child] = holders.variables(things[child], modules)
                    pending.append(child)
                elif number == 0 and child not in things:  # its variables may have gone elsewhere
                    pending.append(child)
        return things, fresh

    def _load(self, things: dict[int, Any]) -> dict[Slot, Any]:
        """Values that need a class or a thing which the edit has removed are left out."""
        values = {}
        with suppress(Exception):
            return dict(_Unpickler(self.together or b"", things).load())
        for slot, pickled in self.values.items():
            with suppress(Exception):
                values[slot] = _Unpickler(pickled, things).load()
        return values


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, numbers: Mapping[int, int]) -> None:
        super().__init__(file)
        self._numbers = numbers

    def persistent_id(self, thing: object) -> int | None:
        return self._numbers.get(id(thing))


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, things: Mapping[int, object]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._things = things

    def persistent_load(self, number: int) -> object:
        return self._things[number]


def _children(variables: Mapping[Any, object]) -> dict[Route, object]:
    return {route: child for name, value in variables.items() for route, child in holders.things_in(value, (name,))}


def _is_scope(root: Hashable) -> bool:
    """Whether it names the script, or a running function."""
    return root == "__main__" or str(root).endswith("()")


def _checksum(pickled: bytes | None) -> int | None:
    return None if pickled is None else zlib.crc32(pickled)


def _kind(value: object) -> Hashable:
    if isinstance(value, numbers.Real):
        return "number"
    if isinstance(value, Matrix):
        return value.get_shape()
    return type(value).__name__, value.shape if isinstance(value, np.ndarray) else None


def _is_reading(value: Any, within: float | None = None) -> bool:
    """Whether one of the clocks has shown this number: in the last so many seconds, or else since Glisk started."""
    if type(value) is not float or value.is_integer():
        return False
    return any((start if within is None else clock() - within) <= value <= clock() for clock, start in _CLOCKS.items())


def _name(owner: str, route: Route) -> str:
    for step in route:
        is_word = isinstance(step, str)
        owner = f"{owner}[{step!r}]" if not is_word else str(step) if owner in ("", "__main__") else f"{owner}.{step}"
    return owner
