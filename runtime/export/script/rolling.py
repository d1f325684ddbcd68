"""Makes loops again of a long recording."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from glisk.runtime import stream
from glisk.runtime.export.script.replay import MOST_LISTED
from glisk.runtime.export.script.steps import Command, Expression, Launch, Set, Step, Variable, While

_LONGEST_TRIP, _FEWEST_TRIPS = 256, 8


def rolled(commands: Sequence[Command], at_least: int = MOST_LISTED) -> list[Step]:
    """Trips may differ in scalars that grow evenly. Inside a loop, the seeds are the host's."""
    if len(commands) <= at_least:
        return list(commands)
    numbers: dict[object, int] = {}
    forms = np.array([numbers.setdefault(_form(each), len(numbers)) for each in commands])
    steps: list[Step] = []
    start = 0
    while start < len(commands):
        loop, length = _loop_at(commands, forms, start)
        steps += loop
        start += length
    return steps


def _form(command: Command) -> object:
    if isinstance(command, Launch):
        return command.kernel, *command.arrays
    assert isinstance(command, stream.Update)
    data = command.data.tobytes() if isinstance(command, stream.Write) else getattr(command, "word", command.reads)
    return (
        type(command),
        command.target,
        command.offset,
        data,
        getattr(command, "size", 0),
        getattr(command, "source_offset", 0),
    )


def _loop_at(commands: Sequence[Command], forms: np.ndarray, start: int) -> tuple[list[Step], int]:
    """The loop that takes in the most, and how much; or else one command."""
    best: tuple[list[Step], int] = [commands[start]], 1
    for period in (np.flatnonzero(forms[start + 1 :][:_LONGEST_TRIP] == forms[start]) + 1).tolist():
        trips = 1 + int(np.argmin(np.append(forms[start + period :] == forms[start:-period], False))) // period
        if trips * period <= 2 * best[1] or trips < _FEWEST_TRIPS:
            continue
        trip, body = Variable("trip"), list(commands[start : start + period])
        for k, first in enumerate(body):
            if isinstance(first, Launch) and trips >= _FEWEST_TRIPS:
                launches = commands[start + k : start + trips * period : period]
                scalars, trips = _progressions(launches, trip)  # type: ignore[arg-type]
                body[k] = replace(first, scalars=scalars, seeds=())
        if trips >= _FEWEST_TRIPS and trips * period > best[1]:
            best = [Set(trip, 0), While(("<", trip, trips), [*body, Set(trip, ("+", trip, 1))])], trips * period
    return best


def _progressions(launches: Sequence[Launch], trip: Variable) -> tuple[list[Expression], int]:
    """Each scalar in terms of the trip's number, and for how many trips that gives the device the same values."""
    scalars: list[Expression] = []
    trips = len(launches)
    for k, param in enumerate(launches[0].kernel.params):
        values = np.array([each.scalars[k] for each in launches[:trips]], np.float64)
        first, step = launches[0].scalars[k], float(values[1] - values[0])
        with np.errstate(all="ignore"):
            foreseen = (values[0] + step * np.arange(len(values))).astype(param.type.scalar.numpy)
        trips = int(np.argmin(np.append(foreseen == values.astype(foreseen.dtype), False)))
        scalars.append(("+", first, ("*", step, trip)) if step else first)
        if trips < _FEWEST_TRIPS:
            break
    return scalars, trips
