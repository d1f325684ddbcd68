"""Taichi's way of giving fields a shape: `root.dense(ti.ij, 64).place(x)`.

A tree decides each field's shape, offset and order of axes. Every field still gets memory of its own.
Sparse and quantised fields are built on kernels, so their packages lie above this one, and load on first use.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NoReturn
from weakref import WeakSet

from glisk.runtime import session
from glisk.runtime.arrays.shapes import MAX_AXES, ShapeError, checked_shape, integers
from glisk.runtime.arrays.storage import Storage
from glisk.transpiler import ir
from glisk.transpiler.errors import KernelRuntimeError, KernelTypeError
from glisk.transpiler.frontend.values.arrays import Indexable, View
from glisk.transpiler.frontend.values.matrix import Vector

_NO_DATA = "a block holds no data of its own: index the fields placed in it"


# The number of each axis that a block divides, and into how many parts.
Splits = list[tuple[int, int]]


@dataclass(frozen=True)
class Axis:
    number: int


def axes(*numbers: int) -> list[Axis]:
    """Axes by number, for `dense`: `ti.ij` is `axes(0, 1)`."""
    for number in numbers:
        if not 0 <= number < MAX_AXES:
            raise ShapeError(f"axes are numbered from 0 to {MAX_AXES - 1}, so there is no axis {number}")
    return [Axis(number) for number in numbers]


class SNodeTree:
    """The fields placed under one root."""

    _numbers = itertools.count()

    def __init__(self, finalized: bool) -> None:
        self._number = next(self._numbers)
        self.finalized = finalized
        self.destroyed = False
        self.storages: WeakSet[Storage] = WeakSet()
        self.fields: WeakSet[Any] = WeakSet()
        # Those with only dense blocks above them.
        self.sparse_nodes: WeakSet[SNode] = WeakSet()

    @property
    def id(self) -> int:
        self._check_alive()
        return self._number

    def _check_alive(self) -> None:
        if self.destroyed:
            raise KernelRuntimeError("this tree of fields has already been destroyed")

    def destroy(self) -> None:
        """Free the fields' memory now."""
        self._check_alive()
        if any(field._elements for field in self.fields):
            session.check_logs()  # or reading them one last time could raise half-way through
        self.destroyed = True
        for storage in list(self.storages):
            storage.discard("belongs to a tree that has been destroyed")
        session.current().forget_launches()


class Cells(View):
    def __init__(self, shape: tuple[int, ...], offset: tuple[int, ...]) -> None:
        self._ranges = list(zip(offset or (0,) * len(shape), shape, strict=True))

    def bounds(self) -> list[tuple[ir.Value, ir.Value]]:
        return [(ir.integer(start), ir.integer(start + extent)) for start, extent in self._ranges]

    def element(self, indices: object) -> NoReturn:
        raise KernelTypeError(_NO_DATA)


