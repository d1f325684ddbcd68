"""Describing objects in a manifest, and writing it with their arrays."""

from __future__ import annotations

import enum
import math
import os
import random
import re
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from glisk.runtime import ranks, session
from glisk.runtime.arrays.numeric import refuse_in_kernel
from glisk.runtime.checkpoint import archive, kinds
from glisk.runtime.checkpoint.archive import CheckpointError
from glisk.transpiler.public import public

Entry = dict[str, Any]

LEAVE_OUT = "To leave an attribute out, list its name in the class's `_unsaved`."
_UNSAVED = {"kind": "unsaved"}


@public("glisk")
def save(path: str | os.PathLike[str], /, **objects: object) -> None:
    """Write arrays, the objects and containers that hold them, plain values and the random state to a checkpoint.

    The file is replaced wholly or not at all. `np.load` reads it, and `load` puts it back.
    """
    refuse_in_kernel("`save`", "Call it between kernels.")
    try:
        session.check_logs()  # a state that a kernel has failed in must not replace a good one
        description = Description(objects)
        description.require_same_on_all_ranks("`ti.save`")
        states = {name: kinds.random_state(generator) for name, generator in global_generators().items()}
        manifest = description.manifest | {"random": ranks.from_all("`ti.save`", states)}
        members = description.members()
        if ranks.rank == 0:
            archive.write(Path(path), manifest, members)
        deque(members, 0)  # the other ranks have only to send their parts
    except CheckpointError as error:
        raise CheckpointError(f"cannot save {path}: {error}") from None
    ranks.meet("the end of `ti.save`")


def global_generators() -> dict[str, Any]:
    methods: dict[str, Any] = {"kernels": session.current().seeds.seed, "python": random.seed, "numpy": np.random.rand}
    return {name: method.__self__ for name, method in methods.items()}


