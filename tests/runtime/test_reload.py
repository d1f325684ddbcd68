"""Hot reload, by editing the files of a real running process."""

import json
import os
import queue
import re
import subprocess
import sys
import threading
import time

import pytest

MAIN = """\
import json
import sys

import glisk as ti
import physics
from physics import DRAG, pull

ti.init(debug=True, hot_reload="--plain" in sys.argv)

N = 4
SCALE = 2
TWICE = SCALE * 2
history = [SCALE]
history.append(0)
state = ti.field(ti.i32, ())


def allocate(count):
    return ti.field(ti.i32, count * 2)


cells = allocate(N)


@ti.kernel
def tick() -> ti.i32:
    state[None] += 1
    return state[None]


@ti.kernel
def plain(x: ti.i32) -> ti.i32:
    return x + 100


@ti.kernel
def constants() -> ti.i32:
    return TWICE * 100 + DRAG * 10 + physics.LIFT


@ti.kernel
def imported(x: ti.i32) -> ti.i32:
    return pull(x)


@ti.kernel
def pick(values: ti.template()) -> ti.i32:
    return values[0]


@ti.kernel
def poke(i: ti.i32):
    cells[i] = 1


@ti.data_oriented
class Body:
    MASS = 3

    @ti.func
    def weight(self):
        return self.MASS * 10

    @ti.kernel
    def weigh(self) -> ti.i32:
        return self.weight()


def make(step):
    bonus = 7
    spare = 1000
    whole = ti.i32

    @ti.kernel
    def made(x: whole) -> whole:
        return x + step + bonus

    return made


body, first, second = Body(), make(10), make(20)


def values():
    return {
        "plain": plain(1),
        "constants": constants(),
        "imported": imported(1),
        "picked": [pick((5,)), pick((6, 7))],
        "weight": body.weigh(),
        "made": [first(1), second(1)],
    }


for line in sys.stdin:
    try:
        answer = eval(line)
    except Exception as error:
        answer = str(error)
    print(json.dumps(answer), flush=True)
"""

PHYSICS = """\
import glisk as ti

DRAG = 1
LIFT = 2


@ti.func
def pull(x):
    return x * 5
"""

START = {"plain": 101, "constants": 412, "imported": 5, "picked": [5, 6], "weight": 30, "made": [18, 28]}
COUNTS = "{k.__name__: k.variants for k in (plain, constants, imported, pick, Body.weigh, first)}"


