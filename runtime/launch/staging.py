"""NumPy arguments: copied to the device before a launch, and back after it if the kernel writes them."""

from __future__ import annotations

import math
import sys
from itertools import combinations

import numpy as np

from glisk.runtime.arrays.storage import PADDING, Storage
from glisk.runtime.devices.base import round_up
from glisk.runtime.launch.arguments import Call
from glisk.runtime.launch.plan import Plan

# Up to this size, an argument's device memory is kept for the kernel's next call.
_KEPT_BYTES = 1 << 24


def stage(call: Call, plan: Plan, kept: dict[int, Storage]) -> None:
    """Give each NumPy array of `call` a storage. One taken from `kept` is this call's alone until `unstage`."""
    identities = list(call.arrays)
    # An array given twice is one array to the kernel, which knows it by its first place.
    hosts = [host for host in call.hosts if identities.index(identities[host[0]]) == host[0]]
    written = [host for host in hosts if host[0] in plan.code.written]
    for _, parameter, array in written:
        if not array.flags.writeable:
            raise parameter.refusal("is a read-only array, but the kernel writes to it")
    for (i, first, a), (j, second, b) in combinations(hosts, 2):
        if {i, j} & plan.code.written and {i, j} <= plan.used and np.shares_memory(a, b):
            raise second.refusal(f"overlaps `{first.name}` in memory, and the kernel writes to one: pass a copy")

    for index, parameter, array in hosts:
        size = array.nbytes if index in plan.used else 0
        # A bad read fetches the first element and throws it away, so even an empty array has room for one.
        room = size or array.itemsize * math.prod(extent or 1 for extent in array.shape[-2:]) * (not array.size)
        storage = kept.pop(index, None)
        if storage is None or storage.size != round_up(room or 1, PADDING):
            storage = Storage(plan.session, room, f"argument `{parameter.name}` of `{parameter.kernel}`")
        if size:
            storage.write(0, array.astype(array.dtype.newbyteorder("="), copy=False))
        call.arrays[index] = storage
    for index, _, _ in call.hosts:
        call.arrays[index] = call.arrays[identities.index(identities[index])]


def unstage(call: Call, plan: Plan, kept: dict[int, Storage]) -> None:
    """Copy back what the kernel wrote, and keep the small storages for its next call."""
    for index, _, array in call.hosts:
        storage = call.arrays[index]
        if index in plan.code.written:
            data = storage.read(0, array.size, array.dtype.newbyteorder("="), checks=False)
            np.asarray(array)[...] = data.reshape(array.shape)  # assigning to a masked array itself would unmask it
            if (torch := sys.modules.get("torch")) and isinstance(array.base, torch.Tensor):
                torch.autograd.graph.increment_version(array.base)  # or a backward pass would trust what it saved
        if storage.size <= _KEPT_BYTES and call.arrays.index(storage) == index:
            kept[index] = storage
    if any(index in plan.code.written for index, _, _ in call.hosts):
        plan.session.logs.check()  # only now, so that an error loses nothing that the kernel wrote
