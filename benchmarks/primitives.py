"""Reduce, prefix sum and sort on ndarrays, beside CuPy's where it is installed.

python benchmarks/primitives.py [--keys N]
"""

import argparse
import importlib.util
import statistics
import time

import numpy as np

import glisk as ti
from glisk.algorithms import prefix_sum, reduce, sort


def milliseconds(restore, run, sync):
    """The median time of `run` on fresh data, once half a second of load has woken the card's clock."""
    run()
    times, awake = [], time.perf_counter() + 0.5
    while len(times) < 15:
        restore()
        sync()
        start = time.perf_counter()
        run()
        sync()
        if start > awake:
            times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def with_glisk(data):
    original, keys, values = (ti.ndarray(ti.i32, len(data)) for _ in range(3))
    original.from_numpy(data)
    values.from_numpy(np.arange(len(data), dtype=np.int32))
    keys.copy_from(original)
    assert reduce(keys) == data.sum(dtype=np.int32)
    prefix_sum(keys)
    assert (keys.to_numpy() == data.cumsum(dtype=np.int32)).all()
    keys.copy_from(original)
    sort(keys, values)
    assert (values.to_numpy() == data.argsort(kind="stable")).all()
    runs = {
        "reduce": lambda: reduce(keys),
        "prefix sum": lambda: prefix_sum(keys),
        "sort": lambda: sort(keys),
        "sort with values": lambda: sort(keys, values),
    }
    return {name: milliseconds(lambda: keys.copy_from(original), run, ti.sync) for name, run in runs.items()}


def with_cupy(data):
    import cupy

    original, keys, values = cupy.asarray(data), cupy.asarray(data), cupy.arange(len(data), dtype=np.int32)

    def sort_with_values():
        order = keys.argsort()
        return keys[order], values[order]

    runs = {
        "reduce": lambda: keys.sum(dtype=np.int32).item(),
        "prefix sum": lambda: keys.cumsum(dtype=np.int32),
        "sort": keys.sort,
        "sort with values": sort_with_values,
    }
    sync = cupy.cuda.Device().synchronize
    return {name: milliseconds(lambda: cupy.copyto(keys, original), run, sync) for name, run in runs.items()}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--keys", type=int, default=1 << 24)
data = np.random.default_rng(1).integers(-(2**31), 2**31, parser.parse_args().keys, np.int32)
ti.init(arch=ti.gpu)
ours = with_glisk(data)
theirs = with_cupy(data) if importlib.util.find_spec("cupy") else {}
print(f"{ti.device_info().name}: {len(data)} random i32 keys, milliseconds")
for name, time_taken in ours.items():
    beside = f"   CuPy {theirs[name]:7.3f}   {time_taken / theirs[name]:.2f} times as long" if theirs else ""
    print(f"{name:18}{time_taken:9.3f}{beside}")
