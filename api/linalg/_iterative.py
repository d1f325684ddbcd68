"""Krylov solvers. Their loops are programs, so the device decides when to stop, and the host seldom waits."""

import math
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from glisk import _core as ti
from glisk.linalg._matrix import SparseMatrix, host_vector, on_device, real_type, require_square
from glisk.linalg._vectors import kernels
from glisk.runtime import config, session
from glisk.runtime.arrays.numeric import NumericArray, user_type
from glisk.runtime.arrays.shapes import ShapeError
from glisk.runtime.program.program import program
from glisk.transpiler.errors import KernelRuntimeTypeError, KernelTypeError
from glisk.transpiler.public import public

# Of the squared residual, over its first value.
_SOARING = 1e4

# For each `x`. The user's kernel is compiled for the fields that it is given, so it must get the same ones again.
_spares: WeakKeyDictionary[Any, list[Any]] = WeakKeyDictionary()


@public("glisk.linalg")
class LinearOperator:
    """A matrix that is known only by `matvec_kernel(x, Ax)`, which writes its product with `x` to `Ax`."""

    def __init__(self, matvec_kernel: Callable[[Any, Any], object]) -> None:
        self._matvec = matvec_kernel

    def matvec(self, x: Any, Ax: Any) -> None:
        if x.shape != Ax.shape:
            raise ShapeError(f"`x` has shape {x.shape}, but `Ax` has shape {Ax.shape}")
        self._matvec(x, Ax)


def _report(iteration: int, square: float) -> None:
    print(f"iteration {iteration}: residual {math.sqrt(square):e}")


@program
def _conjugate_gradient(
    k: Any, multiply: Any, b: Any, x: Any, work: Any, scale: Any, goal: float, most: int, quiet: bool
) -> Any:
    """Gives the squared length of the last residual. It stops once that is down to `goal`."""
    r, p, q = work
    k.copy(p, x)
    multiply(p, q)
    square, rho = k.start(r, p, b, q, scale)
    for iteration in range(most):
        if not square > goal or rho == 0:
            break
        multiply(p, q)
        curvature = k.dot(p, q)
        if curvature == 0:
            break
        square, next_rho = k.advance(x, r, rho / curvature, p, q, scale)
        k.turn(p, r, next_rho / rho, scale)
        rho = next_rho
        if not quiet:
            _report(iteration + 1, square)
    return square


@program
def _stabilised(k: Any, multiply: Any, b: Any, x: Any, work: Any, goal: float, most: int, quiet: bool) -> Any:
    """Van der Vorst's BiCGSTAB. Gives the last residual's squared length, the iterations, and whether it strayed.

    Near a breakdown the residual soars, and its rounding errors then outweigh what is left of it at the end.
    """
    r, p, v, t, shadow = work
    k.copy(p, x)
    multiply(p, v)
    square, rho = k.start(r, p, b, v, None)
    k.copy(shadow, r)
    iterations, highest, too_high = 0, square, _SOARING * square
    while iterations < most and square > goal:
        multiply(p, v)
        along = k.dot(shadow, v)
        if along == 0:
            break
        iterations += 1
        alpha = rho / along
        square, _ = k.advance(x, r, alpha, p, v, None)
        highest = max(highest, square)
        if not square > goal:
            break
        multiply(r, t)
        along, length = k.projection(t, r)
        if along == 0 or length == 0:
            break
        omega = along / length
        square, _ = k.advance(x, r, omega, r, t, None)
        next_rho = k.dot(shadow, r)
        if next_rho == 0:
            break
        k.turn_stabilised(p, r, next_rho / rho * alpha / omega, omega, v)
        rho = next_rho
        if not quiet:
            _report(iterations, square)
    return square, iterations, highest > too_high


