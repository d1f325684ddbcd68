"""Gradients are shown, exported and reloaded as kernels are."""

import json
import subprocess
import sys

import numpy as np
import pytest

PROGRAM = """
import numpy as np
import glisk as ti

ti.init()
x, state, loss = (ti.field(float, shape, needs_grad=True) for shape in (4, 4, ()))
between = ti.field(float, 4)
x.from_numpy(np.arange(4) / 4)


@ti.kernel
def step():
    for i in x:
        between[i] = ti.sin(state[i] + x[i])
    for i in x:
        state[i] = between[3 - i] * x[i]


@ti.kernel
def score():
    for i in x:
        loss[None] += (state[i] - 0.5) ** 2


@ti.kernel
def descend():
    for i in x:
        x[i] -= 0.1 * x.grad[i]


gui = ti.GUI("learning", 16)
while gui.running:
    state.fill(0)
    with ti.ad.Tape(loss):
        for _ in range(12):
            step()
        score()
    descend()
    gui.show()
"""


def glisk(folder, *arguments, source=PROGRAM):
    (folder / "learn.py").write_text(source)
    return subprocess.run([sys.executable, "-m", "glisk", *arguments], cwd=folder, capture_output=True, text=True)


def test_show_prints_a_gradient(tmp_path):
    assert "state_grad[i] +=" in glisk(tmp_path, "show", "learn.py", "score.grad").stdout


def test_an_exported_tape_learns_as_calculus_says(tmp_path):
    done = glisk(tmp_path, "export", "learn.py", "--host", "c", "-o", "out")
    assert done.returncode == 0, done.stderr
    subprocess.run("cmake -S out -B build && cmake --build build && build/run 5", shell=True, cwd=tmp_path, check=True)

    def loss(x):
        state = np.zeros(4)
        for _ in range(12):
            state = np.sin(state + x)[::-1] * x
        return np.sum((state - 0.5) ** 2)

    x = np.arange(4) / 4
    for _ in range(5):
        x = x - 0.1 * np.array([(loss(x + h) - loss(x - h)) / 2e-6 for h in 1e-6 * np.eye(4)])
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), x, 1e-4)


def test_a_tape_that_a_host_could_not_follow_is_refused_by_line(tmp_path):
    source = PROGRAM.replace("        score()", "        if x[0] < 1:\n            score()")
    done = glisk(tmp_path, "export", "learn.py", "-o", "out", source=source)
    assert done.returncode and "learn.py:" in done.stderr and "tape" in done.stderr


def test_a_gradient_is_exported_from_types_alone(ti, tmp_path):
    array = ti.types.ndarray(ti.f32, ndim=1, needs_grad=True)

    @ti.kernel
    def square(x: array, y: array):
        for i in x:
            y[i] = x[i] ** 2

    manifest = json.loads(ti.export(tmp_path, square.grad).read_text())
    assert manifest["kernels"]["square_grad"]["arrays"].keys() >= {"x", "x_grad", "y_grad"}


@pytest.mark.parametrize("way", ["tape", "grad"])
def test_a_gradient_follows_an_edited_function(ti, way):
    x, loss = (ti.field(float, (), needs_grad=True) for _ in range(2))
    power, x[None] = 2, 3

    @ti.kernel
    def energy():
        loss[None] += x[None] ** power

    for power in (2, 3):
        with ti.ad.Tape(loss):
            if way == "tape":
                energy()
        if way == "grad":
            energy.grad()
        assert x.grad[None] == pytest.approx(power * 3 ** (power - 1))
