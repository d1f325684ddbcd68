"""Restarts, of real processes."""

import gzip
import os
import random

import pytest

from tests.runtime.restarts import Program


@pytest.fixture
def start(tmp_path):
    started = []

    def start(source):
        started.append(Program(tmp_path, source, os.environ | {"GLISK_HEADLESS": "1"}))
        return started[-1]

    yield start
    for program in started:
        with program.process:
            program.process.kill()


SIMULATION = """
    @ti.data_oriented
    class Simulation:
        def __init__(self):
            self.rate, self.dial, self.time = 1, 10, 0.0
            self.x = ti.field(ti.i32, 4)
            self.x.fill(100)
            self.table = ti.ndarray(ti.i32, 2)
            self.table.fill(7)
            self.host = np.zeros(2)

        @ti.kernel
        def step(self):
            for i in self.x:
                self.x[i] += self.rate

    def main():
        sim, gui, turns = Simulation(), ti.GUI("Test", 16), 0
        while gui.running:
            sim.step()
            sim.time += 0.5
            sim.host = sim.host + 2
            turns += 1
            gui.show()
            obey()

    main()
"""


def test_what_the_program_changed_carries_on_and_the_rest_follows_the_source(start):
    program = start(SIMULATION)
    program.advance(4)
    program.ask("setattr(sim, 'dial', 11)")
    program.restart(("= 1, 10, 0.0", "= 3, 20, 0.0"), ("fill(7)", "fill(8)"), ("fill(100)", "fill(500)"))
    assert program.ask("sim.x.to_numpy().tolist(), sim.host.tolist()") == [[105] * 4, [10, 10]]
    assert program.ask("turns, sim.time, gui.frame, sim.dial") == [5, 2.5, 5, 11]
    assert program.ask("sim.rate, sim.table[0]") == [3, 8]
    program.advance(2)
    program.restart()
    program.advance(1)
    assert program.ask("sim.x[0], turns, gui.frame, sim.dial") == [114, 8, 8, 11]
    assert "restarting: asked for" in program.said()


def test_arrays_keep_what_overlaps(start):
    program = start("""
        grid = ti.field(ti.f32, (3, 2), offset=(-1, 0))
        bodies = ti.Struct.field({"mass": ti.i32, "place": ti.math.vec2, "spin": ti.i32}, shape=2)
        line, renamed = ti.field(ti.i32, 2), ti.field(ti.i32, 2)
        gui = ti.GUI("Test", 16)
        while True:
            gui.show()
            obey()
    """)
    program.ask("grid.from_numpy(np.arange(6).reshape(3, 2) + 1.5), bodies.fill(4), line.fill(1), renamed.fill(1)")
    program.restart(
        ("ti.f32, (3, 2), offset=(-1, 0)", "ti.i32, (3, 3)"),
        ('vec2, "spin"', 'vec3, "charge"'),
        ("line, renamed = ti.field(ti.i32, 2)", "line, other = ti.field(ti.i32, (2, 2))"),
    )
    assert program.ask("grid.to_numpy().tolist()") == [[3, 4, 0], [5, 6, 0], [0, 0, 0]]
    assert program.ask("{k: v[1].tolist() for k, v in bodies.to_numpy().items()}") == dict(
        mass=4, place=[4, 4, 0], charge=0
    )
    assert program.ask("line.to_numpy().tolist()") == [[0, 0], [0, 0]]
    said = program.said()
    assert "`grid` was float32[3, 2] from (-1, 0), is int32[3, 3], and keeps what overlaps" in said
    assert "`line` was int32[2], is int32[2, 2], and starts afresh" in said
    assert "`renamed` is gone" in said and "`bodies.spin` is gone" in said


@pytest.mark.parametrize("turns", [1, 2])
def test_swapped_buffers_and_objects_made_on_the_way_refer_to_the_new_arrays(start, turns):
    program = start("""
        import enum, types
        class Mode(enum.Enum):
            CALM, WILD = 1, 2
        class Probe:
            def __init__(self, array):
                self.array = array
            def read(self):
                return self.array[None]
        a, b = ti.field(ti.i32, ()), ti.field(ti.i32, ())
        pair, probes, settings = types.SimpleNamespace(now=a, then=b), [], {"mode": Mode.CALM, "size": 1, "once": 1}
        gui = ti.GUI("Test", 16)
        while True:
            pair.then[None] = pair.now[None] + 1
            pair.now, pair.then = pair.then, pair.now
            probes.append(latest := Probe(pair.now))
            gui.show()
            obey()
    """)
    program.advance(turns)
    program.ask("settings.update(mode=Mode.WILD), settings.pop('once')")
    program.restart(("self.array[None]", "-self.array[None]"), ('"size": 1', '"size": 2'))
    assert program.ask("pair.now[None], pair.then[None], pair.now is a") == [turns + 1, turns, turns == 1]
    assert program.ask("len(probes), probes[-1].read(), probes[0].array is b") == [turns + 1, -turns - 1, True]
    assert program.ask("settings == {'mode': Mode.WILD, 'size': 2}, latest is probes[-1]") == [True, True]


