"""Every workload and demo exports to every target, and the exports compute what Glisk does."""

import runpy
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from glisk._cli.demo import demo_files
from glisk._cli.program import Stop
from glisk.runtime import frames, stream
from glisk.runtime.export.capture import Capture
from glisk.runtime.export.folder import write_folder
from glisk.runtime.export.kernels import Compiler
from glisk.runtime.export.manifest import Manifest
from glisk.runtime.export.program import describe_program
from glisk.runtime.export.script.steps import Launch
from tests.cli.command import glisk, write
from tests.export.hosts import needs_of, needs_opengl, run_on_metal, run_on_opengl, validated

WORKLOADS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "workloads.py"))["ALL"]


def export_everywhere(folder, run, monkeypatch):
    """Export all up to the first frame to each target. Return the arrays that it wrote."""
    compilers = [Compiler(target, native=False) for target in ("glsl", "vulkan", "metal")]
    captures = [Capture(compiler) for compiler in compilers]

    def stop(frame):
        raise Stop

    monkeypatch.setenv("GLISK_HEADLESS", "1")
    monkeypatch.setattr(frames, "listeners", [stop])
    with ExitStack() as stack:
        for capture in captures:
            stack.enter_context(stream.followed_by(capture))
        stack.push(lambda kind, *_: kind is Stop)
        run()
    for compiler, capture in zip(compilers, captures, strict=True):
        write_folder(folder / compiler.language.name, describe_program(capture, Manifest(compiler)))
        manifest = validated(folder / compiler.language.name)
        assert not any(task["extensions"] for kernel in manifest["kernels"].values() for task in kernel["tasks"])
        for needs in needs_of(folder / compiler.language.name).values():
            assert needs["shared_bytes"] <= 16384 and needs["group_size"] <= 256 and needs["bindings"] <= 8

    results = {}
    steps = [step for step in manifest["setup"] + manifest["frame"] if "launch" in step]
    for step, launch in zip(steps, (each for each in captures[-1].recorded if isinstance(each, Launch)), strict=True):
        uses = manifest["kernels"][step["launch"]]["arrays"]
        for (name, use), slot in zip(uses.items(), launch.kernel.arrays, strict=True):
            if use["role"] != "scratch" and use["written"]:
                results[use.get("array") or step["arrays"][name]] = launch.arrays[slot]
    return {name: contents(storage, manifest["arrays"][name]) for name, storage in results.items()}


def contents(storage, array):
    dtype = np.dtype(f"{array['dtype'][0]}{max(int(array['dtype'][1:]) // 8, 1)}")
    indices = np.indices([*array["shape"], int(np.prod(array["element_shape"]))])
    scalars = storage.read(0, storage.size // dtype.itemsize, dtype)
    return scalars[np.tensordot([*array["strides"], array["component_stride"]], indices, 1)]


def check_replays(folder, expected, monkeypatch, on_metal, tolerance):
    replays = [run_on_opengl(folder / "glsl")] if sys.platform != "darwin" else []
    if on_metal or not replays:
        replays.append(run_on_metal(folder / "metal", monkeypatch))
    floats = {name: data for name, data in expected.items() if data.dtype.kind == "f"}
    # Integer arrays beside float ones are mostly neighbour lists, whose order is up to the threads.
    compared = floats or expected
    assert any(data.any() for data in compared.values())
    for arrays in replays:
        for name, data in compared.items():
            error = np.linalg.norm(np.float64(arrays[name]).ravel() - data.ravel())
            assert error <= tolerance * np.linalg.norm(np.float64(data)) + 1e-12, name


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(name, ti, tmp_path, monkeypatch, pytestconfig):
    expected = export_everywhere(tmp_path, lambda: WORKLOADS[name](ti, small=True)[0](), monkeypatch)
    check_replays(tmp_path, expected, monkeypatch, pytestconfig.getoption("--metal"), 1e-3)


@pytest.mark.parametrize("name", demo_files())
def test_demo(name, tmp_path, monkeypatch, pytestconfig):
    monkeypatch.setattr(sys, "argv", [name])
    program = str(demo_files()[name])
    expected = export_everywhere(tmp_path, lambda: runpy.run_path(program, run_name="__main__"), monkeypatch)
    if pytestconfig.getoption("--metal"):
        check_replays(tmp_path, expected, monkeypatch, True, 2e-2)


@pytest.mark.parametrize("target", [pytest.param("glsl", marks=needs_opengl), "metal"])
def test_the_exported_sph_solver_gives_the_same_particles(target, tmp_path, monkeypatch):
    program = write(
        tmp_path,
        """
        import numpy as np
        import glisk as ti
        from glisk.demos.sph import Fluid

        ti.init()
        fluid, gui = Fluid(2, 300), ti.GUI("water", 16)
        np.save("start.npy", fluid.position.to_numpy())
        while gui.running:
            for _ in range(10):
                fluid.step()
            gui.show()
        np.save("end.npy", fluid.position.to_numpy())
        """,
    )
    glisk(tmp_path, "export", program, "--target", target, "-o", "water")
    glisk(tmp_path, "run", program, "--frames", "6")
    folder = tmp_path / "water"
    replayed = (run_on_opengl(folder, 6) if target == "glsl" else run_on_metal(folder, monkeypatch, 6))["position"]

    def apart(some, others):  # the solver renumbers its particles at every step
        distances = np.linalg.norm(some[:, None] - others, axis=2)
        return max(distances.min(0).max(), distances.min(1).max())

    assert apart(np.load(tmp_path / "start.npy"), replayed) > 5e-3
    assert apart(np.load(tmp_path / "end.npy"), replayed) < 1e-4
