"""A restart leaves the window, the camera and the sliders where the user put them."""

import pytest

from tests.runtime.restarts import Program

SCENE = """
    with ti.ui.Window("Scene", (400, 300)) as window:
        camera, gui, level = ti.ui.Camera(), window.get_gui(), 0.0
        camera.position(0, 0, -3)
        camera.fov(40)
        while window.running:
            with gui.sub_window("Controls", 0, 0, 0.5, 0.3):
                level = gui.slider_float("level", level, 0, 1)
            camera.orbit(window)
            window.get_canvas().set_background_color((0, 0, 1))
            window.show()
            obey()
"""


@pytest.fixture
def start(display, tmp_path):
    started = []

    def start(source):
        started.append(Program(tmp_path, source, display.env))
        started[-1].ask("0")
        return started[-1]

    yield start
    for program in started:
        with program.process:
            program.process.kill()


def act(display, program, title, *steps):
    for step in steps:
        display.point(title, *step) if isinstance(step, tuple) else display.xdotool(*step.split())
        program.advance(3)
        program.ask("0")


def test_the_window_camera_and_sliders_stay(display, start):
    program = start(SCENE)
    window = display.find("Scene")
    display.xdotool("windowmove", window, 200, 150, "windowsize", window, 500, 400)
    act(display, program, "Scene", (60, 38), "click 1", (300, 300), "mousedown 3", (400, 280), "mouseup 3")
    state = "level, list(camera.curr_position), window.get_window_shape()"
    level, position, shape = before = program.ask(state)
    assert 0.2 < level < 0.9 and position != [0, 0, -3] and shape == [500, 400]

    program.restart(("camera.fov(40)", "camera.fov(1 / 0)"), ("(0, 0, 1))", "(0, 1, 0))"))
    program.wait_to_hear("The state is kept")
    while (shot := display.screenshot("Scene"))[3, 450, 2] == 255:
        assert program.process.poll() is None
    assert shot[3, 450, 0] > 50 and shot[390, 450].tolist() == [0, 0, 255]  # the error, over the last picture

    program.save(("1 / 0", "50"))
    assert program.ask(state) == before and program.ask("camera._fov") == 50
    program.advance(2)
    program.ask("0")
    assert display.find("Scene") == window and display.geometry("Scene") == (200, 150, 500, 400)
    assert display.screenshot("Scene")[3, 450].tolist() == [0, 255, 0]
    act(display, program, "Scene", (20, 38), "click 1")
    assert program.ask("level") < level


def test_a_window_follows_its_edited_size_and_can_be_closed_after_a_failure(display, start):
    program = start("""
        gui = ti.GUI("Flat", (200, 100))
        dial = gui.slider("dial", 0, 10)
        while gui.running:
            gui.show()
            obey()
    """)
    window = display.find("Flat")
    program.ask("setattr(dial, 'value', 7)")
    program.restart(("(200, 100)", "(300, 250)"))
    assert program.ask("dial.value") == 7
    assert display.find("Flat") == window and display.geometry("Flat")[2:] == (300, 250)
    program.restart(("dial = ", "dial = missing + "))
    program.wait_to_hear("The state is kept")
    display.click_close_button("Flat")
    assert program.process.wait(60) == 0