def test_a_simulation_that_the_program_made_anew_still_follows_the_source(start):
    program = start(
        SIMULATION.replace("turns += 1", "turns += 1\n            sim = Simulation() if turns == 2 else sim")
    )
    program.advance(4)
    program.restart(("= 1, 10", "= 3, 10"), ("ti.i32, 4", "ti.i32, 5"))
    assert program.ask("sim.rate, sim.x.to_numpy().tolist()") == [3, [103] * 5]


def test_what_was_reloaded_in_place_is_not_taken_for_state(start):
    program = start("""
        SIZE = 1
        table = ti.field(ti.i32, 2)
        table.fill(1)
        gui = ti.GUI("Test", 16)
        while True:
            gui.show()
            obey()
    """)
    program.ask("0")
    program.save(("SIZE = 1", "SIZE = 2"), ("fill(1)", "fill(2)"))
    while program.ask("SIZE") == 1:
        program.advance(1)
    assert program.ask("table[0]") == 2
    program.restart(("SIZE = 2", "SIZE = 3"), ("fill(2)", "fill(3)"))
    assert program.ask("SIZE, table[0]") == [3, 3]


@pytest.mark.parametrize(
    ("header", "expected"), [("n in range(9)", 4), ("n in range(9, 0, -2)", 1), ("n, _ in enumerate('abcdefg')", 4)]
)
def test_a_for_loop_without_a_window_carries_on_counting(start, header, expected):
    program = start(f"""
        x = ti.field(ti.i32, ())
        @ti.kernel
        def add(amount: int):
            x[None] += amount
        for _ in range(3):
            add(100)
        for {header}:
            add(1)
            add(10); obey()
    """)
    program.advance(3)
    program.restart()
    assert program.ask("x[None]") == 354  # it stopped after a call, and so makes that call again
    program.advance(1)
    assert program.ask("n, x[None]") == [expected, 365]


def test_clocks_and_random_numbers_carry_on(start):
    program = start("""
        import random, time
        random.seed(5)
        began, gui = time.perf_counter(), ti.GUI("Test", 16)
        while True:
            drawn = random.random()
            gui.show()
            obey()
    """)
    program.advance(2)
    program.ask("time.sleep(0.5)")
    before = program.ask("time.perf_counter() - began")
    program.restart()
    assert program.ask("time.perf_counter() - began") >= before
    program.advance(1)
    assert program.ask("drawn") == [generator.random() for generator in [random.Random(5)] * 4][-1]


def test_files_survive_and_every_repeated_effect_is_announced(start, tmp_path):
    program = start("""
        import atexit, gzip, os, shutil, subprocess
        shutil.rmtree("out", ignore_errors=True)
        os.mkdir("out")
        log, packed = open("log.txt", "w"), gzip.open("packed.gz", "wt")
        print("header", file=log)
        with open("settings.txt", "w") as file:
            file.write("first")
        subprocess.run(["true"])
        atexit.register(lambda: (log.close(), print("bye")))
        gui = ti.GUI("Test", 16)
        for n in range(100):
            print(n, file=log)
            print(n, file=packed)
            with open(f"out/{n}.txt", "w") as file:
                file.write("old")
            gui.show()
            obey()
    """)
    program.advance(2)
    program.restart(("first", "second"), ('"old"', '"new"'))
    program.advance(2)
    assert program.ask("n") == 4
    assert program.finish() == "bye\n"
    assert (tmp_path / "log.txt").read_text().split() == ["header", "0", "1", "2", "3", "4"]
    assert (tmp_path / "settings.txt").read_text() == "second"
    assert [(tmp_path / f"out/{n}.txt").read_text() for n in range(1, 5)] == ["old", "old", "new", "new"]
    assert gzip.decompress((tmp_path / "packed-1.gz").read_bytes()).split() == [b"0", b"1", b"2"]
    said = program.said()
    for words in "deletes out", "writes log.txt", "writes settings.txt", "runs ['true']", "is in packed-1.gz":
        assert words in said


