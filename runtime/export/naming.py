"""What the program calls its arrays."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from traceback import walk_stack
from types import FrameType, ModuleType
from typing import Any

from glisk.runtime.arrays.fields import StructField
from glisk.runtime.arrays.numeric import NumericArray
from glisk.runtime.export.script.authorship import is_users
from glisk.runtime.stream import Memory
from glisk.transpiler.errors import KernelRuntimeError

_MOST_OBJECTS, _MOST_ITEMS = 5000, 64


def arrays_in_sight(innermost: FrameType) -> dict[Memory, list[str]]:
    """The shortest way to each array from the variables of the calls under way. The outermost call's come first."""
    found: dict[Memory, list[str]] = {}
    seen: set[int] = set()
    frames = [each for each, _ in walk_stack(innermost) if is_users(each.f_code, each.f_globals.get("__name__", ""))]
    for variables in (each for frame in reversed(frames) for each in (frame.f_globals, frame.f_locals)):
        pending = deque(([name], value) for name, value in list(variables.items()) if not name.startswith("__"))
        while pending and len(seen) < _MOST_OBJECTS:
            path, value = pending.popleft()
            if id(value) in seen or isinstance(value, int | float | str):
                continue
            seen.add(id(value))
            if not isinstance(value, NumericArray):
                pending.extend(_parts(path, value))
                continue
            try:
                found.setdefault(value._contents.storage, path)
            except KernelRuntimeError:  # it has not been placed yet
                continue
    return found


def _parts(path: list[str], value: Any) -> Iterable[tuple[list[str], Any]]:
    if isinstance(value, StructField | list | tuple):
        items = value._members.items() if isinstance(value, StructField) else enumerate(value[:_MOST_ITEMS])
        return (([*path[:-1], f"{path[-1]}_{key}"], part) for key, part in items)
    if isinstance(value, ModuleType | type) or type(value).__module__.startswith("glisk.runtime"):
        return ()
    members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return (([*path, key], part) for key, part in list(members.items()) if isinstance(key, str))


def short_names(paths: dict[Memory, list[str]]) -> dict[Memory, str]:
    """An array is named after its attribute. Where those clash, what holds it is named too."""
    names: dict[Memory, str] = {}
    for storage, path in paths.items():
        for length in range(1, len(path) + 1):
            names[storage] = "_".join(each.strip("_") for each in path[-length:])
            if not any(other[-length:] == path[-length:] for key, other in paths.items() if key is not storage):
                break
    return names
