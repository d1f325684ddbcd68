"""Putting a checkpoint back: pair its entries with live objects, read and check everything, and only then change."""

from __future__ import annotations

import copy
import enum
import os
import random
import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.runtime import ranks, session
from glisk.runtime.arrays.fields import StructField
from glisk.runtime.arrays.numeric import NumericArray, refuse_in_kernel
from glisk.runtime.checkpoint import kinds
from glisk.runtime.checkpoint.archive import Archive, CheckpointError
from glisk.runtime.checkpoint.saving import LEAVE_OUT, Description, Entry, global_generators
from glisk.transpiler.errors import GliskError
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.structs import Struct
from glisk.transpiler.public import public

_ABSENT: Any = object()
# Classes of which an empty instance can be made, where the program has none yet. Dataclasses can too.
_MAKEABLE = (list, set, dict, OrderedDict, Counter, SimpleNamespace, random.Random, np.random.RandomState)


@public("glisk")
def load(path: str | os.PathLike[str], /, **objects: object) -> dict[str, Any]:
    """Restore these objects in place, and the random state, from a checkpoint that `save` wrote.

    It returns the objects by name, along with the file's other plain values, such as a number of steps.
    A file that does not fit raises `CheckpointError`, and changes nothing.
    """
    refuse_in_kernel("`load`", "Call it between kernels.")
    try:
        if ranks.size > 1:  # or a rank's own value would be overwritten with rank 0's
            Description(objects).require_same_on_all_ranks("`ti.load`")
        with open(path, "rb") as file:
            plan = _Plan(Archive(file), objects)
    except CheckpointError as error:
        raise CheckpointError(f"cannot load {path}: {error}") from None
    ranks.meet("the end of `ti.load`")
    _uninterrupted(deque(plan.changes))
    session.current().resumed = True
    return plan.values


def _uninterrupted(changes: deque[Callable[[], object]]) -> None:
    """A change may be made twice. Ctrl-C waits for the rest."""
    try:
        while changes:
            changes[0]()
            changes.popleft()
    except KeyboardInterrupt:
        if ranks.size == 1:
            _uninterrupted(changes)
        raise


