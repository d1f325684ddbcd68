"""Kernels in a real Jupyter kernel, and wherever else Python runs text that is in no file."""

import base64
import io
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import pytest
from PIL import Image

jupyter_client = pytest.importorskip("jupyter_client")

ENVIRONMENT = os.environ | {"GLISK_HEADLESS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
ANSWER = "@ti.func\ndef twice(x):\n    return 2 * x\n\n@ti.kernel\ndef answer() -> int:\n    return twice({})\n\n"


class Notebook:
    def __init__(self, client, folder):
        self.client, self.folder = client, folder

    def messages(self, cell):
        seen = []
        self.client.execute_interactive(textwrap.dedent(cell).lstrip("\n"), timeout=120, output_hook=seen.append)
        return [(message["msg_type"], message["content"]) for message in seen]

    def run(self, *cells):
        """The value of the last cell."""
        for cell in cells:
            messages = dict(self.messages(cell))
            assert "error" not in messages, "\n".join(messages["error"]["traceback"])
        return eval(messages["execute_result"]["data"]["text/plain"]) if "execute_result" in messages else None

    def save(self, name, text):
        path = self.folder / name
        modified = max(time.time(), path.stat().st_mtime + 2 if path.exists() else 0)
        path.write_text(textwrap.dedent(text))
        os.utime(path, (modified, modified))


@pytest.fixture(scope="module")
def jupyter():
    with tempfile.TemporaryDirectory() as name:  # a socket's path must be short
        folder = Path(name)
        file, _ = jupyter_client.write_connection_file(f"{name}/kernel.json", ip=f"{name}/ipc", transport="ipc")
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", file]
        with subprocess.Popen(command, cwd=folder, env=ENVIRONMENT | {"IPYTHONDIR": name}) as kernel:
            client = jupyter_client.BlockingKernelClient(connection_file=file)
            client.load_connection_file()
            client.start_channels()
            try:
                client.wait_for_ready(60)
                yield Notebook(client, folder)
            finally:
                client.stop_channels()
                kernel.kill()


@pytest.fixture
def notebook(jupyter):
    jupyter.run("%reset -f", "import glisk as ti\nti.init()")
    return jupyter


def test_running_a_cell_again_changes_the_kernels_that_use_it(notebook):
    notebook.run("BASE = 5", ANSWER.format("BASE"))
    assert notebook.run("answer()") == 10
    assert notebook.run("BASE = 6", "answer()") == 12
    assert notebook.run("@ti.func\ndef twice(x):\n    return 3 * x", "answer()") == 18
    assert notebook.run("def twice(x):\n    return 4 * x", "answer()") == 24
    assert notebook.run("BASE = ti.Vector([1, 2]).sum()", "answer()") == 12


def test_a_broken_cell_is_named_and_the_next_one_mends_it(notebook):
    assert notebook.run(ANSWER.format(5), "answer()") == 10
    notebook.run("@ti.func\ndef twice(x):\n    return x + missing")
    assert "return x + missing" in dict(notebook.messages("answer()"))["error"]["evalue"]
    assert notebook.run("missing = 1", "answer()") == 6


@pytest.mark.parametrize("magic", ["%%time", "%%capture", "%%prun -q", "%%timeit -n1 -r1 -q"])
def test_kernels_are_defined_under_cell_magics(notebook, magic):
    notebook.run("found = []")
    for number in 21, 22:
        notebook.run(f"{magic}\n\n{ANSWER.format(number)}!true\nfound.append(answer())")
    assert notebook.run("found") == [42, 44]


LIBRARY = """
    import glisk as ti

    SCALE = 1

    def plain(x):
        return x + 1

    @ti.func
    def shaped(x):
        return x * 10

    @ti.kernel
    def total() -> int:
        return SCALE * shaped(plain(0)) + 100

    @ti.data_oriented
    class Body:
        def __init__(self):
            self.mass = ti.field(int, ())
            self.mass[None] = 7

        @ti.func
        def weight(self):
            return self.mass[None] * 2

        @ti.kernel
        def weigh(self) -> int:
            return self.weight() + 1000

    def make(bonus):
        @ti.kernel
        def made() -> int:
            return bonus + 5
        return made
"""


@pytest.mark.parametrize("mode", ["2", "3", "2 --full"])
def test_autoreload_reaches_kernels_functions_and_live_objects(notebook, mode):
    name, text = f"library{len(mode)}{mode[0]}", LIBRARY
    notebook.save(f"{name}.py", text)
    notebook.run("%load_ext autoreload", f"%autoreload {mode}")
    notebook.run(f"import {name} as library\nfrom {name} import Body, shaped, total\nbody = Body()")
    notebook.run("@ti.kernel\ndef own() -> int:\n    return shaped(library.plain(1))")
    everything = "library.total(), total(), own(), body.weigh()"
    assert notebook.run(everything) == (110, 110, 20, 1014)
    for old, new, expected in [
        ("x * 10", "x * 20", (120, 120, 40, 1014)),
        ("x + 1", "x + 2", (140, 140, 60, 1014)),
        ("+ 100\n", "+ 200\n", (240, 240, 60, 1014)),
        ("SCALE = 1", "SCALE = 2\n\n", (280, 280, 60, 1014)),
        ("] * 2", "] * 3", (280, 280, 60, 1021)),
        ("+ 1000", "+ 2000", (280, 280, 60, 2021)),
        ("x + 2", "x + 3", (320, 320, 80, 2021)),
    ]:
        notebook.save(f"{name}.py", text := text.replace(old, new))
        assert notebook.run(everything) == expected, new
    notebook.save(f"{name}.py", text.replace("bonus + 5", "bonus + 6"))
    assert notebook.run("library.make(1)()") == 7
    notebook.run("%autoreload 0")


def pictures(messages):
    shown = [(kind, content) for kind, content in messages if kind.endswith("display_data")]
    images = [Image.open(io.BytesIO(base64.b64decode(content["data"]["image/png"]))) for _, content in shown]
    return [kind for kind, _ in shown], {content["transient"]["display_id"] for _, content in shown}, images


@pytest.mark.parametrize(
    ("window", "draw"),
    [
        ("ti.GUI('Fade', (32, 16))", "window.clear(level << 16)"),
        (
            "ti.ui.Window('Fade', (32, 16), fps_limit=60)",
            "window.get_canvas().set_background_color((level / 255, 0, 0))",
        ),
    ],
)
def test_show_in_a_loop_animates_one_output(notebook, window, draw):
    notebook.run(f"window = {window}")
    outputs = set()
    for ending in "", "1 / 0", "window = None":
        kinds, names, images = pictures(
            notebook.messages(f"for level in range(20):\n {draw}\n window.show()\n{ending}")
        )
        assert kinds == ["display_data"] + ["update_display_data"] * (len(kinds) - 1)
        reds = [image.getpixel((3, 3))[0] for image in images]
        assert reds == sorted(set(reds)) and (reds[0], reds[-1]) == (0, 19) and len(reds) > 2
        assert len(names) == 1 and images[0].size == (32, 16)
        outputs |= names
    assert len(outputs) == 3


def test_a_hidden_window_has_no_output(notebook):
    assert pictures(notebook.messages("ti.GUI(res=8, show_gui=False).show()"))[0] == []


def python(folder, *arguments, **options):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=120, **options)


