"""Chromium, with WebGPU on its own software driver."""

import io
import shutil
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

# Without the last three, the device is lost as soon as a canvas is drawn on.
FLAGS = ["--enable-unsafe-webgpu", "--disable-dawn-features=allow_unsafe_apis"]
FLAGS += ["--enable-features=Vulkan", "--use-vulkan=swiftshader", "--use-angle=swiftshader"]

needs_chromium = pytest.mark.skipif(sys.platform != "linux", reason="`./run test` installs Chromium only on Linux")


@contextmanager
def chromium():
    assert shutil.which("chromium"), "install chromium, or use ./run test"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


class Page:
    """An export's page, opened as a double click does."""

    def __init__(self, browser, folder, fragment="#paused", before=""):
        self.tab, self.console, self.requests = browser.new_page(viewport={"width": 1700, "height": 900}), [], []
        self.tab.on("console", lambda message: self.console.append(message.text))
        self.tab.on("pageerror", lambda error: self.console.append(str(error)))
        self.tab.on("request", lambda request: self.requests.append(request.url))
        self.tab.add_init_script(before)
        self.tab.goto((folder / "index.html").as_uri() + fragment)

    def run(self, code, value=None):
        """`code` may use `sim` and `value`."""
        return self.tab.evaluate(f"async (value) => {{ const sim = await window.simulation; return {code}; }}", value)

    def step(self, frames=1):
        self.run("sim.step(value)", frames)

    def read(self, name):
        layout, numbers = self.run("[{...sim.describe(value), buffer: 0}, [...await sim.read(value)]]", name)
        kind, bits = layout["dtype"][0], int(layout["dtype"][1:])
        dtype = bool if bits == 1 else f"{kind}{bits // 8}"
        return np.array(numbers, dtype).reshape(layout["shape"] + layout["elementShape"])

    def picture(self):
        return np.asarray(Image.open(io.BytesIO(self.tab.locator("canvas").screenshot())).convert("RGB"))
