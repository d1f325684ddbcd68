"""The arrays that have a `grad` or a `dual`, and where those lie."""

from __future__ import annotations

from typing import Any, Literal
from weakref import WeakSet

from glisk.runtime import session
from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.shapes import ShapeError
from glisk.runtime.arrays.storage import Storage

Kind = Literal["grad", "dual"]

_owners: WeakSet[Any] = WeakSet()
# Goes up whenever an array gains a twin.
revision = 0
# Memory that a tape has treated as constant because it had no `grad`: one made now would be a silent zero.
passed_over: WeakSet[Storage] = WeakSet()


def enlist(owner: Any) -> None:
    """Call when a field or ndarray of numbers has been given a twin."""
    global revision
    if owner.dtype.is_float:
        _owners.add(owner)
        revision += 1
        if session.has_device():
            session.current().forget_launches()


def twins(kind: Kind) -> dict[Storage, Contents]:
    """For the memory of each usable array of this session that has such a twin: the twin's."""
    found, current = {}, session.current()
    for owner in list(_owners):
        twin, own = vars(owner).get(kind), owner._allocated
        if twin is not None and own is not None and own.storage.session is current and not own.storage.fate:
            other = twin._allocated or twin._contents
            if (other.type, other.shape) != (own.type, own.shape):
                raise ShapeError(f"the `{kind}` of {own.storage.label} has another shape or offset: {other.shape}")
            found[own.storage] = other
    return found
