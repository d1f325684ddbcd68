"""Wrote `others-04f8ec1.pickle`, under Glisk 0.1.0: all that it could pickle and `arrays-04f8ec1.pickle` lacks."""

import pickle
import sys

import numpy as np

import glisk as ti

ti.init()
planes = ti.Vector.field(2, ti.f32, (2, 3), order="ji", name="planes", offset=(-1, 4), layout=ti.Layout.SOA)
planes.from_numpy(np.arange(12).reshape(2, 3, 2))
Body = ti.types.struct(position=ti.math.vec2, inner=ti.types.struct(count=ti.i16))
bodies = Body.field(shape=2)
bodies[1] = Body([1, 2], {"count": 3})
with_grad = ti.ndarray(ti.f64, 3, needs_grad=True)
with_grad.fill(0.5)


@ti.kernel
def misspelt(x: ti.i32):
    _ = nowhere  # noqa: F821


def error_of(attempt):
    try:
        attempt()
    except ti.GliskError as error:
        return error


things = {
    "planes": planes,
    "component": planes.get_scalar_field(1),
    "bodies": bodies,
    "with_grad": with_grad,
    "body": Body([4, 5], {"count": 6}),
    "untyped": ti.Struct(a=1, b=[2.0, 3.0]),
    "pack": ti.types.argpack(steps=ti.i32, wind=ti.math.vec2)(7, ti.math.vec2(8, 9)),
    "matrix": ti.Matrix([[1, 2], [3, 4]]),
    "scalar_types": [ti.u1, ti.i8, ti.i16, ti.i32, ti.i64, ti.u8, ti.u16, ti.u32, ti.u64, ti.f16, ti.f32, ti.f64],
    "matrix_type": ti.types.matrix(2, 3, ti.i64),
    "tensor_type": planes._element,
    "annotations": [ti.types.ndarray(ti.math.vec3, 2), ti.template(), ti.ref(ti.f32)],
    "classes": [ti.Vector, ti.Matrix, ti.Struct, ti.Field, ti.ScalarField, ti.MatrixField, ti.Ndarray],
    "settings": [ti.Layout.AOS, ti.cuda, ti.extension.data64, ti.ij],
    "device": ti.device_info(),
    "errors": [
        error_of(lambda: misspelt(1)),
        error_of(lambda: misspelt("1")),
        error_of(misspelt),
        error_of(lambda: planes[9, 9]),
        error_of(lambda: ti.field(ti.f32, -1)),
        error_of(ti.Mesh),
    ],
}
with open(sys.argv[1], "wb") as file:
    pickle.dump(things, file)
