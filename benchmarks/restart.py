"""Restarts of the SPH demo under `glisk run --watch`: seconds from a save to the first new frame, and memory.

python benchmarks/restart.py [RESTARTS]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from stages import Stages

import glisk as ti
import glisk.demos
from glisk._cli.run import run_watched
from glisk.runtime import frames, session

DEMO = Path(glisk.demos.__file__).with_name("sph.py").read_text(encoding="utf-8")
INIT, PRESSURE = "ti.init(arch=ti.gpu)", "ti.max(density - 1, 0)"


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def script(path: Path, restarts: int, stages: Stages) -> Iterator[None]:
    """Each `yield` waits for a frame."""
    megabytes = []
    for seed in range(1, restarts + 1):
        yield from [None] * 5
        # Other options for `init` need a restart. One kernel changes too, in a way that no driver's cache has seen.
        text = DEMO.replace(INIT, f"ti.init(arch=ti.gpu, random_seed={seed})")
        stages.saving()
        path.write_text(text.replace(PRESSURE, f"ti.max(density - {1 + time.time() % 1 / 100}, 0)"), encoding="utf-8")
        while session.current().random_seed != seed:
            assert frames.overlay is None, frames.overlay
            yield
        stages.shown()
        megabytes.append(resident_megabytes())
    print(f"{ti.device_info().name}: seconds from a save to the first new frame, over {restarts} restarts")
    stages.report("a restart")
    print("resident MB after each fifth:", *(f"{megabytes[(restarts - 1) * k // 5]:.0f}" for k in range(1, 6)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("restarts", type=int, nargs="?", default=50)
    restarts = parser.parse_args().restarts
    os.environ["GLISK_HEADLESS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.py")
        path.write_text(DEMO, encoding="utf-8")
        steps = script(path, restarts, Stages())
        frames.listeners.append(lambda frame: frames.close_windows() if next(steps, "ended") else None)
        run_watched(path, [])


if __name__ == "__main__":
    main()
