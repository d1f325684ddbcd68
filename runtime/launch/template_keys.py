"""Template arguments: when two are the same to a kernel, and how to remember one without keeping it alive."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any
from weakref import ref

import numpy as np

from glisk.runtime.arrays.fields import Field
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.structs import Struct


def template_key(value: Any) -> Hashable:
    """Data counts by its contents, and any other object by its `id`, which `remember` keeps meaningful."""
    kind: Any = type(value)
    if isinstance(value, Field) or hasattr(kind, "_data_oriented"):
        return id(value)
    if isinstance(value, float | np.floating):
        return kind, float(value).hex()  # 0.0 equals -0.0, and NaN nothing
    if isinstance(value, list | tuple):
        return kind, *map(template_key, value)
    if isinstance(value, dict | Struct):
        return kind, *map(template_key, value.items if isinstance(value, Struct) else value.items())
    if isinstance(value, Matrix | np.ndarray):
        data = np.asarray(value)
        return kind, data.dtype, data.shape, data.tobytes()
    if isinstance(value, MethodType):
        return kind, template_key(value.__self__), value.__func__
    return id(value) if _counts_by_identity(value) else (kind, value)


def remember(value: Any, on_death: Callable[[Any], object]) -> Callable[[], Any]:
    """A way to get `value` back. It holds objects weakly, and calls `on_death` when one of them goes."""
    if type(value) in (list, tuple):
        kind, parts = type(value), [remember(part, on_death) for part in value]
        return lambda: kind(part() for part in parts)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        make, items = type(value)._make, remember(tuple(value), on_death)
        return lambda: make(items())
    if type(value) is dict:
        items = remember(list(value.items()), on_death)
        return lambda: dict(items())
    if isinstance(value, MethodType):
        function, owner = value.__func__, remember(value.__self__, on_death)
        return lambda: MethodType(function, owner())
    if isinstance(value, Matrix | np.ndarray):
        value = Matrix(value) if isinstance(value, Matrix) else value.copy()
    elif type(value).__weakrefoffset__ and isinstance(template_key(value), int):
        return ref(value, on_death)
    return lambda: value


def _counts_by_identity(value: Any) -> bool:
    try:
        hash(value)
    except (TypeError, ValueError):  # the second is a writable memoryview's
        return True
    return type(value).__eq__ is object.__eq__  # type: ignore[comparison-overlap]
