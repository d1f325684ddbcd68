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

# Each is for other variants of the kernels.
_MOST_DEVICE_CODES = 8


class Stretch:
    def __init__(self, traced: Traced, inputs: Sequence[Any]) -> None:
        self.compiled = compiled = traced.compiled
        self._read, self._session = traced.read, session.current()
        last = compiled.steps[-1]
        enters_a_helper = isinstance(last, steps.Leave) and len(compiled.exits[last.exit].calls) > 1
        # Otherwise Python is as quick.
        self.pays = isinstance(last, steps.Loop) or len(compiled.launches) > 1 or enters_a_helper
        self.is_on_device = suits_the_device(self._session, compiled, inputs)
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
        if self.is_on_device and (code := self._device_code(inputs)).takes(inputs):
            return code.run(inputs)
        # A consumer that another thread has only just subscribed finds the kernels bound without their arrays.
        announces = bool(stream.consumers) and all(inputs[x.call].arrays is not None for x in self.compiled.launches)
        if announces not in self._on_host:
            self._on_host[announces] = HostCode(self._session, self.compiled, inputs, announces)
        return self._on_host[announces].run(inputs)

    def _device_code(self, inputs: Sequence[Any]) -> DeviceCode:
        plans = DeviceCode.plans(self.compiled, inputs)
        key = tuple(plans.values())
        if key not in self._on_device:
            if len(self._on_device) >= _MOST_DEVICE_CODES:
                self._on_device.clear()
            self._on_device[key] = DeviceCode(self._session, self.compiled, plans)
        return self._on_device[key]