class Description:
    """All about the objects but their arrays' contents. What can change in place has an entry, however often held."""

    def __init__(self, objects: Mapping[str, object]) -> None:
        self._numbers: dict[int, int] = {}
        self._found: list[tuple[Any, str]] = []
        self._arrays: dict[str, Any] = {}
        self._layouts: dict[ranks.Split, dict[str, str]] = {}
        self._members: dict[str, Any] = {}
        roots = {name: self._value(value, name) for name, value in objects.items()}
        for name, value in roots.items():
            if value == _UNSAVED:
                raise CheckpointError(f"`{name}` is a {type(objects[name]).__name__}, of which nothing is stored")
        entries = [{"name": name} | self._entry(value, name) for value, name in self._found]  # which grows meanwhile
        self.manifest: dict[str, Any] = {"objects": roots, "entries": entries, "layouts": list(self._layouts.values())}

    def members(self) -> Iterator[tuple[str, Any]]:
        yield from self._members.items()
        for member, array in self._arrays.items():
            if split := ranks.split_of(array):
                yield member, split._collect(array)
                continue
            if getattr(array, "_is_virtual", False):
                state = array._state()
                _require_same(member, _in_order(state))
                yield from ((f"{member}@{key}", data) for key, data in state.items())
                continue
            data = np.asarray(array)
            _require_same(member, [data])
            yield member, data

    def require_same_on_all_ranks(self, purpose: str) -> None:
        first, *others = ranks.from_all(purpose, self.manifest)
        for other in others:
            for name in first["objects"] | other["objects"]:
                if first["objects"].get(name, ...) != other["objects"].get(name, ...):
                    raise _differs(name)
            for ours, theirs in zip(first["entries"], other["entries"], strict=True):
                if ours != theirs:
                    own, foreign = (each.get("attributes", {}) for each in (ours, theirs))
                    names = [f".{key}" for key in own | foreign if own.get(key, ...) != foreign.get(key, ...)]
                    raise _differs(ours["name"] + "".join(names[:1]))

    def _value(self, value: Any, name: str) -> Any:
        if value is None or type(value) in (bool, int, str) or type(value) is float and math.isfinite(value):
            return value
        if isinstance(value, enum.Enum):
            return {"kind": "enum", "value": self._value(value.value, name)} | _class_of(value)
        if isinstance(value, np.generic) and value.dtype.kind != "V":
            return {"kind": "scalar", "dtype": value.dtype.str, "bytes": value.tobytes().hex()}
        if isinstance(value, tuple):
            items = {"kind": "tuple", "items": [self._value(*part) for _, *part in kinds.parts(value, name)]}
            return items | _class_of(value) if hasattr(value, "_fields") else items
        if type(value) is frozenset:
            return {"kind": "frozenset", "items": self._sorted(value, name)}
        for text_kind, (of_type, to_text, _) in kinds.TEXTS.items():
            if isinstance(value, of_type):
                return {"kind": text_kind, "text": to_text(value)}
        kind = kinds.kind_of(value)
        if kind is None or kind == "numpy" and value.dtype.hasobject:
            what = "an array of Python objects" if kind else f"a {type(value).__name__}"
            raise CheckpointError(f"`{name}` is {what}, which a checkpoint cannot hold\n{LEAVE_OUT}")
        if kind == "unsaved":
            return _UNSAVED
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._found)
            self._found.append((value, name))
        return {"kind": "entry", "number": self._numbers[id(value)]}

    def _sorted(self, items: Any, name: str) -> list[Any]:
        """A set's own order differs from one process to the next."""
        return sorted((self._key(item, f"an item of {name}") for item in items), key=repr)

    def _key(self, key: Any, name: str) -> Any:
        value = self._value(key, name)
        if any(node["kind"] in ("entry", "unsaved") for node in kinds.nodes(value)):
            raise CheckpointError(f"`{name}` is a {type(key).__name__}, and not a plain value\n{LEAVE_OUT}")
        return value

    def _entry(self, value: Any, name: str) -> Entry:
        entry: Entry = {"kind": (kind := kinds.kind_of(value))}
        if kind == "array":
            return entry | kinds.array_type(value) | self._stored(value, name)
        if kind == "numpy":
            return entry | kinds.array_type(value) | {"view": kinds.window_of(value)} | self._stored(value, name)
        if kind == "matrix":
            return entry | kinds.array_type(value) | {"linked": "_link" in vars(value)} | self._stored(value, name)
        if kind == "random":
            return entry | _class_of(value) | {"state": kinds.random_state(value)}
        held = [(key, self._value(part, part_name)) for key, part, part_name in kinds.parts(value, name)]
        if kind in ("object", "struct"):
            return entry | _class_of(value) | {"attributes": {key: part for key, part in held if part != _UNSAVED}}
        if own := {key.name: part for key, part in held if isinstance(key, kinds.Attribute) and part != _UNSAVED}:
            entry["attributes"] = own
        held = [(key, part) for key, part in held if not isinstance(key, kinds.Attribute)]
        if kind == "set":
            return entry | _class_of(value) | {"items": self._sorted(value, name)}
        if kind == "dict":
            entry["keys"] = [self._key(key, f"a key of {name}") for key, _ in held]
        if kind == "deque":
            entry["most"] = value.maxlen
        return entry | _class_of(value) | {"items": [part for _, part in held]}

    def _stored(self, array: Any, name: str) -> Entry:
        member = re.sub(r"[^\w.\[\]'-]", "_", name)[:200]
        while member in self._arrays or member.removesuffix(".npy") in self._arrays:
            member += "_"
        self._arrays[member] = array
        if (split := ranks.split_of(array)) is None:
            return {"member": member}
        if split not in self._layouts:
            layout, prefix = split._layout(), f"@layout{len(self._layouts)}"
            self._layouts[split] = {key: f"{prefix}.{key}" for key in layout}
            self._members |= {f"{prefix}.{key}": data for key, data in layout.items()}
        return {"member": member, "layout": list(self._layouts).index(split)}


def _class_of(value: object) -> Entry:
    return {"module": type(value).__module__, "class": type(value).__qualname__}


def _in_order(state: Mapping[str, Any]) -> Iterator[Any]:
    """A sparse field lists its cells and blocks in no order."""
    for key, data in state.items():
        indices = state.get("cells") if key == "values" else data
        yield data if indices is None else data[np.lexsort(indices.T)]


def _require_same(member: str, parts: Iterable[Any]) -> None:
    if ranks.size > 1:
        checksums = tuple(zlib.crc32(data.tobytes()) for data in parts)
        if len({*ranks.from_all(f"saving `{member}`", checksums)}) > 1:
            raise _differs(member)


def _differs(name: str) -> CheckpointError:
    return CheckpointError(
        f"`{name}` differs between the ranks, and is not an array of a `Grid` or of `Particles`\n{LEAVE_OUT}"
    )
