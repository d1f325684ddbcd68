"""Turns the names in a user's program into identifiers that are legal, and distinct, in every target."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import PureWindowsPath

from glisk.transpiler.ir import Position

_GLSL_KEYWORDS = """
    active asm atomic_uint attribute bool break buffer case cast centroid class coherent common const continue default
    defined discard do double else enum extern external false filter fixed flat float for goto half highp if in inline
    inout input int interface invariant layout long lowp main mediump namespace noinline noperspective out output packed
    partition patch precise precision public readonly resource restrict return row_major sample shared short sizeof
    smooth static struct subroutine superp switch template this true typedef uint uniform union unsigned using varying
    void volatile while writeonly
"""
_METAL_KEYWORDS = """
    alignas alignof and and_eq array assert atomic atomic_bool atomic_float atomic_int auto bitand bitor catch char
    compl concept const_cast constant consteval constexpr decltype delete device dynamic_cast explicit export fast
    fragment friend generic global kernel linux local matrix mem_flags metal mutable new noexcept not not_eq nullptr
    operator or or_eq pipe private protected ptrdiff_t ray_data read_only read_write register reinterpret_cast requires
    signed size_t static_assert static_cast thread thread_local threadgroup throw try typeid typename typeof uchar ulong
    unix ushort vec vec_step vertex virtual wchar_t write_only xor xor_eq
"""
# A variable may hide a built-in function, but not one that the shader goes on to call.
_FUNCTIONS = """
    abs acos all any as_type asin atan atan2 barrier bitCount bitfieldExtract ceil clamp clz cos cross determinant dot
    equal exp findLSB findMSB floor fma fmod frexp greaterThan greaterThanEqual inversesqrt isinf isnan ldexp length
    lessThan lessThanEqual log matrixCompMult max memory_order_relaxed min mix notEqual outerProduct popcount pow
    round roundEven rsqrt select sign simd_ballot simd_shuffle simd_shuffle_xor simd_vote simdgroup_barrier sin sqrt
    tan tanh threadgroup_barrier transpose trunc umulExtended
