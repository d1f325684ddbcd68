"""An array that is larger than one binding is bound as several windows on its buffer. Each access picks its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.errors import CompilationError
from glisk.transpiler.ir import Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import ArrayType, Numeric
from glisk.transpiler.optimise.dead_code import remove_dead_code

# Every device can bind a buffer from a multiple of this, and shaders may touch whole vectors of the second size.
_ALIGNMENT, _PADDING = 256, 16
# Elements are numbered, and a window's scalars addressed, with an i32.
_MOST = 2**31 - 1


def split_large_arrays(task: ir.Task, compilation: Compilation) -> ir.Task:
    if compilation.assumptions.scalars is None:  # an export's host binds every array whole
        return task
    arrays = (root for root in access.effects(task.body).roots if isinstance(root, ir.Array))
    windows = {x: _windows(x, limit, task) for x in arrays if _bytes(x) > (limit := binding_bytes(x, compilation))}
    if not windows:
        return task
    return task.with_body(remove_dead_code(_Splitter(windows, compilation.fast_math).block(task.body)))


def binding_bytes(array: ir.Array, compilation: Compilation) -> int:
    return compilation.capabilities.max_buffer_bytes // _PADDING * _PADDING


def _bytes(array: ir.Array) -> int:
    if array.grows or array.type.count is None:
        return array.most_bytes
    return array.type.bytes(tuple(extent or 0 for extent in array.type.shape))


def _windows(array: ir.Array, limit: int, task: ir.Task) -> list[ir.Array]:
    """Each holds whole elements, unless the components lie in planes: then it holds scalars."""
    if (array.type.count or 0) > _MOST:
        message = f"`{array.name}` has {array.type.count:,} elements, and the limit is {_MOST:,}; split it"
        raise CompilationError(message, task.position)
    element: Numeric = array.element.scalar if array.type.planar else array.element
    each = element.size * element.scalar.numpy.itemsize
    size = min(limit, _MOST * element.scalar.numpy.itemsize)
    size -= size % math.lcm(each, _ALIGNMENT)
    kind, extents = ArrayType(element, (size // each,)), (ir.integer(size // each),)
    starts = range(0, _bytes(array), size)
    return [replace(array, type=kind, extents=extents, window=ir.Window(array, start, size)) for start in starts]


class _Splitter(Rewriter):
    def __init__(self, windows: dict[ir.Array, list[ir.Array]], fast_math: bool) -> None:
        super().__init__(fast_math)
        self._windows = windows

    def visit(self, node: ir.Node) -> Value | None:
        if not isinstance(node, ir.Access) or not isinstance(array := node.place.root, ir.Array):
            return super().visit(node)
        if array not in self._windows:
            return super().visit(node)
        place, value = self.place(node.place), None if isinstance(node, ir.Load) else self.value(node.value)
        number: Value = ir.integer(0)
        for axis in array.type.axes:
            coordinate = self.op(ops.SUB, place.indices[axis], array.starts[axis])
            number = self.op(ops.ADD, self.op(ops.MUL, number, array.extents[axis]), coordinate)
        number = self.zero_unless(place.guard, number).label("element")
        if array.type.planar:
            found = self._in_planes(node, array, place, number, value)
        else:
            found = self._perform(node, array, number, 0, place.path, value)
        return None if isinstance(node, ir.Store) else self.zero_unless(place.guard, found)

    def _in_planes(self, node: ir.Access, array: ir.Array, place: Place, number: Value, value: Value | None) -> Value:
        shape, stride = array.element.shape, array.type.component_stride
        assert stride is not None
        if not place.path:
            parts = [None] * array.element.size if value is None else self.components(value)
            return self.make(
                shape, [self._perform(node, array, number, k * stride, (), x) for k, x in enumerate(parts)]
            )
        result = self.variable("component", ir.const(array.element.scalar, 0))
        for k in range(array.element.size):
            steps = zip(place.path, ir.path_to(shape, k), strict=True)
            with self.when(self.all_of(self.op(ops.EQ, *pair) for pair in steps)):
                self.store(result, self._perform(node, array, number, k * stride, (), value))
        return self.load(result)

    def _perform(
        self, node: ir.Access, array: ir.Array, number: Value, first: int, path: Sequence[Value], value: Value | None
    ) -> Value:
        """Access the item `first + number`, counting through the windows."""
        windows = self._windows[array]
        each, count = windows[0].type.count or 1, array.type.count or _MOST
        reached = range(first // each, min((first + count - 1) // each + 1, len(windows)))
        target = Place(windows[0], (), tuple(path)).target
        result, rest = self.variable("value", ir.const(target, 0)), ir.Block()
        for k in reversed(reached):
            self.open()
            place = Place(windows[k], (self.op(ops.ADD, number, first - k * each),), tuple(path))
            if value is None:
                self.store(result, self.load(place))
            elif isinstance(node, ir.Atomic):
                self.store(result, self.atomic(node.op, place, value))
            else:
                self.store(place, value)
            here = self.close()
            if k != reached[-1]:
                self.open()
                self.branch(self.op(ops.LT, number, (k + 1) * each - first), here, rest)
                here = self.close()
            rest = here
        self.splice(rest)
        return self.load(result)
