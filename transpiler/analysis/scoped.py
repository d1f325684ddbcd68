"""A dictionary for walks over nested blocks."""

from __future__ import annotations

from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Scoped(Generic[K, V]):
    """What is set after `open` is undone by the matching `close`."""

    def __init__(self) -> None:
        self._entries: dict[K, V | None] = {}
        self.get = self._entries.get
        self._journals: list[list[tuple[K, V | None]]] = [[]]

    def __setitem__(self, key: K, value: V | None) -> None:
        self._journals[-1].append((key, self.get(key)))
        self._entries[key] = value

    def open(self) -> None:
        self._journals.append([])

    def close(self) -> bool:
        """Says whether there was anything to undo."""
        journal = self._journals.pop()
        self._entries.update(reversed(journal))
        return bool(journal)
