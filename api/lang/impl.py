"""The settings of the last `init`, and the public names that Taichi defines here."""

from types import SimpleNamespace

from glisk._core import axes, field, grouped, ndarray, one, root, static, static_assert, static_print, zero
from glisk.runtime import session
from glisk.runtime.launch.kernel import kernels_in_use
from glisk.runtime.session import configuration as current_cfg


def get_runtime() -> SimpleNamespace:
    def count() -> int:
        return sum(kernel.variants for kernel in kernels_in_use())

    return SimpleNamespace(**vars(current_cfg()), sync=session.sync, get_num_compiled_functions=count)


__all__ = [
    "axes", "current_cfg", "field", "get_runtime", "grouped", "ndarray", "one", "root", "static", "static_assert",
    "static_print", "zero",
]  # fmt: skip
