"""Launching a kernel that may run out of blocks: if it does, all that it did is undone, and it runs again with more."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np

from glisk.runtime import stream
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.devices.base import Buffer, Span
from glisk.runtime.launch.plan import Plan
from glisk.runtime.session import Session
from glisk.runtime.sparse.layout import Pool
from glisk.transpiler import ir
from glisk.transpiler.errors import DeviceError

# Where arrays are copied to, the largest first. All of a session's kernels use the same buffers.
_spares: WeakKeyDictionary[Session, dict[int, Buffer]] = WeakKeyDictionary()
_using_spares = RLock()
_ZERO = np.zeros(1, np.uint8)
# Each array's span, and its copy's.
Copies = list[tuple[Span, Span]]


@dataclass(eq=False)
class _Undoable(stream.Launch):
    """It copies its arrays only once the consumers have seen it, since one of those waits for CUDA's writes."""

    session: Session
    copies: Copies

    def run(self) -> None:
        spares = _spares.setdefault(self.session, {})
        for k, span in enumerate(sorted((memory.span for memory in self.writes), key=lambda each: -each.size)):
            if k not in spares or spares[k].size < span.size:
                spares.pop(k, None)
                spares[k] = self.device.allocate(span.size)
            self.device.copy(copy := Span(spares[k], 0, span.size), span)
            self.copies.append((span, copy))
        super().run()


class Growth:
    def __init__(self, flags: ir.Array, pools: Sequence[Pool], is_repeatable: bool) -> None:
        """With `is_repeatable`, running the kernel twice is the same as running it once, so nothing need be undone."""
        self._flags, self._pools, self._is_repeatable = flags, list(map(ref, pools)), is_repeatable

    def __call__(self, plan: Plan, scalars: Sequence[int | float], arrays: Sequence[Storage]) -> Any:
        seeds: Sequence[int] = ()
        with _using_spares, plan.answering:
            while True:
                launch = plan.command(scalars, arrays, plan.bind(arrays), seeds)
                if self._attempt(plan, launch):
                    return plan.run(lambda _: None, None)
                seeds = launch.seeds

    def _attempt(self, plan: Plan, launch: stream.Launch) -> bool:
        if self._flags not in plan.scratch:  # the code that activates has turned out never to run
            stream.submit(launch)
            return True
        copies: Copies = []
        if not self._is_repeatable:
            parts = {each.name: getattr(launch, each.name) for each in fields(launch)}
            launch = _Undoable(**parts, session=plan.session, copies=copies)
        try:
            stream.submit(launch)
            self._undo(plan, copies, full := self._full_pools(plan))
        except KeyboardInterrupt:
            self._undo(plan, copies, self._full_pools(plan))
            raise
        try:
            for pool in full:
                pool.grow()
        except DeviceError as error:
            outcome = "is unfinished" if self._is_repeatable else "has had no effect"
            message = f"{error.message}\nThis call of `{plan.code.qualified_name}` {outcome}."
            raise DeviceError(message, plan.code.trace.kernel.position) from None
        return not full

    def _full_pools(self, plan: Plan) -> list[Pool]:
        flags = plan.scratch[self._flags].read(0, len(self._pools), np.dtype(np.int32), checks=False)
        return [pool for flag, held in zip(flags.tolist(), self._pools, strict=True) if flag and (pool := held())]

    def _undo(self, plan: Plan, copies: Copies, full: Sequence[Pool]) -> None:
        if not full:
            return
        for original, copy in copies:
            plan.device.copy(original, copy)
        # What was written to the missing blocks went to block 0.
        for structure in {pool.structure for pool in full}:
            for column in (column for pool in structure.pools[1:] for column in pool.columns):
                column.storage.repeat(0, _ZERO, column.bytes)
        plan.device.fill(plan.scratch[self._flags].span, 0)
