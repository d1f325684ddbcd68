"""The state of the trace in progress, which every part of the front end reaches through one context variable."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

from glisk.transpiler import ir
from glisk.transpiler.errors import GliskError, KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.state.constants import Constants
from glisk.transpiler.frontend.state.lessons import Lessons, Site, Widths
from glisk.transpiler.frontend.state.limits import MAX_NESTING, MAX_STATEMENTS
from glisk.transpiler.frontend.state.objects import Objects, Origin, Region
from glisk.transpiler.frontend.state.tape import Tape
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
    """What a specialisation took from Python, for each call to compare."""

    tape: Tape = field(default_factory=Tape)
    # (holder, name, value) by (id(holder), name). A holder is a namespace, a closure cell, a module or a class.
    names: dict[tuple[int, str], tuple[object, str, object]] = field(default_factory=dict)

    def note(self, holder: object, name: str, value: T) -> T:
        self.names[id(holder), name] = holder, name, value
        return value


class Watcher(Protocol):
    """Follows what a call of plain Python does to Python's objects."""

    def interrupt(self, call: Callable[[], object], arguments: Sequence[object]) -> object: ...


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
    def __init__(self, options: Options, call: Callable[..., object], lessons: Lessons, reads: Any) -> None:
        self.options = options
        self.lessons = lessons
        self.builder = Builder(options.fast_math)
        # call(function, arguments, keywords) interprets a ti.func.
        self.call = call
        # The interpreter's `Reads`, which records what is taken from Python.
        self.reads = reads
        self.dependencies = Dependencies(reads.tape)
        self.constants = Constants()
        self.region = Region(0)
        self.callers: list[Callee] = []
        self.call_sites: list[ir.Position | None] = []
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
        self.python_call_count = 0
        self.is_rehearsal = False
        self.print_count = 0
        # Set while plain Python, rather than the interpreter, is handling the values.
        self.watcher: Watcher | None = None
        # The vectors and structs that it has been handed, and still holds, by id.
        self.held: WeakValueDictionary[int, Any] = WeakValueDictionary()
        # The error that it was given for needing a run-time value.
        self.undecided: GliskError | None = None
        # The shader's functions, by definition and signature. They are the interpreter's own.
        self.outlined: dict[Hashable, Any] = {}
        self.objects = Objects()
        # The cells that began as integer literals, as `Lessons.widths` knows them; and the types that they need.
        self.literals: dict[ir.Root, tuple[Site, int]] = {}
        self.literal_counts: Counter[Site] = Counter()
        self.widths: Widths = {}
        # Arrays whose indices are clamped to their bounds.
        self.clamped: set[ir.Root] = set()

    def for_rehearsal(self) -> Tracer:
        """A tracer whose work leaves this one as it is."""
        other = Tracer(self.options, self.call, Lessons(), self.reads)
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
    def running_python(self, watcher: Watcher | None) -> Iterator[None]:
        """With None, the interpreter takes over again."""
        before = self.watcher, self.undecided
        self.watcher, self.undecided = watcher, None
        try:
            yield
        finally:
            self.watcher, self.undecided = before

    def count_statements(self, done: int, expected: int = 0) -> None:
        self.statement_count += done
        if self.statement_count + expected > MAX_STATEMENTS:
            raise KernelSyntaxError(
                f"unrolled and inlined, the kernel has more than {MAX_STATEMENTS:,} statements, which is the limit"
            )

    def site(self, name: str) -> Site:
        return Site((*self.call_sites, self.builder.position), name)

    def own(self, made: T, site: Site | None = None) -> T:
        """Note that the kernel has made this Python object, here."""
        self.objects.origins.setdefault(id(made), Origin(made, self.region, len(self.loops), site))
        return made

    def new_cell(self, element: Numeric, name: str) -> ir.Place:
        cell = ir.Cell(element, name)
        self.cells[cell] = len(self.cells)
        return ir.Place(cell)

    def is_shared(self, place: ir.Place) -> bool:
        """Whether other threads may reach it."""
        return self.cells.get(place.root, -1) < self.first_private_cell


active_tracer: ContextVar[Tracer | None] = ContextVar("active_tracer", default=None)


def needed_now(message: str) -> KernelTypeError:
    """The error for Python that needs a run-time value while compiling. It stands even if a helper catches it."""
    error = KernelTypeError(message)
    if tracer := active_tracer.get():
        tracer.undecided = error
    return error


def current(what: str = "this") -> Tracer:
    tracer = active_tracer.get()
    if tracer is None:
        raise KernelSyntaxError(f"{what} only works inside a kernel or a @ti.func")
    return tracer
