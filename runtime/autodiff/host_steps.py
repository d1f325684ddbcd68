"""The steps of a tape that Python takes: its writes, its arithmetic, and custom gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from glisk.runtime import stream
from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.autodiff.timeline import Scalars, Slabs, Step
from glisk.runtime.autodiff.tracks import Track

HostUpdate = stream.Write | stream.Fill | stream.Copy


def clear(storage: Storage, offset: int = 0, size: int | None = None) -> None:
    """Memory that has never been used is zero already, but an export would not know."""
    is_followed = len(stream.consumers) > (stream.differentiator is not None)
    if storage.placed is not None or storage.initial is not None or is_followed:
        storage.repeat(offset, np.zeros(1, np.uint8), storage.size if size is None else size)


def clear_under(update: HostUpdate, derivative: Storage) -> None:
    """Clear the derivative of what it sets."""
    if isinstance(update, stream.Write) and (part := update.component):
        Contents(derivative, part.type, part.shape, part.component).fill(np.zeros((), part.dtype))
    else:
        clear(derivative, update.offset, update.size)


class HostWrite(Step):
    """It has been done, unless this is a repeat. What it sets is constant, so `adjoint` stops there."""

    def __init__(self, command: HostUpdate, track: Track, adjoint: Storage | None) -> None:
        self._command = replace(command, data=command.data.copy()) if isinstance(command, stream.Write) else command
        self._track, self._adjoint = track, adjoint

    def writes(self, scalars: Scalars) -> Slabs:
        return [(self._track, self._track.slabs_at(self._command.offset, self._command.size))]

    def touches(self, scalars: Scalars) -> Slabs:
        return ()

    def run(self, scalars: Scalars, seeds: Sequence[int], is_repeat: bool) -> None:
        if is_repeat:
            stream.submit(self._command)

    def back(self, scalars: Scalars, seeds: Sequence[int]) -> None:
        if self._adjoint is not None:
            clear_under(self._command, self._adjoint)


class OnTheWayBack(Step):
    def __init__(self, action: Callable[[], object]) -> None:
        self._action = action

    def back(self, scalars: Scalars, seeds: Sequence[int]) -> None:
        self._action()
