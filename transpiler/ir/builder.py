"""Builds IR in program order, typing and folding each node as it is made."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.ir import Block, Const, Node, Place, Value, ops
from glisk.transpiler.ir.rules import RULES
from glisk.transpiler.ir.types import Numeric, Scalar, i32, struct, u1, u32
from glisk.transpiler.pauses import pauser

N = TypeVar("N", bound=Node)


class Builder:
    """Appends to the innermost open block. A method may return an earlier value or a constant instead."""

    def __init__(self, fast_math: bool = True) -> None:
        self.fast_math = fast_math
        # Stamped on each new node.
        self.position: ir.Position | None = None
        self._open: list[list[Node]] = [[]]
        self._pause = pauser.get()

    def open(self) -> None:
        self._open.append([])

    def close(self) -> Block:
        """End the innermost block, or the outermost when no other is open, and return it unattached."""
        return tuple(self._open.pop())

    @property
    def current(self) -> list[Node]:
        return self._open[-1]

    @property
    def ended(self) -> bool:
        """Whether control has left the current block. Nodes emitted after that are dropped."""
        current = self._open[-1]
        return bool(current) and isinstance(current[-1], ir.Jump)

    def emit(self, node: N) -> N:
        if self._pause:
            self._pause()
        if not self.ended:
            self._open[-1].append(node)
        return node

    def splice(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.emit(node)

    def op(self, op: ops.OpDef, *args: Value | int | float, attribute: Any = None) -> Value:
        """Apply `op`. A Python number takes the scalar type of the last operand that is a value."""
        values = cast(tuple[Value, ...], args)
        if not all(isinstance(arg, Value) for arg in args):
            scalar = next(arg.type.scalar for arg in reversed(args) if isinstance(arg, Value))
            values = tuple(arg if isinstance(arg, Value) else ir.const(scalar, arg) for arg in args)
        result = op.typing([value.type for value in values], attribute)
        if op.fold is not None and all(isinstance(value, Const) for value in values):
            data = [cast(Const, value).data for value in values]
            with np.errstate(all="ignore"):
                folded = op.fold(*data) if attribute is None else op.fold(*data, attribute)
            if folded is not None:
                return ir.const(result, folded)
        node = ir.Op(result, op, values, attribute, position=self.position)
        for rule in RULES.get(op, ()):
            simpler = rule(self, node)
            if simpler is not None:
                return self.broadcast(simpler, result)
        return self.emit(node)

    def cast(self, value: Value, scalar: Scalar) -> Value:
        return value if value.type.scalar is scalar else self.op(ops.CAST, value, attribute=scalar)

    def make(self, shape: tuple[int, ...], components: Sequence[Value]) -> Value:
        return self.op(ops.MAKE, *components, attribute=shape) if shape else components[0]

    def broadcast(self, value: Value, type: Numeric) -> Value:
        return value if value.type is type else self.make(type.shape, [value] * type.size)

    def extract(self, value: Value, path: Sequence[Value]) -> Value:
        return self.op(ops.EXTRACT, value, *path) if path else value

    def component(self, value: Value, number: int) -> Value:
        return self.extract(value, ir.path_to(value.type.shape, number))

    def components(self, value: Value) -> list[Value]:
        return [self.component(value, number) for number in range(value.type.size)]

    def zero_unless(self, condition: Value | None, value: Value) -> Value:
        return value if condition is None else self.op(ops.SELECT, condition, value, ir.const(value.type, 0))

    def within(self, index: Value, start: int, extent: Value) -> Value:
        """`start <= index < start + extent`, in one comparison."""
        return self.op(ops.LT, self.cast(self.op(ops.SUB, index, start), u32), self.cast(extent, u32))

    def all_of(self, conditions: Iterable[Value]) -> Value:
        holds: Value = ir.const(u1, True)
        for condition in conditions:
            holds = self.op(ops.AND, holds, condition)
        return holds

    def guarded(self, place: Place) -> Place:
        """The place, safe to touch from anywhere, whatever its indices are."""
        assert not isinstance(place.root, ir.Cell)
        root = place.root
        steps = (self.within(step, 0, ir.integer(n)) for step, n in zip(place.path, root.element.shape, strict=False))
        inside = self.all_of([*map(self.within, place.indices, root.starts, root.extents), *steps])
        return place._replace(guard=None if isinstance(inside, Const) and inside.value else inside)

    def load(self, place: Place) -> Value:
        return self.emit(ir.Load(place.target, place, position=self.position))

    def store(self, place: Place, value: Value) -> None:
        """Store `value`, which has the place's scalar type; a scalar fills a tensor."""
        self.emit(ir.Store(place, self.broadcast(value, place.target), position=self.position))

    def atomic(self, op: ops.OpDef, place: Place, value: Value) -> Value:
        value = value if op is ops.SWAP else self.broadcast(value, place.target)
        return self.emit(ir.Atomic(place.target, op, place, value, position=self.position))

    def swap(self, place: Place, expected: Value, new: Value) -> Value:
        """Store `new` if the place holds `expected`, indivisibly; and give what it held."""
        word = i32 if place.target.scalar.is_signed else u32
        return self.atomic(ops.SWAP, place, self.make((2,), [self.cast(expected, word), self.cast(new, word)]))

    def variable(self, name: str, value: Value) -> Place:
        """A new cell that holds `value`."""
        place = Place(ir.Cell(value.type, name))
        self.store(place, value)
        return place

    def call(self, function: ir.Function, args: Sequence[Value]) -> list[Value]:
        """The function's results."""
        types = [result.type for result in function.results]
        if len(types) == 1:
            return [self.emit(ir.Call(types[0], function, tuple(args), position=self.position))]
        call = self.emit(ir.Call(cast(Numeric, struct(*types)), function, tuple(args), position=self.position))
        return [self.op(ops.MEMBER, call, attribute=number) for number in range(len(types))]

    def branch(self, condition: Value, then: Block, otherwise: Block = ()) -> None:
        if isinstance(condition, Const):
            self.splice(then if condition.value else otherwise)
        elif then or otherwise:
            self.emit(ir.If(condition, then, otherwise, position=self.position))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Build the body of an `If` that has no else."""
        self.open()
        yield
        self.branch(condition, self.close())

    @contextmanager
    def counting(self, name: str, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[ir.Index]:
        """Build the body of a `For` over i32s."""
        first, last, stride = (ir.integer(each) if isinstance(each, int) else each for each in (start, stop, step))
        index = ir.Index(first.type, name=name)
        self.open()
        yield index
        self.emit(ir.For(self.close(), index, first, last, stride, position=self.position))
