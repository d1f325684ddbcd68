"""Programs reach some of Taichi's names through the submodule that defines them, as in `ti.tools.image.imwrite`."""

import sys


def stand_for(name: str, submodules: str) -> None:
    """Make the module `name` its own submodule under each of these names."""
    module = sys.modules[name]
    for child in submodules.split():
        sys.modules[f"{name}.{child}"] = vars(module)[child] = module
