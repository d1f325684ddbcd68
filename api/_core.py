"""The names of `glisk`, but for `algorithms`, `linalg` and the others that are built on these."""

import importlib as _importlib
import typing as _typing
from types import SimpleNamespace as _Namespace

from glisk import _old_pickles
from glisk._left_out import NAMES as _LEFT_OUT
from glisk.runtime.arrays.fields import Field, MatrixField, ScalarField, StructField, field
from glisk.runtime.arrays.ndarrays import MatrixNdarray, Ndarray, ScalarNdarray, VectorNdarray, ndarray
from glisk.runtime.arrays.numeric import Layout
from glisk.runtime.arrays.trees import FieldsBuilder, SNode, axes, deactivate_all_snodes, rescale_index, root
from glisk.runtime.config import Arch as _Arch
from glisk.runtime.config import Extension as extension
from glisk.runtime.config import is_logging_effective, set_logging_level
from glisk.runtime.launch.kernel import data_oriented, kernel
from glisk.runtime.lifecycle import init, reset
from glisk.runtime.reload.originals import keep_all as _keep_sources
from glisk.runtime.session import configuration as _configuration
from glisk.runtime.session import device_info, is_extension_supported, moderngl_context, sync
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
    OutOfBoundsWarning,
    TaichiAssertionError,
    TaichiCompilationError,
    TaichiIndexError,
    TaichiNameError,
    TaichiRuntimeError,
    TaichiRuntimeTypeError,
    TaichiSyntaxError,
    TaichiTypeError,
)
from glisk.transpiler.frontend.values import compound as _compound
from glisk.transpiler.ir.types import cast_with as _cast_with
from glisk.transpiler.language import *  # noqa: F403
from glisk.types import (
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    sparse_matrix_builder,
    uint1,
    uint8,
    uint16,
    uint32,
    uint64,
)

experimental = _Namespace(real_func=_language.real_func)

# Each of these selects the device there is.
x64, arm64, cuda, amdgpu, metal, opengl, gles, vulkan, dx11, dx12 = tuple(_Arch)
cpu = x86_64 = x64
gpu = [cuda, metal, vulkan, opengl, dx11, dx12, gles, amdgpu]

TRACE, DEBUG, INFO, WARN, ERROR, CRITICAL = "trace", "debug", "info", "warn", "error", "critical"

i, j, k, l = axes(0), axes(1), axes(2), axes(3)  # noqa: E741
ij, ik, il, jk, jl, kl = i + j, i + k, i + l, j + k, j + l, k + l
ijk, ijl, ikl, jkl, ijkl = ij + k, ij + l, ik + l, jk + l, ij + kl

# Names that load on first use: submodules, and the modules that hold the rest.
_SUBMODULES = ("ad", "aot", "graph", "math", "profiler", "simt", "tools", "types", "ui")
_LAZY = {
    **dict.fromkeys(("CheckpointError", "load", "save"), "glisk.runtime.checkpoint"),
    **dict.fromkeys(("activate", "append", "deactivate", "is_active", "length", "sparse"), "glisk.runtime.sparse"),
    "BitpackedFields": "glisk.runtime.quant",
    "get_addr": "glisk.runtime.arrays.addresses",
    **dict.fromkeys(("Format", "Texture"), "glisk.runtime.textures"),
    "DeviceCapability": "glisk.aot",
    "export": "glisk.runtime.export",
    "program": "glisk.runtime.program.program",
    **dict.fromkeys(("GUI", "hex_to_rgb", "rgb_to_hex"), "glisk.runtime.ui.gui"),
    **dict.fromkeys(("eig", "polar_decompose", "randn", "solve", "svd", "sym_eig"), "glisk.transpiler.library"),
}


def lazy_name(name: str) -> object:
    """A name that is not worth importing until it is used."""
    if name in _SUBMODULES:
        return _importlib.import_module(f"glisk.{name}")
    if name in _LAZY:
        return getattr(_importlib.import_module(_LAZY[name]), name)
    if name == "cfg":
        return _configuration()
    if name in _LEFT_OUT:
        return _LEFT_OUT[name]
    raise AttributeError(f"module 'glisk' has no attribute {name!r}")


if _typing.TYPE_CHECKING:
    from glisk import math as math
    from glisk import simt as simt
else:  # Given this, a checker would take every name for valid.
    __getattr__ = lazy_name

# fmt: off
__all__ = [
    "init", "reset", "sync", "device_info", "moderngl_context", "kernel", "data_oriented", "experimental",
    "extension", "is_extension_supported",
    "cpu", "gpu", "x64", "x86_64", "arm64", "cuda", "amdgpu", "metal", "opengl", "gles", "vulkan", "dx11", "dx12",
    "TRACE", "DEBUG", "INFO", "WARN", "ERROR", "CRITICAL", "is_logging_effective", "set_logging_level",
    "field", "Field", "ScalarField", "MatrixField", "StructField", "Layout",
    "sparse_matrix_builder", "ndarray", "Ndarray", "ScalarNdarray", "VectorNdarray", "MatrixNdarray",
    "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint1", "uint8", "uint16", "uint32", "uint64",
    "root", "SNode", "FieldsBuilder", "axes", "rescale_index", "deactivate_all_snodes",
    "i", "j", "k", "l", "ij", "ik", "il", "jk", "jl", "kl", "ijk", "ijl", "ikl", "jkl", "ijkl",
    "GliskError", "CompilationError", "DeviceError", "KernelAssertionError", "KernelIndexError", "KernelNameError",
    "KernelRuntimeError", "KernelRuntimeTypeError", "KernelSyntaxError", "KernelTypeError", "OutOfBoundsWarning",
    "TaichiAssertionError", "TaichiCompilationError", "TaichiIndexError", "TaichiNameError", "TaichiRuntimeError",
    "TaichiRuntimeTypeError", "TaichiSyntaxError", "TaichiTypeError",
]
# fmt: on
__all__ += _language.__all__

# What the lower layers cannot import for themselves.
_cast_with(_language.cast)
_compound.allocate_with(_compound.Allocator(field, ndarray))

_keep_sources()
_old_pickles.install()
