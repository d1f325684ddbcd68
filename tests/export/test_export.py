"""`glisk export` and `glisk.export`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from tests.cli.command import glisk, without_display, write
from tests.export.hosts import SCHEMA, needs_opengl, run_on_metal, run_on_opengl, validated

BUSY = """
    import numpy as np
    import taichi as ti

    ti.init(random_seed=3)
    gui = ti.GUI("busy", 16)
    grid = ti.Vector.field(3, ti.f32, (20, 17), offset=(-2, 1))
    counts, copied, source, halves = ti.field(ti.i32, 8), ti.field(ti.i32, 8), ti.field(ti.i32, 8), ti.field(ti.u8, 5)
    step, noise = ti.field(ti.f32, ()), ti.field(ti.f32, 64, name="../noise")
    many = [ti.field(ti.i32, 4) for _ in range(32)]
    trail, unused = ti.Vector.ndarray(2, ti.f32, 300), ti.field(ti.f32, 9)

    @ti.kernel
    def begin():
        for i, j in grid:
            grid[i, j] += ti.Vector([i, j, 0])
        for i in noise:
            noise[i] = ti.random()

    @ti.kernel
    def advance(trail: ti.types.ndarray(), push: ti.math.vec2, cap: float, table: ti.types.ndarray()) -> int:
        for i, j in grid:
            grid[i, j].z += step[None]
            counts[(i + 2) % 8] += 1
        for i in trail:
            trail[i] += ti.min(push, cap) * table[i % 40]
        for i in range(4):
            for k in ti.static(range(1, 32)):
                many[k][i] += many[k - 1][i]
            halves[i] += ti.u8(100)
        return copied[3]

    grid.from_numpy(np.ones((20, 17, 3)))
    many[0].fill(1)
    source.from_numpy(np.arange(8))
    unused.fill(1)
    begin()
    while gui.running:
        counts.fill(0)
        step[None] = 0.25
        copied.copy_from(source)
        advance(trail, ti.math.vec2(1, 2), float("inf"), np.arange(40, dtype=np.float32))
        gui.show()
        np.save("noise.npy", noise.to_numpy())
        print("past the first frame")
