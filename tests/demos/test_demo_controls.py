"""Each demo's own main loop, with scripted keys and mouse."""

import sys
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

import glisk as ti
from glisk.runtime import frames

SMALL = {
    "sph": "--particles=200",
    "harbour": "--particles=500",
    "mpm": "--rows=20",
    "smoke": "--rows=16",
    "tunnel": "--rows=16",
    "galaxy": "--stars=256",
    "cloth": "--side=9",
    "pathtracer": "--samples=1",
    "walker": "--steps=60",
}


def play(name, script, monkeypatch):
    """Run a demo for one frame per item of the script, a set of keys to press, and return the pictures."""
    pictures = []

    class ScriptedWindow(ti.ui.Window):
        def __init__(self, title, size, **options):
            super().__init__(title, (96, 60), show_window=False)

        def get_events(self, tag=None):
            return [SimpleNamespace(key=key) for key in script[len(pictures)]]

        def is_pressed(self, key):
            return key in script[len(pictures)]

        def get_cursor_pos(self):
            return 0.4 + 0.08 * sum(ti.ui.LMB in keys for keys in script[: len(pictures) + 1]), 0.8

        def show(self):
            super().show()
            self.running = len(pictures) < len(script)

    monkeypatch.setattr(frames, "listeners", [lambda frame: pictures.append(frame.image(widgets=False) / 255)])
    monkeypatch.setattr(ti.ui, "Window", ScriptedWindow)
    monkeypatch.setattr(sys, "argv", [name, SMALL[name]])
    import_module(f"glisk.demos.{name}").main()
    return pictures


@pytest.mark.parametrize("name", SMALL)
def test_pause_reset_and_mouse(name, monkeypatch):
    space, mouse = ti.ui.SPACE, ti.ui.LMB
    script = [(), (), (), (space,), (), (space, "r"), (mouse,), (mouse,)]
    first, _, third, paused, still, again, _, third_with_mouse = play(name, script, monkeypatch)

    def change(a, b):
        block = 12 if name == "pathtracer" else 1  # its pixels are random, and only their means repeat
        return np.abs((a - b).reshape(-1, block, 96 // block, block, 3).mean(axis=(1, 3))).mean()

    noise = 0.02 if name == "pathtracer" else 1e-5
    assert first.std() > 0.01
    assert change(first, third) > 1e-4
    assert change(third, paused) < 1e-5 and change(paused, still) < 1e-5
    assert change(first, again) < noise
    assert change(third, third_with_mouse) > noise


@pytest.mark.parametrize("name", SMALL)
def test_a_size_too_small_is_refused(name, monkeypatch, capsys):
    option = SMALL[name].partition("=")[0]
    monkeypatch.setattr(sys, "argv", [name, f"{option}=0"])
    with pytest.raises(SystemExit):
        import_module(f"glisk.demos.{name}").main()
    assert f"{option} must be" in capsys.readouterr().err