@pytest.mark.parametrize("fault", ["1 / 0", "raise SystemExit('no')", "raise SystemExit", "import missing"])
def test_a_set_up_that_fails_loses_nothing(start, tmp_path, fault):
    program = start(SIMULATION.replace("    main()\n", "    log = open('log.txt', 'w')\n    main()\n"))
    program.advance(2)
    program.ask("print('kept', file=log)")
    program.restart(("\nmain()", f"\n{fault}\nmain()"))
    program.wait_to_hear("The state is kept")
    assert (tmp_path / "log.txt").read_text() == "kept\n"
    if fault == "import missing":
        (tmp_path / "missing.py").write_text("")
    else:
        program.save((fault, "pass"))
    assert program.ask("sim.x[0], turns") == [103, 3]
    assert (tmp_path / "log.txt").read_text() == "kept\n"


def test_a_stopped_run_is_freed_and_its_modules_are_imported_afresh(start, tmp_path):
    (tmp_path / "helper.py").write_text("LEVEL = 1\ncalls = 0\n")
    program = start("    import gc, helper" + SIMULATION.replace("turns += 1", "helper.calls += 1"))
    program.advance(1)
    for level in 2, 3, 4:
        program.ask("0")
        (tmp_path / "helper.py").write_text(f"LEVEL = {level}\ncalls = 0\n")
        program.restart()
        assert program.ask("helper.LEVEL, helper.calls") == [level, 2]
    assert program.ask("gc.collect() * 0 + sum(type(each).__name__ == 'Simulation' for each in gc.get_objects())") == 1


@pytest.mark.parametrize("show", ["gui.show()", "pass"])
@pytest.mark.parametrize("header", ["while True", "for n in range(10**6)"])
def test_a_save_restarts_between_trips_so_that_no_step_is_lost_or_taken_twice(start, header, show):
    program = start(f"""
        @ti.kernel
        def add(x: ti.template()):
            x[None] += 1
        def main():
            before, after, gui, seen = ti.field(ti.i32, ()), ti.field(ti.i32, ()), ti.GUI("Test", 16), []
            {header}:
                add(before)
                {show}
                add(after)
                seen.append({"n" if "for" in header else "len(seen)"})
                if len(seen) > 1:
                    obey()
        main()
    """)
    trips = 2

    def save(words, *pairs):
        nonlocal trips
        program.ask("0")
        program.save(*pairs)
        while words not in program.said():
            program.advance(1)
            trips += 1
            assert program.ask("before[None], after[None], seen") == [trips, trips, list(range(trips))]

    save("reloaded", ("\n    " + header, "\n    added = ti.field(ti.i32, ())\n    " + header))
    program.ask("added.fill(5)")
    save("restarted", ("ti.init()", "ti.init(random_seed=1)"))
    assert program.ask("added[None]") == 5


def test_an_array_that_was_resized_in_place_keeps_being_state_or_source(start):
    program = start("""
        table, painted = ti.field(ti.i32, 2), ti.ndarray(ti.i32, 2)
        table.fill(7)
        records, numbers = np.zeros(1, [("age", "i4")]), (n for n in range(10**6))
        gui = ti.GUI("Test", 16)
        while True:
            next(numbers)
            gui.show()
            obey()
    """)
    program.ask("painted.fill(5), records.fill(3)")
    program.save(("ti.i32, 2", "ti.i32, 3"))
    while program.ask("table.shape") == [2]:
        program.advance(1)
    program.restart(("fill(7)", "fill(8)"))
    assert program.ask("[a.to_numpy().tolist() for a in (table, painted)]") == [[8, 8, 8], [5, 5, 0]]
    assert program.ask("records.tolist()") == [[3]]
    assert "starting afresh: `numbers`" in program.said()


@pytest.mark.parametrize(("turns", "show"), [(1500, "pass"), (3, "gui.show()")])
def test_an_earlier_loop_is_part_of_the_set_up(start, turns, show):
    program = start(f"""
        x, gui = ti.field(ti.i32, ()), ti.GUI("Test", 16)
        @ti.kernel
        def add(amount: int):
            x[None] += amount
        for _ in range({turns}):
            add(10000)
            {show}
        RATE, steps = 1, 0
        while True:
            add(RATE)
            steps += 1
            {show}
            if steps > 1:
                obey()
    """)
    program.ask("0")
    program.save(("ti.init()", "ti.init(random_seed=1)"), ("= 1, 0", "= 0, 0"))
    while program.ask("RATE") == 1:
        program.advance(1)
    assert program.ask("x[None] - steps") == turns * 10000 - 1 and program.ask("steps") > 2


def test_a_first_trip_that_fails_loses_nothing(start):
    program = start(SIMULATION)
    program.advance(2)
    program.restart(("sim.time += 0.5", "sim.time += 1 / 0"))
    program.wait_to_hear("ZeroDivisionError")
    program.save(("1 / 0", "0.5"))
    assert program.ask("sim.x[0], turns, sim.time") == [103, 3, 1.5]
