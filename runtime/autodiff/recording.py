"""Reverse mode: following a program's calls, and going back through them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from glisk.runtime.arrays import twins
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.autodiff.code import Bound, bind
from glisk.runtime.autodiff.following import Following, Placed, Prepared
from glisk.runtime.autodiff.host_steps import HostUpdate, HostWrite, OnTheWayBack, clear
from glisk.runtime.autodiff.numbers import Followed, Parents
from glisk.runtime.autodiff.steps import Differentiable, Noting, Task
from glisk.runtime.autodiff.timeline import Journal, Scalars, Step, Timeline
from glisk.runtime.autodiff.tracks import ALL, Arena, Checkpoint, Track
from glisk.runtime.launch.plan import Plan
from glisk.transpiler import ir


class _Audit(Step):
    def __init__(self, bound: Bound) -> None:
        self._bound = bound

    def run(self, scalars: Scalars, seeds: Sequence[int], is_repeat: bool) -> None:
        if not is_repeat:
            self._bound.launch(scalars, seeds)


class _Inserted(OnTheWayBack):
    """Nothing says what it reads, so whatever is overwritten after it is kept."""

    def __init__(self, action: Callable[[], object], tracks: Sequence[Track]) -> None:
        super().__init__(action)
        self._tracks = tracks

    def record(self, journal: Journal, scalars: Scalars, seeds: Sequence[int], is_repeat: bool) -> None:
        super().record(journal, scalars, seeds, is_repeat)
        for track in self._tracks:
            track.needed = ALL


class Recording(Following):
    kind = "grad"

    def __init__(self, uses_twins: bool = True, validates: bool = False, is_repeatable: bool = False) -> None:
        super().__init__(uses_twins)
        self.timeline = Timeline(is_repeatable)
        # The host's writes that have set inputs, and the arrays that kernels have given derivatives to.
        self._inputs: list[tuple[Storage, int, int]] = []
        self._outputs: set[Storage] = set()
        self._tasks: list[Task] = []
        self._marks: dict[Storage, Storage] | None = {} if validates else None

    def prepare(self, plan: Plan, scalars: Scalars, arrays: Sequence[Storage], placed: Sequence[Placed]) -> Prepared:
        is_whole = len(placed) == 1 and not placed[0].part.notes.noted and plan.code.trace.result is None
        itself = Bound(lambda _: plan, arrays) if is_whole else None
        steps: list[Step] = []
        for each in placed:
            if self._marks is not None and each.part.marks:
                steps.append(self._audit(each, self._marks))
            kind = Task if not each.part.outputs else Noting if each.part.notes.noted else Differentiable
            self._tasks.append(task := kind(self, each, scalars, itself, self.silence == "custom"))
            self._outputs.update(each.memory[array] for array in each.part.outputs)
            steps.append(task)
        return Prepared(plan, steps, placed[0].pieces if placed else None)

    def _audit(self, placed: Placed, known: dict[Storage, Storage]) -> Step:
        pieces, part, memory = placed
        tables = {
            table: known.setdefault(
                memory[array], Storage(self.session, table.type.bytes((1 << 16,)), "a tape's marks")
            )
            for array, table in part.marks.items()
        }
        return _Audit(bind(pieces.routine(part, "audit", part.audit, True), memory | tables))

    def run(self, steps: Sequence[Any], scalars: Scalars, seeds: Sequence[int]) -> None:
        for step in steps:
            self.timeline.add(step, scalars, seeds)

    def on_update(self, command: HostUpdate) -> None:
        target = command.target
        assert isinstance(target, Storage)
        self.timeline.count_touches()
        if not (cuts_off := self.cuts_off(command)):
            self._inputs.append((target, command.offset, command.size))
        self.timeline.add(HostWrite(command, self.track(target), self.derivatives.get(target) if cuts_off else None))

    def clear_leftovers(self) -> None:
        """What an earlier tape left in the gradient of an array that this one resets and writes is not to flow back."""
        for storage, offset, size in self._inputs:
            if storage in self._outputs:
                clear(self.derivatives[storage], offset, size)

    def on_the_way_back(self, action: Any) -> None:
        with self.unseen():
            self.timeline.add(OnTheWayBack(action))

    def insert(self, gradient: Callable[..., Any], arguments: Sequence[Any]) -> None:
        tracks = [self.track(storage) for storage in list(self.session.storages) if isinstance(storage, Storage)]
        with self.unseen():
            self.timeline.add(_Inserted(lambda: self.run_custom(gradient, arguments, {}), tracks))

    def on_input(self, number: Followed, derivative: Storage, param: ir.Param) -> None:
        def collect() -> None:
            number.derivative += derivative.read(0, 1, param.type.scalar.numpy).item()
            clear(derivative)

        self.on_the_way_back(collect)

    def on_result(self, value: float, storage: Storage, array: ir.Array) -> Followed:
        def seed() -> None:
            if number.derivative:
                self.derivatives[storage].write(0, np.array([number.derivative], array.element.scalar.numpy))
                self.reached.add(storage)
                number.derivative = 0.0

        number = Followed(value, self)
        self.on_the_way_back(seed)
        return number

    def derive(self, value: float, parents: Parents) -> Followed:
        def share() -> None:
            for parent, slope in parents if number.derivative else ():
                parent.derivative += number.derivative * slope
            number.derivative = 0.0

        number = Followed(value, self)
        self.on_the_way_back(share)
        return number

    def run_custom(self, gradient: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        """It finds tensors' gradients in the tensors."""
        self.mirrors.fetch_gradients()
        gradient(*arguments, **keywords)
        self.mirrors.send_gradients()

    def release(self) -> None:
        for task in self._tasks:
            vars(task).clear()
        super().release()

    def unwind(self) -> None:
        self.timeline.unwind(self.tracks.values())

    def note_constants(self) -> None:
        """So that a `grad` which is asked for too late can say so."""
        floats = (x for x, track in self.tracks.items() if track.layout and track.layout.dtype.kind == "f")
        twins.passed_over.update(x for x in floats if x not in self.derivatives or x in self.hidden)

    def seal(self) -> Checkpoint:
        """A copy of what the way back depends on, for when other work comes in between."""
        sealed, private = Checkpoint(Arena()), {mirror.storage for mirror in self.mirrors.known.values()}
        for storage, track in self.tracks.items():
            if storage not in private and (track.needed or self.timeline.has_segments):
                sealed.cover(track, ALL)
        return sealed
