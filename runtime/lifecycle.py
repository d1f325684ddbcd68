"""Starting and ending a session. The consumers that `init` can turn on load only then, to keep the import quick."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from glisk.runtime import config, session, taichi_options
from glisk.runtime.launch.compiler import warm_up
from glisk.transpiler.errors import DeviceError

if TYPE_CHECKING:
    import moderngl


@config.defaults_from_environment
def init(
    arch: object = None,
    default_fp: Any = None,
    default_ip: Any = None,
    *,
    device: int | None = None,
    context: moderngl.Context | None = None,
    debug: bool = False,
    check_out_of_bound: bool | None = None,
    check_nan: bool = False,
    fast_math: bool = True,
    random_seed: int = 0,
    advanced_optimization: bool = True,
    cache_loop_invariant_global_vars: bool = True,
    disabled_passes: Iterable[str] = (),
    hot_reload: bool = False,
    kernel_profiler: bool = False,
    print_ir: bool = False,
    log_level: str = "info",
    enable_fallback: bool = True,
    require_version: str | None = None,
    **others: object,
) -> None:
    """Start afresh, discarding all arrays and compiled kernels.

    Every `arch` selects the device there is; `device` picks a GPU by number, and `context` runs kernels in your own
    moderngl context. With `enable_fallback=False`, asking for a GPU raises unless there is one.
    Options that only tune Taichi are accepted and ignored.
    """
    taichi_options.check(others, own=inspect.signature(init).parameters)
    config.check_switches(
        debug=debug,
        check_out_of_bound=check_out_of_bound,
        check_nan=check_nan,
        fast_math=fast_math,
        advanced_optimization=advanced_optimization,
        cache_loop_invariant_global_vars=cache_loop_invariant_global_vars,
        hot_reload=hot_reload,
        kernel_profiler=kernel_profiler,
        print_ir=print_ir,
        enable_fallback=enable_fallback,
    )
    if require_version is not None:
        config.check_version(require_version)
    needs_gpu = config.wants_gpu(arch) and not enable_fallback
    options = config.make_options(
        default_fp,
        default_ip,
        disabled_passes,
        debug=bool(debug),
        check_out_of_bound=bool(check_out_of_bound is None or check_out_of_bound or debug),
        refuses_bad_reads=bool(check_out_of_bound or debug),
        check_nan=bool(check_nan),
        serial=others.get("cpu_max_num_threads") == 1 and not config.wants_gpu(arch),
        fast_math=bool(fast_math),
        advanced_optimization=bool(advanced_optimization),
        cache_loop_invariant_global_vars=bool(cache_loop_invariant_global_vars),
    )
    config.set_logging_level(log_level)
    fresh = session.Session(options, device, random_seed, kernel_profiler, print_ir, context, arch)
    try:
        warm_up(fresh.device)
    except DeviceError as error:
        if needs_gpu or device is not None or context is not None or session.has_device():
            raise
        # Exporting needs no device, so the error is raised only when something does.
        print(f"Glisk: {error}", file=sys.stderr)
    if needs_gpu and fresh.device.capabilities.software:
        raise DeviceError(
            f"a GPU was asked for with `enable_fallback=False`, but the device is {fresh.device.name}, on the CPU\n"
            "Install the GPU's driver, or leave that option out to run on the CPU."
        )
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
