"""`ti.get_addr`. Shaders have no pointers, so each field has an origin that is made up, and keeps it."""

from __future__ import annotations

from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from glisk.runtime.arrays.fields import NumericField
from glisk.runtime.arrays.storage import Storage
from glisk.transpiler.errors import KernelTypeError, refuse
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.values.expr import flat_indices
from glisk.transpiler.ir.types import i64, u64
from glisk.transpiler.language import cast

_ORIGIN_BITS = 40
_numbers: WeakKeyDictionary[Storage, int] = WeakKeyDictionary()
_unused = count(1)


def get_addr(f: Any, indices: Any) -> Any:
    """Where a field's element lies, in bytes, as a `u64`."""
    reads = current("`ti.get_addr`").reads
    if not isinstance(f, NumericField):
        raise KernelTypeError(f"`ti.get_addr` takes a field of scalars, vectors or matrices, not {f!r}")
    if f._is_virtual:
        refuse("addresses in a sparse or quantised field, whose cells move or share words", "ti.get_addr")
    _ = f[indices]  # refuses what cannot index it
    whole, contents = getattr(f, "_whole", f), f._contents
    number = _number(whole)
    # One compiled kernel serves all the fields of a kind, so each call asks for the number again.
    if (step := reads.way_to(f) or reads.way_to(whole)) is not None:
        number = reads.read("{0}({1})", reads.tape.constant(_number), step, value=number, label="origin")
    axes = zip(flat_indices(indices), contents.type.starts, contents.strides, strict=True)
    scalars = contents.start + sum((cast(index, i64) - first) * stride for index, first, stride in axes)
    return (cast(number, u64) << _ORIGIN_BITS) + cast(scalars, u64) * contents.dtype.itemsize


def _number(field: NumericField) -> int:
    storage = field._contents.storage
    return _numbers.get(storage) or _numbers.setdefault(storage, next(_unused))
