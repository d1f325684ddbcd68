"""A long function runs a little at a time."""

import random
import signal
import sys
import threading

import pytest

from glisk.runtime.turns import Turns
from glisk.transpiler.pauses import allow_pause


def counting(steps, ending=lambda: "done"):
    def count():
        try:
            for number in range(3):
                steps.append(number)
                allow_pause()
            return ending()
        finally:
            steps.append(threading.current_thread())

    return count


def test_it_only_runs_in_its_turns_and_only_pauses_past_the_deadline():
    turns, steps = Turns(), []
    job = turns.run(counting(steps))
    next(job)
    assert steps == [0]
    turns.deadline = float("inf")
    with pytest.raises(StopIteration, match="done"):
        next(job)
    assert steps[:3] == [0, 1, 2]


def test_its_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(Turns().run(counting([], lambda: 1 // 0)))


def test_its_thread_ends_when_it_is_dropped():
    steps, before = [], set(threading.enumerate())
    job = Turns().run(counting(steps))
    next(job)
    (thread,) = set(threading.enumerate()) - before
    del job
    thread.join(60)
    assert steps == [0, thread]


@pytest.mark.skipif(sys.platform == "win32", reason="needs setitimer")
def test_ctrl_c_at_any_moment_reaches_the_caller_and_ends_the_thread():
    def endless():
        threads.append(threading.current_thread())
        while True:
            allow_pause()

    threads, before = [], signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(2000):
            next(job := Turns().run(endless))
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-4))
                for _ in job:
                    pass
            job.close()
            threads[-1].join(20)
            assert not threads.pop().is_alive()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
