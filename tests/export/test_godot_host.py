"""The Godot host. Most of this needs Godot 4, on the path or named by GODOT."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from tests.cli.command import glisk, write
from tests.export import every_step, layouts
from tests.export.hosts import validated

GODOT = os.environ.get("GODOT") or shutil.which("godot")
needs_godot = pytest.mark.skipif(not GODOT, reason="Godot is not installed")

DRAWING = """
    import glisk as ti

    ti.init()
    gui = ti.GUI('a "title"\\nrun/main_scene="x"', (64, 32))
    level = gui.slider('name"\\n', 0.25, 1)
    image, spare = (ti.Vector.field(3, ti.u8, (64, 32), layout=ti.Layout.SOA) for _ in range(2))
    dots = ti.ndarray(float, (300, 2))

    @ti.kernel
    def paint(source: ti.template(), target: ti.template(), dots: ti.types.ndarray(), level: float):
        for i, j in target:
            target[i, j] = ti.cast(ti.Vector([4 * i, 8 * j, source[i, j][2] + 40 * level]), ti.u8)
        for k in range(300):
            dots[k, 0], dots[k, 1] = 0.75, 0.25

    while gui.running:
        paint(image, spare, dots, level.value)
        image, spare = spare, image
        gui.set_image(image)
        gui.circles(dots, radius=3, color=0xFF00FF)
        gui.show()
"""
APPLICATION = """
extends SceneTree

func _initialize():
	var sim = preload("simulation.gd").new()
	var found = {}
	for array in sim.manifest.arrays:
		found[array] = sim.read(array).map(func(number): return var_to_bytes(float(number)).hex_encode())
	sim.parameter_int = 1.5
	sim.step(6)
	found.relaxed = sim.read("old")
	found.turns = sim.call_program("settle", [1e-3])
	sim.cursor = Vector2(0.25, 0.75)
	sim.press("LMB", true)
	sim.parameter_speak = true
	sim.step()
	found.inputs = sim.read("seen")
	found.errors = []
	for mode in range(1, 6):
		sim.parameter_mode = mode
		sim.reset()
		found.errors.append("" if sim.step() else sim.error)
	FileAccess.open("res://found.json", FileAccess.WRITE).store_string(JSON.stringify(found, "", true, true))
	sim.free()
	quit()
"""


def godot(folder, *arguments):
    command = ["xvfb-run", "-a", GODOT, "--audio-driver", "Dummy", "--path", folder, *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == 0 and "SCRIPT ERROR" not in done.stderr and "leaked" not in done.stderr, done.stderr
    return done.stdout


def test_names_stay_text_and_huge_integers_are_refused(tmp_path):
    glisk(tmp_path, "export", write(tmp_path, DRAWING), "--host", "godot", "-o", "out")
    validated(tmp_path / "out")
    lines = (tmp_path / "out" / "project.godot").read_text().splitlines()
    assert [line for line in lines if line.startswith("run/")] == ['run/main_scene="res://example.tscn"']
    assert "var parameter_name: float = 0.25:" in (tmp_path / "out" / "simulation.gd").read_text()
    program = write(tmp_path, layouts.PROGRAM.replace("2**52", "2**62"))
    assert "Godot would round" in glisk(tmp_path, "export", program, "--host", "godot", "-o", "out", status=1).stderr


@needs_godot
def test_the_example_computes_what_python_does(tmp_path):
    program = write(tmp_path, layouts.PROGRAM, "2 φ.py")
    glisk(tmp_path, "export", program, "--host", "godot", "-o", "an export")
    glisk(tmp_path, "run", program, "--frames", "5")
    godot(tmp_path / "an export", "--", "5")
    layouts.check(tmp_path, tmp_path / "an export" / "results")


@needs_godot
def test_a_texture_and_a_multimesh_follow_their_arrays(tmp_path):
    glisk(tmp_path, "export", write(tmp_path, DRAWING), "--host", "godot", "-o", "out")
    godot(tmp_path / "out", "--", "3")
    picture = np.asarray(Image.open(tmp_path / "out" / "results" / "picture.png").convert("RGB"))[::-1]
    assert picture[20, 10].tolist() == [4 * 10, 8 * 20, 3 * 10] and picture[8, 48].tolist() == [255, 0, 255]


@needs_godot
def test_every_step_means_what_it_does_in_python(ti, tmp_path):
    every_step.export(ti, tmp_path, "godot", "vulkan", huge=False)
    (tmp_path / "application.gd").write_text(APPLICATION)
    assert every_step.AWKWARD in godot(tmp_path, "--script", "application.gd")
    found = json.loads((tmp_path / "found.json").read_text("utf-8"))
    arrays = json.loads((tmp_path / "manifest.json").read_text())["arrays"]

    def read(name):
        numbers = [np.frombuffer(data := bytes.fromhex(each)[4:], f"f{len(data)}")[0] for each in found[name]]
        dtype = arrays[name]["dtype"]
        numbers = np.array(numbers).astype(np.int64 if dtype[0] == "u" else float)
        return numbers.astype(bool if dtype == "u1" else f"{dtype[0]}{int(dtype[1:]) // 8}")

    every_step.check_set_up(read, huge=None)
    relaxed = every_step.relaxed(6, 1.5)
    assert found["relaxed"] == relaxed.tolist() and found["turns"] == [every_step.settled(relaxed, 1e-3)]
    assert found["inputs"] == [0.25, 0.75, 1, 1, 1, 0]
    errors = dict(zip(every_step.MODES[1:], found["errors"], strict=True))
    assert errors.pop("fail") == every_step.AWKWARD and "out of bounds for `values`" in errors.pop("bad index")
    assert all(re.search(every_step.FAILURES[mode], error) for mode, error in errors.items())