class SNode(Indexable):
    """A block of cells, each of which holds the blocks and fields placed under it. A kernel can loop over it."""

    _offset: tuple[int, ...] = ()
    _kind = "dense"

    def __init__(self, tree: SNodeTree, parent: SNode | None = None, splits: Iterable[tuple[int, int]] = ()) -> None:
        self._tree = tree
        self._parent = parent
        # Each axis's extent so far, in the order that the axes were last split, outermost first.
        self._extents: dict[int, int] = dict(parent._extents) if parent else {}
        for axis, extent in splits:
            self._extents[axis] = self._extents.pop(axis, 1) * extent

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._extents[axis] for axis in sorted(self._extents))

    @property
    def _order(self) -> tuple[int, ...]:
        return tuple(map(sorted(self._extents).index, self._extents))

    def dense(self, axes: Axis | Iterable[Axis], dimensions: Any) -> SNode:
        """A block with these extents along these axes; one extent serves for all."""
        return self._child(self._splits("dense", axes, dimensions))

    def pointer(self, axes: Axis | Iterable[Axis], dimensions: Any) -> SNode:
        """A block whose cells take memory only while they are active."""
        return self._sparse_child("pointer", self._splits("pointer", axes, dimensions))

    def bitmasked(self, axes: Axis | Iterable[Axis], dimensions: Any) -> SNode:
        """A block whose cells all take memory, and have a bit each to say which are active."""
        return self._sparse_child("bitmasked", self._splits("bitmasked", axes, dimensions))

    def dynamic(self, axis: Axis | Iterable[Axis], dimension: int, chunk_size: int | None = None) -> SNode:
        """A list of up to `dimension` cells, which takes memory as it grows."""
        return self._sparse_child("dynamic", self._splits("dynamic", axis, dimension), chunk_size)

    def hash(self, *arguments: Any, **options: Any) -> NoReturn:
        raise KernelRuntimeError("there are no `hash` blocks, as in Taichi 1.7\nUse `pointer`, which may be as large.")

    def quant_array(self, axes: Axis | Iterable[Axis], dimensions: Any, max_num_bits: int) -> SNode:
        """A block whose cells, of one quantised field, all lie in one word of this many bits."""
        splits = self._splits("quant_array", axes, dimensions)
        made: SNode = import_module("glisk.runtime.quant").QuantArray(self, splits, max_num_bits)
        return made

    def _splits(self, kind: str, axes: Axis | Iterable[Axis], dimensions: Any) -> Splits:
        self._check_open()
        numbers = [axis.number for axis in ([axes] if isinstance(axes, Axis) else axes)]
        extents = checked_shape(dimensions)
        if len(extents) == 1:
            extents *= len(numbers)
        if len(extents) != len(numbers):
            raise ShapeError(f"`{kind}` was given {len(numbers)} axes, but {len(extents)} extents")
        return list(zip(numbers, extents, strict=True))

    def _child(self, splits: Splits) -> SNode:
        return SNode(self._tree, self, splits)

    def _sparse_child(self, kind: str, splits: Splits, chunk_size: int | None = None) -> SNode:
        made: SNode = import_module("glisk.runtime.sparse").SparseNode(self, kind, splits, chunk_size)
        return made

    def _check_open(self) -> None:
        """Raise unless blocks and fields can still be added."""

    def _adopt(self, field: Any) -> None:
        """The field is about to be placed here."""

    def _description(self) -> tuple[Hashable, list[Storage]]:
        """All that a kernel which uses it compiles in, and the memory that it may reach."""
        return None, []

    def place(self, *fields: Any, offset: Any = None) -> SNode:
        """Give fields this block's shape. `offset` is each axis's first index."""
        self._check_open()
        starts = () if offset is None else integers(offset, "an offset")
        if starts and len(starts) != len(self._extents):
            raise ShapeError(f"a block of shape {self.shape} cannot have the offset {starts}")
        for field in flattened(fields):
            leaf = self._child([])
            leaf._offset = starts
            field._place(leaf)
        return self

    def parent(self, n: int = 1) -> SNode | None:
        """The block `n` levels up, or None above the root."""
        return self if n <= 0 else self._parent and self._parent.parent(n - 1)

    def lazy_grad(self) -> None:
        """Give a `grad` to every field of floats that has been placed under this block."""
        self._give_twins("grad")

    def lazy_dual(self) -> None:
        self._give_twins("dual")

    def _give_twins(self, kind: str) -> None:
        for field in list(self._tree.fields):
            if self._contains(field._placed) and (field._is_virtual or not field._allocated.storage.fate):
                field._need(kind)

    def _contains(self, node: SNode | None) -> bool:
        return node is not None and (node is self or self._contains(node._parent))

    def deactivate_all(self) -> None:
        """Deactivate every cell of the sparse blocks at and under this one."""
        for node in list(self._tree.sparse_nodes):
            if self._contains(node) and not any(storage.fate for storage in node._description()[1]):
                node.deactivate_all()

    def _kernel_view(self) -> View:
        return Cells(self.shape, self._offset)

    def _read(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise KernelTypeError(_NO_DATA)

    _write = _fill = _read

    def __repr__(self) -> str:
        return "ti.root" if self is root else f"<ti.SNode of shape {self.shape}>"


sparse_trees: WeakSet[SNodeTree] = WeakSet()
root = SNode(SNodeTree(finalized=True))


class FieldsBuilder(SNode):
    """A root of its own, whose fields can be used once it is finalised, and freed together."""

    def __init__(self) -> None:
        super().__init__(SNodeTree(finalized=False))

    @property
    def finalized(self) -> bool:
        return self._tree.finalized

    def finalize(self, raise_warning: bool = True) -> SNodeTree:
        self._check_open()
        self._tree.finalized = True
        return self._tree

    def _check_open(self) -> None:
        if self.finalized:
            raise KernelRuntimeError("this FieldsBuilder has already been finalized")


def flattened(fields: Iterable[Any]) -> Iterator[Any]:
    for field in fields:
        if isinstance(field, list | tuple):
            yield from flattened(field)
        elif hasattr(type(field), "_place"):
            yield field
        else:
            raise ValueError(f"only fields can be placed, not {field!r}")


def deactivate_all_snodes() -> None:
    """Deactivate every cell of every sparse block."""
    for tree in list(sparse_trees):
        for node in list(tree.sparse_nodes) if tree.finalized else ():
            if not any(storage.fate for storage in node._description()[1]):
                node.deactivate_all()


def rescale_index(a: Any, b: Any, index: Any) -> Any:
    """The index into `b` that covers the same place as `index` does in `a`; each is a field or a block."""
    scaled = list(index)
    for axis, (old, new) in enumerate(zip(a.shape[: len(scaled)], b.shape, strict=False)):
        scaled[axis] = scaled[axis] // (old // new) if old > new else scaled[axis] * (new // old)
    return Vector(scaled)
