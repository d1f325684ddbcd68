"""Shapes and indices, as Python code gives them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from glisk.transpiler.errors import KernelIndexError, KernelRuntimeError, KernelRuntimeTypeError
from glisk.transpiler.frontend.values.matrix import Matrix

MAX_AXES = 12
_PLAIN = frozenset([int])


class ShapeError(KernelRuntimeError, ValueError, AssertionError):
    """A shape is not a valid one, or two do not match. Taichi raises each of the bases in one place or another."""


class HostIndexError(KernelIndexError, AssertionError):
    """Python code indexed an array out of bounds, or with the wrong number of indices."""


def integers(given: Any, what: str) -> tuple[int, ...]:
    """One integer, or several, as a tuple."""
    parts = given if isinstance(given, Sequence | Matrix) or np.ndim(given) else [given]
    try:
        return tuple(map(operator.index, parts))
    except TypeError:
        raise KernelRuntimeTypeError(f"{what} must be an integer or a tuple of integers, not {given!r}") from None


def checked_shape(given: Any) -> tuple[int, ...]:
    shape = integers(given, "a shape")
    if not all(0 < extent < 2**31 for extent in shape):
        raise ShapeError(f"{shape} is not a valid shape: every extent must be positive, and below 2**31")
    if len(shape) > MAX_AXES:
        raise ShapeError(f"an array may have up to {MAX_AXES} axes, not {len(shape)}")
    return shape


def host_indices(key: Any) -> tuple[int, ...]:
    if type(key) is int:
        return (key,)
    if key is None:
        return ()
    if type(key) is tuple and _PLAIN.issuperset(map(type, key)):
        return key
    parts = key if isinstance(key, tuple) else [key]
    if any(isinstance(part, slice) for part in parts):
        raise KernelRuntimeTypeError("an array on the device cannot be sliced: slice what `to_numpy()` gives")
    return tuple(index for part in parts for index in ((part,) if type(part) is int else integers(part, "an index")))
