"""`ti.ad.FwdMode`."""

from __future__ import annotations

from collections.abc import Sequence
from types import TracebackType
from typing import Any, NoReturn, Self

import numpy as np

from glisk.runtime.arrays import twins
from glisk.runtime.arrays.fields import NumericField
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.autodiff.code import Bound, bind
from glisk.runtime.autodiff.following import Following, Placed, Prepared, require_none_open
from glisk.runtime.autodiff.host_steps import HostUpdate, clear, clear_under
from glisk.runtime.autodiff.numbers import Followed, Parents
from glisk.runtime.autodiff.steps import Task
from glisk.runtime.autodiff.timeline import Scalars
from glisk.runtime.launch.plan import Plan
from glisk.transpiler import ir
from glisk.transpiler.errors import KernelRuntimeError, refuse
from glisk.transpiler.public import public


class _Tangents(Following):
    kind = "dual"

    def prepare(self, plan: Plan, scalars: Scalars, arrays: Sequence[Storage], placed: Sequence[Placed]) -> Prepared:
        tasks = [Task(self, each, scalars, None, False) for each in placed]
        if not any(each.part.outputs for each in placed):
            return Prepared(plan, (tasks, [Bound(lambda _: plan, arrays)]), None)
        launches = [
            bind(pieces.routine(part, "dual", part.with_tangents if part.outputs else part.forward, False), memory)
            for pieces, part, memory in placed
        ]
        return Prepared(plan, (tasks, launches), placed[0].pieces)

    def run(self, steps: Sequence[Any], scalars: Scalars, seeds: Sequence[int]) -> Any:
        tasks, launches = steps
        for task in tasks:
            for track, slabs in task.touches(scalars):
                track.touched |= slabs
        return [each.launch(scalars, seeds) for each in launches][-1]

    def on_update(self, command: HostUpdate) -> None:
        assert isinstance(command.target, Storage)
        if command.target in self.derivatives and self.cuts_off(command):
            clear_under(command, self.derivatives[command.target])

    def on_input(self, number: Followed, derivative: Storage, param: ir.Param) -> None:
        derivative.write(0, np.array([number.derivative], param.type.scalar.numpy))

    def on_result(self, value: float, storage: Storage, array: ir.Array) -> Followed:
        return Followed(value, self, self.derivatives[storage].read(0, 1, array.element.scalar.numpy).item())

    def derive(self, value: float, parents: Parents) -> Followed:
        return Followed(value, self, sum(parent.derivative * slope for parent, slope in parents if parent.derivative))


@public("glisk.ad")
class FwdMode:
    """In its block, kernels also compute each field's `dual`: its derivative as `param` moves along `seed`."""

    def __init__(self, loss: Any, param: Any, seed: Any = None, clear_gradients: bool = True) -> None:
        self.loss, self.param, self.seed, self.clear_gradients = loss, param, seed, clear_gradients

    def __enter__(self) -> Self:
        require_none_open()
        self._losses = self.loss if isinstance(self.loss, list | tuple) else [self.loss]
        for field in (self.param, *self._losses):
            if not (isinstance(field, NumericField) and field.dtype.is_float):
                raise KernelRuntimeError(f"forward mode's `loss` and `param` are fields of floats, not {field!r}")
            _ = field.dual
        shape = self.param.shape + self.param.element_shape
        if self.seed is None and shape:
            raise KernelRuntimeError(f"`seed` is not set, and `param` has shape {shape}: give a number for each scalar")
        seed = np.asarray(1.0 if self.seed is None else self.seed)
        if seed.size != np.prod(shape):
            raise KernelRuntimeError(f"`seed` has {seed.size} numbers, but `param` has shape {shape}")
        for twin in twins.twins("dual").values() if self.clear_gradients else ():
            clear(twin.storage)
        self.param.dual.from_numpy(seed.reshape(shape))
        self._tangents = _Tangents()
        self._tangents.open()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        self._tangents.close()
        self._tangents.release()
        if not any(each is self.param for each in self._losses):
            self.clear_seed()

    def clear_seed(self) -> None:
        self.param.dual.fill(0)

    def insert(self, *arguments: object) -> NoReturn:
        refuse("switching a kernel to or from forward mode by hand: entering and leaving the block does that")

    recover_kernels = insert
