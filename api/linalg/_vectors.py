"""The kernels of the iterative solvers. They take fields or ndarrays, of any shape and any element."""

from functools import cache
from types import SimpleNamespace
from typing import Any

from glisk import _core as ti

Array = ti.Template


def _inner(a: Any, b: Any) -> Any:
    return (a * b).sum() if a.ndim else a * b


def _scaled(r: Any, scale: Any, index: Any) -> Any:
    return r[index] if scale is None else r[index] * scale[index]


@cache
def kernels(real: Any) -> Any:
    """For arrays of this float type. `scale` is a diagonal preconditioner, or None."""

    @ti.kernel
    def copy(target: Array, source: Array) -> None:
        for index in ti.grouped(target):
            target[index] = source[index]

    @ti.kernel
    def dot(a: Array, b: Array) -> real:
        total = ti.cast(0, real)
        for index in ti.grouped(a):
            total += _inner(a[index], b[index])
        return total

    @ti.kernel
    def start(r: Array, p: Array, b: Array, product: Array, scale: Array) -> tuple[real, real]:
        """The first residual and direction. Gives the residual's squared length, plain and scaled."""
        plain, scaled = ti.cast(0, real), ti.cast(0, real)
        for index in ti.grouped(r):
            r[index] = b[index] - product[index]
            p[index] = _scaled(r, scale, index)
            plain += _inner(r[index], r[index])
            scaled += _inner(r[index], p[index])
        return plain, scaled

    @ti.kernel
    def advance(x: Array, r: Array, by: real, p: Array, product: Array, scale: Array) -> tuple[real, real]:
        """Move along `p`, which may be `r` itself. Gives what `start` does."""
        plain, scaled = ti.cast(0, real), ti.cast(0, real)
        for index in ti.grouped(r):
            x[index] += by * p[index]
            r[index] -= by * product[index]
            plain += _inner(r[index], r[index])
            scaled += _inner(r[index], _scaled(r, scale, index))
        return plain, scaled

    @ti.kernel
    def turn(p: Array, r: Array, by: real, scale: Array) -> None:
        for index in ti.grouped(p):
            p[index] = _scaled(r, scale, index) + by * p[index]

    @ti.kernel
    def turn_stabilised(p: Array, r: Array, by: real, omega: real, product: Array) -> None:
        for index in ti.grouped(p):
            p[index] = r[index] + by * (p[index] - omega * product[index])

    @ti.kernel
    def projection(t: Array, r: Array) -> tuple[real, real]:
        along, square = ti.cast(0, real), ti.cast(0, real)
        for index in ti.grouped(t):
            along += _inner(t[index], r[index])
            square += _inner(t[index], t[index])
        return along, square

    made = copy, dot, start, advance, turn, turn_stabilised, projection
    return SimpleNamespace(**{kernel.__name__: kernel for kernel in made})
