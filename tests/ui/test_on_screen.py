"""Real windows, real mouse and key events, and screenshots taken from the X server."""

import re
import signal

import numpy as np
from pytest import approx

RED, GREEN, BLUE, BLACK = [255, 0, 0], [0, 255, 0], [0, 0, 255], [0, 0, 0]

PAINT = """
    gui = ti.GUI("Paint", (400, 200), background_color=0x0000FF)
    seen = []
    def frame():
        seen.extend(gui.get_events())
        gui.circle(gui.get_cursor_pos(), 0xFF0000 if gui.is_pressed(gui.LMB) else 0x00FF00, 20)
        gui.show()
    __import__("atexit").register(lambda: print(gui.running, keys()[-1][1]))
    def keys():
        found = [(e.type, e.key, e.modifier, e.delta) for e in seen if e.key != gui.MOVE]
        seen.clear()
        return found
"""

PANEL = """
    window = ti.ui.Window("Panel", (400, 300))
    canvas, gui = window.get_canvas(), window.get_gui()
    level, ticked, clicks, presses = 0.0, False, 0, []
    def frame():
        global level, ticked, clicks
        presses.extend(event.key for event in window.get_events(ti.ui.PRESS))
        with gui.sub_window("Controls", 0, 0, 0.5, 0.5):
            level = gui.slider_float("level", level, 0, 1)
            ticked = gui.checkbox("tick", ticked)
            clicks += gui.button("press me")
        canvas.set_background_color((level, ticked, 0))
        canvas.circles(np.array([[0.75, 0.25]]), 0.1, (0, 0, 1))
        window.show()
"""


def click(display, program, title, x, y):
    display.point(title, x, y)
    display.xdotool("click", 1)
    program.ask("None")


def test_gui_follows_the_mouse_and_keys(display, launch):
    program = launch(PAINT)
    display.point("Paint", 100, 50)
    assert program.ask("gui.get_cursor_pos()") == approx([0.25, 0.75])
    shot = display.screenshot("Paint")
    assert shot.shape == (200, 400, 3)
    assert shot[50, 100].tolist() == GREEN and shot[150, 100].tolist() == BLUE

    display.xdotool("mousedown", 1)
    assert program.ask("keys()") == [["Press", "LMB", [], [0, 0]]]
    assert display.screenshot("Paint")[50, 100].tolist() == RED
    display.xdotool("mouseup", 1, "click", 4, "key", "shift+a", "key", "Left", "key", "space")
    events = program.ask("keys()")
    assert [key for kind, key, *_ in events if kind == "Press"] == ["Shift", "a", "Left", " "]
    assert ["Motion", "Wheel", [], [0, 120]] in events and ["Press", "a", ["Shift"], [0, 0]] in events
    assert display.screenshot("Paint")[50, 100].tolist() == GREEN

    display.xdotool("keydown", "w")
    assert program.ask("gui.is_pressed('s', 'w'), gui.is_pressed('s')") == [True, False]
    display.xdotool("keyup", "w")
    assert program.ask("__import__('time').sleep(0.6), frame(), gui.is_pressed('w')")[-1] is False
    assert re.fullmatch(r"Paint \(\d+\.\d FPS\)", display.xdotool("getwindowname", display.find("Paint")))

    # Resized, it keeps its shape between black bars, and its resolution as far as the program knows.
    display.xdotool("windowmove", display.find("Paint"), 0, 0, "windowsize", display.find("Paint"), 800, 600)
    program.ask("None")
    display.point("Paint", 600, 400)
    assert program.ask("gui.get_cursor_pos(), gui.get_image().shape") == [approx([0.75, 0.25]), [400, 200, 4]]
    shot = display.screenshot("Paint")
    assert [shot[y, 600].tolist() for y in (50, 150, 365, 400, 550)] == [BLACK, BLUE, GREEN, GREEN, BLACK]
    display.point("Paint", 600, 20)
    assert 0.99 < program.ask("gui.get_cursor_pos()")[1] < 1

    display.click_close_button("Paint")
    assert program.wait(60) == 0
    assert program.stdout.read().split() == ["False", "WMClose"]


