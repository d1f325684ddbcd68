"""The text of shaders: that it is valid, reads like its kernel, and survives any name."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import glisk as ti
from glisk.transpiler import ir
from glisk.transpiler.emit import namer
from glisk.transpiler.emit.templating import helper_names
from glisk.transpiler.errors import CompilationError, KernelTypeError
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import SCALARS, ArrayType, f32, i32, tensor
from glisk.transpiler.target import GLSL, LANGUAGES, portable
from tests.metal import missing
from tests.metal.compiler import compile_kernel
from tests.ops import test_atomics, test_floats, test_integers
from tests.ops.harness import Program

SNAPSHOTS = Path(__file__).parent / "snapshots"


def validate(shader, target, folder):
    if target == "metal":
        if reason := missing():
            pytest.skip(reason)
        compile_kernel(shader.source, shader.name)
        return
    if not shutil.which("glslangValidator"):
        pytest.skip("glslangValidator is not installed")
    (folder / "task.comp").write_text(shader.source)
    flags = ["-V", "--target-env", "vulkan1.1"] if target == "vulkan" else []
    done = subprocess.run(["glslangValidator", *flags, "task.comp"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def attraction():
    """Every kind of statement, on a planar field and an array whose length is an argument."""
    p = Program(1000)
    count, softening = ir.Param(i32, name="count"), ir.Param(f32, name="softening")
    vector = tensor(f32, (3,))
    pos = ir.Array(ArrayType(vector, (None,)), "pos", (count,))
    force = ir.Array(ArrayType(vector, (1000,), planar=True), "force", (ir.integer(1000),))
    close = ir.scratch(i32, "close", (7,))
    here = p.load(ir.Place(pos, (p.i,)))
    total = p.variable("total", ir.const(vector, 0))
    with p.counting("j", 0, count) as j:
        d = p.op(ops.SUB, p.load(ir.Place(pos, (j,))), here).label("d")
        r2 = p.op(ops.ADD, p.op(ops.DOT, d, d), softening).label("r2")
        is_itself = p.op(ops.EQ, j, p.i)
        p.open()
        with p.when(p.op(ops.LT, r2, 0.5)):
            p.atomic(ops.ADD, ir.Place(close, (p.op(ops.MOD, p.op(ops.SUB, p.i, j), 7),)), ir.integer(1))
        p.branch(is_itself, (ir.Continue(),), p.close())
        p.store(total, p.op(ops.ADD, p.load(total), p.op(ops.DIV, d, r2)))
    p.open()
    with p.when(p.op(ops.NOT, p.op(ops.GT, p.load(total._replace(path=(ir.integer(1),))), 9.5))):
        p.emit(ir.Break())
    p.store(total, p.op(ops.MUL, p.load(total), 0.5))
    p.emit(ir.While(p.close()))
    p.atomic(ops.MAX, ir.Place(force, (p.i,), (ir.integer(2),)), p.component(p.load(total), 0))
    p.store(ir.Place(force, (p.op(ops.ADD, p.i, 1),)), p.load(total))
    return p


@pytest.mark.parametrize("target", ["glsl", "vulkan", "metal"])
def test_snapshot(target, tmp_path):
    """After a deliberate change, run with UPDATE_SNAPSHOTS=1 and read the difference."""
    shader = attraction().compile(portable(LANGUAGES[target])).shader
    path = SNAPSHOTS / f"attraction.{target}"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(shader.source)
    assert shader.source == path.read_text()
    validate(shader, target, tmp_path)


@pytest.mark.parametrize(("target", "fast_math"), [("glsl", False), ("vulkan", True)])
def test_every_helper_and_extension_is_valid(target, fast_math, tmp_path):
    """This driver lacks the extensions, and forgives things that the reference compiler does not."""
    p = Program(8, fast_math)
    for scalar in SCALARS.values():
        x = p.input(np.zeros(8, scalar.numpy))
        table = test_floats.EXACT | test_floats.ROUNDED if scalar.is_float else test_integers.meanings(32)
        values = [p.op(op, *[x] * arity) for op, (arity, _) in table.items() if scalar.bits > 1]
        for op in test_atomics.meanings(scalar):
            values.append(p.atomic(op, ir.Place(p.array(np.zeros(8, scalar.numpy)), (p.i,)), x))
        p.outputs(values)
    lane = p.op(ops.SUBGROUP_LANE)
    p.outputs([p.op(ops.SHUFFLE, p.i, lane), p.op(ops.BALLOT, p.op(ops.LT, lane, 3))])
    p.emit(ir.Barrier(fence=True))
    # The reference compiler does not know NVIDIA's float atomics, only Vulkan's.
    rich = portable(LANGUAGES[target]).having(
        max_buffers=45, int64_atomics=True, float_atomics=target == "vulkan", subgroup_size=32
    )
    validate(p.compile(rich).shader, target, tmp_path)


AWKWARD = [
    "input",
    "main",
    "gl_x",
    "x__y",
    "_",
    "θ",
    "速度",
    "é",
    "float3",
    "vec3",
    "M_PI_F",
    "at",
    "value",
    "x" * 2000,
]


@pytest.mark.parametrize("target", ["glsl", "metal"])
def test_any_name_is_made_legal(target, tmp_path):
    p = Program(8)
    p.position = ir.Position("C:\\my files\\naïve??/\n*/ \\.py", 3)
    words = sorted(namer._RESERVED | namer._LIBRARY | helper_names(target))
    total = p.op(ops.ROUND, p.input(np.zeros((8, 3), "f4")))
    for name in AWKWARD:
        total = p.op(ops.ADD, total, p.input(np.zeros((8, 3), "f4"), name))
    for name in AWKWARD + words:
        param = ir.Param(total.type, name=name)
        total = p.call(ir.Function(name, (param,), (), (param,)), [total])[0].label(name)
    p.outputs([p.op(ops.MOD, total, ir.Param(f32, name="floor_mod"))])
    shader = p.compile(portable(LANGUAGES[target]).having(max_buffers=30)).shader
    assert shader.source.isascii() and "theta" in shader.source
    validate(shader, target, tmp_path)


@pytest.mark.parametrize(
    ("dtype", "target", "lacking", "message"),
    [
        ("f8", "metal", {}, "Metal has no f64"),
        ("f8", "glsl", {"float64": False}, "this device has no f64"),
        ("u8", "glsl", {"int64": False}, "this device has no u64"),
        ("i8", "glsl", {"int64_atomics": False}, "no 64-bit atomics, which updating `total`"),
        ("i8", "metal", {"int64_atomics": True}, "Metal has no 64-bit atomics"),
    ],
)
def test_missing_features_are_refused_by_name(dtype, target, lacking, message):
    p = Program(8)
    array = p.array(np.zeros(8, dtype), "total")
    p.load(ir.Place(p.array(np.zeros(8, "f4")), (p.i,)))
    p.position = ir.Position("program.py", 12)
    p.atomic(ops.ADD, ir.Place(array, (p.i,)), ir.const(array.element, 1))
    with pytest.raises(KernelTypeError, match=message) as caught:
        p.compile(portable(LANGUAGES[target]).having(**lacking))
    assert caught.value.position.line == 12


def test_too_much_shared_memory_is_refused():
    p = Program(8)
    p.store(ir.Place(ir.Shared(f32, "tile", (8193,)), (p.i,)), ir.const(f32, 0))
    with pytest.raises(CompilationError, match="32772 bytes"):
        p.compile(portable(GLSL).having(int64_atomics=False))


@pytest.mark.usefixtures("ti")
def test_neighbours_share_one_base_and_whole_grids_need_no_division():
    a, b = ti.field(ti.f32, (30, 50)), ti.field(ti.f32, (30, 50))
    c = ti.field(ti.i32, (5, 6, 7))

    @ti.kernel
    def blur():
        for i, j in ti.ndrange((1, 29), (1, 49)):
            b[i, j] = a[i - 1, j] + a[i + 1, j] + a[i, j + 1]

    @ti.kernel
    def bump():
        for cell in ti.grouped(c):
            c[cell] *= 3

    assert re.search(r"a\[(\w+) - 50\] \+ a\[\1 \+ 50\] \+ a\[\1 \+ 1\]", blur.shaders()[0])
    assert not re.search(r" [/%] ", bump.shaders()[0])
