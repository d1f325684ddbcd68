"""A kernel's arguments, on their two ways in.

At every call, `collect` checks an argument and sorts it into a `Call`: what the code depends on goes in the key,
and what only the launch needs goes in lists. For a new key, `declare` makes what the front end takes, from the key
alone, with a slot for each place in those lists.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glisk.runtime.arrays.captures import Captures
from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.fields import Field
from glisk.runtime.arrays.ndarrays import ArrayKind, Ndarray, most_bytes
from glisk.runtime.launch.foreign import Foreign, foreign_arrays
from glisk.runtime.launch.template_keys import template_key
from glisk.transpiler import ir
from glisk.transpiler.errors import KernelRuntimeTypeError
from glisk.transpiler.frontend.values.annotations import NDArray, Template
from glisk.transpiler.frontend.values.arrays import ArrayView
from glisk.transpiler.frontend.values.datatypes import CompoundType, MatrixType
from glisk.transpiler.frontend.values.matrix import Matrix
from glisk.transpiler.frontend.values.scalars import is_scalar_type, scalar_type
from glisk.transpiler.frontend.values.structs import Struct, StructType
from glisk.transpiler.frontend.values.tensors import describe_shape
from glisk.transpiler.ir.types import FROM_NUMPY, ArrayType, Scalar, f16, i32, tensor, u1


class ArgumentError(KernelRuntimeTypeError, ValueError):
    """An argument does not suit its parameter."""


@dataclass(frozen=True)
class Aliases:
    """Ends a key when arrays repeat. For each array argument: the first one that it is, or the captured array."""

    sources: tuple[int | Contents, ...]


class Call:
    __slots__ = ("key", "values", "arrays", "hosts")

    def __init__(self) -> None:
        self.key: list[Hashable] = []
        self.values: list[int | float] = []
        # A Storage for each array; for another library's, a stand-in until it has been copied to one.
        self.arrays: list[Any] = []
        # Each array of another library's, with its place in `arrays` and its parameter.
        self.hosts: tuple[tuple[int, ArrayParameter, Foreign], ...] = ()


class Declaration:
    """Hands out slots in the order that `collect` fills them."""

    def __init__(self, key: Sequence[Hashable], templates: dict[str, Any]) -> None:
        self.key: Iterator[Hashable] = iter(key)
        self.templates = templates
        self.captures = Captures(templates)
        self.params: list[ir.Param] = []
        self.arrays: list[ir.Array] = []
        self.grads: dict[ir.Array, ir.Array] = {}
        self._aliases = key[-1].sources if key and isinstance(key[-1], Aliases) else None

    def param(self, scalar: Scalar, name: str) -> ir.Param:
        self.params.append(ir.Param(scalar, len(self.params), name=name))
        return self.params[-1]

    def array(self, kind: ArrayKind, name: str) -> ir.Array:
        extents = tuple(self.param(i32, f"{name}_shape{axis}") for axis in range(kind.ndim))
        array = self._next_array(kind, name, extents)
        if kind.has_grad:
            self.grads[array] = self._next_array(kind, f"{name}_grad", extents)
        return array

    def _next_array(self, kind: ArrayKind, name: str, extents: tuple[ir.Param, ...]) -> ir.Array:
        slot = self.captures.next_slot()
        source = self._aliases[slot] if self._aliases else slot
        if isinstance(source, Contents):
            array = self.captures.declare(source, name, slot)
        elif source < slot:
            array = self.arrays[source]
        else:
            type = ArrayType(kind.element, (None,) * kind.ndim)
            array = ir.Array(type, name, extents, slot, most_bytes=kind.most_bytes, texture=kind.texture)
        self.arrays.append(array)
        return array


class Parameter:
    def __init__(self, kernel: str, name: str) -> None:
        self.kernel, self.name = kernel, name

    def collect(self, argument: Any, call: Call) -> None:
        raise NotImplementedError

    def collect_type(self, argument: Any, call: Call) -> None:
        """Like `collect`, for a call that is only compiled, where a type may stand for a value."""
        if not (argument is None or is_scalar_type(argument) or isinstance(argument, CompoundType)):
            self.collect(argument, call)

    def declare(self, declaration: Declaration) -> Any:
        raise NotImplementedError

    def accepts_all_of(self, old: Parameter) -> bool:
        """Whether whatever suited `old` suits this too, short of the checks that `declare` makes."""
        return type(self) is type(old)

    @property
    def identifier(self) -> str:
        return self.name.replace(".", "_")

    def refusal(self, problem: str) -> ArgumentError:
        return ArgumentError(f"argument `{self.name}` of `{self.kernel}` {problem}")


class ScalarParameter(Parameter):
    def __init__(self, kernel: str, name: str, scalar: Scalar) -> None:
        super().__init__(kernel, name)
        self.scalar = scalar = scalar.plain
        self.highest = float(np.finfo(scalar.numpy).max) if scalar.is_float else scalar.max
        self.lowest = -self.highest if scalar.is_float else scalar.min
        # Numbers of this type go to the device as they are.
        self.plain = None if scalar is f16 else float if scalar.is_float else int

    def collect(self, argument: Any, call: Call) -> None:
        if type(argument) is not self.plain or not self.lowest <= argument <= self.highest:
            argument = self.converted(argument)
        call.values.append(argument)

    def converted(self, argument: Any) -> int | float:
        scalar = self.scalar
        if isinstance(argument, np.generic | np.ndarray) and not argument.shape:
            argument = argument.item()
        if not isinstance(argument, numbers.Real if scalar.is_float else numbers.Integral):
            raise self.refusal(
                f"must be {'a number' if scalar.is_float else 'an integer'} ({scalar}), not {_show(argument)}"
            )
        if scalar is u1:
            return int(bool(argument))
        is_special = isinstance(argument, float) and not math.isfinite(argument)
        if not is_special and not self.lowest <= argument <= self.highest:  # type: ignore[operator]
            raise self.refusal(f"is {argument}, out of the range of {scalar}: {self.lowest} to {self.highest}")
        return float(scalar.numpy.type(argument)) if scalar.is_float else int(argument)  # type: ignore[call-overload]

    def declare(self, declaration: Declaration) -> ir.Param:
        return declaration.param(self.scalar, self.identifier)

    def accepts_all_of(self, old: Parameter) -> bool:
        if not isinstance(old, ScalarParameter):
            return False
        return self.scalar.min <= old.scalar.min and old.scalar.max <= self.scalar.max


class MatrixParameter(Parameter):
    def __init__(self, kernel: str, name: str, annotation: MatrixType) -> None:
        super().__init__(kernel, name)
        self.shape = annotation.get_shape()
        self.component = ScalarParameter(kernel, name, annotation.dtype)

    def collect(self, argument: Any, call: Call) -> None:
        call.values += self.components(argument)

    def components(self, argument: Any) -> list[int | float]:
        data = argument.entries if isinstance(argument, Matrix) else argument
        if isinstance(data, list | tuple):
            data = np.array([part.to_list() if isinstance(part, Matrix) else part for part in data], object)
        if not isinstance(data, np.ndarray):
            raise self.refusal(f"must be {describe_shape(self.shape)}, not {_show(argument)}")
        if data.shape != self.shape and data.shape != (*self.shape, 1):
            raise self.refusal(f"must be {describe_shape(self.shape)}, but has shape {data.shape}")
        values: list[int | float] = data.ravel().tolist()
        plain, lowest, highest = self.component.plain, self.component.lowest, self.component.highest
        for value in values:
            if type(value) is not plain or not lowest <= value <= highest:
                return list(map(self.component.converted, values))
        return values

    def declare(self, declaration: Declaration) -> list[ir.Param]:
        names = ("_".join(map(str, (self.identifier, *index))) for index in np.ndindex(self.shape))
        return [declaration.param(self.component.scalar, name) for name in names]

    def accepts_all_of(self, old: Parameter) -> bool:
        return (
            isinstance(old, MatrixParameter)
            and old.shape == self.shape
            and self.component.accepts_all_of(old.component)
        )


class StructParameter(Parameter):
    def __init__(self, kernel: str, name: str, annotation: StructType) -> None:
        super().__init__(kernel, name)
        self.members = {key: parameter_for(kernel, f"{name}.{key}", each) for key, each in annotation.members.items()}

    def collect(self, argument: Any, call: Call) -> None:
        entries = argument._entries if isinstance(argument, Struct) else argument
        if not isinstance(entries, dict) or entries.keys() != self.members.keys():
            found = f"one with {', '.join(entries)}" if isinstance(entries, dict) else _show(argument)
            raise self.refusal(f"must be a struct with members {', '.join(self.members)}, not {found}")
        for key, member in self.members.items():
            member.collect(entries[key], call)

    def collect_type(self, argument: Any, call: Call) -> None:
        if not isinstance(argument, StructType):
            return self.collect(argument, call)
        for key, member in self.members.items():
            member.collect_type(argument.members[key], call)

    def declare(self, declaration: Declaration) -> dict[str, Any]:
        return {key: member.declare(declaration) for key, member in self.members.items()}

    def accepts_all_of(self, old: Parameter) -> bool:
        if not isinstance(old, StructParameter) or list(old.members) != list(self.members):
            return False
        return all(member.accepts_all_of(old.members[key]) for key, member in self.members.items())


class ArrayParameter(Parameter):
    def __init__(self, kernel: str, name: str, annotation: NDArray) -> None:
        super().__init__(kernel, name)
        self.annotation = annotation
        self._element_rank = annotation.dtype.ndim if isinstance(annotation.dtype, MatrixType) else 0

    def collect(self, argument: Any, call: Call) -> None:
        if isinstance(argument, Ndarray):
            if argument._storage.fate:
                raise self.refusal(argument._storage.fate)
            if self.annotation.needs_grad and argument.grad is None:
                raise self.refusal("must be made with `needs_grad=True`")
            call.key.append(argument._kind)
            call.values += argument.shape
            call.arrays.append(argument._storage)
            if argument._kind.has_grad:
                call.arrays.append(argument.grad._storage)  # type: ignore[union-attr]
        else:
            self._collect_foreign(argument, call)

    def _collect_foreign(self, argument: Any, call: Call) -> None:
        if problem := self.annotation._objection(None):
            raise self.refusal(f"{problem}, not {_show(argument)}")
        try:
            arrays = foreign_arrays(argument)
        except TypeError as error:
            raise self.refusal(str(error)) from None
        if not arrays:
            advice = "\nTo pass a field, annotate the parameter `ti.template()`." if isinstance(argument, Field) else ""
            raise self.refusal(f"must be an ndarray or a NumPy array, not {_show(argument)}{advice}")
        data = arrays[0]
        scalar, ndim = FROM_NUMPY.get(data.dtype.newbyteorder("=")), len(data.shape) - self._element_rank
        if scalar is None:
            raise self.refusal(f"is an array of {data.dtype}, which kernels have no type for")
        if ndim < 0:
            raise self.refusal(f"must hold elements of type {self.annotation.dtype}, but has shape {data.shape}")
        size = most_bytes(data.shape[:ndim], data.nbytes)
        call.key.append(kind := ArrayKind(tensor(scalar, data.shape[ndim:]), ndim, len(arrays) > 1, size))
        call.values += data.shape[:ndim]
        for array in arrays:
            if array.own is None:
                call.hosts += ((len(call.arrays), self, array),)
            call.arrays.append(array.own or (array.identity, kind.element))

    def collect_type(self, argument: Any, call: Call) -> None:
        if not isinstance(argument, NDArray):
            return self.collect(argument, call)
        if argument._objection(None):
            raise self.refusal("needs a `ti.Texture` itself, which no type can stand for")
        dtype, ndim = argument.dtype, argument.ndim
        shape = dtype.get_shape() if isinstance(dtype, MatrixType) else ()
        scalar = dtype.dtype if isinstance(dtype, MatrixType) else dtype
        if scalar is None or ndim is None or None in shape:
            raise self.refusal("needs a whole type to stand for an array: `ti.types.ndarray(dtype=ti.f32, ndim=1)`")
        call.key.append(ArrayKind(tensor(scalar_type(scalar), shape), ndim, bool(argument.needs_grad)))
        call.arrays += [object() for _ in range(1 + bool(argument.needs_grad))]

    def declare(self, declaration: Declaration) -> Any:
        kind = next(declaration.key)
        assert isinstance(kind, ArrayKind)
        self._check(kind)
        array = declaration.array(kind, self.identifier)
        if kind.texture:
            return declaration.captures.texture_view(array)
        return ArrayView(array, clamp=self.annotation.boundary == "clamp", grad=declaration.grads.get(array))

    def _check(self, kind: ArrayKind) -> None:
        dtype, element = self.annotation.dtype, kind.element
        if problem := self.annotation._objection(kind.texture):
            raise self.refusal(problem)
        if dtype is not None:
            shape, scalar = (
                (dtype.get_shape(), dtype.dtype) if isinstance(dtype, MatrixType) else ((), scalar_type(dtype))
            )
            fits = len(shape) == len(element.shape) and all(
                a in (None, b) for a, b in zip(shape, element.shape, strict=True)
            )
            if not fits or scalar not in (None, element.scalar):
                raise self.refusal(f"must have elements of type {dtype if shape else scalar}, not {element}")
        if self.annotation.ndim not in (None, kind.ndim):
            raise self.refusal(f"must have {self.annotation.ndim} dimensions (ndim), not {kind.ndim}")


class TemplateParameter(Parameter):
    """An ndarray counts by its type here too, so that one kernel can serve fields and ndarrays alike."""

    def __init__(self, kernel: str, name: str) -> None:
        super().__init__(kernel, name)
        self._array = ArrayParameter(kernel, name, NDArray())

    def collect(self, argument: Any, call: Call) -> None:
        if isinstance(argument, Ndarray):
            self._array.collect(argument, call)
        else:
            call.key.append(template_key(argument))

    def collect_type(self, argument: Any, call: Call) -> None:
        (self._array.collect_type if isinstance(argument, NDArray) else self.collect)(argument, call)

    def declare(self, declaration: Declaration) -> Any:
        if self.name not in declaration.templates:
            return self._array.declare(declaration)
        next(declaration.key)
        return declaration.templates[self.name]


def parameter_for(kernel: str, name: str, annotation: Any) -> Parameter:
    if isinstance(annotation, Template):
        return TemplateParameter(kernel, name)
    if isinstance(annotation, NDArray):
        return ArrayParameter(kernel, name, annotation)
    if isinstance(annotation, StructType):
        return StructParameter(kernel, name, annotation)
    if isinstance(annotation, MatrixType):
        return MatrixParameter(kernel, name, annotation)
    return ScalarParameter(kernel, name, scalar_type(annotation))


def _show(value: Any) -> str:
    return repr(value) if isinstance(value, numbers.Number | str | None) else f"a {type(value).__name__}"
