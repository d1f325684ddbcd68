"""`ti.activate`, `ti.append` and their kin."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from glisk.runtime.arrays.captures import captures
from glisk.runtime.arrays.fields import Field, StructField
from glisk.runtime.arrays.trees import SNode
from glisk.runtime.launch.virtual_code import confined
from glisk.runtime.sparse.layout import Level
from glisk.runtime.sparse.lowering import SparseLowering
from glisk.runtime.sparse.sweeps import Sweeper
from glisk.runtime.sparse.usage import Visit
from glisk.runtime.sparse.walks import ZERO, Cell
from glisk.transpiler import ir
from glisk.transpiler.errors import KernelIndexError, KernelRuntimeError, KernelTypeError
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.values import expr
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.structs import Struct, replace, snapshot
from glisk.transpiler.ir import Value, ops
from glisk.transpiler.ir.types import i32


def usage(level: Level) -> SparseLowering:
    level.structure.use()
    return captures.get().lowering(SparseLowering)


def sweeper(level: Level) -> Sweeper:
    return Sweeper(current().builder, usage(level))


def _block(what: str, given: Any) -> Any:
    """A field stands for the block that it is placed in."""
    current(f"`ti.{what}`")
    node = given._node if isinstance(given, Field) else given
    if not isinstance(node, SNode):
        raise KernelTypeError(f"`ti.{what}` takes a block, such as `x.parent()`, not {type(given).__name__}")
    return node


def _level(what: str, node: Any, kinds: Sequence[str]) -> Level:
    level: Level | None = getattr(node, "_level", None)
    if level is None or level.kind not in kinds:
        wanted = " or ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
        found = level.kind if level else "dense"
        raise KernelTypeError(f"`ti.{what}` needs a {wanted} block, and this one is {found}")
    return level


def _coordinates(node: Any, key: object, is_write: bool, of_a_list: bool = False) -> tuple[list[Value], Value]:
    """Of a cell, or of a whole list. There, an index along the list may be given too, and is ignored."""
    indices = [expr.index_value(index) for index in expr.flat_indices(key)]
    shape, starts = list(node.shape), list(node._offset or (0,) * len(node.shape))
    if of_a_list:
        along = _along(node._level)
        indices = indices[:along] + indices[along + (len(indices) == len(shape)) :]
        del shape[along], starts[along]
    if len(indices) != len(shape):
        raise KernelIndexError(f"this takes {len(shape)} indices for a block of shape {node.shape}, not {len(indices)}")
    bounds = ir.Bounds(captures.get().name_of(node) or "block", tuple(starts), tuple(shape), True, is_write)
    return confined(current().builder, bounds, indices)


def _along(level: Level) -> int:
    """Which of its indices runs along a list."""
    return list(level.extents).index(*level.splits)


def is_active(node: Any, indices: object) -> Any:
    """1 if the block's cell is active, along with all those above it, and otherwise 0."""
    node, b = _block("is_active", node), current().builder
    coordinates, active = _coordinates(node, indices, is_write=False)
    if level := getattr(node, "_level", None):
        usage(level).observed.add(level.structure)
        active = b.op(ops.AND, active, sweeper(level).find_active(level, coordinates)[1])
    return Expr(active)


def activate(node: Any, indices: object) -> None:
    """Activate the block's cell, and those above it."""
    node = _block("activate", node)
    coordinates, inside = _coordinates(node, indices, is_write=True)
    if level := getattr(node, "_level", None):
        with current().builder.when(inside):
            sweeper(level).activate(level, coordinates)


