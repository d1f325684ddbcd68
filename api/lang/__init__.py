"""Taichi's inner module paths, as far as programs import them."""

from typing import Any

import glisk
from glisk.lang import exception, impl, matrix, ops, struct, util

__all__ = ["exception", "impl", "matrix", "ops", "struct", "util"]

# Editors import public names from where Taichi defines them, as in `from taichi.lang.misc import init`.
_HOMES = ("enums", "kernel_impl", "misc", "runtime_ops", "snode")


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return glisk if name in _HOMES else getattr(glisk, name)
