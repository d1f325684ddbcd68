"""The types that users name, and converting a value to any of them, in either scope."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from glisk.transpiler.errors import KernelTypeError
from glisk.transpiler.frontend.values.compound import CompoundType
from glisk.transpiler.frontend.values.kinds import Computed, ScalarName
from glisk.transpiler.frontend.values.matrix import MatrixType, cast, matrix, vector
from glisk.transpiler.frontend.values.scalars import scalar_type
from glisk.transpiler.frontend.values.tensors import Operand, describe_shape, is_sequence

__all__ = ["CompoundType", "DataType", "MatrixType", "convert", "matrix", "vector"]

DataType: TypeAlias = ScalarName | CompoundType


def convert(value: object, target: DataType) -> Computed:
    """`value` as a scalar or compound type."""
    if isinstance(target, CompoundType):
        return target.cast(value)
    if is_sequence(value) or not isinstance(value, int | float | np.number | np.bool_ | np.ndarray | Operand):
        found = describe_shape(value.get_shape()) if isinstance(value, Operand) else f"a {type(value).__name__}"
        raise KernelTypeError(f"expected a scalar of type {scalar_type(target)}, not {found}")
    return cast(value, target)
