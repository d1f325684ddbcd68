"""`ti.graph`, and `ti.aot.Module`, which exports graphs and kernels."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import glisk as ti
from glisk.graph import Arg, ArgKind, GraphBuilder
from tests.export.hosts import needs_opengl, run_on_opengl, validated

pytestmark = pytest.mark.usefixtures("ti")

POSITION, VELOCITY = (Arg(ArgKind.NDARRAY, name, ti.math.vec2, ndim=1) for name in ("x", 'v"\n'))
STEP, GRAVITY = Arg(ArgKind.SCALAR, "dt", ti.f32), Arg(ArgKind.MATRIX, "g", ti.math.vec2)
# From x = 1 and v = 0, after four steps of 0.5 under (2, -4), with x doubled at the end.
LANDED = [2 * (1 + g * 0.5**2 * (1 + 2 + 3 + 4)) for g in (2, -4)]


@ti.kernel
def add(to: ti.types.ndarray(ndim=1), by: ti.f32, other: ti.types.ndarray()):
    for i in to:
        to[i] += by * other[i]


@ti.kernel
def kick(v: ti.types.ndarray(ti.math.vec2), g: ti.math.vec2, dt: ti.f32):
    for i in v:
        v[i] += dt * g


def falling():
    builder = GraphBuilder()
    step = builder.create_sequential()
    step.dispatch(kick, VELOCITY, GRAVITY, STEP)
    step.dispatch(add, POSITION, STEP, VELOCITY)
    for _ in range(4):
        builder.append(step)
    builder.dispatch(add, POSITION, Arg(ArgKind.SCALAR, "one", ti.f32), POSITION)
    return builder.compile()


def test_a_graph_runs_on_whatever_arrays_it_is_given():
    graph = falling()
    for size in (3, 5, 5):
        x, v = (ti.Vector.ndarray(2, ti.f32, size) for _ in range(2))
        x.fill(1)
        graph.run({"x": x, VELOCITY.name: v, "dt": 0.5, "g": ti.Vector([2, -4]), "one": 1, "unused": None})
        assert x.to_numpy().tolist() == [LANDED] * size
    GraphBuilder().compile().run({})


def test_mistakes_are_named_before_anything_runs():
    builder, x = GraphBuilder(), ti.Vector.ndarray(2, ti.f32, 3)
    for arguments, message in [
        ((POSITION, Arg(ArgKind.SCALAR, "n", ti.i32), POSITION), "`by` of `add` is not annotated to take `n`"),
        ((Arg(ArgKind.NDARRAY, "a", ti.f32, ndim=2), STEP, POSITION), "`to` of `add` must have 1 dimensions"),
        ((POSITION, STEP, x), "must be a `ti.graph.Arg`"),
        ((POSITION, STEP), "is missing `other`"),
    ]:
        with pytest.raises(ti.TaichiCompilationError, match=message):
            builder.dispatch(add, *arguments)
    with pytest.raises(ti.TaichiRuntimeError, match="needs `dtype` and `ndim`"):
        Arg(ArgKind.NDARRAY, "a", ti.f32)
    builder.dispatch(add, POSITION, STEP, Arg(ArgKind.NDARRAY, "x", ti.f32, ndim=1))
    with pytest.raises(ti.TaichiRuntimeError, match="`x` is both"):
        builder.compile()
    given = {"x": x, VELOCITY.name: x, "dt": 0.5, "g": [2, -4]}
    with pytest.raises(ti.TaichiRuntimeError, match="needs `one`"):
        falling().run(given)
    with pytest.raises(ti.TaichiRuntimeError, match="`x` must be a 1-D ndarray of"):
        falling().run(given | {"one": 1, "x": ti.ndarray(ti.f32, 3)})
    assert not x.to_numpy().any()


@needs_opengl
def test_a_host_can_follow_an_exported_graph(tmp_path):
    module, folder = ti.aot.Module(ti.opengl), tmp_path / "module"
    module.add_graph("fall", falling())
    module.save(folder)
    manifest, graphs = validated(folder), json.loads((folder / "graphs.json").read_text())
    assert graphs == json.loads(Path(__file__).with_name("graphs-version1.json").read_text())

    # The documented host runs frames, so make one of the graph.
    def value(source):
        numbers = {"dt": [0.5], "g": [2, -4], "one": [1]}
        return 3 if "axis" in source else numbers[source["argument"]][source["component"]]

    manifest["setup"] = [{"write": "x", "offset": 0, "size": 24, "values": [1] * 6}]
    steps = graphs["graphs"]["fall"]["steps"]
    manifest["frame"] = [step | {"scalars": {k: value(x) for k, x in step["scalars"].items()}} for step in steps]
    for name in ("x", VELOCITY.name):
        layout = {"dtype": "f32", "shape": [3], "element_shape": [2], "strides": [2], "component_stride": 1}
        manifest["arrays"][name] = layout | {"buffer": name, "offset": 0, "size": 32}
        manifest["buffers"][name] = 32
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert run_on_opengl(folder)["x"].tolist() == [LANDED] * 3


def test_a_module_names_its_kernels_and_fields(tmp_path):
    heights, example = ti.field(ti.f32, 4), ti.ndarray(ti.f32, 2)

    @ti.kernel
    def scale(field: ti.template(), by: ti.template()):
        for i in field:
            field[i] *= by

    module = ti.aot.Module(ti.vulkan, caps=[ti.DeviceCapability.spirv_has_int64])
    module.add_field("terrain", heights)
    module.add_kernel(add, template_args={"to": example, "other": example}, name="axpy")
    module.add_kernel(ti.aot.export_as("push", template_types={"v": np.zeros((1, 2), np.float32)})(kick))
    with module.add_kernel_template(scale) as template:
        template.instantiate(field=heights, by=2)
        template.instantiate(field=heights, by=3)
    with pytest.raises(ValueError, match="needs `by` in `template_args`"):
        module.add_kernel(scale, {"field": heights})
    module.save(tmp_path / "module")
    manifest = validated(tmp_path / "module")
    assert (manifest["target"], list(manifest["kernels"])) == ("vulkan", ["axpy", "push", "scale", "scale_v2"])
    assert {"to", "other"} <= manifest["kernels"]["axpy"]["arrays"].keys()
    assert [each["array"] for each in manifest["kernels"]["scale"]["arrays"].values()] == ["terrain"]
    module.archive(tmp_path / "module.tcm")
    with zipfile.ZipFile(tmp_path / "module.tcm") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert files == {path.name: path.read_bytes() for path in (tmp_path / "module").iterdir()}
