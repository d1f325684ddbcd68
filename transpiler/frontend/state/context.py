"""The state of the trace in progress, which every part of the front end reaches through one context variable."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelSyntaxError
from glisk.transpiler.frontend.state.limits import MAX_NESTING, MAX_STATEMENTS
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.types import Numeric
from glisk.transpiler.options import Options

T = TypeVar("T")


class Callee(Protocol):
    """A kernel or function, as far as this layer knows it."""

    @property
    def definition(self) -> Any:
        """Its code as it is today."""


@dataclass
class Dependencies:
    """What a specialisation took from Python, for hot reload to compare."""

    # Each that was called, with the definition it had.
    functions: dict[Callee, object] = field(default_factory=dict)
    # (holder, name, value) by (id(holder), name). A holder is a namespace, a closure cell, a module or a class.
    names: dict[tuple[int, str], tuple[object, str, object]] = field(default_factory=dict)

    def note(self, holder: object, name: str, value: T) -> T:
        self.names[id(holder), name] = holder, name, value
        return value


@dataclass(eq=False)
class Region:
    """The body of a run-time branch or loop. What is computed in it cannot be used once it has ended."""

    depth: int
    block: ir.Block = ()
    ended: bool = False


@dataclass(eq=False)
class Escape:
    """A way out of a stretch of code that lies in `loop_depth` loops. Once it can be taken, `flag` says if it was."""

    loop_depth: int
    flag: ir.Place | None = None


@dataclass(eq=False)
class RuntimeLoop:
    parallel: bool
    # The exits that break out through this loop.
    escapes: list[Escape] = field(default_factory=list)
    has_break: bool = False


@dataclass
class LoopConfig:
    """What `loop_config` said about the next loop."""

    serial: bool = False
    group_size: int | None = None


class Tracer:
    def __init__(self, options: Options, call: Callable[..., object]) -> None:
        self.options = options
        self.builder = Builder(options.fast_math)
        # call(function, arguments, keywords) interprets a ti.func.
        self.call = call
        self.dependencies = Dependencies()
        self.region = Region(0)
        self.callers: list[Callee] = []
        self.loops: list[RuntimeLoop] = []
        self.loop_config = LoopConfig()
        # Exits that control may have taken by now, so that whatever comes next must be guarded.
        self.pending: list[Escape] = []
        # How many branches and loops of the source are open. A loop is parallel only if none is.
        self.serial_depth = 0
        # Every cell, numbered in the order they were made.
        self.cells: dict[ir.Root, int] = {}
        # In a parallel loop, the number of its first cell: its threads share the earlier ones.
        self.first_private_cell = 0
        # How many times the static loops now open copy their bodies.
        self.copies = 1
        self.statement_count = 0
        self.call_count = 0
        self.is_rehearsal = False
        # Whether a plain Python function, rather than the interpreter, is handling the values.
        self.in_python = False
        # The shader's functions, by definition and signature. They are the interpreter's own.
        self.outlined: dict[Hashable, Any] = {}
        # Python objects made by this kernel, by id, with the region each was made in.
        self.objects: dict[int, tuple[object, Region]] = {}
        # Lists and dictionaries that it has added to or taken from, likewise.
        self._changed: dict[int, tuple[object, Region]] = {}
        # Arrays whose indices are clamped to their bounds.
        self.clamped: set[ir.Root] = set()

    def for_rehearsal(self) -> Tracer:
        """A tracer whose work leaves this one as it is."""
        other = Tracer(self.options, self.call)
        other.dependencies, other.callers, other.is_rehearsal = self.dependencies, list(self.callers), True
        return other

    @property
    def at_top_level(self) -> bool:
        return self.serial_depth == 0

    @contextlib.contextmanager
    def nested(self, resumed: Region | None = None) -> Iterator[Region]:
        """Collect a block, or add to an earlier one, for the caller to attach to a branch or a loop."""
        outer = self.region
        if outer.depth == MAX_NESTING:
            raise KernelSyntaxError(f"branches and loops are nested more than {MAX_NESTING} deep, which is the limit")
        self.region = region = resumed or Region(outer.depth + 1)
        region.ended = False
        self.builder.open()
        self.builder.splice(region.block)
        with self.serial():
            yield region
        region.block, region.ended = self.builder.close(), True
        self.region = outer

    @contextlib.contextmanager
    def serial(self, depth: int = 1) -> Iterator[None]:
        self.serial_depth += depth
        yield
        self.serial_depth -= depth

    def transparent(self) -> contextlib.AbstractContextManager[None]:
        """The innermost region is no branch of the source: it holds what follows an early return."""
        return self.serial(-1)

    @contextlib.contextmanager
    def running_python(self, running: bool) -> Iterator[None]:
        before, self.in_python = self.in_python, running
        yield
        self.in_python = before

    def count_statements(self, done: int, expected: int = 0) -> None:
        self.statement_count += done
        if self.statement_count + expected > MAX_STATEMENTS:
            raise KernelSyntaxError(
                f"unrolled and inlined, the kernel has more than {MAX_STATEMENTS:,} statements, which is the limit"
            )

    def note_change(self, container: object) -> None:
        self._changed[id(container)] = container, self.region

    def check_unchanged(self, name: str, value: object) -> None:
        """Python changes a container while compiling, whether or not the branch around the change will run."""
        if id(value) in self._changed and self._changed[id(value)][1].ended:
            raise KernelSyntaxError(
                f"the items of `{name}` depend on a run-time branch or loop that has ended\n"
                "Give it all its items first, and assign to them there."
            )

    def new_cell(self, element: Numeric, name: str) -> ir.Place:
        cell = ir.Cell(element, name)
        self.cells[cell] = len(self.cells)
        return ir.Place(cell)

    def is_shared(self, place: ir.Place) -> bool:
        """Whether other threads may reach it."""
        return self.cells.get(place.root, -1) < self.first_private_cell


active_tracer: ContextVar[Tracer | None] = ContextVar("active_tracer", default=None)


def current(what: str = "this") -> Tracer:
    tracer = active_tracer.get()
    if tracer is None:
        raise KernelSyntaxError(f"{what} only works inside a kernel or a @ti.func")
    return tracer
