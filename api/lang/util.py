"""Converting between scalar types and other libraries', and telling the two scopes apart."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from glisk.transpiler.frontend.state.context import active_tracer
from glisk.transpiler.frontend.values.kinds import ScalarName
from glisk.transpiler.frontend.values.scalars import scalar_type as cook_dtype
from glisk.transpiler.frontend.values.scalars import scalar_type as to_taichi_type


def to_numpy_type(dt: ScalarName) -> Any:
    return to_taichi_type(dt).numpy.type


def to_pytorch_type(dt: ScalarName) -> Any:
    return getattr(import_module("torch"), to_taichi_type(dt).numpy.name)


def has_pytorch() -> bool:
    return find_spec("torch") is not None


def in_taichi_scope() -> bool:
    return active_tracer.get() is not None


def in_python_scope() -> bool:
    return not in_taichi_scope()


__all__ = [
    "cook_dtype", "has_pytorch", "in_python_scope", "in_taichi_scope", "to_numpy_type", "to_pytorch_type",
    "to_taichi_type",
]  # fmt: skip