def deactivate(node: Any, indices: object) -> None:
    """Deactivate and zero the block's cell, and all that is under it. For a dynamic block, empty the list."""
    node = _block("deactivate", node)
    level = _level("deactivate", node, ("pointer", "bitmasked", "dynamic"))
    walker, is_list = sweeper(level), level.kind == "dynamic"
    coordinates, inside = _coordinates(node, indices, is_write=True, of_a_list=is_list)
    usage(level).deactivated[level.structure] = None
    captures.get().refuse_gradient("deactivates cells of a sparse field", current().builder.position)
    node._seal()
    with current().builder.when(inside):
        if is_list:
            assert level.parent
            walker.empty(level, walker.find(level.parent, coordinates))
        else:
            walker.deactivate(level, coordinates)


def length(node: Any, indices: object) -> Any:
    """How many items a dynamic block's list has."""
    node, b = _block("length", node), current().builder
    level = _level("length", node, ("dynamic",))
    walker, (coordinates, inside) = sweeper(level), _coordinates(node, indices, is_write=False, of_a_list=True)
    usage(level).observed.add(level.structure)
    assert level.parent
    items = b.load(walker.length(level, walker.find(level.parent, coordinates)))
    return expr.widened(b.zero_unless(inside, b.op(ops.MIN, items, level.count)))


def append(node: Any, indices: object, val: Any) -> Any:
    """Add an item to a dynamic block's list, and give its index. With several fields there, `val` has one for each."""
    given, node, b = node, _block("append", node), current().builder
    level = _level("append", node, ("dynamic",))
    items = _items(given, node, snapshot(val))
    walker, (coordinates, inside) = sweeper(level), _coordinates(node, indices, is_write=True, of_a_list=True)
    used, parent, result = usage(level), level.parent, current().new_cell(i32, "position")
    assert parent
    b.store(result, ZERO)
    with b.when(inside):
        walker.activate(parent, coordinates)
        with b.when(walker.exists(parent, above := walker.find(parent, coordinates))):
            b.store(result, position := b.atomic(ops.ADD, count := walker.length(level, above), ir.integer(1)))
            with b.when(b.op(ops.GE, position, level.count)):
                b.atomic(ops.MIN, count, ir.integer(level.count))
                message = f"this list is full: its dynamic block was declared to hold {level.count:,} items"
                b.emit(ir.Report((message,), (), KernelRuntimeError, position=b.position))
            with b.when(b.op(ops.LT, position, level.count)):
                chunk, local = walker.split(position, level.chunk)
                cell = Cell(walker.claim(level, above, chunk), local)
                coordinates.insert(_along(level), position)
                for field, item in items:
                    at = tuple(b.op(ops.ADD, *axis) for axis in zip(coordinates, field.offset, strict=True))
                    used.visits.append(Visit(level, field.offset, at, cell))
                    replace(field._kernel_view().element(at), item)
    return expr.widened(b.load(result))


def _items(given: Any, node: Any, value: Any) -> list[tuple[Any, Any]]:
    """Each field, with its part of the value."""
    if isinstance(given, Field):
        return [(given, given._type.cast(value) if isinstance(given, StructField) else value)]
    fields = (node if node._kind == "dynamic" else node._parent)._fields
    parts = [value] if len(fields) == 1 and not isinstance(value, Struct) else _leaves(value)
    if len(parts) != len(fields):
        raise KernelTypeError(f"the list has {len(fields)} fields, but the item has {len(parts)} parts")
    return list(zip(fields, parts, strict=True))


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, Struct):
        return [x for part in value._entries.values() for x in (_leaves(part) if isinstance(part, Struct) else [part])]
    return list(value) if isinstance(value, list | tuple) else [value]


class List:
    """What `x[i]` is in a kernel, if `x` has one more axis, and that is dynamic."""

    def __init__(self, field: Any, indices: Sequence[Any]) -> None:
        self._field, self._indices = field, [snapshot(index) for index in indices]

    def append(self, item: Any) -> Any:
        return append(self._field, self._indices, item)

    def length(self) -> Any:
        return length(self._field, self._indices)

    def deactivate(self) -> None:
        deactivate(self._field, self._indices)

    def _handed_out(self) -> List:
        return self
