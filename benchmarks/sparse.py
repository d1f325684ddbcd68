#!/usr/bin/env python3
"""Sparse fields, beside Taichi's. The arguments are those of compare.py.

    sparse.py glisk:gpu taichi:cuda [--small] [--only a,b]

With ELEMENTS naming a checkout of taichi_elements, it also times one substep of that 3-D solver.
"""

import contextlib
import io
import os
import sys
from pathlib import Path

import numpy as np


def stencil(ti, small):
    """Two sweeps of a seven-point average, over a shell in a grid of 1024 cubed."""
    radius = 40 if small else 400
    u, v = ti.field(ti.f32), ti.field(ti.f32)
    ti.root.pointer(ti.ijk, 16).pointer(ti.ijk, 8).dense(ti.ijk, 8).place(u, v)

    @ti.kernel
    def seed():
        for cell in ti.grouped(ti.ndrange(*[(-radius - 4, radius + 4)] * 3)):
            if (radius - 3) ** 2 < cell.norm_sqr() < (radius + 3) ** 2:
                u[cell + 512] = cell.x % 7

    @ti.kernel
    def sweep(old: ti.template(), new: ti.template()):
        for i, j, k in old:
            total = old[i - 1, j, k] + old[i + 1, j, k] + old[i, j - 1, k] + old[i, j + 1, k]
            new[i, j, k] = (old[i, j, k] + total + old[i, j, k - 1] + old[i, j, k + 1]) / 7

    @ti.kernel
    def probe(out: ti.types.ndarray()):
        for i, j in out:
            out[i, j] = u[512 + radius - 8 + i, 504 + j, 512]

    def step():
        sweep(u, v)
        sweep(v, u)

    def result():
        probe(out := np.zeros((16, 16), np.float32))
        return out

    seed()
    return step, result


def stencil_in_numpy(small, steps):
    """Taichi's CUDA back end gets it wrong. Only the cells near the probe can reach it in a few steps."""
    radius = 40 if small else 400
    cell = np.mgrid[radius - 32 : radius + 32, -32:32, -24:24]
    is_seeded = ((radius - 3) ** 2 < (cell**2).sum(axis=0)) & ((cell**2).sum(axis=0) < (radius + 3) ** 2)
    is_active = np.kron(is_seeded.reshape(8, 8, 8, 8, 6, 8).any(axis=(1, 3, 5)), np.ones((8, 8, 8)))
    u = is_seeded * (cell[0] % 7)
    for _ in range(2 * steps):
        u = is_active * (u + sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in range(3))) / 7
    return u[24:40, 24:40, 24]


def splat(ti, small):
    """Clear a grid, scatter particles into it, which activates it afresh, and add it up."""
    count = 20_000 if small else 2_000_000
    points, mass, total = ti.Vector.field(3, ti.i32, count), ti.field(ti.f32), ti.field(ti.f32, 64)
    top = ti.root.pointer(ti.ijk, 32)
    top.pointer(ti.ijk, 32).dense(ti.ijk, 4).place(mass)
    points.from_numpy(np.random.default_rng(0).normal(2048, count ** (1 / 3) / 4, (count, 3)).astype(np.int32))

    @ti.kernel
    def scatter():
        for p in points:
            for step in ti.static(ti.grouped(ti.ndrange(2, 2, 2))):
                mass[points[p] + step] += 0.125

    @ti.kernel
    def add_up():
        for i, j, k in mass:
            if (j + k) % 16 == 0:
                total[i % 64] += mass[i, j, k]

    def step():
        top.deactivate_all()
        scatter()
        add_up()

    return step, total.to_numpy


def elements(ti, small):
    sys.modules["taichi"] = ti
    sys.path.insert(0, os.environ["ELEMENTS"])
    from engine.mpm_solver import MPMSolver

    cells = 32 if small else 256
    solver = MPMSolver(res=(cells,) * 3, use_voxelizer=False)
    # Eight particles to a cell, in no order, as its own `add_cube` seeds them: half water, and half a jelly.
    positions = (0.2 + 5 / 16 * np.random.default_rng(0).random(((cells * 5 // 8) ** 3, 3))).astype(np.float32)
    for part, material in zip(
        np.array_split(positions, 2), (solver.material_water, solver.material_elastic), strict=True
    ):
        solver.add_particles(part, material, velocity=(1, -2, 0))

    def step():
        with contextlib.redirect_stdout(io.StringIO()):
            solver.step(0.99 * solver.default_dt)

    return step, lambda: solver.particle_info()["position"]


ALL = {each.__name__: each for each in (stencil, splat, *[elements] * ("ELEMENTS" in os.environ))}
EXPECTED = {"stencil": stencil_in_numpy}

if __name__ == "__main__":
    compare = Path(__file__).with_name("compare.py")
    os.execve(sys.executable, [sys.executable, compare, *sys.argv[1:]], os.environ | {"WORKLOADS": "sparse"})
