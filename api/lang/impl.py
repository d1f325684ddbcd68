"""The settings of the last `init`, where Taichi programs look for them."""

from glisk.runtime.session import configuration

current_cfg = get_runtime = configuration

__all__ = ["current_cfg", "get_runtime"]
