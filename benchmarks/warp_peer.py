#!/usr/bin/env python3
"""The ten workloads as an experienced Warp user would write them, timed beside Glisk's.

    warp_peer.py [--small] [--only a,b]

Warp gets what its manual recommends and the Taichi programs lack: local accumulators, its own HashGrid, tiles for
the reduction and the n-body loop, fast math, and a captured CUDA graph for every step.
A ratio is Warp's time over Glisk's: above 1, Glisk is ahead.
"""

# Warp takes a bare literal for a constant, and `float(0.0)` for a variable.
# ruff: noqa: UP018

import argparse
import statistics
import time
from functools import partial

import compare
import numpy as np
import warp as wp
from timing import seconds_a_step
from workloads import lattice

wp.config.log_level = wp.LOG_WARNING
wp.set_module_options({"fast_math": True, "enable_backward": False})
Points, Floats = wp.array(dtype=wp.vec3), wp.array(dtype=float)
TILE = 256


@wp.kernel
def advance(pos: Points, vel: Points, acc: Points, dt: float):
    i = wp.tid()
    v = vel[i] + dt * acc[i]
    vel[i] = v
    pos[i] = pos[i] + dt * v


def sph_pairs(small):
    n, h, mass, dt = (1000 if small else 32768), 0.04, 0.008, 2e-4
    poly6, spiky = 315 / (64 * np.pi * h**9), -45 / (np.pi * h**6)
    pos, vel, acc = wp.array(lattice(n, h / 2, 0.1), dtype=wp.vec3), wp.zeros(n, wp.vec3), wp.zeros(n, wp.vec3)
    rho, pressure = wp.zeros(n), wp.zeros(n)

    @wp.kernel
    def density(pos: Points, rho: Floats, pressure: Floats):
        i = wp.tid()
        x, total = pos[i], float(0.0)
        for j in range(n):
            gap = h * h - wp.length_sq(x - pos[j])
            if gap > 0.0:
                total += mass * poly6 * gap * gap * gap
        rho[i] = total
        pressure[i] = 50.0 * wp.max(total - 950.0, 0.0)

    @wp.kernel
    def forces(pos: Points, vel: Points, acc: Points, rho: Floats, pressure: Floats):
        i = wp.tid()
        x, v, own, total = pos[i], vel[i], pressure[i] / (rho[i] * rho[i]), wp.vec3(0.0, -9.8, 0.0)
        for j in range(n):
            d = x - pos[j]
            r = wp.length(d)
            if r > 1e-6 and r < h:
                total -= mass * (own + pressure[j] / (rho[j] * rho[j])) * spiky * (h - r) * (h - r) * d / r
                total -= 0.01 * mass / rho[j] * spiky * (h - r) * (vel[j] - v)
        acc[i] = total

    def step():
        wp.launch(density, n, [pos, rho, pressure])
        wp.launch(forces, n, [pos, vel, acc, rho, pressure])
        wp.launch(advance, n, [pos, vel, acc, dt])

    return step, vel.numpy


def sph_grid(small):
    n, cells = (8000, 16) if small else (1_000_000, 64)
    h = 1 / cells
    mass, dt = 1000 * (h / 2) ** 3, 5e-3 * h
    poly6, spiky = 315 / (64 * np.pi * h**9), -45 / (np.pi * h**6)
    pos, vel, acc = wp.array(lattice(n, h / 2, 1.75 * h), dtype=wp.vec3), wp.zeros(n, wp.vec3), wp.zeros(n, wp.vec3)
    rho, pressure, grid = wp.zeros(n), wp.zeros(n), wp.HashGrid(cells, cells, cells)
    grid.reserve(n)

    @wp.kernel
    def grid_density(grid: wp.uint64, pos: Points, rho: Floats, pressure: Floats):
        i = wp.hash_grid_point_id(grid, wp.tid())
        x, total = pos[i], float(0.0)
        for j in wp.hash_grid_query(grid, x, h):
            gap = h * h - wp.length_sq(x - pos[j])
            if gap > 0.0:
                total += mass * poly6 * gap * gap * gap
        rho[i] = total
        pressure[i] = 50.0 * wp.max(total - 950.0, 0.0)

    @wp.kernel
    def grid_forces(grid: wp.uint64, pos: Points, acc: Points, rho: Floats, pressure: Floats):
        i = wp.hash_grid_point_id(grid, wp.tid())
        x, own, total = pos[i], pressure[i] / (rho[i] * rho[i]), wp.vec3(0.0, -9.8, 0.0)
        for j in wp.hash_grid_query(grid, x, h):
            d = x - pos[j]
            r = wp.length(d)
            if r > 1e-6 and r < h:
                total -= mass * (own + pressure[j] / (rho[j] * rho[j])) * spiky * (h - r) * (h - r) * d / r
        acc[i] = total

    def step():
        grid.build(pos, h)
        wp.launch(grid_density, n, [grid.id, pos, rho, pressure])
        wp.launch(grid_forces, n, [grid.id, pos, acc, rho, pressure])
        wp.launch(advance, n, [pos, vel, acc, dt])

    return step, vel.numpy


