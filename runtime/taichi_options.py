"""Taichi's options that Glisk has no setting for: those that it ignores, and those that it takes only one way."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from os import PathLike
from typing import NamedTuple

import numpy as np

from glisk.runtime.config import BadOption, UnknownOption, suggest


class Kind(NamedTuple):
    description: str
    types: tuple[type, ...]


class Fixed(NamedTuple):
    """A switch that Glisk has only one position of."""

    value: bool
    why: str
    # Whether the other position changes what a program means. If it only asks for output, the program can still run.
    refused: bool = False


_SWITCH = Kind("True or False", (Integral, np.bool_))
_SWITCHES = """
    _test_mode allow_nv_shader_extension cfg_optimization cpu_block_dim_adaptive demote_dense_struct_fors
    demote_no_access_mesh_fors detect_read_only experimental_auto_mesh_local flatten_if force_scalarize_matrix
    half2_vectorization lower_access make_block_local make_cpu_multithreading_loop make_mesh_block_local
    make_thread_local mesh_localize_all_attr_mappings mesh_localize_from_end_mapping mesh_localize_to_end_mapping
    move_loop_invariant_outside_if offline_cache optimize_mesh_reordered_mapping quant_opt_atomic_demotion
    quant_opt_store_fusion real_matrix_scalarize simplify_after_lower_access simplify_before_lower_access use_llvm
    verbose
    """
_INTEGERS = """
    ad_stack_size auto_mesh_local_default_occupacy cpu_max_num_threads cuda_stack_limit default_cpu_block_dim
    default_gpu_block_dim gpu_max_reg max_block_dim num_compile_threads opt_level saturating_grid_dim
    unrolling_limit
    """
_NUMBERS = "device_memory_GB device_memory_fraction offline_cache_cleaning_factor offline_cache_max_size_of_files"
_STRINGS = "offline_cache_cleaning_policy offline_cache_file_path vk_api_version"

# These only tune Taichi's own compiler and back ends.
IGNORED = {
    **dict.fromkeys(_SWITCHES.split(), _SWITCH),
    **dict.fromkeys(_INTEGERS.split(), Kind("an integer", (Integral,))),
    **dict.fromkeys(_NUMBERS.split(), Kind("a number", (Real,))),
    **dict.fromkeys(_STRINGS.split(), Kind("a string", (str, PathLike))),
}

_DUMPS = """
    print_accessor_ir print_ir_dbg_info print_kernel_amdgcn print_kernel_asm print_kernel_llvm_ir
    print_kernel_llvm_ir_optimized print_preprocessed_ir print_struct_llvm_ir
    """

FIXED = {
    **dict.fromkeys(_DUMPS.split(), Fixed(False, "it has no such code to print; use `print_ir=True` or `glisk show`")),
    "gdb_trigger": Fixed(False, "it starts no debugger; use `python -m pdb`"),
    "print_full_traceback": Fixed(False, "an error always shows the kernel's line, and the calls that led there"),
    "short_circuit_operators": Fixed(
        True, "`and` and `or` always skip, as in Python; `&` and `|` evaluate both sides", True
    ),
    "timeline": Fixed(False, "it saves no timeline; use `kernel_profiler=True`"),
    "verbose_kernel_launches": Fixed(False, 'use `kernel_profiler=True`, and `print_kernel_profiler_info("trace")`'),
}


def check(given: Mapping[str, object], own: Iterable[str]) -> None:
    """`own` names Glisk's own options, to suggest for a misspelt one."""
    for name, value in given.items():
        if name == "default_up":
            raise UnknownOption("`default_up` follows `default_ip`: set that instead")
        if name not in IGNORED and name not in FIXED:
            raise UnknownOption(f"`init` has no option `{name}`{suggest(name, [*own, *IGNORED, *FIXED])}")
        kind = IGNORED.get(name, _SWITCH)
        if not isinstance(value, kind.types):
            raise BadOption(f"`{name}` must be {kind.description}, not {value!r}")
        if name in FIXED and bool(value) != FIXED[name].value:
            message = f"Glisk does not support `{name}={value}`: {FIXED[name].why}"
            if FIXED[name].refused:
                raise BadOption(message)
            warnings.warn(message, stacklevel=4)
