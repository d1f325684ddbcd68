"""The program's variables and objects as they will be. The script's stores are laid over them, and change nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from enum import Enum
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.export.script.steps import Expression, Script, Set, Step, Variable
from glisk.runtime.export.script.values import (
    MISSING,
    Cases,
    Fork,
    Number,
    Opaque,
    StandIn,
    Unknown,
    converted,
    is_number,
    same,
)
from glisk.runtime.stream import Line
from glisk.transpiler.frontend.values.matrix import Matrix

# A NumPy array of up to so many numbers is followed number by number.
SMALL = 256
MOST_CASES = 32

Access = Enum("Access", "ATTRIBUTE ITEM CONTENTS")


@dataclass(frozen=True, eq=False)
class Place:
    """An attribute, a dictionary's item, or all that a list or an array holds, as a tuple."""

    holder: Any
    key: Any = None
    access: Access = Access.CONTENTS

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: Any) -> bool:
        return self.holder is other.holder and (self.key, self.access) == (other.key, other.access)

    @property
    def label(self) -> str:
        return "items" if self.key is None else str(self.key).lstrip(".")


State = dict[Place, Any]


def attribute_place(holder: Any, name: str) -> Place:
    if isinstance(holder, ModuleType):
        return Place(vars(holder), name, Access.ITEM)
    return Place(holder, name, Access.ATTRIBUTE)


def is_array(value: object) -> bool:
    return isinstance(value, Matrix) or isinstance(value, np.ndarray) and value.dtype.kind in "biuf"


def entries(array: Any) -> NDArray[Any]:
    return array._form if isinstance(array, Matrix) else array


def owner(array: Any) -> NDArray[Any]:
    """The NumPy array whose memory this one is a view of."""
    array = entries(array)
    base = array.base
    return base if isinstance(base, np.ndarray) and base.dtype == array.dtype and base.flags.c_contiguous else array