def test_gui_sliders_and_buttons(display, launch):
    program = launch("""
        gui = ti.GUI("Sliders", (400, 200))
        size, okay, label = gui.slider("size", 10, 50, step=10), gui.button("OK"), gui.label("count")
        def frame():
            label.value += len(list(gui.get_events(okay)))
            gui.circle((0.2, 0.5), 0xFF0000, size.value)
            gui.show()
    """)
    assert display.screenshot("Sliders")[100, 115].tolist() == BLACK
    click(display, program, "Sliders", 262, 46)
    click(display, program, "Sliders", 190, 70)
    assert program.ask("size.value, label.value") == [40, 1]
    assert display.screenshot("Sliders")[100, 115].tolist() == RED


def test_widgets_take_the_mouse_and_the_window_resizes(display, launch):
    program = launch(PANEL)
    display.point("Panel", 15, 38)
    display.xdotool("mousedown", 1)
    program.ask("None")
    display.point("Panel", 300, 38)
    assert program.ask("level, window.is_pressed(ti.ui.LMB)") == [1, False]
    display.xdotool("mouseup", 1)
    program.ask("None")
    assert display.screenshot("Panel")[280, 20].tolist() == RED

    click(display, program, "Panel", 17, 62)
    click(display, program, "Panel", 30, 86)
    assert program.ask("ticked, clicks, presses") == [True, 1, []]
    click(display, program, "Panel", 300, 200)
    display.xdotool("key", "r")
    assert program.ask("presses") == ["LMB", "r"]

    display.point("Panel", 50, 38)
    display.xdotool("keydown", "ctrl", "sleep", 0.2, "click", 1, "sleep", 0.2, "keyup", "ctrl")
    program.ask("frame(), frame()")
    display.xdotool("key", "0", "period", "2", "Return")
    assert program.ask("[frame() for _ in range(9)] and (level, presses[2:])") == [approx(0.2), ["Control"]]

    display.xdotool("windowsize", display.find("Panel"), 600, 400)
    assert program.ask("window.get_window_shape()") == [600, 400]
    disc = (display.screenshot("Panel")[200:] == BLUE).all(axis=-1)
    assert np.argwhere(disc).mean(axis=0) == approx([99.5, 449.5], abs=0.5)
    assert disc.sum() == approx(np.pi * 39.5**2, rel=0.02)


def test_high_density_screens_get_more_pixels_for_the_same_picture(display, launch):
    display.set_dpi(192)
    program = launch(PANEL)
    assert display.geometry("Panel")[2:] == (800, 600)
    assert program.ask("window.get_window_shape(), window.get_image_buffer_as_numpy().shape") == [
        [400, 300],
        [400, 300, 4],
    ]
    assert (display.screenshot("Panel") == BLUE).all(axis=-1).sum() == approx(np.pi * 59.5**2, rel=0.02)
    click(display, program, "Panel", 34, 124)
    assert program.ask("ticked, window.get_cursor_pos()") == [True, approx([34 / 800, 1 - 124 / 600])]


