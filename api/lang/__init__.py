"""Taichi's inner module paths, as far as programs import them."""

from typing import Any

import glisk
from glisk.lang import exception, impl, matrix, ops, struct

__all__ = ["exception", "impl", "matrix", "ops", "struct"]


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(glisk, name)
