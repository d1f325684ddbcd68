"""Carry `print` and errors from the device to the host, through one array of words.

word 0    1 once any thread has raised an error
word 1    how many words the prints have claimed, which may be more than there is room for
then      the first error: its number and its values
then      the prints, each its number and its values
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glisk.transpiler import ir
from glisk.transpiler.ir import Node, Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import Numeric, Scalar, f32, f64, i32, u32, u64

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
    def words(self) -> int:
        return sum(map(_word_count, self.types))

    def format(self, words: NDArray[np.uint32]) -> str:
        values, start = [], 0
        for each in self.types:
            data = words[start : start + _word_count(each)]
            values.append(data.view(_carrier(each.scalar).numpy).reshape(each.shape).tolist())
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


def lower_reports(tasks: Sequence[ir.Task]) -> tuple[list[ir.Task], Reports | None]:
    found = dict.fromkeys(node for task in tasks for node in ir.walk(task.body) if isinstance(node, ir.Report))
    if not found:
        return list(tasks), None
    messages = {
        node: Message(node.parts, tuple(a.type for a in node.args), node.error, node.position) for node in found
    }
    distinct = tuple(dict.fromkeys(messages.values()))
    prints_start = HEADER + 1 + max((message.words for message in distinct if message.error), default=0)
    room = 0 if all(message.error for message in distinct) else PRINT_WORDS
    reports = Reports(ir.scratch(u32, "log", (prints_start + room,)), distinct, prints_start)
    numbers = {message: number for number, message in enumerate(distinct, 1)}
    lowering = _Lowering(reports, {node: numbers[message] for node, message in messages.items()})
    return [task.with_body(lowering.block(task.body)) for task in tasks], reports


class _Lowering(Rewriter):
    def __init__(self, reports: Reports, numbers: dict[ir.Report, int]) -> None:
        super().__init__()
        self._reports = reports
        self._numbers = numbers

    def visit(self, node: Node) -> Value | None:
        if not isinstance(node, ir.Report):
            return super().visit(node)
        number = ir.const(u32, self._numbers[node])
        words = [word for arg in self.each(node.args) for part in self.components(arg) for word in self._encode(part)]
        if node.error:
            self._raise([number, *words])
        else:
            self._print([number, *words])
        return None

    def _raise(self, words: list[Value]) -> None:
        failed_before = self.atomic(ops.OR, self._word(ir.integer(FAILED)), ir.const(u32, 1))
        with self.when(self.op(ops.EQ, failed_before, 0)):
            self._write(ir.integer(HEADER), words)

    def _print(self, words: list[Value]) -> None:
        claimed = self._word(ir.integer(CLAIMED))
        with self.when(self.op(ops.LE, self.load(claimed), PRINT_WORDS)):  # or the count could wrap
            at = self.cast(self.atomic(ops.ADD, claimed, ir.const(u32, len(words))), i32).label("at")
            with self.when(self.op(ops.LE, at, PRINT_WORDS - len(words))):
                self._write(self.op(ops.ADD, at, self._reports.prints_start), words)

    def _word(self, index: Value) -> Place:
        return Place(self._reports.log, (index,))

    def _write(self, start: Value, words: list[Value]) -> None:
        for offset, word in enumerate(words):
            self.store(self._word(self.op(ops.ADD, start, offset)), word)

    def _encode(self, value: Value) -> list[Value]:
        carrier = _carrier(value.type.scalar)
        unsigned = u64 if carrier.bits == 64 else u32
        bits = self.cast(value, carrier)
        bits = self.op(ops.BIT_CAST, bits, attribute=unsigned) if carrier.is_float else self.cast(bits, unsigned)
        return [bits] if unsigned is u32 else [self.cast(bits, u32), self.cast(self.op(ops.SHR, bits, 32), u32)]


def _carrier(scalar: Scalar) -> Scalar:
    """The type, of whole words, that a value travels as."""
    return scalar if scalar.bits >= 32 else f32 if scalar.is_float else i32


def _word_count(numeric: Numeric) -> int:
    return numeric.size * _carrier(numeric.scalar).bits // 32


def _format(value: Any, spec: str, scalar: Scalar) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_format(part, spec, scalar) for part in value)}]"
    return format(value, spec or (".12f" if scalar is f64 else "f" if scalar.is_float else ""))
