"""Glisk: GPU kernels in Python."""

import importlib as _importlib
import typing as _typing
from types import SimpleNamespace as _Namespace

from glisk.runtime.arrays.fields import Field, MatrixField, ScalarField, StructField, get_addr
from glisk.runtime.arrays.fields import create_field as field
from glisk.runtime.arrays.ndarrays import MatrixNdarray, Ndarray, ScalarNdarray, VectorNdarray
from glisk.runtime.arrays.ndarrays import create_ndarray as ndarray
from glisk.runtime.arrays.numeric import Layout
from glisk.runtime.arrays.trees import FieldsBuilder, SNode, axes, deactivate_all_snodes, rescale_index, root
from glisk.runtime.config import Arch as _Arch
from glisk.runtime.config import Extension as extension
from glisk.runtime.config import is_logging_effective, set_logging_level
from glisk.runtime.launch.kernel import data_oriented, kernel
from glisk.runtime.reload.originals import keep_all as _keep_sources
from glisk.runtime.session import configuration as _configuration
from glisk.runtime.session import device_info, init, is_extension_supported, reset, sync
from glisk.transpiler import language as _language
from glisk.transpiler.errors import (
    CompilationError,
    DeviceError,
    GliskError,
    KernelAssertionError,
    KernelIndexError,
    KernelNameError,
    KernelRuntimeError,
    KernelRuntimeTypeError,
    KernelSyntaxError,
    KernelTypeError,
    TaichiAssertionError,
    TaichiCompilationError,
    TaichiIndexError,
    TaichiNameError,
    TaichiRuntimeError,
    TaichiRuntimeTypeError,
    TaichiSyntaxError,
    TaichiTypeError,
)
from glisk.transpiler.frontend.values import allocation as _allocation
from glisk.transpiler.language import *  # noqa: F403
from glisk.types import float16, float32, float64, int8, int16, int32, int64, uint1, uint8, uint16, uint32, uint64

__version__ = "0.1.0"

experimental = _Namespace(real_func=_language.real_func)
# Taichi's own examples choose an arch by asking these.
_lib = _Namespace(core=_Namespace(**{f"with_{arch.name}": lambda: True for arch in _Arch}))

# Each of these selects the device there is.
x64, arm64, cuda, amdgpu, metal, opengl, gles, vulkan, dx11, dx12 = tuple(_Arch)
cpu = x86_64 = x64
gpu = [cuda, metal, vulkan, opengl, dx11, dx12, gles, amdgpu]

TRACE, DEBUG, INFO, WARN, ERROR, CRITICAL = "trace", "debug", "info", "warn", "error", "critical"

i, j, k, l = axes(0), axes(1), axes(2), axes(3)  # noqa: E741
ij, ik, il, jk, jl, kl = i + j, i + k, i + l, j + k, j + l, k + l
ijk, ijl, ikl, jkl, ijkl = ij + k, ij + l, ik + l, jk + l, ij + kl

# Names that load on first use: submodules, and the modules that hold the rest.
_SUBMODULES = ("algorithms", "lang", "math", "profiler", "simt", "tools", "types", "ui")
_LAZY = {
    "export": "glisk.runtime.export",
    **dict.fromkeys(("GUI", "hex_to_rgb", "rgb_to_hex"), "glisk.runtime.ui.gui"),
    **dict.fromkeys(("eig", "polar_decompose", "randn", "solve", "svd", "sym_eig"), "glisk.transpiler.library"),
}

if _typing.TYPE_CHECKING:
    from glisk import algorithms, lang, math, profiler, simt, tools, types, ui
    from glisk.runtime.export import export
    from glisk.runtime.ui.gui import GUI, hex_to_rgb, rgb_to_hex
    from glisk.transpiler.library import eig, polar_decompose, randn, solve, svd, sym_eig
else:

    def __getattr__(name):
        if name in _SUBMODULES:
            return _importlib.import_module(f"glisk.{name}")
        if name in _LAZY:
            globals()[name] = getattr(_importlib.import_module(_LAZY[name]), name)
            return globals()[name]
        if name == "cfg":
            return _configuration()
        if not name.startswith("_"):
            left_out = _importlib.import_module("glisk._left_out").NAMES
            if name in left_out:
                return left_out[name]
        raise AttributeError(f"module 'glisk' has no attribute {name!r}")

    def __dir__():
        return sorted(__all__)


# fmt: off
__all__ = [
    "init", "reset", "sync", "device_info", "kernel", "data_oriented", "experimental",
    "extension", "is_extension_supported",
    "cpu", "gpu", "x64", "x86_64", "arm64", "cuda", "amdgpu", "metal", "opengl", "gles", "vulkan", "dx11", "dx12",
    "TRACE", "DEBUG", "INFO", "WARN", "ERROR", "CRITICAL", "is_logging_effective", "set_logging_level",
    "field", "Field", "ScalarField", "MatrixField", "StructField", "Layout",
    "ndarray", "Ndarray", "ScalarNdarray", "VectorNdarray", "MatrixNdarray",
    "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint1", "uint8", "uint16", "uint32", "uint64",
    "root", "SNode", "FieldsBuilder", "axes", "rescale_index", "get_addr", "deactivate_all_snodes",
    "i", "j", "k", "l", "ij", "ik", "il", "jk", "jl", "kl", "ijk", "ijl", "ikl", "jkl", "ijkl",
    "GliskError", "CompilationError", "DeviceError", "KernelAssertionError", "KernelIndexError", "KernelNameError",
    "KernelRuntimeError", "KernelRuntimeTypeError", "KernelSyntaxError", "KernelTypeError",
    "TaichiAssertionError", "TaichiCompilationError", "TaichiIndexError", "TaichiNameError", "TaichiRuntimeError",
    "TaichiRuntimeTypeError", "TaichiSyntaxError", "TaichiTypeError",
    "algorithms", "lang", "math", "profiler", "simt", "tools", "types", "ui",
    "export", "GUI", "hex_to_rgb", "rgb_to_hex", "eig", "polar_decompose", "randn", "solve", "svd", "sym_eig",
]
# fmt: on
__all__ += _language.__all__

# These belong to `math` and `types`.
for _name in ("clz", "fma", "isinf", "isnan", "matrix", "popcnt", "vector"):
    __all__.remove(_name)
    del globals()[_name]

_allocation.install(_allocation.Allocator(field, ndarray))
_keep_sources()
