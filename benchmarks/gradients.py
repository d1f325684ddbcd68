#!/usr/bin/env python3
"""Time a tape, forward and back, on several back ends; or measure a long tape's memory.

gradients.py glisk:gpu taichi:cuda [--small]
gradients.py memory
"""

import argparse
import importlib
import json
import subprocess
import sys
import time

import numpy as np
from compare import wake
from gradient_workloads import WORKLOADS
from timing import seconds_a_step


def measure(backend, name, small):
    module, arch = backend.split(":")
    ti = importlib.import_module(module)
    ti.init(getattr(ti, arch), **({"offline_cache": False, "device_memory_GB": 8} if module == "taichi" else {}))
    clear, forward, loss, wanted = WORKLOADS[name](ti, small)

    def plain():
        clear()
        forward()

    def taped():
        clear()
        with ti.ad.Tape(loss):
            forward()

    first = seconds_a_step(ti.sync, taped, 1)
    gradient = wanted.grad.to_numpy().ravel()[:4096].tolist()
    plain()
    if not small:
        wake(ti)
    times = np.median([[seconds_a_step(ti.sync, each, 1) for each in (plain, taped)] for _ in range(7)], axis=0)
    return {"first": first, "forward": times[0], "both": times[1], "gradient": gradient}


def compare(backends, small):
    print(f"{'':8}{'':13}{'first, s':>9}{'forward, ms':>13}{'both, ms':>10}{'/ forward':>11}{'/ first':>9}{'error':>9}")
    for name in WORKLOADS:
        subject = None
        for backend in backends:
            command = [sys.executable, __file__, backend, "--one", name, *["--small"] * small]
            found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
            subject = subject or found
            theirs, ours = np.array(found["gradient"]), np.array(subject["gradient"])
            error = np.abs(theirs - ours).max() / np.abs(ours).max()
            print(
                f"{name:8}{backend:13}{found['first']:9.2f}{1e3 * found['forward']:13.2f}{1e3 * found['both']:10.2f}"
                f"{found['both'] / found['forward']:11.2f}{found['both'] / subject['both']:9.2f}{error:9.1e}",
                flush=True,
            )


def memory():
    """A wave on a ring that holds only its present state, of 1 MiB."""
    import glisk as ti
    from glisk.runtime import session

    ti.init()
    n = 1 << 17
    height, speed, loss = (ti.field(float, shape, needs_grad=True) for shape in (n, n, ()))

    @ti.kernel
    def step():
        for i in height:
            speed[i] += 0.2 * ti.sin(height[(i + 1) % n] + height[(i - 1) % n] - 2 * height[i])
        for i in height:
            height[i] += speed[i]

    @ti.kernel
    def score():
        for i in height:
            loss[None] += height[i] ** 2 / n

    def in_use():
        return sum(storage.size for storage in list(session.current().storages) if storage.placed) / 2**20

    # Its gradient runs last on the way back, when the tape holds the most.
    probe, peaks = ti.ad.grad_replaced(lambda: None), []
    ti.ad.grad_for(probe)(lambda: peaks.append(in_use()))
    print(f"{ti.device_info().name}\n{'steps':>6}{'MiB':>7}{'every step kept':>17}{'time / forward':>16}")
    for steps in (125, 500, 2000, 8000):
        height.from_numpy(np.sin(np.arange(n) / 9))
        step()
        forward = steps * seconds_a_step(ti.sync, step, 100)
        start = time.perf_counter()
        with ti.ad.Tape(loss):
            probe()
            for _ in range(steps):
                step()
            score()
        ti.sync()
        print(f"{steps:6}{peaks[-1]:7.0f}{steps // 2:17}{(time.perf_counter() - start) / forward:16.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backends", nargs="+")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--one", choices=WORKLOADS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(json.dumps(measure(options.backends[0], options.one, options.small)))
    elif options.backends == ["memory"]:
        memory()
    else:
        compare(options.backends, options.small)
