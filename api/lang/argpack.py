"""Argument packs and their types."""

from glisk.transpiler.frontend.values.structs import ArgPack, ArgPackType

__all__ = ["ArgPack", "ArgPackType"]
