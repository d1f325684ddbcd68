"""Main loops whose frames differ: the export ends as Python does, or is refused by line."""

import json
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest

from tests.cli.command import glisk, write
from tests.export.hosts import needs_opengl, run_on_opengl, validated

pytestmark = needs_opengl

KERNELS = """\
import math, random, time
import numpy as np
import glisk as ti

ti.init()
gui = ti.GUI("loop", 16)
total, other = ti.field(ti.f32, 4), ti.field(ti.f32, 4)

@ti.kernel
def add(amount: ti.f32):
    for i in total:
        total[i] += amount

@ti.kernel
def advance(source: ti.template(), target: ti.template()):
    for i in source:
        target[i] = source[i] + 1

@ti.kernel
def first() -> ti.f32:
    return total[0]

"""


def exported(folder, body, *options, status=0):
    program = write(folder, KERNELS + textwrap.dedent(body))
    done = glisk(folder, "export", program, "-o", "out", *options, status=status)
    return done if status else validated(folder / "out")


def adaptive(frames):
    total = 0.0
    for _ in range(frames):
        total += 1 / (1 + total)
    return total


LOOPS = {
    "swap": (
        """
        while gui.running:
            advance(total, other)
            total, other = other, total
            gui.show()
        """,
        lambda frames: frames,
    ),
    "swapped attributes": (
        """
        class Pair:
            def __init__(self):
                self.now, self.next = total, other

            def swap(self):
                self.now, self.next = self.next, self.now

        pair = Pair()
        while gui.running:
            for _ in range(2):
                advance(pair.now, pair.next)
                pair.swap()
            gui.show()
        """,
        lambda frames: 2 * frames,
    ),
    "clock": (
        """
        t = 0.0
        while gui.running:
            t += 1
            add(t)
            gui.show()
        """,
        lambda frames: frames * (frames + 1) / 2,
    ),
    "numbered frames": (
        """
        def main():
            for frame in range(1000):
                add(math.sin(0.3 * frame))
                gui.show()

        main()
        """,
        lambda frames: np.sin(0.3 * np.arange(frames)).sum(),
    ),
    "a late event": (
        """
        count = 0
        while gui.running:
            count += 1
            add(100 if count % 10 == 0 else 1)
            gui.show()
        """,
        lambda frames: frames + 99 * (frames // 10),
    ),
    "a counter that overflows": (
        """
        level = np.uint8(200)
        while gui.running:
            level = level + np.uint8(7)
            add(level)
            gui.show()
        """,
        lambda frames: sum((200 + 7 * (frame + 1)) % 256 for frame in range(frames)),
    ),
    "a new array in each frame": (
        """
        while gui.running:
            spare = ti.ndarray(ti.f32, 4)
            advance(spare, other)
            advance(other, spare)
            add(spare[0])
            gui.show()
        """,
        lambda frames: 2 * frames,
    ),
    "adaptive step": (
        """
        while gui.running:
            add(1 / (1 + first()))
            gui.show()
        """,
        adaptive,
    ),
    "until converged": (
        """
        while gui.running:
            goal = 2 * total[0] + 1
            while first() < goal:
                add(1)
            gui.show()
        """,
        lambda frames: 2**frames - 1,
    ),
    "a global that a kernel reads": (
        """
        push = 0.0

        @ti.kernel
        def shove():
            for i in total:
                total[i] += push

        while gui.running:
            push += 2
            shove()
            gui.show()
        """,
        lambda frames: frames * (frames + 1),
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_host_ends_as_python_does_also_past_the_frames_that_were_checked(name, tmp_path):
    body, expected = LOOPS[name]
    exported(tmp_path, body)
    for frames in (6, 11):
        np.testing.assert_allclose(run_on_opengl(tmp_path / "out", frames)["total"], expected(frames), rtol=1e-5)


def test_frames_that_are_all_alike_stay_version_1_and_long_loops_stay_loops(tmp_path):
    body = "while gui.running:\n    for _ in range({}):\n        add(1)\n    gui.show()"
    assert exported(tmp_path, body.format(3))["version"] == 1
    assert exported(tmp_path, body.format(20_000))["version"] == 2
    assert (tmp_path / "out" / "manifest.json").stat().st_size < 5000
    assert run_on_opengl(tmp_path / "out", 1)["total"][0] == 20_000


@pytest.mark.parametrize(
    ("amount", "cure"),
    [("time.time() % 1", "t += dt"), ("random.random()", "ti.random"), ("np.random.rand()", "ti.random")],
)
def test_what_a_host_cannot_know_is_refused_by_line(amount, cure, tmp_path):
    message = exported(tmp_path, f"while gui.running:\n    add({amount})\n    gui.show()", status=1).stderr
    assert f"program.py:{KERNELS.count(chr(10)) + 2}" in message and cure in message
    assert not (tmp_path / "out").exists()


LATE_SURPRISES = {
    "is changed by a generator": """
        def ticks():
            global count
            while True:
                yield (count := count + 1)

        count, clock = 0, ticks()
        while gui.running:
            next(clock)
            add(1 + (count > 8))
            gui.show()
        """,
    "catches an error": """
        left = 9
        while gui.running:
            left -= 1
            try:
                amount = min(1, abs(100 / left))
            except ZeroDivisionError:
                amount = 50
            add(amount)
            gui.show()
        """,
    "a method of its own": """
        class Capped:
            def __setattr__(self, name, value):
                object.__setattr__(self, name, min(value, 8))

        state = Capped()
        state.count = 0
        while gui.running:
            state.count += 1
            add(state.count)
            gui.show()
        """,
    "an export has only one": """
        for _ in range(8):
            add(1)
            gui.show()
        while gui.running:
            add(5)
            gui.show()
        """,
}


@pytest.mark.parametrize("cause", LATE_SURPRISES)
def test_what_would_differ_only_after_the_checked_frames_is_refused_too(cause, tmp_path):
    message = exported(tmp_path, LATE_SURPRISES[cause], status=1).stderr
    assert "program.py:" in message and cause in message


def test_an_array_that_a_library_reads_is_not_taken_for_a_constant(tmp_path):
    body = "while gui.running:\n    add(1 + (float(np.median(total)) > 50))\n    gui.show()"
    assert "gives an array to a library" in exported(tmp_path, body, status=1).stderr


def test_an_export_that_the_real_program_contradicts_is_not_written(tmp_path):
    body = """
        from glisk.runtime import frames
        amount = 1.0
        frames.listeners.append(lambda frame: globals().update(amount=amount + 1))
        while gui.running:
            add(amount)
            gui.show()
        """
    assert "program.py:" in exported(tmp_path, body, status=1).stderr
    assert not (tmp_path / "out").exists()


def test_sliders_and_named_values_are_set_by_name(tmp_path):
    body = """
        SCALE, rate = 2.0, gui.slider("rate", 1, 5)

        @ti.kernel
        def grow(by: ti.f32):
            for i in total:
                total[i] += SCALE * by

        while gui.running:
            grow(rate.value)
            gui.show()
        """
    parameters = exported(tmp_path, body, "--parameter", "SCALE")["parameters"]
    assert parameters["rate"] == {"kind": "float", "label": "rate", "minimum": 1, "maximum": 5}
    assert run_on_opengl(tmp_path / "out", 3)["total"][0] == 3 * 2 * 1
    assert run_on_opengl(tmp_path / "out", 3, "SCALE=10", "rate=4")["total"][0] == 3 * 10 * 4


def test_an_export_with_long_expressions_can_be_replaced(tmp_path):
    body = f"t = 0.0\nwhile gui.running:\n    t += 1\n    add({' + '.join(['math.sin(t)'] * 12)})\n    gui.show()"
    assert exported(tmp_path, body) == exported(tmp_path, body)


def test_arrays_have_the_programs_names(tmp_path):
    manifest = exported(tmp_path, LOOPS["swap"][0])
    assert {"total", "other"} <= set(manifest["arrays"]) and not {"source", "target"} & set(manifest["arrays"])


def test_a_program_with_conditions_becomes_a_function(ti, tmp_path):
    value = ti.field(ti.f32, ())
    value[None] = 1

    @ti.kernel
    def double() -> ti.f32:
        value[None] *= 2
        return value[None]

    @ti.program
    def climb(limit: float):
        steps = 1
        while double() < limit:
            steps += 1
        return steps

    folder = ti.export(tmp_path / "out", (climb, 10.0)).parent
    manifest = validated(folder)
    function = manifest["programs"]["climb"]
    assert value[None] == 1 and len(function["results"]) == 1
    (folder / "manifest.json").write_text(json.dumps(manifest | {"frame": function["steps"]}))
    assert run_on_opengl(folder, 1, f"{function['arguments'][0]}=1000")["value"] == 1024


def test_an_export_made_by_version_2_still_validates_and_runs(tmp_path):
    """It holds: swap the arrays, and add `rate` times the frame's number until the first element passes that number."""
    folder = shutil.copytree(Path(__file__).with_name("version2"), tmp_path / "version2")
    assert validated(folder)["version"] == 2
    value = 0.0
    for frame in range(1, 8):
        value += 1
        while value < frame**2:
            value += 0.25 * frame
    assert run_on_opengl(folder, 7, "rate=0.25")["now"].tolist() == [value] * 4
