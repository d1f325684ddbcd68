"""The IR: ordered SSA values in nested blocks, plus mutable cells. There are no phis.

Nodes are immutable and compare by identity. A block runs its nodes in order, and a value may be used
by later nodes of its block and of the blocks inside those. Constants, parameters and loop indices
stand in no block. Build nodes with a `Builder`, which types and folds them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self
from weakref import WeakValueDictionary

import numpy as np

from glisk.transpiler.ir.ops import Data, OpDef
from glisk.transpiler.ir.types import ArrayType, Numeric, Reference, i32, reference, u32, u64
from glisk.transpiler.position import Position as Position


@dataclass(frozen=True, eq=False)
class Node:
    position: Position | None = field(default=None, kw_only=True)

    @property
    def operands(self) -> tuple[Value, ...]:
        return ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()


Block = tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Value(Node):
    # A call with several results has a Struct here, which only MEMBER takes.
    type: Numeric
    name: str | None = field(default=None, kw_only=True)

    def label(self, name: str | None) -> Self:
        """Name an unnamed value. A name is only a hint to the printers, so this leaves the meaning alone."""
        if self.name is None and not isinstance(self, Const):
            object.__setattr__(self, "name", name)
        return self


@dataclass(frozen=True, eq=False)
class Const(Value):
    """Interned: make one with `const`. A tensor's value is a flat, row-major tuple."""

    value: Any

    @property
    def data(self) -> Data:
        return np.array(self.value, self.type.scalar.numpy).reshape(self.type.shape)

    def is_all(self, number: float) -> bool:
        return all(each == number for each in self.value) if self.type.shape else bool(self.value == number)


_constants: WeakValueDictionary[tuple[Numeric, bytes], Const] = WeakValueDictionary()


def const(type: Numeric, value: Any) -> Const:
    """`value` (a number, which fills a tensor, or flat or nested components) rounded or wrapped to `type`."""
    if type.scalar is u64 and isinstance(value, list | tuple):
        # NumPy would hold a mixture of small and huge integers as floats.
        value = np.array([int(each) % 2**64 for each in np.array(value, object).flat], np.uint64)
    with np.errstate(all="ignore"):
        data = np.asarray(value).astype(type.scalar.numpy).ravel()
    if data.size != type.size:
        data = np.broadcast_to(data, type.size)
    key = type, data.tobytes()
    found = _constants.get(key)
    if found is None:
        found = _constants[key] = Const(type, tuple(data.tolist()) if type.shape else data.item())
    return found


_SMALL_INTEGERS = {number: const(i32, number) for number in range(-8, 65)}


def integer(number: int) -> Const:
    return _SMALL_INTEGERS.get(number) or const(i32, number)


@dataclass(frozen=True, eq=False)
class Param(Value):
    """A function's parameter, or a scalar that the host supplies at each launch."""

    # Its place among a call's scalars. None if no argument supplies it: seeds, offsets, and functions' parameters.
    slot: int | None = None


# The runtime gives these a fresh pair of words, drawn from the session's seed, at every launch that uses them.
SEEDS = (Param(u32, name="seed"), Param(u32, name="stream"))


@dataclass(frozen=True, eq=False)
class Index(Value):
    """A loop's counter."""


@dataclass(frozen=True, eq=False)
class Cell:
    """A thread's mutable variable. It needs no declaration, but a store to all of it comes before any other use."""

    element: Numeric
    name: str


@dataclass(frozen=True, eq=False)
class Array:
    """An array in device memory. Distinct arrays never overlap: arguments that alias are one Array."""

    type: ArrayType
    name: str
    # An i32 for each axis: a constant, or a Param where the type has None.
    extents: tuple[Value, ...] = ()
    # Its place among the arrays that a launch binds: the arguments, then those that the code captures.
    # None is scratch, which the runtime allocates, zeroed, once for each specialisation.
    slot: int | None = None
    # Only whole elements of 2 or 4 words, side by side, are accessed, so each can be one aligned access.
    wide: bool = False
    # It grows, so its extents mean nothing. Only Glisk's own code indexes it, and that needs no checks.
    grows: bool = False
    # If its extents are arguments, and it is larger than one binding: a bound on its size.
    most_bytes: int = 0
    # If it is only one binding's part of such an array.
    window: Window | None = None
    # If its elements are texels.
    texture: Texture | None = None

    @property
    def element(self) -> Numeric:
        return self.type.element

    @property
    def starts(self) -> tuple[int, ...]:
        return self.type.starts

    @property
    def identity(self) -> int | Array:
        """What it shares with a view of it under another type, which a pass may make of any array but scratch."""
        return self.whole if self.slot is None else self.slot

    @property
    def whole(self) -> Array:
        return self.window.whole if self.window else self