def _work_for(A: LinearOperator, b: Any, x: Any, count: int) -> list[Any]:
    """Check a matrix-free problem, and give so many arrays like `x`, all zero."""
    if not isinstance(A, LinearOperator):
        raise KernelRuntimeTypeError(f"`A` must be a LinearOperator, not {type(A).__name__}")
    for name, array in ("b", b), ("x", x):
        if not isinstance(array, NumericArray):
            raise KernelRuntimeTypeError(f"`{name}` must be a field or an ndarray, not {type(array).__name__}")
    if b._element != x._element:
        raise KernelTypeError(f"`b` holds {b._element}, but `x` holds {x._element}")
    real_type(x.dtype)
    if b.shape != x.shape:
        raise ShapeError(f"`b` has shape {b.shape}, but `x` has shape {x.shape}")
    b_start, x_start = (tuple(getattr(array, "offset", (0,) * len(x.shape))) for array in (b, x))
    if b_start != x_start:
        raise ShapeError(f"`b` has offset {b_start}, but `x` has offset {x_start}")
    work, element = _spares.setdefault(x, []), user_type(x._element)
    while len(work) < count:
        is_field = isinstance(x, ti.Field)
        work.append(ti.field(element, x.shape, offset=x.offset) if is_field else ti.ndarray(element, x.shape))
    for array in work[:count]:
        array.fill(0)
    return work[:count]


def _product_of(A: LinearOperator) -> Any:
    """The kernel itself, which a program can follow; unless a subclass has a product of its own."""
    return A._matvec if type(A).matvec is LinearOperator.matvec else A.matvec


def MatrixFreeCG(A: LinearOperator, b: Any, x: Any, tol: float = 1e-6, maxiter: int = 5000, quiet: bool = True) -> bool:
    """Improve `x` until `b - A x` is no longer than `tol`, and say whether it is. `A` is symmetric and definite."""
    work = _work_for(A, b, x, 3)
    square = _conjugate_gradient(kernels(x.dtype), _product_of(A), b, x, work, None, tol**2, maxiter, quiet)
    return bool(square <= tol**2)


def MatrixFreeBICGSTAB(
    A: LinearOperator, b: Any, x: Any, tol: float = 1e-6, maxiter: int = 5000, quiet: bool = True
) -> bool:
    """As `MatrixFreeCG`, for an `A` that need not be symmetric."""
    work = _work_for(A, b, x, 5)
    while True:  # After or near a breakdown, it starts again from where it got to.
        square, iterations, strayed = _stabilised(kernels(x.dtype), _product_of(A), b, x, work, tol**2, maxiter, quiet)
        maxiter -= iterations
        if not (iterations and (strayed or square > tol**2 and maxiter)):
            return bool(square <= tol**2)


@public("glisk.linalg")
class SparseCG:
    """Conjugate gradients, scaled by the diagonal, for a symmetric and definite matrix. `x0` is a first guess."""

    def __init__(self, A: SparseMatrix, b: Any, x0: Any = None, max_iter: int = 50, atol: float = 1e-6) -> None:
        require_square(A)
        self.dtype, self.matrix, self.b = A.dtype, A, b
        self._x0, self._most, self._tolerance = x0, max_iter, atol

    def solve(self) -> tuple[Any, bool]:
        """The solution, and whether the residual is within the tolerance, either absolutely or relative to `b`."""
        matrix, real = self.matrix, self.dtype
        b = host_vector("`b`", self.b, matrix.n).astype(np.float64)
        guess = np.zeros(matrix.n) if self._x0 is None else host_vector("`x0`", self._x0, matrix.n)
        # With `b` of length one, no square overflows or vanishes.
        length = float(np.linalg.norm(b))
        unit = length or 1.0
        rows, columns, values = matrix._triplets()
        diagonal = np.bincount(rows, values * (rows == columns), matrix.n)
        scale = on_device(1 / np.where(diagonal == 0, 1, diagonal), real)
        x, work = on_device(guess / unit * bool(length), real), [ti.ndarray(real, matrix.n) for _ in range(3)]
        goal, enough = sorted([self._tolerance**2, (self._tolerance / unit) ** 2])
        multiply = matrix._on_device().multiply
        square = _conjugate_gradient(
            kernels(real), multiply, on_device(b / unit, real), x, work, scale, goal, self._most, True
        )
        solution = (x.to_numpy(np.float64) * unit).astype(real.numpy)
        # As in Taichi, whose CPU back end always gives a NumPy array.
        stays = isinstance(self.b, ti.Ndarray) and config.wants_gpu(session.current().arch)
        return on_device(solution, real) if stays else solution, bool(square <= enough)
