"""How far the SPH demo's water is compressed in its first two seconds, sampled 60 times a second.

python benchmarks/compression.py DIM PARTICLES
"""

import argparse

import numpy as np

import glisk as ti
from glisk.demos.sph import Fluid

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dim", type=int, choices=(2, 3))
parser.add_argument("particles", type=int)
options = parser.parse_args()
ti.init(arch=ti.gpu)
fluid, frames = Fluid(options.dim, options.particles), []
for time in np.arange(1, 121) / 60:
    while fluid.time < time:
        fluid.step()
    frames.append(np.maximum(fluid.density.to_numpy() - 1, 0))
excess = np.array(frames)
print(f"{ti.device_info().name}, {options.dim}-D, {options.particles} particles")
print(f"mean {excess.mean():.2%}, 99th percentile {np.percentile(excess, 99):.1%}")
print(f"the same in the worst frame {np.percentile(excess, 99, axis=1).max():.1%}, worst particle {excess.max():.0%}")
