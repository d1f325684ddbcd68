"""Carry `print` and errors from the device to the host, through one array of words.

word 0    1 once any thread has raised an error
word 1    how many words the prints have claimed, which may be more than there is room for
then      the first error: its number and its values
then      a word for each warning, 1 once it applies
then      the prints, each its number and its values
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.transpiler import ir
from glisk.transpiler.ir.types import Numeric, Scalar, f32, f64, i32

FAILED, CLAIMED, HEADER = 0, 1, 2
PRINT_WORDS = 1 << 20


@dataclass(frozen=True)
class Message:
    """An `ir.Report` without its values."""

    parts: tuple[str | tuple[int, str], ...]
    types: tuple[Numeric, ...]
    error: type[Exception] | None
    position: ir.Position | None

    @property
    def is_warning(self) -> bool:
        return self.error is not None and issubclass(self.error, Warning)

    @property
    def words(self) -> int:
        return sum(map(_word_count, self.types))

    def format(self, words: NDArray[np.uint32]) -> str:
        values, start = [], 0
        for each in self.types:
            data = words[start : start + _word_count(each)]
            values.append(data.view(carrier(each.scalar).numpy).reshape(each.shape).tolist())
            start += len(data)
        return "".join(
            part if isinstance(part, str) else _format(values[part[0]], part[1], self.types[part[0]].scalar)
            for part in self.parts
        )


@dataclass(frozen=True)
class Reports:
    """The array that a kernel reports through, and its messages, numbered from 1."""

    log: ir.Array
    messages: tuple[Message, ...]
    prints_start: int
    # Their words end at `prints_start`.
    warnings: tuple[Message, ...] = ()

    @property
    def prints(self) -> bool:
        return any(message.error is None for message in self.messages)

    @cached_property
    def numbers(self) -> dict[Message, int]:
        """A warning's is that of its word."""
        warnings = enumerate(self.warnings, self.prints_start - len(self.warnings))
        return {message: number for number, message in (*enumerate(self.messages, 1), *warnings)}

    def warned(self, words: NDArray[np.uint32]) -> list[Message]:
        flags = words[self.prints_start - len(self.warnings) : self.prints_start]
        return [message for message, flag in zip(self.warnings, flags, strict=True) if flag]

    def failure(self, words: NDArray[np.uint32]) -> tuple[Message, str] | None:
        """The first error and its text, given the words before `prints_start`."""
        if not words[FAILED]:
            return None
        message = self.messages[words[HEADER] - 1]
        return message, message.format(words[HEADER + 1 :])

    def printed(self, words: NDArray[np.uint32]) -> Iterator[str]:
        """The text of each print, given the words claimed from `prints_start` on."""
        at = 0
        while at < len(words) and words[at]:
            message = self.messages[words[at] - 1]
            yield message.format(words[at + 1 : at + 1 + message.words])
            at += 1 + message.words


def carrier(scalar: Scalar) -> Scalar:
    """The type, of whole words, that a value travels as."""
    return scalar if scalar.bits >= 32 else f32 if scalar.is_float else i32


def _word_count(numeric: Numeric) -> int:
    return numeric.size * carrier(numeric.scalar).bits // 32


def _format(value: Any, spec: str, scalar: Scalar) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_format(part, spec, scalar) for part in value)}]"
    return format(value, spec or (".12f" if scalar is f64 else "f" if scalar.is_float else ""))