SCRIPT = f"import glisk as ti\n{ANSWER.format(21)}print(answer())\n"


@pytest.mark.parametrize("way", ["-c", "redirected", "piped", "console"])
def test_a_script_that_is_in_no_file(tmp_path, way):
    (tmp_path / "script").write_text(SCRIPT)
    with open(tmp_path / "script") as file:
        if way == "-c":
            result = python(tmp_path, "-c", SCRIPT)
        elif way == "console":
            result = python(tmp_path, "-m", "code", "-q", stdin=file)
        else:
            result = python(tmp_path, "-", **({"input": SCRIPT} if way == "piped" else {"stdin": file}))
    assert "42" in result.stdout.split(), result.stderr


AWKWARD = """\
import glisk as ti
print(f"{1 + 1!r:>{3}}" "-" f"{[4][0]}", b"bytes")  # a comment

try:
    @ti.data_oriented
    class Body:
        @ti.kernel
        def weigh(self, n: int) -> int:
            'The sum of the odd numbers.'
            total = (0 +
                     0)

            for i in range(n):
                if i % 2 == 0: continue
                total += i
            print(f"{total} {{in all}}")
            return total
finally:
    pass
Body().weigh(6)

@ti.kernel
def broken():
    x = [1,
         2]

    # the line below is wrong
    x[0] = missing
broken()
"""


def test_a_piped_script_keeps_its_meaning_and_its_line_numbers(tmp_path):
    result = python(tmp_path, "-u", "-", input=AWKWARD)
    assert result.stdout.splitlines() == ["  2-4 b'bytes'", "9 {in all}"], result.stderr
    assert "<stdin>:28:" in result.stderr and "x[0] = missing" in result.stderr


def test_exec_finds_its_text(ti, tmp_path):
    for number in 1, 2:
        text, names = ANSWER.format(number), {"ti": ti}
        exec(text, names)
        assert names["answer"]() == 2 * number
    exec("@ti.kernel\ndef literal() -> int:\n    return 7", names)
    assert names["literal"]() == 7
    path = tmp_path / "kernels.py"
    path.write_text(ANSWER.format(4))
    exec(path.read_text(), names)
    assert names["answer"]() == 8
    exec(
        textwrap.dedent("""
            @ti.kernel
            def indented() -> int:
                return 9
        """),
        names,
    )
    assert names["indented"]() == 9


def test_exec_of_a_text_that_nothing_holds(ti):
    names = {"ti": ti}
    twins = "@ti.kernel\ndef pick(a: int, b: int) -> int:\n    return {}\nkernels.append(pick)\n"
    exec("kernels = []\n" + twins.format("a - b") + twins.format("b - a"), names)
    assert [kernel(5, 3) for kernel in names["kernels"]] == [2, -2]


def test_a_text_that_is_gone_says_so(ti):
    names = {}
    exec(f"def late() -> int:\n    return {2 * 617}", names)
    with pytest.raises(ti.TaichiCompilationError, match=r"(?s)source of `late` in <string>, line 1.*Keep the text"):
        ti.kernel(names["late"])()
