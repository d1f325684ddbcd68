"""The built-ins that would give a wrong answer, and no error, if Python ran them on a kernel's behalf."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TextIO

import numpy as np

from glisk.transpiler.frontend.state.context import active_tracer
from glisk.transpiler.frontend.values import printing
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import PythonValue
from glisk.transpiler.frontend.values.matrix import Matrix, is_runtime
from glisk.transpiler.frontend.values.structs import Struct
from glisk.transpiler.frontend.values.varying import glimpse
from glisk.transpiler.ir import types


def _example(value: object) -> object:
    """Something of the class that Python would have here."""
    if not isinstance(value, Expr):
        return glimpse(value)
    number = False if value.dtype is types.u1 else 0.0 if value.dtype.is_float else 0
    return Matrix(np.full(value.get_shape(), number)) if value.ndim else number


def type_of(*arguments: PythonValue) -> type:
    return type(_example(arguments[0])) if len(arguments) == 1 else type(*arguments)


def is_instance(value: object, kinds: PythonValue) -> bool:
    return isinstance(value, kinds) or isinstance(_example(value), kinds)


def helper_print(
    *values: object, sep: str | None = None, end: str | None = None, file: TextIO | None = None, flush: bool = False
) -> None:
    """Print each time that the kernel gets here."""
    if active_tracer.get() is None or file not in (None, sys.stdout):
        return print(*values, sep=sep, end=end, file=file, flush=flush)
    parts = [x if is_runtime(x) or isinstance(x, Struct) else str(x) for x in values]
    printing.kernel_print(*parts, sep=" " if sep is None else sep, end="\n" if end is None else end)


# What a plain helper finds under these names while a kernel is calling it.
FOR_HELPERS: dict[str, Callable[..., object]] = {"isinstance": is_instance, "print": helper_print}


def is_lent(name: str, value: object) -> bool:
    return name in FOR_HELPERS and FOR_HELPERS[name] is value
