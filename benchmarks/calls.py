"""What a cached kernel call costs in Python: the whole call, and the part outside the device's `dispatch`."""

import timeit
from collections.abc import Callable

import glisk as ti
from glisk.runtime import session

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


def main() -> None:
    ti.init()
    x, solver, device = ti.ndarray(ti.f32, 256), Solver(), session.current().device
    calls = {
        "an ndarray and a float": lambda: bump(x, 0.5),
        "two template fields": lambda: copy(solver.x, solver.v),
        "a method and a float": lambda: solver.step(0.5),
    }
    whole = {name: microseconds(call) for name, call in calls.items()}
    vars(device)["dispatch"] = lambda program, spans, scalars, groups: None
    print(f"{ti.device_info().name}\n{'microseconds a call':24}{'whole':>8}{'Glisk':>8}")
    for name, call in calls.items():
        print(f"{name:24}{whole[name]:8.1f}{microseconds(call):8.1f}")


if __name__ == "__main__":
    main()
