"""Values, types and errors survive pickling, and their pickles name public paths alone."""

import pickle
import pickletools
import subprocess
import sys

import numpy as np
import pytest

import glisk as ti


@ti.dataclass
class Ball:
    centre: ti.math.vec2
    radius: ti.f32

    def width(self):
        return 2 * self.radius


class Refusal(ti.KernelTypeError):
    pass


def restored(value):
    """The value after a round trip. Protocol 2 spells out each global as `module name`."""
    named = [word for op, word, _ in pickletools.genops(pickle.dumps(value, 2)) if op.name == "GLOBAL"]
    for path in (word.replace(" ", ".") for word in named if word.startswith("glisk")):
        assert "._" not in path and not path.startswith(("glisk.transpiler", "glisk.runtime")), path
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("name", "u1 i8 i16 i32 i64 u8 u16 u32 u64 f16 f32 f64 Vector Matrix Struct Template".split())
def test_named_types_come_back_as_themselves(name):
    assert restored(getattr(ti, name)) is getattr(ti, name)


@pytest.mark.parametrize(
    "kind",
    [ti.math.vec3, ti.types.vector(2, ti.u8), ti.types.matrix(3, 1, ti.f64), ti.types.matrix()],
)
def test_vector_and_matrix_types(kind):
    copy = restored(kind)
    assert (copy.ndim, copy.n, copy.m, copy.dtype) == (kind.ndim, kind.n, kind.m, kind.dtype)


def test_vectors_and_matrices_keep_their_components():
    vector, matrix = restored([ti.Vector([1, 2], ti.u8), ti.Matrix([[0.5], [0.1]])])
    assert type(vector) is ti.Vector and vector.to_list() == [1, 2] and vector.to_numpy().dtype == np.uint8
    assert type(matrix) is ti.Matrix and matrix.to_list() == [[0.5], [0.1]]


def test_structs_keep_their_members_and_types():
    pair = ti.types.struct(count=ti.i32, inner=ti.types.struct(v=ti.math.ivec2))
    loose, typed, ball = restored([ti.Struct(a=1, b=[2, 3]), pair(4, {"v": [5, 6]}), Ball([1, 2], 1.5)])
    assert loose.to_dict() == {"a": 1, "b": [2, 3]}
    assert typed.to_dict() == {"count": 4, "inner": {"v": [5, 6]}} and isinstance(typed, pair)
    assert ball.width() == 3 and restored(Ball) is Ball


def test_argument_packs_stay_packs():
    kind = restored(ti.types.argpack(scale=ti.f32, data=ti.types.ndarray(ti.i32, 2)))
    assert kind.members["scale"] is ti.f32 and kind.members["data"].ndim == 2
    for pack in (ti.ArgPack(scale=2.0), ti.types.argpack(scale=ti.f32)(2.0)):
        assert isinstance(restored(pack), ti.ArgPack) and restored(pack).scale == 2.0


@pytest.mark.parametrize("kind", [ti.GliskError, ti.KernelSyntaxError, ti.KernelNameError, ti.DeviceError, Refusal])
def test_errors_keep_their_class(kind):
    error = restored(kind("the cause"))
    assert type(error) is kind and str(error) == "the cause"


def negative_index():
    @ti.func
    def last(v):
        return v[-1]

    @ti.kernel
    def run():
        last(ti.Vector([ti.random(), 2]))

    with pytest.raises(ti.KernelSyntaxError) as caught:
        run()
    return caught.value


def test_errors_keep_their_place_and_calls(ti):
    error = negative_index()
    copy = restored(error)
    assert type(copy) is type(error) and str(copy) == str(error)
    assert "return v[-1]" in str(copy) and "called from here" in str(copy)
    assert copy.position.line == negative_index.__code__.co_firstlineno + 3


def test_an_error_whose_class_is_unknown_is_caught_by_the_same_handlers(ti):
    data = pickle.dumps(negative_index(), 2).replace(b"NegativeIndex", b"RetiredMishap")
    error = pickle.loads(data)
    assert type(error).__name__ == "RetiredMishap"
    assert isinstance(error, ti.KernelSyntaxError) and isinstance(error, IndexError)
    assert type(restored(error)) is type(error)


def test_a_fresh_process_loads_them():
    data = pickle.dumps([ti.f16, ti.math.ivec2, ti.types.struct(a=ti.u8)(3), ti.types.argpack(a=int)(4)])
    code = "import pickle, sys; print(*pickle.load(sys.stdin.buffer))"
    shown = subprocess.run([sys.executable, "-c", code], input=data, capture_output=True, check=True).stdout
    assert shown.decode().strip() == "f16 VectorType[2, i32] {'a': 3} {'a': 4}"
