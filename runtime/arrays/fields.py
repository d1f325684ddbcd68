"""Fields: arrays whose shape is compiled into the kernels that use them, and whose layout is Glisk's to choose."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from importlib import import_module
from operator import methodcaller
from typing import Any, NoReturn, Self

from numpy.typing import NDArray

from glisk.runtime import session
from glisk.runtime.arrays import trees, twins
from glisk.runtime.arrays.captures import captures
from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.elements import Holdable, Indices
from glisk.runtime.arrays.numeric import (
    Layout,
    NotIterable,
    NumericArray,
    element_type,
    refuse_in_kernel,
    user_type,
)
from glisk.runtime.arrays.shapes import ShapeError, checked_shape, integers
from glisk.runtime.arrays.trees import SNode
from glisk.transpiler.errors import (
    KernelRuntimeError,
    KernelRuntimeTypeError,
    KernelSyntaxError,
    NotSupported,
)
from glisk.transpiler.frontend.state.context import active_tracer
from glisk.transpiler.frontend.values.annotations import Template
from glisk.transpiler.frontend.values.arrays import StructArrayView, View
from glisk.transpiler.frontend.values.members import HasMembers
from glisk.transpiler.frontend.values.structs import Struct, StructType, members_of
from glisk.transpiler.ir.types import ArrayType, Numeric
from glisk.transpiler.public import public


@public("glisk")
class Field(Holdable):
    """An array of scalars, vectors, matrices or structs, which starts at zero. Make one with `field`."""

    _name: str
    _node: SNode

    @classmethod
    def _annotates(cls) -> Template:
        return Template()

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self._node.shape

    @cached_property
    def offset(self) -> tuple[int, ...]:
        """Each axis's first index."""
        return self._node._offset or (0,) * len(self._node.shape)

    @cached_property
    def snode(self) -> SNode:
        return self._node

    @cached_property
    def grad(self) -> Self:
        """Its gradient: a second field of this type and shape."""
        return self._twin("grad")

    @cached_property
    def dual(self) -> Self:
        """Its derivative in forward mode."""
        return self._twin("dual")

    def parent(self, n: int = 1) -> SNode | None:
        return self._node.parent(n)

    def copy_from(self, other: Any) -> None:
        """Copy another array of the same shape, converting its dtype."""
        raise NotImplementedError

    def to_numpy(self) -> Any:
        raise NotImplementedError

    def to_moderngl(self) -> NoReturn:
        raise KernelRuntimeError(
            "a field has no moderngl buffer, since Glisk chooses its layout: copy it into an ndarray in a kernel"
        )

    def from_numpy(self, arr: Any) -> None:
        raise NotImplementedError

    def to_torch(self, device: Any = None) -> Any:
        raise NotImplementedError

    def from_torch(self, arr: Any) -> None:
        raise NotImplementedError

    def to_paddle(self, place: Any = None, **options: Any) -> Any:
        return _each(self.to_numpy(**options), lambda data: import_module("paddle").to_tensor(data, place=place))

    def from_paddle(self, arr: Any) -> None:
        self.from_numpy(_each(arr, methodcaller("numpy")))

    def _place(self, node: SNode) -> None:
        raise NotImplementedError

    def _twin(self, suffix: str) -> Self:
        raise NotImplementedError

    def __str__(self) -> str:
        try:
            return repr(self) if active_tracer.get() else str(self.to_numpy())
        except KernelRuntimeError:
            return repr(self)


