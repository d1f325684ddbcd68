"""Compiles unmodified Metal Shading Language with clang, and runs it on the CPU."""

import _ctypes
import ctypes
import functools
import re
import subprocess
import tempfile
import threading
import weakref
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
SLOTS = 31
LANGUAGE = (
    "-cl-std=clc++2021 -cl-no-stdinc -cl-single-precision-constant -nostdinc -fsigned-char "
    "-fno-strict-aliasing -fno-threadsafe-statics -O1 -march=native -fPIC "
    "-Wno-unknown-attributes -Wno-psabi -Werror=return-type"
).split()
# Fast math assumes that there is no NaN or infinity. Without it, Metal still contracts unless a pragma says not to.
MATH = {True: ["-ffast-math"], False: ["-ffp-contract=on"]}

# The inputs that a kernel may ask for, from the scheduler's `Ids`.
BUILT_INS = {
    "thread_position_in_grid": "uint3(ids->group[0] * ids->size + ids->index, ids->group[1], ids->group[2])",
    "threadgroup_position_in_grid": "uint3(ids->group[0], ids->group[1], ids->group[2])",
    "threadgroups_per_grid": "uint3(ids->groups[0], ids->groups[1], ids->groups[2])",
    "threads_per_grid": "uint3(ids->groups[0] * ids->size, ids->groups[1], ids->groups[2])",
    "thread_position_in_threadgroup": "uint3(ids->index, 0, 0)",
    "threads_per_threadgroup": "uint3(ids->size, 1, 1)",
    "thread_index_in_threadgroup": "ids->index",
    "thread_index_in_simdgroup": "ids->index % 32",
    "simdgroup_index_in_threadgroup": "ids->index / 32",
    "simdgroups_per_threadgroup": "(ids->size + 31) / 32",
    "threads_per_simdgroup": "32",
}
ENTRY = """
struct StandinIds {{ uint group[3], groups[3], size, index; }};
extern "C" void standin_entry(thread ulong* slots, thread StandinIds* ids) {{ {name}({arguments}); }}
"""

# The scheduler and the cached builds serve one thread at a time.
_turn = threading.Lock()


class CompileError(Exception):
    pass


@functools.cache
def _workspace():
    return tempfile.TemporaryDirectory(prefix="glisk-metal-")


def _clang(*arguments, source=None):
    """The path of the file that clang makes."""
    output = Path(tempfile.mkdtemp(dir=_workspace().name), "output")
    done = subprocess.run(["clang", *arguments, "-o", output], input=source, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise CompileError(done.stderr)
    return output


@functools.cache
def _scheduler():
    path = _clang("-O2", "-U_FORTIFY_SOURCE", "-fPIC", "-shared", HERE / "scheduler.c", "-lm")
    dispatch = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL).standin_dispatch
    dispatch.restype = ctypes.c_char_p
    return dispatch


@functools.cache
def _header(fast_math):
    """Precompiled, because parsing it takes twice as long as compiling a shader."""
    return _clang(
        "-x", "clcpp", *LANGUAGE, *MATH[fast_math], "-S", "-Xclang", "-emit-pch", HERE / "include" / "metal_stdlib"
    )


def _without_comments(source):
    return re.sub(r"//.*|/\*(?s:.*?)\*/", "", source)


def _lint(code):
    """Refuse what Metal refuses and OpenCL allows."""
    if "#include <metal_stdlib>" not in code:
        raise CompileError("metal_stdlib is not included")
    outside = re.sub(r"^\s*#.*", "", code, flags=re.M)
    replaced = True
    while replaced:
        outside, replaced = re.subn(r"\{[^{}]*\}", "@", outside)
    for declaration in re.findall(r"[^;@]+[;@]", outside):
        declaration = declaration.strip()
        if function := re.fullmatch(r"[^=]*?\w\((.*)\)\s*@", declaration, re.S):
            for parameter in function[1].split(","):
                if re.search(r"[*&]", parameter) and not re.search(r"\b(device|constant|thread(group)?)\b", parameter):
                    raise CompileError(f"`{parameter.strip()}` needs an address space")
        elif not re.search(r"\b(constant|struct|using|typedef|namespace|enum)\b|^;$", declaration):
            raise CompileError(f"the global `{declaration}` must be constant")


def _arguments(code, name):
    """The expressions that feed the kernel's parameters, and the slots that it reads."""
    signature = re.search(rf"\bkernel\s+void\s+{re.escape(name)}\s*\((.*?)\)\s*\{{", code, re.S)
    if not signature:
        raise CompileError(f"there is no kernel `{name}`")
    arguments, slots = [], []
    for parameter in filter(str.strip, re.split(r",(?![^<]*>)", signature[1])):
        parts = re.fullmatch(r"\s*(.*?[\s*&])\w+\s*\[\[(\w+)(?:\((\d+)\))?\]\]\s*", parameter, re.S)
        declared, attribute, slot = parts.groups() if parts else ("", None, None)
        declared = declared.strip()
        if attribute == "buffer" and re.search(r"\b(device|constant)\b", declared):
            if int(slot) in slots or int(slot) >= SLOTS:
                raise CompileError(f"buffer slot {slot} is taken or out of range")
            slots.append(int(slot))
            pointer = f"({declared.replace('&', '*')})slots[{slot}]"
            arguments.append("*" + pointer if "&" in declared else pointer)
        elif attribute in BUILT_INS and (unsigned := re.fullmatch(r"(?:const )?(u(?:int|short)([23]?))", declared)):
            value = BUILT_INS[attribute]
            swizzle = "." + "xyz"[: int(unsigned[2] or 1)] if value.startswith("uint3") else ""
            arguments.append(f"{unsigned[1]}({value}{swizzle})")
        else:
            raise CompileError(f"`{parameter.strip()}` is not a valid kernel parameter")
    return arguments, slots


@dataclass(eq=False)
class Kernel:
    library: ctypes.CDLL
    slots: list[int]
    cooperating: bool
    max_threads: int

    def dispatch(self, addresses, groups, group_size):
        """Run with buffer k at `addresses[k]`. Returns None, or what went wrong."""
        bound = (ctypes.c_void_p * SLOTS)(*(addresses.get(slot) for slot in range(SLOTS)))
        with _turn:
            error = _scheduler()(
                self.library.standin_entry, bound, (ctypes.c_uint32 * 3)(*groups), group_size, self.cooperating
            )
        return error and error.decode()


def kernel_names(source):
    return re.findall(r"\bkernel\s+void\s+(\w+)", _without_comments(source))


def compile_kernel(source, name, fast_math=False):
    code = _without_comments(source)
    _lint(code)
    arguments, slots = _arguments(code, name)
    with _turn:
        _scheduler()
        header = _header(fast_math)
    path = _clang(
        *("-x", "clcpp", *LANGUAGE, *MATH[fast_math], "-I", HERE / "include", "-include-pch", header),
        *("-shared", "-nostdlib", "-Wl,-Bsymbolic", "-"),
        source=source + ENTRY.format(name=name, arguments=", ".join(arguments)),
    )
    library = ctypes.CDLL(str(path))
    path.unlink()
    limit = re.search(r"\[\[max_total_threads_per_threadgroup\((\d+)\)\]\]", code)
    cooperating = bool(re.search(r"\b(simd_\w+|\w+group_barrier)\s*\(", code))
    kernel = Kernel(library, slots, cooperating, int(limit[1]) if limit else 1024)
    weakref.finalize(kernel, _ctypes.dlclose, library._handle)
    return kernel
