"""Edits to a program's set-up under `glisk run --watch`: its settings, instances and arrays."""

import pytest

from tests.runtime.reloads import rate, starter


@pytest.fixture
def start(tmp_path):
    with starter(tmp_path) as start:
        yield start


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
    program.edit(("place(", "put("))
    assert program.ask("x[None]") > 1000
    assert (tmp_path / "log.txt").read_text().split() == ["2", "0"]
    program.save(("note(0)", "note(1)"))
    assert "`noted = note(1)` opens a file" in program.hear("restarting")


def test_a_resized_template_goes_on_and_a_fill_runs_again_only_on_an_untouched_field(start):
    program = start("""
        N = 2
        passed, counted, mass = (ti.field(ti.i32, N) for _ in range(3))
        passed.fill(100)
        counted.fill(200)
        mass.fill(300)
        mass[0] = N
        @ti.kernel
        def bump(x: ti.template()):
            x[0] += 1
        trips = 0
        while True:
            bump(passed)
            counted[0] += 1
            trips += 1
            answer()
    """)
    said = program.edit(("N = 2", "N = 3"), expect="compiled bump")
    assert "`passed.fill(100)`, has not run again" in said and "`counted.fill(200)`, has not run again" in said
    trips, *fields = program.ask("[trips, *(each.to_numpy().tolist() for each in (passed, counted, mass))]")
    assert fields == [[100 + trips, 100, 0], [200 + trips, 200, 0], [3, 300, 300]]


def test_what_is_renamed_keeps_its_state_in_place_and_through_a_restart(start):
    program = start("""
        class Tank:
            def __init__(self):
                self.level, self.drops = ti.field(ti.i32, ()), 0
            def fill(self):
                self.level[None] = 100
            def pour(self):
                self.level[None] += 1
                self.drops += 1
        tank, n, seen, dial = Tank(), 0, [], 1
        tank.fill()
        marks = ti.field(ti.i32, 2)
        marks.fill(7)
        gui = ti.GUI("Test", 8)
        while gui.running:
            tank.pour()
            n += 1
            seen.append(n)
            marks[0] += 1
            shown = dial
            gui.show()
            answer()
    """)

    def check(expression):
        trips, *others = program.ask(expression)
        assert trips > check.trips and others == [100 + trips, trips, trips, 7 + trips, 5]
        check.trips = trips

    check.trips = program.ask("[n, setattr(__import__('__main__'), 'dial', 5)]")[0]
    names = ("tank", "vat"), ("drops", "count"), ("seen", "past"), ("marks", "notes"), ("dial", "knob")
    program.edit(*names, (" n,", " k,"), ("n += 1", "k += 1"), ("(n)", "(k)"), expect="`k` carries on from `n`")
    check("[k, vat.level[None], vat.count, len(past), notes[0], knob]")
    program.edit(("gui = ", "marks = ti.field(ti.i32, 2)\ngui = "))
    assert program.ask("[marks is notes, marks[0]]") == [False, 0]
    program.edit(("Tank", "Vat"), ("level", "depth"), ("past", "log"), expect="restarted")
    check("[k, vat.depth[None], vat.count, len(log), notes[0], knob]")
    program.edit(("vat, k", "class Other(Vat):\n    pass\nvat, k"), ("= Vat()", "= Other()"), expect="restarted")
    check("[k, vat.depth[None], vat.count, len(log), notes[0], knob]")


def test_a_kernel_that_fails_for_its_old_arguments_is_refused_unless_they_may_change(start):
    program = start("""
        DIM = 2
        points, wide = ti.Vector.ndarray(DIM, ti.i32, 1), ti.Vector.ndarray(4, ti.i32, 1)
        @ti.kernel
        def push(a: ti.types.ndarray()):
            a[0].x += 1
        def step(given):
            push(given)
        while True:
            step(points)
            label = "one"
            answer()
    """)
    program.edit(("a[0].x += 1", "a[0].xz += 1"), ('"one"', '"two"'), expect="Not reloaded")
    assert program.ask("label") == "one"
    program.edit(("DIM = 2", "DIM = 3"))
    assert rate(program, "points[0].x") == 1 and program.ask("points[0].x > points[0].z > 0")
    program.edit(("a[0].xz", "a[0].w"), ("step(points)", "step(wide)"))
    assert program.ask("wide[0].w") + 1 == program.ask("wide[0].w")


def test_settings_follow_one_by_one_as_do_caches_and_arrays_of_another_kind(start):
    program = start("""
        import dataclasses, functools
        K = 2
        @dataclasses.dataclass
        class Config:
            dial: int = 1
            gain: int = 10
        config, table = Config(), {"dial": 100, "gain": 1000}
        twice = config.gain * 2
        @functools.cache
        def scaled(x):
            return K * x
        x = ti.field(ti.i32, 2)
        while True:
            answer()
    """)
    program.ask("setattr(config, 'dial', 5), table.update(dial=6), scaled(7), x.fill(8)")
    said = program.edit(
        ("gain: int = 10", "gain: int = 20\n    more: int = 30"),
        ('100, "gain": 1000', '101, "gain": 2000'),
        ("K * x", "K * x + 1"),
        ("ti.field(ti.i32, 2)", "ti.ndarray(ti.i32, 3)"),
    )
    assert "`table['dial']` keeps the value" in said and "config.dial" not in said
    assert program.ask("[vars(config), type(config) is Config, twice, table, scaled(7), x.to_numpy().tolist()]") == [
        *({"dial": 5, "gain": 20, "more": 30}, True, 40),
        *({"dial": 6, "gain": 2000}, 15, [8, 8, 0]),
    ]
    program.edit(("K = 2", "K = 3"), ("= 20\n", "= 25\n"))
    assert program.ask("[scaled(7), config.dial, config.gain, twice]") == [22, 5, 25, 50]


def test_state_follows_a_script_into_main_and_out_again(start):
    program = start("""
        if True:
            x, trips, gui = ti.field(ti.i32, ()), 0, ti.GUI("Test", 8)
            while gui.running:
                x[None] += 2
                trips += 1
                gui.show()
                answer()
        # end
    """)
    into = ("if True:", "def main():"), ("# end", "main()  # end")
    for edits in (into, [pair[::-1] for pair in into]):
        before = max(program.ask("trips") for _ in range(5))
        program.edit(*edits, expect="restarted")
        trips, x = program.ask("[trips, x[None]]")
        assert x == 2 * trips > 2 * before