class NumericField(NumericArray, Field):
    def __init__(self, element: Numeric, name: str = "", layout: Layout | None = None) -> None:
        self._element, self._name, self._layout = element, name, layout
        self._placed: SNode | None = None
        self._placed_components: set[int] = set()
        # The field whose shape this one takes, unless it is placed itself.
        self._primal: NumericField | None = None

    @property
    def _node(self) -> SNode:  # type: ignore[override]
        if self._placed is not None:
            return self._placed
        if self._primal is not None:
            return self._primal._node
        raise self._not_placed()

    @property
    def _label(self) -> str:
        return f"field `{self._name}`" if self._name else f"the {self._element} field"

    def _not_placed(self) -> KernelRuntimeError:
        return KernelRuntimeError(
            f"{self._label} is not placed, so it has no shape\n"
            "Give it `shape=`, or place it: `ti.root.dense(ti.i, n).place(field)`."
        )

    def _place(self, node: SNode) -> None:
        if self._placed is not None:
            raise KernelRuntimeError(f"this field has already been placed, with shape {self._placed.shape}")
        node._adopt(self)
        self._placed = node
        if self._primal is None and not self._is_virtual:
            self._allocate()  # A twin waits, so as to take its layout from a field that may be placed later.
        session.current().unplaced.discard(self)

    def _allocate(self) -> Contents:
        node = self._placed = self._node
        planar = None if self._layout in (None, Layout.NULL) else self._layout is Layout.SOA
        array_type = ArrayType.for_field(self._element, node.shape, node._offset, node._order, planar)
        if (model := self._primal and self._primal._allocated) and model.shape == node.shape:
            array_type = model.type if model.type.starts == array_type.starts else array_type
        self._allocated = Contents.allocate(array_type, node.shape, f"{self._label} of shape {node.shape}")
        node._tree.storages.add(self._allocated.storage)
        node._tree.fields.add(self)
        return self._allocated

    @cached_property
    def _contents(self) -> Contents:  # type: ignore[override]
        allocated = self._allocated or self._allocate()
        session.current().check_placed()
        if not self._node._tree.finalized:
            raise KernelRuntimeError("this field's FieldsBuilder is not finalized: call its `finalize()` first")
        return allocated

    def _twin(self, suffix: str) -> Self:
        if suffix == "grad" and self._allocated and self._allocated.storage in twins.passed_over:
            raise KernelRuntimeError(
                f"{self._label} had no `grad` when a tape ran, so none was computed\nMake it with `needs_grad=True`."
            )
        twin = type(self)(self._element, self._name and f"{self._name}_{suffix}", self._layout)
        twin._primal = self
        twins.enlist(self)
        return twin

    def _need(self, kind: str) -> None:
        """Give it that twin, unless it is one."""
        if self._primal is None and self.dtype.is_float:
            getattr(self, kind)

    def _component(self, number: int) -> ScalarField:
        return _Component(self, number)

    def _kernel_view(self) -> View:
        return captures.get().view(self, self._contents, self._name or "field")

    def __reduce__(self) -> tuple[Any, ...]:
        order = "".join(_AXIS_LETTERS[axis] for axis in self._contents.type.axes)
        recipe = user_type(self._element), self.shape, order, self._name, self.offset, False, False, self._layout
        return field, recipe, self.__getstate__()

    def __repr__(self) -> str:
        return f"<ti.field of {self._element}, {f'shape {self.shape}' if self._placed else 'not placed'}>"


@public("glisk")
class ScalarField(NumericField):
    """A field of numbers."""


@public("glisk")
class MatrixField(NumericField):
    """A field of vectors or matrices, with `n` rows and `m` columns."""

    @property
    def n(self) -> int:
        return self._element.shape[0]

    @property
    def m(self) -> int:
        return (*self._element.shape, 1)[1]

    @property
    def ndim(self) -> int:
        """1 for a field of vectors, and 2 for one of matrices."""
        return len(self._element.shape)

    def to_numpy(self, keep_dims: bool = False, dtype: Any = None) -> NDArray[Any]:  # type: ignore[override]
        """A copy, shaped as the field followed by (n, m). Without `keep_dims`, an `m` of 1 is left out."""
        element = (self.n, self.m) if keep_dims or self.m > 1 else (self.n,)
        data = super().to_numpy(dtype)
        return data if data.shape == self.shape + element else data.reshape(self.shape + element)

    def get_scalar_field(self, *indices: int) -> ScalarField:
        """One component of every element, as a field that shares this one's memory."""
        row, column = (*indices, 0)[:2]
        if len(indices) > 2 or not (0 <= row < self.n and 0 <= column < self.m):
            raise ShapeError(f"elements of shape {self.element_shape} have no component {indices}")
        return self._component(row * self.m + column)

    def _place_component(self, number: int, node: SNode) -> None:
        places = self._placed_components
        if number in places or (self._placed is not None and not places):
            raise KernelRuntimeError("this component has already been placed")
        if self._placed is None:
            self._place(node)
        elif (node.shape, node._offset) != (self.shape, self._placed._offset):
            raise ShapeError(f"a field's components must have one shape, not {self.shape} and {node.shape}")
        elif node._description()[0] != self._placed._description()[0]:
            raise NotSupported("Glisk does not support a field whose components lie in different sparse blocks")
        places.add(number)


