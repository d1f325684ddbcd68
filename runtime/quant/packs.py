"""Where the bits of quantised fields lie: in a field of words, which may be dense or sparse like any other."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakSet

from glisk.runtime.arrays.fields import MatrixField, ScalarField
from glisk.runtime.arrays.shapes import ShapeError
from glisk.runtime.arrays.trees import SNode
from glisk.runtime.quant.types import Quantised
from glisk.transpiler.ir.types import SCALARS, tensor, u32


class Bits(NamedTuple):
    first: int
    width: int


@dataclass(eq=False)
class Pack:
    """The words of a `BitpackedFields` or a `quant_array`. 64 bits are two u32s, which every device has atomics for."""

    size: int
    used: int = 0
    # In a `quant_array`: the cells along each axis that one word holds.
    tile: tuple[int, ...] = ()
    words: Any = None
    fields: WeakSet[Any] = field(default_factory=WeakSet)

    def __post_init__(self) -> None:
        if self.size not in (8, 16, 32, 64):
            raise ShapeError(f"`max_num_bits` must be 8, 16, 32 or 64, not {self.size}")

    def take(self, width: int) -> Bits:
        if self.used + width * math.prod(self.tile) > self.size:
            needed = self.used + width * math.prod(self.tile)
            raise ShapeError(f"these fields need at least {needed} bits, but `max_num_bits` is {self.size}")
        self.used += width * math.prod(self.tile)
        return Bits(self.used - width * math.prod(self.tile), width)

    def place(self, node: SNode, offset: tuple[int, ...], name: str) -> None:
        words = MatrixField(tensor(u32, (2,)), name) if self.size == 64 else ScalarField(SCALARS[f"u{self.size}"], name)
        node.place(words, offset=offset or None)
        self.words = words
        if words._is_virtual:
            self.words._packed = self.fields
            getattr(node, "_fields").remove(words)  # noqa: B009  # `append` takes values for the fields in it


@dataclass(eq=False)
class Slot:
    """One component of one field."""

    kind: Quantised
    pack: Pack
    digits: Bits
    exponent: Bits | None = None
    # All that share its exponent, itself included.
    sharing: list[Slot] = field(default_factory=list)
