"""Other libraries' arrays, each with one storage for as long as a tape or forward mode lasts."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol

from glisk.runtime import stream
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.autodiff.host_steps import HostUpdate
from glisk.runtime.launch.arguments import Call
from glisk.runtime.launch.foreign import Foreign, foreign_arrays
from glisk.runtime.launch.plan import Plan
from glisk.runtime.launch.staging import check_writes, room_for
from glisk.runtime.session import Session
from glisk.transpiler.errors import KernelRuntimeError


class _Owner(Protocol):
    session: Session
    kind: Any
    derivatives: dict[Storage, Storage]
    apart: set[Storage]

    def on_update(self, command: HostUpdate) -> None: ...


@dataclass
class Mirror:
    array: Foreign
    storage: Storage
    fingerprint: Any
    is_written: bool = False


def _feeds(written: Foreign, read: Foreign) -> bool:
    """A detached tensor shares memory too, but is meant to be constant."""
    return written.overlaps(read) and (read.has_gradient or not written.has_gradient)


class Mirrors:
    def __init__(self, owner: _Owner) -> None:
        self._owner = owner
        self.known: dict[Hashable, Mirror] = {}
        self._written: list[Mirror] = []
        # The tensors that require gradients, with the storage for each one's.
        self.gradients: dict[Storage, Any] = {}

    def of(self, array: Foreign) -> Mirror:
        """What Python has changed since the last call counts as a write of the host's."""
        mirror = self.known.get(key := (array.identity, array.dtype))
        has_changed = mirror is None or array.has_changed(mirror.fingerprint)
        for other in self._written if has_changed else ():
            if other is not mirror and other.storage in self._owner.derivatives and _feeds(other.array, array):
                raise KernelRuntimeError(
                    "this argument overlaps one that an earlier kernel wrote, and a derivative cannot follow that\n"
                    "Pass the whole array to both, with an index."
                )
        if mirror is None:
            mirror = self.known[key] = Mirror(array, self._sent(array), array.fingerprint())
        elif has_changed:
            copy = stream.Copy(mirror.storage, 0, mirror.storage.size, self._sent(array), 0)
            self._owner.on_update(copy)
            stream.submit(copy)
            mirror.fingerprint = array.fingerprint()
        return mirror

    def _sent(self, array: Foreign) -> Storage:
        storage = Storage(self._owner.session, room_for(array), "an argument")
        if array.nbytes:
            array.send(storage)
        return storage

    def stage(self, call: Call, plan: Plan) -> list[Storage]:
        """The storage for each of the call's arrays."""
        check_writes(call, plan.code.written, plan.used)
        storages, is_gradient = list(call.arrays), False
        for index, _, array in call.hosts:
            if is_gradient:
                storages[index] = self._gradient_for(storages[index - 1], call, index - 1)
            else:
                storages[index] = self.of(array).storage
            is_gradient = not is_gradient and array.has_gradient
        return storages

    def _gradient_for(self, storage: Storage, call: Call, index: int) -> Storage:
        return self.gradient(next(array.source for at, _, array in call.hosts if at == index), storage)

    def gradient(self, tensor: Any, storage: Storage) -> Storage:
        owner = self._owner
        if owner.kind != "grad":
            return self.of(foreign_arrays(tensor)[1]).storage
        if storage not in owner.derivatives:
            owner.derivatives[storage] = Storage(owner.session, storage.size, "a tensor's gradient")
        owner.apart.add(owner.derivatives[storage])
        self.gradients[owner.derivatives[storage]] = tensor
        return owner.derivatives[storage]

    def unstage(self, call: Call, plan: Plan) -> None:
        for index, _, array in call.hosts:
            mirror = self.known.get((array.identity, array.dtype))
            if mirror and index in plan.code.written and array.nbytes:
                array.fetch(mirror.storage)
                if not mirror.is_written:
                    self._written.append(mirror)
                mirror.fingerprint, mirror.is_written = array.fingerprint(), True
        plan.session.logs.check()

    def send_gradients(self) -> None:
        for storage, tensor in self.gradients.items():
            foreign_arrays(tensor)[1].send(storage)

    def fetch_gradients(self) -> None:
        for storage, tensor in self.gradients.items():
            foreign_arrays(tensor)[1].fetch(storage)