def test_cameras_follow_the_mouse_and_keys(display, launch):
    program = launch("""
        window = ti.ui.Window("Space", (300, 300))
        camera, scene, flying = ti.ui.make_camera(), ti.ui.Scene(), [False]
        camera.position(0, 0, 4)
        camera.lookat(0, 0, 0)
        def frame():
            if flying[0]:
                camera.track_user_inputs(window, movement_speed=0.01, hold_key=ti.ui.RMB)
            else:
                camera.orbit(window)
            scene.set_camera(camera)
            scene.ambient_light((1, 1, 1))
            scene.particles(np.zeros((1, 3)), 0.3, (1, 0, 0))
            window.get_canvas().scene(scene)
            window.show()
    """)

    def drag(start, end):
        display.point("Space", *start)
        display.xdotool("mousedown", 3)
        program.ask("None")
        display.point("Space", *end)
        program.ask("None")
        display.xdotool("mouseup", 3)
        return np.array(program.ask("camera.curr_position"))

    def ball():
        return np.argwhere((display.screenshot("Space") == RED).all(axis=-1))

    before = len(ball())
    eye = drag((150, 150), (200, 180))
    assert np.linalg.norm(eye) == approx(4) and eye[0] < -1 and eye[1] > 0.5
    display.xdotool("click", 4, "click", 4)
    eye = np.array(program.ask("camera.curr_position"))
    assert np.linalg.norm(eye) == approx(4 * 0.81)
    assert len(ball()) == approx(before / 0.81**2, rel=0.1)

    origin, direction = np.array(program.ask("camera.ray(window)"))
    assert origin == approx(eye)
    assert direction @ -eye / np.linalg.norm(eye) == approx(np.cos(np.arctan(np.hypot(50, 30) / 150 * 0.41421)), 1e-4)

    program.ask("flying.insert(0, True)")
    assert drag((150, 150), (170, 150)) == approx(eye)
    assert ball()[:, 1].mean() < 120, "turning right moves the ball left"
    display.xdotool("keydown", "e")
    program.ask("None")
    display.xdotool("keyup", "e")
    moved = np.array(program.ask("camera.curr_position")) - eye
    assert moved[1] > 0 and moved[[0, 2]] == approx(0, abs=1e-6)


def test_several_windows_share_arrays_and_close_one_by_one(display, launch):
    program = launch("""
        pixels = ti.Vector.field(3, float, (100, 100))
        @ti.kernel
        def paint(blue: float):
            for i, j in pixels:
                pixels[i, j] = [i >= 50, j >= 50, blue]
        first, second = (ti.ui.Window(name, (100, 100), pos=(x, 0)) for name, x in [("First", 0), ("Second", 200)])
        def frame():
            for blue, window in enumerate([first, second]):
                paint(blue)
                window.get_canvas().set_image(pixels)
                window.get_gui().begin("", 0, 0, 0.1, 0.1), window.get_gui().end()
                window.show()
    """)
    assert display.screenshot("First")[[25, 75], 75].tolist() == [[255, 255, 0], RED]
    assert display.screenshot("Second")[75, 25].tolist() == BLUE
    display.point("Second", 80, 80)
    display.xdotool("key", "x")
    assert program.ask("[[e.key for e in w.get_events(ti.ui.PRESS)] for w in (first, second)]") == [[], ["x"]]

    display.click_close_button("First")
    assert program.ask("[frame() for _ in range(9)] and (first.running, second.running)") == [False, True]
    assert not display.find("First") and display.screenshot("Second")[75, 25].tolist() == BLUE
    display.click_close_button("Second")
    assert program.wait(60) == 0, "a program that never looks at `running` ends with its last window"


def test_ctrl_c_is_a_keyboard_interrupt_and_completes_the_recording(display, launch, tmp_path):
    program = launch("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        window = ti.ui.Window("Forever", (64, 64))
        with window.record("film.gif"):
            while window.running:
                with window.get_gui().sub_window("Panel", 0, 0, 1, 1) as panel:
                    panel.text(window.frame)
                window.show()
                if window.frame == 3:
                    print(flush=True)
    """)
    program.stdout.readline()
    program.send_signal(signal.SIGINT)
    assert program.wait(60) == -signal.SIGINT
    assert program.stderr.read().endswith("KeyboardInterrupt\n")
    assert (tmp_path / "film.gif").read_bytes().endswith(b";")


def test_imshow_waits_for_escape(display, launch):
    program = launch("ti.tools.imshow(np.tile([[[1.0, 0, 0]] * 40 + [[0, 1.0, 0]] * 40], (120, 1, 1)), 'Picture')")
    display.wait_for("Picture .*FPS")
    assert display.screenshot("Picture")[[10, 70], 60].tolist() == [GREEN, RED]
    display.point("Picture", 5, 5)
    display.xdotool("key", "Escape")
    assert program.wait(60) == 0