def _positions(array: Any) -> NDArray[np.intp]:
    """Where each of its numbers is among its owner's."""
    view, whole = entries(array), owner(array)
    if view is whole:
        return np.arange(view.size).reshape(view.shape)
    offsets = np.tensordot(np.array(view.strides, int), np.indices(view.shape), 1)
    return np.asarray((view.ctypes.data - whole.ctypes.data + offsets) // view.itemsize)


def boxed(items: Any, shape: tuple[int, ...] = (-1,)) -> NDArray[Any]:
    return np.fromiter(items, object).reshape(shape)


class Heap:
    def __init__(self) -> None:
        self.script = Script()
        self.state: State = {}
        self.out: list[Step] = []
        # The user's statement that is being followed, and the innermost `if` around it that waits for input.
        self.line = Line("", 0)
        self.blame: object = None
        # The selectors whose values are known on this path.
        self.assumed: dict[Expression, int] = {}
        # By id: each object that the script has made, and how many came before it.
        self._born: dict[int, tuple[object, int]] = {}
        # How many there were when this branch or trip began.
        self.era = 0
        # By id: what each array that was made from changing numbers began with. It really holds ones.
        self._made: dict[int, tuple[Any, ...]] = {}
        self.unknowns = 0
        # What has been read from the real program, and the number of operations so far that Python might raise at.
        self.taken: State = {}
        self.risks = 0

    def unknown(self, cause: str | Unknown) -> Unknown:
        unknown = Unknown(cause) if isinstance(cause, str) else cause
        self.unknowns += 1
        return replace(unknown, line=unknown.line or self.line, blame=unknown.blame or self.blame)

    @property
    def now(self) -> int:
        return len(self._born)

    def born(self, value: Any) -> Any:
        for each in (value, owner(value)) if is_array(value) else (value,):
            self._born.setdefault(id(each), (each, self.now))
        return value

    def is_younger(self, value: object, era: int) -> bool:
        return self._born.get(id(value), (None, -1))[1] >= era

    def original(self, place: Place) -> Any:
        holder = place.holder
        if place.access is Access.ITEM:
            return holder.get(place.key, MISSING)
        if place.access is Access.ATTRIBUTE:
            try:
                return getattr(holder, place.key)
            except (AttributeError, ValueError):
                return MISSING
        if isinstance(holder, list):
            return tuple(holder)
        return self._made.get(id(holder)) or tuple(holder.flat) if is_array(holder) and holder.size <= SMALL else holder

    def stored(self, place: Place, state: State) -> Any:
        return state[place] if place in state else self.take(place, self.original(place))

    def take(self, place: Place, value: Any) -> Any:
        if id(place.holder) not in self._born:
            self.taken.setdefault(place, value)
        return value

    def broken_assumptions(self) -> list[Place]:
        """What the script takes for constant, and the real program has changed since."""
        constants = (place for place in self.taken if place not in self.state)
        return [place for place in constants if not same(self.taken[place], self.original(place))]

    def require_unchanged(self, values: Iterable[Any]) -> None:
        """Before Python runs its own methods on objects: it would not see what the script has stored in them."""
        changed = {id(place.holder) for place in self.state if place.access is Access.ATTRIBUTE}
        for value in values:
            if id(value) in changed:
                raise Opaque(f"it gives a `{type(value).__name__}` that changes to code that only Python can run")

    def read(self, place: Place) -> Any:
        return self.resolved(self.stored(place, self.state))

    def resolved(self, value: Any) -> Any:
        """The value, given what is known on this path."""
        if isinstance(value, Cases) and value.selector in self.assumed:
            return self.resolved(value.options[self.assumed[value.selector]])
        if self.assumed and isinstance(value, Number) and value.expression in self.assumed:
            return value.kind(self.assumed[value.expression])
        return value

    def write(self, place: Place, value: Any) -> None:
        self.state[place] = self._settled(value, place.label)

    def _settled(self, value: Any, label: str) -> Any:
        """With each expression in a variable, so that it is computed once however often it is used."""
        if isinstance(value, Number) and isinstance(value.expression, tuple):
            self.out.append(Set(variable := Variable(label), value.expression))
            return replace(value, expression=variable)
        if type(value) is tuple and any(isinstance(each, Number) for each in value):
            return tuple(self._settled(each, label) for each in value)
        return value

    def contents(self, holder: Any, state: State | None = None) -> tuple[Any, ...]:
        """What a list or a NumPy array's owner holds."""
        found = self.stored(Place(holder), self.state if state is None else state)
        if not isinstance(found, tuple):
            raise Opaque(found if isinstance(found, Unknown) else f"it works on more than {SMALL} numbers of an array")
        return tuple(map(self.resolved, found))

    def members(self, dictionary: dict[Any, Any]) -> dict[Any, Any]:
        self.check_unspoilt(dictionary)
        keys = [*dictionary, *(p.key for p in self.state if p.holder is dictionary and p.access is Access.ITEM)]
        found = {key: self.read(Place(dictionary, key, Access.ITEM)) for key in keys}
        return {key: value for key, value in found.items() if value is not MISSING}

    def spoil(self, value: Any, unknown: Unknown) -> None:
        """Something that the script cannot follow may have changed it."""
        self.state[Place(owner(value) if is_array(value) else value)] = unknown

    def check_unspoilt(self, value: object) -> None:
        if isinstance(found := self.state.get(Place(value)), Unknown):
            raise Opaque(found)

    def is_overlaid(self, array: Any) -> bool:
        return Place(owner(array)) in self.state or id(owner(array)) in self._made

    def numbers(self, value: Any, state: State | None = None) -> Any:
        """A number; or an array of objects, for an array or a nest of lists."""
        value = self.one(value)
        if is_array(value):
            if getattr(value, "_link", None) is not None:
                raise Opaque("it keeps an array's element from before the loop")
            return boxed(boxed(self.contents(owner(value), state))[_positions(value).ravel()], entries(value).shape)
        if isinstance(value, list | tuple):
            parts = [self.numbers(each) for each in (self.contents(value) if isinstance(value, list) else value)]
            return np.stack([each if isinstance(each, np.ndarray) else boxed([each], ()) for each in parts])
        if not is_number(value):
            raise Opaque(f"it needs a number, and has a {type(value).__name__}")
        return value

    def array_like(self, sample: Any, numbers: Any, label: str = "part") -> Any:
        """A new array of the sample's type and shape, which holds these."""
        form = entries(sample)
        if form.size > SMALL:
            raise Opaque(f"it makes an array of more than {SMALL} changing numbers")
        items = self._items(form, np.broadcast_to(numbers, form.shape).flat, label)
        array = np.array([1 if isinstance(each, StandIn) else each for each in items], form.dtype)
        if any(isinstance(each, StandIn) for each in items):
            self._made[id(array)] = items
        shaped = self.born(array).reshape(form.shape)
        return self.born(Matrix._over(shaped, type(sample)) if isinstance(sample, Matrix) else shaped)

    def _items(self, form: NDArray[Any], numbers: Any, label: str) -> tuple[Any, ...]:
        return tuple(
            x if isinstance(x, Unknown) else self._settled(converted(x, form.dtype.type), label) for x in numbers
        )

    def overwrite(self, array: Any, index: Any, numbers: Any) -> None:
        whole, targets = owner(array), np.asarray(_positions(array)[index])
        items = boxed(self.contents(whole))
        given = numbers if isinstance(numbers, np.ndarray) else boxed([numbers], ())
        items[targets.ravel()] = boxed(self._items(whole, np.broadcast_to(given, targets.shape).flat, "part"))
        self.state[Place(whole)] = tuple(items)

    def one(self, value: Any) -> Any:
        """The value, which must not be unknown or one of several."""
        value = self.resolved(value)
        if isinstance(value, Cases):
            raise Fork(value.selector, len(value.options))
        if isinstance(value, Unknown):
            raise Opaque(value)
        return value

    def plain(self, value: Any, leaf: Callable[[Any], Any] | None = None) -> Any:
        """The value as Python would have it. `leaf` is given each changing number, which by default is an error."""
        value = self.one(value)
        if isinstance(value, Number) and leaf:
            return leaf(value)
        if isinstance(value, StandIn):
            sources = value.sources if isinstance(value, Number) else frozenset[str]()
            raise Opaque(Unknown("it needs a value that stays the same from frame to frame", sources=sources))
        if is_array(value) and self.is_overlaid(value):
            form = entries(value)
            array = np.array([self.plain(x, leaf) for x in self.numbers(value).flat], form.dtype).reshape(form.shape)
            return Matrix._over(array, type(value)) if isinstance(value, Matrix) else array
        if type(value) in (list, tuple):
            items = [self.plain(each, leaf) for each in (self.contents(value) if type(value) is list else value)]
            is_same = len(items) == len(value) and all(a is b for a, b in zip(items, value, strict=True))
            return value if is_same else type(value)(items)
        if type(value) is dict and "__builtins__" not in value:
            return {key: self.plain(each, leaf) for key, each in self.members(value).items()}
        if isinstance(value, slice):
            return slice(*self.plain((value.start, value.stop, value.step), leaf))
        self.check_unspoilt(value)
        return value

    def pinned(self, value: Any) -> Any:
        """Like `plain`, but a number that has few values is followed for each."""

        def fork(number: Number) -> Any:
            if 0 < number.count <= MOST_CASES:
                raise Fork(number.expression, number.count)
            return self.plain(number)

        return self.plain(value, fork)

    def sample(self, value: Any) -> Any:
        """A value of the same type and shape."""
        return self.plain(value, lambda number: number.kind(1))

    def is_plain(self, value: Any) -> bool:
        changing: list[Number] = []
        self.plain(value, lambda number: changing.append(number) or 1)  # type: ignore[func-returns-value]
        return not changing

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Make the stores for a moment, with samples for what changes, so that a kernel can be traced."""
        with ExitStack() as undo:
            for place, value in self.state.items():
                before = self.original(place)
                if (after := self._standing_for(value, before)) is not before:
                    undo.callback(_put, place, self._standing_for(before, MISSING))
                    _put(place, after)
            yield

    def _standing_for(self, value: Any, before: Any) -> Any:
        value = self.resolved(value)
        if isinstance(value, Cases):
            return self._standing_for(value.options[0], before)
        if isinstance(value, Number):
            return value.kind(before if is_number(before) and not isinstance(before, Number) else 1)
        if type(value) is tuple and any(isinstance(each, StandIn) for each in value):
            olds = before if type(before) is tuple and len(before) == len(value) else [1] * len(value)
            return tuple(map(self._standing_for, value, olds))
        return before if isinstance(value, StandIn) and value is not MISSING else value


def _put(place: Place, value: Any) -> None:
    holder = place.holder
    if place.access is Access.CONTENTS:
        (holder if isinstance(holder, list) else holder.flat)[:] = [1 if each is MISSING else each for each in value]
    elif place.access is Access.ITEM:
        holder.pop(place.key, None) if value is MISSING else holder.__setitem__(place.key, value)
    else:
        base: Any = type if isinstance(holder, type) else object  # past any `__setattr__` of the user's
        base.__delattr__(holder, place.key) if value is MISSING else base.__setattr__(holder, place.key, value)
