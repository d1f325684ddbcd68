"""Edits to functions and main loops under `glisk run --watch`, and the pause after one that fails."""

import json
import os
import subprocess
import sys
import textwrap
import time

import pytest

from tests.runtime.reloads import rate, starter


@pytest.fixture
def start(tmp_path):
    with starter(tmp_path) as start:
        yield start


def test_plain_functions_methods_properties_and_wrapped_functions(start):
    program = start(
        """
        import functools
        from helpers import doubled
        def logged(function):
            @functools.wraps(function)
            def wrapper(*arguments):
                return function(*arguments)
            return wrapper
        @logged
        def wrapped(x, by=1):
            return x + by
        def outer(step):
            def inner(x):
                return x + step
            return inner
        class Base:
            def name(self):
                return "base"
        class Thing(Base):
            def name(self):
                return "thing"
            @property
            def size(self):
                return 3
            @staticmethod
            def fixed():
                return 4
        thing, held = Thing(), []
        while True:
            held = held or [outer(10), thing.name, doubled]
            answer()
        """,
        helpers="def doubled(x):\n    return 2 * x\n",
    )
    values = "[wrapped(5), held[0](5), thing.name(), thing.size, Thing.fixed(), held[2](5)]"
    assert program.ask(values) == [6, 15, "thing", 3, 4, 10]
    said = program.edit(("x + by", "x * by"), ("by=1", "by=7"), ("x + step", "x - step"), ("return 3", "return 30"))
    assert "replaced" in said and "Thing.size" in said
    program.edit(('"thing"', 'super().name() + "!"'), ("return 4", "return 40"))
    program.edit(("2 * x", "x + x + 1"), file="helpers.py")
    assert program.ask(values) == [35, -5, "base!", 30, 40, 11]


COUNTER = """
    total = ti.field(ti.i32, ())
    @ti.kernel
    def add(amount: int):
        total[None] += amount
    def step():
        add(1)
    while True:
        step()
        answer()
"""


def test_kernels_are_added_renamed_and_given_other_parameters_with_their_callers(start):
    program = start(COUNTER)
    new = "@ti.kernel\ndef more():\n    total[None] += 100\ndef step():\n    more()"
    for pairs, expected in [
        ([("add(1)", "add(2)")], 2),
        ([("def step():", new)], 102),
        ([("more", "extra")], 102),
        ([("amount: int", "amount: int, times: int"), ("+= amount", "+= amount * times"), ("(2)", "(2, 3)")], 106),
        ([("amount: int", "amount: ti.math.ivec2"), ("amount *", "amount.sum() *"), ("(2, 3)", "((1, 4), 3)")], 115),
    ]:
        program.edit(*pairs)
        assert rate(program) == expected


def test_a_program_follows_its_own_body_its_helpers_and_its_kernels(start):
    program = start("""
        total = ti.field(ti.i32, ())
        @ti.kernel
        def add(amount: int):
            total[None] += amount
        def helper():
            add(100)
        @ti.program
        def step():
            for _ in range(2):
                add(1)
            helper()
        while True:
            step()
            answer()
    """)
    for pair, expected in [(("(2)", "(3)"), 103), (("(100)", "(200)"), 203), (("+= amount", "+= 2 * amount"), 406)]:
        program.edit(pair)
        assert rate(program) == expected


def test_an_edit_to_a_running_loop_that_cannot_be_replaced_restarts(start):
    program = start(COUNTER.replace("    while True:", "    def main():\n      while locals() == {}:") + "    main()")
    program.save(("    step()", "    step(), step()"))
    assert "which is running, has changed" in program.hear("restarting")


def test_a_loop_inside_main_keeps_its_locals_and_gains_new_ones(start):
    program = start("""
        def main(limit):
            count, speed, seen = 0, 1, []
            def scaled():
                return count * speed
            with open(__file__) as source:
                while count < limit:
                    count += 1
                    answer()
                else:
                    return "ran out"
                return "left"
        print(repr(main(10**6)).replace("'", '"'), flush=True)
    """)
    program.edit(("count += 1", "count += 10\n            last: int = count"))
    assert rate(program, "count") == 10 and program.ask("last == count and not source.closed")
    program.edit(("0, 1, []", "-5, 3, []"), expect="`count` keeps the value that the program has given it")
    assert program.ask("scaled() == count * 3 > 0")
    program.edit(("    def scaled", "    skipped = 0\n    def scaled"), ("last: int = count", "skipped += 1"))
    skip = "\n            ".join(["skipped += 1", "if skipped % 2: continue", "if seen: break"])
    program.edit(("skipped += 1", skip), ('"left"', '"broke"'))
    assert rate(program, "count") == 20
    program.ask("seen.append(1)")
    assert json.loads(program.process.stdout.readline()) == "broke"


