"""Calls that keep coming back are issued as fewer dispatches, and nothing else shows."""

import gc
import linecache
import os
import signal
import sys
import threading
import time
import warnings
import weakref

import numpy as np
import pytest

import glisk as ti
from glisk.runtime import session
from glisk.runtime.devices import open_device
from glisk.runtime.devices.opengl import pace, sweeper
from glisk.runtime.devices.opengl.device import GLDevice
from glisk.runtime.profiling import profile
from glisk.runtime.replacements import Replacer
from glisk.transpiler.errors import DeviceError, LostWork
from glisk.transpiler.pipeline import PASSES
from tests.devices.programs import run
from tests.differential.sequences import steady


@pytest.fixture
def settle():
    if not isinstance(open_device(), GLDevice):
        pytest.skip("only the OpenGL device optimises sequences")
    with steady() as finish_compiling:
        yield finish_compiling


@pytest.fixture
def issued(settle, monkeypatch):
    """Runs a function, and says how many dispatches and barriers the driver has had from it."""
    gl, counts = open_device()._gl, [0, 0]

    def counted(number, call):
        def wrapper(*arguments):
            counts[number] += 1
            return call(*arguments)

        return wrapper

    monkeypatch.setattr(gl, "dispatch", counted(0, gl.dispatch))
    monkeypatch.setattr(gl, "memory_barrier", counted(1, gl.memory_barrier))

    def run(frame):
        settle()
        counts[:] = 0, 0
        frame()
        ti.sync()
        return tuple(counts)

    return run


@ti.kernel
def bump(x: ti.types.ndarray(), count: ti.i32, by: ti.i32):
    for i in range(count):
        x[i] += by


@pytest.mark.parametrize("fills", [False, True], ids=["a loop clears", "fill clears"])
def test_a_transfer_between_particles_and_grid_takes_two_dispatches_a_step(issued, fills):
    particles, grid = ti.field(ti.i32, 6000), ti.Vector.field(3, ti.i32, (70, 70))
    particles.from_numpy(expected := np.arange(6000, dtype=np.int32))

    @ti.kernel
    def step():
        if ti.static(not fills):
            for i, j in grid:
                grid[i, j] = 0
        for p in particles:
            grid[particles[p] % 70, p % 70].y += p
        for i, j in grid:
            grid[i, j].y = grid[i, j].y * 3 + i
        for p in particles:
            particles[p] += grid[p % 70, p % 69].y

    def frame():
        for _ in range(21):
            if fills:
                grid.fill(0)
            step()

    dispatches = [issued(frame)[0] for _ in range(3)]
    p = np.arange(6000, dtype=np.int32)
    for _ in range(63):
        cells = np.zeros((70, 70), np.int32)
        np.add.at(cells, (expected % 70, p % 70), p)
        cells = cells * 3 + p[:70, None]
        expected += cells[p % 70, p % 69]
    assert np.array_equal(particles.to_numpy(), expected) and np.array_equal(grid.to_numpy()[..., 1], cells)
    assert dispatches[0] >= 80 and dispatches[-1] <= 2 * 21 + 8


def test_independent_calls_have_no_barrier_between_them(issued):
    arrays = [ti.ndarray(ti.i32, 50_000 + k) for k in range(8)]

    def frame():
        for x in arrays:
            bump(x, x.shape[0], 2)

    for x in arrays:
        bump(x, x.shape[0], 0)
    before, _, after = (issued(frame) for _ in range(3))
    assert before[0] == after[0] == 8 and after[1] <= 4 < before[1]
    assert all((x.to_numpy() == 6).all() for x in arrays)


def test_a_loop_of_another_length_is_not_taken_for_the_one_that_was_compiled(issued):
    x, expected = ti.ndarray(ti.i32, 100), np.zeros(100, np.int32)

    def frame(counts):
        for by, count in enumerate(counts):
            bump(x, count, by)
            expected[: max(count, 0)] += by

    same = [60] * 12
    assert [issued(lambda: frame(same))[0] for _ in range(3)][-1] <= 2
    issued(lambda: frame([60] * 6 + [100, 3, 0, -5, 60, 60]))
    assert np.array_equal(x.to_numpy(), expected)


