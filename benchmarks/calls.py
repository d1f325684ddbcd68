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


def microseconds(call: Callable[[], object]) -> float:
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
    x, solver = ti.ndarray(ti.f32, 256), Solver()
    return {
        "an ndarray and a float": microseconds(lambda: bump(x, 0.5)),
        "two template fields": microseconds(lambda: copy(solver.x, solver.v)),
        "a method and a float": microseconds(lambda: solver.step(0.5)),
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
