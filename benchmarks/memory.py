"""Resident memory over many cycles of allocation, launches and `init`. Fails if it grows."""

import argparse
import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

import glisk as ti

ALLOWED_GROWTH_MB = 8
ELEMENTS = 1 << 16


@ti.kernel
def bump(x: ti.types.ndarray(), by: ti.f32):
    for i in x:
        x[i] += by


@ti.kernel
def bump_field(x: ti.template()):
    for i in x:
        x[i] += 1


def resident_mb() -> float:
    ti.sync()
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def growth(name: str, cycle: Callable[[], object], count: int) -> float:
    """Print the memory after a tenth of the cycles, when caches have filled, and after all of them."""
    for _ in range(count // 10):
        cycle()
    before = resident_mb()
    for _ in range(count - count // 10):
        cycle()
    after = resident_mb()
    print(f"{name:44}{count:8,}{before:10.1f}{after:10.1f}", flush=True)
    return after - before


def start_afresh() -> None:
    ti.init()
    bump_field(ti.field(ti.f32, ELEMENTS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a factor on every number of cycles")
    scale = parser.parse_args().scale
    ti.init()
    small = ti.ndarray(ti.f32, 64)
    cases = [
        ("allocate an ndarray, launch, drop", lambda: bump(ti.ndarray(ti.f32, ELEMENTS), 1), 10_000),
        ("launch on a NumPy array", lambda: bump(np.zeros(ELEMENTS, np.float32), 1), 10_000),
        ("allocate a field, compile, launch, drop", lambda: bump_field(ti.field(ti.f32, ELEMENTS)), 10_000),
        ("launch", lambda: bump(small, 1), 100_000),
        ("init, allocate, compile, launch", start_afresh, 200),
    ]
    print(f"{ti.device_info().name}\n{'':44}{'cycles':>8}{'MB early':>10}{'MB at end':>10}")
    if max(growth(name, cycle, int(count * scale)) for name, cycle, count in cases) > ALLOWED_GROWTH_MB:
        sys.exit(f"memory grew by more than {ALLOWED_GROWTH_MB} MB")


if __name__ == "__main__":
    main()
