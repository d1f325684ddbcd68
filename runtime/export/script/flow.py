"""Branches and loops whose conditions only the running host knows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from glisk.runtime.export.script import steps
from glisk.runtime.export.script.heap import MOST_CASES, Access, Heap, Place, State
from glisk.runtime.export.script.joins import Join, Junction, Side
from glisk.runtime.export.script.steps import Expression, Fetch, If, Set, Step, View, While
from glisk.runtime.export.script.values import (
    Ended,
    Failed,
    Fork,
    Number,
    Opaque,
    Refusal,
    Unknown,
    expression_of,
)

Action = Callable[[], object]
_DEEPEST_FORK = 24


def nothing() -> None:
    """The side of a branch that has no statements."""


class Flow(Heap):
    def __init__(self, untaken: frozenset[object], discrete: frozenset[str]) -> None:
        super().__init__()
        self._untaken, self._discrete = untaken, discrete

    def refusal(self, cause: str | Unknown) -> Refusal:
        return Refusal(self.unknown(cause), self.line)

    def temporary(self, name: str) -> Place:
        return Place(self.born({}), name, Access.ITEM)

    def attempt(self, action: Action) -> None:
        """Do it, or if it has to know a selector, do it for each value of that."""
        state, length = dict(self.state), len(self.out)
        try:
            action()
        except Fork as fork:
            selector, count = self._known_beforehand(fork, self.out[length:])
            self.state, self.out[length:] = state, []
            cases = [(("==", selector, k), {selector: k}, lambda: self.attempt(action)) for k in range(count)]
            self._choose(cases, selector=selector)

    def _known_beforehand(self, fork: Fork, taken: Sequence[Step]) -> tuple[Expression, int]:
        """The selector; or if these very steps set it, a condition that they test."""
        fresh = {step.target for step in steps.walk(taken) if isinstance(step, Set | Fetch)}
        tests = [(step.condition, 2) for step in steps.walk(taken) if isinstance(step, If)]
        for selector, count in [(fork.selector, fork.count), *tests] if len(self.assumed) < _DEEPEST_FORK else ():
            if fresh.isdisjoint(steps.variables_in(selector)) and selector not in self.assumed:
                return selector, count
        raise self.refusal("one statement both chooses between objects and uses the choice; give that a variable")

    def branch(self, condition: Any, then: Action, otherwise: Action = nothing, site: object = None) -> None:
        """`site` names a branch that may be left out, should only the user's input lead into it."""
        if isinstance(condition := self.resolved(condition), Unknown):
            return self._branch_blindly(condition, then, otherwise)
        if not isinstance(condition, Number):
            (then if condition else otherwise)()
            return None
        actions, idle = [then, otherwise], None if condition.idle is None else int(not condition.idle)
        if site is not None and idle is not None:
            if site in self._untaken:
                actions[idle]()
                return None
            actions[1 - idle] = self._blamed(actions[1 - idle], site)
        test = condition.expression
        known = [{test: 1}, {test: 0}] if condition.count == 2 else [{}, {}]
        return self._choose([(test, known[0], actions[0]), (1, known[1], actions[1])], idle_side=idle)

    def choice(self, condition: Any, then: Action, otherwise: Action, site: object = None) -> Any:
        """The value of one or the other."""
        place = self.temporary("choice")
        self.branch(condition, lambda: self.write(place, then()), lambda: self.write(place, otherwise()), site)
        return self.resolved(self.state.pop(place))

    def _blamed(self, action: Action, site: object) -> Action:
        def blamed() -> None:
            outer, self.blame = self.blame, site
            try:
                action()
            finally:
                self.blame = outer

        return blamed

    def _follow(self, action: Action, state: State, known: dict[Expression, int]) -> tuple[Side, bool]:
        """The action's steps and last state, and whether it gets to its end."""
        outer = self.state, self.out, self.assumed, self.era, self.line
        self.state, self.out, self.assumed, self.era = dict(state), [], self.assumed | known, self.now
        try:
            with suppress(Failed):
                action()
                return Side(self.state, self.out), True
            return Side(self.state, self.out), False
        finally:
            self.state, self.out, self.assumed, self.era, self.line = outer

    def _choose(self, cases: Sequence[tuple[Expression, dict[Expression, int], Action]], **hints: Any) -> None:
        """The first case whose test holds, or else the last."""
        junction, paths, alive = Junction(self.now, discrete=self._discrete), [], []
        for test, known, action in cases:
            with suppress(Ended):
                side, goes_on = self._follow(action, self.state, known)
                paths.append((test, side.steps))
                alive += [side] * goes_on
        if not paths:
            raise Ended
        if len(alive) > 1:
            join = self._join(alive, junction, **hints if len(alive) == len(cases) else {})
            for number, side in enumerate(alive):
                side.steps += join.assignments(number)
        chosen: list[Step] = paths[-1][1]
        for test, block in paths[-2::-1]:
            chosen = [If(test, block, chosen)]
        self.out += chosen
        if not alive:
            raise Failed
        self.state = join.state if len(alive) > 1 else alive[0].state

    def _branch_blindly(self, condition: Unknown, *actions: Action) -> None:
        junction, sides = Junction(self.now), []
        for action in actions:
            with suppress(Ended):
                side, goes_on = self._follow(action, self.state, {})
                sides += [side] * goes_on
        if len(sides) == 1:  # the other ends the program
            self.state, self.out[len(self.out) :] = sides[0].state, sides[0].steps
        elif not sides:
            raise Ended
        else:
            self._discard([step for side in sides for step in side.steps], condition)
            self.state = self._join(sides, junction, unknown=self.unknown(condition)).state

    def _discard(self, block: Sequence[Step], condition: Unknown) -> None:
        if steps.has_commands(block):
            raise self.refusal(condition)
        if any(isinstance(step, View) for step in steps.walk(block)):
            self.omit("what is drawn here", condition)

    def omit(self, what: str, cause: Unknown) -> None:
        where = "" if cause.line in (None, self.line) else f"at line {cause.line and cause.line.number} "
        self.script.omissions[self.line] = f"the export leaves out {what}, since {where}{cause.reason}"

    def _join(self, sides: Sequence[Side], junction: Junction, **hints: Any) -> Join:
        try:
            return Join(self, sides, junction, **hints)
        except Opaque as error:
            raise self.refusal(error.unknown) from None

    def settle(self, bodies: Sequence[Action], forced: Sequence[Place] = ()) -> list[list[Step]]:
        """Find a state that holds now and after any run of the bodies, and go on from it. Gives each body's steps."""
        junction = Junction(self.now, True, self._discrete, forced)
        entry = Side(self.state)
        join = self._join([entry], junction)
        for _ in range(2 * MOST_CASES):
            ends = [self._follow(body, join.state, {}) for body in bodies]
            alive = [side for side, goes_on in ends if goes_on]
            before, join = join, self._join([entry, Side(join.state), *alive], junction)
            if join.summary == before.summary:
                for number, side in enumerate(alive, 2):
                    side.steps += join.assignments(number)
                self.out += join.assignments(0)
                self.state = join.state
                return [side.steps for side, _ in ends]
        raise self.refusal("this loop's variables keep taking new forms")

    def loop(self, going: Place, trip: Action) -> None:
        """Repeat `trip`, which sets `going`, for as long as that is true."""
        first = self.read(going)
        if not isinstance(first, Number | Unknown) and not first:
            return
        state, length = self.state, len(self.out)
        (body,) = self.settle([trip])
        condition = self.read(going)
        if not isinstance(condition, Unknown):
            self.out.append(While(expression_of(condition), body))
            return
        self._discard(body, condition)
        del self.out[length:]
        self.state = self._join([Side(state), Side(self.state)], Junction(self.now), unknown=condition).state