"""


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("busy")
    for target in ("glsl", "metal", "vulkan"):
        done = glisk(folder, "export", write(folder, BUSY), "--target", target, "-o", target)
        assert "past the first frame" not in done.stdout
    glisk(folder, "run", "program.py", "--frames", "1")
    return folder


@pytest.mark.parametrize("target", [pytest.param("glsl", marks=needs_opengl), "metal"])
def test_a_host_repeats_the_frame_and_not_the_set_up(busy, target, monkeypatch):
    manifest = validated(busy / target)
    assert [step["launch"] for step in manifest["setup"]] == ["begin"]
    assert [next(iter(step)) for step in manifest["frame"]] == ["fill", "write", "copy", "write", "launch"]
    assert "unused" not in manifest["arrays"]
    assert max(len(task["bindings"]) for task in manifest["kernels"]["advance"]["tasks"]) <= 8

    arrays = run_on_opengl(busy / target, 3) if target == "glsl" else run_on_metal(busy / target, monkeypatch, 3)
    i, j = np.mgrid[-2:18, 1:18]
    assert np.array_equal(arrays["grid"], np.stack([i + 1, j + 1, np.full(i.shape, 1.75)], -1))
    assert arrays["counts"].tolist() == [51] * 4 + [34] * 4
    assert np.array_equal(arrays["trail"], 3 * np.outer(np.arange(300) % 40, [1, 2]))
    assert arrays["many_31"].tolist() == [33 * 32 // 2] * 4
    assert arrays["halves"].tolist() == [300 % 256] * 4 + [0]
    assert np.array_equal(arrays["noise"], np.load(busy / "noise.npy"))
    kernel = manifest["kernels"]["advance"]
    assert [arrays[kernel["arrays"][name]["array"]] for name in kernel["results"]] == [3]


def test_vulkan_shaders_have_descriptor_sets_and_push_constants(busy):
    validated(busy / "vulkan")
    text = "".join(path.read_text() for path in (busy / "vulkan").glob("*.comp"))
    assert "set = 0" in text and "push_constant" in text


def test_the_same_program_gives_the_same_bytes_anywhere(busy, tmp_path):
    glisk(tmp_path, "export", write(tmp_path, BUSY), "-o", "again", PYTHONHASHSEED="1")
    assert snapshot(tmp_path / "again") == snapshot(busy / "glsl")


def test_a_program_without_a_window_is_one_frame_and_one_without_launches_is_refused(tmp_path):
    source = """
        import sys
        import glisk as ti
        x = ti.ndarray(ti.i32, 3)
        @ti.kernel
        def größer(x: ti.types.ndarray(), by: int):
            for i in x:
                x[i] += by
        x[1] = 7
        for by in sys.argv[1:]:
            größer(x, int(by))
    """
    program = write(tmp_path, source, "mein Programm.py")
    assert "launched no kernel" in glisk(tmp_path, "export", program, "-o", "out", status=1).stderr
    assert "ValueError" in glisk(tmp_path, "export", program, "-o", "out", "4", "four", status=1).stderr
    assert not (tmp_path / "out").exists()
    glisk(tmp_path, "export", program, "-o", "out", "4", "5")
    manifest = validated(tmp_path / "out")
    assert manifest["setup"] == [] and [step["scalars"]["by"] for step in manifest["frame"]] == [4, 5]
    assert np.load(tmp_path / "out" / manifest["arrays"]["x"]["contents"]).tolist() == [0, 7, 0]


@needs_opengl
def test_types_stand_for_arrays_with_no_driver(tmp_path):
    source = """
        import glisk as ti
        @ti.kernel
        def add(x: ti.types.ndarray(), a: float):
            for i in x:
                x[i] += a
        kinds = [ti.types.ndarray(ti.types.vector(n, ti.f32), ndim=1) for n in (10, 11)]
        ti.export("out", *[(add, kind) for kind in kinds])
    """
    environment = without_display(__EGL_VENDOR_LIBRARY_FILENAMES="none.json", GLISK_DEVICE="opengl")
    done = subprocess.run([sys.executable, write(tmp_path, source)], cwd=tmp_path, env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    kernels = validated(tmp_path / "out")["kernels"]
    assert [kernel["arrays"]["x"]["element_shape"] for kernel in kernels.values()] == [[10], [11]]
    assert kernels["add"]["scalars"] == {
        "x_shape0": {"dtype": "i32", "role": "extent"},
        "a": {"dtype": "f32", "role": "argument"},
    }


def test_extensions_are_declared_and_native_ones_are_opt_in(ti, tmp_path):
    total = ti.field(ti.f32, 1000)

    @ti.kernel
    def scatter(x: ti.types.ndarray(ti.i32, ndim=1)):
        for i in x:
            total[x[i]] += 1.5

    @ti.kernel
    def wide(x: ti.types.ndarray(ti.i64, ndim=1)):
        for i in x:
            x[i] *= 3

    def extensions(*kernels, **options):
        ti.export(tmp_path, *kernels, **options)
        manifest = (
            json.loads((tmp_path / "manifest.json").read_text()) if options.get("native") else validated(tmp_path)
        )
        return " ".join(
            name for k in manifest["kernels"].values() for task in k["tasks"] for name in task["extensions"]
        )

    assert extensions(scatter) == ""
    assert "int64" in extensions(wide) and "int64" in extensions(wide, target="vulkan")
    if "Metal" not in ti.device_info().name:
        assert ("atomic_float" in extensions(scatter, native=True)) == ti.device_info().capabilities.float_atomics
        with pytest.raises(ValueError, match="does not run metal"):
            ti.export(tmp_path, scatter, target="metal", native=True)


def test_methods_prints_and_checks_are_described(ti, tmp_path):
    ti.init(debug=True)

    @ti.data_oriented
    class Solver:
        def __init__(self):
            self.x = ti.field(ti.f32, 4)

        @ti.kernel
        def peek(self, i: int):
            print("x is", self.x[i])

    ti.export(tmp_path, Solver().peek)
    manifest = validated(tmp_path)
    kernel = manifest["kernels"]["peek"]
    assert manifest["arrays"][kernel["arrays"][kernel["status"]["array"]]["array"]]["dtype"] == "u32"
    assert [message["kind"] for message in kernel["status"]["messages"]] == ["error", "print"]
    assert kernel["status"]["messages"][1]["values"] == [{"dtype": "f32", "shape": []}]


@pytest.fixture
def kernels(ti):
    @ti.kernel
    def first(x: ti.types.ndarray(ti.f32, ndim=1)):
        x[0] = 1

    @ti.kernel
    def second(x: ti.types.ndarray(ti.f64, ndim=1)):
        x[0] = 2

    return first, second


def test_bad_requests_are_refused_before_anything_is_written(ti, kernels, tmp_path):
    @ti.kernel
    def vague(x: ti.types.ndarray(), y: ti.template()):
        x[0] = 1

    for arguments, options, message in [
        ([], {}, "name the kernels"),
        ([print], {}, "only kernels"),
        ([vague], {}, "template parameter `y`"),
        ([(vague, ti.types.ndarray(), 1)], {}, "`x`.*whole type"),
        (kernels, {"target": "hlsl"}, "glsl, vulkan, metal"),
        (kernels, {"target": "metal"}, "f64"),
    ]:
        with pytest.raises(ti.GliskError if arguments else ValueError, match=message):
            ti.export(tmp_path / "out", *arguments, **options)
    assert not (tmp_path / "out").exists()


def test_an_export_replaces_an_earlier_one_and_nothing_else(ti, kernels, tmp_path):
    first, second = kernels
    (tmp_path / "notes.txt").write_text("mine")
    ti.export(tmp_path, first)
    ti.export(tmp_path, second)
    assert sorted(snapshot(tmp_path)) == ["manifest.json", "notes.txt", "second.comp"]

    for name, text in [("first.comp", "mine"), ("second.comp", "edited"), ("manifest.json", '{"files": {}}')]:
        (tmp_path / name).write_text(text)
        before = snapshot(tmp_path)
        with pytest.raises(ValueError, match=re.escape(name)):
            ti.export(tmp_path, first, second)
        assert snapshot(tmp_path) == before
    with pytest.raises(ValueError, match="not a folder"):
        ti.export(tmp_path / "notes.txt", first)


@pytest.mark.parametrize("failing", range(5))
def test_an_export_that_fails_part_way_leaves_the_earlier_one(ti, kernels, tmp_path, monkeypatch, failing):
    ti.export(tmp_path, kernels[0])
    before, replace, calls = snapshot(tmp_path), os.replace, iter(range(100))

    def unreliable(source, destination):
        if next(calls) == failing:
            raise OSError("the disk is full")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", unreliable)
    with pytest.raises(OSError, match="full"):
        ti.export(tmp_path, *kernels, target="vulkan")
    assert snapshot(tmp_path) == before


@needs_opengl
def test_an_export_made_by_version_1_still_validates_and_runs(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("version1"), tmp_path / "version1")
    manifest = validated(folder)
    assert run_on_opengl(folder, 4)["position"].tolist() == [[k + 4, 8] for k in range(5)]
    for damage in ({"version": 2}, {"frame": [{"launch": "advance"}]}, {"kernels": {"advance": {}}}):
        with pytest.raises(jsonschema.ValidationError):
            SCHEMA.validate(manifest | damage)
