"""What the device layer costs, below the compiler: a dispatch, small and large transfers, and a streaming kernel.

    python benchmarks/device.py [--small]

The kernel must be as fast after the transfers as before. GLISK_ROBUST=0 shows what robustness costs.
"""

import sys
import time
import timeit

import numpy as np

from glisk.runtime.devices import open_device
from glisk.runtime.devices.base import Span
from glisk.transpiler.shader import Shader, Uniform

SOURCE = """#version 430
layout(local_size_x = 256) in;
layout(std430, binding = 0) restrict buffer X { vec4 x[]; };
layout(location = 0) uniform float by;
void main() { x[gl_GlobalInvocationID.x] += by; }
"""


def report(name, step, repeats, size=0):
    awake = time.perf_counter() + 0.5  # an idle card's clock takes 0.4 s to rise
    times = []
    while time.perf_counter() < awake or len(times) < 5:
        start = time.perf_counter()
        for k in range(repeats):
            step(k)
        device.wait()
        times.append((time.perf_counter() - start) / repeats)
    best = min(times)
    print(f"{name:32}{best * 1e6:12.1f} us" + f"{size / best * 1e-9:10.1f} GB/s" * bool(size), flush=True)


start = time.perf_counter()
device = open_device()
print(f"{device.name}, {device.driver}: opened in {time.perf_counter() - start:.2f} s")
print(f"{device.capabilities}, with memory from {device.allocator}")
size = (16 if "--small" in sys.argv else 256) << 20
(program,) = device.compile([Shader("add", SOURCE, 256, 1, (Uniform("by", "f32"),), __file__, 1)])
buffer = device.allocate(size)
spans, host, word = [Span(buffer, 0, size)], np.zeros(size // 4, np.float32), np.zeros(1, np.float32)


def stream(_=0):
    device.dispatch(program, spans, [1.0], size // 4096)


stream()
device.read(buffer, 0, host)
assert (host == 1).all()
report("kernel", stream, 10, 2 * size)
report("dispatch", lambda k: device.dispatch(program, spans, [k * 0.5], 1), 1000)
submit = min(
    timeit.repeat(lambda: device.dispatch(program, spans, [time.time()], 1), device.wait, number=20, repeat=50)
)
print(f"{'dispatch, host time alone':32}{submit / 20 * 1e6:12.1f} us")
report("read 4 bytes", lambda _: device.read(buffer, 0, word), 100)
report("write 4 bytes", lambda _: device.write(buffer, 0, word), 100)
report("fill 16 bytes", lambda _: device.fill(Span(buffer, 0, 16), 0), 100)
report("read all", lambda _: device.read(buffer, 0, host), 1, size)
report("write all", lambda _: device.write(buffer, 0, host), 1, size)
report("fill all", lambda _: device.fill(spans[0], 1), 1, size)
other, copied = Span(device.allocate(size), 0, size), host.copy()
report("copy all", lambda _: device.copy(other, spans[0]), 1, 2 * size)
report("copy all but a byte (driver)", lambda _: device.copy(other, Span(buffer, 0, size - 1)), 1, 2 * size)
report("fill 32 KiB (driver)", lambda _: device.fill(Span(buffer, 0, 1 << 15), 0), 100)
report("fill 64 KiB", lambda _: device.fill(Span(buffer, 0, 1 << 16), 0), 100)
report("copy on the host, for scale", lambda _: np.copyto(copied, host), 1, size)
report("allocate 1 KiB", lambda _: device.allocate(1024), 100)
report("kernel, after transfers", stream, 10, 2 * size)
print(f"{'kernel, by the profiler':32}{device.timed(stream)() * 1e6:12.1f} us")
