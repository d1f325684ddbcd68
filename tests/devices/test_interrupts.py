"""Ctrl-C leaves each kernel run wholly or not at all, and later calls right."""

import contextlib
import random
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.devices.interrupts import interrupted_everywhere

needs_timer = pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")


@pytest.fixture
def ti(ti):
    if "stand-in" in ti.device_info().name:
        pytest.skip("the stand-in's calls, unlike Metal's, can be interrupted halfway")
    return ti


@contextlib.contextmanager
def alarms(handler):
    before = signal.signal(signal.SIGALRM, lambda *_: handler())
    try:
        yield lambda: signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 4e-4))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def ctrl_c():
    raise KeyboardInterrupt


def two_loops(ti):
    """A kernel that adds to x and then to y, in dispatches of their own."""
    x, y = ti.field(ti.i32, 4), ti.field(ti.i32, 4)

    @ti.kernel
    def step(by: int):
        for i in x:
            x[i] += by
        for i in range(3):
            y[i] += by + 0 * x[i + 1]

    step(0)
    return x, y, step


@pytest.mark.parametrize("profiled", [False, True])
def test_an_interrupt_at_any_point_leaves_a_kernel_whole_or_undone(ti, profiled):
    ti.init(kernel_profiler=profiled)
    x, y, step = two_loops(ti)
    outcomes = set()
    with ThreadPoolExecutor(1) as other:
        for _ in interrupted_everywhere(lambda: (step(1), ti.sync()), "runtime/devices/"):
            other.submit(step, 10).result(timeout=60)
            step(100)
            outcomes.add((x[0], y[0]))
            x.fill(0), y.fill(0), ti.sync()
    assert outcomes == {(110, 110), (111, 111)}


def test_an_interrupted_transfer_is_whole_or_undone(ti):
    size = 2_200_000  # two chunks
    x, new = ti.ndarray(ti.i32, size), np.arange(size, dtype=np.int32)
    x.fill(0)
    for _ in interrupted_everywhere(lambda: (x.from_numpy(new), x.to_numpy()), "devices/opengl/staging"):
        found = x.to_numpy()
        assert np.array_equal(found, new) or not found.any()
        x.fill(0)


@needs_timer
def test_real_signals_never_split_a_kernel_or_misdirect_the_next(ti):
    x, y, step = two_loops(ti)
    with alarms(ctrl_c) as arm:
        for by in range(1, 500):
            with contextlib.suppress(KeyboardInterrupt):
                arm()
                while True:
                    step(2 * by), step(4 * by)
            step(by)
            assert x[0] == y[0] and x[0] % (2 * by) == by
            x.fill(0), y.fill(0)


@needs_timer
def test_a_signal_handler_may_use_the_device_in_the_middle_of_a_call(ti):
    (x, y, step), (z, _, other) = two_loops(ti), two_loops(ti)
    seen, total = [], 0
    with alarms(lambda: (other(1), seen.append(z[0]))) as arm:
        for count in range(300):
            arm()
            while len(seen) == count:
                step(by := total % 7 + 1)
                total += by
    assert seen == list(range(1, 301)) and x[0] == y[0] == total
