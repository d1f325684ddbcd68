"""One try at a reload: what it has changed so far, so that it can be undone, and what stands in its way."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from glisk.runtime.reload.outline import Key, Outline, Statement
from glisk.transpiler.errors import GliskError
from glisk.transpiler.frontend.values.structs import StructType

ABSENT: Any = object()


@dataclass(eq=False)
class Source:
    """A module, the version of its file that was last applied, and the one to apply now."""

    module: ModuleType
    old: Outline
    new: Outline
    # The statements in effect: those of `old`, but for edits that could not be applied.
    running: dict[Key, Statement]
    # Keys at which `running` is to stay as it is.
    held_back: set[Key] = field(default_factory=set)

    def edited(self) -> dict[Key, Statement]:
        """The statements that are new or different."""
        return {
            key: statement
            for key, statement in self.new.statements.items()
            if key not in self.held_back
            and (key not in self.running or self.running[key].fingerprint != statement.fingerprint)
        }

    def removed(self) -> dict[Key, Statement]:
        return {key: statement for key, statement in self.running.items() if key not in self.new.statements}

    def holder(self, scope: tuple[str, ...]) -> Any:
        """The module or class whose statements have this scope; None if it has not been defined."""
        holder: Any = self.module
        for name in scope:
            holder = vars(holder).get(name)
            holder = holder.instance_class if isinstance(holder, StructType) else holder
            if not isinstance(holder, type):
                return None
        return holder

    def error(self, message: str, node: ast.AST | None) -> GliskError:
        if node is None:
            return GliskError(f"{self.new.path}: {message}")
        return GliskError(message, self.new.position(node))


class Attempt:
    def __init__(self) -> None:
        # The edits that only a restart can apply, each under what identifies it from one save to the next.
        self.obstacles: dict[Hashable, GliskError] = {}
        # The variables, of modules and classes, whose values have changed.
        self.changed: list[tuple[Any, str]] = []
        # The variables that were made from those, but are state and so are left as they are.
        self.outdated: list[str] = []
        self._undo: list[tuple[Any, str, Any]] = []

    def set(self, holder: Any, name: str, value: Any) -> None:
        self.note(holder, name, getattr(holder, name))
        setattr(holder, name, value)

    def note(self, holder: Any, name: str, before: Any) -> None:
        self._undo.append((holder, name, before))

    def roll_back(self) -> None:
        self.changed.clear()
        self.outdated.clear()
        while self._undo:
            holder, name, before = self._undo.pop()
            if before is ABSENT:
                delattr(holder, name)
            else:
                setattr(holder, name, before)