class _Component(ScalarField):
    def __init__(self, whole: Any, number: int) -> None:
        super().__init__(whole.dtype, whole._name)
        self._primal = self._whole = whole
        self._number = number

    def _place(self, node: SNode) -> None:
        self._whole._place_component(self._number, node)
        self.__class__ = type(self._whole._component(self._number))  # the whole may have become sparse

    @cached_property
    def _contents(self) -> Contents:  # type: ignore[override]
        whole = self._whole._contents
        return Contents(whole.storage, whole.type, whole.shape, self._number)

    def _twin(self, suffix: str) -> Any:
        return _Component(getattr(self._whole, suffix), self._number)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is the same component of a copy of the whole."""
        return methodcaller("get_scalar_field", *divmod(self._number, self._whole.m)), (self._whole,)


@public("glisk")
class StructField(HasMembers, Field):
    """A field of structs. Each member is a field of its own, and an attribute of this one."""

    def __init__(self, struct_type: StructType, members: Mapping[str, Field], name: str = "") -> None:
        self._type, self._members, self._name = struct_type, dict(members), name

    def _users_attribute(self, name: str) -> Any:
        return vars(self).get("_members", {}).get(name, NotImplemented)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._members]

    def __getattr__(self, name: str) -> Any:
        if (member := self._users_attribute(name)) is not NotImplemented:
            return member
        if name in ("append", "length", "deactivate") and _leaves(self)[0]._is_virtual:
            return getattr(self[None], name)
        raise AttributeError(f"the struct field has no member `{name}`: it has {', '.join(vars(self)['_members'])}")

    @property
    def _node(self) -> SNode:  # type: ignore[override]
        first, *others = (member._node for member in self._members.values())
        if any((other.shape, other._offset) != (first.shape, first._offset) for other in others):
            raise ShapeError("the members of a struct field must all be placed with the same shape and offset")
        return first

    @cached_property
    def keys(self) -> list[str]:
        return list(self._members)

    @cached_property
    def field_dict(self) -> dict[str, Field]:
        return dict(self._members)

    @cached_property
    def name(self) -> str:
        return self._name

    @cached_property
    def dtype(self) -> StructType:
        return self._type

    def get_member_field(self, key: str) -> Field:
        return self._members[key]

    def to_numpy(self) -> dict[str, Any]:
        """Each member's array, by name."""
        return {name: member.to_numpy() for name, member in self._members.items()}

    def from_numpy(self, array_dict: Any) -> None:
        """Copy in each member's array from a dictionary, which may hold other things too."""
        for name, data in self._picked(array_dict).items():
            self._members[name].from_numpy(data)

    def to_torch(self, device: Any = None) -> dict[str, Any]:
        return {name: member.to_torch(device) for name, member in self._members.items()}

    def from_torch(self, array_dict: Any) -> None:
        for name, data in self._picked(array_dict).items():
            self._members[name].from_torch(data)

    def copy_from(self, other: Any) -> None:
        if not isinstance(other, StructField):
            raise KernelRuntimeTypeError(f"a struct field can only be copied from another, not from {other!r}")
        for name, member in members_of(other._members, list(self._members)).items():
            self._members[name].copy_from(member)

    def _place(self, node: SNode) -> None:
        for member in self._members.values():
            member._place(node)

    def _twin(self, suffix: str) -> Self:
        return type(self)(self._type, {name: getattr(member, suffix) for name, member in self._members.items()})

    def _kernel_view(self) -> View:
        _ = self._node
        return StructArrayView(self._type, self._members)

    @property
    def _is_alive(self) -> bool:
        return all(member._is_alive for member in self._members.values())

    def _read(self, key: Any) -> Any:
        return Struct._linked(self._element_for(key))

    def _value_at(self, key: Any) -> Any:
        return Struct._over(self._type, {name: member._value_at(key) for name, member in self._members.items()})

    def _read_part(self, indices: Indices, part: str) -> Any:
        return self._members[part]._read(indices)

    def _write_part(self, indices: Indices, part: str, value: Any) -> None:
        refuse_in_kernel("assigning to an element that Python holds", "Index the field here instead.")
        self._members[part]._write(indices, value)

    def _store(self, key: Any, value: Any) -> None:
        for name, part in self._split(value).items():
            self._members[name]._write(key, part)

    def _fill(self, value: Any) -> None:
        for name, part in self._split(value).items():
            self._members[name]._fill(part)

    def _picked(self, arrays: Any) -> dict[str, Any]:
        if isinstance(arrays, Mapping):
            arrays = {name: arrays[name] for name in self._members if name in arrays}
        return members_of(arrays, list(self._members))

    def _split(self, value: Any) -> dict[str, Any]:
        whole = isinstance(value, Struct | dict)
        return members_of(value, list(self._members)) if whole else dict.fromkeys(self._members, value)

    def __iter__(self) -> Any:
        raise NotIterable

    def __reduce__(self) -> tuple[Any, ...]:
        return StructField, (self._type, self._members, self._name)

    def __repr__(self) -> str:
        return f"<ti.field of {self._type}>"


