"""A block under `ti.ad.Tape` or `FwdMode`. The real thing runs, with its commands withheld, and those are the steps."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from glisk.runtime import stream
from glisk.runtime.export.script.arrays import as_kept
from glisk.runtime.export.script.launches import Launches
from glisk.runtime.export.script.rolling import rolled
from glisk.runtime.export.script.steps import Change, Launch, Step
from glisk.runtime.export.script.values import Opaque
from glisk.runtime.launch.arguments import Call
from glisk.runtime.launch.kernel import Kernel
from glisk.transpiler import ir


def is_tape(value: object) -> bool:
    ad = sys.modules.get("glisk.ad")
    return ad is not None and isinstance(value, ad.Tape | ad.FwdMode)


class _Scribe(stream.Consumer):
    withholds = True

    def __init__(self, tapes: Tapes) -> None:
        self._tapes = tapes
        self.commands: list[Any] = []

    def on_command(self, command: stream.Command) -> None:
        line = self._tapes.line
        if isinstance(command, stream.Launch):
            if any(seed in task.params for task in command.code.compiled.tasks for seed in ir.SEEDS):
                raise Opaque("its tape draws random numbers; draw them into a field before the tape")
            kernel = self._tapes.kernels.compiler.compile_launch(command)
            self.commands.append(Launch(kernel, list(command.scalars), command.arrays, line))
        elif isinstance(command, Change):
            self.commands.append(replace(as_kept(command) if isinstance(command, stream.Write) else command, line=line))
        else:
            raise Opaque("its tape reads from the device: a kernel has a result, or overwrites in a loop of any length")


class Tapes(Launches):
    # While a tape is open, the steps that it is among. Nothing but its own commands may come between.
    taped: list[Step] | None = None

    def follow_tape(self, tape: Any, block: Callable[[], None]) -> None:
        self.taped, length = self.out, len(self.out)
        try:
            with stream.followed_by(scribe := _Scribe(self)):
                self.natively(tape.__enter__)
                following: Any = stream.differentiator
                try:
                    block()
                    if len(self.out) > length:
                        raise Opaque("Python reads, writes or decides something inside its tape; do that before it")
                except BaseException:
                    tape.__exit__(*sys.exc_info())
                    raise
                own = [following.derivatives[storage] for storage in following.hidden]
                self.natively(tape.__exit__, None, None, None)
                count = len(scribe.commands)
                for storage in own:  # Each real tape makes these anew.
                    storage.repeat(0, np.zeros(1, np.uint8), storage.size)
        except Opaque as error:
            raise self.refusal(error.unknown) from None
        finally:
            self.taped = None
        self.out += [*scribe.commands[count:], *rolled(scribe.commands[:count], at_least=0)]

    def withheld(self, change: Callable[..., object], *arguments: Any) -> None:
        if self.taped is self.out:
            self.natively(change, *arguments)
        else:
            super().withheld(change, *arguments)

    def launch(self, kernel: Kernel, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if self.taped is None:
            return super().launch(kernel, arguments, keywords)
        try:
            pairs, call = kernel.line_up(arguments, keywords), Call()
            given = [self.plain(self.one(argument)) for _, argument in pairs]
            for (parameter, _), argument in zip(pairs, given, strict=True):
                parameter.collect(argument, call)
            if call.hosts or self.taped is not self.out or self._specialised(kernel, given, call)[1]:
                raise Opaque(f"under a tape, `{kernel.__name__}` takes something that changes; put that in a field")
            with self.applied():
                return self.natively(kernel, *given)
        except Opaque as error:
            raise self.refusal(error.unknown) from None
