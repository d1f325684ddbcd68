"""Shows how the time to a kernel's first result grows with the kernel, in seconds of CPU time.

python benchmarks/compile_time.py [--python]
"""

import argparse
import ast
import inspect
import os
import runpy
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import workloads

import glisk as ti


def enlarged(scale, way):
    """The workload's source, with its kernel's loops, or their bodies, written out `scale` times."""
    tree = ast.parse(inspect.getsource(workloads.mpm))
    [kernel] = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == "step"]
    if way == "more loops":
        kernel.body *= scale
    else:
        for loop in kernel.body:
            loop.body *= scale
    return ast.unparse(tree)


def mpm(way, scale):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "enlarged.py")
        path.write_text(enlarged(scale, way))
        return runpy.run_path(str(path), {"np": np, "lattice": workloads.lattice})["mpm"](ti, small=True)[0]


def inner_loops(count):
    x, trips = ti.field(float, 64), ti.field(int, ())

    @ti.kernel
    def run():
        for i in x:
            total = x[i]
            for a in ti.static(range(count)):
                for j in range(trips[None]):
                    total = total * 0.5 + x[(i + j + a) % 64]
            x[i] = total

    return run


def gather(count):
    x, y = ti.field(float, 64), ti.field(float, 64 + count)
    weights = np.random.default_rng(0).random(count).tolist()

    @ti.kernel
    def run():
        for i in x:
            for a in ti.static(range(count)):
                x[i] += y[i + a] * weights[a]

    return run


def product(side):
    a, b, c = (ti.Matrix.field(side, side, float, 64) for _ in range(3))

    @ti.kernel
    def run():
        for i in c:
            c[i] = a[i] @ b[i]

    return run


# Each kernel's maker, and its sizes.
KERNELS = {
    "mpm, more loops": (partial(mpm, "more loops"), (1, 2, 5, 10)),
    "mpm, longer loops": (partial(mpm, "longer loops"), (1, 2, 5, 10)),
    "inner loops": (inner_loops, (10, 20, 40, 160)),
    "unrolled loads": (gather, (100, 400, 1600)),
    "matrix product": (product, (8, 19, 32, 64)),
}


def measure(make, size, driver):
    """Seconds to compile the kernel, and its shaders' lines."""
    ti.init()
    kernel = make(size)
    start = time.process_time()
    if driver:
        kernel()
        ti.sync()
    else:
        kernel.shaders()
    return time.process_time() - start, sum(shader.count("\n") for shader in kernel.shaders())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", action="store_true", help="leave out the driver's compiler")
    driver = not parser.parse_args().python
    os.environ |= {"MESA_SHADER_CACHE_DISABLE": "true", "__GL_SHADER_DISK_CACHE": "0"}
    warnings.simplefilter("ignore")  # Repeating mpm's statements throws its particles off the grid.
    measure(inner_loops, 1, driver)  # Imports and templates are paid for once.
    print(f"{'':18}{'size':>6}{'lines':>8}{'seconds':>9}{'growth':>8}")
    for name, (make, sizes) in KERNELS.items():
        runs = [measure(make, size, driver) for size in sizes]
        for size, (seconds, lines) in zip(sizes, runs, strict=True):
            print(f"{name:18}{size:6}{lines:8}{seconds:9.3f}{seconds / runs[0][0]:7.1f}x", flush=True)


if __name__ == "__main__":
    main()
