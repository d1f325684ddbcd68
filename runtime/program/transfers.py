"""What Python does to arrays, as kernels, so that it can take its turn among a program's launches."""

from collections.abc import Callable
from functools import cache
from typing import Any

from glisk.runtime.launch.kernel import Kernel
from glisk.transpiler.frontend.values.annotations import Template
from glisk.transpiler.ir.types import Scalar, i32
from glisk.transpiler.language import grouped

# An element is named by this many indices, of which those beyond the array's own are zero.
MOST_AXES = 3

_Array: Any = Template()
_Index: Any = i32


def _element(array: Any, *indices: Any) -> Any:
    return indices[: len(array.shape)] or None


def _kernel(function: Callable[..., Any], **annotations: object) -> Kernel:
    function.__annotations__ = annotations
    return Kernel(function)


@cache
def reader(scalar: Scalar) -> Kernel:
    def read(array: Any, i: Any, j: Any, k: Any) -> Any:
        return array[_element(array, i, j, k)]

    return _kernel(read, array=_Array, i=_Index, j=_Index, k=_Index, **{"return": scalar})


@cache
def writer(scalar: Scalar) -> Kernel:
    def write(array: Any, value: Any, i: Any, j: Any, k: Any) -> None:
        array[_element(array, i, j, k)] = value

    return _kernel(write, array=_Array, value=scalar, i=_Index, j=_Index, k=_Index)


@cache
def filler(scalar: Scalar) -> Kernel:
    def fill(array: Any, value: Any) -> None:
        array.fill(value)

    return _kernel(fill, array=_Array, value=scalar)


@cache
def copier() -> Kernel:
    def copy_from(target: Any, source: Any) -> None:
        for index in grouped(target):
            target[index] = source[index]

    return _kernel(copy_from, target=_Array, source=_Array)
