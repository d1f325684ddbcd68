"""Turns logical places into addresses: a base that neighbouring accesses share, plus a constant.

Afterwards a place in an array, or in a cell that shaders have no type for, is one of:

    Place(root, (number,))                the element with that number, counted in memory order
    Place(root, (), (address,))           the scalar at that address
    Place(root, (number,), (component,))  part of an element that is declared as a vector

No index into local or shared memory can then be out of range, and no node stands in two places.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from glisk.transpiler import ir
from glisk.transpiler.analysis.linear import shifted
from glisk.transpiler.analysis.ranges import Givens, extents_in, threads_of
from glisk.transpiler.analysis.scoped import Scoped
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Const, Op, Place, Value, ops
from glisk.transpiler.ir.types import ArrayType, i32, is_native, u32
from glisk.transpiler.lower.bindings import BoundTask, Declared
from glisk.transpiler.lower.integers import IntegerLowering
from glisk.transpiler.lower.legalise import parts_of

# The name of an element's number, which is only worth a variable if it is used twice.
ADDRESS = "at"
_ZERO = ir.integer(0)


def lay_out(bound: BoundTask, compilation: Compilation) -> BoundTask:
    task = bound.task
    givens = extents_in(task.body) | threads_of(task, compilation.capabilities.max_groups)
    return replace(bound, task=task.with_body(_Addresser(bound.storages, compilation, givens, {}).block(task.body)))


def _quotient(value: Value) -> tuple[Value, Value] | None:
    match value:
        case Op(op, (x, divisor)) if op in (ops.QUOTIENT, ops.TRUNC_DIV, ops.FLOOR_DIV):
            return x, divisor
        case Op(op, (x, Const() as count)) if op is ops.SHIFT_RIGHT and count.value < 31:
            return x, ir.integer(1 << count.value)
    return None


def _remainder(value: Value) -> tuple[Value, Value] | None:
    match value:
        case Op(op, (x, divisor)) if op in (ops.REMAINDER, ops.TRUNC_MOD, ops.MOD):
            return x, divisor
        case Op(ops.AND, (x, Const() as mask)) if 0 <= mask.value < i32.max and (mask.value + 1).bit_count() == 1:
            return x, ir.integer(mask.value + 1)
    return None


def _aimed(place: Place, address: Value) -> Place:
    return place._replace(indices=(address,)) if place.indices else place._replace(path=(address,))


class _Addresser(IntegerLowering):
    def __init__(
        self,
        storages: dict[ir.Root, Declared],
        compilation: Compilation,
        givens: Givens,
        functions: dict[ir.Function, ir.Function],
    ) -> None:
        super().__init__(compilation, givens)
        self.storages, self.compilation, self.functions = storages, compilation, functions
        self.seen: set[ir.Node] = set()
        # The address arithmetic that is in scope.
        self.known: Scoped[tuple[ops.OpDef, tuple[Value, ...]], Value] = Scoped()
        # For a value x, the first one in scope that the user named and that is x plus a constant.
        self.anchors: Scoped[Value, tuple[Value, int]] = Scoped()

    def block(self, old: ir.Block) -> ir.Block:
        self.known.open()
        self.anchors.open()
        new = super().block(old)
        self.known.close()
        self.anchors.close()
        return new

    def _confined(self, index: Value, extent: int) -> Value:
        """`index`, made safe for local or shared memory, where a stray access could take the process down."""
        low, high = self.ranges.interval(index)
        if isinstance(index, Const):
            return ir.integer(min(max(low, 0), extent - 1))
        if low >= 0:
            return index if high < extent else self.op(ops.MIN, index, extent - 1)
        return self.op(ops.CLAMP, index, 0, extent - 1)

    def visit(self, node: ir.Node) -> Value | None:
        self.copying = node in self.seen
        self.seen.add(node)
        if isinstance(node, ir.Access):
            return self._access(node)
        if isinstance(node, ir.Call):
            return self.emit(replace(node, function=self._function(node.function), args=self.each(node.args)))
        if isinstance(node, Op) and node.op is ops.EXTRACT:
            source, *path = self.each(node.args)
            if ir.component(source.type.shape, path) is None:
                return self.emit(replace(node, args=(source, *map(self._confined, path, source.type.shape))))
        new = super().visit(node)
        if isinstance(node, Op) and node.name and node.type is i32 and new and (found := shifted(new)):
            self.anchors[found[0]] = self.anchors.get(found[0]) or (new, found[1])
        return new

    def _function(self, function: ir.Function) -> ir.Function:
        if function not in self.functions:
            inner = _Addresser({}, self.compilation, {}, self.functions)
            body = inner.block(function.body)
            self.functions[function] = replace(function, body=body, results=inner.each(function.results))
        return self.functions[function]

    def _access(self, node: ir.Access) -> Value | None:
        place = self.place(node.place)
        root, shape = place.root, place.target.shape
        value = None if isinstance(node, ir.Load) else self.value(node.value)
        if not (shape and isinstance(root, ir.Array) and root.type.component_stride is None):
            return self._perform(node, place, value)
        # Planes whose distance is only known at launch are reached one by one.
        parts = [None] * place.target.size if value is None else parts_of(self, value)
        results = [
            self._perform(node, place._replace(path=ir.path_to(shape, number)), part)
            for number, part in enumerate(parts)
        ]
        return None if isinstance(node, ir.Store) else self.make(shape, [each for each in results if each])

    def _perform(self, node: ir.Access, logical: Place, value: Value | None) -> Value | None:
        place = self._address(logical)
        if value is None:
            return self._load(place, logical.guard)
        if not isinstance(node, ir.Atomic):
            self.store(place, value)
            return None
        return self.atomic(node.op, place, value)

    def _load(self, place: Place, guard: Value | None) -> Value:
        """A branch round a doubtful load would keep it from overlapping with others, so some element is always read."""
        if guard is None:
            return self.load(place)
        root = place.root
        if isinstance(root, ir.Array) and root.type.ends_in_zeros:
            spare = (root.type.count or 0) * (1 if place.indices else root.element.size)
            at = place.operands[0]
            match guard:
                case Op(op=ops.LT, args=(Op(op=ops.CAST, args=(index,)) as unsigned, Const(value=limit))) if (
                    index is at and unsigned.type is u32 and limit == spare
                ):
                    return self.load(_aimed(place, self.cast(self.op(ops.MIN, unsigned, spare), i32)))
            return self.load(_aimed(place, self.op(ops.SELECT, guard, at, spare)))
        stand_in = _aimed(place, self.zero_unless(guard, place.operands[0]))
        return self.zero_unless(guard, self.load(stand_in))

    def _address(self, place: Place) -> Place:
        root, element = place.root, place.root.element
        if isinstance(root, ir.Cell):
            if not place.path:
                return place
            if is_native(element):
                return Place(root, (), tuple(map(self._confined, place.path, element.shape)))
            return Place(root, (), (self._confined(self._component(place), element.size),))
        extents: tuple[Value, ...]
        if isinstance(root, ir.Shared):
            layout, extents = ArrayType(element, root.shape), tuple(map(ir.integer, root.shape))
            base, offset = self._number(layout, extents, place.indices)
            base, offset = self._confined(self._plus(base, offset), layout.count or 1), 0
        else:
            layout, extents = root.type, root.extents
            base, offset = self._number(layout, extents, place.indices)
        if not place.path or self.storages[root].lanes > 1:
            return Place(root, (self._plus(base, offset),), place.path)

        component = self._component(place)
        if isinstance(root, ir.Shared):
            component = self._confined(component, element.size)
        stride = layout.component_stride
        if not layout.planar:
            base, offset = self.op(ops.MUL, base, element.size), offset * element.size
        if isinstance(component, Const) and stride is not None:
            offset += component.value * stride
        else:
            plane = reduce(self._times, extents) if stride is None else ir.integer(stride)
            base = self.op(ops.ADD, base, self.op(ops.MUL, component, plane))
        return Place(root, (), (self._plus(base, offset),))

    def _component(self, place: Place) -> Value:
        shape, path = place.root.element.shape, place.path
        known = ir.component(shape, path)
        if known is not None:
            return ir.integer(known)
        return path[0] if len(path) == 1 else self.op(ops.ADD, self.op(ops.MUL, path[0], shape[1]), path[1])

    def _number(self, layout: ArrayType, extents: Sequence[Value], indices: Sequence[Value]) -> tuple[Value, int]:
        """An element's number in memory order, as a value plus a constant."""
        base: Value = _ZERO
        offset = 0
        for axis in layout.axes:
            extent, (index, shift) = extents[axis], self._peel(indices[axis])
            if isinstance(extent, Const):
                offset *= extent.value
            elif offset:
                base, offset = self._shared(ops.ADD, base, ir.integer(offset)), 0
            base = self._join(base, extent, index)
            offset += shift - layout.starts[axis]
        return base, offset

    def _peel(self, index: Value) -> tuple[Value, int]:
        """`index` as a value plus a constant; where there is a choice, a value that has a name."""
        if isinstance(index, Const):
            return _ZERO, index.value
        index, shift = shifted(index) or (index, 0)
        if index.name is not None:
            return index, shift
        if anchor := self.anchors.get(index):
            named, ahead = anchor
            return named, shift - ahead
        match index:
            case Op(ops.EXTRACT, (vector, Const() as step)) if not isinstance(vector, Const):
                while found := shifted(vector, step.value):
                    vector, shift = found[0], shift + found[1]
                return self._shared(ops.EXTRACT, vector, step), shift
        return index, shift

    def _join(self, high: Value, extent: Value, low: Value) -> Value:
        """high * extent + low, which is x itself if those are the quotient and remainder of x."""
        if high is _ZERO:
            return low
        quotient, remainder = _quotient(high), _remainder(low)
        if quotient and remainder and remainder[1] is extent and self.ranges.interval(quotient[0])[0] >= 0:
            x = remainder[0]
            if quotient == (x, extent):
                return x
            # With more axes, (t / (a * b)) * a + (t / b) % a is t / b.
            match _quotient(x), quotient[1], extent:
                case (t, Const() as b), Const() as product, Const() as a if t is quotient[0]:
                    if product.value == a.value * b.value:
                        return x
        return self._shared(ops.ADD, self._times(high, extent), low).label(ADDRESS)

    def _times(self, a: Value, b: Value) -> Value:
        return self._shared(ops.MUL, a, b)

    def _plus(self, base: Value, offset: int) -> Value:
        return self.op(ops.ADD if offset > 0 else ops.SUB, base, ir.integer(abs(offset))) if offset else base

    def _shared(self, op: ops.OpDef, *args: Value) -> Value:
        key = op, args
        if (found := self.known.get(key)) is None:
            found = self.known[key] = self.op(op, *args)
        return found
