"""Gives each array that a kernel reaches one `ir.Array`, named as the program names it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from itertools import count
from typing import Any, ClassVar, TypeVar

from glisk.runtime import stream
from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.storage import Storage
from glisk.transpiler import ir
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.values.arrays import ArrayView, Indexable

# How many objects to look through for an array's name.
_SEARCH_LIMIT = 2000
# The slot of an array that a `Lowering` will replace.
VIRTUAL = -1


class Lowering:
    """What one trace has done with fields that have no memory of their own: sparse ones, or quantised."""

    # The lower runs first.
    order: ClassVar[int]

    def __init__(self, captures: Captures) -> None:
        self.captures = captures

    def lower(self, kernel: ir.Kernel) -> ir.Kernel:
        """The kernel, in terms of real arrays."""
        raise NotImplementedError

    def for_gradient(self, kernel: ir.Kernel) -> ir.Kernel:
        """The lowered kernel's gradient, with anything else that it needs."""
        return kernel

    def follow(self, new: Callable[[ir.Value], ir.Value]) -> None:
        """An earlier lowering has replaced the kernel's values."""

    def visited(self) -> set[tuple[ir.Value, ...]]:
        """Indices that differ in every iteration of the loop that they belong to."""
        return set()


L = TypeVar("L", bound=Lowering)


class Captures:
    """The fields and ndarrays that one trace has met. Their shapes are compiled in, and each has a slot."""

    def __init__(self, templates: dict[str, Any]) -> None:
        self._templates = templates
        self._slots = count()
        self.arrays: dict[Storage, ir.Array] = {}
        self.ndarrays: dict[Storage, Contents] = {}
        # What each of their slots is to be bound to.
        self.storages: dict[int, Storage] = {}
        self.lowerings: dict[type[Lowering], Any] = {}
        # The first thing that the kernel does which has no gradient, and where.
        self.no_gradient: tuple[str, ir.Position | None] | None = None
        self.supervisor: stream.Supervisor | None = None

    def lowering(self, kind: type[L]) -> L:
        found: L = self.lowerings.get(kind) or self.lowerings.setdefault(kind, kind(self))
        return found

    def refuse_gradient(self, deed: str, position: ir.Position | None) -> None:
        self.no_gradient = self.no_gradient or (deed, position)

    def texture_view(self, array: ir.Array) -> Any:
        from glisk.transpiler.frontend.values.textures import TextureView

        self.refuse_gradient(f"uses a texture, `{array.name}`", None)
        return TextureView(array)

    def lowered(self, kernel: ir.Kernel) -> ir.Kernel:
        for kind in sorted(self.lowerings, key=lambda each: each.order):
            kernel = self.lowerings[kind].lower(kernel)
        return kernel

    def next_slot(self) -> int:
        """The arguments take the first."""
        return next(self._slots)

    def declare(self, contents: Contents, name: str, slot: int | None = None) -> ir.Array:
        """Give `slot` for an array that is an argument too."""
        storage = contents.storage
        if storage not in self.arrays:
            storage.check_alive()
            slot = self.next_slot() if slot is None else slot
            extents = tuple(map(ir.integer, contents.shape))
            self.arrays[storage] = ir.Array(
                contents.type, name, extents, slot, grows=contents.grows, texture=contents.texture
            )
            self.storages[slot] = storage
        return self.arrays[storage]

    def view(self, owner: Indexable, contents: Contents, fallback: str) -> ArrayView:
        name = "" if contents.storage in self.arrays else self.name_of(owner) or fallback
        return ArrayView(self.declare(contents, name), contents.component)

    def name_of(self, array: Indexable) -> str | None:
        """The nearest variable or attribute that holds it, starting from what the kernel has read."""
        read = [(name, value) for _, name, value in current().dependencies.names.values()]
        pending = deque([*self._templates.items(), *reversed(read)])
        for _ in range(_SEARCH_LIMIT):
            if not pending:
                break
            name, value = pending.popleft()
            if value is array:
                return name
            pending.extend(_parts(name, value))
        return None


def _parts(name: str, value: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(value, list | tuple):
        return _prefixed(name, enumerate(value[:64]))
    if isinstance(value, Indexable):
        return _prefixed(name, getattr(value, "_members", {}).items())
    if isinstance(value, dict):
        return ((key, part) for key, part in value.items() if isinstance(key, str) and key.isidentifier())
    return () if callable(value) or type(value).__module__ == "builtins" else getattr(value, "__dict__", {}).items()


def _prefixed(name: str, parts: Iterable[tuple[object, Any]]) -> Iterator[tuple[str, Any]]:
    return ((f"{name}_{key}", part) for key, part in parts)


captures: ContextVar[Captures] = ContextVar("captures")
