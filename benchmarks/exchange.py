"""What an exchange between ranks costs in the SPH and tunnel demos, and the scaling that this predicts.

python benchmarks/exchange.py [--ranks 2 4] [--particles N] [--rows N]

The ranks may share one GPU. They time their own kernels in turn, with the others idle, and the exchange together, so
that it includes their waiting for the GPU. The prediction, for a GPU each on one machine, is the sum of the two.
"""

import argparse
import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from timing import seconds_a_step

import glisk as ti
from glisk import distributed
from glisk.demos.sph import Fluid
from glisk.demos.tunnel import Tunnel

MID_SPLASH = 0.6  # seconds
REPEATS = 64  # two of the particles' rounds of balancing


def milliseconds(work):
    work()
    return 1e3 * seconds_a_step(ti.sync, work, REPEATS)


def together(work):
    milliseconds(work)  # compiles every variant
    return distributed.reduce(milliseconds(work), "max")


def in_turn(work):
    """The slowest rank's time."""
    work()
    ti.sync()
    distributed.reduce(0)
    turns = range(distributed.size)
    return max(distributed.reduce(milliseconds(work) if rank == distributed.rank else 0.0) for rank in turns)


def measure(options):
    ti.init(arch=ti.gpu)
    fluid = Fluid(3, options.particles)
    if options.splash.exists():
        ti.load(options.splash, fluid=fluid)
    else:
        while fluid.time < MID_SPLASH:
            fluid.step()
        ti.save(options.splash, fluid=fluid)
    particles, ball = fluid.particles, ti.Vector([*fluid.ball])
    exchange = together(lambda: particles.exchange(fluid.position, fluid.velocity, ghosts=2 * fluid.reach))
    position, velocity = (particles.ndarray(ti.math.vec3) for _ in range(2))

    def kernels():
        """A step that leaves the water as it is, since its ghosts would go stale."""
        fluid.grid.build(fluid.position, particles.held, keys=particles.labels)
        fluid.measure(fluid.velocity, fluid.density, fluid.pressure, fluid.state, ball, fluid.ball_radius)
        fluid.move(position, velocity, fluid.state, ball, fluid.ball_radius, ti.Vector([0, -9.8, 0]), fluid.viscosity)

    fluid.step()  # into cell order, as every step finds it
    results = {f"sph, {fluid.count:,} particles": (in_turn(kernels), exchange)}
    air = Tunnel(options.rows, zoom=1)
    flow = in_turn(lambda: air.flow(air.parcels, air.spare, air.wind, air.viscosity))
    results[f"tunnel, {air.columns} by {air.rows}"] = flow, together(lambda: air.grid.exchange(air.spare))
    if distributed.rank == 0:
        print(json.dumps({"device": ti.device_info().name, "results": results}))


def compare(options):
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    with tempfile.TemporaryDirectory() as folder:
        job = [sys.executable, __file__, *sys.argv[1:], "--splash", f"{folder}/splash.npz"]
        for ranks in (1, *options.ranks):
            done = subprocess.run([mpiexec, "-n", str(ranks), *job], stdout=subprocess.PIPE, check=True)
            found = json.loads(done.stdout)
            if ranks == 1:
                alone = found["results"]
                print(f"{found['device']}\n{'ms a step':28}ranks  kernels  exchange  predicted speed-up")
            for name, (kernels, exchange) in found["results"].items():
                speed_up = sum(alone[name]) / (kernels + exchange)
                print(f"{name:28}{ranks:5}{kernels:9.3f}{exchange:10.3f}{speed_up:20.2f}", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4])
parser.add_argument("--particles", type=int, default=1_000_000)
parser.add_argument("--rows", type=int, default=2048)
parser.add_argument("--splash", type=Path, help=argparse.SUPPRESS)
options = parser.parse_args()
(measure if options.splash else compare)(options)
