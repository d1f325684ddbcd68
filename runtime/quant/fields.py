"""Quantised fields, and the two ways to place them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NoReturn

from numpy.typing import NDArray

from glisk.runtime import session
from glisk.runtime.arrays import trees
from glisk.runtime.arrays.captures import captures
from glisk.runtime.arrays.fields import MatrixField, NumericField, _leaves
from glisk.runtime.arrays.shapes import ShapeError
from glisk.runtime.arrays.storage import Storage
from glisk.runtime.arrays.trees import SNode, Splits
from glisk.runtime.launch.virtual import VirtualField
from glisk.runtime.quant import types
from glisk.runtime.quant.lowering import QuantLowering, Tile
from glisk.runtime.quant.packs import Bits, Pack, Slot
from glisk.runtime.quant.types import Quantised
from glisk.transpiler import ir
from glisk.transpiler.errors import KernelRuntimeError, NotSupported
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.state.nests import Nest, loop_nest
from glisk.transpiler.frontend.values.arrays import ArrayView, Indexable, View
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import tensor, u32

_HOW_TO_PLACE = "Make it without a `shape`, and place it in a `ti.BitpackedFields` or a `quant_array`."


def quantise(field: Any, kind: Quantised) -> None:
    QuantField._take_over(field)
    field._kind, field._slots = kind, [None] * field._element.size


class QuantField(VirtualField):
    _adjective = "quantised"
    _kind: Quantised
    # For each component.
    _slots: list[Any]

    def _place(self, node: SNode) -> None:
        if not isinstance(node._parent, QuantArray):
            raise KernelRuntimeError(f"a field of {self._kind} cannot be placed by itself\n{_HOW_TO_PLACE}")
        node._parent._hold(self, node)

    def _settle(self, node: SNode) -> None:
        """A pack that holds some of its components has been placed."""
        first = self._placed = self._placed or node
        if (first.shape, first._offset, first._description()[0]) != (node.shape, node._offset, node._description()[0]):
            raise ShapeError(f"the components of {self._label} must all be placed in blocks of one shape and kind")
        if all(slot and slot.pack.words for slot in self._slots):
            session.current().unplaced.discard(self)
        for slot in filter(None, self._slots):
            slot.pack.fields.add(self)
        if self not in (listed := getattr(node._parent, "_fields", [])):
            listed.append(self)

    @property
    def _packs(self) -> list[Pack]:
        if not all(slot and slot.pack.words for slot in self._slots):
            raise KernelRuntimeError(f"{self._label} is not wholly placed\n{_HOW_TO_PLACE}")
        return list(dict.fromkeys(slot.pack for slot in self._slots))

    def _description(self) -> tuple[Hashable, list[Storage]]:
        every = [pack.words for pack in self._packs]
        return self._token, [
            y for x in every for y in (x._description()[1] if x._is_virtual else [x._contents.storage])
        ]

    def _component_view(self, component: int | None) -> _QuantView:
        lowering = captures.get().lowering(QuantLowering)
        if self._token not in lowering.stand_ins:
            array = lowering.stand_ins[self._token] = self._stand_in()
            lowering.slots[array] = self._slots
            for pack in self._packs:
                pack.words._name = array.name
                lowering.words[pack] = pack.words._kernel_view()._root
        return _QuantView(lowering.stand_ins[self._token], component, self._packs[0])

    def _twin(self, suffix: str) -> NoReturn:
        raise NotSupported(f"Glisk does not support the `{suffix}` of a quantised field")

    def _checksum(self) -> int:
        every = [pack.words for pack in self._packs]
        return hash(tuple(x._checksum() if x._is_virtual else x._contents.storage.peek().tobytes() for x in every))

    def _form(self) -> str:
        shared = " with a shared exponent" * any(slot.sharing for slot in self._slots)
        return ", ".join(filter(None, [super()._form(), f"{self._kind}{shared}"]))

    @cached_property
    def _raw(self) -> QuantField:
        """The same memory, as the unsigned integers that are stored: each component's digits, then any exponent."""
        parts = [(slot.pack, bits) for slot in self._slots for bits in (slot.digits, slot.exponent) if bits]
        raw: Any = MatrixField(tensor(u32, (len(parts),)), self._name)
        QuantField._take_over(raw)
        raw._slots = [Slot(types.int(bits.width, False, u32), pack, Bits(*bits)) for pack, bits in parts]
        raw._placed = self._node
        return raw  # type: ignore[no-any-return]

    def _state(self) -> dict[str, NDArray[Any]]:
        return VirtualField._state(self._raw)

    def _restorer(self, state: Mapping[str, NDArray[Any]]) -> Callable[[], None]:
        return VirtualField._restorer(self._raw, state)

    def _disturbed_by(self, state: Mapping[str, NDArray[Any]]) -> list[Any]:
        shared = {other for slot in self._slots for other in slot.sharing}
        sharers = [each for pack in self._packs for each in pack.fields if shared & {*each._slots}]
        return super()._disturbed_by(state) + sharers


class _QuantView(ArrayView):
    def __init__(self, root: ir.Array, component: int | None, pack: Pack) -> None:
        super().__init__(root, component)
        self._pack = pack

    def cells(self, names: Sequence[str], parallel: bool, group_size: int | None = None) -> Nest:
        if self._pack.tile:
            return _tiled(self._pack.words, self._pack.tile, self._root.starts, names, parallel, group_size)
        words: View = self._pack.words._kernel_view()
        return words.cells(names, parallel, group_size)

    def list_at(self, owner: Indexable, indices: Sequence[Any]) -> Any:
        return None if self._pack.tile else self._pack.words._kernel_view().list_at(owner, indices)


