"""GLSL's vector types and functions, rotations and complex numbers. They work in kernels and in Python."""

from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any

from glisk._paths import stand_for
from glisk.transpiler import language as ti
from glisk.transpiler.frontend.values.scalars import uint
from glisk.transpiler.language import (
    acos,
    asin,
    atan2,
    ceil,
    clz,
    cos,
    exp,
    floor,
    isinf,
    isnan,
    log,
    max,
    min,
    popcnt,
    pow,
    round,
    sin,
    sqrt,
    tan,
    tanh,
)
from glisk.types import matrix, vector

__all__ = [
    "acos", "asin", "atan2", "cconj", "cdiv", "ceil", "cexp", "cinv", "clamp", "clog", "clz", "cmul", "cos", "cpow",
    "cross", "csqrt", "degrees", "determinant", "distance", "dot", "e", "exp", "eye", "floor", "fract", "inf",
    "inverse", "isinf", "isnan", "ivec2", "ivec3", "ivec4", "length", "log", "log2", "mat2", "mat3", "mat4", "max",
    "min", "mix", "mod", "nan", "normalize", "pi", "popcnt", "pow", "radians", "reflect", "refract", "rot_by_axis",
    "rot_yaw_pitch_roll", "rotation2d", "rotation3d", "round", "scale", "sign", "sin", "smoothstep", "sqrt", "step",
    "tan", "tanh", "translate", "uvec2", "uvec3", "uvec4", "vdir", "vec2", "vec3", "vec4",
]  # fmt: skip

if TYPE_CHECKING:  # Pyright takes only classes as annotations; mypy does better with Any.
    MYPY = False  # mypy reads this as true
    if MYPY:
        _Tensor: Any
    else:

        class _Tensor(Any): ...

    vec2 = _Tensor
    vec3 = _Tensor
    vec4 = _Tensor
    ivec2 = _Tensor
    ivec3 = _Tensor
    ivec4 = _Tensor
    uvec2 = _Tensor
    uvec3 = _Tensor
    uvec4 = _Tensor
    mat2 = _Tensor
    mat3 = _Tensor
    mat4 = _Tensor
else:
    vec2, vec3, vec4 = vector(2, float), vector(3, float), vector(4, float)
    ivec2, ivec3, ivec4 = vector(2, int), vector(3, int), vector(4, int)
    uvec2, uvec3, uvec4 = vector(2, uint), vector(3, uint), vector(4, uint)
    mat2, mat3, mat4 = matrix(2, 2, float), matrix(3, 3, float), matrix(4, 4, float)

stand_for(__name__, "mathimpl")

_LN2 = 0.6931471805599453


# Element by element


@ti.pyfunc
def mix(x: Any, y: Any, a: Any) -> Any:
    """The linear blend that is `x` at `a == 0` and `y` at `a == 1`."""
    return x * (1.0 - a) + y * a


@ti.pyfunc
def clamp(x: Any, xmin: Any, xmax: Any) -> Any:
    """`x`, brought between `xmin` and `xmax`."""
    return min(max(x, xmin), xmax)


@ti.pyfunc
def step(edge: Any, x: Any) -> Any:
    """0.0 where `x < edge`, 1.0 where `x >= edge`, and NaN where either is."""
    return ti.select(isnan(x) | isnan(edge), nan, ti.cast(x >= edge, float))


@ti.pyfunc
def smoothstep(edge0: Any, edge1: Any, x: Any) -> Any:
    """A cubic ramp from 0 at `edge0` to 1 at `edge1`, level at both ends."""
    t = clamp((x - edge0) / (edge1 - edge0), 0.0, 1.0)
    return t * t * (3.0 - 2.0 * t)


@ti.pyfunc
def sign(x: Any) -> Any:
    """-1.0, 0.0 or 1.0, or NaN."""
    return ti.select(x > 0, 1.0, ti.select(x < 0, -1.0, ti.cast(x, float)))


@ti.pyfunc
def fract(x: Any) -> Any:
    """`x - floor(x)`."""
    return x - floor(x)


@ti.pyfunc
def mod(x: Any, y: Any) -> Any:
    """`x % y` as a float: `x - y * floor(x / y)`, without that formula's rounding."""
    return x / 1 % (y / 1)


@ti.pyfunc
def log2(x: Any) -> Any:
    """The logarithm to base 2."""
    return log(x) / _LN2


@ti.pyfunc
def degrees(x: Any) -> Any:
    """An angle in radians, converted to degrees."""
    return x * 180 / pi


@ti.pyfunc
def radians(x: Any) -> Any:
    """An angle in degrees, converted to radians."""
    return x * pi / 180


# Vectors and matrices


@ti.pyfunc
def dot(x: Any, y: Any) -> Any:
    """The dot product."""
    return x.dot(y)


@ti.pyfunc
def cross(x: Any, y: Any) -> Any:
    """The cross product: a vector in 3-D, a scalar in 2-D."""
    return x.cross(y)


@ti.pyfunc
def length(x: Any) -> Any:
    """The Euclidean length."""
    return x.norm()


@ti.pyfunc
def distance(x: Any, y: Any) -> Any:
    """The distance between two points."""
    return (x - y).norm()


@ti.pyfunc
def normalize(v: Any) -> Any:
    """The unit vector along `v`."""
    return v.normalized()


@ti.pyfunc
def reflect(x: Any, n: Any) -> Any:
    """The direction `x` after it bounces off a surface with unit normal `n`."""
    return x - 2.0 * x.dot(n) * n


