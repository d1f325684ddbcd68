"""Reads and writes arrays in device and shared memory, through small generated functions where a subscript won't do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from glisk.transpiler import ir
from glisk.transpiler.emit import spellings
from glisk.transpiler.emit.dialect import Dialect, Operand, widened
from glisk.transpiler.emit.namer import Namer
from glisk.transpiler.emit.syntax import LANES, Expr, assignment, call, infix, lane
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import SCALARS, Numeric, f16, f32, i32, tensor, u1, u32
from glisk.transpiler.lower.bindings import Declared


class Memory(ABC):
    """One array, as one shader sees it. Scalars are found by address, and whole elements by number."""

    def __init__(self, storage: Declared, dialect: Dialect, namer: Namer) -> None:
        self.storage = storage
        self.dialect = dialect
        self.namer = namer
        self.name = namer.fresh(storage.root.name, "array", outermost=True)
        self.element = storage.root.element
        self.scalar = self.element.scalar
        self.shared = isinstance(storage.root, ir.Shared)
        # The pool's name and this array's start in it, once those have names.
        self.pool: tuple[str, Expr] | None = None
        # All the arrays that are declared as one with it.
        self.pooled_with: Sequence[Memory] = (self,)
        self._functions: dict[str, str] = {}
        dialect.position = storage.position
        dialect.type(self.scalar)

    @property
    @abstractmethod
    def slot_type(self) -> str:
        """The type that the array is declared to hold."""

    @property
    def pool_type(self) -> str:
        return self.dialect.type(u32)

    @abstractmethod
    def read(self, address: Expr) -> Expr: ...

    @abstractmethod
    def write(self, address: Expr, value: Expr) -> str: ...

    @abstractmethod
    def update(self, op: ops.OpDef, address: Expr, value: Expr) -> Expr:
        """An atomic operation on one scalar."""

    def handle(self) -> tuple[list[str], list[str]]:
        """The parameters, and the arguments, by which a generated function is handed the array."""
        return [], []

    def before_atomic(self) -> list[str]:
        return []

    def slot(self, number: Expr) -> Expr:
        return Expr(f"{self.name}[{number}]")

    def load(self, number: Expr) -> Expr:
        size, lanes = self.element.size, self.storage.lanes
        if lanes > 1:
            return self.slot(number) if size == lanes else Expr(f"{self.slot(number)}.{LANES[:size]}")
        if not self.element.shape:
            return self.read(number)
        return self._accessor(
            "load", [number], lambda at, _: [f"return {self._gather([self.read(each) for each in at])};"]
        )

    def store(self, number: Expr, value: Expr) -> str:
        if self.storage.lanes > 1:
            if self.element.size < self.storage.lanes:
                value = call(self.slot_type, value, self.dialect.literal(self.scalar, 0))
            return assignment(self.slot(number).text, value)
        if not self.element.shape:
            return self.write(number, value)
        return f"{self._accessor('store', [number, value], lambda at, parts: list(map(self.write, at, parts)))};"

    def combine(self, op: ops.OpDef, number: Expr, value: Expr) -> Expr:
        """An atomic operation on each component of an element."""
        if not self.element.shape:
            return self.update(op, number, value)

        def body(addresses: list[Expr], parts: list[Expr]) -> list[str]:
            return [f"return {self._gather([self.update(op, *pair) for pair in zip(addresses, parts, strict=True)])};"]

        return self._accessor(f"atomic_{op.name}", [number, value], body)

    def _gather(self, parts: list[Expr]) -> Expr:
        return spellings.construct(self.dialect, self.element, parts)

    def _accessor(self, verb: str, args: list[Expr], body: Callable[[list[Expr], list[Expr]], list[str]]) -> Expr:
        """Call a function of an element's number, and perhaps of a value, whose `body` works by components."""
        parameters, handle = self.handle()
        if verb not in self._functions:
            root, shape, type = self.storage.root, self.element.shape, self.dialect.type(self.element)
            planes = root.type.component_stride if isinstance(root, ir.Array) and root.type.planar else None
            base = Expr("at") if planes else infix(Expr("at"), "*", Expr(str(self.element.size)))
            addresses = [base] + [infix(base, "+", Expr(str(k * (planes or 1)))) for k in range(1, self.element.size)]
            if len(shape) == 1:
                parts = [lane(Expr("value"), k, shape[0]) for k in range(shape[0])]
            else:
                parts = [Expr(f"value[{c}].{LANES[r]}") for r in range(shape[0]) for c in range(shape[1])]
            self._define(
                verb,
                "accessor",
                self.scalar,
                result=None if verb == "store" else type,
                parameters=[*parameters, self._parameter(i32, "at"), self._parameter(self.element, "value")][
                    : len(parameters) + len(args)
                ],
                lines=body(addresses, parts),
            )
        return call(self._functions[verb], *handle, *args)

    def _parameter(self, type: Numeric, name: str) -> str:
        return self.dialect.statements.parameter(self.dialect.type(type), name)

    def _define(self, verb: str, template: str, type: Numeric, **context: Any) -> None:
        name = self._functions[verb] = self.namer.fresh(f"{verb}_{self.name}", outermost=True)
        self.dialect.helpers[name] = self.dialect.render(template, type, name=name, **context)

    def _operand(self, op: ops.OpDef | None) -> Numeric:
        """The type of an atomic's value."""
        return tensor(widened(self.scalar), (2,)) if op is ops.SWAP else self.scalar

    def _combined(self, op: ops.OpDef) -> Expr:
        """`op` of the variables `old` and `value`."""
        if op is ops.SWAP:
            differs = self.dialect.unequal(Expr("old"), Expr("value.x"), widened(self.scalar))
            return self.dialect.choice(differs, Expr("old"), Expr("value.y"), widened(self.scalar))
        if op is ops.MUL and self.scalar.is_integer and self.scalar.bits >= 32:
            return self.dialect.wrapping(self.scalar, "old", "*", "value")
        params = [ir.Param(self.scalar, name=name) for name in ("old", "value")]
        operands = [Operand(param, Expr(param.name or "")) for param in params]
        return spellings.spell(self.dialect, ir.Op(self.scalar, op, tuple(params)), operands)

    def _encode(self, value: Expr) -> Expr:
        """A scalar of 32 bits or fewer, as the low bits of a word."""
        if self.scalar is f16:
            return call(self.dialect.helper("f16_bits", f32), value)
        word = self.dialect.bit_cast(value, widened(self.scalar), u32)
        narrow = self.scalar.kind == "i" and self.scalar.bits < 32
        return infix(word, "&", Expr(f"{(1 << self.scalar.bits) - 1:#x}u")) if narrow else word

    def _decode(self, word: Expr) -> Expr:
        """The scalar in the low bits of a word; any above it are ignored."""
        if self.scalar is f16:
            return call(self.dialect.helper("f16_from_bits", f32), word)
        if self.scalar is u1:
            return infix(infix(word, "&", Expr("0xffu")), "!=", Expr("0u"))
        return self.dialect.wrap(self.dialect.bit_cast(word, u32, widened(self.scalar)), self.scalar)


# The others are compare-and-swap loops.
NATIVE_ATOMICS = (ops.ADD, ops.MIN, ops.MAX, ops.AND, ops.OR, ops.XOR)
ADVICE = "use a 32-bit type, or a loop with `loop_config(serialize=True)`"
# Names that generated functions use for themselves, and so no array may have.
RESERVED = ("at", "value", "old", "seen", "wanted", "before", "shift", "halves") + tuple(
    f"atomic_{op}_{scalar}" for op in ("add", "mul", "min", "max", "and", "or", "xor", "swap") for scalar in SCALARS
)
