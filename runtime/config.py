"""The options of `init`."""

from __future__ import annotations

import difflib
import enum
import functools
import os
import re
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec

from glisk.transpiler.errors import GliskError, KernelRuntimeError
from glisk.transpiler.ir import types
from glisk.transpiler.options import Options
from glisk.transpiler.public import public

P = ParamSpec("P")


@public("glisk")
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

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.name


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


# The version of Taichi whose language Glisk speaks.
LANGUAGE_VERSION = (1, 7, 4)

LOG_LEVELS = ("trace", "debug", "info", "warn", "error", "critical", "off")
_log_rank = LOG_LEVELS.index("info")

# Set by `--check-nan`, which holds whatever the program passes to `init`, and if it never calls it.
always_checks_nan = False


def defaults_from_environment(init: Callable[P, None]) -> Callable[P, None]:
    """Let `TI_DEBUG=1` and its kin stand for the keywords that a call leaves out."""

    @functools.wraps(init)
    def with_defaults(*arguments: P.args, **keywords: P.kwargs) -> None:
        for name, default in (init.__kwdefaults__ or {}).items():
            if name not in keywords and (isinstance(default, int | str) or name == "check_out_of_bound"):
                keywords[name] = _variable(name, default)
        init(*arguments, **keywords)

    return with_defaults


def _variable(option: str, default: int | str | None) -> Any:
    name = f"TI_{option.upper()}"
    if not (text := os.environ.get(name)):
        return default
    try:
        return text if isinstance(default, str) else int(text)
    except ValueError:
        raise BadOption(f"the environment variable {name} must be an integer, not {text!r}") from None


def wants_gpu(arch: object) -> bool:
    """Whether `arch`, which may be a list, names only GPUs."""
    choices = arch if isinstance(arch, list | tuple) else [arch]
    for each in choices:
        if not (each is None or isinstance(each, Arch) or each in ("cpu", "gpu", *Arch.__members__)):
            raise BadOption(f"{each!r} is not an arch: pass `ti.gpu`")
    return not any(each in (None, Arch.x64, Arch.arm64, "cpu", "x64", "arm64") for each in choices)


def check_version(required: object) -> None:
    """A version is met by itself, and by any later one with the same major number."""
    found = re.fullmatch(r"v?(\d+)\.(\d+)(?:\.(\d+)(?:\..*)?)?", required) if isinstance(required, str) else None
    if found is None:
        raise BadOption(f'`require_version` is a version of Taichi, such as "1.7" or "1.7.4", not {required!r}')
    version = tuple(map(int, found.groups("0")))
    if version[0] != LANGUAGE_VERSION[0] or version > LANGUAGE_VERSION:
        spoken = ".".join(map(str, LANGUAGE_VERSION))
        raise BadOption(f"the program requires Taichi {required}, but Glisk speaks the language of Taichi {spoken}")


def check_switches(**options: object) -> None:
    for name, value in options.items():
        if isinstance(value, str):  # It would always be true, even "no".
            raise BadOption(f"`{name}` takes True or False, not {value!r}")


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
    switches["check_nan"] = switches.get("check_nan", False) or always_checks_nan
    switches["raises_at_once"] = switches["check_nan"] or switches.get("refuses_bad_reads", False)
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