@ti.pyfunc
def refract(x: Any, n: Any, eta: Any) -> Any:
    """The unit direction `x` after it crosses a surface with unit normal `n`, or zero if it is wholly reflected.

    `eta` is the refractive index before the surface over that after it.
    """
    along = x.dot(n)
    k = 1.0 - eta * eta * (1.0 - along * along)
    return ti.select(k < 0, 0.0, eta * x - (eta * along + sqrt(max(k, 0.0))) * n)


@ti.pyfunc
def determinant(m: Any) -> Any:
    """The determinant of a square matrix."""
    return m.determinant()


@ti.pyfunc
def inverse(mat: Any) -> Any:
    """The inverse of a square matrix."""
    return mat.inverse()


def eye(n: int) -> Any:
    """The n x n identity matrix."""
    return ti.Matrix.identity(float, n)


# Transforms


@ti.pyfunc
def vdir(ang: Any) -> Any:
    """The 2-D unit vector at angle `ang` from the x axis."""
    return ti.Vector([cos(ang), sin(ang)])


@ti.pyfunc
def rotation2d(ang: Any) -> Any:
    """The 2x2 matrix that turns a column vector anticlockwise by `ang`."""
    c, s = cos(ang), sin(ang)
    return ti.Matrix([[c, -s], [s, c]])


@ti.pyfunc
def translate(dx: Any, dy: Any, dz: Any) -> Any:
    """The 4x4 matrix that moves a homogeneous column vector."""
    return ti.Matrix([[1.0, 0.0, 0.0, dx], [0.0, 1.0, 0.0, dy], [0.0, 0.0, 1.0, dz], [0.0, 0.0, 0.0, 1.0]])


@ti.pyfunc
def scale(sx: Any, sy: Any, sz: Any) -> Any:
    """The 4x4 matrix that stretches along the axes."""
    return ti.Matrix([[sx, 0.0, 0.0, 0.0], [0.0, sy, 0.0, 0.0], [0.0, 0.0, sz, 0.0], [0.0, 0.0, 0.0, 1.0]])


@ti.pyfunc
def rot_by_axis(axis: Any, ang: Any) -> Any:
    """The 4x4 matrix that turns a homogeneous row vector, `v @ m`, anticlockwise about `axis`."""
    x, y, z = axis.normalized()
    c, s = cos(ang), sin(ang)
    t = 1 - c
    return ti.Matrix(
        [
            [t * x * x + c, t * x * y + s * z, t * x * z - s * y, 0.0],
            [t * x * y - s * z, t * y * y + c, t * y * z + s * x, 0.0],
            [t * x * z + s * y, t * y * z - s * x, t * z * z + c, 0.0],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


@ti.pyfunc
def rot_yaw_pitch_roll(yaw: Any, pitch: Any, roll: Any) -> Any:
    """The 4x4 matrix that turns a homogeneous row vector by `roll` about z, `pitch` about x, then `yaw` about y."""
    cy, sy, cp, sp, cr, sr = cos(yaw), sin(yaw), cos(pitch), sin(pitch), cos(roll), sin(roll)
    return ti.Matrix(
        [
            [cr * cy + sr * sp * sy, sr * cp, sr * sp * cy - cr * sy, 0.0],
            [cr * sp * sy - sr * cy, cr * cp, cr * sp * cy + sr * sy, 0.0],
            [cp * sy, -sp, cp * cy, 0.0],
            [0.0, 0.0, 0.0, 1.0],
        ]
    )


@ti.pyfunc
def rotation3d(ang_x: Any, ang_y: Any, ang_z: Any) -> Any:
    """`rot_yaw_pitch_roll` with a pitch of `ang_x`, a roll of `ang_y` and a yaw of `ang_z`."""
    return rot_yaw_pitch_roll(ang_z, ang_x, ang_y)


# Complex numbers, as 2-vectors of (real, imaginary)


@ti.pyfunc
def cconj(z: Any) -> Any:
    """The complex conjugate."""
    return ti.Vector([z[0], -z[1]])


@ti.pyfunc
def cmul(z1: Any, z2: Any) -> Any:
    """The complex product."""
    return ti.Vector([z1[0] * z2[0] - z1[1] * z2[1], z1[0] * z2[1] + z1[1] * z2[0]])


@ti.pyfunc
def cdiv(z1: Any, z2: Any) -> Any:
    """The complex quotient."""
    return cmul(z1, cconj(z2)) / z2.norm_sqr()


@ti.pyfunc
def cinv(z: Any) -> Any:
    """The complex reciprocal."""
    return cconj(z) / z.norm_sqr()


@ti.pyfunc
def csqrt(z: Any) -> Any:
    """The complex square root whose real part is not negative."""
    # The smaller part comes from the larger by division; subtracting would cancel near the real axis.
    larger = sqrt((z.norm() + abs(z[0])) / 2)
    smaller = abs(z[1]) / ti.select(larger > 0, 2 * larger, 1)
    real, imaginary = ti.select(z[0] >= 0, larger, smaller), ti.select(z[0] >= 0, smaller, larger)
    return ti.Vector([real, ti.select(z[1] < 0, -imaginary, imaginary)])


@ti.pyfunc
def cexp(z: Any) -> Any:
    """The complex exponential."""
    return exp(z[0]) * vdir(z[1])


@ti.pyfunc
def clog(z: Any) -> Any:
    """The complex logarithm whose imaginary part is in (-pi, pi]."""
    return ti.Vector([log(z.norm_sqr()) / 2, atan2(z[1], z[0])])


@ti.pyfunc
def cpow(z: Any, n: Any) -> Any:
    """The complex number `z` to the real power `n`."""
    return pow(z.norm_sqr() * 1.0, n / 2) * vdir(n * atan2(z[1], z[0]))
