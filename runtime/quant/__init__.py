"""Quantised types."""

from glisk.runtime.left_out import LeftOut

BitpackedFields = LeftOut("ti.BitpackedFields", "quantised types")
