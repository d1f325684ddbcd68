"""The public homes of names that are defined deeper down."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_INTERNAL = ("glisk.runtime", "glisk.transpiler", "glisk._")


def public(module: str) -> Callable[[T], T]:
    """Have pickles and tracebacks name a class or function by the public module that exports it."""

    def rehome(definition: T) -> T:
        definition.__module__ = module
        return definition

    return rehome


def is_internal(definition: type) -> bool:
    return definition.__module__.startswith(_INTERNAL)
