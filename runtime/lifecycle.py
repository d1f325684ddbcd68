"""Starting and ending a session. The consumers that `init` can turn on load only then, to keep the import quick."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable
from typing import Any

from glisk.runtime import config, session
from glisk.runtime.launch.compiler import warm_up
from glisk.transpiler.errors import DeviceError


@config.defaults_from_environment
def init(
    arch: object = None,
    default_fp: Any = None,
    default_ip: Any = None,
    *,
    device: int | None = None,
    debug: bool = False,
    check_out_of_bound: bool = False,
    fast_math: bool = True,
    random_seed: int = 0,
    advanced_optimization: bool = True,
    cache_loop_invariant_global_vars: bool = True,
    disabled_passes: Iterable[str] = (),
    hot_reload: bool = False,
    kernel_profiler: bool = False,
    print_ir: bool = False,
    log_level: str = "info",
    **taichi_options: Any,
) -> None:
    """Start afresh, discarding all arrays and compiled kernels.

    Every `arch` selects the device there is; `device` picks a GPU by number. Options that only tune Taichi are
    accepted and ignored.
    """
    config.check_ignored(taichi_options, known=inspect.signature(init).parameters)
    config.check_arch(arch)
    options = config.make_options(
        default_fp,
        default_ip,
        disabled_passes,
        debug=bool(debug),
        check_out_of_bound=bool(check_out_of_bound or debug),
        fast_math=bool(fast_math),
        advanced_optimization=bool(advanced_optimization),
        cache_loop_invariant_global_vars=bool(cache_loop_invariant_global_vars),
    )
    config.set_logging_level(log_level)
    fresh = session.Session(options, device, random_seed, kernel_profiler, print_ir)
    try:
        warm_up(fresh.device)
    except DeviceError as error:
        if device is not None or session.has_device():
            raise
        # Exporting needs no device, so the error is raised only when something does.
        print(f"Glisk: {error}", file=sys.stderr)
    reset()
    session.begin(fresh)
    if kernel_profiler:
        from glisk.runtime.profiling import profile

        profile.start()
    if hot_reload:
        from glisk.runtime.reload.reloader import watch

        watch()


def reset() -> None:
    """Discard all arrays and compiled kernels, and return to the default options."""
    session.end()
