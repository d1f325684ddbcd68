"""The SPH demo's solver step in 3-D, timed mid-splash, with the grid rebuilt every step.

python benchmarks/sph.py [--particles N]

`glisk run --profile benchmarks/sph.py` gives the time of each task.
"""

import argparse

import numpy as np
from timing import seconds_a_step

import glisk as ti
from glisk.demos.sph import Fluid

MID_SPLASH = 0.6  # seconds: the wave has passed the ball and is climbing the far wall


@ti.kernel
def count_neighbours(grid: ti.Template, counts: ti.types.ndarray()):
    for i in counts:
        counts[i] = -1  # not the particle itself
        for _ in grid.sorted_neighbors(grid.point(i)):
            counts[i] += 1


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--particles", type=int, default=1_000_000)
options = parser.parse_args()
ti.init(arch=ti.gpu)
fluid = Fluid(3, options.particles)
while fluid.time < MID_SPLASH:  # which also wakes the card's clock
    fluid.step()
step = 1e3 * seconds_a_step(ti.sync, fluid.step, 200)
build = 1e3 * seconds_a_step(ti.sync, lambda: fluid.grid.build(fluid.position, keys=fluid.particles.labels), 200)
counts = ti.ndarray(ti.i32, fluid.count)
count_neighbours(fluid.grid, counts)
speed = np.linalg.norm(fluid.velocity.to_numpy(), axis=1)
print(f"{ti.device_info().name}: {fluid.count} particles at {fluid.time:.2f} s")
print(f"{counts.to_numpy().mean():.1f} neighbours a particle, mean speed {speed.mean():.2f} m/s")
print(f"{step:.3f} ms a step, of which {build:.3f} ms builds the grid")
