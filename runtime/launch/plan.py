"""A compiled kernel made ready to launch: programs, and where each finds its buffers, scalars and size."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.arrays.storage import Storage, gather
from glisk.runtime.devices.base import Program
from glisk.runtime.launch.arguments import MatrixParameter, ScalarParameter, Slot
from glisk.runtime.session import Session
from glisk.transpiler import ir
from glisk.transpiler.compiled import Binding, CompiledKernel, CompiledTask, format_size
from glisk.transpiler.errors import GliskError, KernelRuntimeError
from glisk.transpiler.lower import loop_limit
from glisk.transpiler.lower.reports import CLAIMED, HEADER, PRINT_WORDS, Reports

MAX_THREADS = 2**31
_WORD = np.dtype(np.uint32)

Picker = Callable[[Sequence[Any]], Sequence[Any]]


class _Step(NamedTuple):
    program: Program
    spans: Picker
    scalars: Picker
    groups: Callable[[Sequence[int | float]], int]
    max_groups: int


class Plan:
    """A launch extends the call's lists of scalars and arrays with the plan's own; each step then picks from them."""

    def __init__(
        self, session: Session, compiled: CompiledKernel, params: Sequence[ir.Param], array_count: int
    ) -> None:
        self.session, self.compiled = session, compiled
        self.device = session.device
        self.reports = compiled.reports if isinstance(compiled.reports, Reports) else None
        # Where a position has moved to, since its file was edited.
        self.moved: dict[ir.Position, ir.Position] = {}
        bindings = [binding for task in compiled.tasks for binding in task.bindings]
        identities = {_identity(array): array for binding in bindings for array in binding.arrays}
        # The storage of fields and of scratch arrays.
        self._own = {key: self._storage(array) for key, array in identities.items() if not isinstance(key, Slot)}
        self._storages = list(self._own.values())
        self._array_index = {key: key.index for key in identities if isinstance(key, Slot)}
        self._array_index |= {key: index for index, key in enumerate(self._own, array_count)}
        self.used_arguments = {key.index for key in identities if isinstance(key, Slot)}
        self.written_arguments = {array.key.index for array in compiled.written if isinstance(array.key, Slot)}

        pools = list({id(binding): binding for binding in bindings if binding.offsets}.values())
        self._pools = [(picker([self._array_index[_identity(a)] for a in p.arrays]), p.word_bytes) for p in pools]
        self._pool_index = {id(pool): index for index, pool in enumerate(pools, array_count + len(self._own))}
        used = {param for task in compiled.tasks for param in task.params}
        self.seeded = not used.isdisjoint(ir.SEEDS)
        self._probed = loop_limit.PROBE in used
        extra = [*ir.SEEDS * self.seeded, *[loop_limit.PROBE] * self._probed]
        self.value_index = {param: index for index, param in enumerate([*params, *extra])}
        offsets = iter(range(len(params) + len(extra), sys.maxsize))
        self._offset_index = {id(pool): {param: next(offsets) for param in pool.offsets} for pool in pools}

        programs = session.programs(task.shader for task in compiled.tasks)
        self._steps = [self._step(task, program) for task, program in zip(compiled.tasks, programs, strict=True)]

    def bind(self, values: list[int | float], arrays: list[Storage]) -> Launch:
        values = values + [0, 0] * self.seeded + [loop_limit.PROBE_TRIPS] * self._probed
        storages = arrays + self._storages
        spans = self._pooled_spans(storages, values) if self._pools else [each.placed or each.span for each in storages]
        steps = [(program, pick(spans), scalars, groups, most) for program, pick, scalars, groups, most in self._steps]
        return Launch(self, values, steps)

    def read(self, array: ir.Array) -> NDArray[Any]:
        """The scalars of one of the kernel's scratch arrays."""
        return self._own[array].read(0, array.element.size, array.element.scalar.numpy)

    def _storage(self, array: ir.Array) -> Storage:
        if isinstance(array.key, Storage):
            return array.key
        scalars = array.type.scalars(tuple(extent or 0 for extent in array.type.shape))
        return Storage(self.session, scalars * array.element.scalar.numpy.itemsize, f"`{array.name}`")

    def _step(self, task: CompiledTask, program: Program) -> _Step:
        index = dict(self.value_index)
        for binding in task.bindings:
            index |= self._offset_index.get(id(binding), {})
        size = format_size(task.groups, lambda param: f"values[{index[param]}]")
        return _Step(
            program,
            picker([self._span_index(binding) for binding in task.bindings]),
            picker([index[param] for param in task.params]),
            eval(f"lambda values: {size}", {}),  # integers and operators only
            MAX_THREADS // task.shader.group_size,
        )

    def _span_index(self, binding: Binding) -> int:
        return self._pool_index[id(binding)] if binding.offsets else self._array_index[_identity(binding.arrays[0])]

    def _pooled_spans(self, storages: list[Storage], values: list[int | float]) -> list[Any]:
        pools = [(pick(storages), word_bytes) for pick, word_bytes in self._pools]
        if not all([_share_a_pool(members) for members, _ in pools]):
            gather([members for members, _ in pools])
        values += [member.placed.offset // word_bytes for members, word_bytes in pools for member in members]
        return [storage.placed or storage.span for storage in storages] + [members[0].pool.span for members, _ in pools]

    def deliver(self, reports: Reports) -> None:
        """Print what the kernel printed, and raise what it raised."""
        log = self._own.get(reports.log)
        if log is None or not (header := log.read(0, reports.prints_start, _WORD)).any():
            return
        claimed = int(header[CLAIMED])
        words = log.read(reports.prints_start * _WORD.itemsize, min(claimed, PRINT_WORDS), _WORD)
        log.repeat(0, np.zeros(1, _WORD), HEADER if not claimed else reports.prints_start + len(words))
        sys.stdout.write("".join(reports.printed(words)))
        if claimed > PRINT_WORDS:
            print(f"Glisk: `{self.compiled.name}` printed too much in one call; the rest is lost.", file=sys.stderr)
        if failure := reports.failure(header):
            message, text = failure
            assert message.error is not None
            position = message.position and self.moved.get(message.position, message.position)
            raise message.error(text, position) if issubclass(message.error, GliskError) else message.error(text)


class Launch:
    """A plan with its buffers. It can be run again, with other scalars, until one of its arrays moves or dies."""

    __slots__ = ("plan", "values", "steps", "scalars", "matrices", "read_result", "kept")

    def __init__(self, plan: Plan, values: list[int | float], steps: list[Any]) -> None:
        self.plan, self.values, self.steps = plan, values, steps
        # For each scalar, vector or matrix that `run` takes afresh: its place among the arguments, and in `values`.
        self.scalars: Sequence[tuple[int, int, ScalarParameter]] = ()
        self.matrices: Sequence[tuple[int, slice, MatrixParameter]] = ()
        self.read_result: Callable[[Callable[[ir.Array], NDArray[Any]]], Any] | None = None
        self.kept: object = None

    def run(self, arguments: Sequence[Any]) -> Any:
        # The whole of a repeated call happens here, so nothing is left to helpers that need not be.
        plan, values = self.plan, self.values
        for position, slot, parameter in self.scalars:
            value = arguments[position]
            if type(value) is not parameter.plain or not parameter.lowest <= value <= parameter.highest:
                value = parameter.converted(value)
            values[slot] = value
        for position, slots, matrix in self.matrices:
            values[slots] = matrix.components(arguments[position])
        if plan.seeded:
            for seed in ir.SEEDS:
                values[plan.value_index[seed]] = plan.session.seeds.getrandbits(32)
        device = plan.device
        for program, spans, pick_scalars, count_groups, max_groups in self.steps:
            groups = count_groups(values)
            if 0 < groups <= max_groups:
                device.dispatch(program, spans, pick_scalars(values), groups)
            elif groups > 0:
                raise KernelRuntimeError(
                    f"{program.shader.file}:{program.shader.line}: this parallel loop has more than "
                    f"{MAX_THREADS:,} iterations; split it"
                )
        if plan.reports is not None:
            plan.deliver(plan.reports)
        return None if self.read_result is None else self.read_result(plan.read)


def _identity(array: ir.Array) -> Any:
    return array if array.key is None else array.key


def _share_a_pool(storages: Sequence[Storage]) -> bool:
    pool = storages[0].pool
    return pool is not None and all([storage.pool is pool for storage in storages])


def picker(indices: list[int]) -> Picker:
    """The fastest way to take these items from a list."""
    if len(indices) > 1:
        return itemgetter(*indices)
    return itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))
