"""One try at a reload: what it has changed so far, so that it can be undone, and what it has to tell."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from glisk.runtime import stream
from glisk.runtime.frames import Handover
from glisk.runtime.reload import changes
from glisk.runtime.reload.outline import Outline
from glisk.transpiler.errors import GliskError

ABSENT: Any = object()
MemoryTest = Callable[[stream.Memory], bool]


class Restart(Handover):
    """Unwinds the program, past any `except Exception` of its own, so that `glisk run --watch` can start it again."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        # By their old names, the new ones of what has been renamed since the run began.
        self.renames: dict[str, str] = {}


@dataclass(eq=False)
class Source:
    """A module, the version of its file that was last applied, and the one to apply now."""

    module: ModuleType
    old: Outline
    new: Outline

    @property
    def is_saved(self) -> bool:
        return self.new is not self.old

    def line(self, node: ast.stmt) -> str:
        return f"{os.path.basename(self.new.path)}:{node.lineno}"

    def error(self, message: str, node: ast.AST | None) -> GliskError:
        if node is None:
            return GliskError(f"{self.new.path}: {message}")
        return GliskError(message, self.new.position(node))

    def restart(self, reason: str, node: ast.stmt | None = None) -> Restart:
        return Restart(f"{self.line(node) if node else os.path.basename(self.new.path)}: {reason}")


class Attempt:
    def __init__(self, sources: list[Source]) -> None:
        self.sources = {id(vars(source.module)): source for source in sources}
        self.versions = [(source.old.tree, source.new.tree) for source in sources]
        # By their old names, the new ones of whatever the save renames.
        self.renames = changes.renames(self.versions)
        # The variables whose values have changed, by the `id` of the namespace, cell or object that holds each.
        self.changed: dict[int, set[str]] = {}
        # By `id`, the objects that have changed in themselves: edited functions, and arrays of another size or type.
        self.altered: dict[int, object] = {}
        # Whether an array has other elements or axes than it had.
        self.has_retyped = False
        # The names of the host functions and loops that have new code.
        self.replaced: list[str] = []
        # The variables that have new values, as the program spells them, and whatever else there is to say.
        self.assigned: list[str] = []
        self.defined: list[str] = []
        self.resized: dict[str, list[str]] = {}
        self.notes: list[str] = []
        # What cannot be undone, and so waits until the reload has succeeded: the program's statements, and our own.
        self.effects: list[Callable[[], None]] = []
        self.on_success: list[Callable[[], None]] = []
        # For the effects: whether the program has changed an array since its set-up, if that is known.
        self.has_changed: MemoryTest | None = None
        self._marked: list[object] = []  # so that no `id` is used twice
        self._undo: list[Callable[[], object]] = []

    def set(self, holder: Any, name: str, value: Any) -> None:
        before = getattr(holder, name)
        setattr(holder, name, value)
        self.on_failure(lambda: setattr(holder, name, before))

    def mark(self, holder: object, name: str) -> None:
        self.changed.setdefault(id(holder), set()).add(name)
        self._marked.append(holder)

    def on_failure(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def roll_back(self) -> None:
        while self._undo:
            self._undo.pop()()

    def close(self) -> None:
        """Let go of the old values now, rather than at the next collection of cycles."""
        for held in (self._undo, self._marked, self.effects, self.on_success, self.altered):
            held.clear()
        self.has_changed = None
