"""Timing work that a device does in its own time. `sync` waits for that device."""

import statistics
import time


def seconds_a_step(sync, step, repeats):
    sync()
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    sync()
    return (time.perf_counter() - start) / repeats


def median_milliseconds(run, sync, restore=lambda: None, samples=15):
    """Of `run` on fresh data, once half a second of load has woken the card's clock."""
    run()
    times, awake = [], time.perf_counter() + 0.5
    while len(times) < samples:
        restore()
        is_awake = time.perf_counter() > awake
        seconds = seconds_a_step(sync, run, 1)
        if is_awake:
            times.append(seconds)
    return statistics.median(times) * 1e3