class Texture(NamedTuple):
    # As `ti.Format` names it.
    format: str
    shape: tuple[int, ...]


class Window(NamedTuple):
    """Some bytes of an array. The last window may reach past its end, or even lie beyond."""

    whole: Array
    start: int
    size: int


class Bounds(NamedTuple):
    """What `ops.INSIDE` checks a subscript of: an array that has no memory of its own, or an element of one."""

    name: str
    starts: tuple[int, ...]
    extents: tuple[int, ...]
    is_array: bool
    is_write: bool


def scratch(element: Numeric, name: str, shape: tuple[int, ...] = ()) -> Array:
    """Memory of the kernel's own: a result, a log, or a value on its way from one task to another."""
    return Array(ArrayType(element, shape), name, tuple(map(integer, shape)))


@dataclass(frozen=True, eq=False)
class Shared:
    """An array that the threads of one group share. It starts undefined."""

    element: Numeric
    name: str
    shape: tuple[int, ...]

    @property
    def extents(self) -> tuple[Value, ...]:
        return tuple(map(integer, self.shape))

    @property
    def starts(self) -> tuple[int, ...]:
        return (0,) * len(self.shape)


Root = Cell | Array | Shared


class Place(NamedTuple):
    """An element, or one scalar of it. Equal places are the same memory.

    `indices` are i32s as the user wrote them, before the array's offset is taken off.
    `path` is empty, or has an i32 for each axis of the element.
    Where `guard` is false there is no such element: it reads as zero, and what is written to it is dropped.
    A guard leaves out what holds where the access stands, so an access that moves may need a fuller one.
    """

    root: Root
    indices: tuple[Value, ...] = ()
    path: tuple[Value, ...] = ()
    guard: Value | None = None

    @property
    def type(self) -> Reference:
        return reference(self.target)

    @property
    def target(self) -> Numeric:
        element = self.root.element
        return element.scalar if self.path else element

    @property
    def whole(self) -> Place:
        return Place(self.root, self.indices, (), self.guard) if self.path else self

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.indices + self.path if self.guard is None else (*self.indices, *self.path, self.guard)


def component(shape: tuple[int, ...], path: Sequence[Value]) -> int | None:
    """The row-major number of the component at `path`, if that is constant and in range."""
    number = 0
    for extent, step in zip(shape, path, strict=True):
        if not (isinstance(step, Const) and 0 <= step.value < extent):
            return None
        number = number * extent + step.value
    return number


def path_to(shape: tuple[int, ...], number: int) -> tuple[Value, ...]:
    """The path of the component with this row-major number."""
    return tuple(map(integer, divmod(number, shape[1]) if len(shape) == 2 else (number,) * len(shape)))


@dataclass(frozen=True, eq=False)
class Op(Value):
    op: OpDef
    args: tuple[Value, ...]
    attribute: Any = None

    __match_args__ = ("op", "args")

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.args


@dataclass(frozen=True, eq=False)
class Load(Value):
    place: Place

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.place.operands


@dataclass(frozen=True, eq=False)
class Store(Node):
    place: Place
    value: Value

    @property
    def operands(self) -> tuple[Value, ...]:
        return (*self.place.operands, self.value)


@dataclass(frozen=True, eq=False)
class Atomic(Value):
    """`place = op(place, value)`, each component indivisibly, giving what was there before.

    `op` is ADD, MUL, MIN, MAX, AND, OR, XOR or SWAP; to subtract, add the negation. The place may be a cell's,
    as cells outside a parallel loop are shared by its threads; none of those reaches an emitter.
    """

    op: OpDef
    place: Place
    value: Value

    @property
    def operands(self) -> tuple[Value, ...]:
        return (*self.place.operands, self.value)


Access = Load | Store | Atomic


@dataclass(frozen=True, eq=False)
class Function:
    """A pure function: it touches only its parameters and its own cells. `results` stand in `body`'s scope."""

    name: str
    params: tuple[Param, ...]
    body: Block
    results: tuple[Value, ...]
    position: Position | None = None
    # The name of the rule that gives its derivative, if its body is not to be differentiated.
    rule: str | None = None


