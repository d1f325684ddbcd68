"""Giving a live array another size or type. It stays the same object, so that all that holds it follows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.arrays import twins
from glisk.runtime.arrays.fields import Field, NumericField, StructField
from glisk.runtime.arrays.ndarrays import Ndarray
from glisk.runtime.arrays.numeric import NumericArray
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.launch.variants import forget_description
from glisk.runtime.reload.attempt import Attempt

Array = Field | Ndarray


def storages(array: Any) -> list[Storage]:
    """Its memory. A field that is not yet placed has none."""
    if isinstance(array, StructField):
        return [storage for member in array._members.values() for storage in storages(member)]
    if isinstance(array, NumericField):
        if array._is_virtual:
            return array._description()[1] if array._placed else []  # type: ignore[attr-defined]
        return [array._allocated.storage] if array._allocated else storages(getattr(array, "_whole", None))
    return [array._storage] if isinstance(array, Ndarray) else []


def is_virtual(array: Any) -> bool:
    return any(map(is_virtual, array._members.values())) if isinstance(array, StructField) else array._is_virtual


def can_become(old: Any, new: Any) -> bool:
    """Whether they are arrays of one kind, which Python can turn into each other."""
    if isinstance(old, StructField) and isinstance(new, StructField):
        return True
    return any(isinstance(old, kind) and isinstance(new, kind) for kind in (NumericField, Ndarray))


def become(old: Any, new: Any, name: str, attempt: Attempt) -> None:
    """Give `old` the size and type of `new`, which has just been made, and is not to be used again."""
    before, shape, element = _describe(old), old.shape, _element(old)
    start = "as the new code set it" if any(storage.placed for storage in storages(new)) else "zero"
    if not _take_over(old, new, attempt):
        return
    attempt.has_retyped |= (element, len(shape)) != (_element(old), len(old.shape))
    if len(shape) != len(old.shape):
        outcome = f"nothing overlaps, so it is all {start}"
    elif element == _element(old) and all(now <= was for was, now in zip(shape, old.shape, strict=True)):
        outcome = "what overlaps is kept"
    else:
        outcome = f"what overlaps is kept, and the rest is {start}"
    attempt.resized.setdefault(f"{_describe(old)}, from {before}; {outcome}.", []).append(f"`{name}`")


def hand_over(old: Any, new: Any, name: str, attempt: Attempt) -> None:
    """For arrays that cannot become each other, such as a field and an ndarray: `new` takes the place of `old`."""
    is_copied = isinstance(old, NumericArray) and isinstance(new, NumericArray) and _copy(old, new)
    attempt.has_retyped = True
    outcome = "what overlaps is kept" if is_copied else "it starts afresh"
    attempt.notes.append(f"`{name}` is another kind of array now: {outcome}.")


def copy_overlap(source: NDArray[Any], target: NDArray[Any]) -> None:
    if source.ndim == target.ndim:
        shared = tuple(map(slice, np.minimum(source.shape, target.shape)))
        with np.errstate(invalid="ignore"):
            target[shared] = source[shared]


def _take_over(old: Any, new: Any, attempt: Attempt) -> bool:
    """False if the two are alike already."""
    if isinstance(old, StructField):
        shared = [name for name, member in new._members.items() if can_become(old._members.get(name), member)]
        differs = [_take_over(old._members[name], new._members[name], attempt) for name in shared]
        is_alike = list(old._members) == shared == list(new._members) and not any(differs)
        members = new._members | {name: old._members[name] for name in shared}
        _replace(old, StructField(new._type, members, new._name), attempt)
        return not is_alike
    source, target = old._contents, new._contents
    gains_twin = any(vars(old).get(kind) is None and vars(new).get(kind) is not None for kind in ("grad", "dual"))
    is_alike = (source.type, source.shape, source.texture) == (target.type, target.shape, target.texture)
    if is_alike and not gains_twin:
        return False
    _copy(old, new)
    _replace(old, new, attempt)
    if gains_twin:
        twins.enlist(old)
    return True


def _copy(old: Any, new: Any) -> bool:
    """False if nothing overlaps."""
    source, target = old._contents, new._contents
    if len(source.shape) != len(target.shape):
        return False
    data = target.read()
    # Elements are matched by their indices, and then a scalar is the first component of a vector.
    first = np.maximum(_starts(source), _starts(target))
    parts = (_from(first - _starts(each), values) for each, values in ((source, source.read()), (target, data)))
    copy_overlap(*(part.reshape(*part.shape, *[1] * (len(first) + 2 - part.ndim)) for part in parts))
    target.write(data)
    return True


def _starts(contents: Any) -> tuple[int, ...]:
    return tuple(contents.type.starts) or (0,) * len(contents.shape)


def _from(start: Any, values: NDArray[Any]) -> NDArray[Any]:
    key: Any = (*(slice(int(index), None) for index in start), ...)
    part: NDArray[Any] = values[key]
    return part


def _replace(old: Any, new: Any, attempt: Attempt) -> None:
    def assume(kind: type, state: dict[str, Any]) -> None:
        old.__class__ = kind
        vars(old).clear()
        vars(old).update(state)
        forget_description(old)

    kind, state = type(old), dict(vars(old))
    attempt.on_failure(lambda: assume(kind, state))
    assume(type(new), vars(new))
    attempt.altered[id(old)] = old


def _describe(array: Any) -> str:
    return f"{_element(array)} of shape {array.shape}"


def _element(array: Any) -> str:
    if isinstance(array, NumericArray):
        return array.fmt.name if hasattr(array, "fmt") else str(array._element)
    return f"{{{', '.join(f'{name}: {_element(member)}' for name, member in array._members.items())}}}"
