"""Sums, minima and maxima over all ranks."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from glisk import _core as ti
from glisk import algorithms
from glisk.algorithms._arrays import index, length, scratch
from glisk.runtime import ranks
from glisk.transpiler.public import public

_COMBINERS = {"sum": np.add, "min": np.minimum, "max": np.maximum}


@public("glisk.distributed")
def reduce(value: Any, op: Literal["sum", "min", "max"] = "sum") -> Any:
    """Combine each rank's number, vector or NumPy array. Every rank gets the same bits.

    A field or ndarray is first reduced to one element, without its halos, ghosts and unused rows.
    """
    if op not in _COMBINERS:
        raise ValueError(f"`op` is 'sum', 'min' or 'max', not {op!r}")
    if isinstance(value, ti.Field | ti.Ndarray):
        value = algorithms.reduce(_owned(value, op), op)
    own = np.asarray(value)
    if own.dtype.kind not in "biufc":
        raise TypeError(f"`reduce` takes numbers, not {value!r}")
    shares = ranks.from_all(f"`reduce` to a {op} of shape {own.shape}", own)
    if op == "sum" and all(share.dtype.kind in "biu" for share in shares):
        total = _whole_sum(shares)
    else:
        total = functools.reduce(_COMBINERS[op], shares)
    if isinstance(value, ti.Matrix):
        return type(value)(total)
    return np.array(total) if own.ndim else total.item()


def _whole_sum(shares: Sequence[Any]) -> Any:
    """A number's sum is Python's. An array's keeps its type if it fits, and otherwise takes 64 bits or raises."""
    exact = np.array(sum(share.astype(object) for share in shares), object)
    kind = np.result_type(*shares)
    if not exact.ndim:
        return exact
    fits = kind.kind in "iu" and bool(((exact >= np.iinfo(kind).min) & (exact <= np.iinfo(kind).max)).all())
    return exact.astype(kind if fits else np.int64)


def _owned(array: Any, op: str) -> Any:
    if (split := ranks.split_of(array)) is None:
        return array
    owned = scratch(array, "owned", length(array), array.dtype, array.element_shape)
    _without_copies(split, array, owned, _neutral(op, array.dtype.numpy))
    return owned


def _neutral(op: str, dtype: np.dtype[Any]) -> float:
    if op == "sum":
        return 0
    if dtype.kind == "f":
        return math.inf if op == "min" else -math.inf
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return high if op == "min" else low


@ti.kernel
def _without_copies(split: ti.Template, array: ti.Template, owned: ti.Template, neutral: ti.Template) -> None:
    for i in owned:
        place = index(array, i)
        if split.owns(place[0]):
            owned[i] = array[place]
        else:
            owned[i] = ti.cast(neutral, array.dtype)
