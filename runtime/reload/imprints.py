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


def merged(live: Any, made: Any, settled: Any) -> tuple[dict[Any, Any], list[Any]] | None:
    """For two records or dictionaries: the entries that `live` is to take from `made`, and the keys that both changed.

    `settled` is the imprint of what the source gave it before. None if they cannot be compared entry by entry.
    """
    depth = _MAX_DEPTH
    if is_record(live) and is_record(made) and isinstance(settled, tuple) and len(settled) == 2:
        live, made, settled, depth = vars(live), vars(made), settled[1], depth - 1
    match live, made, settled:
        case dict(), dict(), (type() as kind, int(length), tuple(items)) if issubclass(kind, dict):
            if length > _MAX_ITEMS:
                return None
            first = dict(parts for _, _, parts in items)
        case _:
            return None
    entries, kept = {}, []
    for key, value in made.items():
        was, now = first.get(imprint(key, depth - 2)), imprint(value, depth - 2)
        current = imprint(live[key], depth - 2) if key in live else None
        if now not in (was, current):
            if current == was:
                entries[key] = value
            else:
                kept.append(key)
    return entries, kept


def is_record(value: Any) -> bool:
    """Whether it is an object that only holds data."""
    kind = type(value)
    is_plain = isinstance(value, SimpleNamespace | Namespace) or dataclasses.is_dataclass(kind)
    return is_plain and hasattr(value, "__dict__") and not hasattr(kind, "_data_oriented")
