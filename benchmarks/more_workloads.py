"""Eight further programs in the format of workloads.py: the same kinds of loop in other guises.

They show whether the optimiser is general. Run them with `WORKLOADS=more_workloads compare.py ...`.
The kernels are written as a user would write them, and are not to be tuned.
"""

import numpy as np


def random(seed, *shape):
    return np.random.default_rng(seed).random(shape, np.float32)


def nearest(ti, small):
    """The matching step of point-cloud registration: all pairs, with a minimum and its index."""
    n, m = (1500, 2000) if small else (50_000, 100_000)
    scan, model = ti.Vector.field(3, ti.f32, n), ti.Vector.field(3, ti.f32, m)
    match, gap = ti.field(ti.i32, n), ti.field(ti.f32, n)
    scan.from_numpy(random(10, n, 3))
    model.from_numpy(random(11, m, 3))

    @ti.kernel
    def step():
        for i in scan:
            best, best_j = 1e30, -1
            for j in range(model.shape[0]):
                d2 = (scan[i] - model[j]).norm_sqr()
                if d2 < best:
                    best = d2
                    best_j = j
            match[i] = best_j
            gap[i] = ti.sqrt(best)

    return step, lambda: match.to_numpy() / m + gap.to_numpy() * m ** (1 / 3)


def matmul(ti, small):
    """A dense matrix product on ndarrays, by the textbook's three loops."""
    rows, inner, columns = (150, 200, 120) if small else (2000, 1500, 1800)
    a, b, c = (ti.ndarray(ti.f32, shape) for shape in [(rows, inner), (inner, columns), (rows, columns)])
    a.from_numpy(random(12, rows, inner) - 0.5)
    b.from_numpy(random(13, inner, columns) - 0.5)
    matrix = ti.types.ndarray(dtype=ti.f32, ndim=2)

    @ti.kernel
    def multiply(a: matrix, b: matrix, c: matrix):
        for i, j in c:
            c[i, j] = 0.0
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]

    return lambda: multiply(a, b, c), c.to_numpy


def wave3d(ti, small):
    """Seismic waves: a fourth-order, thirteen-point stencil on 3-D ndarrays."""
    shape = (40, 36, 48) if small else (400, 360, 384)
    before, now, speed = (ti.ndarray(ti.f32, shape) for _ in range(3))
    before.from_numpy(random(14, *shape) - 0.5)
    speed.from_numpy(0.2 + 0.2 * random(15, *shape))
    volume = ti.types.ndarray(dtype=ti.f32, ndim=3)

    @ti.kernel
    def propagate(u: volume, other: volume, speed: volume):
        for i, j, k in ti.ndrange((2, u.shape[0] - 2), (2, u.shape[1] - 2), (2, u.shape[2] - 2)):
            near = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k] + u[i, j, k - 1] + u[i, j, k + 1]
            far = u[i - 2, j, k] + u[i + 2, j, k] + u[i, j - 2, k] + u[i, j + 2, k] + u[i, j, k - 2] + u[i, j, k + 2]
            laplacian = 4 / 3 * near - far / 12 - 7.5 * u[i, j, k]
            other[i, j, k] = 2 * u[i, j, k] - other[i, j, k] + speed[i, j, k] ** 2 * laplacian

    def step():
        propagate(now, before, speed)
        propagate(before, now, speed)

    return step, now.to_numpy


