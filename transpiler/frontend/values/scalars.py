"""The ways to name a scalar type, and the defaults that `float` and `int` stand for."""

import math
import operator
from dataclasses import dataclass
from typing import SupportsIndex, TypeGuard

import numpy as np

from glisk.transpiler.errors import KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.state.context import active_tracer
from glisk.transpiler.frontend.state.limits import MAX_COMPONENTS
from glisk.transpiler.frontend.values.kinds import Shape
from glisk.transpiler.ir import types
from glisk.transpiler.ir.types import Scalar
from glisk.transpiler.public import public


@dataclass
class Defaults:
    fp: Scalar = types.f32
    ip: Scalar = types.i32


# For Python scope; `init` sets them. A kernel being compiled has its own, in its options.
defaults = Defaults()


@public("glisk.math")
class uint(int):
    """Names the unsigned type that is as wide as `int`."""


class InvalidType(KernelTypeError, ValueError):
    """Something that is not a type stands where one should."""


def is_scalar_type(name: object) -> TypeGuard[Scalar | type]:
    return isinstance(name, Scalar) or name is float or name is int or name is bool or name is uint


def scalar_type(name: object) -> Scalar:
    """The type that `ti.f32`, `float`, `int`, `bool` or a NumPy dtype names."""
    if isinstance(name, Scalar):
        return name
    tracer = active_tracer.get()
    if name is float:
        return defaults.fp if tracer is None else tracer.options.default_fp
    if name is int:
        return defaults.ip if tracer is None else tracer.options.default_ip
    if name is uint:
        return types.SCALARS[f"u{scalar_type(int).bits}"]
    if name is bool:
        return types.u1
    numpy = np.dtype(name) if isinstance(name, type) and issubclass(name, np.generic) else name
    if isinstance(numpy, np.dtype) and numpy in types.FROM_NUMPY:
        return types.FROM_NUMPY[numpy]
    raise InvalidType(f"{name!r} is not a scalar type, such as `ti.f32` or `int`")


def check_element_shape(*extents: SupportsIndex | None) -> Shape:
    """The shape of a vector or matrix with these extents, leaving out None."""
    shape = tuple(operator.index(extent) for extent in extents if extent is not None)
    if min(shape, default=0) < 0:
        raise KernelSyntaxError(f"a vector or matrix cannot have the shape {shape}")
    if math.prod(shape) > MAX_COMPONENTS:
        raise KernelSyntaxError(
            f"a vector or matrix of shape {shape} has more than {MAX_COMPONENTS:,} components, which is the limit\n"
            "Keep that much data in a field."
        )
    return shape
