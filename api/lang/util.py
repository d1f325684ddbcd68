"""Converting between scalar types and NumPy's."""

from typing import Any

from glisk.transpiler.frontend.values.kinds import ScalarName
from glisk.transpiler.frontend.values.scalars import scalar_type as to_taichi_type


def to_numpy_type(dt: ScalarName) -> Any:
    return to_taichi_type(dt).numpy.type


__all__ = ["to_numpy_type", "to_taichi_type"]