class Program:
    """A process that evaluates each line it is sent."""

    def __init__(self, folder, command):
        self.folder = folder
        for name, text in (("main.py", MAIN), ("physics.py", PHYSICS)):
            (folder / name).write_text(text)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        environment = os.environ | {"GLISK_HEADLESS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        self.process = subprocess.Popen([sys.executable, *command], cwd=folder, env=environment, text=True, **pipes)
        self.errors = queue.Queue()
        self.reader = threading.Thread(target=lambda: list(map(self.errors.put, self.process.stderr)), daemon=True)
        self.reader.start()
        self.moment = "tick()"
        assert self.ask("tick()") == 1

    def ask(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        if not answer:  # it has ended
            self.reader.join(10)
            raise AssertionError("".join(self.errors.queue))
        return json.loads(answer)

    def said(self):
        """All that it has written to stderr since last asked."""
        print("print('<end>', file=sys.stderr, flush=True)", file=self.process.stdin, flush=True)
        self.process.stdout.readline()
        return "".join(iter(lambda: self.errors.get(timeout=10), "<end>\n"))

    def edited(self, *pairs, file="main.py"):
        text = (self.folder / file).read_text()
        for old, new in pairs:
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        return text

    def edit(self, *pairs, file="main.py"):
        return self.save(self.edited(*pairs, file=file), file)

    def save(self, text, file="main.py"):
        # By rename, so that a busy machine cannot catch the file empty.
        (self.folder / "saving").write_bytes(text.encode())
        os.replace(self.folder / "saving", self.folder / file)
        return self.verdict()

    def verdict(self):
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            self.ask(self.moment)
            if "reloaded" in (text := self.said()):
                return text
            time.sleep(0.02)
        pytest.fail("the save was not noticed")

    def stop(self):
        self.process.stdin.close()
        try:
            assert self.process.wait(30) == 0
        finally:
            self.process.kill()


@pytest.fixture
def start(tmp_path):
    folder, started = tmp_path / "déjà vu", []
    folder.mkdir()

    def start(*command):
        started.append(Program(folder, command))
        return started[-1]

    yield start
    for program in started:
        program.stop()


@pytest.fixture
def program(start):
    program = start("main.py", "--plain")
    assert program.ask("values()") == START
    return program


def test_each_kind_of_edit_compiles_only_what_depends_on_it(start):
    program = start("-m", "glisk", "run", "--watch", "main.py")
    assert program.ask("values()") == START
    expected = dict(START)
    (program.folder / "extra.py").write_text("import glisk as ti\n@ti.func\ndef negated(x):\n    return -x\n")
    new_function = "from extra import negated\n@ti.func\ndef cube(x):\n    return x * x * x\n\nN = 4"
    new_method = "@ti.func\n    def tare(self):\n        return 2\n\n    @ti.func"
    new_inner = "whole = ti.i32\n\n    @ti.func\n    def stride():\n        return step * 3\n"
    for file, pairs, kernel, values in [
        ("main.py", [("x + 100", "x + 200")], "plain", {"plain": 201}),
        ("main.py", [("SCALE = 2", "SCALE = 3")], "constants", {"constants": 612}),
        ("physics.py", [("DRAG = 1", "DRAG = 4")], "constants", {"constants": 642}),
        ("physics.py", [("LIFT = 2", "LIFT = DRAG + 1")], "constants", {"constants": 645}),
        ("physics.py", [("x * 5", "x * 6")], "imported", {"imported": 6}),
        ("main.py", [("values[0]", "values[-1]")], "pick", {"picked": [5, 7]}),
        ("main.py", [("MASS * 10", "MASS * 11")], "weigh", {"weight": 33}),
        ("main.py", [("MASS = 3", "MASS = 4")], "weigh", {"weight": 44}),
        (
            "main.py",
            [("@ti.func", new_method), ("self.weight()", "self.weight() - self.tare()")],
            "weigh",
            {"weight": 42},
        ),
        ("main.py", [("x + step + bonus", "x * step")], "made", {"made": [10, 20]}),
        ("main.py", [("x * step", "x - step + bonus")], "made", {"made": [-2, -12]}),
        ("main.py", [("whole = ti.i32\n", new_inner), ("x - step", "stride()")], "made", {"made": [37, 67]}),
        ("main.py", [("N = 4", new_function), ("x + 200", "negated(cube(x + 1))")], "plain", {"plain": -8}),
        ("extra.py", [("-x", "-2 * x")], "plain", {"plain": -16}),
    ]:
        before = program.ask(COUNTS)
        assert re.search(f"compiled {kernel}[;\n]", program.edit(*pairs, file=file)), pairs
        expected |= values
        assert program.ask("values()") == expected, pairs
        assert [name for name, count in program.ask(COUNTS).items() if count != before[name]] == [kernel]
    assert program.ask("make(100)(0)") == 307
    assert program.ask("tick()") > 14


def test_a_save_reaches_a_kernel_whose_values_have_been_changing(program):
    for mass in (4, 5):
        assert program.ask(f"setattr(body, 'MASS', {mass}) or body.weigh()") == mass * 10
    assert "compiled weigh" in program.save(MAIN.replace("self.MASS * 10", "self.MASS * 100"))
    before = program.ask("Body.weigh.variants")
    for mass in (6, 3):
        assert program.ask(f"setattr(body, 'MASS', {mass}) or body.weigh()") == mass * 100
    assert program.ask("Body.weigh.variants") == before


def test_comments_compile_nothing_and_errors_follow_the_lines(program):
    line = MAIN.splitlines().index("    cells[i] = 1") + 1
    assert f"main.py:{line}:" in program.ask("poke(99)")
    before = program.ask(COUNTS)
    for added in (1, 2):
        assert "nothing to compile" in program.save("# a note\n" * added + MAIN)
        assert f"main.py:{line + added}:" in program.ask("poke(99)")
    assert (program.ask(COUNTS), program.ask("poke.variants")) == (before, 1)
    line = MAIN.splitlines().index("    return values[0]") + 3
    assert f"main.py:{line}:" in program.ask("pick(())")


def test_a_bad_save_changes_nothing_and_a_later_one_works(program):
    good = ("x + 100", "x + 1")
    for text, wanted in [
        (program.edited(good, ("return pull(x)", "return pull(x")), "    return pull(x\n               ^"),
        ("\0", "main.py cannot be read as Python"),
        (program.edited(good, ("N = 4", "N = 9"), ("x + step", "x @ step")), "x @ step"),
        (program.edited(good, ("SCALE = 2", "SCALE = 9"), ("return pull(x)", "return pull(x) @ 2")), "pull(x) @ 2"),
        (program.edited(good, ("values[0]", "values[1]")), "values[1]"),  # only one specialisation fails
        (program.edited(good, ("SCALE = 2", "SCALE = 2 // 0")), "ZeroDivisionError"),
        (program.edited(good, ("N = 4", "import no_such_module\nN = 4")), "no_such_module"),
        (program.edited(good, ("def constants", "def renamed")), "`constants` is no longer defined"),
        (program.edited(good).partition("    return state[None]")[0], "half-written"),
        ("", "half-written"),
        (program.edited(good, ("ti.field(ti.i32, ())", "ti.field(ti.i32, 3)")), "state[None]"),
        # Without `glisk run`, nothing can replace the running loop, or restart the program.
        (program.edited(good, ("imported(x: ti.i32)", "imported(x: ti.i32, y: ti.i32)")), "`imported` takes other"),
        (program.edited(good, ("answer = str(error)", "answer = None")), "glisk run --watch"),
    ]:
        said = program.save(text)
        assert "Not reloaded" in said and wanted in said
        assert wanted in program.ask("sys.modules['glisk.runtime.frames'].overlay")
        assert program.ask("[values(), SCALE, TWICE, N, cells.shape]") == [START, 2, 4, 4, [8]]
    program.save(MAIN.replace(*good))
    assert program.ask("[plain(1), sys.modules['glisk.runtime.frames'].overlay]") == [2, None]


def test_a_factory_runs_again_and_a_list_is_built_again(program):
    program.edit(("bonus = 7", "bonus = 8"), ("SCALE = 2", "SCALE = 1"), ("plain(1)", "plain(2)"))
    assert program.ask("[values(), history]") == [START | {"plain": 102, "constants": 212, "made": [19, 29]}, [1, 0]]


def test_the_ways_that_editors_save(program):
    path = program.folder / "main.py"

    def write_twice(text):
        path.write_text(text[:300])
        path.write_text(text)

    def keep_a_backup(text):
        path.rename(program.folder / "main.py~")
        path.write_text(text)

    def with_crlf_and_a_mark(text):
        path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))

    for number, write in enumerate((write_twice, keep_a_backup, with_crlf_and_a_mark)):
        write(MAIN.replace("x + 100", f"x + {number}"))
        while "Not reloaded" in program.verdict():
            pass  # it saw the file half-written
        assert program.ask("values()") == START | {"plain": 1 + number}


