#!/usr/bin/env python3
"""Time the things that programs commonly do in a frame, each followed by a wait, on two back ends.

    idioms.py glisk:gpu taichi:cuda [--only TEXT]

A ratio is the second back end's time over the first's: above 1, the first is ahead.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import time

import numpy as np

SECONDS = 0.25
IDIOMS = {}


def idiom(build):
    IDIOMS[build.__name__] = build
    return build


def picture(ti, shade, dtype=None):
    """A frame that sets each pixel from its place, between 0 and 1."""
    dtype = dtype or ti.f32
    pixels, shade = ti.field(dtype, (1024, 1024)), ti.func(shade)

    @ti.kernel
    def paint(t: ti.f32):
        for i, j in pixels:
            pixels[i, j] = ti.cast(shade(ti.cast(i, dtype) / 1024 + t, ti.cast(j, dtype) / 1024), dtype)

    return lambda: paint(0.1)


def stepper(ti, x):
    @ti.kernel
    def step():
        for i in ti.grouped(x):
            x[i] = x[i] * 0.5 + 1

    return step


@idiom
def one_small_kernel(ti):
    return stepper(ti, ti.field(ti.f32, (512, 512)))


@idiom
def returned_sum(ti):
    x = ti.field(ti.f32, 100_000)

    @ti.kernel
    def total() -> ti.f32:
        result = 0.0
        for i in x:
            result += x[i] * x[i]
        return result

    return total


@idiom
def steered_by_python(ti):
    x, top, bottom, ratio = ti.field(ti.f32, 50_000), *(ti.field(ti.f32, ()) for _ in range(3))

    @ti.kernel
    def measure():
        top[None], bottom[None] = 0.0, 1.0
        for i in x:
            x[i] += ratio[None]
            top[None] += x[i]
            bottom[None] += x[i] * x[i]

    def frame():
        for _ in range(10):
            measure()
            ratio[None] = top[None] / bottom[None]

    return frame


def transfer(shape, width, sends, fetches):
    def build(ti):
        x = ti.Vector.field(width, ti.f32, shape) if width else ti.field(ti.f32, shape)
        step, data = stepper(ti, x), x.to_numpy() + 1
        return lambda: (sends and x.from_numpy(data), step(), fetches and x.to_numpy())

    return build


IDIOMS["particles_there_and_back"] = transfer(8192, 3, True, True)
IDIOMS["picture_from_numpy"] = transfer((720, 720), 3, True, False)
IDIOMS["picture_to_numpy"] = transfer((720, 720), 3, False, True)
IDIOMS["small_picture_to_numpy"] = transfer((256, 256), 3, False, True)
IDIOMS["grid_to_numpy"] = transfer((512, 512), 0, False, True)


def numpy_argument(count):
    def build(ti):
        x, data = ti.field(ti.f32, count), np.zeros((count, 2), np.float32)

        @ti.kernel
        def export(out: ti.types.ndarray()):
            for i in x:
                out[i, 0], out[i, 1] = x[i], x[i] * 2

        return lambda: export(data)

    return build


IDIOMS["small_numpy_argument"], IDIOMS["large_numpy_argument"] = numpy_argument(1000), numpy_argument(500_000)


@idiom
def fills_and_copies(ti):
    x, y = (ti.Vector.field(2, ti.f32, (256, 256)) for _ in range(2))
    step = stepper(ti, x)
    return lambda: [(x.fill(0.5), step(), y.copy_from(x)) for _ in range(10)]


@idiom
def elements_in_python(ti):
    x = ti.Vector.field(2, ti.f32, 30)
    step = stepper(ti, x)

    def frame():
        step()
        for i in range(30):
            x[i] = [x[i][1], x[i][0]]

    return frame


@idiom
def serial_loop(ti):
    x = ti.field(ti.f32, 2000)

    @ti.kernel
    def sweep():
        ti.loop_config(serialize=True)
        for i in range(1, 2000):
            x[i] = 0.5 * x[i - 1] + 0.25 * x[i] + 1

    return sweep


@idiom
def forces_by_tape(ti):
    count = 2000
    x, energy = ti.Vector.field(2, ti.f32, count, needs_grad=True), ti.field(ti.f32, (), needs_grad=True)
    x.from_numpy(np.random.default_rng(0).random((count, 2), np.float32))

    @ti.kernel
    def stretch():
        for i in range(count - 1):
            energy[None] += ((x[i] - x[i + 1]).norm() - 0.1) ** 2

    @ti.kernel
    def descend():
        for i in x:
            x[i] -= 1e-3 * x.grad[i]

    def frame():
        for _ in range(10):
            with ti.ad.Tape(energy):
                stretch()
            descend()

    return frame


@idiom
def sparse_grid(ti):
    x, block = ti.field(ti.f32), ti.root.pointer(ti.ij, 64)
    block.bitmasked(ti.ij, 8).place(x)
    step = stepper(ti, x)

    @ti.kernel
    def scatter():
        for k in range(20_000):
            x[256 + int(200 * ti.cos(k * 1.0)), 256 + int(200 * ti.sin(k * 1.01))] += 1

    return lambda: (block.deactivate_all(), scatter(), step())


@idiom
def lists(ti):
    x, row = ti.field(ti.i32), ti.root.dense(ti.i, 1024).dynamic(ti.j, 256, chunk_size=32)
    row.place(x)

    @ti.kernel
    def refill():
        for i in range(1024):
            x[i].deactivate()
        for k in range(50_000):
            x[k * 7 % 1024].append(k)

    return refill


@idiom
def random_numbers(ti):
    def shade(u, v):
        for _ in range(50):
            u += ti.random() * ti.randn()
        return u

    return picture(ti, shade)


def _transcendental(ti):
    def shade(u, v):
        for _ in range(20):
            u = ti.atan2(ti.sin(u * 9), ti.exp(-v)) + ti.pow(v + 1, ti.cos(u)) * ti.tanh(u) + ti.log(v + 2)
        return u

    return shade


IDIOMS["functions_of_floats"] = lambda ti: picture(ti, _transcendental(ti))
IDIOMS["functions_of_doubles"] = lambda ti: picture(ti, _transcendental(ti), ti.f64)


@idiom
def integer_division(ti):
    def shade(u, v):
        a, b = int(u * 9999), int(v * 999) + 3
        for k in range(50):
            a = (a * 31 + k) % 10007 + a // b - a % b
        return a

    return picture(ti, shade)


@idiom
def escape_time(ti):
    def shade(u, v):
        z, count = ti.Vector([u * 3 - 1.5, v * 2 - 1]), 0
        while z.norm() < 20 and count < 200:
            z = ti.Vector([z[0] ** 2 - z[1] ** 2 - 0.8, 2 * z[0] * z[1] + 0.15])
            count += 1
        return count

    return picture(ti, shade)


@idiom
def noise(ti):
    def shade(u, v):
        p, total = ti.Vector([u, v]), 0.0
        for _ in range(30):
            cell, weight = ti.floor(p), ti.math.smoothstep(0, 1, ti.math.fract(p))
            hashes = ti.math.fract(ti.sin(cell.dot(ti.Vector([12.9, 78.2])) + ti.Vector([0, 12.9])) * 43758.5)
            total += ti.math.clamp(ti.math.mix(hashes[0], hashes[1], weight[0]), 0.1, ti.max(weight[1], 0.2))
            p = p * 1.2 % 50.0
        return total

    return picture(ti, shade)


@idiom
def decompositions(ti):
    f = ti.Matrix.field(3, 3, ti.f32, 500_000)
    f.from_numpy(np.random.default_rng(0).random((500_000, 3, 3), np.float32) + np.eye(3, dtype=np.float32))

    @ti.kernel
    def relax():
        for i in f:
            u, sigma, v = ti.svd(f[i])
            f[i] = u @ sigma @ v.transpose() + 1e-6 * f[i].inverse()

    return relax


@idiom
def bounding_box(ti):
    x, box = ti.Vector.field(3, ti.f32, 1_000_000), ti.Vector.field(3, ti.f32, 2)
    x.from_numpy(np.random.default_rng(0).random((1_000_000, 3), np.float32))

    @ti.kernel
    def bound():
        box[0], box[1] = x[0], x[0]
        for i in x:
            ti.atomic_min(box[0], x[i])
            ti.atomic_max(box[1], x[i])

    return bound


@idiom
def bytes_on_a_grid(ti):
    cells, counts = ti.field(ti.u8, (1024, 1024)), ti.field(ti.u8, (1024, 1024))

    @ti.kernel
    def generation():
        for i, j in cells:
            total = 0
            for a, b in ti.static(ti.ndrange((-1, 2), (-1, 2))):
                total += cells[(i + a) % 1024, (j + b) % 1024]
            counts[i, j] = ti.u8(total)
        for i, j in cells:
            cells[i, j] = ti.u8(counts[i, j] == 3 or (i ^ j) % 5 == 0)

    return generation


def measure(backend, only):
    """For each idiom, the median seconds of the later half of its frames."""
    module, arch = backend.split(":")
    ti = importlib.import_module(module)
    ti.init(arch=getattr(ti, arch), offline_cache=False)
    seconds = {}
    for name, build in IDIOMS.items():
        if only in name:
            frame, ends = build(ti), []
            while len(ends) < 6 or ends[-1] - ends[1] < SECONDS:
                frame()
                ti.sync()
                ends.append(time.perf_counter())
            seconds[name] = float(np.median(np.diff(ends[len(ends) // 2 :])))
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backends", nargs="+", metavar="MODULE:ARCH")
    parser.add_argument("--only", default="", metavar="TEXT", help="only names that contain this")
    args = parser.parse_args()
    if len(args.backends) == 1:
        return print("\n" + json.dumps(measure(args.backends[0], args.only)))
    commands = ([sys.executable, __file__, backend, "--only", args.only] for backend in args.backends[:2])
    ours, theirs = (json.loads(subprocess.check_output(each).splitlines()[-1]) for each in commands)
    print(f"{'ms/frame':28}{args.backends[0]:>12}{args.backends[1]:>12}   ratio")
    for name in ours:
        print(f"{name:28}{ours[name] * 1e3:12.3f}{theirs[name] * 1e3:12.3f}{theirs[name] / ours[name]:8.2f}")
    ratios = [theirs[name] / ours[name] for name in ours]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