APP = """
    from __future__ import annotations
    import glisk as ti
    from console import answer
    @ti.data_oriented
    class App:
        def __init__(self, speed: int = 1):
            self.speed, self.__trips = speed, 0
            self.total = ti.field(ti.i32, ())
        @ti.kernel
        def step(self):
            self.total[None] += self.speed
        def run(self):
            with ti.GUI("App", 8) as gui:
                try:
                    for episode in range(10**6):
                        times = 1
                        while gui.running:
                            self.__trips += 1
                            for _ in range(times):
                                self.step()
                            gui.show()
                            answer()
                            if self.__trips % 2:
                                break
                finally:
                    print("bye")
"""


def test_nested_loops_in_a_method_of_an_imported_class(start):
    program = start("from app import App\ndef main():\n    app = App(2)\n    app.run()\nmain()\n", app=APP)
    for file, pair, expected in [
        ("app.py", ("range(times)", "range(times + 1)"), 4),
        ("app.py", ("times = 1", "times = 2"), 6),
        ("main.py", ("App(2)", "App(speed=5)"), 15),
        ("app.py", ("= speed, 0", "= 2 * speed, 0"), 30),
        ("app.py", ("    def run(self):\n", "    # moved\n\n    def run(self):\n        more = 7\n"), 30),
        ("app.py", ("times + 1", "more"), 70),
    ]:
        program.edit(pair, file=file)
        program.ask("0"), program.ask("0")  # the outer loop comes round
        assert rate(program, "self.total[None]") == expected, pair


def test_kernels_and_closures_inside_main_take_up_its_other_locals(start):
    program = start("""
        from dataclasses import dataclass
        @dataclass
        class Settings:
            gain: int = 1
        def main():
            total, settings, spare = ti.field(ti.i32, ()), Settings(), 20
            @ti.kernel
            def add():
                total[None] += settings.gain
            def step():
                add()
            while True:
                step()
                answer()
        if __name__ == "__main__":
            main()
    """)
    for pairs, expected in [
        ([("settings.gain", "settings.gain + spare")], 21),
        ([("Settings(), 20", "Settings(3), 30")], 33),
        ([("gain: int = 1", "gain: int = 1\n    bias: int = 100"), ("+ spare", "+ spare + settings.bias")], 133),
        (
            [
                (
                    "    def step():\n        add()",
                    "    times = 2\n    def step():\n        for _ in range(times): add()",
                )
            ],
            266,
        ),
        ([("while True:", "while spare:"), ("times = 2", "times = 3")], 399),
    ]:
        program.edit(*pairs)
        assert rate(program) == expected, pairs


def test_a_for_loop_goes_on_from_the_number_that_it_has_reached(start):
    program = start("""
        END, numbers = 100_000, []
        for n in range(END):
            numbers.append(n)
            answer()
    """)
    program.edit(("END, numbers = 100_000", "END, numbers = 200_000"))
    program.edit(("range(END)", "range(0, END + 1)"))
    assert program.ask("numbers == list(range(n + 1)) and n > 1")


LOOPS = """
    import json, sys, traceback
    def search(limit):
        global calls
        calls += 1
        for i in range(limit):
            for j in range(3):
                if j == 1:
                    continue
                try:
                    if i * j == 6:
                        return i, j
                    if i == 4:
                        break
                finally:
                    log.append((i, j, [show for show in range(j)]))
            else:
                log.append("else")
                if i == 1:
                    continue
                show = i
        else:
            return "none"
    class Private:
        def __init__(self):
            "A docstring."
            self.__count = 0
        def run(self):
            while (running := self.__count) < 3:
                self.__count += 1
            return running, self.__init__.__doc__
    def fail():
        for running in [1, 0]:
            1 / running
    calls, log = 0, []
    for k in range(3):
        def named():
            pass
        try:
            fail()
        except ZeroDivisionError as error:
            places = [(each.name, each.lineno, each.colno) for each in traceback.extract_tb(error.__traceback__)]
    print(json.dumps([search(2), search(9), log, calls, Private().run(), k, named.__qualname__, places]))
"""


