"""`ti.profiler`, with a clock that makes the k-th task take k milliseconds."""

import itertools
import re
from pathlib import Path

import pytest

from glisk.runtime import session


@pytest.fixture
def step(ti, monkeypatch):
    ti.init(kernel_profiler=True)
    ticks = itertools.count(1)

    def timed(work):
        work()
        seconds = next(ticks) * 1e-3
        return lambda: seconds

    monkeypatch.setattr(session.current().device, "timed", timed)

    @ti.kernel
    def step(x: ti.types.ndarray()):
        for i in range(8):
            x[i] += 1
        for i in range(4):
            x[i] += x[7 - i]

    return step


def test_time_is_kept_by_kernel_task_and_line(ti, step, capsys):
    x = ti.ndarray(ti.i32, 8)
    for _ in range(3):
        step(x)
    assert x.to_numpy().tolist() == [9] * 4 + [3] * 4
    times = ti.profiler.query_kernel_profiler_info("step")
    assert (times.counter, times.min, times.avg, times.max) == pytest.approx((3, 1 + 2, 3 + 4, 5 + 6))
    assert ti.profiler.get_kernel_profiler_total_time() == pytest.approx(0.021)

    ti.profiler.print_kernel_profiler_info()
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    line = Path(__file__).read_text().splitlines().index("        for i in range(4):") + 1
    assert rows[2] == f"57.1% 12.000 3 2.000 4.000 6.000 step_1 test_profiler.py:{line} for i in range(4):"
    assert re.fullmatch(r"[\d.]+ 1 step", rows[-1])
    ti.profiler.print_kernel_profiler_info("trace")
    assert re.findall(r"(\d).000 +step_(\d)", capsys.readouterr().out) == list(zip("123456", "010101", strict=True))
    with pytest.raises(ValueError, match="'count' or 'trace'"):
        ti.profiler.print_kernel_profiler_info("all")

    ti.profiler.clear_kernel_profiler_info()
    assert ti.profiler.query_kernel_profiler_info("step").counter == 0
    step(x)
    assert ti.profiler.query_kernel_profiler_info("step").avg == pytest.approx(7 + 8)
    ti.profiler.print_memory_profiler_info()
    assert "32  the i32 ndarray" in capsys.readouterr().out


def test_the_next_init_turns_it_off(ti, step, capsys):
    step(ti.ndarray(ti.i32, 8))
    ti.init()
    ti.profiler.clear_kernel_profiler_info()
    step(x := ti.ndarray(ti.i32, 8))
    assert x[0] == 2 and ti.profiler.get_kernel_profiler_total_time() == 0
    ti.profiler.print_kernel_profiler_info()
    assert "kernel_profiler=True" in capsys.readouterr().out
