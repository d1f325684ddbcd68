"""What a cached kernel call costs in Python: the whole call, and the part outside the device's `launch`."""

import timeit
from collections.abc import Callable, Sequence
from typing import Any

import glisk as ti
from glisk.runtime import session
from glisk.runtime.devices.base import Device, Dispatch

CALLS = 200


@ti.kernel
def bump(x: ti.types.ndarray(), by: ti.f32):
    for i in x:
        x[i] += by


@ti.kernel
def copy(source: ti.template(), target: ti.template()):
    for i in source:
        target[i] = source[i]


@ti.data_oriented
class Solver:
    def __init__(self) -> None:
        self.x, self.v = ti.field(ti.f32, 256), ti.field(ti.f32, 256)

    @ti.kernel
    def step(self, dt: ti.f32):
        for i in self.x:
            self.x[i] += dt * self.v[i]


@ti.data_oriented
class Tuned:
    """Its kernel reads twenty values from Python: two fields and eighteen numbers."""

    def __init__(self) -> None:
        self.old, self.new = ti.field(ti.f32, 256), ti.field(ti.f32, 256)
        self.a, self.b, self.c, self.d, self.e, self.f, self.g, self.h, self.i = (k + 0.5 for k in range(9))
        self.j, self.k, self.m, self.n, self.p, self.q, self.r, self.s, self.t = (k + 0.5 for k in range(9))

    @ti.kernel
    def step(self, dt: ti.f32):
        for i in self.new:
            gain = self.a + self.b + self.c + self.d + self.e + self.f + self.g + self.h + self.i
            bias = self.j + self.k + self.m + self.n + self.p + self.q + self.r + self.s + self.t
            self.new[i] = self.old[i] * gain + bias * dt

    def step_and_tick(self) -> None:
        self.step(0.5)
        self.t += 0.01

    def step_and_swap(self) -> None:
        self.step(0.5)
        self.old, self.new = self.new, self.old


def microseconds(call: Callable[[], object]) -> float:
    for _ in range(3):
        call()
    return min(timeit.repeat(call, ti.sync, number=CALLS, repeat=100)) / CALLS * 1e6


class Idle:
    """Stands in for a device, and drops its launches."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def launch(self, dispatches: Sequence[Dispatch]) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)


def init_idle() -> None:
    ti.init()
    session.current().device = Idle(session.current().device)


def time_calls() -> dict[str, float]:
    x, solver, tuned = ti.ndarray(ti.f32, 256), Solver(), Tuned()
    return {
        "an ndarray and a float": microseconds(lambda: bump(x, 0.5)),
        "two template fields": microseconds(lambda: copy(solver.x, solver.v)),
        "a method and a float": microseconds(lambda: solver.step(0.5)),
        "... of twenty values": microseconds(lambda: tuned.step(0.5)),
        "... and one changes": microseconds(Tuned().step_and_tick),
        "... and two swap": microseconds(Tuned().step_and_swap),
    }


def main() -> None:
    ti.init()
    whole = time_calls()
    init_idle()
    print(f"{ti.device_info().name}\n{'microseconds a call':24}{'whole':>8}{'Glisk':>8}")
    for name, own in time_calls().items():
        print(f"{name:24}{whole[name]:8.1f}{own:8.2f}")


if __name__ == "__main__":
    main()
