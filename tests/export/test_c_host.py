"""The C host, built by real compilers."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cli.command import glisk, write
from tests.export import every_step
from tests.metal import missing, use_metal

ROOT = Path(__file__).parents[2]
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the example needs EGL, and the stand-in Linux")

LAYOUTS = """
    import numpy as np
    import glisk as ti
    from glisk.demos.sph import Fluid

    ti.init()
    planes = ti.Vector.field(3, ti.f32, (5, 7), layout=ti.Layout.SOA)
    位置 = ti.Matrix.field(2, 3, ti.i16, (3, 4), order="ji", offset=(-1, 2))
    double, errno = ti.field(ti.f64, ()), ti.field(ti.u1, 5)
    crowd = [ti.field(ti.i32, 3) for _ in range(9)]
    large = ti.field(ti.u32, 300_000)
    planes.from_numpy(np.arange(105).reshape(5, 7, 3))
    large.from_numpy(np.arange(300_000))

    @ti.kernel
    def advance(sim: ti.f64, linux: ti.i64):
        for i, j in planes:
            planes[i, j] += ti.Vector([i, j, 1])
        for i, j in 位置:
            位置[i, j] += ti.cast(ti.Matrix([[i, j, 1], [2, 3, i * j]]), ti.i16)
        for i in range(3):
            errno[i] = not errno[i]
            large[i * 140_000] += 1
            for k in ti.static(range(9)):
                crowd[k][i] += crowd[k - 1][i] + k + i
        double[None] += sim + linux % 1000

    fluid, gui = Fluid(2, 200), ti.GUI("layouts", 16)
    while gui.running:
        advance(0.1, 2**62 + 1)
        fluid.step()
        gui.show()
    arrays = dict(planes=planes, 位置=位置, double=double, errno=errno, large=large, position=fluid.position)
    np.savez("expected.npz", **{name: array.to_numpy() for name, array in arrays.items()})
    np.save("crowd.npy", [array.to_numpy() for array in crowd])
"""


def run(*command, cwd=None, status=0):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_cmake_builds_an_example_that_computes_what_python_does(tmp_path):
    assert shutil.which("cmake"), "install cmake, or use ./run test"
    program, out, example = write(tmp_path, LAYOUTS, "2 φ.py"), tmp_path / "an export", tmp_path / "build" / "run"
    glisk(tmp_path, "export", program, "--host", "c", "-o", out)
    glisk(tmp_path, "run", program, "--frames", "5")
    run("cmake", "-S", out, "-B", example.parent, f"-DCMAKE_C_FLAGS={' '.join(STRICT)}", "-DCMAKE_BUILD_TYPE=Debug")
    run("cmake", "--build", example.parent)

    (here := tmp_path / "here").mkdir()
    assert "ms a frame" in run(example, 5, cwd=here)
    with np.load(tmp_path / "expected.npz") as saved:
        expected = dict(saved)
    distances = np.linalg.norm(np.load(here / "position.npy")[:, None] - expected.pop("position"), axis=2)
    assert max(distances.min(0).max(), distances.min(1).max()) < 1e-5  # the solver renumbers its particles
    for name, data in expected.items():
        np.testing.assert_array_equal(np.load(here / f"{name}.npy"), data, name, strict=True)
    triples = [data.tolist() for data in map(np.load, here.iterdir()) if data.shape == (3,)]
    assert all(data in triples for data in np.load(tmp_path / "crowd.npy").tolist())

    before = {path: path.read_bytes() for path in out.iterdir()}
    run(example, 1, cwd=out)
    assert {path: path.read_bytes() for path in before} == before and (out / "results" / "planes.npy").exists()

    assert "usage" in run(example, "-1", status=2)
    assert "no parameter `speed`" in run(example, 1, "speed=2", cwd=here, status=1)
    np.save(out / "large.npy", np.zeros(300_000, np.float32))
    assert "large.npy is not a .npy file of 300000 scalars of type u32" in run(example, 1, cwd=here, status=1)
    (out / "large.npy").unlink()
    assert "large.npy: No such file" in run(example, 1, cwd=here, status=1)


def test_an_application_uses_every_step_in_its_own_context(ti, tmp_path):
    every_step.export(ti, tmp_path, "c", "glsl")
    run("clang", "-x", "c++", *STRICT, "-fsyntax-only", tmp_path / "sim_time.h")
    run("clang", "-std=c99", *STRICT, "-fPIC", "-c", *tmp_path.glob("*.c"), cwd=tmp_path)
    run("clang", "-shared", *tmp_path.glob("*.o"), "-lm", "-ldl", "-o", tmp_path / "library.so")
    run(sys.executable, "-m", "tests.export.c_application", tmp_path / "library.so", tmp_path, "glsl", cwd=ROOT)

    run("clang", *tmp_path.glob("*.o"), "-lm", "-ldl", "-o", tmp_path / "run")
    assert every_step.printed(-1234.5, 4321) in run("./run", 3, "int=2", "speak=true", cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "results" / "old.npy"), every_step.relaxed(3, 2))
    assert "out of bounds" in run("./run", 3, "mode=bad index", cwd=tmp_path, status=1)

    tables = tmp_path / "sim_time_tables.h"
    tables.write_text(tables.read_text("utf-8").replace("void main()", "void main(", 1), "utf-8")
    run("clang", "-c", "sim_time.c", cwd=tmp_path)
    run("clang", *tmp_path.glob("*.o"), "-lm", "-ldl", "-o", tmp_path / "run")
    assert "cannot compile relax.comp" in run("./run", 1, cwd=tmp_path, status=1)


def test_the_same_application_runs_over_metal(ti, tmp_path, monkeypatch):
    if reason := missing():
        pytest.skip(reason)
    every_step.export(ti, tmp_path, "c", "metal")
    sources = [*tmp_path.glob("*.c"), ROOT / "tests" / "metal" / "bridge.c"]
    run("gcc", "-std=c99", *STRICT, "-fPIC", "-shared", *sources, "-lm", "-o", tmp_path / "library.so")
    use_metal(monkeypatch)
    run(sys.executable, "-m", "tests.export.c_application", tmp_path / "library.so", tmp_path, "metal", cwd=ROOT)
