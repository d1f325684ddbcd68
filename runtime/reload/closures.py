"""Finding the variables of a factory function that has returned, for a kernel that now uses more of them."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CellType, FrameType
from typing import Any

from glisk.runtime.reload.attempt import Source
from glisk.runtime.reload.syntax import is_device_code
from glisk.transpiler.frontend.function import Function

# Runs a `def` with these variables around it.
Define = Callable[[ast.FunctionDef, Mapping[str, CellType]], Any]


class Closure(Mapping[str, CellType]):
    """The variables of the factory call that made a function, as far as they can still be found."""

    def __init__(self, source: Source, function: Function, others: list[Function], define: Define) -> None:
        self._source, self._function, self._others, self._define = source, function, others, define
        self._factory = function.definition.code.co_qualname.rpartition(".<locals>.")[0]
        # Kept on the function, so that an edit can stop using a variable, and a later one use it again.
        self._cells: dict[str, CellType] = _known_cells(function)

    def __getitem__(self, name: str) -> CellType:
        if name not in self._cells:
            cell = self._from_sibling(name) or self._from_running_factory(name) or self._from_definition(name)
            if cell is None:
                raise KeyError(name)
            self._cells[name] = cell
        return self._cells[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    def _from_sibling(self, name: str) -> CellType | None:
        siblings = [f for f in self._others if f.definition.code.co_qualname.startswith(f"{self._factory}.<locals>.")]
        called_once = len({sibling.definition.code.co_qualname for sibling in siblings}) == len(siblings)
        for sibling in siblings:
            cells = _known_cells(sibling)
            if name in cells and (called_once or _made_together(self._function, sibling)):
                return cells[name]
        return None

    def _from_running_factory(self, name: str) -> CellType | None:
        frame: FrameType | None = sys._getframe()
        while frame is not None:
            if frame.f_code.co_qualname == self._factory and frame.f_globals is vars(self._source.module):
                return CellType(frame.f_locals[name]) if name in frame.f_locals else None
            frame = frame.f_back
        return None

    def _from_definition(self, name: str) -> CellType | None:
        for _, node in self._source.new.functions.get(f"{self._factory}.<locals>.{name}", ())[-1:]:
            if is_device_code(node):
                cell = self._cells[name] = CellType()  # first, in case it mentions itself
                try:
                    cell.cell_contents = self._define(node, self)
                finally:
                    del self._cells[name]
                return cell
        return None


def _made_together(first: Function, second: Function) -> bool:
    """Whether one call of a factory made both: they share a variable, or one of them calls the other."""
    ours, theirs = _known_cells(first), _known_cells(second)
    named = ((ours.get(second.__name__), second), (theirs.get(first.__name__), first))
    return any(theirs.get(name) is cell for name, cell in ours.items()) or any(
        cell is not None and cell.cell_contents is function for cell, function in named
    )


def _known_cells(function: Function) -> dict[str, CellType]:
    cells: dict[str, CellType] = vars(function).setdefault("_known_cells", {})
    cells.update(function.definition.cells)
    return cells