class _Plan:
    def __init__(self, archive: Archive, objects: Mapping[str, object]) -> None:
        self._archive = archive
        self.changes: list[Callable[[], object]] = []
        # By entry: the object that it goes into, and the objects, with their names, that stand where it was held.
        self._targets: dict[int, Any] = {}
        self._candidates: dict[int, list[tuple[Any, str]]] = {}
        # By id, the name of each object that has an entry.
        self._taken: dict[int, str] = {}
        self._split: dict[ranks.Split, tuple[int | None, list[tuple[Any, NDArray[Any]]]]] = {}
        try:
            self._entries: list[Entry] = archive.manifest["entries"]
            self.values = self._plan(archive.manifest["objects"], objects)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            if isinstance(error, GliskError):
                raise
            raise CheckpointError(f"its manifest does not describe these objects ({error!r})") from error

    def _plan(self, roots: Mapping[str, Any], objects: Mapping[str, object]) -> dict[str, Any]:
        for name, live in objects.items():
            if name not in roots:
                raise CheckpointError(f"it has no `{name}`, but only: {', '.join(roots)}")
            self._pair_in_place(roots[name], live, name)
        others = [name for name in roots if name not in objects and self._is_plain(roots[name], set())]
        for name in others:
            self._offer(roots[name], _ABSENT, name)
        self._pair_the_rest()
        self._require_all_arrays(objects)
        for number, target in self._targets.items():
            self._plan_entry(self._entries[number], target)
        for split, (saved, wholes) in self._split.items():
            members = {} if saved is None else self._archive.manifest["layouts"][saved]
            layout = {key: self._archive.read(member) for key, member in members.items()}
            self.changes.append(partial(split._restore, layout, wholes))
        self._plan_random_state(self._archive.manifest["random"])
        return {name: self._value(roots[name], _ABSENT, name) for name in others} | dict(objects)

    def _pair_in_place(self, value: Any, live: Any, name: str) -> None:
        """For an argument, which nothing can be put in the place of."""
        if _kind(value) == "tuple" and isinstance(live, tuple) and len(live) == len(value["items"]):
            for item, (_, part, part_name) in zip(value["items"], kinds.parts(live, name), strict=True):
                self._pair_in_place(item, part, part_name)
        elif _kind(value) != "entry":
            raise CheckpointError(
                f"`{name}` was saved as a value that cannot be restored in place\n"
                "Leave it out, and take it from the dictionary that `load` returns."
            )
        elif value["number"] in self._targets:
            if (first := self._targets[value["number"]]) is not live:
                raise CheckpointError(f"`{name}` and `{self._taken[id(first)]}` were one object, and now are two")
        elif problem := self._misfit(self._entries[value["number"]], live, name):
            raise CheckpointError(problem)
        else:
            self._pair(value["number"], live, name)

    def _pair_the_rest(self) -> None:
        """What is held once goes first. So where `current` may be either of `a` and `b`, those keep their arrays."""
        holders = Counter(number for entry in self._entries for number in _numbers(entry))
        while waiting := [number for number in self._candidates if number not in self._targets]:
            for number in [each for each in waiting if holders[each] <= 1] or [min(waiting, key=self._choices)]:
                entry, candidates = self._entries[number], self._candidates.pop(number)
                nearest, name = min(candidates, key=lambda each: id(each[0]) in self._taken)
                target = next((live for live, _ in candidates if self._suits(entry, live)), _ABSENT)
                if target is _ABSENT and (target := self._made(entry)) is _ABSENT:
                    raise CheckpointError(self._misfit(entry, nearest, name))
                self._pair(number, target, name)

    def _choices(self, number: int) -> int:
        return len({id(live) for live, _ in self._candidates[number]} - self._taken.keys())

    def _pair(self, number: int, target: Any, name: str) -> None:
        self._targets[number], self._taken[id(target)] = target, name
        for _, value, live, part_name in self._contents(self._entries[number], target):
            self._offer(value, live, part_name)

    def _offer(self, value: Any, live: Any, name: str) -> None:
        if _kind(value) == "entry":
            self._candidates.setdefault(value["number"], []).append((live, name))
        elif _kind(value) == "tuple":
            for k, item in enumerate(value["items"]):
                self._offer(item, _item(live, k), f"{name}[{k}]")

    def _contents(self, entry: Entry, target: Any) -> Iterator[tuple[Any, Any, Any, str]]:
        """For each thing that an entry holds: its key, its saved value, what is there now, and its name."""
        name = self._taken[id(target)]
        if "attributes" in entry:
            present = kinds.attributes(target)
            for key, value in entry["attributes"].items():
                if key not in kinds.unsaved(target):
                    own = kinds.Attribute(key) if "items" in entry else key
                    yield own, value, present.get(key, _ABSENT), f"{name}.{key}"
        if "keys" in entry:
            for saved_key, value in zip(entry["keys"], entry["items"], strict=True):
                key = self._value(saved_key, next(iter(target), _ABSENT), f"a key of {name}")
                yield key, value, target.get(key, _ABSENT), f"{name}[{key!r}]"
        else:
            items = list(target) if entry["kind"] in ("list", "deque") else []
            for k, value in enumerate(entry.get("items", ())):
                yield k, value, _item(items, k), f"{name}[{k}]"

    def _suits(self, entry: Entry, live: Any) -> bool:
        """Whether to restore an attribute or item in place. A vector is a value, which others may share."""
        if self._misfit(entry, live, ""):
            return False
        if entry["kind"] == "numpy":
            return bool(entry["view"] == kinds.window_of(live))  # or it might overwrite another array
        return entry["kind"] != "matrix" or entry["linked"] and "_link" in vars(live)

    def _misfit(self, entry: Entry, live: Any, name: str) -> str:
        """Why an entry cannot go into an object, if it cannot."""
        kind, saved = entry["kind"], _saved_as(entry)
        if live is _ABSENT:
            return f"`{name}` is {saved} in the file, and missing here"
        if kinds.kind_of(live) != kind:
            return f"`{name}` is {saved} in the file, but a {type(live).__name__} here"
        if id(live) in self._taken:
            return f"`{name}` and `{self._taken[id(live)]}` were two objects, and now are one"
        if kind == "struct":
            is_same = entry["attributes"].keys() == kinds.attributes(live).keys()
            here = f"one of {', '.join(kinds.attributes(live))}"
        elif kind in ("array", "numpy", "matrix"):
            found = kinds.array_type(live)
            is_same = found.items() <= entry.items() and found.get("form") == entry.get("form")
            here = _saved_as(entry | {"form": None} | found)
            if kind == "numpy" and not live.flags.writeable:
                return f"`{name}` is read-only"
        else:
            is_same, here = _is_named(type(live), entry), f"a {type(live).__name__}"
            is_same &= kind != "deque" or live.maxlen == entry["most"]
        return "" if is_same else f"`{name}` is {saved} in the file, but {here} here"

    def _made(self, entry: Entry) -> Any:
        """An empty object for an entry, if one can be made without running any of the program's code."""
        if entry["kind"] in ("numpy", "matrix"):
            data = np.empty_like(self._archive.read(entry["member"]))
            return data if entry["kind"] == "numpy" else Matrix._over(data)
        kind: Any = _class(entry) if "class" in entry else None
        if kind in _MAKEABLE:
            return kind()
        if kinds.has_own_form(kind):
            return kind._for_loading()
        if kind is deque:
            return deque(maxlen=entry["most"])
        return object.__new__(kind) if hasattr(kind, "__dataclass_fields__") else _ABSENT

    def _is_plain(self, value: Any, seen: set[int]) -> bool:
        """Whether it can be rebuilt from the file alone, and holds no large array."""
        for number in set(_numbers(value)) - seen:
            seen.add(number)
            entry = self._entries[number]
            if entry["kind"] in ("array", "numpy") or self._made(entry) is _ABSENT or not self._is_plain(entry, seen):
                return False
        return not any(each["kind"] == "unsaved" or "class" in each and not _class(each) for each in kinds.nodes(value))

    def _require_all_arrays(self, objects: Mapping[str, object]) -> None:
        pending, seen = deque((live, name) for name, live in objects.items()), {}
        while pending:
            live, name = pending.popleft()
            if isinstance(live, NumericArray) and id(live) not in self._taken:
                raise CheckpointError(f"it has nothing for the array `{name}`\n{LEAVE_OUT}")
            if id(live) not in seen:
                seen[id(live)] = live
                pending.extend((part, part_name) for _, part, part_name in kinds.parts(live, name))

    def _plan_entry(self, entry: Entry, target: Any) -> None:
        kind = entry["kind"]
        if kind == "array":
            self._plan_array(entry, target)
        elif kind in ("numpy", "matrix"):
            data, into = self._archive.read(entry["member"]), target if kind == "numpy" else target.entries
            _require_shape(entry, data, into.shape, into.dtype)
            self.changes.append(partial(np.copyto, into, data))
        elif kind == "random":
            self._plan_generator(target, entry["state"])
        else:
            contents = {key: self._value(*rest) for key, *rest in self._contents(entry, target)}
            self.changes.append(partial(_refill, target, contents))

    def _plan_array(self, entry: Entry, array: Any) -> None:
        if array._is_virtual:
            restore = array._restorer(state := self._archive.parts(entry["member"]))
            for other in array._disturbed_by(state):
                if id(other) not in self._taken and other._holds_values():
                    raise CheckpointError(
                        f"`{self._taken[id(array)]}` shares its blocks or its exponent with {other._title}, which "
                        "could lose values\nSave and load them together, or clear that one first."
                    )
            return self.changes.append(restore)
        data = self._archive.read(entry["member"])
        _require_shape(entry, data, (*entry["shape"], *entry["element"]), array.dtype.numpy)
        _ = array._contents.storage.span  # if the device has no room for it, let that show now
        if split := ranks.split_of(array):
            self._split.setdefault(split, (entry.get("layout"), []))[1].append((array, data))
        else:
            self.changes.append(partial(array.from_numpy, data))

    def _plan_generator(self, generator: Any, state: Any) -> None:
        kinds.set_random_state(copy.deepcopy(generator), state)  # a trial
        self.changes.append(partial(kinds.set_random_state, generator, state))

    def _plan_random_state(self, saved: list[dict[str, Any]]) -> None:
        """A rank that the file lacks follows rank 0 if it has so far, and otherwise keeps its own stream."""
        for name, generator in global_generators().items():
            present = ranks.from_all("`ti.load`", kinds.random_state(generator))
            if ranks.rank < len(saved) or present[ranks.rank] == present[0]:
                self._plan_generator(generator, saved[ranks.rank if ranks.rank < len(saved) else 0][name])

    def _value(self, value: Any, live: Any, name: str) -> Any:
        match kind := _kind(value):
            case None:
                is_resource = value is None and kinds.kind_of(live) == "unsaved"
                return live if is_resource else value  # such as a window, which the saved run did without
            case "unsaved" if live is not _ABSENT:
                return live
            case "entry" if value["number"] in self._targets:
                return self._targets[value["number"]]
            case "unsaved" | "entry":
                raise CheckpointError(f"`{name}` is missing here, and cannot be made from the file")
            case "scalar":
                return np.frombuffer(bytes.fromhex(value["bytes"]), value["dtype"])[0]
            case "enum":
                return _required_class(value, live, name)(self._value(value["value"], _ABSENT, name))
            case "tuple" | "frozenset":
                items = [self._value(item, _item(live, k), f"{name}[{k}]") for k, item in enumerate(value["items"])]
                if "class" in value:
                    return _required_class(value, live, name)._make(items)
                return tuple(items) if kind == "tuple" else frozenset(items)
        return kinds.TEXTS[kind][2](value["text"])