def test_rewritten_loops_mean_what_they_mean_in_python(tmp_path):
    (tmp_path / "loops.py").write_text(textwrap.dedent(LOOPS))
    plain, watched = (
        subprocess.run([sys.executable, *command, "loops.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
        for command in ([], ["-m", "glisk", "run", "--watch"])
    )
    assert json.loads(watched.stdout) == json.loads(plain.stdout)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("    add(1)", "    add(1 // 0)", "ZeroDivisionError"),
        ("amount: int", "amount: int, other: int", "is missing `other`"),
        ("total[None] += amount", "total[None] += amount\n    assert amount < 0, 'too much'", "too much"),
    ],
)
def test_an_exception_after_an_edit_pauses_the_program_until_a_good_save(start, old, new, words):
    program = start(COUNTER.replace("    total =", "    ti.init(debug=True)\n    total ="))
    before = program.ask("total[None]")
    program.save((old, new))
    time.sleep(0.5)
    while "Paused" not in (said := program.said()):
        program.process.stdin.write("0\n"), program.process.stdin.flush()
        time.sleep(0.2)
    assert words in said and f"line {program.line_of('    step()')}, in <module>" in said and "reload/" not in said
    program.save(("def step():", "def step(:"))
    assert "still paused" in program.hear("Not reloaded", nudge=False)
    program.save(("def step(:", "def step():"), (new, old))
    program.hear("reloaded in", nudge=False)
    program.process.stdin.write("total[None]\n"), program.process.stdin.flush()
    assert next(filter(None, map(json.loads, program.process.stdout))) > before


def test_an_exception_that_the_program_waits_for_still_ends_its_loop(start):
    program = start("""
        def main():
            while True:
                answer()
        try:
            main()
        except ZeroDivisionError:
            print(7)
    """)
    program.edit(("        answer()", "        answer(); edited = True"))
    assert program.ask("1 / 0") == 7


def test_an_exception_before_any_edit_ends_the_program(start):
    program = start(COUNTER)
    print("1 / 0", file=program.process.stdin, flush=True)
    assert program.process.wait(60) == 1
    assert "ZeroDivisionError" in (said := program.said()) and "reload" not in said.replace(str(program.folder), "")


def test_a_library_that_a_pth_file_adds_is_not_watched(tmp_path):
    code = "import sys, library, own; from glisk.runtime.reload import originals as o"
    code += "; print([module.__name__ for module, _ in o.user_modules()])"
    environment = os.environ | {"PYTHONUSERBASE": str(tmp_path / "user")}
    ask = [sys.executable, "-c", "import site; print(site.getusersitepackages())"]
    packages = subprocess.check_output(ask, env=environment, text=True).strip()
    for folder in (packages, tmp_path / "elsewhere", tmp_path / "project" / "src"):
        os.makedirs(folder)
    with open(os.path.join(packages, "links.pth"), "w") as file:
        print(tmp_path / "elsewhere", tmp_path / "project" / "src", sep="\n", file=file)
    (tmp_path / "elsewhere" / "library.py").touch()
    (tmp_path / "project" / "src" / "own.py").touch()
    (tmp_path / "project" / "script.py").write_text(f"import site; site.addsitedir({packages!r}); {code}")
    watched = subprocess.check_output([sys.executable, tmp_path / "project" / "script.py"], env=environment, text=True)
    assert watched.strip() == "['own', '__main__']"


def test_files_that_are_saved_one_after_another_take_effect_together(start):
    program = start(
        """
        import os
        import other
        total = ti.field(int, ())

        def save_the_other():
            if os.path.exists("second"):
                os.replace("second", "other.py")
            return 0

        @ti.kernel
        def add():
            total[None] += other.STEP * 2

        while True:
            add()
            answer()
        """,
        other="STEP = 5\n",
    )
    (program.folder / "second").write_text("STEP = 10\n")
    said = program.edit(("STEP * 2", "STEP + ti.static(save_the_other())"))
    assert said.count("reloaded") == 1 and "STEP" in said
    assert rate(program) == 10
    assert program.ask("total[None]") % 10 == 0
