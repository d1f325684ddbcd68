"""Runs a script beside the real program, command by command."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from glisk.runtime import session, stream
from glisk.runtime.export.kernels import result_arrays
from glisk.runtime.export.script.replay import Replay, ScriptError
from glisk.runtime.export.script.steps import Change, Fetch, Launch, Script
from glisk.runtime.stream import Line, Memory
from glisk.transpiler import ir

# A host adds and multiplies in another order than NumPy, and has its own `sin`.
_TOLERANCE = 1e-5
# Frames in a row in which the script may do nothing, while the program is about to do something.
_MOST_IDLE_FRAMES = 64


class Check:
    def __init__(self) -> None:
        # Arrays that are made inside the loop, and those of NumPy arguments, are others in the script.
        self._shared = {each for each in session.current().storages if not each.label.startswith("argument ")}
        self.difference: tuple[Line, str] | None = None
        # Those of each launch so far.
        self.seeds: list[Sequence[int]] = []
        # The program's array for each of the script's, as of the last launch.
        self._twins: dict[Memory | ir.Array, Memory] = {}
        self._next: Launch | Change | None = None

    def of(self, script: Script) -> Check:
        self._script, self._expected = script, self._commands(script)
        return self

    def _commands(self, script: Script) -> Iterator[Launch | Change]:
        replay, idle_frames = Replay(self._fetch), 0
        while (idle_frames := idle_frames + 1) <= _MOST_IDLE_FRAMES:
            for command in filter(self._is_compared, replay.commands(script.frame)):
                idle_frames = 0
                yield command

    def _is_compared(self, command: object) -> bool:
        return not isinstance(command, Change) or command.target in self._shared

    def _fetch(self, step: Fetch, offset: int) -> float:
        storage = self._twins.get(step.source, step.source)
        return float(storage.read(offset, 1, step.scalar.numpy, checks=False)[0])  # type: ignore[union-attr]

    def see(self, real: stream.Launch | Change) -> None:
        """Call before the command runs, while the arrays are as the script has to read them."""
        if self.difference:
            return
        try:
            self._next = self._next or next(self._expected, None)
        except (ScriptError, OverflowError) as error:
            self.difference = real.line, f"the program goes on, where a host would stop with `{error}`"
            return
        if self._is_compared(real):
            expected, self._next = self._next, None
            if problem := self._compare(real, expected):
                self.difference = real.line, f"the program {problem}"

    def _compare(self, real: stream.Launch | Change, expected: Launch | Change | None) -> str | None:
        if not isinstance(real, stream.Launch):
            return None if self._is_same_change(real, expected) else f"changes {real.target.label} in another way"
        kernel = real.code.trace.kernel
        if not isinstance(expected, Launch) or expected.kernel.trace.kernel.position != kernel.position:
            return f"launches `{kernel.name}`, which following its source did not foresee"
        if len(real.arrays) == len(expected.arrays):
            self._twins |= dict(zip(expected.arrays, real.arrays, strict=True))
        if any(each in self._shared and self._twins.get(each, each) is not each for each in expected.arrays):
            return f"gives `{kernel.name}` other arrays than following its source did"
        values = {param.name: value for param, value in zip(expected.kernel.params, expected.scalars, strict=True)}
        names = [param.name for param in real.code.params]
        for name, value in zip(names, real.scalars, strict=True):
            if names.count(name) == 1 and not _is_close(value, values.get(name, value)):
                return f"gives `{kernel.name}` {name} = {value}, where following its source gave {values[name]}"
        results = zip(result_arrays(expected.kernel.trace.result), result_arrays(real.code.trace.result), strict=True)
        self._twins |= {ours: real.scratch[theirs] for ours, theirs in results}
        self.seeds.append(real.seeds)
        return None

    def _is_same_change(self, real: Change, expected: Launch | Change | None) -> bool:
        if isinstance(expected, Launch | None) or type(real) is not type(expected):
            return False
        places = ((each.target, each.offset, each.size, each.reads & self._shared) for each in (real, expected))
        if next(places) != next(places):
            return False
        contents = self._script.arrays.get(real.target)
        first, second = (np.frombuffer(_bytes(x), contents.dtype if contents else np.uint8) for x in (real, expected))
        return _is_close(first, second)


def _bytes(change: Change) -> bytes:
    if isinstance(change, stream.Write):
        return change.data.tobytes()
    return np.full(2, change.word, np.uint32).tobytes() if isinstance(change, stream.Fill) else b""


def _is_close(real: object, expected: object) -> bool:
    real, expected = np.asarray(real), np.asarray(expected)
    if real.dtype.kind != "f":
        return bool((real == expected).all())
    return bool(np.allclose(real, expected, _TOLERANCE, _TOLERANCE**2, equal_nan=True))