def grains(ti, small):
    """Contact forces between 2-D grains in a struct field, with cell lists built by a prefix sum."""
    n, cells = (12_000, 64) if small else (3_000_000, 1024)
    diameter = 1 / cells
    grain = ti.Struct.field({"pos": ti.math.vec2, "vel": ti.math.vec2, "force": ti.math.vec2}, shape=n)
    count, first, cursor = (ti.field(ti.i32, (cells, cells)) for _ in range(3))
    row_start, order = ti.field(ti.i32, cells), ti.field(ti.i32, n)
    grain.pos.from_numpy(0.999 * random(16, n, 2))
    grain.vel.from_numpy(random(17, n, 2) - 0.5)

    @ti.kernel
    def build_lists():
        count.fill(0)
        for i in grain:
            count[ti.floor(grain[i].pos * cells, int)] += 1
        for x in range(cells):
            total = 0
            for y in range(cells):
                first[x, y] = total
                total += count[x, y]
            row_start[x] = total
        running = 0
        ti.loop_config(serialize=True)
        for x in range(cells):
            in_row = row_start[x]
            row_start[x] = running
            running += in_row
        for x, y in first:
            first[x, y] += row_start[x]
            cursor[x, y] = first[x, y]
        for i in grain:
            order[ti.atomic_add(cursor[ti.floor(grain[i].pos * cells, int)], 1)] = i

    @ti.kernel
    def collide():
        for i in grain:
            grain[i].force = ti.math.vec2(0.0)
        for i in grain:
            home = ti.floor(grain[i].pos * cells, int)
            for x in range(ti.max(home.x - 1, 0), ti.min(home.x + 2, cells)):
                for y in range(ti.max(home.y - 1, 0), ti.min(home.y + 2, cells)):
                    for slot in range(first[x, y], cursor[x, y]):
                        j = order[slot]
                        apart = grain[j].pos - grain[i].pos
                        distance = apart.norm()
                        if i < j and 0 < distance < diameter:
                            normal = apart / distance
                            closing = (grain[i].vel - grain[j].vel).dot(normal)
                            push = (1 - distance / diameter) * (1 + 0.3 * closing) * normal
                            grain[i].force -= push
                            grain[j].force += push

    def step():
        build_lists()
        collide()

    return step, grain.force.to_numpy


def plasma(ti, small):
    """Particle-in-cell deposition: unsorted particles scatter charge and current to a periodic 2-D grid."""
    n, cells = (100_000, 64) if small else (16_000_000, 512)
    pos, vel = (ti.Vector.field(2, ti.f32, n) for _ in range(2))
    charge, current = ti.field(ti.f32, (cells, cells)), ti.Vector.field(2, ti.f32, (cells, cells))
    pos.from_numpy(random(18, n, 2) * cells)
    vel.from_numpy(random(19, n, 2) - 0.5)

    @ti.kernel
    def deposit(dt: ti.f32):
        for p in pos:
            pos[p] = (pos[p] + dt * vel[p]) % cells
            corner = int(pos[p])
            f = pos[p] - corner
            q = 1.0 if p % 2 == 0 else -1.0
            for i, j in ti.static(ti.ndrange(2, 2)):
                share = q * abs(1 - i - f.x) * abs(1 - j - f.y)
                node = (corner + ti.Vector([i, j])) % cells
                charge[node] += share
                current[node] += share * vel[p]

    def step():
        charge.fill(0)
        current.fill(0)
        deposit(0.3)

    return step, lambda: np.dstack([charge.to_numpy(), current.to_numpy()])


def palette(ti, small):
    """A weighted histogram of vectors: the mean colour of a picture's pixels in each of 6 x 6 x 6 bins."""
    shape, levels = ((640, 480) if small else (4096, 3072)), 6
    image = ti.Vector.ndarray(4, ti.f32, shape)
    total, weight = ti.Vector.field(3, ti.f32, (levels,) * 3), ti.field(ti.f32, (levels,) * 3)
    image.from_numpy(random(20, *shape, 4) ** 1.3)

    @ti.kernel
    def step_with(image: ti.types.ndarray(dtype=ti.math.vec4, ndim=2)):
        for b in ti.grouped(weight):
            total[b] = ti.math.vec3(0.0)
            weight[b] = 0.0
        for x, y in image:
            colour, alpha = image[x, y].rgb, image[x, y].a
            b = ti.min(ti.cast(colour * levels, ti.i32), levels - 1)
            total[b] += alpha * colour
            weight[b] += alpha
        for b in ti.grouped(weight):
            total[b] /= ti.max(weight[b], 1e-9)

    def result():
        shares = weight.to_numpy() / weight.to_numpy().mean()
        return np.concatenate([total.to_numpy().ravel(), shares.ravel()])

    return lambda: step_with(image), result


