#!/usr/bin/env python3
"""What it costs an array to be larger than one binding: a sweep's bandwidth at 0.9 and at 2.5 bindings."""

import time

import glisk as ti


@ti.kernel
def number(x: ti.template()):
    for i in x:
        x[i] = i


@ti.kernel
def increment(x: ti.template()):
    for i in x:
        x[i] += 1


@ti.kernel
def wrong(x: ti.template(), added: ti.i32) -> ti.i32:
    count = 0
    for i in x:
        count += x[i] != i + added
    return count


binding = min(ti.device_info().capabilities.max_buffer_bytes, 2**31)
sweeps = 2 if ti.device_info().software else 200
for make in (ti.field, ti.ndarray):
    for share in (0.9, 2.5):
        x = make(ti.i32, count := int(share * binding / 4))
        number(x)
        for _ in range(2):  # the first turn wakes the device
            ti.sync()
            start = time.perf_counter()
            for _ in range(sweeps):
                increment(x)
            ti.sync()
        rate = 8 * count * sweeps / (time.perf_counter() - start) / 1e9
        is_right = wrong(x, 2 * sweeps) == 0 and x[count - 1] == count - 1 + 2 * sweeps
        print(f"{make.__name__:8}{4 * count / 2**20:8,.0f} MiB {rate:8,.1f} GB/s  {'right' if is_right else 'WRONG'}")
        del x