def test_with_a_window_a_reload_waits_for_the_frame(program):
    error = program.ask("globals().update(gui=ti.GUI('test', (320, 160), show_gui=False))")
    assert error is None, error
    program.moment = "gui.show()"
    program.ask(program.moment)
    (program.folder / "main.py").write_text(MAIN.replace("x + 100", "x + 1"))
    while not program.ask("sys.modules['glisk.runtime.reload.reloader'].watch().is_pending"):
        time.sleep(0.02)
    assert program.ask("[plain(1), gui.show(), plain(1)]") == [101, None, 2]


def test_without_watching_edits_never_reach_a_kernel(start):
    program = start("main.py")
    for name in ("main.py", "physics.py"):
        path = program.folder / name
        path.write_text("# moved\n" * 3 + path.read_text().replace("return", "return -1 *"))
    assert program.ask("[values(), make(1)(1)]") == [START, 9]


NESTED = """\
from __future__ import annotations

import json
import sys

import numpy as np

import glisk as ti
from physics import *

WEIGHTS = np.array([1, 2, 3])
SIZE = 3
LOW, HIGH = 1, 2
Result = ti.i32


def total():
    return int(WEIGHTS.sum())


@ti.dataclass
class Pair:
    a: ti.i32

    @ti.func
    def scaled(self, by=HIGH):
        return self.a * by


@ti.data_oriented
class Solver:
    def __init__(self, width):
        self.width = width + 1
        self.x = ti.field(ti.i32, self.width)


def main():
    ti.init(hot_reload=True)
    solver, unused = Solver(width=SIZE), 1000
    Count = ti.i32

    @ti.kernel
    def tick() -> Count:
        solver.x[0] += 1
        return solver.x[0]

    @ti.kernel
    def values(k: Count) -> tuple[Result, Count, Count]:
        return total() / 4, Pair(k).scaled(), DRAG

    for line in sys.stdin:
        print(json.dumps(eval(line)), flush=True)


if __name__ == "__main__":
    main()
"""


def test_a_program_inside_main_with_tables_types_and_dataclasses(start, tmp_path):
    (tmp_path / "déjà vu" / "nested.py").write_text(NESTED)
    program = start("-m", "glisk", "run", "--watch", "nested.py")
    assert program.ask("values(5)") == [1, 10, 1]
    for file, pair, expected in [
        ("nested.py", ("[1, 2, 3]", "[1, 2, 7]"), [2, 10, 1]),
        ("nested.py", ("Result = ti.i32", "Result = ti.f32"), [2.5, 10, 1]),
        ("nested.py", ("HIGH = 1, 2", "HIGH = 1, 3"), [2.5, 15, 1]),
        ("nested.py", ("self.a * by", "self.a + by"), [2.5, 8, 1]),
        ("physics.py", ("DRAG = 1", "DRAG = 6"), [2.5, 8, 6]),
        ("nested.py", (", DRAG", ", DRAG + unused"), [2.5, 8, 1006]),
    ]:
        assert "compiled values" in program.edit(pair, file=file), pair
        assert program.ask("values(5)") == expected
    before = program.ask("tick()")
    assert "i32 of shape (5,), from i32 of shape (4,)" in program.edit(("SIZE = 3", "SIZE = 4"), file="nested.py")
    assert program.ask("[solver.width, solver.x.shape, solver.x[4]]") == [5, [5], 0]
    assert program.ask("tick()") > before


