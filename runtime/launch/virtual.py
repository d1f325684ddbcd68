"""Fields that have no memory of their own, as Python code uses them: sparse and quantised ones. Kernels do the work."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Mapping
from functools import cache, cached_property, partial
from itertools import count, takewhile
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from glisk.runtime import session, stream
from glisk.runtime.arrays.captures import VIRTUAL, captures
from glisk.runtime.arrays.elements import Indices
from glisk.runtime.arrays.fields import MatrixField, NumericField, ScalarField
from glisk.runtime.arrays.ndarrays import ndarray
from glisk.runtime.arrays.numeric import NumericArray, View, numbers, refuse_in_kernel, user_type
from glisk.runtime.arrays.shapes import HostIndexError, ShapeError, host_indices
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.launch.kernel import kernel
from glisk.transpiler import ir
from glisk.transpiler.errors import KernelRuntimeError, KernelRuntimeTypeError, NotSupported
from glisk.transpiler.frontend.values.annotations import NDArray as Array
from glisk.transpiler.frontend.values.annotations import Template
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.ir.types import ArrayType, i32
from glisk.transpiler.language import Vector, atomic_add, grouped, static

# A field that is declared larger than this is read as a list of its active cells.
_MOST_DENSE_BYTES = 1 << 24
Given: Any = Template()
Table: Any = Array()


class NoMemory(NotSupported, KernelRuntimeError):
    pass


class VirtualField(NumericField):
    """A field becomes one of these when it is placed, and keeps its other classes."""

    _is_virtual = True
    _adjective = ""
    # The quantised fields whose words it holds.
    _packed: Collection[Any] = ()

    @classmethod
    def _take_over(cls, field: NumericField) -> None:
        virtual: type = cls
        field.__class__ = _joined(virtual, MatrixField if isinstance(field, MatrixField) else ScalarField)

    def _description(self) -> tuple[Hashable, list[Storage]]:
        raise NotImplementedError

    def _component_view(self, component: int | None) -> Any:
        raise NotImplementedError

    @property
    def _sparse_nodes(self) -> list[Any]:
        """Those above it, from the top."""
        return [node for node in takewhile(bool, map(self._node.parent, count())) if node and node._kind != "dense"][
            ::-1
        ]

    @property
    def _is_sparse(self) -> bool:
        return bool(self._sparse_nodes)

    def _form(self) -> str:
        """All that must be the same, beyond its shape and type, for one field to take another's `_state`."""
        return ", ".join(f"{node._kind} {node.shape}" for node in self._sparse_nodes)

    def _state(self) -> dict[str, NDArray[Any]]:
        if not self._is_sparse:
            return {"values": VirtualField.to_numpy(self)}
        state = dict(zip(("cells", "values"), self._active_cells(), strict=True))
        return state | {f"block{k}": active_indices(node) for k, node in enumerate(self._sparse_nodes)}

    def _restorer(self, state: Mapping[str, NDArray[Any]]) -> Callable[[], None]:
        """What puts the state back. It raises `ValueError` now, if the arrays are not such a state."""
        if not self._is_sparse:
            return partial(self.from_numpy, self._fitted(state["values"], self.shape, self._title))
        cells, values = state["cells"], self._fitted(state["values"], (len(state["cells"]),), self._title)
        blocks = [(node, state[f"block{k}"]) for k, node in enumerate(self._sparse_nodes)]
        for shape, rows in [(self.shape, cells - self.offset), *((node.shape, rows) for node, rows in blocks)]:
            if rows.shape[1:] != (len(shape),) or not ((rows >= 0) & (rows < shape)).all():
                raise ValueError(f"it lists cells that {self._title} does not have")

        def restore() -> None:
            for node, rows in blocks:
                node._set_active(rows)
            scatter(self, cells, values)

        return restore

    def _disturbed_by(self, state: Mapping[str, NDArray[Any]]) -> list[Any]:
        """The fields whose values may change when this one is given the state."""
        shrinking = set()
        for k, node in enumerate(self._sparse_nodes):
            kept = state[f"block{k}"]
            if len(np.unique(np.concatenate([active_indices(node), kept]), axis=0)) > len(kept):
                shrinking.add(node)
        below = [each for each in self._node._tree.fields if each._is_virtual and shrinking & {*each._sparse_nodes}]
        return [field for each in below for field in each._packed or [each]]

    def _holds_values(self) -> bool:
        return bool(VirtualField._state(self)["values"].any())

    def _checksum(self) -> int:
        """It changes when the contents do."""
        raise NotImplementedError

    def _kernel_view(self) -> Any:
        return self._component_view(None)

    def _stand_in(self) -> ir.Array:
        """What the front end takes for its memory."""
        self._check_usable()
        name = captures.get().name_of(self) or self._name or "field"
        shape, offset = self.shape, self.offset if any(self.offset) else ()
        return ir.Array(ArrayType(self._element, shape, offset), name, tuple(map(ir.integer, shape)), VIRTUAL)

    def _check_usable(self) -> None:
        session.current().check_placed()
        if not self._node._tree.finalized:
            raise KernelRuntimeError("this field's FieldsBuilder is not finalized: call its `finalize()` first")

    @cached_property
    def _token(self) -> object:
        return object()

    @property
    def _title(self) -> str:
        return f"{self._label} of shape {self.shape}"

    @property
    def _contents(self) -> NoReturn:  # type: ignore[override]
        raise NoMemory(
            f"Glisk does not support this use of a {self._adjective} field: {self._title}\n"
            "Copy it into a dense field of plain numbers first."
        )

    @property
    def _is_alive(self) -> bool:
        return not any(storage.fate for storage in self._description()[1])

    def _refuse_under_a_tape(self) -> None:
        """It would take the write for a kernel's, and give no gradient to what was meant as an input."""
        if stream.differentiator and getattr(self, "_whole", self)._primal is None:
            raise NotSupported(f"Glisk does not support setting {self._title} from Python while a tape is open")

    def _temporary(self, shape: tuple[int, ...]) -> Any:
        _check(self)
        return ndarray(user_type(self._element), shape)

    def _dense(self) -> Any:
        out = self._temporary(self.shape)
        _export(self, out)
        return out

    def _view(self) -> View:
        return self._dense()._view()  # type: ignore[no-any-return]

    def to_numpy(self, dtype: Any = None) -> NDArray[Any]:
        refuse_in_kernel("`to_numpy`", "Index the field here instead.")
        if math.prod(self.shape) * self._element.size * self.dtype.numpy.itemsize <= _MOST_DENSE_BYTES:
            return self._dense().to_numpy(dtype)  # type: ignore[no-any-return]
        indices, values = self._active_cells()
        data = np.zeros(self.shape + self.element_shape, getattr(dtype, "numpy", dtype) or values.dtype)
        data[tuple((indices - self.offset).T)] = values
        return data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return VirtualField.to_numpy(self, dtype)

    def _active_cells(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """A row of indices for each, and its element."""
        indices = active_indices(self)
        return indices, self._gathered(indices)

    def _gathered(self, indices: NDArray[Any]) -> NDArray[Any]:
        values = self._temporary((max(len(indices), 1),))
        if len(indices):
            _gather(self, padded(indices), values)
        return values.to_numpy()[: len(indices)]  # type: ignore[no-any-return]

    def from_numpy(self, arr: Any) -> None:
        """Set the active cells, and activate those others for which there is anything but zero."""
        refuse_in_kernel("`from_numpy`", "Pass the data as an argument, and copy it in a loop.")
        self._refuse_under_a_tape()
        data, source = self._fitted(arr, self.shape, self._title), self._temporary(self.shape)
        source.from_numpy(data)
        _copy(self, source, (0,) * len(self.shape))

    def copy_from(self, other: Any) -> None:
        refuse_in_kernel("`copy_from`", "Copy in a loop instead: `for I in ti.grouped(a): a[I] = b[I]`.")
        if not isinstance(other, NumericArray):
            raise KernelRuntimeTypeError(f"`copy_from` takes a field or an ndarray, not {type(other).__name__}")
        source: Any = other
        if (self.shape, self.element_shape) != (source.shape, source.element_shape):
            raise ShapeError(f"cannot copy {other._title} into {self._title}: the shapes differ")
        self._refuse_under_a_tape()
        _check(self)
        _copy(self, other, getattr(other, "offset", (0,) * len(self.shape)))

    def _fill(self, value: Any) -> None:
        """As in Taichi, only the active cells."""
        self._refuse_under_a_tape()
        element = self._temporary(())
        element.from_numpy(self._as_element(value))
        _fill(self, element)

    def _row(self, key: Any) -> NDArray[Any]:
        indices = host_indices(key)
        if len(indices) != len(self.shape):
            wanted = f"{len(self.shape)} indices, not {len(indices)}" if self.shape else "the index `[None]`"
            raise HostIndexError(f"{self._title} takes {wanted}")
        if not all(0 <= k - first < n for k, first, n in zip(indices, self.offset, self.shape, strict=True)):
            offset = f" and offset {self.offset}" * any(self.offset)
            raise HostIndexError(f"index {indices} is out of bounds for {self._title}{offset}")
        return np.array([indices], np.int32)

    def _read(self, key: Any) -> Any:
        return Matrix._linked(self._element_for(key)) if self.element_shape else self._value_at(key)

    def _value_at(self, key: Any) -> Any:
        (element,) = self._gathered(self._row(key))
        wide = np.float64 if self.dtype.is_float else element.dtype if self.dtype.bits == 64 else np.int64
        return Matrix._over(element.astype(wide)) if element.shape else element.item()

    def _store(self, key: Any, value: Any) -> None:
        self._refuse_under_a_tape()
        scatter(self, self._row(key), self._as_element(value)[None])

    def _read_part(self, indices: Indices, part: int) -> Any:
        return self._gathered(self._row(indices)).flat[part].item()

    def _write_part(self, indices: Indices, part: int, value: Any) -> None:
        refuse_in_kernel("assigning to an element that Python holds", "Index the field here instead.")
        self._refuse_under_a_tape()
        element, parts = self._gathered(self._row(indices)), numbers(value, self.dtype).ravel()
        element.flat[part : part + parts.size] = parts
        scatter(self, self._row(indices), element)

    def _component(self, number: int) -> ScalarField:
        return VirtualComponent(self, number)

    def __reduce__(self) -> NoReturn:
        raise NotSupported(f"Glisk does not support pickling or copying a {self._adjective} field: {self._title}")


class VirtualComponent(VirtualField, ScalarField):
    def __init__(self, whole: Any, number: int) -> None:
        super().__init__(whole.dtype, whole._name)
        self._primal = self._whole = whole
        self._number = number

    _adjective: Any = property(attrgetter("_whole._adjective"))

    def _place(self, node: Any) -> None:
        self._whole._place_component(self._number, node)

    def _description(self) -> tuple[Hashable, list[Storage]]:
        kind, storages = self._whole._description()
        return (kind, self._number), storages

    def _kernel_view(self) -> Any:
        return self._whole._component_view(self._number)

    def _checksum(self) -> int:
        return 0  # the whole answers for it

    def _form(self) -> NoReturn:
        raise NotSupported(f"Glisk does not support saving one component of a {self._adjective} field: save the whole")

    def _twin(self, suffix: str) -> Any:
        return getattr(self._whole, suffix)._component(self._number)


@cache
def _joined(virtual: type, plain: type[NumericField]) -> type[Any]:
    """A matrix field's own `to_numpy` calls the next one, so the plain class comes first."""
    return type(plain.__name__, (plain, virtual), {"__module__": __name__, "__doc__": plain.__doc__})


def _check(field: Any) -> None:
    """Now, so that an error is not blamed on a kernel of Glisk's."""
    if isinstance(field, VirtualField):
        field._check_usable()
        for storage in field._description()[1]:
            if storage.fate:
                raise KernelRuntimeError(f"{field._title} {storage.fate}")


def active_indices(source: Any) -> NDArray[Any]:
    """A row for each cell that a loop over a field or a block visits, in no order."""
    _check(source)
    rows = np.zeros((active_count(source), len(source.shape)), np.int32)
    if rows.size:
        _list(source, rows)
    return rows


def scatter(field: NumericField, indices: NDArray[Any], data: NDArray[Any]) -> None:
    _check(field)
    if len(indices):
        values = ndarray(user_type(field._element), len(indices))
        values.from_numpy(data)
        _scatter(field, padded(indices), values)


def padded(indices: NDArray[Any]) -> NDArray[Any]:
    """With a column to spare, since an array may not be empty."""
    return np.pad(indices.astype(np.int32), ((0, 0), (0, 1)))


@kernel
def active_count(source: Given) -> i32:  # type: ignore[valid-type]
    total = 0
    for _ in grouped(source):
        total += 1
    return total


@kernel
def _list(source: Given, rows: Table) -> None:
    total = 0
    for cell in grouped(source):
        row = atomic_add(total, 1)
        for axis in static(range(len(source.shape))):
            rows[row, axis] = cell[axis]


@kernel
def _gather(field: Given, rows: Table, values: Table) -> None:
    for k in values:
        values[k] = field[[rows[k, axis] for axis in static(range(len(field.shape)))]]


@kernel
def _scatter(field: Given, rows: Table, values: Table) -> None:
    for k in values:
        field[[rows[k, axis] for axis in static(range(len(field.shape)))]] = values[k]


@kernel
def _fill(field: Given, element: Table) -> None:
    for cell in grouped(field):
        field[cell] = element[None]


@kernel
def _export(field: Given, out: Table) -> None:
    for cell in grouped(field):
        out[[cell[axis] - field.offset[axis] for axis in static(range(len(field.shape)))]] = field[cell]


@kernel
def _copy(target: Given, source: Given, starts: Given) -> None:
    shift = static([theirs - ours for theirs, ours in zip(starts, target.offset, strict=True)])
    for cell in grouped(target):
        target[cell] = source[[cell[axis] + shift[axis] for axis in static(range(len(shift)))]]
    if static(target._is_sparse):
        for cell in grouped(source):
            differs = source[cell] != 0
            if differs.any() if static(target.element_shape) else differs:
                target[cell - Vector(shift)] = source[cell]
