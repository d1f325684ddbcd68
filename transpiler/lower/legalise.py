"""Reduces tensors and ops to those that shading languages have.

Vectors of 2 to 4 components and float matrices up to 4x4 stay whole. Any other tensor becomes a MAKE of its
scalars, which every later use looks through, so that the MAKE itself is dead.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Const, Op, Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import Numeric, Scalar, f32, i32, is_native, promote, tensor, u1

# Up to this many components, comparing the index with each is cheaper than indexing a local array.
_LONGEST_SELECT_CHAIN = 9


def _needs_selects(type: Numeric, path: Sequence[Value]) -> bool:
    """Given a run-time index, NVIDIA's compiler refuses 64-bit vectors, and can write the wrong part of a matrix."""
    troubled = type.scalar.bits == 64 or len(type.shape) == 2
    return troubled and is_native(type) and ir.component(type.shape, path) is None


def legalise(task: ir.Task, compilation: Compilation) -> ir.Task:
    return task.with_body(_Legaliser(compilation, {}).block(task.body))


class _Legaliser(Rewriter):
    def __init__(self, compilation: Compilation, functions: dict[ir.Function, ir.Function]) -> None:
        super().__init__(compilation.fast_math)
        self.compilation = compilation
        self.functions = functions
        self.inlined: dict[Value, tuple[Value, ...]] = {}

    def visit(self, node: ir.Node) -> Value | None:
        if isinstance(node, Op):
            return self._op(node)
        if isinstance(node, ir.Access) and not is_native(node.place.target):
            return split_access(self, node, self.place(node.place))
        if isinstance(node, ir.Load | ir.Store) and isinstance(node.place.root, ir.Cell) and node.place.path:
            place = self.place(node.place)
            if _needs_selects(place.root.element, place.path):
                whole = self.load(place.whole)
                if isinstance(node, ir.Load):
                    return self._extract(whole, place.path)
                parts = self._inserted(whole, self.value(node.value), place.path)
                self.store(place.whole, self.make(whole.type.shape, parts))
                return None
        if isinstance(node, ir.Call):
            return self._call(node)
        return super().visit(node)

    def _call(self, node: ir.Call) -> Value | None:
        function, args = node.function, self.each(node.args)
        if all(is_native(value.type) for value in function.params + function.results):
            if function not in self.functions:
                inner = _Legaliser(self.compilation, self.functions)
                body = inner.block(function.body)
                self.functions[function] = replace(function, body=body, results=inner.each(function.results))
            return self.emit(replace(node, function=self.functions[function], args=args))
        # Its signature cannot be spelt, so it is inlined.
        copying, self.copying = self.copying, True
        self.values.update(zip(function.params, args, strict=True))
        self.replay(function.body)
        self.copying = copying
        results = self.inlined[node] = self.each(function.results)
        return results[0] if len(results) == 1 else None

    def _op(self, node: Op) -> Value | None:
        op, args = node.op, self.each(node.args)
        if op is ops.MEMBER:
            results = self.inlined.get(node.args[0])
            return super().visit(node) if results is None else results[node.attribute]
        if op is ops.EXTRACT and (not is_native(args[0].type) or _needs_selects(args[0].type, args[1:])):
            return self._extract(args[0], args[1:])
        if op is ops.MAKE or self._is_whole(node):
            return super().visit(node)
        parts = self._components(node, args)
        if node.name and node.type.shape and not is_native(node.type):
            for number, part in enumerate(parts):
                part.label(f"{node.name}_{number}")
        return self.make(node.type.shape, parts)

    def _is_whole(self, node: Op) -> bool:
        op = node.op
        if op in (ops.INSERT, ops.SATURATE):
            return False
        if not (is_native(node.type) and all(is_native(arg.type) for arg in node.args)):
            return False
        if op in (ops.DOT, ops.CROSS, ops.MATMUL):
            # A built-in product may add in any order.
            return node.type.scalar.is_float and self.fast_math
        if op is ops.SWIZZLE:
            return len(node.args[0].type.shape) == 1
        if op is ops.BIT_CAST:
            return not node.type.shape
        if op.elementwise and len(node.type.shape) == 2:
            return self._is_matrix_op(op, [bool(arg.type.shape) for arg in node.args])
        return True

    def _is_matrix_op(self, op: ops.OpDef, is_matrix: list[bool]) -> bool:
        if op in (ops.ADD, ops.SUB, ops.SELECT):
            return all(is_matrix[-2:])
        if op is ops.MUL:
            return not all(is_matrix)
        return self.compilation.target.language.negates_matrices and (
            op is ops.NEG or (op is ops.DIV and not is_matrix[1])
        )

    def _components(self, node: Op, args: tuple[Value, ...]) -> list[Value]:
        op, size = node.op, node.type.size
        if op is ops.SWIZZLE:
            return [self.component(args[0], pick) for pick in node.attribute]
        if op is ops.INSERT:
            return self._inserted(args[0], args[1], args[2:])
        if op is ops.SHUFFLE:
            return [self.op(op, part, args[1]) for part in parts_of(self, args[0])]
        parts = parts_of(self, args[0])
        if op is ops.TRANSPOSE:
            rows, columns = args[0].type.shape
            return [parts[row * columns + column] for column in range(columns) for row in range(rows)]
        if not op.elementwise:
            return self._product(op, parts, parts_of(self, args[1]), args[0].type.shape[-1])
        if op is ops.SATURATE:
            return [self._saturate(part, node.attribute) for part in parts]
        spread = [each * (size // len(each)) for each in (parts, *(parts_of(self, arg) for arg in args[1:]))]
        return [self.op(op, *operands, attribute=node.attribute) for operands in zip(*spread, strict=True)]

    def _product(self, op: ops.OpDef, a: list[Value], b: list[Value], inner: int) -> list[Value]:
        def times(x: Value, y: Value) -> Value:
            return self.op(ops.AND if x.type is u1 else ops.MUL, x, y)

        def plus(x: Value, y: Value) -> Value:
            return self.op(ops.OR if x.type is u1 else ops.ADD, x, y)

        if op is ops.OUTER:
            return [times(x, y) for x in a for y in b]
        if op is ops.CROSS:
            return [self.op(ops.SUB, times(a[j], b[k]), times(a[k], b[j])) for j, k in ((1, 2), (2, 0), (0, 1))]
        columns = len(b) // inner
        return [
            reduce(plus, map(times, a[start : start + inner], b[column::columns]))
            for start in range(0, len(a), inner)
            for column in range(columns)
        ]

    def _number(self, shape: tuple[int, ...], path: Sequence[Value]) -> Value:
        return path[0] if len(path) == 1 else self.op(ops.ADD, self.op(ops.MUL, path[0], shape[1]), path[1])

    def _inserted(self, whole: Value, new: Value, path: Sequence[Value]) -> list[Value]:
        number, parts = self._number(whole.type.shape, path), parts_of(self, whole)
        if isinstance(number, Const):
            return [new if k == number.value else part for k, part in enumerate(parts)]
        return [self.op(ops.SELECT, self.op(ops.EQ, number, k), new, part) for k, part in enumerate(parts)]

    def _extract(self, source: Value, path: Sequence[Value]) -> Value:
        shape = source.type.shape
        known = ir.component(shape, path)
        if isinstance(source, Const) and not is_native(tensor(source.type.scalar, (source.type.size,))):
            if known is not None:
                return ir.const(source.type.scalar, source.value[known])
            # The printer makes a table of a flat constant.
            table = ir.const(tensor(source.type.scalar, (source.type.size,)), source.data)
            return self.emit(Op(source.type.scalar, ops.EXTRACT, (table, self._number(shape, path))))
        parts = parts_of(self, source)
        if known is not None:
            return parts[known]
        if len(parts) > _LONGEST_SELECT_CHAIN and not is_native(source.type):
            cell = ir.Cell(source.type, source.name or "components")
            for k, part in enumerate(parts):
                self.store(Place(cell, (), ir.path_to(shape, k)), part)
            return self.load(Place(cell, (), tuple(path)))
        number, chosen = self._number(shape, path), parts[-1]
        for k in reversed(range(len(parts) - 1)):
            chosen = self.op(ops.SELECT, self.op(ops.EQ, number, k), parts[k], chosen)
        return chosen

    def _saturate(self, x: Value, target: Scalar) -> Value:
        source = x.type.scalar
        if source is u1:
            return self.cast(x, target)
        if target.is_float:
            x = self.cast(x, promote(source, target, f32))
            largest = float(np.finfo(target.numpy).max)
            return self.cast(self.op(ops.MIN, self.op(ops.MAX, x, -largest), largest), target)
        if source.is_integer:
            if target.min > source.min:
                x = self.op(ops.MAX, x, target.min)
            return self.cast(self.op(ops.MIN, x, target.max) if target.max < source.max else x, target)
        x = self.cast(x, promote(source, f32))
        result = self.cast(x, i32 if target is u1 else target)
        for test, value in (
            (self.op(ops.IS_NAN, x), 0),
            (self.op(ops.LE, x, float(target.min)), target.min),
            (self.op(ops.GE, x, float(target.max)), target.max),
        ):
            result = self.op(ops.SELECT, test, value, result)
        return self.cast(result, target)


def parts_of(rewriter: Rewriter, value: Value) -> list[Value]:
    """A value's scalars, in time linear in their number."""
    if isinstance(value, Op) and value.op is ops.MAKE:
        return list(value.args)
    if isinstance(value, Const) and value.type.shape:
        return [ir.const(value.type.scalar, each) for each in value.value]
    return rewriter.components(value)


def split_access(rewriter: Rewriter, node: ir.Access, place: Place) -> Value | None:
    """Emit an access to each component of the whole element at `place`, in place of `node`."""
    shape = place.target.shape
    places = [place._replace(path=ir.path_to(shape, number)) for number in range(place.target.size)]
    if isinstance(node, ir.Load):
        return rewriter.make(shape, [rewriter.load(each) for each in places])
    pairs = zip(places, parts_of(rewriter, rewriter.value(node.value)), strict=True)
    if isinstance(node, ir.Atomic):
        return rewriter.make(shape, [rewriter.atomic(node.op, each, part) for each, part in pairs])
    for each, part in pairs:
        rewriter.store(each, part)
    return None
