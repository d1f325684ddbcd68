"""Takes out of a script what nothing depends on, and the variables that are only passed through."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from glisk.runtime.export.script.steps import (
    Expression,
    Fetch,
    If,
    Launch,
    Script,
    Set,
    Step,
    Store,
    Variable,
    View,
    While,
    variables_in,
    walk,
)

# The attributes in which each kind of step has expressions.
_OPERANDS: dict[type, tuple[str, ...]] = {
    Set: ("value",),
    Launch: ("scalars",),
    Fetch: ("offset",),
    Store: ("offset", "values"),
    If: ("condition",),
    While: ("condition",),
    View: ("arguments",),
}


def uses(step: Step) -> Iterator[Variable]:
    return variables_in([getattr(step, name) for name in _OPERANDS.get(type(step), ())])


def tidy(script: Script, draws: bool) -> None:
    results = [each for function in script.functions.values() for each in function.results]
    kept = {*results, *script.parameters, *(selector for _, selector, _ in script.swaps)}
    live = set(kept)
    while True:
        count = len(live)
        blocks = [_living(block, live, draws) for block in script.blocks]
        if len(live) == count:
            break
    for block, living in zip(script.blocks, blocks, strict=True):
        block[:] = living
    script.inputs = {variable: each for variable, each in script.inputs.items() if variable in live}
    steps = [step for block in script.blocks for step in walk(block)]
    stores = Counter(step.target for step in steps if isinstance(step, Set | Fetch))
    reads = Counter(each for step in steps for each in uses(step))
    passing = {x for x in stores if stores[x] == reads[x] == 1} - kept - set(script.inputs)
    for block in script.blocks:
        _fold(block, passing)


def _living(steps: list[Step], live: set[Variable], draws: bool) -> list[Step]:
    """The steps that matter, given the variables that do so far. It adds those that the steps use."""
    living: list[Step] = []
    for step in reversed(steps):
        if isinstance(step, If):
            then, otherwise = _living(step.then, live, draws), _living(step.otherwise, live, draws)
            step = If(step.condition, then, otherwise) if then else If(("not", step.condition), otherwise, [])
            matters = bool(step.then)
        elif isinstance(step, While):
            step = While(step.condition, _living(step.body, live, draws))
            matters = bool(step.body)
        else:
            matters = step.target in live if isinstance(step, Set | Fetch) else draws or not isinstance(step, View)
        if matters:
            live.update(uses(step))
            living.append(step)
    return living[::-1]


def _fold(steps: list[Step], passing: set[Variable]) -> None:
    """Put a value where it is used, if that is in the same block and nothing in between changes it."""
    for number in reversed(range(len(steps))):
        step = steps[number]
        for block in (
            [step.then, step.otherwise] if isinstance(step, If) else [step.body] if isinstance(step, While) else []
        ):
            _fold(block, passing)
        if not (isinstance(step, Set) and step.target in passing):
            continue
        operands = set(uses(step))
        for later in steps[number + 1 :]:
            if step.target in uses(later) and not isinstance(later, While):
                for name in _OPERANDS[type(later)]:
                    setattr(later, name, _replaced(getattr(later, name), step.target, step.value))
                del steps[number]
                break
            if any(isinstance(each, Set | Fetch) and each.target in operands for each in walk([later])):
                break


def _replaced(part: Any, variable: Variable, value: Expression) -> Any:
    return mapped(part, lambda leaf: value if leaf is variable else leaf)


def mapped(part: Any, change: Callable[[Any], Any]) -> Any:
    """A nest of tuples, lists and dictionaries, with each leaf changed."""
    if isinstance(part, dict):
        return {key: mapped(each, change) for key, each in part.items()}
    return type(part)(mapped(each, change) for each in part) if isinstance(part, tuple | list) else change(part)
