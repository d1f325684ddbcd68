"""Programs, in the format of workloads.py, for the passes that those leave idle."""

from more_workloads import random


def heat(ti, small):
    """A five-point stencil on a grid far larger than the cache."""
    n = 256 if small else 8192
    a, b = (ti.field(ti.f32, (n, n)) for _ in range(2))
    a.from_numpy(random(0, n, n))

    @ti.kernel
    def diffuse(a: ti.template(), b: ti.template()):
        for i, j in ti.ndrange((1, n - 1), (1, n - 1)):
            b[i, j] = a[i, j] + 0.1 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1] - 4 * a[i, j])

    def step():
        diffuse(a, b)
        diffuse(b, a)

    return step, a.to_numpy


def mpm2d(ti, small):
    """A 2-D material-point fluid whose particles are in no order."""
    n, cells = (4096, 32) if small else (2_000_000, 1024)
    dx, dt = 1 / cells, 1e-5
    volume = (dx / 2) ** 2
    x, v = (ti.Vector.field(2, ti.f32, n) for _ in range(2))
    affine, swell = ti.Matrix.field(2, 2, ti.f32, n), ti.field(ti.f32, n)
    momentum, weight = ti.Vector.field(2, ti.f32, (cells, cells)), ti.field(ti.f32, (cells, cells))
    x.from_numpy(random(0, n, 2) * 0.6 + 0.2)
    v.from_numpy(random(1, n, 2))
    swell.fill(1)

    @ti.func
    def spline(p):
        base = int(p / dx - 0.5)
        f = p / dx - base
        return base, f, [0.5 * (1.5 - f) ** 2, 0.75 - (f - 1) ** 2, 0.5 * (f - 0.5) ** 2]

    @ti.kernel
    def step():
        for c in ti.grouped(weight):
            momentum[c], weight[c] = [0, 0], 0
        for p in x:
            base, f, w = spline(x[p])
            spread = volume * (affine[p] - ti.Matrix.identity(float, 2) * dt * 1600 * (swell[p] - 1) / dx**2)
            for o in ti.static(ti.grouped(ti.ndrange(3, 3))):
                share = w[o[0]].x * w[o[1]].y
                momentum[base + o] += share * (volume * v[p] + spread @ ((o - f) * dx))
                weight[base + o] += share * volume
        for c in ti.grouped(weight):
            if weight[c] > 0:
                momentum[c] /= weight[c]
        for p in x:
            base, f, w = spline(x[p])
            speed, gradient = ti.Vector.zero(float, 2), ti.Matrix.zero(float, 2, 2)
            for o in ti.static(ti.grouped(ti.ndrange(3, 3))):
                share = w[o[0]].x * w[o[1]].y
                speed += share * momentum[base + o]
                gradient += 4 / dx * share * momentum[base + o].outer_product(o - f)
            v[p], affine[p] = speed, gradient
            x[p] += dt * speed
            swell[p] *= 1 + dt * gradient.trace()

    return step, v.to_numpy


ALL = {f.__name__: f for f in (heat, mpm2d)}
