"""The frame time of a C export beside Python's, for the SPH demo and for a program of tiny launches.

python benchmarks/native.py [--portable] [--dim 3] [--particles N]

It needs `cc` and libEGL, and neither CMake nor headers. Neither side draws.
"""

import argparse
import os
import re
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import glisk as ti
from glisk.demos import sph

ROUNDS = 2
STEPS_A_FRAME = 20

TINY_LAUNCHES = """\
import glisk as ti

ti.init(arch=ti.gpu)
values = ti.ndarray(ti.f32, 256)


@ti.kernel
def bump(values: ti.types.ndarray(), by: float):
    for i in values:
        values[i] += by


def frame():
    for k in range(100):
        bump(values, 0.5 * k)


if __name__ == "__main__":
    gui = ti.GUI("tiny launches", 16)
    while gui.running:
        frame()
        gui.show()
"""


class Case(NamedTuple):
    name: str
    # For `glisk export`, and for the example that it writes.
    program: Sequence[object]
    parameters: Sequence[str]
    frames: int
    # Starts the program afresh in this process, and returns its frame.
    start: Callable[[], Callable[[], None]]


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def build(case: Case, folder: Path, is_portable: bool) -> None:
    flags = [] if is_portable else ["--native"]
    output_of(sys.executable, "-m", "glisk", "export", "--host", "c", *flags, "-o", folder, *case.program)
    compiler = os.environ.get("CC", "cc")
    output_of(
        compiler, "-std=c99", "-O2", "-ffp-contract=off", *folder.glob("*.c"), "-lm", "-ldl", "-o", folder / "run"
    )


def time_in_c(case: Case, folder: Path) -> float:
    report = output_of(folder / "run", case.frames, *case.parameters, f"--data={folder}", "--no-save")
    device, milliseconds = re.findall(r"frames on (.*): ([\d.]+) ms a frame", report)[0]
    if device not in ti.device_info().name:
        sys.exit(f"the export ran on {device}, and Python on {ti.device_info().name}")
    return float(milliseconds)


def time_in_python(case: Case) -> float:
    """As the example does it: every frame but the first, and one wait at the end."""
    frame = case.start()
    frame()
    ti.sync()
    start = time.perf_counter()
    for _ in range(case.frames - 1):
        frame()
    ti.sync()
    return (time.perf_counter() - start) / (case.frames - 1) * 1e3


def dam_break(dim: int, particles: int, frames: int) -> Case:
    fluid = sph.Fluid(dim, particles)
    place, colour = ti.Vector.ndarray(dim, float, particles), ti.Vector.ndarray(3, float, particles)

    def frame() -> None:
        for _ in range(STEPS_A_FRAME):
            fluid.step()
        sph.paint(fluid.position, fluid.velocity, place, colour, ti.math.vec3(1.0))

    def start() -> Callable[[], None]:
        fluid.reset()
        return frame

    name = f"SPH, {particles} particles, {STEPS_A_FRAME} steps"
    program = ["sph", "--dim", dim, "--particles", particles]
    return Case(name, program, [f"steps_a_frame={STEPS_A_FRAME}"], frames, start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--portable", action="store_true", help="export without --native")
    parser.add_argument("--dim", type=int, choices=(2, 3), default=2)
    parser.add_argument("--particles", type=int, help="by default, the demo's number for the device")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor() as pool:
        (tiny := Path(temporary, "tiny.py")).write_text(TINY_LAUNCHES)
        tiny_frame = runpy.run_path(str(tiny))["frame"]  # which also opens the device
        software = ti.device_info().software
        particles = options.particles or ({2: 1536, 3: 1680} if software else {2: 21_600, 3: 57_000})[options.dim]
        # About half a second each, so that an idle card's clock has risen for most of it.
        cases = {
            Path(temporary, "sph"): dam_break(options.dim, particles, 10 if software else 300),
            Path(temporary, "tiny"): Case(
                "100 tiny launches", [tiny], [], 50 if software else 1500, lambda: tiny_frame
            ),
        }
        builds = [pool.submit(build, case, folder, options.portable) for folder, case in cases.items()]
        for case in cases.values():  # Python compiles meanwhile
            case.start()()
        for each in builds:
            each.result()
        print(f"{ti.device_info().name}, {'portable' if options.portable else 'native'} exports, ms a frame")
        for folder, case in cases.items():
            rounds = [(time_in_python(case), time_in_c(case, folder)) for _ in range(ROUNDS)]
            python, c = map(min, zip(*rounds, strict=True))
            print(f"{case.name:34} Python {python:8.3f}   C {c:8.3f}   C is {python / c:.2f}x as fast", flush=True)


if __name__ == "__main__":
    main()
