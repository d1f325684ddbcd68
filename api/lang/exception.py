"""The exception classes, under Taichi's names."""

from glisk.transpiler.errors import (
    TaichiAssertionError,
    TaichiCompilationError,
    TaichiIndexError,
    TaichiNameError,
    TaichiRuntimeError,
    TaichiRuntimeTypeError,
    TaichiSyntaxError,
    TaichiTypeError,
)

__all__ = [
    "TaichiAssertionError", "TaichiCompilationError", "TaichiIndexError", "TaichiNameError", "TaichiRuntimeError",
    "TaichiRuntimeTypeError", "TaichiSyntaxError", "TaichiTypeError",
]  # fmt: skip
