"""The C host, built by real compilers."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.cli.command import glisk, write
from tests.export import every_step, layouts
from tests.metal import missing, use_metal

ROOT = Path(__file__).parents[2]
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the example needs EGL, and the stand-in Linux")


def run(*command, cwd=None, status=0):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_cmake_builds_an_example_that_computes_what_python_does(tmp_path):
    assert shutil.which("cmake"), "install cmake, or use ./run test"
    program, out, example = (
        write(tmp_path, layouts.PROGRAM, "2 φ.py"),
        tmp_path / "an export",
        tmp_path / "build" / "run",
    )
    glisk(tmp_path, "export", program, "--host", "c", "-o", out)
    glisk(tmp_path, "run", program, "--frames", "5")
    run("cmake", "-S", out, "-B", example.parent, f"-DCMAKE_C_FLAGS={' '.join(STRICT)}", "-DCMAKE_BUILD_TYPE=Debug")
    run("cmake", "--build", example.parent)

    header = "".join(path.read_text("utf-8") for path in out.glob("*.h"))
    assert "const float ball[3], float radius" in " ".join(header.split())

    (here := tmp_path / "here").mkdir()
    assert "ms a frame" in run(example, 5, cwd=here)
    layouts.check(tmp_path, here)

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
