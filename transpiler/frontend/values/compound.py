"""What vector, matrix and struct types share: they convert values, and make arrays of themselves."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from glisk.transpiler.errors import GliskError
from glisk.transpiler.frontend.values.kinds import Computed, Extents, PythonValue


class CompoundType:
    """A vector, matrix or struct type. Calling it makes a value."""

    # Whether it bundles a kernel's arguments, and so cannot be a result or a struct's member.
    is_pack = False

    def cast(self, value: object) -> Computed:
        """`value` as this type."""
        raise NotImplementedError

    def field(self, *arguments: PythonValue, **options: PythonValue) -> Any:
        """A field of this type; takes `shape` and the other options of `ti.field`."""
        return _installed().field(self, *arguments, **options)

    def ndarray(self, shape: Extents) -> Any:
        return _installed().ndarray(self, shape)


class ArrayMaker(Protocol):
    """`ti.field` or `ti.ndarray`: the element type, then the shape and other options."""

    def __call__(self, dtype: CompoundType, /, *arguments: PythonValue, **options: PythonValue) -> Any: ...


class Allocator(NamedTuple):
    """Arrays are the runtime's, which the transpiler cannot import. So the API says what makes them."""

    field: ArrayMaker
    ndarray: ArrayMaker


_allocator: Allocator | None = None


def allocate_with(allocator: Allocator) -> None:
    global _allocator
    _allocator = allocator


def _installed() -> Allocator:
    if _allocator is None:
        raise GliskError("arrays cannot be made until `glisk` has been imported")
    return _allocator
