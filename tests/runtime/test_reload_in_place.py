"""Edits to host code under `glisk run --watch`, in real processes that go round their loop once for each line sent."""

import json
import os
import subprocess
import sys
import textwrap
import time

import pytest

# Each trip answers one question, or lets the loop come round.
CONSOLE = """\
import json
import sys


def answer():
    caller, line = sys._getframe(1), sys.stdin.readline()
    if not line:
        sys.exit()
    print(json.dumps(eval(line, caller.f_globals | caller.f_locals)), flush=True)
"""
HEAD = "import glisk as ti\nimport numpy as np\nfrom console import answer\nti.init()\n"


class Program:
    def __init__(self, folder, files, environment):
        self.folder, self.files, self._heard = folder, files, 0
        for name, text in (files | {"console.py": CONSOLE}).items():
            (folder / name).write_text(text)
        command = [sys.executable, "-m", "glisk", "run", "--watch", "--headless", "main.py"]
        with open(folder / "stderr", "w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self.process = subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes)
        self.ask("0")

    def ask(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, self.said()
        return json.loads(answer)

    def said(self):
        text = (self.folder / "stderr").read_text()
        text, self._heard = text[self._heard :], len(text)
        return text

    def save(self, *pairs, file="main.py"):
        for old, new in pairs:
            assert old in self.files[file], old
            self.files[file] = self.files[file].replace(old, new)
        (self.folder / "saving").write_text(self.files[file])
        os.replace(self.folder / "saving", self.folder / file)

    def hear(self, *words, nudge=True):
        """What it says up to one of the words. It is kept going round meanwhile, unless it is paused."""
        text, deadline = "", time.monotonic() + 60
        while not any(word in (text := text + self.said()) for word in words):
            assert time.monotonic() < deadline and self.process.poll() is None, text
            time.sleep(0.03)
            if nudge and not any(word in (text := text + self.said()) for word in words):
                self.ask("0")
        return text

    def edit(self, *pairs, file="main.py", expect="reloaded in"):
        self.save(*pairs, file=file)
        said = self.hear("reloaded", "restarted")
        assert expect in said, said
        return said

    def line_of(self, text):
        return next(k for k, line in enumerate(self.files["main.py"].splitlines(), 1) if text in line)


@pytest.fixture
def start(tmp_path):
    started = []

    def start(source, **others):
        files = {f"{name}.py": textwrap.dedent(text) for name, text in others.items()}
        started.append(Program(tmp_path, files | {"main.py": HEAD + textwrap.dedent(source)}, os.environ))
        return started[-1]

    yield start
    for program in started:
        with program.process:
            program.process.kill()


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


def rate(program, expression="total[None]"):
    """How much it grows in a trip. It must not have started again."""
    first, second = program.ask(expression), program.ask(expression)
    assert first > second - first
    return second - first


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


SOLVER = """
    DT, SIZE = 8, 3
    class Base:
        def __init__(self, width):
            self.width = width
    @ti.data_oriented
    class Solver(Base):
        def __init__(self, size, scale=1):
            super().__init__(2 * size)
            self.dt, self.dial = DT, 5
            half = self.dt // 2
            self.push = half * scale
            self.x = ti.field(ti.i32, size)
            self.reset()
        def reset(self):
            self.x.fill(1000)
        @ti.kernel
        def step(self):
            for i in self.x:
                self.x[i] += self.push
    def main():
        one, others = Solver(SIZE), [Solver(2, scale) for scale in (10, 100)]
        while True:
            for solver in (one, *others):
                solver.step()
            answer()
    main()
"""


def test_settings_in_init_reach_live_instances_unless_the_program_has_changed_them(start):
    program = start(SOLVER)
    program.ask("setattr(one, 'dial', 6)")
    said = program.edit(("= DT, 5", "= DT // 2, 7"))
    assert "set self.dt" in said and "`self.dial` keeps the value that the program has given it" in said
    assert program.ask("[(each.dt, each.dial, each.push) for each in (one, *others)]") == [
        [4, 6, 2],
        [4, 7, 20],
        [4, 7, 200],
    ]
    program.edit(("DT, SIZE = 8", "DT, SIZE = 16"), ("scale=1)", "scale=3)"), ("(10, 100)", "(10, 50)"))
    assert [rate(program, f"{name}.x[0]") for name in ("one", "others[0]", "others[1]")] == [12, 40, 200]


def test_new_attributes_and_fields_and_a_constructors_new_arguments(start):
    program = start(SOLVER)
    program.edit(
        (
            "        self.reset()",
            "        self.age = ti.field(ti.i32, size)\n        self.age.fill(50)\n        self.reset()",
        ),
        ("self.x.fill(1000)", "self.x.fill(-1)\n        self.resets = 0"),
        ("+= self.push", "+= self.push\n            self.age[i] += 1"),
    )
    assert rate(program, "one.age[2]") == 1 and program.ask("[one.age[0] > 50, one.resets]") == [True, 0]
    program.edit(("SIZE = 8, 3", "SIZE = 8, 5"), expect="what overlaps is kept, and the rest is zero")
    x, width = program.ask("[one.x.to_numpy().tolist(), one.width]")
    assert width == 10 and x[0] == x[2] > 1000 > x[3] == x[4] > 0


ARRAYS = """
    from glisk import field as make
    import sizes
    N = 2
    @ti.dataclass
    class Particle:
        mass: ti.i32
        spin: ti.i32
    grid = make(ti.i32, (N, 3))
    vectors = ti.Vector.ndarray(2, ti.i32, N)
    particles = Particle.field(shape=2)
    placed = ti.field(ti.i32)
    ti.root.dense(ti.i, N).place(placed)
    def maker(n):
        hidden = ti.field(ti.i32, n)
        @ti.kernel
        def bump() -> int:
            hidden[0] += 1
            return hidden[0] * 10 + hidden.shape[0]
        return bump
    bump = maker(N)
    @ti.kernel
    def total() -> float:
        result = 0.0
        for i, j in grid:
            result += grid[i, j] + 100
        return result
    holder = []
    while True:
        holder = holder or [grid, vectors]
        answer()
"""


def test_arrays_keep_what_overlaps_through_changes_of_size_type_and_members(start):
    program = start(ARRAYS, sizes="import glisk as ti\nN = 7\n")
    program.ask("grid.from_numpy(np.arange(6).reshape(2, 3)), vectors.fill(3), particles.fill(4), placed.fill(5)")
    assert program.ask("[total(), bump()]") == [615, 12]
    assert "shape" not in program.edit(("N = 7", "N = 8"), file="sizes.py")

    said = program.edit(("N = 2", "N = 3"))
    assert "`grid`: i32 of shape (3, 3), from i32 of shape (2, 3); what overlaps is kept, and the rest is zero." in said
    contents = "[each.to_numpy().tolist() for each in (*holder, placed)]"
    assert program.ask(contents) == [[[0, 1, 2], [3, 4, 5], [0, 0, 0]], [[3, 3], [3, 3], [0, 0]], [5, 5, 0]]
    assert program.ask("[total(), bump()]") == [915, 23]

    program.edit(("make(ti.i32, (N, 3))", "make(ti.f32, (N, 2))"), ("ndarray(2,", "ndarray(3,"), ("placed", "renamed"))
    program.ask("grid.__setitem__((2, 0), 0.5)")
    assert program.ask(contents.replace("placed", "renamed")) == [
        [[0, 1], [3, 4], [0.5, 0]],
        [[3, 3, 0], [3, 3, 0], [0, 0, 0]],
        [5, 5, 0],
    ]
    assert program.ask("total()") == 608.5

    program.edit(("    spin: ti.i32", "    charge: ti.f32\n    spin: ti.f32"))
    members = program.ask("{name: values.tolist() for name, values in particles.to_numpy().items()}")
    assert members == {"mass": [4, 4], "charge": [0, 0], "spin": [4, 4]}


def test_arrays_that_are_swapped_aliased_or_passed_in_stay_apart(start):
    program = start("""
        N = 2
        class Holder:
            def __init__(self, given):
                self.given = given
        def listed(*arrays):
            return list(arrays)
        def seed():
            a.fill(1), b.fill(2)
            return 0
        a, b = ti.field(ti.i32, N), ti.field(ti.i32, N)
        pair, holder, seeded = listed(a, b), Holder(ti.field(ti.i32, N)), seed()
        chosen = listed(a)[0]
        while True:
            answer()
    """)
    program.ask("pair.reverse(), a.fill(5), holder.given.fill(7)")
    assert "`seeded` keeps its value" in program.edit(("N = 2", "N = 3"))
    contents = "[each.to_numpy().tolist() for each in (*pair, holder.given)]"
    assert program.ask(contents) == [[2, 2, 0], [5, 5, 0], [7, 7, 0]]
    program.edit(("chosen = listed(a)", "c = ti.field(ti.i32, 9)\nchosen = listed(c)"))
    assert program.ask("[a.shape, chosen is c]") == [[3], True]


def test_a_class_added_by_one_save_is_followed_by_the_next_and_kernels_can_make_instances(start):
    program = start("""
        class Point:
            def __init__(self, x):
                self.x = x
        @ti.kernel
        def run(x: int) -> int:
            return Point(x).x
        crowd = [Point(k) for k in range(100)]
        while True:
            answer()
    """)
    assert program.ask("run(3)") == 3
    program.edit(("crowd =", "class New:\n    def __init__(self):\n        self.y = 1\nnew = New()\ncrowd ="))
    program.edit(("self.y = 1", "self.y = 2"))
    assert program.ask("new.y") == 2
    program.save(("self.x = x", "self.x = x + 1"))
    assert "a live `Point` cannot be set up again" in program.hear("restarting")


@pytest.mark.parametrize(
    ("set_up", "outcome"),
    [
        (
            "class Box:\n def __init__(self): self.make()\n def make(self): self.x = ti.field(int, N)\nx = Box().x",
            "reloaded",
        ),
        ("def make():\n global x\n x = ti.field(int, N)\nmake()", "restarted"),
        ("def make(n):\n global x\n x = ti.field(int, 1 * n)\nmake(N)", "restarted"),
        ("if N:\n x = ti.field(int, N)\n x.fill(0)", "restarted"),
        ("levels = []\nfor k in range(2):\n levels.append(ti.field(int, N + k))\nx = levels[0]", "reloaded"),
    ],
)
def test_an_array_follows_its_size_wherever_the_set_up_allocates_it(start, set_up, outcome):
    program = start(f"N = 2\n{set_up}\ngui = ti.GUI('Test', 8)\nwhile True:\n gui.show()\n answer()\n")
    program.ask("x.fill(4)")
    program.edit(("N = 2", "N = 3"), expect=f"{outcome} in")
    assert program.ask("x.to_numpy().tolist()") == [4, 4, 0]


def test_imported_names_follow_unless_the_program_or_the_module_has_its_own(start):
    program = start(
        """
        from some import A, B
        from every import *
        def own():
            return "main"
        while True:
            answer()
        """,
        some="A = 1\nB = 2\n",
        every="C = 3\ndef own():\n    return 'other'\n",
    )
    program.ask("setattr(__import__('__main__'), 'B', 50)")
    program.edit(("1", "10"), ("2", "20"), file="some.py")
    program.edit(("C = 3", "C, D = 30, 40"), file="every.py")
    assert program.ask("[A, B, C, D, own()]") == [10, 50, 30, 40, "main"]


def test_a_broken_save_leaves_arrays_instances_and_the_loop_as_they_were(start):
    program = start(SOLVER)
    edits = (
        ("8, 3", "80, 5"),
        ("solver.step()", "pass"),
        ("        self.reset()", "        self.x.fill(7)\n        self.reset()"),
    )
    program.edit(*edits, ("+= self.push", "+= self.push @ 2"), expect="Not reloaded")
    assert program.ask("[DT, one.dt, one.width, one.x.shape]") == [8, 8, 6, [3]]
    assert rate(program, "one.x[0]") == 4 and program.ask("one.x[0]") > 1000


def test_set_up_runs_again_only_where_that_is_harmless(start, tmp_path):
    program = start("""
        G = 2
        gravity, x = ti.field(ti.i32, ()), ti.field(ti.i32, ())
        @ti.kernel
        def place(start: int):
            x[None] = start
        @ti.kernel
        def fall():
            x[None] += gravity[None]
        def note(value):
            with open("log.txt", "a") as file:
                print(value, file=file)
        gravity[None] = G
        place(1000)
        note(G)
        noted = note(0)
        while True:
            fall()
            answer()
    """)
    said = program.edit(("G = 2", "G = 3"), ("place(1000)", "place(0)"))
    assert "`gravity[None] = G`, has run again" in said and "it would overwrite the simulation's arrays" in said
    assert f"main.py:{program.line_of('note(G)')} ran with the old `G`" in said
    assert rate(program, "x[None]") == 3 and program.ask("x[None]") > 1000
    assert (tmp_path / "log.txt").read_text().split() == ["2", "0"]
    program.save(("note(0)", "note(1)"))
    assert "`noted = note(1)` opens a file" in program.hear("restarting")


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
