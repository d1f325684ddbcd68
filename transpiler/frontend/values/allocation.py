"""How a type makes arrays of itself, as in `vec3.field(...)`. The API says what makes them."""

from typing import Any, NamedTuple, Protocol

from glisk.transpiler.errors import GliskError


class ArrayMaker(Protocol):
    """`ti.field` or `ti.ndarray`: the element type, then the shape and other options."""

    def __call__(self, dtype: Any, /, *arguments: Any, **options: Any) -> Any: ...


class Allocator(NamedTuple):
    field: ArrayMaker
    ndarray: ArrayMaker


_installed: Allocator | None = None


def install(allocator: Allocator) -> None:
    global _installed
    _installed = allocator


def allocator() -> Allocator:
    if _installed is None:
        raise GliskError("arrays cannot be made until `glisk` has been imported")
    return _installed
