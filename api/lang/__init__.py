"""Taichi's inner module paths, as far as programs import them."""

import sys
from typing import Any

from glisk import _core
from glisk.lang import argpack, exception, expr, impl, matrix, ops, struct, util
from glisk.runtime.left_out import LeftOut

__all__ = ["argpack", "exception", "expr", "impl", "matrix", "ops", "struct", "util"]

# Editors import public names from where Taichi defines them, as in `from taichi.lang.misc import init`.
_HOMES = ("enums", "kernel_impl", "misc", "mesh", "runtime_ops", "snode")
sys.modules.update({f"{__name__}.{name}": _core for name in (*_HOMES, "field", "_ndarray")})

_INTERNALS = ("any_array", "ast", "common_ops", "kernel_arguments", "shell", "source_builder")


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    if name in _INTERNALS:
        return LeftOut(f"ti.lang.{name}", "the insides of Taichi's compiler")
    return _core if name in _HOMES else getattr(_core, name)
