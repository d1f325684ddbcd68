"""Decompositions of 3x3 matrices by Jacobi rotations.

Each turn of a loop treats axes 0 and 1 and then renames the axes cyclically, so one short body
visits all three pairs. It ends once three turns in a row have had nothing to do.
"""

from typing import Any

from glisk.transpiler import language as ti
from glisk.transpiler.library.scaling import differentiated_as, epsilon, magnitude

MAX_TURNS = 36  # convergence is quadratic: f32 takes about 12 turns and f64 about 15


@ti.pyfunc
def _rotation(first: Any, second: Any, coupling: Any) -> Any:
    """The cosine and sine of the smallest turn that diagonalises [[first, coupling], [coupling, second]]."""
    half = (second - first) / 2
    run = abs(half) + ti.sqrt(half * half + coupling * coupling)
    rise = ti.select(half < 0, -coupling, coupling)
    shrink = ti.rsqrt(run * run + rise * rise)
    return run * shrink, rise * shrink


@ti.pyfunc
def _axes(like: Any, scale: Any) -> Any:
    """The unit vectors, all NaN if `scale` is."""
    axes = ti.Matrix.identity(like.dtype, 3) + 0 * scale
    return axes[:, 0], axes[:, 1], axes[:, 2]


@ti.pyfunc
@differentiated_as("svd")
def svd3(a: Any) -> Any:
    # One-sided Jacobi turns the columns b of A @ V until they are orthogonal; then they are the columns of U @ S.
    # It never forms A.T @ A, which would lose the small singular values.
    scale = magnitude(a)
    scaled = a * (1 / scale)
    b0, b1, b2 = scaled[:, 0], scaled[:, 1], scaled[:, 2]
    v0, v1, v2 = _axes(a, scale)
    noise = 4 * epsilon(a) * epsilon(a)
    idle = 0
    for _ in range(MAX_TURNS):
        first, second, coupling = b0.norm_sqr(), b1.norm_sqr(), b0.dot(b1)
        idle += 1
        if coupling * coupling > noise * (first * second + noise):
            c, s = _rotation(first, second, coupling)
            b0, b1 = c * b0 - s * b1, s * b0 + c * b1
            v0, v1 = c * v0 - s * v1, s * v0 + c * v1
            idle = 1
        b0, b1, b2, v0, v1, v2 = b1, b2, b0, v1, v2, v0
        if idle == 3:
            break

    # Longest first. Negating one column in each swap keeps V a rotation.
    s0, s1, s2 = b0.norm(), b1.norm(), b2.norm()
    if s0 < s1:
        s0, s1, b0, b1, v0, v1 = s1, s0, b1, -b0, v1, -v0
    if s0 < s2:
        s0, s2, b0, b2, v0, v2 = s2, s0, b2, -b0, v2, -v0
    if s1 < s2:
        s1, s2, b1, b2, v1, v2 = s2, s1, b2, -b1, v2, -v1

    # A column that has vanished has no direction, so any perpendicular one will do.
    u0 = ti.select(s0 > 0, b0, v0).normalized()
    if s1 * s1 <= noise:
        b1 = ti.select(abs(u0.dot(v1)) < 0.7, v1, v2)
    u1 = (b1 - u0.dot(b1) * u0).normalized()
    u2 = u0.cross(u1)
    sigma = ti.Matrix([[s0 * scale, 0, 0], [0, s1 * scale, 0], [0, 0, ti.select(u2.dot(b2) < 0, -s2, s2) * scale]])
    return ti.Matrix.cols([u0, u1, u2]), sigma, ti.Matrix.cols([v0, v1, v2])


@ti.pyfunc
def polar3(a: Any) -> Any:
    u, sigma, v = svd3(a)
    return u @ v.transpose(), v @ sigma @ v.transpose()


@ti.pyfunc
@differentiated_as("sym_eig")
def sym_eig3(a: Any) -> Any:
    scale = magnitude(a)
    diagonal, off = ti.Vector([a[0, 0], a[1, 1], a[2, 2]]) / scale, ti.Vector([a[0, 1], a[1, 2], a[0, 2]]) / scale
    v0, v1, v2 = _axes(a, scale)
    idle = 0
    for _ in range(MAX_TURNS):
        idle += 1
        if abs(off.x) > epsilon(a) / 8:
            c, s = _rotation(diagonal.x, diagonal.y, off.x)
            diagonal += ti.Vector([-1, 1, 0]) * (off.x * s / c)
            off = ti.Vector([0, s * off.z + c * off.y, c * off.z - s * off.y])
            v0, v1 = c * v0 - s * v1, s * v0 + c * v1
            idle = 1
        diagonal, off, v0, v1, v2 = diagonal.yzx, off.yzx, v1, v2, v0
        if idle == 3:
            break

    d0, d1, d2 = diagonal
    if d0 > d1:
        d0, d1, v0, v1 = d1, d0, v1, v0
    if d0 > d2:
        d0, d2, v0, v2 = d2, d0, v2, v0
    if d1 > d2:
        d1, d2, v1, v2 = d2, d1, v2, v1
    return ti.Vector([d0, d1, d2]) * scale, ti.Matrix.cols([v0, v1, v2])