def _refill(target: Any, contents: dict[Any, Any]) -> None:
    for key, value in contents.items():
        if isinstance(key, kinds.Attribute):
            kinds.set_attribute(target, key.name, value)
    contents = {key: value for key, value in contents.items() if not isinstance(key, kinds.Attribute)}
    if isinstance(target, Struct):
        target._entries.update(contents)
    elif kinds.has_own_form(type(target)):
        target._from_checkpoint(**contents)
    elif isinstance(target, dict):
        target.clear()
        for key, value in contents.items():
            target[key] = value
    elif isinstance(target, list | deque | set):
        target.clear()
        (target.update if isinstance(target, set) else target.extend)(contents.values())
    elif not isinstance(target, StructField):
        for key, value in contents.items():
            kinds.set_attribute(target, key, value)


def _kind(value: Any) -> Any:
    return value["kind"] if isinstance(value, dict) else None


def _item(live: Any, k: int) -> Any:
    return live[k] if isinstance(live, list | tuple) and k < len(live) else _ABSENT


def _numbers(value: Any) -> Iterator[int]:
    return (node["number"] for node in kinds.nodes(value) if node["kind"] == "entry")


def _is_named(kind: type, node: Entry) -> bool:
    """Its module does not count: a class may move, or run as `__main__`."""
    return bool(kind.__name__ == node["class"].rpartition(".")[2])


