"""Differentiable simulations that keep every step, as Taichi's rules require.

Each gives `clear`, `forward`, the loss and the field whose gradient is wanted.
"""

import math

import numpy as np


def mpm(ti, small):
    """An elastic block thrown at a target."""
    side, cells, steps = (24, 32, 32) if small else (80, 128, 512)
    count, dt = side * side, 2e-4
    x, v = (ti.Vector.field(2, float, (steps + 1, count), needs_grad=True) for _ in range(2))
    affine, strain = (ti.Matrix.field(2, 2, float, (steps + 1, count), needs_grad=True) for _ in range(2))
    momentum, flow = (ti.Vector.field(2, float, (steps, cells, cells), needs_grad=True) for _ in range(2))
    mass = ti.field(float, (steps, cells, cells), needs_grad=True)
    throw, loss = ti.Vector.field(2, float, (), needs_grad=True), ti.field(float, (), needs_grad=True)
    throw[None] = 1, -3

    @ti.kernel
    def begin():
        for p in range(count):
            x[0, p] = ti.Vector([0.2, 0.1]) + ti.Vector([p // side, p % side]) * 0.3 / side
            v[0, p], strain[0, p] = throw[None], ti.Matrix.identity(float, 2)

    @ti.func
    def stencil(place):
        base = ti.cast(place * cells - 0.5, int)
        part = place * cells - base
        return base, part, ti.Matrix.rows([0.5 * (1.5 - part) ** 2, 0.75 - (part - 1) ** 2, 0.5 * (part - 0.5) ** 2])

    @ti.kernel
    def to_grid(t: int):
        for p in range(count):
            base, part, weights = stencil(x[t, p])
            f = (ti.Matrix.identity(float, 2) + dt * affine[t, p]) @ strain[t, p]
            strain[t + 1, p], volume = f, f.determinant()
            rotation, _ = ti.polar_decompose(f)
            stress = 200 * (f - rotation) @ f.transpose() + ti.Matrix.diag(2, 100 * (volume - 1) * volume)
            slope = affine[t, p] - 4 * dt * cells * cells * stress
            for i, j in ti.static(ti.ndrange(3, 3)):
                weight, offset = weights[i, 0] * weights[j, 1], ti.Vector([i, j])
                momentum[t, base + offset] += weight * (v[t, p] + slope @ (offset - part) / cells)
                mass[t, base + offset] += weight

    @ti.kernel
    def on_grid(t: int):
        for i, j in ti.ndrange(cells, cells):
            speed = momentum[t, i, j] / (mass[t, i, j] + 1e-10) - ti.Vector([0, 9.8 * dt])
            if j < 3 and speed.y < 0:
                speed.y = 0
            flow[t, i, j] = speed

    @ti.kernel
    def to_particles(t: int):
        for p in range(count):
            base, part, weights = stencil(x[t, p])
            speed, slope = ti.Vector.zero(float, 2), ti.Matrix.zero(float, 2, 2)
            for i, j in ti.static(ti.ndrange(3, 3)):
                share = weights[i, 0] * weights[j, 1] * flow[t, base + ti.Vector([i, j])]
                speed += share
                slope += 4 * cells * share.outer_product(ti.Vector([i, j]) - part)
            x[t + 1, p], v[t + 1, p], affine[t + 1, p] = x[t, p] + dt * speed, speed, slope

    @ti.kernel
    def score():
        for p in range(count):
            loss[None] += (x[steps, p] - ti.Vector([0.7, 0.4])).norm_sqr() / count

    def clear():
        momentum.fill(0)
        mass.fill(0)

    def forward():
        begin()
        for t in range(steps):
            to_grid(t)
            on_grid(t)
            to_particles(t)
        score()

    return clear, forward, loss, throw


def springs(ti, small):
    """A sheet of springs whose rest lengths oscillate."""
    side, steps = (8, 32) if small else (64, 512)
    numbers = np.arange(side * side).reshape(side, side)
    pairs = [(numbers[:-1], numbers[1:]), (numbers[:, :-1], numbers[:, 1:]), (numbers[:-1, :-1], numbers[1:, 1:])]
    joined = np.concatenate([np.stack(pair, -1).reshape(-1, 2) for pair in pairs]).astype(np.int32)
    ends, links = ti.Vector.field(2, int, len(joined)), len(joined)
    ends.from_numpy(joined)
    x, v, force = (ti.Vector.field(2, float, (steps + 1, side * side), needs_grad=True) for _ in range(3))
    swing, loss = ti.field(float, links, needs_grad=True), ti.field(float, (), needs_grad=True)
    swing.from_numpy(0.05 * np.sin(np.arange(links, dtype=np.float32)))

    @ti.func
    def home(p):
        return ti.Vector([p // side, p % side]) * 1.0

    @ti.kernel
    def begin():
        for p in range(side * side):
            x[0, p] = home(p)

    @ti.kernel
    def pull(t: int):
        for s in range(links):
            a, b = ends[s]
            apart = x[t, b] - x[t, a]
            rest = (home(b) - home(a)).norm() * (1 + swing[s] * ti.sin(0.1 * t))
            tension = 0.1 * (apart.norm() - rest) * apart.normalized()
            force[t, a] += tension
            force[t, b] -= tension

    @ti.kernel
    def move(t: int):
        for p in range(side * side):
            speed = 0.99 * v[t, p] + force[t, p]
            x[t + 1, p], v[t + 1, p] = x[t, p] + speed, speed

    @ti.kernel
    def score():
        for p in range(side * side):
            loss[None] += (x[steps, p] - 1.01 * home(p)).norm_sqr() / side**2

    def forward():
        begin()
        for t in range(steps):
            pull(t)
            move(t)
        score()

    return lambda: force.fill(0), forward, loss, swing


def smoke(ti, small):
    """A wind on a torus, made nearly incompressible, that should blow a blob into a ring."""
    n, steps, sweeps = (16, 6, 6) if small else (256, 100, 6)
    wind, carried = (ti.Vector.field(2, float, (steps + 1, n, n), needs_grad=True) for _ in range(2))
    dye, outflow = (ti.field(float, (steps + 1, n, n), needs_grad=True) for _ in range(2))
    pressure = ti.field(float, (steps * sweeps + 1, n, n), needs_grad=True)
    first, loss = ti.Vector.field(2, float, (n, n), needs_grad=True), ti.field(float, (), needs_grad=True)
    angles = np.mgrid[:n, :n].transpose(1, 2, 0) * math.tau / n
    first.from_numpy((0.2 + 0.1 * np.sin(angles[..., ::-1])).astype(np.float32))

    @ti.func
    def radius(i, j):
        return (ti.Vector([i, j]) / n - 0.5).norm(1e-9)

    @ti.kernel
    def begin():
        for i, j in first:
            wind[0, i, j], dye[0, i, j] = first[i, j], ti.exp(-40 * radius(i, j) ** 2)

    @ti.kernel
    def carry(source: ti.template(), target: ti.template(), t: int):
        for i, j in first:
            origin = ti.Vector([i, j]) - wind[t, i, j]
            cell = ti.floor(origin, int)
            part, low, high = origin - cell, cell % n, (cell + 1) % n
            below = source[t, low.x, low.y] * (1 - part.x) + source[t, high.x, low.y] * part.x
            above = source[t, low.x, high.y] * (1 - part.x) + source[t, high.x, high.y] * part.x
            target[t + 1, i, j] = below * (1 - part.y) + above * part.y

    @ti.kernel
    def diverge(t: int):
        for i, j in first:
            across = carried[t + 1, (i + 1) % n, j].x - carried[t + 1, (i - 1) % n, j].x
            outflow[t, i, j] = (across + carried[t + 1, i, (j + 1) % n].y - carried[t + 1, i, (j - 1) % n].y) / 2

    @ti.kernel
    def relax(t: int, k: int):
        for i, j in first:
            across = pressure[k, (i + 1) % n, j] + pressure[k, (i - 1) % n, j]
            along = pressure[k, i, (j + 1) % n] + pressure[k, i, (j - 1) % n]
            pressure[k + 1, i, j] = (across + along - outflow[t, i, j]) / 4

    @ti.kernel
    def project(t: int, k: int):
        for i, j in first:
            across = pressure[k, (i + 1) % n, j] - pressure[k, (i - 1) % n, j]
            along = pressure[k, i, (j + 1) % n] - pressure[k, i, (j - 1) % n]
            wind[t + 1, i, j] = carried[t + 1, i, j] - ti.Vector([across, along]) / 2

    @ti.kernel
    def score():
        for i, j in first:
            loss[None] += (dye[steps, i, j] - ti.exp(-200 * (radius(i, j) - 0.2) ** 2)) ** 2 / n**2

    def forward():
        begin()
        for t in range(steps):
            carry(wind, carried, t)
            diverge(t)
            for k in range(t * sweeps, (t + 1) * sweeps):
                relax(t, k)
            project(t, (t + 1) * sweeps)
            carry(dye, dye, t)
        score()

    return lambda: None, forward, loss, first


WORKLOADS = {"mpm": mpm, "springs": springs, "smoke": smoke}
