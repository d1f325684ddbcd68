"""One call being interpreted: its variables, and the Python names that it can see."""

from __future__ import annotations

import ast
import builtins
import contextlib
import difflib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelNameError, KernelSyntaxError
from glisk.transpiler.frontend.context import Tracer
from glisk.transpiler.frontend.function import Definition

if TYPE_CHECKING:
    from glisk.transpiler.frontend.exits import Exit, Loop


class Frame:
    exit: Exit

    def __init__(self, tracer: Tracer, definition: Definition, caller: ir.Position | None) -> None:
        self.tracer = tracer
        self.definition = definition
        self.caller = caller
        self.node: ast.AST = definition.node  # What is being interpreted just now.
        self.scopes: list[dict[str, Any]] = [{}]
        self.loops: list[Loop] = []
        self.in_static = False
        self.read_only: frozenset[str] = frozenset()
        self.on_yield: Callable[[Any], None] | None = None
        self._positions: dict[ast.AST, ir.Position] = {}
        self._out_of_scope: set[str] = set()

    def position(self) -> ir.Position:
        if self.definition.is_library and self.caller is not None:
            return self.caller
        if self.node not in self._positions:
            self._positions[self.node] = self.definition.position(self.node)
        return self._positions[self.node]

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        self.scopes.append({})
        yield
        self._out_of_scope.update(self.scopes.pop())

    def scope_of(self, name: str) -> dict[str, Any] | None:
        for scope in reversed(self.scopes):
            if name in scope:
                return scope
        return None

    def define(self, name: str, value: Any) -> None:
        self.scopes[-1][name] = value

    def define_loop_variable(self, name: str, value: Any) -> None:
        if name != "_" and self.scope_of(name) is not None:
            raise KernelSyntaxError(f"`{name}` is already a variable, so it cannot be a loop variable\nRename one.")
        self.define(name, value)

    def look_up(self, name: str) -> Any:
        if (scope := self.scope_of(name)) is not None:
            return scope[name]
        name = self.mangled(name)
        namespace = self.definition.function.__globals__
        if (cell := self.definition.cells.get(name)) is not None:
            with contextlib.suppress(ValueError):  # An empty cell.
                return self.tracer.dependencies.note(cell, name, cell.cell_contents)
        elif name in namespace:
            return self.tracer.dependencies.note(namespace, name, namespace[name])
        elif hasattr(builtins, name):
            return getattr(builtins, name)
        raise KernelNameError(f"name `{name}` is not defined{self._advice(name)}")

    def mangled(self, name: str) -> str:
        """`__name` as Python spells it inside a class."""
        if name.startswith("__") and not name.endswith("__") and self.definition.is_method:
            return f"_{self.definition.code.co_qualname.split('.')[-2].lstrip('_')}{name}"
        return name

    def _advice(self, name: str) -> str:
        if name in self._out_of_scope:
            return f"\nA variable ends with the block that first assigns it: give `{name}` a value before that block."
        visible = [*(key for scope in self.scopes for key in scope), *self.definition.cells]
        close = difflib.get_close_matches(name, visible + list(self.definition.function.__globals__), n=1)
        return f"\nDid you mean `{close[0]}`?" if close else ""
