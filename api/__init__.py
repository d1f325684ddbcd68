"""Glisk: GPU kernels in Python."""

import importlib as _importlib
import typing as _typing
from types import SimpleNamespace as _Namespace

from glisk import _core
from glisk._core import *  # noqa: F403
from glisk.runtime.config import Arch as _Arch
from glisk.transpiler.language import *  # noqa: F403

__version__ = "0.1.0"

# Taichi's own examples choose an arch by asking these.
_lib = _Namespace(core=_Namespace(**{f"with_{arch.name}": lambda: True for arch in _Arch}))

if _typing.TYPE_CHECKING:  # These load on first use.
    from glisk import ad, algorithms, aot, graph, lang, linalg, math, profiler, simt, tools, types, ui
    from glisk import distributed as distributed  # not in `__all__`, since importing it joins an MPI job
    from glisk.aot import DeviceCapability
    from glisk.runtime.arrays.addresses import get_addr
    from glisk.runtime.checkpoint import CheckpointError, load, save
    from glisk.runtime.export import export
    from glisk.runtime.program.program import program
    from glisk.runtime.quant import BitpackedFields
    from glisk.runtime.sparse import activate, append, deactivate, is_active, length, sparse
    from glisk.runtime.textures import Texture
    from glisk.runtime.ui.gui import GUI, hex_to_rgb, rgb_to_hex
    from glisk.transpiler.frontend.values.textures import Format
    from glisk.transpiler.library import eig, polar_decompose, randn, solve, svd, sym_eig
else:

    def __getattr__(name):
        if name == "argpack":
            return _importlib.import_module("glisk.lang.argpack")
        is_above_core = name in ("algorithms", "distributed", "lang", "linalg")
        return _importlib.import_module(f"glisk.{name}") if is_above_core else _core.lazy_name(name)

    def __dir__():
        return sorted(__all__)


__all__ = [
    "ad", "algorithms", "aot", "graph", "lang", "linalg", "math", "profiler", "simt", "tools", "types", "ui",
    "save", "load", "CheckpointError", "export", "DeviceCapability", "program", "GUI", "hex_to_rgb", "rgb_to_hex",
    "activate", "append", "deactivate", "is_active", "length", "sparse", "BitpackedFields", "Format", "Texture",
    "eig", "polar_decompose", "randn", "solve", "svd", "sym_eig", "get_addr",
]  # fmt: skip
__all__ += _core.__all__
