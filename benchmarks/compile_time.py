"""Shows that compile time grows linearly, by compiling the mpm kernel at up to ten times its size.

python benchmarks/compile_time.py [--driver]
"""

import argparse
import ast
import inspect
import runpy
import tempfile
import time
from pathlib import Path

import numpy as np
import workloads

import glisk as ti

SCALES = (1, 2, 5, 10)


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


def measure(source, driver):
    """Seconds to compile the kernel, and its shaders' lines."""
    ti.init()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "enlarged.py")
        path.write_text(source)
        step, _ = runpy.run_path(str(path), {"np": np, "lattice": workloads.lattice})["mpm"](ti, small=True)
        clock = time.perf_counter if driver else time.process_time
        start = clock()
        if driver:
            step()
            ti.sync()
            return clock() - start, sum(shader.count("\n") for shader in step.shaders())
        shaders = step.shaders()
        return clock() - start, sum(shader.count("\n") for shader in shaders)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", action="store_true", help="time the first call, the driver's compiler included")
    driver = parser.parse_args().driver
    measure(enlarged(1, "more loops"), driver=False)  # Imports and templates are paid for once.
    print(f"{'':14}{'size':>6}{'lines':>8}{'seconds':>9}{'growth':>8}")
    for way in ("more loops", "longer loops"):
        # A second first call would find the driver's cache warm.
        runs = [min(measure(enlarged(scale, way), driver) for _ in range(1 if driver else 3)) for scale in SCALES]
        for scale, (seconds, lines) in zip(SCALES, runs, strict=True):
            print(f"{way:14}{scale:5}x{lines:8}{seconds:9.3f}{seconds / runs[0][0]:7.1f}x")


if __name__ == "__main__":
    main()
