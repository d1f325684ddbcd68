"""Fields, ndarrays and shared arrays, as kernels see them.

The runtime's classes derive from `Indexable`. In a kernel, subscripts, `fill` and loops go through
`_kernel_view()`; in Python scope they go to `_read`, `_write` and `_fill`. Any other attribute (`shape`,
`dtype`, a struct field's members) is read as plain Python in both scopes.

An ndarray argument has no Python object in a kernel: the runtime passes `trace` an `ArrayView`, or a
`StructArrayView` of one array for each member.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, cast

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelIndexError, KernelSyntaxError
from glisk.transpiler.frontend.state.context import active_tracer, current
from glisk.transpiler.frontend.state.nests import Nest, loop_nest
from glisk.transpiler.frontend.values import expr
from glisk.transpiler.frontend.values.datatypes import MatrixType
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import Computed, PythonValue, Shape
from glisk.transpiler.frontend.values.structs import Assignable, Struct, StructType, replace, snapshot
from glisk.transpiler.frontend.values.tensors import Subscript
from glisk.transpiler.ir import ops, types


class Indexable:
    def _kernel_view(self) -> View:
        """Its memory in the IR. Within one trace, the same memory must be the same `ir.Array`."""
        raise NotImplementedError

    def _read(self, key: Subscript) -> Computed:
        raise NotImplementedError

    def _write(self, key: Subscript, value: PythonValue) -> None:
        raise NotImplementedError

    def _fill(self, value: PythonValue) -> None:
        raise NotImplementedError

    def __getitem__(self, key: Subscript) -> Computed:
        if active_tracer.get() is None:
            return self._read(key)
        return self._element_at(key)._handed_out()

    def _element_at(self, key: Subscript) -> Assignable:
        view, indices = self._kernel_view(), expr.flat_indices(key)
        if any(isinstance(index, slice) for index in indices):
            raise KernelSyntaxError("an array cannot be sliced in a kernel\nLoop over the indices instead.")
        if len(indices) != (rank := len(view.bounds())):
            if len(indices) == rank - 1 and (row := view.list_at(self, indices)) is not None:
                return cast(Assignable, row)
            advice = "" if rank else "\nAn array without axes is indexed `[None]`."
            raise KernelIndexError(f"the array has {rank} dimensions, but got {len(indices)} indices{advice}")
        return view.element([expr.index_value(index) for index in indices])

    def __setitem__(self, key: Subscript, value: object) -> None:
        if active_tracer.get() is None:
            self._write(key, value)
        else:
            replace(self._element_at(key), value)

    def fill(self, value: object) -> None:
        """Set every element. A scalar stands for all of an element's components and members."""
        tracer = active_tracer.get()
        if tracer is None:
            return self._fill(value)
        view, value = self._kernel_view(), snapshot(value)
        if isinstance(view, StructArrayView) and not isinstance(value, Struct | dict):
            value = view.element_type.filled_with_scalar(value)
        with view.cells(["i"] * len(view.bounds()), parallel=tracer.at_top_level) as indices:
            view.element(indices)._assign(value)


class View(Indexable):
    def bounds(self) -> list[tuple[ir.Value, ir.Value]]:
        """Each axis's first index, and one past its last."""
        raise NotImplementedError

    def element(self, indices: Sequence[ir.Value]) -> Assignable:
        raise NotImplementedError

    def cells(self, names: Sequence[str], parallel: bool, group_size: int | None = None) -> Nest:
        """The loop over its cells: all of them, unless it is sparse."""
        return loop_nest(names, self.bounds(), parallel, group_size=group_size)

    def list_at(self, owner: Indexable, indices: Sequence[Computed]) -> Any:
        """If its last axis is dynamic, the list that the other indices pick."""
        return None

    def roots(self) -> list[ir.Root]:
        return []

    def _kernel_view(self) -> View:
        return self

    def __iter__(self) -> NoReturn:
        raise KernelSyntaxError("an array's indices are visited by a run-time `for` loop, and cannot be unrolled")


