"""The harbour demo's solver against physics.

python benchmarks/harbour_physics.py [--scale N] [CHECK ...]

`--scale 2` halves the particles' spacing, and takes 16 to 32 times the work.
"""

import argparse
import math
from pathlib import Path

import numpy as np

import glisk as ti
from glisk.demos.harbour import WATER, Box, Water, harbour

MARTIN_AND_MOYCE = Path(__file__).parents[1] / "tests" / "library" / "dam-break.csv"


def during(water, start, end):
    """Run until `end`, and yield the positions after each step from `start` on."""
    while water.time < end:
        water.step()
        if water.time >= start:
            yield water.position.to_numpy()[: water.count]


def hydrostatic(scale=1.0, seconds=2.0):
    """Still water: the worst error in the mean pressure of a fifth of the depth, as a share of that at the floor."""
    depth = 0.4
    spacing = depth / round(25 * scale)
    water = Water(spacing, (0.2, 0.6, 0.2), [((0, 0, 0), (1, depth, 1))])
    water.viscosity = 1e-3
    samples = [(at[:, 1], water.pressure.to_numpy()) for at in during(water, 0.75 * seconds, seconds)]
    height, pressure = np.hstack(samples)
    error = pressure / (WATER * water.gravity * depth) - (1 - height / depth)
    return max(abs(error[height // (depth / 5) == fifth].mean()) for fifth in range(5))


def compression(scale=1.0, seconds=1.5):
    """The harbour's wave: the greatest mean compression at any step."""
    water = harbour(round(8000 * scale**3))
    return max(np.maximum(water.density.to_numpy()[: len(at)] - 1, 0).mean() for at in during(water, 0, seconds))


def poiseuille(scale=1.0):
    """A long slug falls between two plates: the worst error in a layer's speed, as a share of the greatest."""
    width, viscosity, layers = 0.1, 0.05, round(12 * scale)
    spacing = width / layers
    water = Water(spacing, (width, 6 * width, width), [((0, 2 * width, 0), (1, 6 * width, 1))])
    water.viscosity, water.grip = viscosity, (1.0, 0.0, 0.0)
    *_, at = during(water, 0.6 * width**2 / viscosity, 0.61 * width**2 / viscosity)
    middle = abs(at[:, 1] - at[:, 1].mean()) < width / 2
    x, speed = at[middle, 0], -water.velocity.to_numpy()[middle, 1]
    error = speed / (water.gravity * width**2 / (8 * viscosity)) - 4 * x * (width - x) / width**2
    return max(abs(error[x // spacing == layer].mean()) for layer in range(layers))


def draught(scale=1.0, density=0.7, seconds=3.0):
    """A box is let go too high in the water: the error in its draught against Archimedes', as a share of that."""
    spacing, size, side = 0.02 / scale, np.array([0.3, 0.2, 0.3]), 0.6
    box = Box((side / 2, 0.26, side / 2), size, density)
    water = Water(spacing, (side, 0.6, side), [((0, 0, 0), (1, 0.26, 1))], boxes=[box])
    draughts = []
    for at in during(water, 0.6 * seconds, seconds):
        centre = water.bodies.centre.to_numpy()[0]
        open_water = abs((at - centre) @ water.bodies.turn.to_numpy()[0])[:, ::2].max(axis=1) > size[0] / 2 + spacing
        draughts.append(2 * at[open_water, 1].mean() - (centre[1] - size[1] / 2))
    return abs(np.mean(draughts) / (density * size[1]) - 1)


def front(scale=1.0):
    """A column 2.25 inches wide and twice as high collapses: the front's worst error against Martin and Moyce's."""
    width = 0.05715
    spacing = width / round(16 * scale)
    water = Water(spacing, (8 * width, 3 * width, 4 * spacing), [((0, 0, 0), (width, 2 * width, 1))])
    water.viscosity, water.grip = 1e-6, (1.0, 1.0, 0.0)
    rows = [line.split(",") for line in MARTIN_AND_MOYCE.read_text().splitlines() if line[0].isdigit()]
    times, measured = np.array(rows, float).T
    times = (times - 0.2) / math.sqrt(2 * water.gravity / width)  # their gate took that long to lift
    track = [(water.time, np.quantile(at[:, 0], 0.995) + spacing / 2) for at in during(water, 0, times[-1])]
    return abs(np.interp(times, *np.transpose(track)) / width / measured - 1).max()


def laplace(scale=1.0):
    """A weightless cube rounds into a drop: the error in its core's pressure against 2 * tension / radius."""
    side, spacing = 0.012, 0.001 / scale
    water = Water(spacing, [2 * side] * 3, [([side / 2] * 3, [1.5 * side] * 3)])
    water.gravity, water.tension = 0.0, 0.072
    radius = (3 * water.count / (4 * math.pi)) ** (1 / 3) * spacing
    cores = (np.linalg.norm(at - at.mean(axis=0), axis=1) < radius - 3 * spacing for at in during(water, 0.25, 0.35))
    return abs(np.mean([water.pressure.to_numpy()[core].mean() for core in cores]) * radius / (2 * water.tension) - 1)


CHECKS = {check.__name__: check for check in (hydrostatic, compression, poiseuille, draught, front, laplace)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(CHECKS))
    options = parser.parse_args()
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"there is no check {min(unknown)!r}; there are {', '.join(CHECKS)}")
    ti.init(arch=ti.gpu)
    print(ti.device_info().name)
    for name in options.checks or CHECKS:
        print(f"{name:12}{CHECKS[name](options.scale):8.3%}   {CHECKS[name].__doc__}", flush=True)
