#!/usr/bin/env python3
"""Time whole, unchanged programs: the examples of the installed taichi wheel, on several back ends in one run.

    examples.py glisk:gpu taichi:cuda [--only mpm] [--list FILE]

Windows are replaced by one that draws nothing and waits for the device at each show(), so a frame's time is
the program's kernels, its Python, and its own copies to NumPy. Shader caches are off, so the time to the first
frame is a cold start. A ratio is the best other time a frame over the first back end's: above 1, that one is ahead.
"""

import argparse
import importlib.util
import json
import os
import random
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path

import numpy as np

EXAMPLES = """
simulation/mpm88 simulation/mpm128 simulation/pbf2d simulation/nbody simulation/stable_fluid
simulation/snow_phaseField simulation/waterwave simulation/mandelbrot_zoom rendering/sdf_renderer
rendering/cornell_box ggui_examples/mass_spring_3d_ggui ggui_examples/fractal3d_ggui
"""
SECONDS, LEAST_FRAMES = 1.5, 6


class Enough(BaseException):
    pass


class Inert:
    """Accepts any drawing call, and reports no input."""

    running, frame = True, 0

    def __init__(self, *args, **options):
        pass

    def __getattr__(self, name):
        if name.startswith(("slider_", "checkbox", "color_edit")):
            return lambda label, value, *args, **options: value
        return Inert()

    def __call__(self, *args, **options):
        return Inert()

    def __bool__(self):
        return False

    def __iter__(self):
        return iter(())

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def get_cursor_pos(self):
        return 0.5, 0.5

    def slider(self, text, minimum, maximum, step=1):
        return types.SimpleNamespace(value=minimum)


def blind_window(ti, shown):
    """A window class that appends the time of each frame to `shown`."""

    def show(self, *args, **options):
        ti.sync()
        shown.append(time.perf_counter())
        if len(shown) > LEAST_FRAMES and shown[-1] - shown[1] > SECONDS:
            raise Enough

    names = {name: value for name, value in vars(ti.GUI).items() if name.isupper()}
    return type("BlindWindow", (Inert,), {**names, "show": show})


def set_up(backend):
    """The module that `import taichi` is to give, held to one arch; and the folder of Taichi's examples."""
    module, arch = backend.split(":")
    folder, ti = Path(importlib.util.find_spec("taichi").origin).parent / "examples", importlib.import_module(module)
    if module == "glisk":
        from glisk._cli.alias import alias_taichi

        alias_taichi()
    init, cold = ti.init, {"enable_fallback": False, "offline_cache": False} if module == "taichi" else {}
    ti.init = lambda *_, **options: init(**options | cold | {"arch": getattr(ti, arch)})
    ti.init()
    return ti, folder


def measure(backend, name):
    """Seconds to the first frame, and the median seconds a frame over the later half of the run."""
    ti, folder = set_up(backend)
    shown = []
    ti.GUI = ti.ui.Window = blind_window(ti, shown)
    ti.ui.Camera = ti.ui.Scene = Inert
    random.seed(0)
    np.random.seed(0)
    sys.argv = [str(folder / f"{name}.py")]
    start = time.perf_counter()
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except Enough:
        pass
    return shown[0] - start, float(np.median(np.diff(shown[len(shown) // 2 :])))


def measure_apart(backend, name):
    cold = {"MESA_SHADER_CACHE_DISABLE": "true", "__GL_SHADER_DISK_CACHE": "0", "CUDA_CACHE_DISABLE": "1"}
    command = [sys.executable, os.path.abspath(__file__), backend, "--child", name]
    with tempfile.TemporaryDirectory() as scratch:
        env = {**os.environ, **cold, "TI_SKIP_VERSION_CHECK": "ON", "XDG_CACHE_HOME": scratch}
        try:
            done = subprocess.run(command, cwd=scratch, env=env, capture_output=True, text=True, timeout=60)
            first, frame = json.loads(done.stdout.splitlines()[-1])
            return types.SimpleNamespace(first=first, frame=frame)
        except subprocess.TimeoutExpired:
            print(f"  {backend} {name}: timed out", file=sys.stderr)
        except (IndexError, ValueError):
            print(f"  {backend} {name}: failed: {done.stderr.strip()[-200:]}", file=sys.stderr)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backends", nargs="+", metavar="MODULE:ARCH")
    parser.add_argument("--only", default="", metavar="TEXT", help="only names that contain this")
    parser.add_argument("--list", type=Path, metavar="FILE", help="names of examples, in place of the table")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        print("\n" + json.dumps(measure(args.backends[0], args.child)))
        return

    print(f"{'ms/frame (s to first)':38}" + "".join(f"{b:>20}" for b in args.backends) + "   ratio")
    ratios = []
    for name in (args.list.read_text() if args.list else EXAMPLES).split():
        if args.only in name:
            subject, *peers = runs = [measure_apart(backend, name) for backend in args.backends]
            best = min((peer.frame for peer in peers if peer), default=0.0)
            ratios.append(best / subject.frame if subject else 0.0)
            cells = [f"{run.frame * 1e3:.3f} ({run.first:.2f})" if run else "failed" for run in runs]
            print(f"{name:38}" + "".join(f"{cell:>20}" for cell in cells) + f"{ratios[-1]:8.2f}", flush=True)
    mean = float(np.prod(ratios) ** (1 / len(ratios)))
    print(f"geometric mean {mean:.2f}, median {statistics.median(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
