"""The web host, in a real browser."""

import functools
import http.server
import re
import threading

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import Error

from glisk._cli.demo import demo_files
from tests.cli.command import glisk, write
from tests.export import every_step
from tests.export.browser import Page, chromium, needs_chromium
from tests.export.hosts import validated

pytestmark = needs_chromium

TITLE = "</title><script>window.hit = 1</script> `${φ}` \\"
DRAWING = f"""
    import numpy as np
    import glisk as ti

    ti.init()
    gui = ti.GUI({TITLE!r}, (200, 160))
    speed = gui.slider("<img src=x onerror='window.hit = 1'>", 1, 5)
    image, dots = ti.Vector.field(3, float, (20, 16)), ti.Vector.field(2, float, 300)
    clicks, travelled = ti.Vector.field(2, float, ()), ti.field(float, ())

    @ti.kernel
    def move(by: float):
        travelled[None] += by
        for i, j in image:
            image[i, j] = [i / 20, j / 16, travelled[None] / 10]
        for i in dots:
            dots[i] = [i / 300, 0.5 + 0.3 * ti.sin(i / 20 + travelled[None])]

    while gui.running:
        if gui.is_pressed(ti.GUI.LMB):
            clicks[None] = gui.get_cursor_pos()
        move(speed.value)
        gui.set_image(ti.tools.imresize((image.to_numpy() * 255).astype(np.uint8), 200, 160))
        gui.triangle((0.1, 0.1), (0.5, 0.2), (0.2, 0.6), color=0x44AA44)
        gui.line((0, 0), (travelled[None] / 5, 0.8), radius=3)
        gui.circles(dots.to_numpy(), radius=4, color=0xFF4444)
        gui.show()
"""
# Runs a program, and saves its last frame without the widgets.
WINDOW = """
    import runpy, sys
    from PIL import Image
    from glisk.runtime import frames

    frames.listeners.append(lambda frame: Image.fromarray(frame.image(widgets=False)).save("window.bmp"))
    runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def drawing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawing")
    glisk(folder, "export", write(folder, DRAWING), "--host", "web", "-o", "a pagé")
    return folder / "a pagé"


def difference(page, folder, frames, *program, blur=1):
    """Between the page and the window, as the mean level out of 255."""
    glisk(folder, "run", write(folder, WINDOW, "window.py"), "--frames", str(frames), "--", *map(str, program))
    page.step(frames)
    pictures = Image.fromarray(page.picture()), Image.open(folder / "window.bmp")
    shown, expected = (np.asarray(each.reduce(blur), float) for each in pictures)
    assert expected.std() > 5
    return abs(shown - expected).mean()


@pytest.mark.parametrize("demo", [*demo_files(), "sph --dim 3"])
def test_a_demo_looks_as_it_does_in_its_window(demo, browser, tmp_path):
    name, *options = demo.split()
    assert "warning" not in glisk(tmp_path, "export", name, "--host", "web", "-o", "page", *options).stderr
    validated(tmp_path / "page")
    page = Page(browser, tmp_path / "page")
    allowed = 5 if name == "pathtracer" else 2  # its noise comes from other random numbers
    assert difference(page, tmp_path, 3, demo_files()[name], *options, blur=16) < allowed
    assert not page.console
    loaded = [tmp_path / "page" / url.rpartition("/")[2].partition("#")[0] for url in page.requests]
    assert sum(path.stat().st_size for path in loaded if path.name != "data.js") < 300_000
    page.tab.close()


def test_shapes_and_images_look_as_in_the_window(browser, drawing):
    assert difference(Page(browser, drawing), drawing.parent, 3, "program.py") < 1


def test_a_flat_liquid_looks_as_in_the_window(browser, tmp_path):
    source = """
        import glisk as ti

        window, drops = ti.ui.Window("Pool", (240, 160)), ti.Vector.field(2, float, 600)

        @ti.kernel
        def place():
            for i in drops:
                x = i % 40 / 40
                drops[i] = [x, i // 40 * (0.03 + 0.025 * ti.sin(7 * x)) + (i % 43 == 0) * 0.3]

        while window.running:
            place()
            window.get_canvas().liquid(drops, 0.035)
            window.show()
    """
    glisk(tmp_path, "export", write(tmp_path, source), "--host", "web", "-o", "page")
    assert difference(Page(browser, tmp_path / "page"), tmp_path, 2, "program.py") < 0.5


def test_the_slider_the_pointer_and_the_buttons_work(browser, drawing):
    page = Page(browser, drawing)
    page.step(2)
    page.tab.locator("input[type=range]").fill("4")
    box = page.tab.locator("canvas").bounding_box()
    page.tab.mouse.click(box["x"] + 50, box["y"] + 40)
    page.tab.get_by_text("Step").click()
    assert page.read("travelled") == 1 + 1 + 4 and page.read("clicks").tolist() == [0.25, 0.75]
    page.tab.get_by_text("Reset").click()
    assert page.read("travelled") == 0
    page.tab.get_by_text("Play").click()
    page.tab.get_by_text(re.compile(r"frame \d\d")).wait_for()
    assert page.read("travelled") % 4 == 0


def test_a_page_runs_by_itself_and_names_stay_text(browser, drawing):
    page = Page(browser, drawing, fragment="")
    page.tab.get_by_text(re.compile(r"frame \d\d")).wait_for()
    assert page.tab.title() == page.tab.locator("h1").text_content() == TITLE
    assert page.tab.get_by_text("<img src=x").count() == 1 and page.run("window.hit") is None
    assert all(url.startswith(drawing.as_uri()) for url in page.requests)
    page.tab.close()


def test_a_browser_without_webgpu_says_so(browser, drawing):
    page = Page(browser, drawing, before="delete Navigator.prototype.gpu")
    page.tab.get_by_text("needs WebGPU, which is not available").wait_for()
    with pytest.raises(Error, match="WebGPU"):
        page.step()


def test_another_page_imports_the_module(browser, drawing):
    (drawing / "other.html").write_text("<canvas></canvas>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=drawing)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        tab = browser.new_page()
        tab.goto(f"http://127.0.0.1:{server.server_port}/other.html")
        travelled = tab.evaluate("""async () => {
            const { createSimulation } = await import("./simulation.js");
            const first = await createSimulation({ canvas: document.querySelector("canvas") });
            const second = await createSimulation({ device: first.device });
            await second.write("travelled", [100]);
            await Promise.all([first.step(3), second.step(5)]);
            return [...await first.read("travelled"), ...await second.read("travelled")];
        }""")
        server.shutdown()
    assert travelled == [3, 105]


def test_every_step_means_what_it_does_in_python(ti, browser, tmp_path):
    every_step.export(ti, tmp_path, "web", "wgsl")
    page = Page(browser, tmp_path)
    every_step.check_set_up(page.read, huge=float)
    page.run("sim.parameters.int = 1.5")
    page.step(6)
    np.testing.assert_array_equal(page.read("old"), every_step.relaxed(6, 1.5))
    assert page.run("sim.programs.settle(1e-3)") == every_step.settled(every_step.relaxed(6, 1.5), 1e-3)
    page.run("sim.set('speak', true)")
    page.step(2)
    assert page.console == [every_step.printed(-1234.5, 4327).rstrip("\n")]
    for mode, error in (every_step.FAILURES | {"fail": re.escape(every_step.AWKWARD)}).items():
        page.run("(sim.set('mode', value), sim.reset())", every_step.MODES.index(mode))
        with pytest.raises(Error, match=error):
            page.step()
    with pytest.raises(Error, match="no array called nothing"):
        page.read("nothing")
