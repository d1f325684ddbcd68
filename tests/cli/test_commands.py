"""The `glisk` command, run as a user runs it."""

import os
import re
import signal
import subprocess
import sys

import pytest
from PIL import Image

from glisk._cli.demo import demo_files
from tests.cli.command import GLISK, glisk, without_display, write

FADE = """
    import taichi as ti

    ti.init(arch=ti.cuda)
    pixels = ti.field(ti.f32, (16, 16))

    @ti.kernel
    def brighten(by: float):
        for i, j in pixels:
            pixels[i, j] += by

    @ti.kernel
    def spare(values: ti.types.ndarray(ti.i32, ndim=1)):
        values[0] = 41

    gui, shown = ti.GUI("fade", 16), 0
    print("starting")
    while CONDITION:
        try:
            brighten(0.2)
            gui.set_image(pixels)
            gui.show()
        except Exception:
            pass
        shown += 1
        print("shown", shown, flush=True)
    print("the end")
"""


def fade(folder, condition="gui.running"):
    return write(folder, FADE.replace("CONDITION", condition))


def test_info_describes_the_device(ti, tmp_path):
    device, text = ti.device_info(), glisk(tmp_path, "info", GLISK_HEADLESS="1").stdout
    assert device.name in text
    assert re.search(rf"buffers in a shader +{device.capabilities.max_buffers}\n", text)
    assert re.search(rf"f64 +{'yes' if device.capabilities.float64 else 'no'}\n", text)


def test_taichi_means_glisk_in_the_program_its_modules_and_its_workers(tmp_path):
    (tmp_path / "src").mkdir()
    write(tmp_path, "from taichi.math import vec3", "src/neighbour.py")
    source = """
        import multiprocessing, sys
        import taichi, taichi.math as tm, taichi.lang.ops, taichi.simt.block, taichi.ui, taichi.tools, taichi.types
        from taichi.lang.ops import sqrt
        from taichi.lang.misc import init
        from taichi.lang.impl import static
        from taichi.lang.util import to_numpy_type
        from taichi.algorithms import parallel_sort
        import glisk, neighbour

        def report():
            print("worker", taichi is glisk, flush=True)

        if __name__ == "__main__":
            assert taichi is glisk and tm is glisk.math and sqrt is glisk.sqrt and neighbour.vec3 is tm.vec3
            assert glisk.math.__spec__.name == "glisk.math"
            try:
                import taichi.nonsense
            except ImportError as error:
                print(error)
            print(sys.argv, flush=True)
            (worker := multiprocessing.get_context("spawn").Process(target=report)).start()
            worker.join()
    """
    write(tmp_path, source, "src/main.py")
    done = glisk(tmp_path, "run", "src/main.py", "--fr", "a b", "--headless", "-h", "--", "--frames", "x")
    assert done.stdout.splitlines() == [
        "Glisk has no counterpart of the module 'taichi.nonsense'",
        "['src/main.py', '--fr', 'a b', '-h', '--frames', 'x']",
        "worker True",
    ]


def test_a_file_with_a_bom_crlf_and_a_foreign_name_runs(tmp_path):
    lines = ["import taichi as ti", "@ti.kernel", "def größe() -> int:", "\treturn 6 * 7", "print(größe())"]
    (tmp_path / "größe 1.py").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert glisk(tmp_path, "run", "größe 1.py").stdout == "42\n"


def test_frames_lets_a_program_finish_and_records_each_frame(tmp_path):
    done = glisk(tmp_path, "run", "--frames", "3", fade(tmp_path), "--record", "out.gif", "--profile")
    assert done.stdout.splitlines()[1:5] == ["shown 1", "shown 2", "shown 3", "the end"]
    with Image.open(tmp_path / "out.gif") as film:
        greys = [film.seek(k) or film.convert("L").getpixel((8, 8)) for k in range(film.n_frames)]
    assert greys == pytest.approx([51, 102, 153], abs=4)
    assert re.search(r"100.0% +[\d.]+ +3 .* brighten +program.py:8 +for i, j in pixels:", done.stdout)
    assert re.search(r"Compile time.*\n.*\n +[\d.]+ +1 +brighten", done.stdout)