"""
# A function may not take the name of any built-in one.
_LIBRARY = frozenset(
    """
    absdiff acosh asinh atanh copysign cosh cospi ctz degrees distance distance_squared divide exp10 exp2 fabs
    faceforward fdim fmax fmax3 fmedian3 fmin fmin3 fract hadd ilogb inverse isfinite isnormal isordered isunordered
    length_squared log10 log2 mad24 madhi madsat max3 median3 min3 mod modf mul24 mulhi nextafter noise1 noise2
    noise3 noise4 normalize powr radians reflect refract rhadd rint rotate saturate signbit sincos sinh sinpi smoothstep
    step tanpi
    """.split()
)
_RESERVED = frozenset((_GLSL_KEYWORDS + _METAL_KEYWORDS + _FUNCTIONS).split())
_RESERVED_FAMILIES = re.compile(
    r"""
    ([biudhf]|[iuf](8|16|32|64))?(vec|mat)[234](x[234])?$
    | (packed_)?(bool|u?char|u?short|u?int|u?long|half|float|double)(\d+(x\d|_t)?)$
    | [iu]?(sampler|image|texture|subpassInput)([123][Dd]|Cube|Buffer|Shadow|MS|$)
    | (un)?pack[A-Z] | \w+BitsTo[A-Z] | (atomic|subgroup|memoryBarrier|groupMemory)([A-Z]|$) | \w+_explicit$
    | ((NAN|INFINITY)(_F64)?|(OPAQUE|FLOAT)_ZERO|NULL|MAXFLOAT|VULKAN|HUGE_VAL[FH]?)$
    """,
    re.VERBOSE,
)
_RESERVED_PREFIXES = re.compile(r"\d|(gl|GL|cl|M|FLT|DBL|HALF|FP|METAL|S?U?CHAR|U?SHRT|U?INT|U?LONG)_")
_LONGEST = 60
_LONGEST_DESCRIPTION = 20
_NUMBERS = {"1": "one", "1.0": "one", "0.5": "half", "2": "two", "2.0": "two"}
_OPERATOR_WORDS = {"+": "_plus_", "-": "_minus_", "/": "_over_", "dot": "_dot_"}


def _ascii(character: str) -> str:
    if character.isascii():
        return character
    if unicodedata.combining(character):
        return ""
    description = unicodedata.name(character, "")
    if description.startswith("GREEK"):
        return description.split()[-1].lower()
    return f"u{ord(character):04x}"


def identifier(name: str) -> str:
    """The nearest thing to `name` that no target reserves, or "" if nothing of it is left."""
    if not name.isascii():
        name = "".join(map(_ascii, unicodedata.normalize("NFKD", name)))
    # Both languages reserve double underscores, and C++ leading ones.
    name = "_".join(re.findall("[A-Za-z0-9]+", name[:_LONGEST]))
    if name in _RESERVED:
        return f"{name}_"
    return f"my_{name}" if _RESERVED_FAMILIES.match(name) or _RESERVED_PREFIXES.match(name) else name


def describe(operator: str, operands: tuple[str, ...]) -> str | None:
    """A name for what an operator or function makes of these operands, if a short one suggests itself."""
    words = [_NUMBERS.get(each, each).rstrip("_") for each in operands]
    if not words or not all(word.isidentifier() for word in words):
        return None
    if operator in ("*", "dot") and len(words) == 2 and words[0] == words[1]:
        name = f"{words[0]}_sq"
    elif operator in _OPERATOR_WORDS and len(words) == 2:
        name = _OPERATOR_WORDS[operator].join(words)
    elif operator.isidentifier() and len(words) == 1:
        name = f"{operator}_{words[0]}"
    else:
        # The components of a vector argument are ball_0, ball_1...
        name = words[0].removesuffix("_0")
        if words != [f"{name}_{k}" for k in range(len(words))]:
            return None
    return name if len(name) <= _LONGEST_DESCRIPTION else None


def origin(position: Position) -> str:
    """A position for a comment, the same wherever the file is kept."""
    return comment(f"{PureWindowsPath(position.file).name}:{position.line}")


def comment(text: str) -> str:
    """`text` made safe after `//`: printable ASCII, with no backslash or trigraph to continue the line."""
    return re.sub(r"[^ -~]|\\|\?", "_", text)


class Namer:
    """Hands out distinct identifiers. A name returns to use when the scope that took it closes."""

    def __init__(self, taken: Iterable[str] = (), keywords: re.Pattern[str] | None = None) -> None:
        self._taken = set(taken)
        # What one language reserves, besides what `identifier` avoids in all.
        self._keywords = keywords
        self._next_suffix: dict[str, int] = {}
        self._scopes: list[list[tuple[str, str, int]]] = [[]]

    def fresh(self, wanted: str | None, fallback: str = "t", outermost: bool = False) -> str:
        """A new name like `wanted`, for the innermost scope unless it is for the `outermost`."""
        name = base = identifier(wanted or "") or fallback
        if self._keywords and self._keywords.fullmatch(name):
            name = base = f"{name}_"
        first_suffix = suffix = self._next_suffix.get(base, 2)
        while name in self._taken:
            name = f"{base.rstrip('_')}_{suffix}"
            suffix += 1
        self._next_suffix[base] = suffix
        self._taken.add(name)
        self._scopes[0 if outermost else -1].append((name, base, first_suffix))
        return name

    def function(self, wanted: str) -> str:
        return self.fresh(f"my_{wanted}" if identifier(wanted) in _LIBRARY else wanted, "function")

    @contextmanager
    def avoiding(self, names: Iterable[str]) -> Iterator[None]:
        added = set(names) - self._taken
        self._taken |= added
        yield
        self._taken -= added

    def open_scope(self) -> None:
        self._scopes.append([])

    def close_scope(self) -> None:
        for name, base, suffix in reversed(self._scopes.pop()):
            self._taken.remove(name)
            self._next_suffix[base] = suffix