def test_the_first_bad_write_is_the_one_reported_and_a_bad_read_names_its_line(issued):
    x, y = ti.field(ti.i32, 200), ti.field(ti.i32, 200)

    @ti.kernel
    def shift(by: ti.i32):
        for i in x:
            y[i + by * (i == by)] = x[i + by * (i == by)]  # strays

    def frame(offsets):
        for by in offsets:
            shift(by)

    assert [issued(lambda: frame([0] * 9))[0] for _ in range(3)][-1] <= 2
    with warnings.catch_warnings(record=True) as caught, pytest.raises(IndexError, match="360") as error:
        warnings.simplefilter("always")
        issued(lambda: frame([0, 0, 0, 180, 101, 150, 0, 0, 0]))
    assert linecache.getline(__file__, error.value.position.line).endswith("# strays\n")
    assert all(each.lineno == error.value.position.line for each in caught)


def test_prints_and_numpy_arguments_keep_their_places(settle, capsys):
    x, given = ti.ndarray(ti.i32, 10), np.zeros(1, np.int32)

    @ti.kernel
    def add(x: ti.types.ndarray(), amount: ti.types.ndarray()):
        for i in x:
            x[i] += amount[0]

    @ti.kernel
    def tell(x: ti.types.ndarray()):
        print(x[9])

    for number in range(1, 5):
        for _ in range(6):
            bump(x, 10, 1)
        given[0] = 100
        add(x, given)
        given[0] = -1
        bump(x, 10, 1)
        tell(x)
        print("after", number)
        assert number < 3 or settle()
        settle()
    assert capsys.readouterr().out == "".join(f"{107 * k}\nafter {k}\n" for k in range(1, 5))


def test_the_profiler_sees_every_call(issued):
    x = ti.ndarray(ti.i32, 10)

    def frame():
        for _ in range(10):
            bump(x, 10, 1)

    assert [issued(frame)[0] for _ in range(3)][-1] <= 2
    profile.start()
    assert issued(frame)[0] == 10
    assert (x.to_numpy() == 40).all()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_dropped_array_is_freed(settle, is_compiled):
    x = ti.ndarray(ti.i32, 10)
    for _ in range(2):
        for _ in range(10):
            bump(x, 10, 1)
        settle() if is_compiled else ti.sync()
    assert session.current().sequences.is_busy != is_compiled or settle()
    buffer = weakref.ref(x._contents.storage.span.buffer)
    del x
    gc.collect()
    ti.sync()
    assert buffer() is None
    settle()


