"""Structs and their types."""

from glisk._core import StructField
from glisk.transpiler.frontend.values.structs import Struct, StructType
from glisk.transpiler.language import dataclass

__all__ = ["Struct", "StructField", "StructType", "dataclass"]
