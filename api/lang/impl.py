"""The settings of the last `init`, and the public names that Taichi defines here."""

from types import SimpleNamespace

from glisk._core import axes, field, grouped, ndarray, one, root, static, static_assert, static_print, zero
from glisk.lang.util import in_taichi_scope as inside_kernel
from glisk.runtime import session
from glisk.runtime.launch.kernel import kernels_in_use
from glisk.runtime.session import configuration as current_cfg


def get_runtime() -> SimpleNamespace:
    def count() -> int:
        return sum(kernel.variants for kernel in kernels_in_use())

    program = SimpleNamespace(
        config=current_cfg,
        synchronize=session.sync,
        get_total_compilation_time=lambda: session.current().compile_seconds,
    )
    return SimpleNamespace(**vars(current_cfg()), prog=program, sync=session.sync, get_num_compiled_functions=count)


__all__ = [
    "axes", "current_cfg", "field", "get_runtime", "grouped", "inside_kernel", "ndarray", "one", "root", "static",
    "static_assert", "static_print", "zero",
]  # fmt: skip
