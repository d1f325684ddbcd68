"""The benchmark programs and the demos give the same results on Metal and on wgpu as on OpenGL."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import glisk as ti
from glisk.demos import cloth, galaxy, harbour, mpm, pathtracer, smoke, sph, tunnel, walker

ROOT = Path(__file__).parents[2]
WORKLOADS = runpy.run_path(str(ROOT / "benchmarks" / "workloads.py"))["ALL"]
# How to make each demo's solver, the arguments of its step, and the array that shows its state.
DEMOS = {
    "cloth": (lambda: cloth.Cloth(side=17), (), "velocity"),
    "galaxy": (lambda: galaxy.Galaxies(stars=512, heavy=160, pixels=(48, 30)), (0.02,), "velocity"),
    "harbour": (lambda: harbour.harbour(500), (), "velocity"),
    "mpm": (lambda: mpm.Tank(rows=20, pixels=40), (), "velocity"),
    "pathtracer": (lambda: pathtracer.PathTracer(pathtracer.arrangement(), (24, 16)), (2,), "mean"),
    "smoke": (lambda: smoke.Smoke(rows=21, detail=2), (), "v"),
    "sph": (lambda: sph.Fluid(3, 500), (), "velocity"),
    "tunnel": (lambda: tunnel.Tunnel(rows=24, zoom=2), (), "velocity"),
    "walker": (lambda: walker.Walker(60), (0.01,), "position"),
}

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="a Mac runs every test on Metal, and none on OpenGL")


@pytest.fixture(params=["metal", "wgpu"])
def other(request):
    request.getfixturevalue(f"on_{request.param}")
    return request.param


@pytest.fixture
def on_both(other, monkeypatch):
    def run(compute):
        results, drivers = [], set()
        for kind in (other, "opengl"):
            monkeypatch.setenv("GLISK_DEVICE", kind)
            ti.init()
            drivers.add(ti.device_info().driver)
            results.append(np.float64(compute()))
        assert len(drivers) == 2
        return results

    return run


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(name, on_both):
    def compute():
        step, result = WORKLOADS[name](ti, small=True)
        step()
        step()
        return result()

    theirs, opengl = on_both(compute)
    assert np.linalg.norm(theirs - opengl) < 1e-3 * np.linalg.norm(opengl)


@pytest.mark.parametrize("name", DEMOS)
def test_demo(name, on_both):
    make, arguments, state = DEMOS[name]

    def compute():
        solver = make()
        for _ in range(5):
            solver.step(*arguments)
        values = getattr(solver, state).to_numpy()
        # The fluid keeps its particles sorted by cell, in no promised order within one.
        return np.sort(values, axis=0) if name in ("sph", "harbour") else values

    theirs, opengl = on_both(compute)
    # A last-bit difference can send the odd ray another way.
    allowed = 0.02 if name == "pathtracer" else 0
    assert np.mean(~np.isclose(theirs, opengl, rtol=0, atol=1e-3 * opengl.std())) <= allowed
    assert opengl.std() > 0


def test_every_demo_is_covered():
    assert {path.stem for path in (ROOT / "demos").glob("[!_]*.py")} == set(DEMOS)


def test_a_sample_of_the_language(other):
    command = [sys.executable, "-m", "pytest", "-q", f"--{other}", "--every", "8", "tests/cases", "tests/language"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
