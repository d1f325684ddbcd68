import cmath

import numpy as np
import pytest

import glisk as ti
from glisk import math as tm

A, B, NORMAL = np.array([0.3, -1.7, 2.0]), np.array([1.5, 0.0, -0.4]), np.array([0.0, 0.6, 0.8])
M = np.array([[2.0, 1.0], [-1.0, 3.0]])
Z, W = -3 - 4j, 0.5 + 2j


def pair(z):
    return np.array([z.real, z.imag])


def turn(axis, angle):
    """The homogeneous rotation of row vectors: the exponential of the cross-product matrix."""
    values, vectors = np.linalg.eig(angle * np.cross(axis / np.linalg.norm(axis), np.eye(3)))
    matrix = np.eye(4)
    matrix[:3, :3] = (vectors * np.exp(values) @ np.linalg.inv(vectors)).real
    return matrix


X, Y, UP = np.eye(3)
CASES = [
    (tm.mix, (A, B, 0.25), 0.75 * A + 0.25 * B),
    (tm.clamp, (A, -1.0, 1.0), A.clip(-1, 1)),
    (tm.step, (0.0, B), [1, 1, 0]),
    (tm.smoothstep, (0.0, 2.0, B), [27 / 32, 0, 0]),
    (tm.sign, (B,), np.sign(B)),
    (tm.fract, (A,), A % 1),
    (tm.mod, (A, -1.5), A % -1.5),
    (tm.log2, (abs(A),), np.log2(abs(A))),
    (tm.degrees, (A,), np.degrees(A)),
    (tm.radians, (A,), np.radians(A)),
    (tm.dot, (A, B), A @ B),
    (tm.cross, (A, B), np.cross(A, B)),
    (tm.length, (A,), np.linalg.norm(A)),
    (tm.distance, (A, B), np.linalg.norm(A - B)),
    (tm.normalize, (A,), A / np.linalg.norm(A)),
    (tm.reflect, (A, Y), A * [1, -1, 1]),
    (tm.refract, (NORMAL, -UP, 0.5), [0, 0.3, np.sqrt(1 - 0.3**2)]),
    (tm.refract, (NORMAL, -UP, 2.0), [0, 0, 0]),
    (tm.determinant, (M,), 7),
    (tm.inverse, (M,), np.linalg.inv(M)),
    (tm.vdir, (2.0,), pair(cmath.exp(2j))),
    (tm.rotation2d, (0.5,), turn(UP, 0.5)[:2, :2].T),
    (tm.translate, (1.0, 2.0, 3.0), np.eye(4) + np.outer([1, 2, 3, 0], [0, 0, 0, 1])),
    (tm.scale, (1.0, 2.0, 3.0), np.diag([1, 2, 3, 1])),
    (tm.rot_by_axis, (A, 0.5), turn(A, 0.5)),
    (tm.rot_yaw_pitch_roll, (0.1, 0.2, 0.3), turn(UP, 0.3) @ turn(X, 0.2) @ turn(Y, 0.1)),
    (tm.rotation3d, (0.1, 0.2, 0.3), turn(UP, 0.2) @ turn(X, 0.1) @ turn(Y, 0.3)),
    (tm.cconj, (pair(Z),), pair(Z.conjugate())),
    (tm.cmul, (pair(Z), pair(W)), pair(Z * W)),
    (tm.cdiv, (pair(Z), pair(W)), pair(Z / W)),
    (tm.cinv, (pair(Z),), pair(1 / Z)),
    (tm.cexp, (pair(W),), pair(cmath.exp(W))),
    (tm.clog, (pair(Z),), pair(cmath.log(Z))),
    (tm.cpow, (pair(Z), 2.5), pair(Z**2.5)),
    (tm.cpow, (pair(0j), 2), [0, 0]),
    *((tm.csqrt, (pair(z),), pair(cmath.sqrt(z))) for z in (Z, W, -4 + 0j, 0j, 1e4 + 1j)),
]


def value(argument):
    return (ti.Vector if argument.ndim == 1 else ti.Matrix)(argument.tolist()) if np.ndim(argument) else argument


@pytest.mark.parametrize(("function", "arguments", "expected"), CASES, ids=[case[0].__name__ for case in CASES])
def test_in_python(function, arguments, expected):
    assert np.array(function(*map(value, arguments))) == pytest.approx(np.array(expected), rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [(ti.f32, 1e-5), (ti.f64, 1e-13)], ids=["f32", "f64"])
def test_in_a_kernel(dtype, tolerance):
    ti.init(default_fp=dtype)
    results = [ti.Matrix.field(*(*np.shape(expected), 1, 1)[:2], float, ()) for _, _, expected in CASES]

    @ti.kernel
    def run(one: float):
        for k in ti.static(range(len(CASES))):
            result = CASES[k][0](*[one * value(argument) for argument in CASES[k][1]])
            for i, j in ti.static(ti.ndrange(results[k].n, results[k].m)):
                rank = ti.static(np.ndim(CASES[k][2]))
                results[k][None][i, j] = result[(i, j)[:rank]] if ti.static(rank) else result

    run(1.0)
    for (function, _, expected), result in zip(CASES, results, strict=True):
        assert result.to_numpy().ravel() == pytest.approx(np.ravel(expected), tolerance, tolerance), function.__name__


def test_types_follow_the_defaults():
    ti.init(default_fp=ti.f64, default_ip=ti.i64)

    @ti.kernel
    def run(x: float, n: int) -> tuple[float, int]:
        return (tm.eye(2) @ tm.mat2(x) @ tm.vec2(1, 0)).y, tm.ivec3(n).sum()

    assert tuple(run(0.1, 2**40)) == (0.1, 3 * 2**40)
