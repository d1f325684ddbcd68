"""Reads a struct type from the class that `@ti.dataclass` decorates."""

import dataclasses
import inspect
from collections.abc import Mapping

from glisk.transpiler.errors import KernelSyntaxError
from glisk.transpiler.frontend.values.structs import StructType


def _is_generated(method: object) -> bool:
    """Whether the standard library's `dataclass` wrote it."""
    return inspect.isfunction(method) and "__create_fn__" in method.__code__.co_qualname


def from_class(cls: type, annotations: Mapping[str, object]) -> StructType:
    """The struct type of a `@ti.dataclass`, with the methods and constants of the class and its bases."""
    body = {name: value for base in reversed(cls.__mro__[:-1]) for name, value in vars(base).items()}
    for name in annotations.keys() & body.keys():
        raise KernelSyntaxError(f"`{cls.__name__}.{name}` cannot have a default value: members start at zero")
    methods = {
        name: value
        for name, value in body.items()
        if not name.startswith("__") or callable(value) or inspect.ismethoddescriptor(value)
    }
    if "__new__" in methods:
        raise KernelSyntaxError(f"a struct is only its members, so `{cls.__name__}` cannot have a `__new__`")
    if dataclasses.is_dataclass(cls) and _is_generated(methods.get("__init__")):
        del methods["__init__"]
    struct_type = StructType(annotations, methods, cls.__name__, cls)
    vars(struct_type).update(__module__=cls.__module__, __doc__=cls.__doc__)
    return struct_type
