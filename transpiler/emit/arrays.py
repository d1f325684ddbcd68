"""Reads and writes arrays in device and shared memory, through small generated functions where a subscript won't do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from glisk.transpiler import ir
from glisk.transpiler.emit import spellings
from glisk.transpiler.emit.dialect import Dialect, widened
from glisk.transpiler.emit.namer import Namer
from glisk.transpiler.emit.syntax import LANES, SUM, Expr, assignment, call, infix, lane
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import SCALARS, Numeric, Scalar, f16, f32, f64, i32, i64, tensor, u1, u32, u64
from glisk.transpiler.lower.bindings import Storage

_METAL_NARROW = {"u1": "bool", "i8": "char", "u8": "uchar", "i16": "short", "u16": "ushort", "f16": "half"}
_BITWISE = (ops.AND, ops.OR, ops.XOR)


class Memory(ABC):
    """One array, as one shader sees it. Scalars are found by address, and whole elements by number."""

    def __init__(self, storage: Storage, dialect: Dialect, namer: Namer) -> None:
        self.storage = storage
        self.dialect = dialect
        self.namer = namer
        self.name = namer.fresh(storage.root.name, "array", outermost=True)
        self.element = storage.root.element
        self.scalar = self.element.scalar
        self.shared = isinstance(storage.root, ir.Shared)
        # The pool's name and this array's start in it, once those have names.
        self.pool: tuple[str, Expr] | None = None
        self._functions: dict[str, str] = {}
        dialect.position = storage.position
        dialect.type(self.scalar)

    @property
    @abstractmethod
    def slot_type(self) -> str:
        """The type that the array is declared to hold."""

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
                result="void" if verb == "store" else type,
                parameters=[*parameters, "int at", f"{type} value"][: len(parameters) + len(args)],
                lines=body(addresses, parts),
            )
        return call(self._functions[verb], *handle, *args)

    def _define(self, verb: str, template: str, type: Numeric, **context: Any) -> None:
        name = self._functions[verb] = self.namer.fresh(f"{verb}_{self.name}", outermost=True)
        self.dialect.helpers[name] = self.dialect.render(template, type, name=name, **context)

    def _combined(self, op: ops.OpDef) -> Expr:
        """`op` of the variables `old` and `value`."""
        params = [ir.Param(self.scalar, name=name) for name in ("old", "value")]
        operands = [spellings.Operand(param, Expr(param.name or "")) for param in params]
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


class GlslMemory(Memory):
    """Holds scalars as their own type where it can, and otherwise as the bits of integer words."""

    def __init__(self, storage: Storage, dialect: Dialect, namer: Namer) -> None:
        super().__init__(storage, dialect, namer)
        scalar, capabilities = self.scalar, dialect.capabilities
        self.word: Scalar | None = None
        if storage.offset is not None or (scalar.bits < 32 and (storage.atomics or not self.shared)):
            self.word = u32
        elif scalar is f32 and storage.atomics - ({ops.ADD} if capabilities.float_atomics else set()):
            self.word = u32
        elif scalar in (f64, u64) and storage.atomics:
            # NVIDIA's compiler finds only the signed atomics.
            self.word = i64
        if scalar.bits == 64 and storage.atomics:
            if not capabilities.int64_atomics or self.word is u32:
                raise dialect.refusal(f"64-bit atomics, which updating `{storage.root.name}` ({scalar}) needs", ADVICE)
            dialect.extensions.add(f"GL_{'EXT' if dialect.vulkan else 'NV'}_shader_atomic_int64")
        # Scalars to a word.
        self.packing = 1 if self.shared or scalar.bits >= 32 else 32 // max(scalar.bits, 8)

    @property
    def slot_type(self) -> str:
        lanes = self.storage.lanes
        return self.dialect.type(self.word or tensor(self.scalar, (lanes,) if lanes > 1 else ()))

    def before_atomic(self) -> list[str]:
        """Mesa 22 forgets that an atomic reads, and drops the store before it if another follows."""
        capabilities = self.dialect.capabilities
        needed = self.storage.stored and (capabilities.software or capabilities.loop_limit > 0)
        return [f"memoryBarrier{'Shared' if self.shared else 'Buffer'}();"] * needed

    def slot(self, number: Expr) -> Expr:
        if self.pool is None:
            return super().slot(number)
        return Expr(f"{self.pool[0]}[{self.pool[1]} + {number.tight(SUM)}]")

    def read(self, address: Expr) -> Expr:
        if self.word is None:
            return self.slot(address)
        if self.packing > 1:
            word = infix(self._packed_word(), ">>", self._packed_shift())
            return self._function("read", [address], "accessor", lines=[f"return {self._decode(word)};"])
        if self._is_split:
            joined = self.dialect.joined(call("uvec2", *self._halves()), self.scalar)
            return self._function("read", [address], "accessor", lines=[f"return {joined};"])
        return self._decode(self.slot(address))

    def write(self, address: Expr, value: Expr) -> str:
        if self.packing > 1:
            return f"{self._exchange('write', address, value, Expr('value'))};"
        if self._is_split:
            halved = self.dialect.halved(Expr("value"), self.scalar)
            return f"{self._function('write', [address, value], 'write_halves', words=self._halves(), halved=halved)};"
        return assignment(self.slot(address).text, value if self.word is None else self._encode(value))

    def update(self, op: ops.OpDef, address: Expr, value: Expr) -> Expr:
        function = f"atomic{op.name.title()}"
        if self.word is None and op is not ops.MUL:
            if self.scalar is f32:
                self.dialect.extensions.add(f"GL_{'EXT' if self.dialect.vulkan else 'NV'}_shader_atomic_float")
            return call(function, self.slot(address), value)
        if self.scalar.is_integer and self.scalar.bits >= 32 and op in (ops.ADD, *_BITWISE):
            return self._decode(call(function, self.slot(address), self._encode(value)))
        suffix = "_scalar" if self.element.shape else ""
        return self._exchange(f"atomic_{op.name}{suffix}", address, value, self._combined(op))

    @property
    def _is_split(self) -> bool:
        return self.word is u32 and self.scalar.bits == 64

    def _halves(self) -> list[Expr]:
        low = infix(Expr("at"), "*", Expr("2"))
        return [self.slot(low), self.slot(infix(low, "+", Expr("1")))]

    def _packed_word(self) -> Expr:
        return self.slot(infix(Expr("at"), ">>", Expr(str(self.packing // 2))))

    def _packed_shift(self) -> Expr:
        return infix(infix(Expr("at"), "&", Expr(str(self.packing - 1))), "*", Expr(str(32 // self.packing)))

    def _encode(self, value: Expr) -> Expr:
        if self.scalar.bits == 64 or self.word is None:
            return self.dialect.bit_cast(value, self.scalar, self.word or self.scalar)
        return super()._encode(value)

    def _decode(self, word: Expr) -> Expr:
        if self.scalar.bits == 64 or self.word is None:
            return self.dialect.bit_cast(word, self.word or self.scalar, self.scalar)
        return super()._decode(word)

    def _exchange(self, verb: str, address: Expr, value: Expr, new: Expr) -> Expr:
        """Call a compare-and-swap loop that replaces `old` by `new`."""
        packed = self.packing > 1
        return self._function(
            verb,
            [address, value],
            "compare_and_swap",
            word_type=self.slot_type,
            word=self._packed_word() if packed else self.slot(Expr("at")),
            shift=self._packed_shift() if packed else None,
            mask=f"{(1 << 32 // self.packing) - 1:#x}u",
            old=None
            if verb == "write"
            else self._decode(infix(Expr("seen"), ">>", Expr("shift")) if packed else Expr("seen")),
            new=self._encode(new),
        )

    def _function(self, verb: str, args: list[Expr], template: str, **context: Any) -> Expr:
        if verb not in self._functions:
            result = self.dialect.type(self.scalar)
            self._define(verb, template, self.scalar, result=result, parameters=["int at"], **context)
        return call(self._functions[verb], *args)


class MetalMemory(Memory):
    """Holds every scalar as its own type, and casts the pointer for an atomic."""

    def __init__(self, storage: Storage, dialect: Dialect, namer: Namer) -> None:
        super().__init__(storage, dialect, namer)
        self.space = "threadgroup" if self.shared else "device"
        # Shared scalars each get a word, so that an atomic never reaches past the array.
        self.narrow = self.scalar.bits < 32 and not self.shared
        self.words = self.scalar.bits < 32 and self.shared and bool(storage.atomics)
        if self.scalar.bits == 64 and storage.atomics:
            raise dialect.refusal(f"64-bit atomics, which updating `{storage.root.name}` ({self.scalar}) needs", ADVICE)

    @property
    def slot_type(self) -> str:
        if self.narrow or self.words:
            return "uint" if self.words else _METAL_NARROW[self.scalar.name]
        lanes = self.storage.lanes
        return self.dialect.type(tensor(self.scalar, (lanes,) if lanes > 1 else ()))

    @property
    def pointer(self) -> str:
        return f"{'' if self.storage.written else 'const '}{self.space} {self.slot_type}*"

    def handle(self) -> tuple[list[str], list[str]]:
        return [f"{self.pointer} {self.name}"], [self.name]

    def read(self, address: Expr) -> Expr:
        slot = self.slot(address)
        if self.words:
            return self._decode(slot)
        return call(self.dialect.type(self.scalar), slot) if self.narrow and self.scalar is not u1 else slot

    def write(self, address: Expr, value: Expr) -> str:
        if self.words:
            value = self._encode(value)
        elif self.narrow and self.scalar is not u1:
            value = call(self.slot_type, value)
        return assignment(self.slot(address).text, value)

    def update(self, op: ops.OpDef, address: Expr, value: Expr) -> Expr:
        if self.scalar in (i32, u32) and op is not ops.MUL:
            cell = f"({self.space} atomic_{self.slot_type}*)&{self.slot(address)}"
            return call(f"atomic_fetch_{op.name}_explicit", cell, value, "memory_order_relaxed")
        key = op, self.scalar, self.space
        name = f"atomic_{op.name}_{self.scalar}"
        if key not in self.dialect.helpers:
            packing = 32 // max(self.scalar.bits, 8) if self.narrow else 1
            self.dialect.helpers[key] = self.dialect.render(
                "compare_and_swap",
                self.scalar,
                name=name,
                space=self.space,
                slot_type=self.slot_type,
                packing=packing,
                old=self._decode(infix(Expr("seen"), ">>", Expr("shift")) if self.narrow else Expr("seen")),
                new=self._encode(self._combined(op)),
            )
        return call(name, self.name, address, value)


ADVICE = "use a 32-bit type, or a loop with `loop_config(serialize=True)`"
# Names that generated functions use for themselves, and so no array may have.
RESERVED = ("at", "value", "old", "seen", "wanted", "before", "shift", "halves") + tuple(
    f"atomic_{op}_{scalar}" for op in ("add", "mul", "min", "max", "and", "or", "xor") for scalar in SCALARS
)
