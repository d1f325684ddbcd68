"""Hot reload: from a save to the first new frame of the SPH demo, the cost of watching, and memory over many reloads.

python benchmarks/reload.py latency|launch|memory
python benchmarks/reload.py film FILE.gif
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from calls import bump, init_idle, microseconds
from memory import resident_mb
from PIL import Image, ImageDraw, ImageFont, ImageOps
from stages import Stages

import glisk as ti
import glisk.demos
from glisk._cli.program import run_program
from glisk._cli.run import run_watched
from glisk.runtime import frames
from glisk.runtime.reload.reloader import watch

DEMO = Path(glisk.demos.__file__).with_name("sph.py").read_text(encoding="utf-8")
PRESSURE, COLOUR = "ti.max(density - 1, 0)", "mix(vec3(0.05, 0.3, 0.8), vec3(0.15, 0.75, 0.95)"
EDITS = {
    "a kernel": (PRESSURE, "ti.max(density - {}, 0)"),
    "a method": ("self.time += self.dt", "self.time += {} * self.dt"),
    "the main loop": ("frames += 1", "frames += int({})"),
    "a setting": ("self.dt = 0.35", "self.dt = 0.35 / {}"),
}
RELOADS = 500
SMALL = """
import glisk as ti

@ti.data_oriented
class Model:
    def __init__(self):
        self.rate = {0}
        self.x = ti.field(float, {1})

    @ti.kernel
    def move(self, by: float):
        self.x[0] += self.rate + by + {0}

    def step(self):
        self.move({0})

def main():
    model, gui = Model(), ti.GUI("Memory", 8)
    while gui.running:
        model.step()
        last = {0}
        gui.show()

main()
"""
EMPTY_LOOP = """
import time
start = time.perf_counter()
for _ in range(10**6):
    pass
print(f"{time.perf_counter() - start:.2f}")
"""

# Each `yield` waits for a frame.
Script = Iterator[None]


def play(path: Path, text: str, script: Script, on_frame: Callable[[frames.Frame], None] = lambda frame: None) -> None:
    """Run a program, advancing `script` after every frame, until the script ends."""

    def advance(frame: frames.Frame) -> None:
        on_frame(frame)
        if next(script, "ended"):
            frames.close_windows()

    path.write_text(text, encoding="utf-8")
    frames.listeners.append(advance)
    run_watched(path, [])


def saved(path: Path, text: str) -> Script:
    """Save, and wait for the first frame that the new code has drawn."""
    reloader = watch()
    before = reloader.count
    path.with_suffix(".new").write_text(text, encoding="utf-8")
    path.with_suffix(".new").replace(path)
    while reloader.count == before:
        assert frames.overlay is None, frames.overlay
        yield


def latency(path: Path) -> None:
    stages = Stages()

    def script() -> Script:
        yield from [None] * 30
        print(f"{ti.device_info().name}: seconds from a save to the first new frame")
        text = DEMO
        for name, (old, new) in EDITS.items():
            for _ in range(9):
                stages.saving()
                edited = text.replace(old, new.format(1 + time.time() % 1 / 100))  # new to any driver's cache
                yield from saved(path, edited)
                stages.shown()
            text = edited
            stages.report(name)

    play(path, DEMO, script())


def launch(path: Path) -> None:
    init_idle()
    x = ti.ndarray(ti.f32, 256)
    plain = microseconds(lambda: bump(x, 0.5))
    watch()
    print(f"microseconds a call outside the driver: {plain:.2f}, and {microseconds(lambda: bump(x, 0.5)):.2f} watching")
    path.write_text(EMPTY_LOOP)
    for name, run in (("plain", run_program), ("watched", run_watched)):
        print(f"microseconds a trip of an empty main loop, {name}: ", end="")
        run(path, [])


def memory(path: Path) -> None:
    """Each save edits a kernel, a method, a setting, an array's size and the main loop."""

    def script() -> Script:
        for number in range(1, RELOADS + 1):
            yield from saved(path, SMALL.format(number, 100_000 + number % 7))
            if number in (RELOADS // 10, RELOADS // 2, RELOADS):
                print(f"{resident_mb():.1f} MB after {number} reloads")

    play(path, SMALL.format(0, 100_000), script())


def film(path: Path, target: Path) -> None:
    """Record the demo through two edits, with the edited line under each frame."""
    pictures, caption = [], [f"pressure[i] = self.sound**2 * {PRESSURE}"]

    def script() -> Script:
        text = DEMO
        for old, new in [
            (PRESSURE, "ti.max(density - 0.7, 0)"),
            (COLOUR, "mix(vec3(0.8, 0.1, 0.05), vec3(1, 0.7, 0.1)"),
        ]:
            yield from [None] * 66
            text = text.replace(old, new)
            yield from saved(path, text)
            caption[0] = (
                "saved:  " + next(line for line in text.splitlines() if new in line).partition("  #")[0].strip()
            )
        yield from [None] * 24

    def keep(frame: frames.Frame) -> None:
        if frame.number % 3 == 0:
            picture = ImageOps.expand(Image.fromarray(frame.image()).resize((432, 270)), (0, 0, 0, 28))
            ImageDraw.Draw(picture).text((6, 277), caption[0], font=ImageFont.load_default(11))
            pictures.append(picture.quantize(16, Image.Quantize.FASTOCTREE))

    play(path, DEMO, script(), keep)
    pictures[0].save(target, save_all=True, append_images=pictures[1:], duration=100, loop=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=("latency", "launch", "memory", "film"))
    parser.add_argument("file", type=Path, nargs="*")
    options = parser.parse_args()
    os.environ["GLISK_HEADLESS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        globals()[options.what](Path(folder, "program.py"), *options.file)


if __name__ == "__main__":
    main()
