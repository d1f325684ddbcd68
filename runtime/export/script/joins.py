"""Where paths meet: one state that stands for all of theirs, and the assignments that bring each path to it."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from glisk.runtime.export.script.heap import MOST_CASES, Access, Heap, Place, State, boxed, entries, is_array
from glisk.runtime.export.script.steps import Expression, Set, Step, Variable, variables_in
from glisk.runtime.export.script.values import (
    MISSING,
    Cases,
    Number,
    Opaque,
    StandIn,
    Unknown,
    expression_of,
    idle_of,
    is_number,
    is_truth,
    same,
    widest,
)

Key = tuple[Hashable, ...]


@dataclass
class Side:
    state: State
    steps: list[Step] = field(default_factory=list)


@dataclass
class Junction:
    """What stays the same while a loop is followed again and again."""

    # How many objects had been made when the paths parted.
    era: int
    is_loop: bool = False
    # The names of the variables whose whole numbers are told apart, as other objects are.
    discrete: frozenset[str] = frozenset()
    # The places that get a variable even if no path changes them.
    forced: Sequence[Place] = ()
    variables: dict[Key, Variable] = field(default_factory=dict)


class Join:
    """Numbers that differ get a variable each. All other differences share one, so a swapped pair has two cases."""

    def __init__(
        self,
        heap: Heap,
        sides: Sequence[Side],
        junction: Junction,
        *,
        idle_side: int | None = None,
        selector: Expression | None = None,
        unknown: Unknown | None = None,
    ) -> None:
        """`selector` has the number of the side that was taken. With `unknown`, there is no telling which."""
        self._heap, self._sides, self._junction, self._idle_side = heap, sides, junction, idle_side
        self._moves: list[dict[Variable, Expression]] = [{} for _ in sides]
        # Each with its value on each side, and its option for each form.
        self._choices: list[tuple[Cases, Sequence[Any], dict[Hashable, Any]]] = []
        # Two joins whose summaries are equal can stand for each other.
        self.summary: dict[Key, object] = {}
        self.state: State = {}
        for place in dict.fromkeys(itertools.chain(junction.forced, *(side.state for side in sides))):
            if not heap.is_younger(place.holder, junction.era):
                values = [heap.stored(place, side.state) for side in sides]
                is_settled = all(same(values[0], each) for each in values) and place not in junction.forced
                self.state[place] = values[0] if is_settled else unknown or self._blend_place(place, values)
            elif not junction.is_loop:
                self.state[place] = next(side.state[place] for side in sides if place in side.state)
        if self._choices:
            self._number_cases(selector)

    def assignments(self, side: int) -> list[Step]:
        """They take effect all at once."""
        moves = {target: value for target, value in self._moves[side].items() if value is not target}
        steps: list[Step] = []
        later: list[Step] = []
        while moves:
            target = next(iter(moves))
            value = moves.pop(target)
            if target in variables_in(list(moves.values())):
                steps.append(Set(spare := Variable(f"next_{target.label}"), value))
                later.append(Set(target, spare))
            else:
                steps.append(Set(target, value))
        return steps + later

    def _blend_place(self, place: Place, values: Sequence[Any]) -> Any:
        key, label = (place,), place.label
        try:
            if place.access is Access.CONTENTS and len({len(x) for x in values if isinstance(x, tuple)}) > 1:
                raise Opaque("it uses a list whose length changes")
            return self._blend(key, label, values, place in self._junction.forced)
        except Opaque as error:
            self.summary[key] = Unknown
            return self._heap.unknown(error.unknown)

    def _blend(self, key: Key, label: str, values: Sequence[Any], is_forced: bool = False) -> Any:
        present = [each for each in values if each is not MISSING]
        if unknown := next((each for each in present if isinstance(each, Unknown)), None):
            self.summary[key] = Unknown
            return unknown
        # In a loop, a later trip would overwrite what the value is made from before it was used.
        may_go_stale = self._junction.is_loop and len(present) < len(values) and self._is_young(present[0])
        if all(same(present[0], each) for each in present) and not (is_forced or may_go_stale):
            self.summary[key] = "same"
            return present[0]
        by_form: dict[Hashable, list[Any]] = {}
        for side, value in enumerate(values):
            for option in value.options if isinstance(value, Cases) else [value] * (value is not MISSING):
                by_form.setdefault(self._form(label, option), [MISSING] * len(values))[side] = option
        options = {form: self._blend_alike((*key, form), label, alike, is_forced) for form, alike in by_form.items()}
        self.summary[key] = set(options)
        if len(options) == 1:
            return next(iter(options.values()))
        forms = [self._forms(label, value) for value in values]
        self._choices.append((cases := Cases(0, []), forms, options))
        return cases

    def _is_young(self, value: Any) -> bool:
        is_made = isinstance(value, StandIn) or self._heap.is_younger(value, self._junction.era)
        return is_made or isinstance(value, tuple) and any(map(self._is_young, value))

    def _forms(self, label: str, value: Any) -> Any:
        if isinstance(value, Cases):
            return Cases(value.selector, [self._form(label, each) for each in value.options])
        return value if value is MISSING else self._form(label, value)

    def _form(self, label: str, value: Any) -> Hashable:
        """Values of one form differ only in their numbers."""
        if is_number(value):
            return ("is", value) if label in self._junction.discrete and not isinstance(value, Number) else "number"
        if type(value) is tuple:
            return tuple, len(value)
        if type(value) is list:
            return list, len(self._heap.contents(value, self._state_of(value)))
        if is_array(value):
            return type(value).__name__, entries(value).shape, entries(value).dtype.name
        if isinstance(value, StandIn) or self._junction.is_loop and self._is_young(value):
            raise Opaque(f"`{label}` keeps an object from an earlier trip or from one of two branches")
        return "is", value if isinstance(value, str) or callable(value) else id(value)

    def _state_of(self, holder: object) -> State:
        return next((side.state for side in self._sides if Place(holder) in side.state), {})

    def _blend_alike(self, key: Key, label: str, values: Sequence[Any], is_forced: bool) -> Any:
        heap, first = self._heap, next(each for each in values if each is not MISSING)
        if isinstance(key[-1], tuple) and key[-1][0] == "is":
            return first
        if is_number(first):
            return self._blend_numbers(key, label, values)

        def parts(value: Any, side: Side) -> Any:
            if value is MISSING or type(value) is tuple:
                return itertools.repeat(MISSING) if value is MISSING else value
            return heap.contents(value, side.state) if type(value) is list else heap.numbers(value, side.state).flat

        columns = zip(*map(parts, values, self._sides), strict=False)
        items = [self._blend((*key, k), f"{label}_{k}", each, is_forced) for k, each in enumerate(columns)]
        if type(first) in (list, tuple):
            return heap.born(items) if type(first) is list else tuple(items)
        return heap.array_like(first, boxed(items, np.shape(entries(first))))

    def _blend_numbers(self, key: Key, label: str, values: Sequence[Any]) -> Number:
        variable = self._junction.variables.setdefault(key, Variable(label))
        for moves, value in zip(self._moves, values, strict=True):
            if value is not MISSING:
                moves[variable] = expression_of(value)
        present = [each for each in values if each is not MISSING]
        self.summary[key] = kind = widest(present)
        idle = MISSING if self._idle_side is None else values[self._idle_side]
        sources = frozenset([label]).union(*(each.sources for each in present if isinstance(each, Number)))
        count = 2 * all(map(is_truth, present))
        return Number(variable, kind, None if idle is MISSING else idle_of(idle), count, sources)

    def _number_cases(self, selector: Expression | None) -> None:
        """A case is a form for each choice."""
        cases: dict[tuple[Hashable, ...], int] = {}
        numbers: list[Expression] = []

        def number(forms: Sequence[Any]) -> Expression:
            open_choice = next((each for each in forms if isinstance(each, Cases)), None)
            if open_choice is None:
                return cases.setdefault(tuple(forms), len(cases))
            by = open_choice.selector
            found = [
                number([x.options[k] if isinstance(x, Cases) and x.selector == by else x for x in forms])
                for k in range(len(open_choice.options))
            ]
            if found == list(range(len(found))):
                return by
            chosen = found[-1]
            for k in reversed(range(len(found) - 1)):
                chosen = ("select", ("==", by, k), found[k], chosen)
            return chosen

        for side in range(len(self._sides)):
            forms = [(values[side], options) for _, values, options in self._choices]
            numbers.append(number([next(iter(options)) if x is MISSING else x for x, options in forms]))
        if len(cases) > MOST_CASES:
            raise Opaque(f"its variables hold more than {MOST_CASES} combinations of arrays and other objects")
        if selector is None or numbers != list(range(len(numbers))):
            selector = self._junction.variables.setdefault(("case",), Variable("turn"))
            for moves, value in zip(self._moves, numbers, strict=True):
                moves[selector] = value
        self.summary["case",] = list(cases)
        for k, (choice, _, options) in enumerate(self._choices):
            choice.selector, choice.options = selector, [options[case[k]] for case in cases]
