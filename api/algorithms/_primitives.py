"""Reductions, prefix sums and a stable radix sort that takes eight bits a pass, from the lowest."""

from functools import cache
from types import ModuleType
from typing import Any, Literal

from glisk import _core as ti
from glisk.algorithms import _groups, _radix, _solo
from glisk.algorithms._arrays import MAX_SPANS, add, key_bits, length, require_array, scratch, spans, widened
from glisk.runtime import session, stream
from glisk.transpiler.errors import KernelRuntimeTypeError

_COMBINERS = {"sum": add, "min": ti.min, "max": ti.max}


def method(*arrays: Any) -> ModuleType:
    """The implementation that suits the device. A derivative of the arrays could not pass through shared memory."""
    return _solo if session.current().device.capabilities.software or any(map(_may_vary, arrays)) else _groups


def _may_vary(array: Any) -> bool:
    return stream.differentiator is not None and array is not None and array.dtype.is_float


def reduce(array: Any, op: Literal["sum", "min", "max"] = "sum") -> Any:
    """The sum, minimum or maximum of an array's elements; of each component if they are vectors or matrices."""
    require_array("array", array)
    if op not in _COMBINERS:
        raise ValueError(f"`op` is 'sum', 'min' or 'max', not {op!r}")
    partials = _partials(array)
    _reduce(method(array), array, partials, _COMBINERS[op])
    if _may_vary(array):
        return _first(partials.element_type)(partials)
    return partials[0] * 1  # a copy, not a view of the working space


def prefix_sum(array: Any, *, exclusive: bool = False) -> None:
    """Replace each element with the sum of those up to it, which leaves the element itself out if `exclusive`."""
    require_array("array", array, one_axis=True, scalars=True)
    _prefix_sum(method(array), array, array.shape[0], _partials(array), bool(exclusive))


class PrefixSumExecutor:
    """Runs an inclusive prefix sum over the first `length` elements of an array, in place."""

    def __init__(self, length: int) -> None:
        self.length = length

    def run(self, input_arr: Any) -> None:
        require_array("input_arr", input_arr, one_axis=True, scalars=True)
        if not 0 <= self.length <= input_arr.shape[0]:
            raise KernelRuntimeTypeError(f"cannot sum {self.length} elements of an array of {input_arr.shape[0]}")
        _prefix_sum(method(input_arr), input_arr, self.length, _partials(input_arr), False)


def sort(keys: Any, values: Any = None) -> None:
    """Sort `keys` in place, smallest first, and move `values` with them. Equal keys keep their order."""
    require_array("keys", keys, one_axis=True, scalars=True)
    count = keys.shape[0]
    spare_values = None
    if values is keys:
        values = None
    if values is not None:
        require_array("values", values, one_axis=True)
        if values.shape[0] != count:
            raise KernelRuntimeTypeError(f"there are {count} keys but {values.shape[0]} values")
        spare_values = scratch(values, "spare", count, values.dtype, values.element_shape)
    spare_keys = scratch(keys, "spare", count, keys.dtype)
    way = _radix if method(keys, values) is _groups else _solo
    workspace = way.workspace(keys)
    for shift in range(0, key_bits(keys.dtype), 16):
        way.sort_by_digit(keys, spare_keys, values, spare_values, *workspace, shift)
        way.sort_by_digit(spare_keys, keys, spare_values, values, *workspace, shift + 8)


parallel_sort = sort


def _partials(array: Any) -> Any:
    return scratch(array, "partials", MAX_SPANS, widened(array.dtype), array.element_shape)


@cache
def _first(kind: Any) -> Any:
    """A kernel's result keeps its derivative, which a read from Python would not."""

    @ti.kernel
    def reduced(partials: ti.Template) -> kind:
        return partials[0]

    return reduced


@ti.kernel
def _reduce(way: ti.Template, array: ti.Template, partials: ti.Template, combine: ti.Template) -> None:
    way.fold_spans(array, length(array), partials, combine, partials.element_type)
    way.fold_spans(partials, spans(length(array), way.TILE), partials, combine, partials.element_type)


@ti.kernel
def _prefix_sum(
    way: ti.Template, array: ti.Template, count: ti.i32, partials: ti.Template, exclusive: ti.Template
) -> None:
    way.scan(array, array, count, partials, exclusive)
