"""`print`, `assert` messages, and strings formatted with run-time values."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.values import arithmetic, expr
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.structs import Struct
from glisk.transpiler.frontend.values.tensors import is_sequence
from glisk.transpiler.frontend.values.varying import Varying
from glisk.transpiler.ir import types

Piece = str | tuple[Expr, str]

# Flags, width, precision and conversion. The length is the value's own, whatever the format says.
_C_FORMAT = re.compile(r"([-+ #0]*)(\d*)(?:\.(\d*))?[hlLjzt]*([diuxXoeEfFgG]?)")


@dataclass(frozen=True, eq=False)
class Text:
    """A string with run-time scalars in it, each with its format."""

    pieces: tuple[Piece, ...]

    def __eq__(self, other: object) -> NoReturn:
        raise KernelTypeError("a string with run-time values in it can only be printed")

    def __add__(self, other: str | Text) -> str | Text:
        return join([self, other])

    def __radd__(self, other: str) -> str | Text:
        return join([other, self])


def join(parts: Iterable[str | Text], separator: str = "") -> str | Text:
    pieces: list[Piece] = []
    for number, part in enumerate(parts):
        pieces += [separator] * bool(number and separator) + (list(part.pieces) if isinstance(part, Text) else [part])
    words = [piece for piece in pieces if isinstance(piece, str)]
    return "".join(words) if len(words) == len(pieces) else Text(tuple(pieces))


def formatted(value: object, spec: str = "") -> str | Text:
    """Like `format`, but floats have six decimals by default, and a spec applies to each component."""
    if isinstance(value, Text):
        return value
    if isinstance(value, Struct | dict):
        items = (value._entries if isinstance(value, Struct) else value).items()
        return join(["{", join((join([f"{key!r}: ", formatted(x, spec)]) for key, x in items), ", "), "}"])
    if is_sequence(value):
        return join(["[", join((formatted(x, spec) for x in value), ", "), "]"])
    value = expr.to_expr(value) if isinstance(value, Varying) else value
    if isinstance(value, Expr):
        return Text(((value._snapshot(), _python_spec(spec, value.dtype)),))
    if isinstance(value, int | float | np.number | np.bool_):
        number = expr.term(value)
        is_real = isinstance(number, float) or spec[-1:] in tuple("eEfFgG%")
        return format(number, _python_spec(spec, types.f32 if is_real else arithmetic.scalar_of(number)))
    return format(value, re.sub("^-", "<", spec))


def _python_spec(spec: str, scalar: types.Scalar) -> str:
    """Python's spelling of a format, which may be C's."""
    if not spec:
        return "d" if scalar.is_integer else ".12f" if scalar is types.f64 else ".6f"
    python = _from_c(found, scalar) if (found := _C_FORMAT.fullmatch(spec)) else spec
    try:
        format(0.0 if scalar.is_float else 0, python)
    except ValueError:
        raise KernelTypeError(f"the format `{spec}` does not suit a value of type {scalar}") from None
    return python


def _from_c(found: re.Match[str], scalar: types.Scalar) -> str:
    flags, width, precision, kind = found.groups()
    kind = "d" if kind in ("i", "u") else kind or ("f" if scalar.is_float else "d")
    sign, alternative = "+" if "+" in flags else " " * (" " in flags), "#" * ("#" in flags)
    align = "<" if "-" in flags and width else ""
    zeros = "0" * ("0" in flags and not align)
    if kind in "dxXo" and precision is not None:  # The least number of digits.
        digits, precision, zeros = int(precision or 0), None, ""
        if digits > 1 and (size := digits + len(sign)) >= int(width or 0):
            align, zeros, width = "", "0", str(size)
    if kind == "f" and precision is None and scalar is types.f64 and not found[4]:
        precision = "12"
    return f"{align}{sign}{alternative}{zeros}{width}{'' if precision is None else f'.{precision or 0}'}{kind}"


def format_braces(template: str, arguments: Sequence[object], keywords: Mapping[str, object]) -> str | Text:
    """`template.format(...)`."""
    parts, used, automatic = [], set(), 0
    available: dict[str, object] = {**{str(k): x for k, x in enumerate(arguments)}, **keywords}
    for literal, name, spec, _ in string.Formatter().parse(template):
        parts.append(formatted(literal))
        if name == "":
            name, automatic = str(automatic), automatic + 1
        if name is not None:
            if name not in available:
                raise KernelSyntaxError(f"`format` has no argument for `{{{name}}}`")
            used.add(name)
            parts.append(formatted(available[name], spec or ""))
    if unused := available.keys() - used:
        raise KernelSyntaxError(f"the format string does not use argument {', '.join(sorted(unused))}")
    return join(parts)


def format_percent(template: str, arguments: object) -> str | Text:
    """`template % arguments`."""
    values = list(arguments) if isinstance(arguments, tuple) else [arguments]
    literals, specs = (re.split(r"%([-+ #0-9.]*[hl]*[a-zA-Z%])", template)[start::2] for start in (0, 1))
    if len(values) != len(specs) - specs.count("%"):
        raise KernelTypeError(f"the format string takes {len(specs) - specs.count('%')} values, not {len(values)}")
    parts: list[str | Text] = [literals[0]]
    for spec, literal in zip(specs, literals[1:], strict=True):
        parts += ["%" if spec == "%" else formatted(values.pop(0), spec.rstrip("sr")), literal]
    return join(parts)


def report(message: str | Text, error: type[Exception] | None = None) -> None:
    """Have the host print the message, or raise it."""
    builder = current().builder
    parts: list[str | tuple[int, str]] = []
    values: list[ir.Value] = []
    for piece in message.pieces if isinstance(message, Text) else (message,):
        if not isinstance(piece, str):
            parts.append((len(values), piece[1]))
            values.append(piece[0]._load())
        elif parts and isinstance(parts[-1], str):
            parts[-1] += piece
        else:
            parts.append(piece)
    builder.emit(ir.Report(tuple(parts), tuple(values), error, position=builder.position))


def kernel_print(*values: object, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
    report(join([join(map(formatted, values), sep), end]))
