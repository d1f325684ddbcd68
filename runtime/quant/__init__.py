"""Quantised fields: numbers of a few bits each, packed into words."""

from glisk.runtime.quant.fields import BitpackedFields, QuantArray, quantise

__all__ = ["BitpackedFields", "QuantArray", "quantise"]
