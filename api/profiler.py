"""Where the time goes. Turn it on with `init(kernel_profiler=True)`, or run under `glisk run --profile`."""

import dataclasses as _dataclasses

from glisk._paths import stand_for as _stand_for
from glisk.runtime import session as _session
from glisk.runtime.left_out import LeftOut as _LeftOut
from glisk.runtime.profiling import Times as _Times
from glisk.runtime.profiling import profile as _profile

__all__ = [
    "clear_kernel_profiler_info",
    "clear_scoped_profiler_info",
    "get_kernel_profiler_total_time",
    "print_kernel_profiler_info",
    "print_memory_profiler_info",
    "print_scoped_profiler_info",
    "query_kernel_profiler_info",
]

_stand_for(__name__, "kernel_metrics kernel_profiler memory_profiler scoped_profiler")
_COUNTERS = "CUPTI's hardware counters"
CuptiMetric = _LeftOut("ti.profiler.CuptiMetric", _COUNTERS)
collect_kernel_profiler_metrics = _LeftOut("ti.profiler.collect_kernel_profiler_metrics", _COUNTERS)
get_predefined_cupti_metrics = _LeftOut("ti.profiler.get_predefined_cupti_metrics", _COUNTERS)
set_kernel_profiler_metrics = _LeftOut("ti.profiler.set_kernel_profiler_metrics", _COUNTERS)

_OFF = "The profiler is off: use init(kernel_profiler=True), or glisk run --profile."


def print_kernel_profiler_info(mode: str = "count") -> None:
    """Print GPU time by task and source line, then compile time. With mode "trace", list the tasks as they ran."""
    if mode not in ("count", "trace"):
        raise ValueError(f"`mode` is 'count' or 'trace', not {mode!r}")
    if _is_on():
        print(_profile.task_table() if mode == "count" else _profile.trace_table())
    print_scoped_profiler_info()


def clear_kernel_profiler_info() -> None:
    """Forget the GPU times so far."""
    _profile.clear()


def query_kernel_profiler_info(name: str) -> _Times:
    """The launches of the kernel of this name: their `counter`, and `min`, `avg`, `max` and `total` milliseconds."""
    _profile.settle()
    return _dataclasses.replace(_profile.kernels.get(name, _Times()))


def get_kernel_profiler_total_time() -> float:
    """The GPU time of all launches, in seconds."""
    _profile.settle()
    return sum(times.total for times in _profile.kernels.values()) * 1e-3


def set_kernel_profiler_toolkit(toolkit_name: str = "default") -> bool:
    """Whether the toolkit is there. Only "default" is."""
    return toolkit_name == "default"


def print_scoped_profiler_info() -> None:
    """Print compile time by kernel."""
    print(_profile.compile_table() if _is_on() else _OFF)


def clear_scoped_profiler_info() -> None:
    """Forget the compile times so far."""
    _profile.compiles.clear()


def print_memory_profiler_info() -> None:
    """Print the device memory that arrays hold, largest first."""
    held = sorted(((s.size, s.label) for s in _session.current().storages if s.placed is not None), reverse=True)
    print(f"Device memory: {sum(size for size, _ in held):,} bytes")
    for size, label in held:
        print(f"{size:17,}  {label}")


def _is_on() -> bool:
    return _profile.always or _session.current().kernel_profiler
