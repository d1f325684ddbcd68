"""Small stand-ins for values, to tell later whether a variable has changed."""

from __future__ import annotations

import dataclasses
import zlib
from argparse import Namespace
from collections.abc import Hashable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from glisk.runtime.launch.template_keys import template_key

_MAX_DEPTH = 5
# Of a longer container, only the length and the first items count.
_MAX_ITEMS = 4096


def imprint(value: Any, depth: int = _MAX_DEPTH) -> Hashable:
    """Data counts by its contents, and any other object by its identity."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.dtype, value.shape, zlib.crc32(value.tobytes())
    if isinstance(value, list | tuple | set | frozenset | dict):
        items = zip(range(_MAX_ITEMS), value.items() if isinstance(value, dict) else value, strict=False)
        return type(value), len(value), depth and tuple(imprint(item, depth - 1) for _, item in items)
    if is_record(value):
        return id(type(value)), depth and imprint(vars(value), depth - 1)
    return template_key(value)


def imprints(values: Mapping[str, Any], prefix: str = "") -> dict[str, Hashable]:
    return {prefix + name: imprint(value) for name, value in values.items() if not name.startswith("__")}


def is_record(value: Any) -> bool:
    """Whether it is an object that only holds data."""
    kind = type(value)
    is_plain = isinstance(value, SimpleNamespace | Namespace) or dataclasses.is_dataclass(kind)
    return is_plain and hasattr(value, "__dict__") and not hasattr(kind, "_data_oriented")