@contextmanager
def _tiled(
    words: Indexable,
    tile: tuple[int, ...],
    starts: tuple[int, ...],
    names: Sequence[str],
    parallel: bool,
    group_size: int | None,
) -> Iterator[Sequence[ir.Value]]:
    """A thread takes a whole word of a `quant_array`, so that it can change the word without atomics."""
    b, count = current().builder, math.prod(tile)
    with words._kernel_view().cells([f"{name}_word" for name in names], parallel, group_size) as word:
        with loop_nest(["lane"], [(ir.integer(0), ir.integer(count))], parallel=False) as (lane,):
            indices, step = [], count
            for at, extent, start, name in zip(word, tile, starts, names, strict=True):
                digit = b.op(ops.MOD, b.op(ops.FLOOR_DIV, lane, step := step // extent), extent)
                indices.append(b.op(ops.ADD, b.op(ops.ADD, b.op(ops.MUL, at, extent), digit), start).label(name))
            captures.get().lowering(QuantLowering).tiles.append(Tile(tile, starts, tuple(indices), tuple(word), lane))
            yield indices


class BitpackedFields:
    """Quantised fields that share a word of `max_num_bits`. Place them in it, and then it in a block."""

    def __init__(self, max_num_bits: int) -> None:
        self._pack = Pack(max_num_bits)
        self._fields: list[QuantField] = []

    def place(self, *args: Any, shared_exponent: bool = False) -> None:
        """Add fields, or components of them. With `shared_exponent`, these floats store only the largest exponent."""
        if self._pack.words is not None:
            raise KernelRuntimeError("this BitpackedFields has already been placed, and can take no more fields")
        members = [each for field in trees.flattened(args) for leaf in _leaves(field) for each in _components(leaf)]
        kinds = [field._kind for field, _ in members]
        if shared_exponent and (len({kind.exponent for kind in kinds}) != 1 or not kinds[0].exponent):
            raise KernelRuntimeError("a shared exponent needs quantised floats whose `exp` is the same")
        exponents = kinds[:1] if shared_exponent else kinds
        needed = sum(kind.digits for kind in kinds) + sum(kind.exponent for kind in exponents)
        Pack(self._pack.size, self._pack.used).take(needed)  # a trial, so that a refusal changes nothing
        sharing: list[Slot] = []
        shared = self._pack.take(kinds[0].exponent) if shared_exponent else None
        for (field, number), kind in zip(members, kinds, strict=True):
            exponent = shared or (self._pack.take(kind.exponent) if kind.exponent else None)
            field._slots[number] = slot = Slot(kind, self._pack, self._pack.take(kind.digits), exponent, sharing)
            sharing += [slot] * bool(shared)
            self._fields.append(field)

    def _place(self, node: SNode) -> None:
        if self._pack.words is not None:
            raise KernelRuntimeError("this BitpackedFields has already been placed")
        assert node._parent
        self._pack.place(node._parent, node._offset, "bits")
        for field in self._fields:
            field._settle(node)


def _components(field: NumericField) -> list[tuple[QuantField, int]]:
    whole = getattr(field, "_whole", field)
    if not isinstance(whole, QuantField):
        raise KernelRuntimeError(f"only quantised fields can be packed, and {whole._label} is not one")
    numbers = range(field._element.size) if whole is field else [vars(field)["_number"]]
    if any(whole._slots[number] for number in numbers):
        raise KernelRuntimeError(f"{whole._label} has already been placed")
    return [(whole, number) for number in numbers]


class QuantArray(SNode):
    def __init__(self, parent: SNode, splits: Splits, max_num_bits: int) -> None:
        super().__init__(parent._tree, parent, splits)
        axes = sorted(self._extents)
        self._pack = Pack(max_num_bits, tile=tuple(self._extents[k] // parent._extents.get(k, 1) for k in axes))
        # The words have every axis that the field has.
        self._words = parent._child([(axis, 1) for axis in axes])

    def _splits(self, kind: str, *arguments: Any) -> NoReturn:
        raise KernelRuntimeError(f"a `quant_array` holds one field, and no `{kind}` block")

    def place(self, *fields: Any, offset: Any = None) -> SNode:
        field, *others = trees.flattened(fields)
        if (
            others
            or self._pack.used
            or not isinstance(field, QuantField)
            or field.element_shape
            or field._kind.exponent
        ):
            raise KernelRuntimeError("a `quant_array` holds one scalar field, of `quant.int` or `quant.fixed`")
        return super().place(field, offset=offset)

    def _hold(self, field: QuantField, leaf: SNode) -> None:
        _components(field)  # which refuses one that has been placed
        field._slots[0] = Slot(field._kind, self._pack, self._pack.take(field._kind.digits))
        self._pack.place(self._words, (), "bits")
        field._settle(leaf)

    def _description(self) -> tuple[Hashable, list[Storage]]:
        return self._words._description()

    def _kernel_view(self) -> View:
        return _TiledCells(self)


class _TiledCells(trees.Cells):
    def __init__(self, node: QuantArray) -> None:
        super().__init__(node.shape, ())
        self._node = node

    def cells(self, names: Sequence[str], parallel: bool, group_size: int | None = None) -> Nest:
        return _tiled(self._node._words, self._node._pack.tile, (0,) * len(names), names, parallel, group_size)
