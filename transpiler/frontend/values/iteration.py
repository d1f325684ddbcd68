"""`ndrange` and `grouped`: sets of indices, for loops in kernels and in Python."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from glisk.transpiler.errors import KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.state.limits import MAX_UNROLL
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import Computed, PythonValue
from glisk.transpiler.frontend.values.matrix import Vector
from glisk.transpiler.frontend.values.tensors import is_sequence
from glisk.transpiler.frontend.values.varying import Varying


class NDRange:
    def __init__(self, *ranges: object) -> None:
        self.bounds = [self._bounds(each) for each in ranges]

    @staticmethod
    def _bounds(given: object) -> tuple[int | Expr, int | Expr]:
        if isinstance(given, NDRange | Grouped):
            raise KernelSyntaxError("`ndrange` takes bounds, not another `ndrange` or `grouped`")
        pair = list(given) if is_sequence(given) else [0, given]
        if len(pair) != 2:
            raise KernelSyntaxError(f"each range of `ndrange` is `stop` or `(start, stop)`, not {len(pair)} values")
        return _bound(pair[0]), _bound(pair[1])

    def _ranges(self) -> list[range]:
        return [range(operator.index(start), operator.index(stop)) for start, stop in self.bounds]

    def __len__(self) -> int:
        return min(math.prod(map(len, self._ranges())), 2**62)

    def __iter__(self) -> Iterator[Computed]:
        return itertools.product(*self._ranges()) if len(self) else iter(())

    def grouped(self) -> Grouped:
        return Grouped(self)


def _bound(given: object) -> int | Expr:
    if isinstance(given, Expr) and not given.ndim and not given.dtype.is_float:
        return given._snapshot()
    if isinstance(given, int | np.integer):
        return given if isinstance(given, Varying) else int(given)  # type: ignore[return-value]
    raise KernelTypeError("the bounds of `ndrange` must be integers\nConvert them with `int(...)`.")


class Grouped:
    def __init__(self, source: object) -> None:
        if isinstance(source, Grouped):
            raise KernelSyntaxError("`grouped` cannot be applied twice")
        self.source = source

    def _indices(self) -> NDRange:
        if not isinstance(self.source, NDRange):
            raise KernelTypeError("a loop over a field or an ndarray runs in a kernel, and cannot be static")
        return self.source

    def __len__(self) -> int:
        return len(self._indices())

    def __iter__(self) -> Iterator[Computed]:
        return (Vector(np.array(index, int)) for index in self._indices())


def ndrange(*ranges: object) -> NDRange:
    """Every combination of indices, the last varying fastest. Each range is `stop` or `(start, stop)`."""
    return NDRange(*ranges)


def grouped(x: object) -> Grouped:
    """Loop over a field, an ndarray or an `ndrange` with one vector of indices."""
    return Grouped(x)


@dataclass(frozen=True)
class Generator:
    """A call of a function that yields. `run(body)` interprets it, with `body(value)` at each `yield`."""

    run: Callable[[Callable[[object], None]], object]


def unrolled(iterable: PythonValue, copies: int) -> list[object]:
    """The items of a compile-time loop whose body is already being copied `copies` times."""
    allowed = MAX_UNROLL // copies
    too_many = hasattr(iterable, "__len__") and (
        iterable[allowed:] if isinstance(iterable, range) else len(iterable) > allowed
    )
    items = [] if too_many else list(itertools.islice(iterable, allowed + 1))
    if too_many or len(items) > allowed:
        raise KernelSyntaxError(
            f"this would unroll into more than {MAX_UNROLL:,} copies, which is the limit\n"
            "Use a run-time loop: drop `ti.static`."
        )
    return items