def test_threads_lose_no_call(settle):
    x = ti.ndarray(ti.i32, 10)

    def work():
        for number in range(600):
            bump(x, 10, 1)
            if number % 50 == 0:
                session.current().sequences.earn(1)

    work()
    assert settle()
    threads = [threading.Thread(target=work) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert (x.to_numpy() == 2400).all()


@pytest.fixture
def left_waiting(settle, monkeypatch):
    """Makes bursts of calls on `x`, each of a count and with a pause after it, and says how many each left waiting."""
    queue, clock = open_device()._queue, [1.0]
    monkeypatch.setattr(pace, "perf_counter", lambda: clock[0])
    monkeypatch.setattr("glisk.runtime.devices.opengl.device.perf_counter", lambda: clock[0])

    def after_each(x, bursts):
        bump(x, 10, 0)
        waiting = []
        for count, pause in bursts:
            ti.sync()
            for _ in range(count):
                bump(x, 10, 1)
            waiting.append(len(queue.waiting))
            clock[0] += pause
        return waiting

    return after_each


def test_the_end_of_a_burst_is_not_left_waiting_twice(left_waiting):
    x = ti.ndarray(ti.i32, 10)
    waiting = left_waiting(x, [(count, 0.01) for count in (23, 23, 23, 90, 90)])
    assert list(map(bool, waiting)) == [True, False, False, True, False]
    assert (x.to_numpy() == 249).all()


def test_a_burst_is_not_cut_for_ever_where_a_pause_once_fell(left_waiting):
    waiting = left_waiting(ti.ndarray(ti.i32, 10), [(3, 0.01), (6, 0), (6, 0), (6, 0.01), (6, 0), (6, 0)])
    assert waiting[1] < waiting[2] and waiting[4] == 0 and waiting[5] == waiting[2]


@pytest.fixture
def swept(settle, monkeypatch):
    """Gives a kernel that takes the GPU a while, and a function that waits for its calls to go to the driver."""
    device = open_device()
    own = sweeper.Sweeper(device._queue, is_wanted=True)
    monkeypatch.setattr(device, "_sweeper", own)

    @ti.kernel
    def count_up(x: ti.types.ndarray(), trips: ti.i32):
        for i in x:
            for k in range(trips):
                x[i] += k ^ i

    def wait():
        monkeypatch.setattr(sweeper, "perf_counter", lambda: 2.0)
        patience = time.monotonic() + 60
        while device._queue.waiting and time.monotonic() < patience:
            time.sleep(0.005)
        with device._queue.lock:
            monkeypatch.setattr(sweeper, "perf_counter", lambda: 1.0)
            assert not device._queue.waiting

    yield count_up, wait
    own._stop()


def test_calls_go_to_the_gpu_while_python_does_something_else(swept):
    (count_up, wait), x, calls = swept, ti.ndarray(ti.i32, 300), 0
    count_up(x, 0)
    for count in (4, 3, 2):
        ti.sync()
        for _ in range(count):
            count_up(x, 3)
        calls += count
        assert open_device()._queue.waiting
        wait()
        x[7] += 1
    i = np.arange(300)
    assert np.array_equal(x.to_numpy(), calls * (i + (1 ^ i) + (2 ^ i)) + 3 * (i == 7))


def test_work_that_is_lost_meanwhile_raises_at_the_next_wait(swept, monkeypatch):
    (count_up, wait), x = swept, ti.ndarray(ti.i32, 300)
    count_up(x, 0)
    ti.sync()
    for _ in range(5):
        count_up(x, 3)
    with monkeypatch.context() as patch:
        patch.setattr(open_device()._gl, "get_error", iter([0x505, 0]).__next__)
        wait()
    with pytest.raises(LostWork, match="out of memory"):
        ti.sync()


def test_a_long_wait_is_spent_on_compiling_even_with_calls_left_to_issue(settle, monkeypatch):
    x, device = ti.ndarray(ti.i32, 10), open_device()
    monkeypatch.setattr("glisk.runtime.sequences._DISPATCH_SECONDS", 0)
    monkeypatch.setattr(device._queue._fence, "is_ahead", lambda: True)
    frames, patience = 0, time.monotonic() + 60
    while not (frames and session.current().sequences.applied) and time.monotonic() < patience:
        for _ in range(12):
            bump(x, 10, 1)
        assert device._queue.waiting
        device._waited, frames = 1.0, frames + 1
        ti.sync()
    assert session.current().sequences.applied and (x.to_numpy() == 12 * frames).all()


def test_compiling_can_pause_in_the_middle_of_a_pass(settle):
    x = ti.ndarray(ti.i32, 10)
    for _ in range(12):
        bump(x, 10, 1)
    ti.sync()
    sequences, turns = session.current().sequences, 0
    while sequences.is_busy:
        turns += sequences.work(1e-9)
    assert turns > 2 * len(PASSES) and sequences.applied


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_compile(settle):
    x, before = ti.ndarray(ti.i32, 10), set(threading.enumerate())
    for _ in range(12):
        bump(x, 10, 1)
    ti.sync()
    sequences = session.current().sequences
    while sequences.is_busy and not any(each.name == "glisk-compiler" for each in set(threading.enumerate()) - before):
        sequences.work(1e-9)
    bump(x, 10, 1)
    sequences.earn(1)
    assert sequences.is_busy
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            x.to_numpy()
        except DeviceError:
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_no_thread_waits_for_anothers_compile(settle):
    """It may hold the device's lock, which the compile needs."""
    x, entered, returned, were_apart = ti.ndarray(ti.i32, 10), threading.Event(), threading.Event(), []
    bump(x, 10, 1)
    sequences = session.current().sequences
    other = threading.Thread(target=sequences.work, args=[1])

    def job():
        entered.set()
        were_apart.append(threading.current_thread() is not other or returned.wait(20))
        yield

    def switch(frame, event, called):
        is_inside = frame.f_code.co_filename == sequences.work.__code__.co_filename
        if event == "c_return" and is_inside and called is not max and not other.ident:
            other.start()
            while other.is_alive() and not entered.wait(0.01):
                pass

    sequences._jobs[(0,)] = job()
    sys.setprofile(switch)
    try:
        sequences.work(1)
    finally:
        sys.setprofile(None)
    returned.set()
    other.join()
    assert were_apart == [True]


@pytest.mark.parametrize("largest_group", [896, 256])
def test_sweeps_reach_every_cell_whatever_the_size_of_a_group(settle, largest_group):
    @ti.kernel
    def sweep(old: ti.template(), new: ti.template()):
        for i, j in ti.ndrange((1, 129), (1, 129)):
            new[i, j] = old[i - 1, j] + old[i, j + 1] + i

    with steady({"max_group_size": largest_group}) as settle:
        grids, expected = [ti.field(ti.i32, (130, 130)) for _ in range(2)], np.zeros((2, 130, 130), np.int32)
        for _ in range(3):
            for old, new in [(0, 1), (1, 0)] * 6:
                sweep(grids[old], grids[new])
                expected[new, 1:-1, 1:-1] = expected[old, :-2, 1:-1] + expected[old, 1:-1, 2:] + np.c_[1:129]
            applied = settle()
        assert "stencil" in applied and np.array_equal([grid.to_numpy() for grid in grids], expected)


@pytest.mark.parametrize("trouble", [KeyboardInterrupt, LostWork])
def test_trouble_while_compiling_reaches_the_caller_and_hides_no_error(settle, monkeypatch, trouble):
    def fail(*_):
        raise trouble("meanwhile")

    @ti.kernel
    def poke(x: ti.types.ndarray(), at: ti.i32):
        x[at + x[0] // 1000] = 0

    x = ti.ndarray(ti.i32, 10)
    poke(x, 0)
    for _ in range(10):
        bump(x, 10, 1)
    ti.sync()
    session.current().sequences.earn(1)
    open_device()._queue.pace.due = open_device()._waited_until = 0
    with monkeypatch.context() as patch, pytest.raises(trouble, match="meanwhile"):
        patch.setattr(Replacer, "_describe", fail)
        poke(x, 99)
    with pytest.raises(IndexError, match="99"):
        ti.sync()
    assert (x.to_numpy() == 10).all()


def test_kernels_can_be_called_while_the_interpreter_ends(tmp_path):
    program = """
    import glisk as ti
    from glisk.runtime.devices import open_device

    device = open_device()
    device.target, device._sweeper.is_asleep = device.target.as_gpu(), True
    x = ti.ndarray(ti.i32, 10)

    @ti.kernel
    def bump(x: ti.types.ndarray()):
        for i in x:
            x[i] += 1

    class Last:
        def __del__(self, bump=bump, x=x, sync=ti.sync):
            for _ in range(3000):
                bump(x)
            sync()
            print(x[0])

    for _ in range(300):
        bump(x)
    last = Last()
    """
    assert run(tmp_path, program) == "3300\n"
