"""Names, text and numbers, as C spells them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from glisk.runtime.export.hosts.identifiers import distinct, plain
from glisk.runtime.export.hosts.outline import Json, Number

TYPES = {"u1": "bool", "f16": "float", "f32": "float", "f64": "double"} | {
    f"{letter}{bits}": f"{stem}{bits}_t" for letter, stem in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)
}

_WIDTH = 112
# C promises strings of 4,095 bytes, and a character takes up to four.
_LONGEST_STRING = 1000

# Keywords of C and C++, macros in lower case, and what the generated functions call their own things.
_RESERVED = set(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield
    compl complex concept const const_cast consteval constexpr constinit continue decltype default delete do double
    dynamic_cast else emit enum errno explicit export extern false far float for foreach friend goto i386 if imaginary
    in inline int interface linux long math_errhandling mips mutable namespace near new nil noexcept noreturn not not_eq
    nullptr operator or or_eq pascal private protected public register reinterpret_cast requires restrict return short
    signals signed sim sizeof slots small static static_assert static_cast stderr stdin stdout struct sun switch
    template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unix unsigned using
    virtual void volatile while xor xor_eq""".split()
)
# As NAME.h these would hide a system header; or NAME_create is a system's function, or the file is one of ours.
_SYSTEM_NAMES = set(
    """aio alloca assert aux availability blocks complex con corecrt crypt ctype dirent dlfcn elf endian epoll err errno
    error fcntl features fenv float getopt gethostuuid glob inttypes io iso646 launch libintl limits link locale malloc
    math memfd memory monetary nl_types nul paths poll prn process pthread regex run run_egl runetype sal sched search
    semaphore setjmp signal spawn stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn steps string
    strings syscall syslimits syslog termios tgmath thrd threads time timer tss uchar ucontext unistd unwind vadefs
    values wait wchar wctype windows xlocale""".split()
)


class Names:
    """The identifiers for a manifest's things. Each follows a prefix, so none can be a keyword."""

    def __init__(self, program: str, manifest: Json) -> None:
        stem = plain(program).lower()
        is_taken = stem in _SYSTEM_NAMES or re.match(r"\d|glisk(_|$)|(com|lpt)\d$", stem)
        self.prefix = f"sim_{stem}" if is_taken else stem
        kernels = manifest["kernels"]
        self.kernels = distinct(kernels)
        self.programs = distinct(manifest.get("programs", ()))
        self.arrays = distinct(manifest["arrays"])
        self.variables = distinct(manifest.get("variables", ()))
        self.statuses = {name: identifier for name, identifier in self.kernels.items() if "status" in kernels[name]}
        files = (task["file"] for kernel in kernels.values() for task in kernel["tasks"])
        self.shaders = distinct(files, lambda file: plain(file.rpartition(".")[0]))
        self.enumerations = {
            "ARRAY": self.arrays,
            "VARIABLE": self.variables,
            "STATUS": self.statuses,
            "SHADER": self.shaders,
        }


def parameter_name(name: str) -> str:
    """In lower case, since any header may have made a macro of a name in capitals."""
    stem = plain(name).lower()
    if re.match(r"\d|(glisk|launch|steps)_", stem):
        return f"the_{stem}"
    return f"{stem}_" if stem in _RESERVED or stem.endswith("_t") else stem


def pieces(text: str) -> list[str]:
    """The text, cut into strings that are not too long."""
    return [text[start : start + _LONGEST_STRING] for start in range(0, len(text) or 1, _LONGEST_STRING)]


def string(text: str) -> str:
    """A literal in plain ASCII that holds the text as UTF-8, up to the length that C promises."""
    escapes = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\0": ""}
    characters = map(chr, text[:_LONGEST_STRING].encode(errors="replace"))
    escaped = "".join(escapes.get(each, each if " " <= each <= "~" else f"\\{ord(each):03o}") for each in characters)
    return '"' + re.sub(r"(?<=\?)\?", r"\\?", escaped) + '"'  # two question marks start a trigraph


def comment(text: str) -> str:
    shown = "".join(character if character.isprintable() else " " for character in text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)|(?<=\\)$", " ", shown)


def double(number: float | str) -> str:
    value = float(number)
    return repr(value) if math.isfinite(value) else "NAN" if math.isnan(value) else "-" * (value < 0) + "INFINITY"


def literal(value: int | float, dtype: str) -> str | None:
    """A constant of the type, or None if the type has no such value."""
    if dtype == "u1":
        return "true" if value else "false"
    if dtype == "f64":
        return double(value)
    if dtype.startswith("f"):
        with np.errstate(over="ignore"):
            rounded = np.float32(np.float16(value) if dtype == "f16" else value)
        return f"{rounded!s}f" if np.isfinite(rounded) else double(float(rounded))
    limits = np.iinfo(TYPES[dtype].removesuffix("_t"))
    if not math.isfinite(value) or not limits.min <= (whole := int(value)) <= limits.max:
        return None
    if whole == limits.min < 0:
        return f"INT{limits.bits}_MIN"
    return f"{whole}u" if whole >= 2**31 and dtype.startswith("u") else str(whole)


def part(piece: str | Number) -> str:
    """The members of a `GliskPart`."""
    if isinstance(piece, str):
        return f".text = {string(piece)}"
    members = {"type": f"GLISK_{piece.dtype.upper()}", "fill": string(piece.fill)}
    for name, value in piece._asdict().items():
        if name not in ("dtype", "fill") and (value or name == "word"):
            members[name] = f"'{value}'" if isinstance(value, str) else str(value).lower()
    return ", ".join(f".{name} = {value}" for name, value in members.items())


def call(opening: str, arguments: Sequence[str], closing: str = ");") -> list[str]:
    """The lines of a call, broken between its arguments."""
    lines = [opening]
    for number, argument in enumerate(arguments):
        text = argument + (closing if number == len(arguments) - 1 else ",")
        if number and len(lines[-1]) + len(text) >= _WIDTH:
            lines.append(" " * (len(opening) if len(opening) < 40 else 8) + text)
        else:
            lines[-1] += " " * bool(number) + text
    return lines


def indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]