class ArrayView(View):
    """An array of scalars, vectors or matrices; or, given its row-major number, one `component` of each element.

    With `clamp`, indices that are out of range mean the nearest element.
    """

    def __init__(
        self,
        root: ir.Array | ir.Shared,
        component: int | None = None,
        clamp: bool = False,
        grad: ir.Array | None = None,
    ) -> None:
        self._root, self._grad = root, grad
        self._path = () if component is None else ir.path_to(root.element.shape, component)
        self._clamp = clamp
        self._extents = root.extents if isinstance(root, ir.Array) else tuple(map(ir.integer, root.shape))

    def bounds(self) -> list[tuple[ir.Value, ir.Value]]:
        starts = self._root.type.starts if isinstance(self._root, ir.Array) else (0,) * len(self._extents)
        return [
            (ir.integer(start), current().builder.op(ops.ADD, extent, start))
            for start, extent in zip(starts, self._extents, strict=True)
        ]

    def element(self, indices: Sequence[ir.Value]) -> Expr:
        if self._clamp:
            b = current().builder
            current().clamped.add(self._root)
            indices = [
                b.op(ops.MAX, b.op(ops.MIN, index, b.op(ops.SUB, stop, 1)), start)
                for index, (start, stop) in zip(indices, self.bounds(), strict=True)
            ]
        elif any(isinstance(i, ir.Const) and i.value < 0 for i in indices) and any(
            isinstance(extent, ir.Param) for extent in self._extents
        ):
            raise expr.NegativeIndex("an ndarray's index cannot be negative\nCount from its `shape` instead.")
        return Expr.at(ir.Place(self._root, tuple(indices), self._path))

    @property
    def shape(self) -> tuple[Computed, ...]:
        return tuple(extent.value if isinstance(extent, ir.Const) else expr.widened(extent) for extent in self._extents)

    @property
    def dtype(self) -> types.Scalar:
        return self._root.element.scalar

    @property
    def grad(self) -> ArrayView:
        if self._grad is None:
            raise KernelSyntaxError(f"`{self._root.name}` has no `grad`\nMake it with `needs_grad=True`.")
        return ArrayView(self._grad, clamp=self._clamp)

    def roots(self) -> list[ir.Root]:
        return [self._root]

    def element_shape(self) -> Shape:
        return () if self._path else self._root.element.shape

    @property
    def element_type(self) -> types.Scalar | MatrixType:
        rank = len(self.element_shape())
        return MatrixType(self.n, self.m, self.dtype, rank) if rank else self.dtype

    @property
    def n(self) -> int:
        return (*self.element_shape(), 1)[0]

    @property
    def m(self) -> int:
        return (*self.element_shape(), 1, 1)[1]


class StructArrayView(View):
    """An array of structs, kept as one array of the same shape for each member."""

    def __init__(self, element_type: StructType, members: Mapping[str, Indexable]) -> None:
        self.element_type = element_type
        self._members = members

    def bounds(self) -> list[tuple[ir.Value, ir.Value]]:
        return self._first.bounds()

    def cells(self, names: Sequence[str], parallel: bool, group_size: int | None = None) -> Nest:
        return self._first.cells(names, parallel, group_size)

    def list_at(self, owner: Indexable, indices: Sequence[Computed]) -> Any:
        return self._first.list_at(owner, indices)

    @property
    def _first(self) -> View:
        return next(iter(self._members.values()))._kernel_view()

    def roots(self) -> list[ir.Root]:
        return [root for member in self._members.values() for root in member._kernel_view().roots()]

    def element(self, indices: Sequence[ir.Value]) -> Struct:
        places: dict[str, object] = {name: x._kernel_view().element(indices) for name, x in self._members.items()}
        return Struct._over(self.element_type, places)

    @property
    def shape(self) -> tuple[Computed, ...]:
        shape: tuple[Computed, ...] = getattr(next(iter(self._members.values())), "shape")  # noqa: B009
        return shape
