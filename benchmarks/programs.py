"""What `@ti.program` is worth: the same functions, plain and decorated, as ratios in one run."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import glisk as ti

Array = ti.types.ndarray()


@ti.kernel
def bump(x: Array, count: ti.i32, by: ti.f32):
    for i in range(count):
        x[i] += by


@ti.kernel
def dot(a: Array, b: Array) -> ti.f32:
    total = 0.0
    for i, j in a:
        total += a[i, j] * b[i, j]
    return total


@ti.kernel
def combine(out: Array, a: Array, factor: ti.f32, b: Array):
    for i, j in out:
        out[i, j] = a[i, j] + factor * b[i, j]


@ti.kernel
def laplace(x: Array, out: Array):
    for i, j in ti.ndrange((1, x.shape[0] - 1), (1, x.shape[1] - 1)):
        out[i, j] = 4 * x[i, j] - x[i - 1, j] - x[i + 1, j] - x[i, j - 1] - x[i, j + 1]


def tiny_calls(x: Any, count: int, by: float) -> None:
    for _ in range(100):
        bump(x, count, by)


def tiny_calls_that_vary(x: Any, count: int, by: float) -> None:
    for k in range(100):
        bump(x, count, k * by)


def conjugate_gradient(x: Any, b: Any, r: Any, p: Any, q: Any) -> int:
    x.fill(0)
    r.copy_from(b)
    p.copy_from(b)
    start = old = dot(r, r)
    trips = 0
    while old > 1e-8 * start:
        laplace(p, q)
        alpha = old / dot(p, q)
        combine(x, x, alpha, p)
        combine(r, r, -alpha, q)
        new = dot(r, r)
        combine(p, r, new / old, p)
        old = new
        trips += 1
    return trips


def seconds(function: Callable[..., Any], arguments: list[Any], calls: int) -> float:
    ti.sync()
    start = time.perf_counter()
    for _ in range(calls):
        function(*arguments)
    ti.sync()
    return (time.perf_counter() - start) / calls


def compare(name: str, function: Callable[..., Any], arguments: list[Any], calls: int) -> None:
    both = function, ti.program(function)
    results = [each(*arguments) for each in both]
    rounds = [[seconds(each, arguments, calls) for each in both] for _ in range(7)]
    plain, program = np.min(rounds, axis=0) * 1e3
    trips = f"  ({results[0]} and {results[1]} trips)" if results[0] else ""
    print(f"{name:46} plain {plain:8.3f} ms   program {program:8.3f} ms   {plain / program:5.1f}x{trips}")


def main() -> None:
    ti.init(arch=ti.gpu)
    device = ti.device_info()
    print(device.name)
    # With an empty loop no dispatch has work to do, which leaves the cost of the calls themselves.
    for size, remark in [(256, ""), (0, ", nothing to run")]:
        compare(f"100 tiny calls{remark}", tiny_calls, [ti.ndarray(ti.f32, 256), size, 0.5], 20)
        compare(f"100 tiny calls that vary{remark}", tiny_calls_that_vary, [ti.ndarray(ti.f32, 256), size, 0.5], 20)
    for size in (32, 128) if device.software else (64, 256, 1024):
        arrays = [ti.ndarray(ti.f32, (size, size)) for _ in range(5)]
        arrays[1].from_numpy(np.pad(np.random.default_rng(0).random((size - 2, size - 2)), 1))
        compare(f"conjugate gradient, {size} x {size}", conjugate_gradient, arrays, 1)


if __name__ == "__main__":
    main()
