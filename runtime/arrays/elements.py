"""What `x[i]` gives Python for a vector, a matrix or a struct: as in NumPy, a view that follows the array."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property, partial
from typing import Any
from weakref import ref

from glisk.runtime.arrays.shapes import host_indices
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.frontend.values.arrays import Indexable
from glisk.transpiler.frontend.values.structs import Struct, moved

Indices = tuple[int, ...]


class Holdable(Indexable):
    """An array whose elements Python can hold on to."""

    @cached_property
    def _elements(self) -> dict[Indices, ref[Element]]:
        """Those that it does hold. A `WeakValueDictionary` would take as long as all the rest of a read."""
        return {}

    @property
    def _is_alive(self) -> bool:
        raise NotImplementedError

    def _value_at(self, key: Any) -> Any:
        """A copy of an element."""
        raise NotImplementedError

    def _store(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def _read_part(self, indices: Indices, part: Any) -> Any:
        """A vector's component, or a struct's member."""
        raise NotImplementedError

    def _write_part(self, indices: Indices, part: Any, value: Any) -> None:
        """Set a component or a member, and leave the others alone."""
        raise NotImplementedError

    def _element_for(self, key: Any) -> Element:
        indices, held = host_indices(key), self._elements
        element = known() if (known := held.get(indices)) else None
        if element is None or not self._is_alive:
            element = self._new_element(indices)
            held[indices] = ref(element, partial(held.pop, indices))
        return element

    def _new_element(self, indices: Indices) -> Element:
        element = Element(self, indices, self._value_at(indices))
        element.known = element.form
        return element

    def _write(self, key: Any, value: Any) -> None:
        value = moved(value)
        known = self._elements.pop(host_indices(key), None) if self._elements else None
        if known is None or (element := known()) is None:
            return self._store(key, value)
        before = element.read()
        self._store(key, value)
        element.replaced = before, element.read()


class Element:
    # What was last read, which is all there is once the array has gone.
    known: Any = None
    # What it held before Python assigned to all of it, and after.
    replaced: tuple[Any, Any] | None = None

    def __init__(self, array: Holdable, indices: Indices, form: Any) -> None:
        self._array, self._indices, self.form = array, indices, form

    def read(self) -> Any:
        if self.known is None or self._array._is_alive:
            self.known = self._array._value_at(self._indices)
        return self.known

    def read_part(self, part: Any) -> Any:
        if self._array._is_alive:
            return self._array._read_part(self._indices, part)
        return self.known._entries[part] if isinstance(self.known, Struct) else self.read().entries.item(part)

    def write_part(self, part: Any, value: Any) -> None:
        self._array._write_part(self._indices, part, value)

    def moved(self) -> Any:
        """What to store elsewhere. In `x[0], x[1] = x[1], x[0]`, that is what the first assignment replaced."""
        now = self.read()
        return self.replaced[0] if self.replaced is not None and _spelled(self.replaced[1]) == _spelled(now) else now


def read_one_last_time(elements: dict[Indices, ref[Element]]) -> None:
    """Their array is about to be discarded, which a failure of the device must not prevent."""
    with suppress(DeviceError):
        for known in list(elements.values()):
            if element := known():
                element.read()


def _spelled(value: Any) -> str:
    return repr(Struct.to_dict(value) if isinstance(value, Struct) else value.to_list())
