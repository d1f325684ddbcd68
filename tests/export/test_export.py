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

from glisk.algorithms import sort
from tests.cli.command import glisk, without_display, write
from tests.export.hosts import SCHEMA, needs_of, needs_opengl, run_on_metal, run_on_opengl, validated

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
"""


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("busy")
    for target in ("glsl", "metal", "vulkan"):
        glisk(folder, "export", write(folder, BUSY), "--target", target, "-o", target)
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


@needs_opengl
def test_launches_keep_the_python_values_that_they_had(tmp_path):
    program = """
        import taichi as ti

        old, new = ti.field(ti.f32, 4), ti.field(ti.f32, 4)

        @ti.kernel
        def step():
            for i in new:
                new[i] = old[i] + gain

        for gain in (1.0, 10.0, 100.0, 1000.0):
            step()
            old, new = new, old
    """
    glisk(tmp_path, "export", write(tmp_path, program), "-o", "out")
    manifest, arrays = validated(tmp_path / "out"), run_on_opengl(tmp_path / "out", 1)
    assert sorted(arrays[name].tolist() for name in manifest["arrays"]) == [[111] * 4, [1111] * 4]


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
    if "Metal" not in ti.device_info().name and "wgpu" not in ti.device_info().driver:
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
    assert sorted(snapshot(tmp_path)) == ["manifest.json", "needs.json", "notes.txt", "second.comp"]

    for name, text in [("first.comp", "mine"), ("second.comp", "edited"), ("manifest.json", '{"files": {}}')]:
        (tmp_path / name).write_text(text)
        before = snapshot(tmp_path)
        with pytest.raises(ValueError, match=re.escape(name)):
            ti.export(tmp_path, first, second)
        assert snapshot(tmp_path) == before
    with pytest.raises(ValueError, match="not a folder"):
        ti.export(tmp_path / "notes.txt", first)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(b"65535", b"65534"),
        lambda text: text.replace(b'"version": 1,', b'"version": 1,\n  "mine": true,'),
        lambda text: re.sub(rb'(first.comp": ")\w', rb"\1x", text),
        lambda text: json.dumps(json.loads(text)).encode(),
        lambda text: text + b"// mine",
    ],
    ids=["value", "member", "digest", "layout", "comment"],
)
@pytest.mark.parametrize("digest_is_lost", [False, True])
def test_an_edited_manifest_is_never_overwritten(ti, kernels, tmp_path, edit, digest_is_lost):
    path = ti.export(tmp_path, kernels[0])
    path.write_bytes(edit(path.read_bytes()))
    if digest_is_lost:
        (tmp_path / "needs.json").unlink()
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match="manifest.json"):
        ti.export(tmp_path, kernels[1])
    assert snapshot(tmp_path) == before


def test_no_file_is_named_like_a_windows_device(tmp_path):
    source = """
        import glisk as ti
        aux, NUL, _prn, com1, lpt9, console = (ti.field(ti.i32, 2) for _ in range(6))
        @ti.kernel
        def con():
            aux[0] = NUL[0] + _prn[0] + com1[0] + lpt9[0] + console[0]
        con()
    """
    glisk(tmp_path, "export", write(tmp_path, source), "-o", "out")
    manifest = validated(tmp_path / "out")
    assert list(manifest["kernels"]) == ["con"] and len(manifest["files"]) == 8 and "console.npy" in manifest["files"]
    assert not any(re.match(r"(con|prn|aux|nul|(com|lpt).)\.", name, re.IGNORECASE) for name in manifest["files"])


@pytest.mark.filterwarnings("error")
def test_glisks_own_schedules_keep_to_the_guarantees(ti, tmp_path):
    keys, bins, wide = ti.field(ti.i32, 1 << 20), ti.field(ti.i32, 3000), ti.field(ti.i32, 6000)
    sums, points = ti.Vector.field(3, ti.f32, 4), ti.Matrix.field(4, 4, ti.f32, 512)

    @ti.kernel
    def count(into: ti.template(), summed: ti.template()):
        for i in keys:
            into[keys[i]] += 1
            for k in ti.static(range(summed)):
                sums[k] += keys[i]

    @ti.kernel
    def pairs():
        for i in keys:
            total = 0.0
            for j in range(511):
                total += (points[j] @ points[j + 1] + i).sum()
            keys[i] = int(total)

    ti.export(tmp_path, *[(count, into, n) for into in (bins, wide) for n in (0, 1, 2, 4)], pairs, target="vulkan")
    validated(tmp_path)
    used = [needs["shared_bytes"] for needs in needs_of(tmp_path).values()]
    assert max(used) <= 16384 and used[:2] == [4 * 3000, 4 * 3000 + 16 * 256] and used[-1] > 0


def test_the_sort_for_gpus_keeps_to_the_guarantees(tmp_path):
    source = """
        import glisk as ti
        from glisk.algorithms import _groups, _primitives, sort
        _primitives._solo = _groups
        sort(ti.ndarray(ti.f32, 5000), ti.ndarray(ti.i32, 5000))
    """
    glisk(tmp_path, "export", write(tmp_path, source), "--target", "vulkan", "-o", "out")
    assert 8192 < max(needs["shared_bytes"] for needs in needs_of(tmp_path / "out").values()) <= 16384


def test_an_exported_sort_does_without_this_devices_warps(on_metal, ti, tmp_path):
    @ti.program
    def tidy(keys):
        sort(keys)

    keys = ti.ndarray(ti.i32, 50)
    tidy(keys)
    ti.export(tmp_path, (tidy, keys), target="vulkan")
    sources = [path.read_text() for path in tmp_path.rglob("*.comp")]
    assert any("barrier()" in source for source in sources) and not any("subgroup" in source for source in sources)


def test_a_kernel_that_asks_for_more_has_its_needs_stated(ti, tmp_path):
    @ti.kernel
    def reverse(x: ti.types.ndarray(ti.f32, ndim=1), by: float):
        ti.loop_config(block_dim=512)
        for i in range(512):
            staged = ti.simt.block.SharedArray(5120, ti.f32)
            staged[10 * i] = x[i]
            ti.simt.block.sync()
            x[i] = by * staged[10 * (511 - i)]

    with pytest.warns(UserWarning) as caught:
        ti.export(tmp_path, reverse, target="vulkan")
    assert [str(each.message).split(",")[0] for each in caught if each.filename == __file__] == [
        "`reverse` needs 512 threads in a group",
        "`reverse` needs 20480 bytes of shared memory",
    ]
    (task,) = validated(tmp_path)["kernels"]["reverse"]["tasks"]
    stated = {"bindings": len(task["bindings"]), "scalar_bytes": 8, "group_size": 512, "shared_bytes": 20480}
    assert needs_of(tmp_path) == {"reverse": stated}


@pytest.mark.parametrize("failing", range(7))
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
    for damage in ({"version": 3}, {"frame": [{"launch": "advance"}]}, {"kernels": {"advance": {}}}):
        with pytest.raises(jsonschema.ValidationError):
            SCHEMA.validate(manifest | damage)


def test_an_export_made_by_the_first_release_is_replaced_and_its_manifest_kept(ti, kernels, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("version1"), tmp_path / "version1")
    earlier = (folder / "manifest.json").read_bytes()
    for kernel in kernels:
        ti.export(folder, kernel)
    assert sorted(snapshot(folder)) == ["manifest.json", "manifest.old.json", "needs.json", "second.comp"]
    assert (folder / "manifest.old.json").read_bytes() == earlier