STATEFUL = """\
import json
import sys
from dataclasses import dataclass

import numpy as np

import glisk as ti
from physics import DRAG, pull

ti.init(hot_reload=True)
START = 10
state = ti.field(ti.i32, ())
trail = np.full(1, START, np.int32)


@dataclass
class Settings:
    gain: int = 2


def place():
    state[None] = START
    return 1


@ti.data_oriented
class Base:
    @ti.func
    def sign(self):
        return 1


class Model(Base):
    @ti.func
    def sign(self):
        return -1

    @ti.kernel
    def values(self) -> tuple[ti.i32, ti.i32, ti.i32]:
        return START * settings.gain, self.sign(), pull(DRAG)


@ti.kernel
def advance(cells: ti.types.ndarray()):
    cells[0] += 1
    state[None] += 1


def tick():
    advance(trail)
    return int(trail[0]) - 10


settings = Settings()
placed = place()
model = Model()
gui = ti.GUI("never shown", 8, show_gui=False)
for line in sys.stdin:
    print(json.dumps(eval(line)), flush=True)
"""


@pytest.fixture
def stateful(start, tmp_path):
    (tmp_path / "déjà vu" / "stateful.py").write_text(STATEFUL)
    program = start("stateful.py")
    assert program.ask("model.values()") == [20, -1, 5]
    return program


def test_state_made_from_a_constant_is_not_made_again(stateful):
    said = stateful.edit(("START = 10", "START = -500"), file="stateful.py")
    assert "placed" in said and "trail" in said
    assert stateful.ask("model.values()") == [-1000, -1, 5]
    in_field, in_numpy = stateful.ask("[state[None], int(trail[0])]")
    assert in_field == in_numpy > 10


def test_a_dataclass_default_a_dropped_override_and_a_moved_function(stateful):
    stateful.edit(("gain: int = 2", "gain: int = 3"), file="stateful.py")
    assert stateful.ask("model.values()") == [30, -1, 5]
    stateful.edit(("    @ti.func\n    def sign(self):\n        return -1\n", ""), file="stateful.py")
    assert stateful.ask("model.values()") == [30, 1, 5]

    without_pull = PHYSICS.partition("@ti.func")[0]
    assert "`pull` is no longer defined" in stateful.save(without_pull, "physics.py")
    (stateful.folder / "forces.py").write_text(PHYSICS.replace("x * 5", "x * 7"))
    stateful.edit(("DRAG, pull", "DRAG\nfrom forces import pull"), file="stateful.py")
    assert stateful.ask("model.values()") == [30, 1, 7]


def test_without_watching_an_edit_does_not_reach_a_factory_that_has_never_run(start):
    program = start("main.py")
    factory = "import glisk as ti\ndef make():\n    @ti.kernel\n    def k() -> int:\n        return 1\n    return k\n"
    (program.folder / "factory.py").write_text(factory)
    program.ask("__import__('factory').__name__")
    for edited in (factory.replace("return 1", "return 22"), "# moved\n" + factory, "def broken(:"):
        (program.folder / "factory.py").write_text(edited)
        assert program.ask("__import__('factory').make()()") == 1


def test_a_save_that_imports_a_broken_file_applies_once_that_is_mended(program):
    (program.folder / "extra.py").write_text("OFFSET = (")
    assert "extra.py" in program.edit(("N = 4", "from extra import OFFSET\nN = 4"), ("x + 100", "x + OFFSET"))
    assert "compiled plain" in program.save("OFFSET = 7", "extra.py")
    assert program.ask("plain(1)") == 8


def test_a_kernel_can_use_a_local_that_only_a_function_from_the_same_factory_call_kept(start, tmp_path):
    inner = "@ti.func\n    def stride():\n        return step\n\n    @ti.kernel\n    def made"
    source = MAIN.replace("@ti.kernel\n    def made", inner).replace("x + step + bonus", "stride()")
    (tmp_path / "déjà vu" / "twice.py").write_text(source)
    program = start("twice.py", "--plain")
    assert program.ask("[first(1), second(1)]") == [10, 20]
    program.edit(("return stride()", "return stride() + step"), file="twice.py")
    assert program.ask("[first(1), second(1)]") == [20, 40]
