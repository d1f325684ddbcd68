"""Hot reload: from a save to the first new frame of the SPH demo, the cost of watching, and memory over many reloads.

python benchmarks/reload.py latency|launch|memory
python benchmarks/reload.py film FILE.gif
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from calls import bump, init_idle, microseconds
from memory import growth
from PIL import Image, ImageDraw, ImageFont, ImageOps

import glisk as ti
import glisk.demos
from glisk._cli.program import run_program
from glisk.runtime import frames
from glisk.runtime.launch.kernel import kernels_in_use
from glisk.runtime.reload.reloader import watch

DEMO = Path(glisk.demos.__file__).with_name("sph.py").read_text(encoding="utf-8")
PRESSURE, COLOUR = "ti.max(density - 1, 0)", "mix(vec3(0.05, 0.3, 0.8), vec3(0.15, 0.75, 0.95)"
SMALL = "import glisk as ti\n@ti.kernel\ndef answer() -> ti.i32:\n    return {}\n"

# Each `yield` waits for a frame.
Script = Iterator[None]


def compiled() -> int:
    return sum(kernel.variants for kernel in kernels_in_use())


def play(path: Path, script: Script, on_frame: Callable[[frames.Frame], None] = lambda frame: None) -> None:
    """Run a copy of the demo, advancing `script` after every frame, until the script ends."""

    def advance(frame: frames.Frame) -> None:
        on_frame(frame)
        if next(script, "ended"):
            frames.close_windows()

    path.write_text(DEMO, encoding="utf-8")
    watch()
    frames.listeners.append(advance)
    run_program(path, [])


def saved(path: Path, text: str) -> Script:
    """Save, and wait for the first frame that the new code has drawn."""
    before = compiled()
    path.write_text(text, encoding="utf-8")
    while compiled() == before:
        assert frames.overlay is None, frames.overlay
        yield
    yield


def latency(path: Path) -> None:
    def script() -> Script:
        yield from [None] * 30
        seconds = []
        for _ in range(9):
            start = time.perf_counter()
            # A constant that no driver's cache has seen.
            yield from saved(path, DEMO.replace(PRESSURE, f"ti.max(density - {1 + time.time() % 1 / 100}, 0)"))
            seconds.append(time.perf_counter() - start)
        print(f"{ti.device_info().name}: seconds from a save to the first new frame")
        print(f"first {seconds[0]:.3f}, median {statistics.median(seconds):.3f}, worst {max(seconds):.3f}")

    play(path, script())


def launch(path: Path) -> None:
    init_idle()
    x = ti.ndarray(ti.f32, 256)
    plain = microseconds(lambda: bump(x, 0.5))
    watch()
    print(f"microseconds a call outside the driver: {plain:.2f}, and {microseconds(lambda: bump(x, 0.5)):.2f} watching")


def memory(path: Path) -> None:
    path.write_text(SMALL.format(0))
    answer, numbers = run_program(path, []).answer, iter(range(1, 10**6))
    ti.init(hot_reload=True)

    def reload() -> None:
        number = next(numbers)
        path.with_suffix(".new").write_text(SMALL.format(number))
        path.with_suffix(".new").replace(path)
        while answer() != number:
            time.sleep(0.005)

    print(f"{'':44}{'cycles':>8}{'MB early':>10}{'MB at end':>10}")
    growth("reload", reload, 500)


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

    play(path, script(), keep)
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
