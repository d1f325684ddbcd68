"""What `x[i]` gives Python for a vector, a matrix or a struct: as in NumPy, a view that follows the array."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

from glisk.runtime.arrays.shapes import host_indices
from glisk.transpiler.frontend.values.arrays import Indexable
from glisk.transpiler.frontend.values.structs import Struct, moved

Indices = tuple[int, ...]


class Holdable(Indexable):
    """An array whose elements Python can hold on to."""

    # Those that it does hold, once there are any.
    _elements: WeakValueDictionary[Indices, Element] | None = None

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
        if self._elements is None:
            self._elements = WeakValueDictionary()
        indices = host_indices(key)
        element = self._elements.get(indices)
        if element is None or not self._is_alive:
            element = self._elements[indices] = Element(self, indices)
        return element

    def _write(self, key: Any, value: Any) -> None:
        value = moved(value)
        element = self._elements.pop(host_indices(key), None) if self._elements else None
        before = None if element is None else element.read()
        self._store(key, value)
        if element is not None:
            element.replaced = before, _spelled(element.read())


class Element:
    def __init__(self, array: Holdable, indices: Indices) -> None:
        self._array, self._indices = array, indices
        # What was last read, which is all there is once the array has gone.
        self.known = array._value_at(indices)
        # What it held before Python assigned to all of it, and after.
        self.replaced: tuple[Any, str] | None = None

    def read(self) -> Any:
        if self._array._is_alive:
            self.known = self._array._value_at(self._indices)
        return self.known

    def read_part(self, part: Any) -> Any:
        if self._array._is_alive:
            return self._array._read_part(self._indices, part)
        return self.known._entries[part] if isinstance(self.known, Struct) else self.known.to_list()[part]

    def write_part(self, part: Any, value: Any) -> None:
        self._array._write_part(self._indices, part, value)

    def moved(self) -> Any:
        """What to store elsewhere. In `x[0], x[1] = x[1], x[0]`, that is what the first assignment replaced."""
        now = self.read()
        return self.replaced[0] if self.replaced is not None and self.replaced[1] == _spelled(now) else now


def _spelled(value: Any) -> str:
    return repr(Struct.to_dict(value) if isinstance(value, Struct) else value.to_list())