def nbody(small):
    n, tile = (2048, 1) if small else (131072, TILE)
    pos, force = wp.array(np.random.default_rng(1).random((n, 3), np.float32), dtype=wp.vec3), wp.zeros(n, wp.vec3)

    @wp.kernel
    def attract(pos: Points, force: Points):
        i = wp.tid()
        x, total = pos[i], wp.vec3()
        for start in range(n // tile):
            others = wp.tile_load(pos, shape=tile, offset=start * tile, storage="shared")
            for j in range(tile):
                d = others[j] - x
                inverse = 1.0 / wp.sqrt(wp.length_sq(d) + 1e-3)
                total += d * (inverse * inverse * inverse)
        force[i] = total / float(n)

    return lambda: wp.launch(attract, n, [pos, force], block_dim=tile), force.numpy


def mpm(small):
    n, cells = (4096, 16) if small else (1_000_000, 128)
    dx, dt, mu, lam = 1 / cells, 5e-5, 200.0, 150.0
    volume = (dx / 2) ** 3
    start = lattice(n, dx / 2, 0.25)
    x, v = wp.array(start, dtype=wp.vec3), wp.array(np.sin(9 * start[:, ::-1]), dtype=wp.vec3)
    noise = np.random.default_rng(7).uniform(-0.1, 0.1, (n, 3, 3))
    affine, strain = wp.zeros(n, wp.mat33), wp.array(np.float32(np.eye(3) + noise), dtype=wp.mat33)
    momentum, weight = wp.zeros((cells,) * 3, wp.vec3), wp.zeros((cells,) * 3)

    @wp.func
    def spline(p: wp.vec3):
        base = wp.vec3i(int(p[0] / dx - 0.5), int(p[1] / dx - 0.5), int(p[2] / dx - 0.5))
        f = p / dx - wp.vec3(base)
        a, b, c = wp.vec3(1.5) - f, f - wp.vec3(1.0), f - wp.vec3(0.5)
        return (
            base,
            f,
            wp.matrix_from_rows(0.5 * wp.cw_mul(a, a), wp.vec3(0.75) - wp.cw_mul(b, b), 0.5 * wp.cw_mul(c, c)),
        )

    @wp.kernel
    def scatter(
        x: Points,
        v: Points,
        affine: wp.array(dtype=wp.mat33),
        strain: wp.array(dtype=wp.mat33),
        momentum: wp.array3d(dtype=wp.vec3),
        weight: wp.array3d(dtype=float),
    ):
        p = wp.tid()
        base, f, w = spline(x[p])
        eye = wp.identity(3, float)
        deformed = (eye + dt * affine[p]) @ strain[p]
        strain[p] = deformed
        left, sigma, right = wp.svd3(deformed)
        det = sigma[0] * sigma[1] * sigma[2]
        stress = 2.0 * mu * (deformed - left @ wp.transpose(right)) @ wp.transpose(deformed)
        spread = volume * (affine[p] - dt * 4.0 / (dx * dx) * (stress + eye * lam * det * (det - 1.0)))
        carried = volume * v[p]
        for i in range(3):
            for j in range(3):
                for k in range(3):
                    share = w[i, 0] * w[j, 1] * w[k, 2]
                    push = carried + spread @ ((wp.vec3(float(i), float(j), float(k)) - f) * dx)
                    wp.atomic_add(momentum, base[0] + i, base[1] + j, base[2] + k, share * push)
                    wp.atomic_add(weight, base[0] + i, base[1] + j, base[2] + k, share * volume)

    @wp.kernel
    def update(momentum: wp.array3d(dtype=wp.vec3), weight: wp.array3d(dtype=float)):
        i, j, k = wp.tid()
        if weight[i, j, k] > 0.0:
            momentum[i, j, k] = momentum[i, j, k] / weight[i, j, k] - wp.vec3(0.0, dt * 9.8, 0.0)

    @wp.kernel
    def gather(x: Points, v: Points, affine: wp.array(dtype=wp.mat33), momentum: wp.array3d(dtype=wp.vec3)):
        p = wp.tid()
        base, f, w = spline(x[p])
        speed, gradient = wp.vec3(), wp.mat33()
        for i in range(3):
            for j in range(3):
                for k in range(3):
                    moved = w[i, 0] * w[j, 1] * w[k, 2] * momentum[base[0] + i, base[1] + j, base[2] + k]
                    speed += moved
                    gradient += 4.0 / dx * wp.outer(moved, wp.vec3(float(i), float(j), float(k)) - f)
        v[p] = speed
        affine[p] = gradient
        x[p] = x[p] + dt * speed

    def step():
        momentum.zero_()
        weight.zero_()
        wp.launch(scatter, n, [x, v, affine, strain, momentum, weight])
        wp.launch(update, weight.shape, [momentum, weight])
        wp.launch(gather, n, [x, v, affine, momentum])

    return step, v.numpy


def lbm(small):
    n = 128 if small else 4096
    moves = np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)])
    shares = np.float32([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
    Nine, Moves = wp.types.vector(9, wp.float32), wp.types.vector(9, wp.int32)
    weights, across, up = Nine(*shares), Moves(*moves[:, 0]), Moves(*moves[:, 1])
    start = shares * (1 + 0.05 * np.random.default_rng(2).random((n, n, 9), np.float32))
    old, new = wp.array(np.ascontiguousarray(start.transpose(2, 0, 1)), dtype=float), wp.zeros((9, n, n))

    @wp.kernel
    def relax(source: wp.array3d(dtype=float), target: wp.array3d(dtype=float)):
        i, j = wp.tid()
        f, u, rho = Nine(), wp.vec2(), float(0.0)
        for k in range(9):
            f[k] = source[k, (i - across[k] + n) % n, (j - up[k] + n) % n]
            u += f[k] * wp.vec2(float(across[k]), float(up[k]))
            rho += f[k]
        u /= rho
        for k in range(9):
            along = wp.dot(u, wp.vec2(float(across[k]), float(up[k])))
            rest = weights[k] * rho * (1.0 + 3.0 * along + 4.5 * along * along - 1.5 * wp.length_sq(u))
            target[k, i, j] = f[k] + 1.2 * (rest - f[k])

    def step():
        wp.launch(relax, (n, n), [old, new])
        wp.launch(relax, (n, n), [new, old])

    return step, lambda: old.numpy().transpose(1, 2, 0) / shares - 1.025


def jacobi(small):
    n = 128 if small else 512
    a, b = wp.array(np.random.default_rng(3).random((n, n), np.float32)), wp.zeros((n, n))

    @wp.kernel
    def sweep(source: wp.array2d(dtype=float), target: wp.array2d(dtype=float)):
        i, j = wp.tid()
        target[i + 1, j + 1] = 0.25 * (
            source[i, j + 1] + source[i + 2, j + 1] + source[i + 1, j] + source[i + 1, j + 2]
        )

    def step():
        for _ in range(20):
            wp.launch(sweep, (n - 2, n - 2), [a, b])
            wp.launch(sweep, (n - 2, n - 2), [b, a])

    return step, a.numpy


def saxpy(small):
    n = 1 << (20 if small else 26)
    x, y = wp.array(np.random.default_rng(4).random(n, np.float32)), wp.zeros(n)

    @wp.kernel
    def add(a: float, x: Floats, y: Floats):
        i = wp.tid()
        y[i] = a * x[i] + y[i]

    return lambda: wp.launch(add, n, [0.5, x, y]), y.numpy


def reduce(small):
    n, tile = 1 << (20 if small else 26), 16 * TILE
    rng = np.random.default_rng(5)
    x, y = (wp.array(rng.random(n, np.float32)) for _ in range(2))
    out = wp.zeros(2)

    @wp.kernel
    def fold(x: Floats, y: Floats, out: Floats):
        block, lane = wp.tid()
        a, b = wp.tile_load(x, shape=tile, offset=block * tile), wp.tile_load(y, shape=tile, offset=block * tile)
        dot, peak = wp.tile_sum(wp.tile_map(wp.mul, a, b)), wp.tile_max(a + b)
        total, top = dot[0], peak[0]
        if lane == 0:
            wp.atomic_add(out, 0, total)
            wp.atomic_max(out, 1, top)

    def step():
        out.zero_()
        wp.launch_tiled(fold, dim=[n // tile], inputs=[x, y, out], block_dim=TILE)

    return step, lambda: out.numpy() / [n, 1] - [0.2, 1.9]


def histogram(small):
    n = 1 << (20 if small else 26)
    samples, bins = wp.array(np.random.default_rng(6).beta(2, 5, n).astype(np.float32)), wp.zeros(256, int)

    @wp.kernel
    def count(samples: Floats, bins: wp.array(dtype=int)):
        wp.atomic_add(bins, wp.min(int(samples[wp.tid()] * 256.0), 255), 1)

    def step():
        bins.zero_()
        wp.launch(count, n, [samples, bins])

    return step, bins.numpy


def launch(small):
    x = wp.zeros(256)

    @wp.kernel
    def bump(x: Floats, by: float):
        i = wp.tid()
        x[i] = x[i] + by

    def step():
        for k in range(100):
            wp.launch(bump, 256, [x, 0.01 * k])

    return step, x.numpy


ALL = {f.__name__: f for f in (sph_pairs, sph_grid, nbody, mpm, lbm, jacobi, saxpy, reduce, histogram, launch)}


timed = partial(seconds_a_step, wp.synchronize)


@wp.kernel
def spin(scratch: Floats):
    x = scratch[wp.tid()]
    for k in range(500):
        x = wp.sin(x + float(k))
    scratch[wp.tid()] = x


def steady(step):
    """As compare.measure times a step: with the card awake, the median of five batches."""
    scratch, until = wp.zeros(1 << 22), time.perf_counter() + compare.WAKE_SECONDS
    while wp.get_device().is_cuda and time.perf_counter() < until:
        timed(lambda: wp.launch(spin, scratch.size, [scratch]), 10)
    repeats = int(np.clip(0.03 / timed(step, 1), 1, 20))
    return statistics.median(timed(step, repeats) for _ in range(5))


def measure(name, small):
    step, result = ALL[name](small)
    timed(step, compare.CHECKED_STEPS)
    values = result().ravel()
    sample = values[np.linspace(0, values.size - 1, min(values.size, compare.SAMPLE_SIZE)).astype(int)]
    plain = graph = steady(step)
    if wp.get_device().is_cuda:
        with wp.ScopedCapture() as capture:
            step()
        graph = steady(lambda: wp.capture_launch(capture.graph))
    return {"plain": plain, "graph": graph, "sample": sample.tolist()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--only", default=",".join(ALL))
    args = parser.parse_args()
    print(f"{'ms/step':16}{'glisk':>10}{'warp':>10}{'as graph':>10}   ratio")
    ratios = []
    for name in args.only.split(","):
        peer = measure(name, args.small)
        # A graph of calls is fairly set against a program, so that is the row that counts.
        for row in [name, f"{name}+program"] if name == "launch" else [name]:
            ours = compare.measure_apart("glisk:gpu", row, args.small)
            ratio = min(peer["plain"], peer["graph"]) / ours["step"]
            times = "".join(f"{seconds * 1e3:10.3f}" for seconds in (ours["step"], peer["plain"], peer["graph"]))
            print(f"{row:16}{times}{ratio:8.2f}", "" if compare.agree(peer, ours) else "DIFFERS", flush=True)
        ratios.append(ratio)
    mean = statistics.geometric_mean(ratios)
    print(f"geometric mean {mean:.2f}, median {statistics.median(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
