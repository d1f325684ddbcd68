"""The seeds of a launch's random numbers. `kernel.grad` must draw what the kernel itself drew."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from glisk.runtime.session import Session
from glisk.transpiler.errors import KernelRuntimeError
from glisk.transpiler.position import Position

Seeds = tuple[int, int]
Scalars = Sequence[int | float]

_MOST_CALLS = 1 << 14


def fresh_seeds(session: Session) -> Seeds:
    draw = session.seeds.getrandbits
    return draw(32), draw(32)


@dataclass(slots=True)
class _Drawn:
    seeds: Seeds
    # How many calls in a row had these arguments, and how many gradients have followed.
    calls: int
    gradients: int = 0


class Draws:
    """What a kernel's recent calls drew, by their first `count` scalars, which are the arguments."""

    def __init__(self, session: Session, count: int, position: Position) -> None:
        self._session, self._count, self._position = session, count, position
        self._latest: dict[tuple[int | float, ...], _Drawn] = {}

    def fresh(self, scalars: Scalars | None) -> Seeds:
        seeds = fresh_seeds(self._session)
        if scalars is None or len(self._latest) == _MOST_CALLS:
            self._latest.clear()
        if scalars is not None:
            last = self._latest.get(key := tuple(scalars[: self._count]))
            self._latest[key] = _Drawn(seeds, last.calls + 1 if last and not last.gradients else 1)
        return seeds

    def again(self, scalars: Scalars | None) -> Seeds:
        last = None if scalars is None else self._latest.get(tuple(scalars[: self._count]))
        if last is None or last.calls > 1 and last.gradients:
            raise KernelRuntimeError(
                "this kernel's gradient depends on its random numbers, and there is no telling which call is meant\n"
                "Call the kernel and then its `grad`, with the same arguments, or use `ti.ad.Tape`.",
                self._position,
            )
        last.gradients += 1
        return last.seeds