def _class(node: Entry) -> Any:
    """The class of that name, if the program has already imported it."""
    found = sys.modules.get(node["module"])
    for name in node["class"].split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found if isinstance(found, type) else None


def _required_class(node: Entry, live: Any, name: str) -> Any:
    kind = type(live) if _is_named(type(live), node) else _class(node)
    if kind is None or not issubclass(kind, enum.Enum if node["kind"] == "enum" else tuple):
        raise CheckpointError(f"`{name}` is a {node['class']} in the file, and there is no such class here")
    return kind


def _saved_as(entry: Entry) -> str:
    if entry["kind"] == "struct":
        return f"a struct of {', '.join(entry['attributes'])}"
    if "class" in entry:
        return f"a {entry['class']}"
    element = "x".join(map(str, entry.get("element", ())))
    offset = f" and offset {tuple(entry['offset'])}" if any(entry.get("offset", ())) else ""
    form = f" ({entry['form']})" if entry.get("form") else ""
    what = {"array": "an array", "numpy": "a NumPy array", "matrix": "a vector or matrix"}[entry["kind"]]
    return f"{what} of {element and element + ' '}{entry['dtype']} with shape {tuple(entry['shape'])}{offset}{form}"


def _require_shape(entry: Entry, data: NDArray[Any], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if data.shape != shape or not np.can_cast(data.dtype, dtype, "equiv"):
        raise CheckpointError(f"`{entry['member']}` is {data.dtype} of shape {data.shape}, unlike its entry")
