"""Turn each `print` and error into writes to the kernel's log."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from glisk.transpiler import ir
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.errors import CompilationError
from glisk.transpiler.ir import Node, Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import i32, u32, u64
from glisk.transpiler.reports import CLAIMED, FAILED, HEADER, PRINT_WORDS, Message, Reports, carrier


def lower_reports(tasks: Sequence[ir.Task], compilation: Compilation) -> list[ir.Task]:
    nodes = (node for task in tasks for node in ir.walk(task.body))
    found = dict.fromkeys(_message(node) for node in nodes if isinstance(node, ir.Report))
    if not found:
        return list(tasks)
    if (logs := compilation.logs) is None:
        compilation.reports = _lay_out(list(found))
        logs = {0: compilation.reports}
    lowering = _Logger(logs)
    return [task.with_body(lowering.block(task.body)) for task in tasks]


def _message(node: ir.Report) -> Message:
    return Message(node.parts, tuple(arg.type for arg in node.args), node.error, node.position)


def _lay_out(messages: Sequence[Message]) -> Reports:
    others = tuple(message for message in messages if not message.is_warning)
    warnings = tuple(message for message in messages if message.is_warning)
    prints_start = HEADER + 1 + max((message.words for message in others if message.error), default=0) + len(warnings)
    room = 0 if all(message.error for message in others) else PRINT_WORDS
    return Reports(ir.scratch(u32, "log", (prints_start + room,)), others, prints_start, warnings)


class _Logger(Rewriter):
    _reports: Reports

    def __init__(self, logs: Mapping[int, Reports]) -> None:
        super().__init__()
        self._logs = logs

    def visit(self, node: Node) -> Value | None:
        if not isinstance(node, ir.Report):
            return super().visit(node)
        reports, message = self._logs.get(node.log), _message(node)
        if reports is None or message not in reports.numbers:
            raise CompilationError("this report has no place in its kernel's log", node.position)
        self._reports, number = reports, ir.const(u32, reports.numbers[message])
        words = [word for arg in self.each(node.args) for part in self.components(arg) for word in self._encode(part)]
        if node.error and issubclass(node.error, Warning):
            self.store(self._word(self.cast(number, i32)), ir.const(u32, 1))
        elif node.error:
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
        words = carrier(value.type.scalar)
        unsigned = u64 if words.bits == 64 else u32
        bits = self.cast(value, words)
        bits = self.op(ops.BIT_CAST, bits, attribute=unsigned) if words.is_float else self.cast(bits, unsigned)
        return [bits] if unsigned is u32 else [self.cast(bits, u32), self.cast(self.op(ops.SHR, bits, 32), u32)]
