"""What frames for ParaView add to the SPH demo's time, and a checkpoint's time beside NumPy's own saving and loading.

python benchmarks/files.py [--particles N]
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import glisk as ti
from glisk.demos.sph import Fluid

FRAMES = 10


def seconds(work, *arguments):
    ti.sync()
    start = time.perf_counter()
    work(*arguments)
    ti.sync()
    return time.perf_counter() - start


def film(write, wait):
    fluid.reset()
    with ti.tools.VTKSeries(folder) as series:
        for frame in range(1, FRAMES + 1):
            while fluid.time < frame / 60:
                fluid.step()
            if write:
                series.write_particles(fluid.time, fluid.position, **arrays)
            if wait:
                series.close()


def save_by_hand():
    with open(folder / "numpy.npz", "wb") as file:
        np.savez(file, **{name: array.to_numpy() for name, array in arrays.items()})
        file.flush()
        os.fsync(file.fileno())


def load_by_hand():
    for name, data in np.load(folder / "numpy.npz").items():
        arrays[name].from_numpy(data)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--particles", type=int, default=1_000_000)
options = parser.parse_args()
ti.init(arch=ti.gpu)
fluid = Fluid(3, options.particles)
arrays = {name: getattr(fluid, name) for name in ("velocity", "density", "pressure")}
with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    film(True, False)
    bare, threaded, waiting = (seconds(film, *how) for how in ((False, False), (True, False), (True, True)))
    print(f"{ti.device_info().name}: {fluid.count:,} particles, {bare / FRAMES * 1e3:.0f} ms a frame")
    print(f"writing each frame: {threaded / bare:.2f} times as long; waiting for each file: {waiting / bare:.2f}")
    ours = folder / "glisk.npz"
    ti.save(ours)  # loads the module
    save, load = (seconds(lambda call: call(ours, **arrays), call) for call in (ti.save, ti.load))
    print(f"save: {save * 1e3:.0f} ms, {save / seconds(save_by_hand):.2f} times np.savez's")
    print(f"load: {load * 1e3:.0f} ms, {load / seconds(load_by_hand):.2f} times np.load's")