@dataclass(frozen=True, eq=False)
class Call(Value):
    function: Function
    args: tuple[Value, ...]

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.args


@dataclass(frozen=True, eq=False)
class If(Node):
    condition: Value
    then: Block
    otherwise: Block = ()

    @property
    def operands(self) -> tuple[Value, ...]:
        return (self.condition,)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise


@dataclass(frozen=True, eq=False)
class Repeat(Node):
    """What the three kinds of loop have in common. `Break` and `Continue` act on the innermost."""

    body: Block

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def with_body(self, body: Block) -> Self:
        return self if body is self.body else replace(self, body=body)


@dataclass(frozen=True, eq=False)
class While(Repeat):
    """Repeats until a `Break`; a condition is an `If` that breaks."""


@dataclass(frozen=True, eq=False)
class For(Repeat):
    """A serial `range`, in the index's integer type. `step` is a non-zero constant, or positive."""

    index: Index
    start: Value
    stop: Value
    step: Value

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.start, self.stop, self.step


@dataclass(frozen=True, eq=False)
class Parallel(Repeat):
    """Runs `body` for every combination of its i32 indices, in any order, the last varying fastest across threads.

    It stands only at a kernel's top level, may have no indices, and takes `Continue` but not `Break`.
    """

    indices: tuple[Index, ...]
    starts: tuple[Value, ...]
    stops: tuple[Value, ...]
    # The user's `block_dim`: binding if the body uses threads, barriers or shared arrays, else a hint.
    group_size: int | None = None

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.starts + self.stops


@dataclass(frozen=True, eq=False)
class Break(Node):
    pass


@dataclass(frozen=True, eq=False)
class Continue(Node):
    pass


@dataclass(frozen=True, eq=False)
class Exit(Node):
    """Ends the thread. Only scheduling makes these."""


Jump = Break | Continue | Exit


@dataclass(frozen=True, eq=False)
class Barrier(Node):
    """Waits for the group's other threads, and sees what they wrote to shared arrays.

    With `fence`, also what they wrote to device memory; without `wait`, it only orders memory.
    """

    fence: bool = False
    wait: bool = True


@dataclass(frozen=True, eq=False)
class Report(Node):
    """Sends values to the host, which prints them or, given an `error` class, raises it. A `Warning` is given once.

    `parts` is the message: a string is literal text, and (k, spec) is `args[k]` formatted by Python's `spec`.
    """

    parts: tuple[str | tuple[int, str], ...]
    args: tuple[Value, ...]
    error: type[Exception] | None = None
    # Nothing is sent if this holds.
    unless: Value | None = None
    # In a task woven from those of several kernels: whose log it goes to.
    log: int = 0

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.args if self.unless is None else (*self.args, self.unless)


@dataclass(frozen=True, eq=False)
class Kernel:
    """One specialisation, as the front end leaves it. It returns values by storing them in scratch arrays."""

    name: str
    body: Block
    position: Position
    constant_names: Mapping[Const, ConstantName] = field(default_factory=dict)
    # It goes again over what another kernel has done, so a bad index or divisor has been reported already.
    is_derived: bool = False


class ConstantName(NamedTuple):
    name: str
    # How Python worked it out, if it has no name of its own there.
    formula: str


@dataclass(frozen=True)
class Formula:
    """Integer arithmetic for the host: `op` is "+", "-", "*", "//", "min" or "max"."""

    op: str
    left: Size
    right: Size


Size = int | Param | Formula


@dataclass(frozen=True, eq=False)
class Task:
    """One dispatch. Until it is scheduled, `body` is serial code, perhaps ending in one `Parallel`.

    After that, every thread of `groups` groups runs `body`. A count of 0 or less launches nothing.
    """

    name: str
    body: Block
    position: Position
    group_size: int = 1
    groups: Size = 1
    # A scratch i32. While a dispatch leaves it other than 0, the task is unfinished, and must be dispatched again.
    progress: Array | None = None

    def with_body(self, body: Block) -> Task:
        return self if body is self.body else replace(self, body=body)


def walk(block: Block) -> Iterator[Node]:
    """Every node of `block` and of the blocks inside it, in program order, each before its own blocks."""
    pending = [iter(block)]
    while pending:
        for node in pending[-1]:
            yield node
            if blocks := node.blocks:
                pending.extend(map(iter, reversed(blocks)))
                break
        else:
            pending.pop()