def conjugate_gradient(ti, small):
    """Ten iterations on an implicit heat step, with each dot product returned to Python."""
    n = 128 if small else 1024
    x, b, r, p, ap = (ti.field(ti.f32, (n, n)) for _ in range(5))
    b.from_numpy(random(21, n, n) - 0.5)

    @ti.kernel
    def apply_operator(v: ti.template(), out: ti.template()):
        for i, j in v:
            around = v[ti.max(i - 1, 0), j] + v[ti.min(i + 1, n - 1), j]
            around += v[i, ti.max(j - 1, 0)] + v[i, ti.min(j + 1, n - 1)]
            out[i, j] = 4.5 * v[i, j] - around

    @ti.kernel
    def dot(u: ti.template(), v: ti.template()) -> ti.f32:
        total = 0.0
        for c in ti.grouped(u):
            total += u[c] * v[c]
        return total

    @ti.kernel
    def combine(out: ti.template(), u: ti.template(), scale: ti.f32, v: ti.template()):
        for c in ti.grouped(out):
            out[c] = u[c] + scale * v[c]

    def step():
        x.fill(0)
        r.copy_from(b)
        p.copy_from(b)
        residual = dot(r, r)
        for _ in range(10):
            apply_operator(p, ap)
            alpha = residual / dot(p, ap)
            combine(x, x, alpha, p)
            combine(r, r, -alpha, ap)
            previous, residual = residual, dot(r, r)
            combine(p, r, residual / previous, p)

    return step, x.to_numpy


def raymarch(ti, small):
    """Sphere tracing of blended blobs with soft shadows: divergent loops and no memory traffic."""
    width, height = (128, 96) if small else (3840, 2176)
    image = ti.Vector.field(3, ti.f32, (width, height))
    vec3 = ti.math.vec3

    @ti.func
    def distance(p):
        d = p.y + 1.0
        for k in ti.static(range(6)):
            blob = (p - vec3(1.3 * ti.cos(1.05 * k), 0.5 * ti.sin(2.0 * k), 1.3 * ti.sin(1.05 * k))).norm() - 0.5
            blend = ti.max(0.4 - abs(d - blob), 0.0)
            d = ti.min(d, blob) - blend * blend / 1.6
        return d

    @ti.func
    def normal_at(p):
        n = vec3(0.0)
        for axis in ti.static(range(3)):
            nudge = 1e-2 * ti.Vector.unit(3, axis, ti.f32)
            n[axis] = distance(p + nudge) - distance(p - nudge)
        return n.normalized()

    @ti.kernel
    def step():
        for i, j in image:
            eye, sun = vec3(0.0, 0.8, 4.0), vec3(0.48, 0.8, 0.36)
            ray = vec3((i - width / 2) / height, j / height - 0.75, -1.0).normalized()
            t, steps = 0.0, 0
            while steps < 128 and t < 20:
                d = distance(eye + t * ray)
                if d < 1e-3:
                    break
                t += d
                steps += 1
            colour = vec3(0.5, 0.7, 0.9)
            if t < 20:
                hit = eye + t * ray
                light = 1.0
                for k in range(1, 25):
                    light = ti.min(light, 8 * distance(hit + 0.1 * k * sun) / (0.1 * k))
                lit = ti.max(normal_at(hit).dot(sun), 0.0) * ti.max(light, 0.0)
                colour = ti.math.mix(vec3(0.9, 0.6, 0.4) * (0.15 + lit), colour, t / 20)
            image[i, j] = colour

    # A ray that grazes a blob may hit or miss it by rounding alone, so blocks of pixels are compared.
    return step, lambda: image.to_numpy().reshape(8, width // 8, 8, height // 8, 3).mean(axis=(1, 3)) - 0.5


ALL = {f.__name__: f for f in (nearest, matmul, wave3d, grains, plasma, palette, conjugate_gradient, raymarch)}
