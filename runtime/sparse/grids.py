"""`ti.sparse`: a grid of structs, with a bit for each cell."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from glisk.runtime.arrays.fields import field
from glisk.runtime.arrays.shapes import ShapeError
from glisk.runtime.arrays.trees import axes, root
from glisk.runtime.launch.virtual import active_count
from glisk.transpiler.frontend.values.structs import struct

__all__ = ["grid", "usage"]


def grid(field_dict: Mapping[str, Any], shape: Sequence[int]) -> Any:
    """A bitmasked field of two or three dimensions, whose structs have these members."""
    if len(shape) not in (2, 3):
        raise ShapeError(f"a sparse grid has two or three dimensions, not {len(shape)}")
    made = field(struct(**field_dict))
    root.bitmasked(axes(*range(len(shape))), shape).place(made)
    return made


def usage(x: Any) -> float:
    """The fraction of a field's cells that are active."""
    return float(active_count(x) / math.prod(x.shape))