_AXIS_LETTERS = "ijklmnopqrst"


@public("glisk")
def field(
    dtype: Any,
    shape: Any = None,
    order: str | None = None,
    name: str = "",
    offset: Any = None,
    needs_grad: bool = False,
    needs_dual: bool = False,
    layout: Layout | None = None,
) -> Any:
    """A field of scalars, vectors, matrices or structs.

    `offset` is each axis's first index, and `order`, such as "ji", lists the axes from slowest to fastest in memory.
    Without a `shape`, the field must be placed: see `root`.
    """
    refuse_in_kernel("making a field", "Make it beforehand, and use it here.")
    if layout is not None and not isinstance(layout, Layout):
        raise KernelRuntimeTypeError(f"`layout` is `ti.Layout.AOS` or `ti.Layout.SOA`, not {layout!r}")
    made = _unplaced(dtype, name, layout)
    for kind in ("grad",) * bool(needs_grad) + ("dual",) * bool(needs_dual):
        if not any(leaf.dtype.is_float for leaf in _leaves(made)):
            raise KernelRuntimeError(f"a field of {dtype} cannot have `needs_grad` or `needs_dual`")
        for leaf in _leaves(made):
            leaf._need(kind)
    if shape is None:
        if offset is not None or order is not None:
            raise KernelSyntaxError("a field without a `shape` cannot have an `offset` or an `order`")
        session.current().unplaced.update(_leaves(made))
        return made
    extents = checked_shape(shape)
    starts = () if offset is None else integers(offset, "an offset")
    if offset is not None and len(starts) != len(extents):
        raise KernelSyntaxError(f"the shape {extents} and the offset {starts} must have the same number of axes")
    block, letters = trees.root, _AXIS_LETTERS[: len(extents)]
    if order is None:
        block = block.dense(trees.axes(*range(len(extents))), extents)
    elif sorted(order) != list(letters):
        raise KernelSyntaxError(f"for the shape {extents}, `order` must have each of {letters!r} once, not {order!r}")
    for axis in map(letters.index, order or ""):
        block = block.dense(trees.axes(axis), extents[axis])
    block.place(made, offset=starts)
    return made


def _each(data: Any, convert: Callable[[Any], Any]) -> Any:
    """A struct field's arrays come in dictionaries."""
    return {name: _each(part, convert) for name, part in data.items()} if isinstance(data, Mapping) else convert(data)


def _leaves(field: Any) -> list[NumericField]:
    is_struct = isinstance(field, StructField)
    return [leaf for member in field._members.values() for leaf in _leaves(member)] if is_struct else [field]


def _unplaced(dtype: Any, name: str, layout: Layout | None) -> Field:
    if isinstance(dtype, StructType):
        members = {
            key: _unplaced(member, f"{name}_{key}" if name else key, None) for key, member in dtype.members.items()
        }
        return StructField(dtype, members, name)
    element = element_type(dtype, may_be_quantised=True)
    if element.size == 0:
        raise ShapeError(f"a field's elements cannot have the shape {element.shape}")
    made = (MatrixField if element.shape else ScalarField)(element.with_scalar(element.scalar.plain), name, layout)
    if element.scalar is not made.dtype:
        import_module("glisk.runtime.quant").quantise(made, element.scalar)
    return made
