"""A compiled kernel made ready to launch: programs, and where each finds its buffers, scalars and size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from threading import RLock
from typing import Any, NamedTuple, NoReturn, TypeVar

from numpy.typing import NDArray

from glisk.runtime import stream
from glisk.runtime.arrays.storage import Storage, gather
from glisk.runtime.devices.base import Dispatch, Program, Site, Span
from glisk.runtime.launch.seeds import Seeds, fresh_seeds
from glisk.runtime.session import Session
from glisk.transpiler import ir
from glisk.transpiler.compiled import CompiledTask
from glisk.transpiler.errors import DeviceError, KernelRuntimeError
from glisk.transpiler.ir.dump import format_size
from glisk.transpiler.reports import Reports

MAX_THREADS = 2**31
T = TypeVar("T")


class Buffers(NamedTuple):
    """Where a launch's arrays lie. It holds until one of them moves or dies."""

    # For each task.
    spans: Sequence[Sequence[Span]]
    # Of each pooled array, in words.
    offsets: Sequence[int]


# From a call's scalars, its seeds, and its buffers. It raises if a loop is too large.
DispatchMaker = Callable[[Sequence[int | float], Sequence[int], Buffers], Sequence[Dispatch]]


class Plan:
    """It owns the kernel's scratch arrays and no others, so it can be launched on any arrays of the right types."""

    def __init__(self, session: Session, code: stream.Specialisation) -> None:
        compiled = code.compiled
        self.session, self.device, self.code = session, session.device, code
        self.used = frozenset(compiled.arrays)
        self.seeded = compiled.seeded or any(seed in task.params for task in compiled.tasks for seed in ir.SEEDS)
        # Where its seeds come from, if they are not simply the session's next.
        self.draws: Callable[[Sequence[int | float] | None], Seeds] | None = None
        self.scratch = {array: self._allocate(array) for array in compiled.arrays.values() if array.slot is None}
        reports = compiled.reports
        self.log = session.logs.open(compiled.name, reports, self.scratch[reports.log]) if reports else None
        # Whether a call must wait, for a result or for what the kernel reports.
        self.answers = code.trace.result is not None or bool(reports and _is_urgent(reports, session))
        # Held from such a launch until its answer is read, since every call answers in the same scratch arrays.
        self.answering = RLock()
        # Whether a call's scalars meet the conditions that the code was compiled on; None if there are none.
        self.suits = _condition_test(compiled.conditions) if compiled.conditions else None
        pools = list({b.offsets: b for task in compiled.tasks for b in task.bindings if b.offsets}.values())
        # Arrays are numbered by slot, and scratch arrays back from the end.
        numbers = {array: number for number, array in enumerate(self.scratch, -len(self.scratch))}

        def number(array: ir.Array) -> int:
            return numbers[array.whole] if array.slot is None else array.slot

        self._pools = [(list(map(number, pool.arrays)), pool.word_bytes) for pool in pools]
        self._bindings = [[(number(b.arrays[0]), bool(b.offsets)) for b in task.bindings] for task in compiled.tasks]
        # For each binding that is part of a large array: its task, its place there, and the part.
        self._windows = [
            (k, slot, window)
            for k, task in enumerate(compiled.tasks)
            for slot, binding in enumerate(task.bindings)
            if (window := binding.arrays[0].window)
        ]
        programs = session.programs(task.shader for task in compiled.tasks)
        offsets = [param for pool in pools for param in pool.offsets]
        self.dispatches = _dispatch_maker(compiled.tasks, programs, offsets)

    def bind(self, arrays: Sequence[Storage]) -> Buffers:
        """Bring the arrays to the device, given the one for each slot."""
        storages = [*arrays, *self.scratch.values()]
        offsets = self._pool(storages) if self._pools else ()
        spans = [
            [storages[k].pool_span if pooled else storages[k].placed or storages[k].span for k, pooled in bindings]
            for bindings in self._bindings
        ]
        for task, slot, (_, start, size) in self._windows:
            whole = spans[task][slot]
            start = start if start < whole.size else 0
            spans[task][slot] = Span(whole.buffer, whole.offset + start, min(size, whole.size - start))
        if Storage.any_is_large:
            for bound, bindings in zip(spans, self._bindings, strict=True):
                for span, (k, _) in zip(bound, bindings, strict=True):
                    storages[k].check_binding(span.size)
        compiled = self.code.compiled
        pairs = zip(spans, compiled.tasks, strict=True)
        return Buffers([x if task.shader.is_special else Site(x, task, compiled.reports) for x, task in pairs], offsets)

    def _pool(self, storages: Sequence[Storage]) -> list[int]:
        """Move arrays into the buffers that they must share, and give their offsets there."""
        groups = [([storages[k] for k in members], word_bytes) for members, word_bytes in self._pools]
        if not all([_share_a_pool(group) for group, _ in groups]):
            gather([group for group, _ in groups])
        return [member.span.offset // word_bytes for group, word_bytes in groups for member in group]

    def launch(self, scalars: Sequence[int | float], arrays: Sequence[Storage], buffers: Buffers) -> Any:
        """Run the kernel, and give its result."""
        if self.code.supervisor:
            return self.code.supervisor(self, scalars, arrays)
        return self.run(stream.submit, self.command(scalars, arrays, buffers))

    def command(
        self, scalars: Sequence[int | float], arrays: Sequence[Storage], buffers: Buffers, seeds: Sequence[int] = ()
    ) -> stream.Launch:
        seeds = seeds or (self.draw_seeds(scalars) if self.seeded else ())
        dispatches = self.dispatches(scalars, seeds, buffers)
        return stream.Launch(self.code, scalars, arrays, self.scratch, seeds, self.device, dispatches)

    def run(self, send: Callable[[T], None], work: T) -> Any:
        if not self.answers:
            return self.send(send, work)
        with self.answering:
            self.send(send, work)
            if self.code.trace.result is None:
                self.session.logs.check()
            return self.code.trace.read_result(self._read)

    def send(self, send: Callable[[T], None], work: T) -> None:
        """Launch without waiting, and have the log fetched with whatever is read next."""
        try:
            send(work)
        finally:  # an interrupted launch may still run
            if self.log:
                self.session.logs.unread[self.log] = None

    def draw_seeds(self, scalars: Sequence[int | float] | None = None) -> Seeds:
        return self.draws(scalars) if self.draws else fresh_seeds(self.session)

    def _allocate(self, array: ir.Array) -> Storage:
        size = array.type.bytes(tuple(extent or 0 for extent in array.type.shape))
        return Storage(self.session, size, f"`{array.name}`")

    def _read(self, array: ir.Array) -> NDArray[Any]:
        return self.scratch[array].read(0, array.element.size, array.element.scalar.numpy)


def _is_urgent(reports: Reports, session: Session) -> bool:
    """Prints come at once. So does the news that a driver has cut a loop short, since only a CPU's does that."""
    return session.options.raises_at_once or any(each.error in (None, DeviceError) for each in reports.messages)


def _condition_test(conditions: Sequence[ir.Size]) -> Callable[[Sequence[int | float]], bool]:
    tests = (f"{format_size(each, lambda param: f'scalars[{param.slot}]')} >= 0" for each in conditions)
    return eval(f"lambda scalars: {' and '.join(tests)}", {})  # type: ignore[no-any-return]


def _dispatch_maker(
    tasks: Sequence[CompiledTask], programs: Sequence[Program], offsets: Sequence[ir.Param]
) -> DispatchMaker:
    """Write out one function for the whole kernel, since every call runs it. Its text is only numbers and operators."""
    from glisk.transpiler.lower import driver_load, loop_limit

    unslotted = {loop_limit.PROBE: str(loop_limit.PROBE_TRIPS), driver_load.ZERO: "0"}
    unslotted |= {param: f"seeds[{k}]" for k, param in enumerate(ir.SEEDS)}
    unslotted |= {param: f"offsets[{k}]" for k, param in enumerate(offsets)}

    def spell(param: ir.Param) -> str:
        return unslotted[param] if param.slot is None else f"scalars[{param.slot}]"

    lines, dispatches = ["def dispatches(scalars, seeds, buffers):", "spans, offsets = buffers"], ""
    for k, task in enumerate(tasks):
        lines.append(f"groups{k} = {format_size(task.groups, spell)}")
        lines.append(f"if groups{k} > {MAX_THREADS // task.shader.group_size}: refuse(program{k})")
        scalars = "".join(f"{spell(param)}, " for param in task.params)
        dispatches += f"(program{k}, spans[{k}], ({scalars}), groups{k}), "
    scope: dict[str, Any] = {"refuse": _refuse_size} | {f"program{k}": each for k, each in enumerate(programs)}
    exec("\n    ".join([*lines, f"return ({dispatches})"]), scope)
    maker: DispatchMaker = scope.pop("dispatches")  # left in, it would be a cycle that keeps the programs alive
    return maker


def _refuse_size(program: Program) -> NoReturn:
    shader = program.shader
    raise KernelRuntimeError(
        f"{shader.file}:{shader.line}: this parallel loop has more than {MAX_THREADS:,} iterations; split it"
    )


def _share_a_pool(storages: Sequence[Storage]) -> bool:
    pool = storages[0].pool
    return pool is not None and all([storage.pool is pool for storage in storages])
