"""What Python does to arrays on the device, as steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glisk.runtime import stream
from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.fields import StructField
from glisk.runtime.arrays.numeric import NumericArray
from glisk.runtime.export.script.heap import SMALL, boxed, is_array, owner
from glisk.runtime.export.script.library import Library
from glisk.runtime.export.script.steps import Change, Expression, Fail, Fetch, Store, Variable
from glisk.runtime.export.script.values import (
    Failed,
    Number,
    Opaque,
    StandIn,
    Unknown,
    expression_of,
    is_number,
    operate,
)
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.tensors import swizzle_indices
from glisk.transpiler.ir.types import Scalar

DeviceArray = NumericArray | StructField


@dataclass(eq=False)
class Element(StandIn):
    """`x[i]` of vectors, matrices or structs, of which only a part may be wanted."""

    array: Any
    index: Any


@dataclass(eq=False)
class Picture(Unknown):
    """What `to_numpy` gave, times `scale` plus `shift`. It is only good for drawing."""

    array: Any = None
    scale: Any = 1
    shift: Any = 0
    # The level that shows as white in an image, if that is no longer the array's.
    white: float | None = None


def white_of(dtype: Any) -> float:
    return float(np.iinfo(dtype).max) if np.dtype(dtype).kind == "u" else 1.0


class _Withholder(stream.Consumer):
    withholds = True

    def __init__(self) -> None:
        self.changes: list[Change] = []

    def on_command(self, command: stream.Command) -> None:
        if not isinstance(command, Change):
            raise Opaque("it takes an array through Python")
        is_lent = isinstance(command, stream.Write)
        self.changes.append(as_kept(command) if is_lent else command)


def as_kept(write: Any) -> Any:
    """With bytes of its own."""
    return replace(write, data=np.frombuffer(write.data.tobytes(), np.uint8))


def kind_for(scalar: Scalar) -> type:
    return type(scalar.numpy.type(0).item())


class Arrays(Library):
    # By id: the copies of elements that stand for what in Python is a view of the array.
    views_of_elements: set[int]

    def used(self, array: NumericArray) -> Contents:
        contents: Contents = self.natively(lambda: array._contents)
        return self.script.arrays.setdefault(contents.storage, contents) and contents

    def withheld(self, change: Callable[..., object], *arguments: Any) -> None:
        """Let Python make a change that is always the same, and keep it from the device."""
        with stream.followed_by(withholder := _Withholder()):
            self.natively(change, *arguments)
        self.out += [replace(each, line=self.line) for each in withholder.changes]

    def fail(self, message: str) -> None:
        self.out.append(Fail(self.line, message))
        raise Failed

    def fetched(self, source: Any, offset: Any, scalar: Scalar, label: str) -> Number:
        self.out.append(Fetch(variable := Variable(label), source, expression_of(offset), scalar))
        is_wide = scalar.bits == 64 and not scalar.is_float
        return Number(("exact", variable) if is_wide else variable, kind_for(scalar), count=2 * (scalar.bits == 1))

    def _start(self, contents: Contents, index: Any) -> Any:
        """The first scalar of an element."""
        index = self.one(index)
        indices = [] if index is None else [index] if is_number(index) else self.items(index)
        if self.is_plain(tuple(indices)) or len(indices) != len(contents.shape):
            return self.natively(contents.locate, self.sample(tuple(indices)) or None)
        start = contents.start
        for each, first, extent, stride in zip(
            indices, contents.type.starts, contents.shape, contents.strides, strict=True
        ):
            is_outside = operate("or", operate("<", each, first), operate(">=", each, first + extent))
            self.branch(is_outside, lambda: self.fail(f"an index is out of bounds for {contents.storage.label}"))
            start = start + (each - first) * stride
        return start

    def element(self, array: Any, index: Any) -> Any:
        whole = Element(array, index)
        return whole if isinstance(array, StructField) or array.element_shape else self.value_of(whole)

    def value_of(self, element: Element) -> Any:
        if isinstance(element.array, StructField):
            raise Opaque("it reads a whole struct; read one member at a time")
        contents = self.used(element.array)
        start, shape, scalar = self._start(contents, element.index), contents.element_shape, element.array.dtype
        offsets = ((start + k * contents.component_stride) * contents.dtype.itemsize for k in range(math.prod(shape)))
        numbers = [self.fetched(contents.storage, each, scalar, "element") for each in offsets]
        if not shape:
            return numbers[0]
        value = self.array_like(Matrix(np.ones(shape, kind_for(scalar))), boxed(numbers, shape))
        self.views_of_elements.add(id(owner(value)))
        return value

    def part_of(self, element: Element, name: str) -> Any:
        """A struct's member, or what else `name` is."""
        if isinstance(element.array, StructField):
            return self.element(self.natively(element.array.get_member_field, name), element.index)
        return None

    def store_part(self, element: Element, key: Any, value: Any) -> None:
        """Set a member, a swizzle, or the components that an index picks."""
        array = element.array
        if isinstance(array, StructField):
            return self.store_element(self.natively(array.get_member_field, key), element.index, value)
        shape = array.element_shape
        picked = swizzle_indices(key, shape) if isinstance(key, str) else self.pinned(key)
        components = np.ravel(self.natively(np.arange(math.prod(shape)).reshape(shape).__getitem__, picked))
        contents = self.used(array)
        start = self._start(contents, element.index)
        for k, number in zip(components.tolist(), self._spread(value, len(components)), strict=True):
            self._store(contents, start + k * contents.component_stride, [number])

    def store_element(self, array: Any, index: Any, value: Any) -> None:
        if isinstance(array, StructField):
            return self.withheld(array._store, self.pinned(index), self.pinned(value))
        contents = self.used(array)
        start, numbers = self._start(contents, index), self._spread(value, math.prod(contents.element_shape))
        runs = [numbers] if contents.component_stride == 1 else [[each] for each in numbers]
        for k, run in enumerate(runs):
            self._store(contents, start + k * contents.component_stride, run)

    def _spread(self, value: Any, count: int) -> list[Expression]:
        numbers = self.numbers(value)
        flat = list(numbers.flat) if isinstance(numbers, np.ndarray) else [numbers]
        if len(flat) not in (1, count):
            raise Opaque(f"it gives {len(flat)} numbers for {count}")
        return [expression_of(self.one(each)) for each in flat * (count // len(flat))]

    def _store(self, contents: Contents, start: Any, values: list[Expression], filled: int = 0) -> None:
        offset = expression_of(start * contents.dtype.itemsize)
        self.out.append(Store(contents.storage, offset, values, contents.type.element.scalar, self.line, filled))

    def call_on_array(self, array: Any, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        given = tuple(map(self.resolved, (*arguments, *keywords.values())))
        if name == "to_numpy" and isinstance(array, NumericArray):
            return self._copy_of(array)
        if name.startswith("to_"):
            raise Opaque(f"it calls `{name}`")
        if name not in ("fill", "from_numpy", "copy_from", "from_torch"):
            return self.natively(getattr(array, name), *self.pinned(given))
        try:
            if self.is_plain(given) or isinstance(array, StructField):
                return self.withheld(getattr(array, name), *self.pinned(given))
            return (self._fill if name == "fill" else self._upload)(self.used(array), given[0])
        except Opaque as error:
            raise self.refusal(error.unknown) from None

    def picture_of(self, array: NumericArray, reason: str) -> Picture:
        cause = self.unknown(reason)
        return Picture(cause.reason, cause.line, cause.blame, array=array)

    def _copy_of(self, array: NumericArray) -> Any:
        contents = self.used(array)
        if math.prod(contents.full_shape) > SMALL:
            return self.picture_of(array, f"it copies more than {SMALL} numbers to Python with `to_numpy`")
        places = _scalars_of(contents)
        numbers = [
            self.fetched(contents.storage, k * contents.dtype.itemsize, array.dtype, "copy")
            for k in places.ravel().tolist()
        ]
        return self.array_like(np.ones(places.shape, contents.dtype), boxed(numbers, places.shape))

    def _fill(self, contents: Contents, value: Any) -> None:
        count, values = math.prod(contents.shape), self._spread(value, math.prod(contents.element_shape))
        is_planar = contents.type.planar
        if (
            contents.dtype.itemsize != 4
            or not is_planar
            and (contents.component is not None or not all(x == values[0] for x in values))
        ):
            raise Opaque("it fills this array with a changing value; fill it in a kernel")
        for k, each in enumerate(values if is_planar else values[:1]):
            size = 4 * count * (1 if is_planar else len(values))
            self._store(contents, contents.start + k * contents.component_stride, [each], size)

    def _upload(self, contents: Contents, data: Any) -> None:
        if not is_array(data) or contents.component is not None:
            raise Opaque("it uploads something that changes")
        places = _scalars_of(contents).ravel().tolist()
        values: list[Expression] = [0] * contents.type.scalars(contents.shape)
        for place, value in zip(places, self._spread(data, len(places)), strict=True):
            values[place] = value
        self._store(contents, 0, values)


def _scalars_of(contents: Contents) -> Any:
    """Where each number of `to_numpy` lies."""
    size = math.prod(contents.element_shape)
    strides = np.array([*contents.strides, contents.component_stride])
    return (contents.start + np.tensordot(strides, np.indices((*contents.shape, size)), 1)).reshape(contents.full_shape)
