"""Taichi's inner module paths, as far as programs import them."""

from typing import Any

from glisk import _core
from glisk.lang import argpack, exception, impl, matrix, ops, struct, util

__all__ = ["argpack", "exception", "impl", "matrix", "ops", "struct", "util"]

# Editors import public names from where Taichi defines them, as in `from taichi.lang.misc import init`.
_HOMES = ("enums", "kernel_impl", "misc", "runtime_ops", "snode")


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return _core if name in _HOMES else getattr(_core, name)
