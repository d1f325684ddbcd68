"""The options of `init`."""

from __future__ import annotations

import difflib
import enum
import functools
import os
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec

from glisk.transpiler.errors import GliskError, KernelRuntimeError
from glisk.transpiler.ir import types
from glisk.transpiler.options import Options

P = ParamSpec("P")


class Arch(enum.Enum):
    """Taichi's back ends. Each of them selects the device there is."""

    x64 = "x64"
    arm64 = "arm64"
    cuda = "cuda"
    amdgpu = "amdgpu"
    metal = "metal"
    opengl = "opengl"
    gles = "gles"
    vulkan = "vulkan"
    dx11 = "dx11"
    dx12 = "dx12"


class Extension(enum.Enum):
    """Optional features, as `is_extension_supported` names them."""

    adstack = "adstack"
    assertion = "assertion"
    bls = "bls"
    data64 = "data64"
    extfunc = "extfunc"
    mesh = "mesh"
    quant = "quant"
    quant_basic = "quant_basic"
    sparse = "sparse"


class UnknownOption(GliskError, KeyError, TypeError):
    """`init` was given a keyword that it does not have."""


class BadOption(KernelRuntimeError, ValueError, AssertionError):
    """An option has a value that it cannot take."""


LOG_LEVELS = ("trace", "debug", "info", "warn", "error", "critical", "off")
_log_rank = LOG_LEVELS.index("info")

# Options that only tune Taichi's own compiler and back ends.
IGNORED = frozenset(
    """
    _test_mode ad_stack_size allow_nv_shader_extension auto_mesh_local_default_occupacy cfg_optimization
    cpu_block_dim_adaptive cpu_max_num_threads cuda_stack_limit default_cpu_block_dim default_gpu_block_dim
    demote_dense_struct_fors demote_no_access_mesh_fors detect_read_only device_memory_GB device_memory_fraction
    enable_fallback experimental_auto_mesh_local flatten_if force_scalarize_matrix gdb_trigger gpu_max_reg
    half2_vectorization lower_access make_block_local make_cpu_multithreading_loop make_mesh_block_local
    make_thread_local max_block_dim mesh_localize_all_attr_mappings mesh_localize_from_end_mapping
    mesh_localize_to_end_mapping move_loop_invariant_outside_if num_compile_threads offline_cache
    offline_cache_cleaning_factor offline_cache_cleaning_policy offline_cache_file_path
    offline_cache_max_size_of_files opt_level optimize_mesh_reordered_mapping print_accessor_ir print_full_traceback
    print_ir_dbg_info print_kernel_amdgcn print_kernel_asm print_kernel_llvm_ir print_kernel_llvm_ir_optimized
    print_preprocessed_ir print_struct_llvm_ir quant_opt_atomic_demotion quant_opt_store_fusion real_matrix_scalarize
    require_version saturating_grid_dim short_circuit_operators simplify_after_lower_access
    simplify_before_lower_access timeline unrolling_limit use_llvm verbose verbose_kernel_launches vk_api_version
    """.split()
)


def defaults_from_environment(init: Callable[P, None]) -> Callable[P, None]:
    """Let `TI_DEBUG=1` and its kin stand for the keywords that a call leaves out."""

    @functools.wraps(init)
    def with_defaults(*arguments: P.args, **keywords: P.kwargs) -> None:
        for name, default in (init.__kwdefaults__ or {}).items():
            if name not in keywords and isinstance(default, int | str):
                keywords[name] = _variable(name, default)
        init(*arguments, **keywords)

    return with_defaults


def _variable(option: str, default: int | str) -> Any:
    name = f"TI_{option.upper()}"
    if not (text := os.environ.get(name)):
        return default
    try:
        return text if isinstance(default, str) else int(text)
    except ValueError:
        raise BadOption(f"the environment variable {name} must be an integer, not {text!r}") from None


def check_ignored(given: Iterable[str], known: Iterable[str]) -> None:
    for name in given:
        if name == "default_up":
            raise UnknownOption("`default_up` follows `default_ip`: set that instead")
        if name not in IGNORED:
            every = [*known, *IGNORED]
            raise UnknownOption(f"`init` has no option `{name}`{suggest(name, every)}")


def check_arch(arch: object) -> None:
    for each in arch if isinstance(arch, list | tuple) else [arch]:
        if not (each is None or isinstance(each, Arch) or each in ("cpu", "gpu", *Arch.__members__)):
            raise BadOption(f"{each!r} is not an arch: pass `ti.gpu`")


def make_options(
    default_fp: Any = None, default_ip: Any = None, disabled_passes: Iterable[str] = (), **switches: bool
) -> Options:
    floats, integers = (types.f16, types.f32, types.f64), (types.i32, types.i64)
    default_fp, default_ip = (
        default_fp or _default_type("default_fp", "f"),
        default_ip or _default_type("default_ip", "i"),
    )
    for name, given, allowed in (("default_fp", default_fp, floats), ("default_ip", default_ip, integers)):
        if given not in allowed:
            raise BadOption(f"`{name}` must be one of {allowed}, not {given!r}")
    disabled = frozenset([disabled_passes] if isinstance(disabled_passes, str) else disabled_passes)
    if disabled:
        from glisk.transpiler.pipeline import OPTIONAL_PASSES

        for name in disabled.difference(OPTIONAL_PASSES):
            raise BadOption(f"there is no pass `{name}`: the optional ones are {', '.join(OPTIONAL_PASSES)}")
    return Options(
        default_fp,
        default_ip,
        disabled_passes=disabled,
        verify=os.environ.get("GLISK_VERIFY") == "1",
        **switches,
    )


def _default_type(option: str, letter: str) -> Any:
    name = f"{letter}{_variable(option, 32)}"
    return types.SCALARS.get(name, name)


def set_logging_level(level: str) -> None:
    """Kept for Taichi programs: Glisk logs nothing that a level would filter."""
    global _log_rank
    _log_rank = _rank(level)


def is_logging_effective(level: str) -> bool:
    return _rank(level) >= _log_rank


def _rank(level: str) -> int:
    if level not in LOG_LEVELS:
        raise BadOption(f"{level!r} is not a logging level: choose from {', '.join(LOG_LEVELS)}")
    return LOG_LEVELS.index(level)


def suggest(word: str, known: Iterable[str]) -> str:
    """A "did you mean" to append to a message, or nothing."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean `{close[0]}`?" if close else ""
