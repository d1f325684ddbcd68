"""What the decompositions share: guards against overflow, zero and rounding."""

from collections.abc import Callable
from typing import Any

from glisk.transpiler import language as ti


def differentiated_as(rule: str) -> Callable[[Any], Any]:
    """Mark a pure function whose derivative comes from `autodiff/decompositions.py`, not from its body."""

    def mark(function: Any) -> Any:
        function.derivative_rule = rule
        return function

    return mark


def epsilon(like: Any) -> Any:
    """The gap between 1 and the next float of `like`'s type."""
    return ti.cast(2.0**-52 if like.dtype == ti.f64 else 2.0**-23, like.dtype)


@ti.pyfunc
def magnitude(values: Any) -> Any:
    """The largest size among the entries, or 1 if all are zero. Dividing by it makes squaring safe.

    It is NaN unless every entry is finite, and so is all that is then computed.
    """
    largest = abs(values).max()
    return ti.select(largest == 0, 1, largest + 0 * largest)


@ti.pyfunc
def direction(x: Any, y: Any) -> Any:
    """The unit vector along (x, y), or (1, 0) if there is none."""
    along = ti.Vector([ti.select(x == 0 and y == 0, 1, x), y])
    return (along / magnitude(along)).normalized()


@ti.pyfunc
def check_symmetric(matrix: Any) -> None:
    """Refuse a matrix whose two triangles differ by more than rounding, as only one of them is read."""
    assert not abs(matrix - matrix.transpose()).max() > 1e-4 * magnitude(matrix), "sym_eig needs a symmetric matrix"
