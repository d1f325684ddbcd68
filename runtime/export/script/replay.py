"""Takes a script's steps as a host would, to compare them with the program's, or to write them out one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from glisk.runtime import stream
from glisk.runtime.export.script.steps import (
    Change,
    Fail,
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
    evaluate,
    walk,
)

# With more steps than this, a frame or a set-up keeps its loops.
MOST_LISTED = 2000


class ScriptError(Exception):
    """A `Fail` step was reached."""


class Replay:
    def __init__(self, fetch: Callable[[Fetch, int], float]) -> None:
        self.values: dict[Variable, float] = {}
        self._fetch = fetch

    def commands(self, steps: Sequence[Step]) -> Iterator[Launch | Change]:
        """With numbers for their expressions."""
        for step in steps:
            if isinstance(step, Set):
                self.values[step.target] = self._value(step.value)
            elif isinstance(step, Fetch):
                self.values[step.target] = self._fetch(step, int(self._value(step.offset)))
            elif isinstance(step, If):
                yield from self.commands(step.then if self._value(step.condition) else step.otherwise)
            elif isinstance(step, While):
                while self._value(step.condition):
                    yield from self.commands(step.body)
            elif isinstance(step, Fail):
                raise ScriptError(step.message)
            elif isinstance(step, Launch):
                kinds = (float if param.type.scalar.is_float else int for param in step.kernel.params)
                yield replace(step, scalars=[kind(self._value(x)) for kind, x in zip(kinds, step.scalars, strict=True)])
            elif isinstance(step, Store):
                yield self._change(step)
            elif not isinstance(step, View):
                yield step

    def _value(self, expression: object) -> float:
        with np.errstate(all="ignore"):
            return evaluate(expression, self.values)  # type: ignore[arg-type]

    def _change(self, store: Store) -> Change:
        offset = int(self._value(store.offset))
        data = np.array(list(map(self._value, store.values))).astype(store.scalar.numpy)
        if store.filled:
            return stream.Fill(store.target, offset, store.filled, int(data.view(np.uint32)[0]), line=store.line)
        return stream.Write(store.target, offset, data.view(np.uint8), line=store.line)


def steady_frame(script: Script) -> list[Launch | Change] | None:
    """The commands of every frame, if they are few, and always the same."""
    if any(isinstance(step, Fetch | Fail) for step in walk(script.frame)):
        return None
    replay, frames, states = Replay(lambda *_: 0), [], []
    for _ in range(2):
        frames.append(list(islice(replay.commands(script.frame), MOST_LISTED + 1)))
        states.append(repr(sorted((id(key), value) for key, value in replay.values.items())))
        if len(frames[-1]) > MOST_LISTED or any(replay.values.get(x, x.start) != x.start for _, x, _ in script.swaps):
            return None
    is_steady = states[0] == states[1] and list(map(_summary, frames[0])) == list(map(_summary, frames[1]))
    return frames[0] if is_steady else None


def _summary(command: Launch | Change) -> object:
    if isinstance(command, Launch):
        return command.kernel, repr(command.scalars), command.arrays
    if isinstance(command, stream.Write):
        return command.target, command.offset, command.data.tobytes()
    return command.target, command.offset, command.size, command.reads, getattr(command, "word", 0)
