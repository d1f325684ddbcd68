"""Pickles of the last release still load, and new ones name public paths alone."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PICKLES = Path(__file__).with_name("pickles")


def load(name):
    return pickle.loads((PICKLES / f"{name}-04f8ec1.pickle").read_bytes())


@pytest.mark.parametrize(
    ("name", "expression", "printed"),
    [("arrays", "things['scalars'][0, 2]", "5"), ("others", "things['bodies'][1].inner.count", "3")],
)
def test_an_old_pickle_loads_before_glisk_is_imported(name, expression, printed):
    program = f"import pickle, sys; things = pickle.load(open(sys.argv[1], 'rb')); print({expression})"
    command = [sys.executable, "-c", program, PICKLES / f"{name}-04f8ec1.pickle"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stdout.strip() == printed, done.stderr


def test_old_arrays_work_in_kernels(ti):
    scalars, vectors, matrices, structs, point = load("arrays").values()
    assert (scalars.dtype, scalars.offset, scalars.to_numpy().tolist()) == (ti.i32, (-1, 0), [[0, 1, 2], [3, 4, 5]])
    assert np.array_equal(vectors.to_numpy(), np.arange(6).reshape(3, 2))
    assert np.array_equal(matrices.to_numpy(), np.arange(8).reshape(2, 2, 2))
    assert {name: data.tolist() for name, data in structs.to_numpy().items()} == {"mass": [1.5, 1.5], "tag": [7, 7]}
    assert type(point) is ti.Vector and point.to_list() == [1, 2, 3]

    @ti.kernel
    def total(m: ti.types.ndarray()) -> ti.f32:
        return scalars[0, 2] + vectors[2].x + m[1].trace() + structs[0].tag + point.z

    assert total(matrices) == 5 + 4 + (4 + 7) + 7 + 3


def test_old_layouts_and_values(ti):
    things = load("others")
    planes, data = things["planes"], np.arange(12).reshape(2, 3, 2)
    assert planes.offset == (-1, 4) and planes._contents.type.planar and np.array_equal(planes.to_numpy(), data)
    assert np.array_equal(things["component"].to_numpy(), data[..., 1])
    assert things["bodies"].position.to_numpy().tolist() == [[0, 0], [1, 2]]
    assert things["with_grad"][2] == 0.5 and things["with_grad"].grad.shape == (3,)
    assert (things["body"].position.y, things["body"].inner.count) == (5, 6)
    assert (things["untyped"].a, things["untyped"].b.to_list()) == (1, [2, 3])
    assert isinstance(things["pack"], ti.ArgPack) and (things["pack"].steps, things["pack"].wind.y) == (7, 9)
    assert things["matrix"].to_list() == [[1, 2], [3, 4]]


def test_old_types_settings_and_errors(ti):
    things = load("others")
    names = "u1 i8 i16 i32 i64 u8 u16 u32 u64 f16 f32 f64".split()
    assert all(kept is getattr(ti, name) for kept, name in zip(things["scalar_types"], names, strict=True))
    assert ti.field(things["matrix_type"], 1).to_numpy().shape == (1, 2, 3)
    assert things["tensor_type"].shape == (2,)
    array, template, _ = things["annotations"]

    @ti.kernel
    def pick(points: array, axis: template) -> ti.f32:
        return points[0, 0][axis]

    assert pick(np.float32([[[1, 2, 3]]]), 2) == 3
    assert things["classes"] == [ti.Vector, ti.Matrix, ti.Struct, ti.Field, ti.ScalarField, ti.MatrixField, ti.Ndarray]
    assert things["settings"] == [ti.Layout.AOS, ti.cuda, ti.extension.data64, ti.ij]
    assert things["device"].software and things["device"].capabilities.float64
    kinds = NameError, TypeError, SyntaxError, IndexError, ValueError, NotImplementedError
    assert all(isinstance(error, kind) for error, kind in zip(things["errors"], kinds, strict=True))
    assert "make_others.py:" in str(things["errors"][0]) and "nowhere" in str(things["errors"][0])


def test_new_pickles_name_only_public_paths(ti):
    planes = ti.Vector.field(3, ti.f32, (2, 2), layout=ti.Layout.SOA)
    planes.fill([1, 2, 3])
    bodies = ti.Struct.field({"position": ti.math.vec2, "mass": ti.f64}, shape=2)
    things = [planes, planes.get_scalar_field(2), bodies, ti.Matrix.ndarray(2, 2, ti.u8, 3), ti.ScalarField, ti.cuda]
    named = set()

    class Recording(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    copies = Recording(io.BytesIO(pickle.dumps(things))).load()
    assert copies[0][1, 1].to_list() == [1, 2, 3] and copies[1][0, 0] == 3 and copies[-2:] == things[-2:]
    assert {"glisk.field", "glisk.ndarray", "glisk.Layout", "glisk.StructField"} <= named
    ours = [path for path in named if path.startswith("glisk.")]
    assert not [path for path in ours if path.startswith(("glisk.runtime", "glisk.transpiler")) or "._" in path]
