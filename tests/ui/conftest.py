"""A private X display, and programs on it that the tests drive with real mouse and key events."""

import ctypes
import json
import os
import select
import shutil
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest
from PIL import ImageGrab

# Runs a program's `frame()` for ever, and between frames evaluates what the test asks.
LOOP = """
import json, select, sys
while True:
    frame()
    if select.select([sys.stdin], [], [], 0.01)[0]:
        question = sys.stdin.readline()
        if not question:
            break
        frame(), frame(), frame()
        print(json.dumps(eval(question), default=lambda value: list(value)), flush=True)
"""


class Display:
    def __init__(self, name):
        self.name = name
        self.env = {**os.environ, "DISPLAY": name, "GLISK_HEADLESS": "0", "XDG_SESSION_TYPE": "x11"}
        self.env.pop("WAYLAND_DISPLAY", None)
        self.xlib = ctypes.CDLL("libX11.so.6")
        self.xlib.XOpenDisplay.restype = ctypes.c_void_p
        self.connection = ctypes.c_void_p(self.xlib.XOpenDisplay(name.encode()))

    def xdotool(self, *words):
        command = ["xdotool", *map(str, words)]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=30).stdout.strip()

    def find(self, title):
        return self.xdotool("search", "--onlyvisible", "--name", f"^{title}")

    def geometry(self, title):
        pairs = dict(line.split("=") for line in self.xdotool("getwindowgeometry", "--shell", self.find(title)).split())
        return tuple(int(pairs[name]) for name in ("X", "Y", "WIDTH", "HEIGHT"))

    def point(self, title, x, y):
        """Move the mouse to pixels from the window's top left, and give the window the keyboard."""
        window = self.find(title)
        self.xdotool("windowfocus", window, "mousemove", "--window", window, x, y)

    def screenshot(self, title):
        """What the X server shows, indexed [y, x] from the top left."""
        x, y, width, height = self.geometry(title)
        return np.asarray(ImageGrab.grab((x, y, x + width, y + height), xdisplay=self.name)).astype(int)

    def click_close_button(self, title):
        """Send what a window manager would: a ClientMessage, laid out as on 64-bit systems."""
        window = int(self.find(title))
        protocols, delete = (
            self.xlib.XInternAtom(self.connection, a, 0) for a in (b"WM_PROTOCOLS", b"WM_DELETE_WINDOW")
        )
        message = (ctypes.c_long * 24)(33, 0, 1, 0, window, protocols, 32, delete)
        self.xlib.XSendEvent(self.connection, ctypes.c_ulong(window), 0, ctypes.c_long(0), message)
        self.xlib.XSync(self.connection, 0)

    def set_dpi(self, dpi):
        resource_manager, string = ctypes.c_ulong(23), ctypes.c_ulong(31)
        root, text = ctypes.c_ulong(self.xlib.XDefaultRootWindow(self.connection)), b"Xft.dpi: %d\n" % dpi
        self.xlib.XChangeProperty(self.connection, root, resource_manager, string, 8, 0, text, len(text))
        self.xlib.XSync(self.connection, 0)

    def wait_for(self, title):
        deadline = time.monotonic() + 60
        while not self.find(title):
            assert time.monotonic() < deadline, f"no window called {title} appeared"
            time.sleep(0.1)


class Program(subprocess.Popen):
    def ask(self, expression):
        """The expression's value, a few frames from now."""
        self.stdin.write(expression + "\n")
        self.stdin.flush()
        assert select.select([self.stdout], [], [], 120)[0], "the program hangs"
        answer = self.stdout.readline()
        assert answer, self.stderr.read()
        return json.loads(answer)


@pytest.fixture(scope="module")
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "900x700x24", "-noreset", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            display = Display(f":{int(server.stdout.readline())}")
            yield display
            display.xlib.XCloseDisplay(display.connection)
        finally:
            server.terminate()


@pytest.fixture
def launch(display, tmp_path):
    """Start a program on the display. One that defines `frame()` is then ready for questions."""
    started = []

    def launch(source, **env):
        script, driven = tmp_path / f"program{len(started)}.py", "def frame" in source
        script.write_text("import numpy as np, glisk as ti\n" + textwrap.dedent(source) + LOOP * driven)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        display.xdotool("mousemove", 899, 699)
        started.append(Program([sys.executable, script], env=display.env | env, text=True, cwd=tmp_path, **pipes))
        if driven:
            started[-1].ask("None")
        return started[-1]

    yield launch
    for program in started:
        with program:
            program.kill()
    display.set_dpi(96)
