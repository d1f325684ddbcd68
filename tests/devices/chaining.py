"""Makes a device chain every run of small dispatches that it can, at once, even if it is a software driver."""

from concurrent.futures import wait
from contextlib import contextmanager

import pytest

from glisk.runtime.devices import open_device
from glisk.runtime.devices.opengl import chains, commands
from glisk.runtime.devices.opengl.objects import GLProgram


class EagerChains(chains.Chains):
    """It waits for the compilers, and counts the dispatches that it chained."""

    chained = 0

    def take(self, commands, context):
        count, joined = super().take(commands, context)
        if self._joining:
            wait([self._joining[0]])
            self._advance()
            self._advance()
            self._patience = chains.PATIENCE
            count, joined = super().take(commands, context)
        self.chained += count if joined else 0
        return count, joined


@contextmanager
def chaining(shortest_run=2):
    device = open_device()
    queue, target = device._queue, device.target
    if not target.capabilities.waiting_groups:
        target = target.having(waiting_groups=3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chains, "PATIENCE", 0)
        patch.setattr(chains, "SHORTEST_RUN", shortest_run)
        patch.setattr(commands, "SHORTEST_RUN", shortest_run)
        patch.setattr(commands, "QUEUE_SECONDS", 3600)
        patch.setattr(GLProgram, "is_ready", lambda _: True)
        eager = queue.turn(EagerChains, device._gl, device._garbage, target, queue.start_compiling)
        if not device.capabilities.waiting_groups:
            eager.groups = 1  # it then plays every share, and never waits
        patch.setattr(queue, "chains", eager)
        patch.setattr(device, "target", target)
        try:
            yield eager
        finally:
            device.wait()
