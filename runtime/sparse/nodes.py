"""Sparse blocks and the fields under them, as Python and the front end see them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.arrays import trees
from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.numeric import refuse_in_kernel
from glisk.runtime.arrays.shapes import ShapeError, integers
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.arrays.trees import SNode, Splits
from glisk.runtime.launch.kernel import kernel
from glisk.runtime.launch.virtual import Given, Table, VirtualField, active_indices, padded
from glisk.runtime.sparse import operations
from glisk.runtime.sparse.layout import Column, Level, Structure
from glisk.runtime.sparse.operations import deactivate, sweeper, usage
from glisk.runtime.sparse.usage import Visit
from glisk.runtime.sparse.walks import ZERO
from glisk.transpiler import ir
from glisk.transpiler.errors import KernelRuntimeError, KernelSyntaxError, NotSupported
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.state.nests import Nest, loop_nest
from glisk.transpiler.frontend.values.arrays import ArrayView, Indexable, View
from glisk.transpiler.ir import ops
from glisk.transpiler.language import grouped, static


class SparseNode(SNode):
    """A `pointer`, `bitmasked` or `dynamic` block, or any under one."""

    def __init__(self, parent: SNode, kind: str, splits: Splits, chunk_size: int | None = None) -> None:
        refuse_in_kernel(f"`{kind}`", "Declare the block beforehand.")
        super().__init__(parent._tree, parent, splits)
        if kind == "dynamic":
            if len(splits) != 1 or splits[0][0] in parent._extents:
                raise ShapeError("`dynamic` takes one axis, which no block above it may have divided")
            if chunk_size is not None and integers(chunk_size, "`chunk_size`")[0] < 1:
                raise ShapeError(f"`chunk_size` must be positive, not {chunk_size}")
        if isinstance(parent, SparseNode):
            above = parent._level
        else:
            above = Structure(self._tree, list(parent._extents.items())).top
            self._tree.sparse_nodes.add(self)
            trees.sparse_trees.add(self._tree)
        self._level: Level = above.child(kind, splits, chunk_size)
        self._kind = kind
        self._children: list[SparseNode] = []
        # What has been placed in it, in order.
        self._fields: list[Any] = []
        if isinstance(parent, SparseNode) and splits:
            parent._children.append(self)

    def _child(self, splits: Splits) -> SNode:
        return SparseNode(self, "dense", splits)

    def _adopt(self, field: Any) -> None:
        SparseField._take_over(field)
        field._column = self._level.add_column(field._element, f"{field._label} of shape {self.shape}")
        self._tree.fields.add(field)
        assert isinstance(self._parent, SparseNode)
        self._parent._fields.append(field)
        for twin in field._twins:
            if twin._placed is None:
                SparseField._take_over(twin)

    def _description(self) -> tuple[Hashable, list[Storage]]:
        return (self._level.token, self._offset), self._level.structure.storages

    def _kernel_view(self) -> View:
        return _ActiveCells(self)

    def _seal(self) -> None:
        """Code is about to be made that zeroes its fields, so their twins can wait no longer for memory."""
        structure = self._level.structure
        for field in list(self._tree.fields):
            if isinstance(field, SparseField) and field._column.level.structure is structure:
                _ = [twin._column for twin in field._twins if isinstance(twin, SparseField)]
        structure.is_sealed = True

    def _no_activate(self) -> None:
        usage(self._level).unactivated.add(self._level)

    def deactivate_all(self) -> None:
        refuse_in_kernel("`deactivate_all`", "Loop over the block, and call `ti.deactivate`.")
        if not isinstance(self._parent, SparseNode):
            self._level.structure.clear()
        elif self._kind != "dense":
            _deactivate_each(self._parent if self._kind == "dynamic" else self, self)
        else:
            for child in self._children:
                child.deactivate_all()

    def _set_active(self, rows: NDArray[Any]) -> None:
        """Make just these cells active. Those that are already keep what they hold."""
        distinct, counts = np.unique(np.concatenate([active_indices(self), rows, rows]), axis=0, return_counts=True)
        for operation, chosen in ((deactivate, distinct[counts == 1]), (operations.activate, rows)):
            if len(chosen):
                _apply(operation, self, padded(chosen))

    def __repr__(self) -> str:
        return f"<ti.SNode of shape {self.shape}, {self._kind}>"


@kernel
def _deactivate_each(cells: Given, node: Given) -> None:
    for cell in grouped(cells):
        deactivate(node, cell)


@kernel
def _apply(operation: Given, node: Given, rows: Table) -> None:
    for k in range(rows.shape[0]):
        operation(node, [rows[k, axis] for axis in static(range(len(node.shape)))])


@contextmanager
def _active_cells(
    level: Level, starts: tuple[int, ...], names: Sequence[str], parallel: bool, group_size: int | None
) -> Iterator[Sequence[ir.Value]]:
    tracer, used, walker = current(), usage(level), sweeper(level)
    if not tracer.at_top_level:
        raise KernelSyntaxError("a loop over a sparse field, or its `fill`, must be under no `if` or other loop")
    used.observed.add(level.structure)
    used.looped[level] = None
    if level.structure in used.deactivated:
        walker.collect(level.structure)
    with loop_nest(["item"], [(ZERO, walker.prepare(level))], parallel, group_size=group_size) as (item,):
        b, (cell, coordinates, is_active) = tracer.builder, walker.visit(level, item)
        b.branch(b.op(ops.NOT, is_active), (ir.Continue(position=b.position),))
        axes = zip(coordinates, starts, names, strict=True)
        indices = tuple(b.op(ops.ADD, coordinate, start).label(name) for coordinate, start, name in axes)
        used.visits.append(Visit(level, starts, indices, cell))
        yield indices


class _ActiveCells(trees.Cells):
    def __init__(self, node: SparseNode) -> None:
        super().__init__(node.shape, node._offset)
        self._level = node._level

    def cells(self, names: Sequence[str], parallel: bool, group_size: int | None = None) -> Nest:
        return _active_cells(self._level, tuple(start for start, _ in self._ranges), names, parallel, group_size)


class SparseView(ArrayView):
    def __init__(self, root: ir.Array, component: int | None, level: Level) -> None:
        super().__init__(root, component)
        self._level = level

    def cells(self, names: Sequence[str], parallel: bool, group_size: int | None = None) -> Nest:
        return _active_cells(self._level, self._root.starts, names, parallel, group_size)

    def list_at(self, owner: Indexable, indices: Sequence[Any]) -> Any:
        return operations.List(owner, indices) if self._level.kind == "dynamic" else None


class SparseField(VirtualField):
    _adjective = "sparse"

    @cached_property
    def _column(self) -> Column:
        """A twin that has not been placed lies beside its field."""
        node = self._placed = self._node
        if not isinstance(node, SparseNode):
            raise KernelRuntimeError(f"{self._label} has lost its sparse block")
        return node._level.add_column(self._element, self._title)

    def _place(self, node: SNode) -> None:
        if self._placed is None and not isinstance(node, SparseNode):
            self.__class__ = type(self).__bases__[0]
            return self._place(node)
        super()._place(node)

    def _description(self) -> tuple[Hashable, list[Storage]]:
        return self._token, self._column.level.structure.storages

    def _component_view(self, component: int | None) -> SparseView:
        column = self._column
        used = usage(column.level)
        if column not in used.stand_ins:
            used.stand_ins[column] = self._stand_in()
            used.twinned.update([column] * bool(self._twins))
        return SparseView(used.stand_ins[column], component, column.level)

    @property
    def _twins(self) -> list[Any]:
        return [twin for twin in map(vars(self).get, ("grad", "dual")) if twin is not None]

    @property
    def _allocated(self) -> Contents | None:  # type: ignore[override]
        """For autodiff, which takes a twin's memory to be laid out as its field's is."""
        if self._placed is None and self._primal is None:
            return None
        if self._primal is not None and self._primal._node._description()[0] != self._node._description()[0]:
            raise NotSupported(f"Glisk does not support a gradient that is not placed beside its field: {self._title}")
        return self._column.contents

    def _checksum(self) -> int:
        return self._column.level.structure.checksum(self._column)

    def append(self, item: Any) -> Any:
        """In a kernel, for a field that is one dynamic list. With more axes, it is `x[i].append(item)`."""
        return operations.append(self, [], item)

    def length(self) -> Any:
        return operations.length(self, [])

    def deactivate(self) -> None:
        deactivate(self, [])
