"""A step of the harbour demo's solver, timed mid-splash, beside SPH_Taichi's DFSPH if given a checkout of it.

python benchmarks/harbour.py [--particles N] [--peer FOLDER] [--profile]

The first figures are the demo's whole scene. The others are its tank and water alone, which both solvers can run, at a
tolerance of 0.05%. The peer has a fixed step, and gets Glisk's mean one. Its particles have 0.8 of a lattice
site's volume, so its water settles lower. It runs in a process of its own, on Taichi.
"""

import argparse
import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SPLASH = (0.4, 0.55)  # seconds: the wave breaks over the mole


def with_glisk(ti, name, water, profile=False):
    """Print the cost of the splash's steps, and return their mean length."""
    while water.time < SPLASH[0]:  # which also wakes the card's clock
        water.step()
    if profile:
        ti.profiler.clear_kernel_profiler_info()
    start, since, steps = time.perf_counter(), water.time, []
    while water.time < SPLASH[1]:
        water.step()
        steps.append((water.sweeps, water.compression))
    ti.sync()
    taken, dt = (time.perf_counter() - start) / len(steps), (water.time - since) / len(steps)
    sweeps, compression = np.mean(steps, axis=0)
    print(f"Glisk, {name}: {water.count} particles, {taken * 1e3:.2f} ms a step of {dt * 1e3:.2f} ms, ", end="")
    print(f"{sweeps:.1f} sweeps, mean compression {compression:.3%}", flush=True)
    if profile:
        ti.profiler.print_kernel_profiler_info()
    return dt


def scene_for_peer(water, blocks, dt):
    """The peer keeps particles two spacings inside its domain, and starts a block's first one at its corner."""
    spacing, (pool, wave) = water.spacing, blocks
    parts = np.rint(np.divide([pool, ((0, pool[1][1], 0), wave[1])], spacing)) * spacing + 2 * spacing
    settings = {"domainStart": [0, 0, 0], "domainEnd": [side + 3 * spacing for side in water.tank]}
    settings |= {"particleRadius": spacing / 2, "density0": 1000, "simulationMethod": 4, "timeStepSize": dt}
    settings |= {"gravitation": [0, -water.gravity, 0], "boundaryHandlingMethod": 0}
    rest = {"translation": [0, 0, 0], "scale": [1, 1, 1], "velocity": [0, 0, 0], "density": 1000, "color": [0, 0, 0]}
    fluid = [
        {"objectId": k, "start": lower.tolist(), "end": (upper - spacing / 2).tolist(), **rest}
        for k, (lower, upper) in enumerate(parts)
    ]
    return {"Configuration": settings, "FluidBlocks": fluid}


def with_peer(folder, scene):
    import taichi

    sys.path.insert(0, str(folder))
    from config_builder import SimConfig
    from particle_system import ParticleSystem

    taichi.init(arch=taichi.cuda, device_memory_GB=4)
    dt = json.loads(scene.read_text())["Configuration"]["timeStepSize"]
    steps = round((SPLASH[1] - SPLASH[0]) / dt)
    with contextlib.redirect_stdout(io.StringIO()):  # it prints at every step
        system = ParticleSystem(SimConfig(scene_file_path=str(scene)))
        solver = system.build_solver()
        solver.initialize()
        for _ in range(round(SPLASH[0] / dt)):
            solver.step()
        taichi.sync()
        start = time.perf_counter()
        for _ in range(steps):
            solver.step()
        taichi.sync()
        taken = (time.perf_counter() - start) / steps
        solver.compute_densities()
    compression = np.maximum(system.density.to_numpy() / 1000 - 1, 0).mean()
    print(f"SPH_Taichi on {taichi.cfg.arch.name}: {system.particle_num[None]} particles, ", end="")
    print(f"{taken * 1e3:.2f} ms a step of {dt * 1e3:.2f} ms, mean compression {compression:.3%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, default=500_000)
    parser.add_argument("--peer", type=Path, metavar="FOLDER", help="a checkout of github.com/erizmr/SPH_Taichi")
    parser.add_argument("--profile", action="store_true", help="time each task of the whole scene, which slows it")
    parser.add_argument("--scene", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.scene:
        return with_peer(options.peer, options.scene)

    import glisk as ti
    from glisk.demos.harbour import BLOCKS, TANK, Water, harbour

    ti.init(arch=ti.gpu, kernel_profiler=options.profile)
    print(ti.device_info().name)
    whole = harbour(options.particles)
    with_glisk(ti, "the harbour", whole, options.profile)
    if options.profile:
        return
    whole.reset()
    whole.tension = 0.072
    with_glisk(ti, "with surface tension", whole)
    plain = Water(whole.spacing, TANK, BLOCKS)
    dt = with_glisk(ti, "water alone", plain)
    if options.peer:
        with tempfile.TemporaryDirectory() as folder:
            scene = Path(folder, "scene.json")
            scene.write_text(json.dumps(scene_for_peer(plain, BLOCKS, dt)))
            command = [sys.executable, __file__, "--peer", options.peer, "--scene", scene]
            subprocess.run(command, env=os.environ | {"TI_SKIP_VERSION_CHECK": "ON"}, check=True)


if __name__ == "__main__":
    main()
