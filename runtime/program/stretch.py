"""A traced part of a program, and the choice of where to run it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from glisk.runtime import session, stream
from glisk.runtime.program import steps
from glisk.runtime.program.on_device import DeviceCode, suits_the_device
from glisk.runtime.program.on_host import HostCode, Outcome
from glisk.runtime.program.routines import Frame
from glisk.runtime.program.tracing import Traced
from glisk.transpiler.errors import GliskError

# Each is for other variants of the kernels.
_MOST_DEVICE_CODES = 8
# In plain calls of a kernel.
_ENTRY_COST, _LOOKUP_COST = 6, 2
# A loop that keeps leaving at once only wastes the trips issued ahead, so the host gets ever more of its runs.
_PATIENCE, _MOST_TURNS = 16, 64


class Stretch:
    def __init__(self, traced: Traced, inputs: Sequence[Any]) -> None:
        self.compiled = compiled = traced.compiled
        self._read, self._session = traced.read, session.current()
        last = compiled.steps[-1]
        enters_a_helper = isinstance(last, steps.Leave) and len(compiled.exits[last.exit].calls) > 1
        self._repeats = isinstance(last, steps.Loop)
        self.is_on_device = suits_the_device(self._session, compiled, inputs)
        cost = _ENTRY_COST + _LOOKUP_COST * len({step.call for step in compiled.launches})
        # Otherwise Python is as quick.
        self.pays = self._repeats or self.is_on_device or enters_a_helper or len(compiled.launches) > cost
        # How often it has been found, if it does not pay.
        self.misses = 0
        # How many runs in a row have left the device before their loop came round, and how many the host is to do.
        self._short_runs = self._hosts_turns = 0
        for site in traced.sites:
            site.needs_arrays = self.is_on_device
        self._on_host: dict[bool, HostCode] = {}
        self._on_device: dict[tuple[object, ...], DeviceCode] = {}

    def inputs(self, frame: Frame) -> Sequence[Any] | None:
        """None if the steps are not right for this frame."""
        while True:
            moves, found = self._session.moves, self._read(frame, None)
            if moves == self._session.moves:  # or else binding one kernel has moved the arrays of another
                return found and found[0]  # type: ignore[no-any-return]

    def run(self, inputs: Sequence[Any]) -> Outcome:
        if self._hosts_turns:
            self._hosts_turns -= 1
        elif self.is_on_device and (outcome := self._run_on_device(inputs)):
            return outcome
        # A consumer that another thread has only just subscribed finds the kernels bound without their arrays.
        announces = bool(stream.consumers) and all(inputs[x.call].arrays is not None for x in self.compiled.launches)
        if announces not in self._on_host:
            self._on_host[announces] = HostCode(self._session, self.compiled, inputs, announces)
        return self._on_host[announces].run(inputs)

    def _run_on_device(self, inputs: Sequence[Any]) -> Outcome | None:
        try:
            code = self._device_code(inputs)
            if not code.takes(inputs):
                return None
            ready = code.bind(inputs)
        except GliskError:  # the registers are one array too many, say
            self.is_on_device = False
            return Outcome(0, ())  # arrays may have moved, so the kernels have to be looked up again
        outcome = code.run(inputs, ready)
        self._short_runs = min(self._short_runs + 1, 16) if self._repeats and code.trips < 2 else 0
        self._hosts_turns = min(2**self._short_runs // _PATIENCE, _MOST_TURNS)
        return outcome

    def _device_code(self, inputs: Sequence[Any]) -> DeviceCode:
        plans = DeviceCode.plans(self.compiled, inputs)
        key = tuple(plans.values())
        if key not in self._on_device:
            if len(self._on_device) >= _MOST_DEVICE_CODES:
                self._on_device.clear()
            self._on_device[key] = DeviceCode(self._session, self.compiled, plans)
        return self._on_device[key]
