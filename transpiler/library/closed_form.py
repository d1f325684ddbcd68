"""Decompositions of 2x2 matrices, which need no iteration."""

from typing import Any

from glisk.transpiler import language as ti
from glisk.transpiler.library.scaling import differentiated_as, direction, magnitude


@ti.pyfunc
def polar2(a: Any) -> Any:
    # A 2x2 matrix is a scaled rotation plus a scaled reflection, and the larger of the two is its orthogonal factor.
    flip = ti.select((a / magnitude(a)).determinant() < 0, -1, 1)
    c, s = direction(a[0, 0] + flip * a[1, 1], a[1, 0] - flip * a[0, 1])
    orthogonal = ti.Matrix([[c, flip * -s], [s, flip * c]])
    p = orthogonal.transpose() @ a
    return orthogonal, ti.Matrix([[p[0, 0], p[0, 1]], [p[0, 1], p[1, 1]]])


@ti.pyfunc
@differentiated_as("svd")
def svd2(a: Any) -> Any:
    orthogonal, stretch = polar2(a)
    mean, root, axis = _principal_axis(stretch)
    c, s = ti.select(stretch[0, 0] >= stretch[1, 1], axis, -axis)  # either sign is right; this one is Taichi's
    v = ti.Matrix([[c, -s], [s, c]])
    return orthogonal @ v, ti.Matrix([[mean + root, 0], [0, ti.max(mean - root, 0)]]), v


@ti.pyfunc
@differentiated_as("sym_eig")
def sym_eig2(a: Any) -> Any:
    mean, root, axis = _principal_axis(a)
    c, s = ti.select(axis[0] < 0, -axis, axis)
    flip = ti.select(s < 0, -1, 1)
    return ti.Vector([mean + root, mean - root]), ti.Matrix([[c, flip * -s], [s, flip * c]])


@ti.pyfunc
def _principal_axis(a: Any) -> Any:
    """A symmetric matrix's eigenvalues as mean ± root, and the eigenvector of the larger."""
    half = (a[0, 0] - a[1, 1]) / 2
    root = ti.Vector([half, a[0, 1]]).dot(direction(half, a[0, 1]))
    # Of the two formulas for the vector, take the one that adds numbers of the same sign.
    x, y = ti.select(half >= 0, ti.Vector([half + root, a[0, 1]]), ti.Vector([a[0, 1], root - half]))
    return (a[0, 0] + a[1, 1]) / 2, root, direction(x, y)


@ti.pyfunc
def eig2(a: Any) -> Any:
    scale = magnitude(a)
    mean, half = (a[0, 0] + a[1, 1]) / 2, (a[0, 0] - a[1, 1]) / (2 * scale)
    upper, lower = a[0, 1] / scale, a[1, 0] / scale
    discriminant = half * half + upper * lower
    root = ti.sqrt(abs(discriminant))
    values = ti.Matrix([[mean, root * scale], [mean, -root * scale]])
    vectors = ti.Matrix([[half, half], [root, -root], [lower, lower], [0, 0]])
    if discriminant < 0:
        vectors /= ti.sqrt(half * half + root * root + lower * lower)
    else:
        values = ti.Matrix([[mean + root * scale, 0], [mean - root * scale, 0]])
        # Each vector comes from whichever row of the matrix gives it without cancellation.
        far = ti.select(half >= 0, half + root, half - root)
        near = direction(far, lower)
        other = direction(-far, upper).yx * ti.select(far * lower > 0, -1, 1)
        if far == 0 and (upper != 0 or lower != 0):  # defective: there is only one eigenvector
            other = near
        first, second = ti.select(half >= 0, near, other), ti.select(half >= 0, other, near)
        vectors = ti.Matrix([[first[0], second[0]], [0, 0], [first[1], second[1]], [0, 0]])
    return values, vectors
