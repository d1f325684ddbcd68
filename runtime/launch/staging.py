"""Other libraries' arrays: copied to the device before a launch, and back after it if the kernel writes them."""

from __future__ import annotations

import math
from collections.abc import Collection
from itertools import combinations

from glisk.runtime.arrays.storage import PADDING, Storage
from glisk.runtime.devices.base import round_up
from glisk.runtime.launch.arguments import Call
from glisk.runtime.launch.foreign import Foreign
from glisk.runtime.launch.plan import Plan

# Up to this size, an argument's device memory is kept for the kernel's next call.
_KEPT_BYTES = 1 << 24


def check_writes(call: Call, written: Collection[object], used: Collection[object]) -> None:
    """Refuse what a copy would get wrong. An array given twice is one to the kernel, known by its first place."""
    hosts = [host for host in call.hosts if call.arrays.index(call.arrays[host[0]]) == host[0]]
    for index, parameter, array in hosts:
        if index in written and not array.is_writeable:
            raise parameter.refusal("is a read-only array, but the kernel writes to it")
    for (i, first, a), (j, second, b) in combinations(hosts, 2):
        if (i in written or j in written) and i in used and j in used and a.overlaps(b):
            raise second.refusal(f"overlaps `{first.name}` in memory, and the kernel writes to one: pass a copy")


def room_for(array: Foreign) -> int:
    """A bad read fetches the first element and throws it away, so even an empty array has room for one."""
    return array.nbytes or array.dtype.itemsize * math.prod(extent or 1 for extent in array.shape[-2:])


def stage(call: Call, plan: Plan, kept: dict[int, Storage]) -> None:
    """Give each such array of `call` a storage. One taken from `kept` is this call's alone until `unstage`."""
    check_writes(call, plan.code.written, plan.used)
    identities = list(call.arrays)
    for index, parameter, array in call.hosts:
        if (first := identities.index(identities[index])) != index:
            call.arrays[index] = call.arrays[first]
            continue
        room, storage = room_for(array) if index in plan.used else 0, kept.pop(index, None)
        if storage is None or storage.size != round_up(room or 1, PADDING):
            storage = Storage(plan.session, room, f"argument `{parameter.name}` of `{parameter.kernel}`")
        if room and array.nbytes:
            array.send(storage)
        call.arrays[index] = storage


def unstage(call: Call, plan: Plan, kept: dict[int, Storage]) -> None:
    """Copy back what the kernel wrote, and keep the small storages for its next call."""
    for index, _, array in call.hosts:
        storage = call.arrays[index]
        if index in plan.code.written and array.nbytes:
            array.fetch(storage)
        if storage.size <= _KEPT_BYTES and call.arrays.index(storage) == index:
            kept[index] = storage
    if any(index in plan.code.written for index, _, _ in call.hosts):
        plan.session.logs.check()  # only now, so that an error loses nothing that the kernel wrote