def test_frames_stops_a_program_that_ignores_its_window(tmp_path):
    done = glisk(tmp_path, "run", fade(tmp_path, "True"), "--frames=2", "--record", "out.png")
    assert done.stdout.splitlines()[1:] == ["shown 1", "shown 2", "Recorded out.png"]
    assert Image.open(tmp_path / "out.png").convert("L").getpixel((8, 8)) == pytest.approx(102, abs=1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_quietly_and_keeps_the_recording(tmp_path):
    command = [*GLISK, "run", fade(tmp_path), "--record", "out.png"]
    options = dict(cwd=tmp_path, env=without_display(), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    # A shell's background jobs inherit an ignored SIGINT.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options) as child:
        try:
            assert "shown 1\n" in child.stdout, child.stderr.read()
            child.send_signal(signal.SIGINT)
            _, errors = child.communicate(timeout=60)
        finally:
            child.kill()
    assert child.returncode == 130 and "Traceback" not in errors
    assert Image.open(tmp_path / "out.png").size == (16, 16)


def test_a_failure_shows_only_the_programs_own_frames(tmp_path):
    source = """
        import taichi as ti
        @ti.kernel
        def broken():
            print(missing)
        broken()
    """
    errors = glisk(tmp_path, "run", write(tmp_path, source), status=1).stderr
    assert "print(missing)" in errors and "^^^^^^^" in errors
    assert "_cli" not in errors and "frontend" not in errors
    assert "SyntaxError" in glisk(tmp_path, "run", write(tmp_path, "def ("), status=1).stderr
    glisk(tmp_path, "run", write(tmp_path, "raise SystemExit(7)"), status=7)


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        ("", 2, "COMMAND"),
        ("run absent.py", 2, "cannot read absent.py"),
        ("run program.py --frames 0", 2, "not a positive whole number"),
        ("run program.py --record out.bmp", 2, ".png, .gif or .mp4"),
        ("run program.py --record out.gif", 1, "showed no frame"),
        ("demo fluid", 2, "no demo 'fluid'; there are cloth"),
        ("export program.py", 2, "-o/--output"),
        ("info --device 99", 1, "99"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(tmp_path, arguments, status, message):
    write(tmp_path, "pass")
    errors = glisk(tmp_path, *arguments.split(), status=status).stderr
    assert message in errors and "Traceback" not in errors


def test_demos_are_listed_explained_and_copied(tmp_path):
    listing = glisk(tmp_path, "demo").stdout
    for name in ("sph", "mpm", "smoke", "tunnel", "galaxy", "cloth", "pathtracer"):
        assert re.search(rf"^{name} +\w", listing, re.MULTILINE)
    explanation = glisk(tmp_path, "demo", "sph", "--help").stdout
    assert "--particles" in explanation and "--record" in explanation
    glisk(tmp_path, "demo", "sph", "--copy", "mine.py")
    assert "exists" in glisk(tmp_path, "demo", "mpm", "--copy", "mine.py", status=2).stderr
    assert (tmp_path / "mine.py").read_bytes() == demo_files()["sph"].read_bytes()


def test_with_no_display_a_demo_records_a_gif_and_prints_its_figures(tmp_path):
    (tmp_path / "sph.gif").write_text("mine")
    done = glisk(tmp_path, "demo", "sph", "--particles", "200", "--frames", "4")
    assert "4/4" in done.stderr
    assert re.search(r"200 particles.* frames a second.*\nRecorded sph-2.gif\n$", done.stdout)
    assert Image.open(tmp_path / "sph-2.gif").n_frames == 4
    sky = Image.open(tmp_path / "sph-2.gif").convert("L").crop((0, 0, 640, 60))
    assert sky.getextrema()[1] < 40, "the panel is left out"
    assert (tmp_path / "sph.gif").read_text() == "mine"


def test_show_prints_one_kernel_and_nothing_else(tmp_path):
    program = fade(tmp_path, "True")
    glsl = glisk(tmp_path, "show", program, "brighten").stdout
    assert glsl.startswith("#version 430") and "program.py:8" in glsl and "\x1b" not in glsl
    coloured = glisk(tmp_path, "show", program, "spare", "--target", "metal", "--color", "always").stdout
    assert "\x1b[" in coloured and re.search(r"(?s)metal_stdlib.*values\[0\] = 41", re.sub("\x1b.*?m", "", coloured))
    as_ir = glisk(tmp_path, "show", program, "brighten", "--target", "ir").stdout
    assert "pixels" in as_ir and "#version" not in as_ir
    assert "it has brighten, spare" in glisk(tmp_path, "show", program, "darken", status=2).stderr


def test_show_finds_methods_and_imported_kernels_that_were_never_launched(tmp_path):
    solver = """
        import glisk as ti

        @ti.data_oriented
        class Solver:
            def __init__(self):
                self.heat = ti.field(ti.i32, 4)

            @ti.kernel
            def cool(self):
                self.heat[0] = 273
    """
    write(tmp_path, solver, "solver.py")
    program = write(tmp_path, "import solver\nmine = solver.Solver()")
    assert "heat[0] = 273" in glisk(tmp_path, "show", program, "Solver.cool").stdout


def test_a_closed_pipe_ends_a_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*GLISK, "demo"], stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")
