"""Reduce, prefix sum and sort on ndarrays, beside CuPy's where it is installed.

python benchmarks/primitives.py [--keys N]
"""

import argparse
import importlib.util

import numpy as np
from timing import median_milliseconds

import glisk as ti
from glisk.algorithms import prefix_sum, reduce, sort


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
    return {name: median_milliseconds(run, ti.sync, lambda: keys.copy_from(original)) for name, run in runs.items()}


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
    return {name: median_milliseconds(run, sync, lambda: cupy.copyto(keys, original)) for name, run in runs.items()}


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
