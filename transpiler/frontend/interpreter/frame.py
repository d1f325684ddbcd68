"""One call being interpreted: its variables, and the Python names that it can see."""

from __future__ import annotations

import ast
import builtins
import contextlib
import copy
import difflib
import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from glisk.transpiler.errors import (
    CompilationError,
    GliskError,
    KernelIndexError,
    KernelNameError,
    KernelSyntaxError,
    KernelTypeError,
)
from glisk.transpiler.frontend.function import NOT_CAPTURED, Definition, Kind
from glisk.transpiler.frontend.state.context import Tracer, active_tracer
from glisk.transpiler.frontend.state.exits import Exit
from glisk.transpiler.frontend.values import stand_ins

T = TypeVar("T")


class Flow(enum.Enum):
    """How a statement ends."""

    ONWARD = enum.auto()
    # Every path has returned, or jumped in a run-time loop.
    LEFT = enum.auto()
    STATIC_BREAK = enum.auto()
    STATIC_CONTINUE = enum.auto()


@dataclass
class Loop:
    """A loop of the source, as `break` and `continue` find it. Unless it has run-time ways out, it is unrolled."""

    branch_depth: int
    on_break: Callable[[], None] | None = None
    on_continue: Callable[[], None] | None = None


class Frame:
    def __init__(self, tracer: Tracer, definition: Definition) -> None:
        self.tracer = tracer
        self.definition = definition
        self.node: ast.AST = definition.node  # What is being interpreted just now.
        self.scopes: list[dict[str, object]] = [{}]
        self.loops: list[Loop] = []
        self.branch_depth = 0
        self.in_static = False
        self.read_only: frozenset[str] = frozenset()
        self.exit = Exit(tracer)
        # What to do with the value of a `return` or a `yield`.
        self.on_return: Callable[[object], None] = lambda value: None
        self.on_yield: Callable[[object], None] | None = None
        self._out_of_scope: set[str] = set()
        # The library's work is put down to the user's call.
        self.is_hidden = definition.is_library and definition.kind is not Kind.KERNEL

    def move_to(self, node: ast.AST) -> None:
        self.node = node
        if not self.is_hidden:
            self.tracer.builder.position = self.definition.position(node)

    def rehearse(self, action: Callable[[Frame], T]) -> T | None:
        """What `action` gives on a stand-in for this frame, whose code is thrown away; None if it fails."""
        if self.tracer.is_rehearsal:
            return None
        stand_in = copy.copy(self)
        stand_in.scopes, stand_in.tracer = [*self.scopes, {}], self.tracer.for_rehearsal()
        token = active_tracer.set(stand_in.tracer)
        try:
            return action(stand_in)
        except Exception:  # Code that will not run need not make sense.
            return None
        finally:
            active_tracer.reset(token)

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Make any exception a compilation error that points at the node being interpreted."""
        try:
            yield
        except GliskError as error:
            self._add_position(error)
            raise
        except Exception as cause:
            raise self._add_position(_translated(cause)) from _users_part(cause)

    def _add_position(self, error: GliskError) -> GliskError:
        position = self.definition.position(self.node)
        if self.is_hidden or position == error.position:
            return error
        if error.position is None:
            error.position = position
        else:
            error.calls.append(position)
        return error

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        self.scopes.append({})
        yield
        self._out_of_scope.update(self.scopes.pop())

    def scope_of(self, name: str) -> dict[str, object] | None:
        for scope in self.scopes[::-1]:
            if name in scope:
                return scope
        return None

    def define(self, name: str, value: object) -> None:
        self.scopes[-1][name] = value

    def define_loop_variable(self, name: str, value: object) -> None:
        if name != "_" and self.scope_of(name) is not None:
            raise KernelSyntaxError(f"`{name}` is already a variable, so it cannot be a loop variable\nRename one.")
        self.define(name, value)

    def look_up(self, name: str) -> object:
        if (scope := self.scope_of(name)) is not None:
            return scope[name]
        name = self.mangled(name)
        namespace = self.definition.function.__globals__
        if (cell := self.definition.cells.get(name)) is not None:
            with contextlib.suppress(ValueError):  # An empty cell.
                return self._outer(cell, name, cell.cell_contents)
        elif name in self.definition.annotation_values:
            if (value := self.definition.annotation_values[name]) is NOT_CAPTURED:
                raise KernelNameError(
                    f"Python did not keep `{name}`, since only an annotation mentions it\n"
                    f"Convert the value instead: `ti.cast(value, {name})`."
                )
            return value
        elif name in namespace and not stand_ins.is_lent(name, namespace[name]):
            return self._outer(namespace, name, namespace[name])
        elif hasattr(builtins, name):
            return getattr(builtins, name)
        raise KernelNameError(f"name `{name}` is not defined{self._advice(name)}")

    def _outer(self, holder: object, name: str, value: object) -> object:
        self.tracer.dependencies.note(holder, name, value)
        return self.tracer.reads.variable(self.definition.function, name, value)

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


def _translated(cause: Exception) -> GliskError:
    for python_class, ours in (
        (TypeError, KernelTypeError),
        (NameError, KernelNameError),
        (IndexError, KernelIndexError),
    ):
        if isinstance(cause, python_class):
            return ours(str(cause))
    return CompilationError(str(cause) if isinstance(cause, AttributeError) else f"{type(cause).__name__}: {cause}")


def _users_part(cause: Exception) -> Exception | None:
    """The exception with its traceback starting in the user's Python helper, if it passed through one."""
    traceback = cause.__traceback__
    while traceback is not None:
        module = traceback.tb_frame.f_globals.get("__name__", "")
        if not module.startswith(("glisk.", "contextlib", "numpy")):
            return cause.with_traceback(traceback)
        traceback = traceback.tb_next
    return None
