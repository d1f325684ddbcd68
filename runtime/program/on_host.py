"""Runs steps on the host: one generated function, which gathers dispatches into long lists."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from pickle import dumps
from typing import Any, NamedTuple

from glisk.runtime import stream
from glisk.runtime.devices.base import Dispatch, Program
from glisk.runtime.program import steps
from glisk.runtime.program.sites import Bound, Varied
from glisk.runtime.program.steps import Expression, Input, Literal, Register, Step
from glisk.runtime.session import Session

# A loop leaves after about so many launches, which are then sent, so that the device works while it goes on.
_BATCH = 1024
# fmt: off
_SPELLINGS: dict[object, str] = {
    operator.add: "({} + {})", operator.sub: "({} - {})", operator.mul: "({} * {})", operator.truediv: "({} / {})",
    operator.lt: "({} < {})", operator.le: "({} <= {})", operator.gt: "({} > {})", operator.ge: "({} >= {})",
    operator.eq: "({} == {})", operator.ne: "({} != {})", operator.mod: "({} % {})", operator.not_: "(not {})",
    steps.fitted: "{}",
}
# fmt: on


class Outcome(NamedTuple):
    exit: int
    registers: Sequence[Any]
    # What a kernel has raised at that exit's statement.
    error: Exception | None = None


class _Recording(NamedTuple):
    """A run's dispatches, column by column. It has numbers in place of their buffers, so it keeps no array alive."""

    programs: Sequence[Program]
    sites: Sequence[int]
    scalars: Sequence[Sequence[int | float]]
    groups: Sequence[int]
    outcome: Outcome


class _Left(Exception):
    pass


class _Failed(Exception):
    """Sending or waiting has raised its `__cause__`, so the statement must not be run again."""


class HostCode:
    """With `announces`, each launch goes through the stream by itself, for its consumers to see."""

    def __init__(self, session: Session, compiled: steps.Compiled, inputs: Sequence[Any], announces: bool) -> None:
        self._session, self._exits, self._announces = session, compiled.exits, announces
        self._scope: dict[str, Any] = {"answer": self._answer, "Failed": _Failed}
        self._scope |= {"Left": _Left, "submit": stream.submit, "launch": session.device.launch}
        self._habits = {step.call: inputs[step.call].habits for step in compiled.launches}
        self._varied = {step.call: inputs[step.call].varied for step in compiled.launches}
        # Whether the same inputs always give the same dispatches.
        self._is_pure = not (announces or any(each.waits or each.draws for each in self._habits.values()))
        self._numbers = {each.number for each in steps.expressions(compiled.steps) if isinstance(each, Input)}
        self._latest: tuple[object, _Recording | None] = None, None
        names = "".join(f"r{each.number}, " for each in compiled.registers)
        lines = [
            "def run(inputs, send):",
            f" [{', '.join(f'i{k}' for k in range(len(inputs)))}] = inputs",
            f" {names.replace(',', ' =')}error = None",
            " queue, at = [], 0",
            " try:",
            *self._block(compiled.steps, "  "),
            " except Failed as failure: error = failure.__cause__",
            " except Exception: pass",
            " finally: send(queue, inputs)",
            f" return at, ({names}), error",
        ]
        exec("\n".join(lines), self._scope)
        self._run: Callable[..., Any] = self._scope["run"]

    def run(self, inputs: Sequence[Any]) -> Outcome:
        if not self._is_pure:
            return Outcome(*self._run(inputs, self._send))
        calls = [inputs[number] for number in self._habits]
        # As bytes, because 0.0 == -0.0.
        numbers = dumps([[inputs[k] for k in self._numbers], [(x.scalars, x.buffers.offsets) for x in calls]])
        sites = [spans for each in calls for spans in each.buffers.spans]
        firsts: dict[int, int] = {}
        alike = [firsts.setdefault(id(spans), place) for place, spans in enumerate(sites)]
        key, (latest, recording) = ([each.plan for each in calls], alike, numbers), self._latest
        if key != latest:
            self._latest = key, None
            return Outcome(*self._run(inputs, self._send))
        if recording is None:
            recording = self._record(inputs, firsts)
            self._latest = key, recording
        spans = map(sites.__getitem__, recording.sites)
        self._send(list(zip(recording.programs, spans, recording.scalars, recording.groups, strict=True)), inputs)
        return recording.outcome

    def _record(self, inputs: Sequence[Any], places: Mapping[int, int]) -> _Recording:
        queue: list[Dispatch] = []
        outcome = Outcome(*self._run(inputs, lambda dispatches, _: queue.extend(dispatches)))
        programs, spans, scalars, groups = zip(*queue, strict=True) if queue else [()] * 4
        return _Recording(programs, [places[id(each)] for each in spans], scalars, groups, outcome)

    def _send(self, queue: list[Dispatch], inputs: Sequence[Any]) -> None:
        if queue:
            dispatches = queue[:]
            queue.clear()
            try:
                self._session.device.launch(dispatches)
            finally:  # an interrupted launch may still run
                for number in self._habits:
                    if log := inputs[number].plan.log:
                        self._session.logs.unread[log] = None

    def _answer(self, queue: list[Dispatch], inputs: Sequence[Any], bound: Bound, *last: Any) -> Any:
        try:
            self._send(queue, inputs)
            return bound.plan.run(*last)
        except Exception as error:
            raise _Failed from error

    def _block(self, block: Sequence[Step], indent: str) -> Iterator[str]:
        if not block:
            yield f"{indent}pass"
        for step in block:
            if isinstance(step, steps.Loop):
                launches = sum(isinstance(each, steps.Launch) for each in steps.walk(step.body))
                yield f"{indent}for _ in range({_BATCH // (launches or 1) or 1}):"
                yield from self._block(step.body, f"{indent} ")
                yield f"{indent}at = {step.exit}"
            elif isinstance(step, steps.Branch):
                yield f"{indent}at = {step.exit}"
                yield f"{indent}if {self._spell(step.condition)}:"
                yield from self._block(step.then, f"{indent} ")
                yield f"{indent}else:"
                yield from self._block(step.otherwise, f"{indent} ")
            else:
                yield f"{indent}at = {step.exit}; {self._line(step)}"

    def _line(self, step: steps.Leave | steps.Assign | steps.Launch) -> str:
        if isinstance(step, steps.Leave):
            return "raise Left"
        if isinstance(step, steps.Assign):
            return f"{self._list(step.targets)} = {self._list(step.values)}"
        habits, bound = self._habits[step.call], f"i{step.call}"
        targets = f"[{self._list(step.results)}]" if habits.lists else self._list(step.results) or "_"
        answer = f"{targets} = answer(queue, inputs, {bound}"
        if self._announces:
            line = Literal(self._exits[step.exit].line, object)
            return f"{answer}, submit, {bound}.command_for({self._list([line, *step.scalars])}))"
        dispatches = f"{bound}.dispatches"
        if habits.draws or habits.waits and step.scalars:
            dispatches += f"_for({self._list(step.scalars)})"
        elif step.scalars:
            stores = map(self._store, self._varied[step.call], step.scalars)
            return "; ".join([f"s = {bound}.scalars", *stores, f"queue += {bound}.as_they_stand()"])
        return f"{answer}, launch, {dispatches})" if habits.waits else f"queue += {dispatches}"

    def _store(self, varied: Varied, register: Register) -> str:
        """What `Bound.take` does, with the common case written out."""
        parameter, number = varied.parameter, self._spell(register)
        converted = f"{self._spell(Literal(parameter.converted, object))}({number})"
        if register.kind is parameter.plain:
            return (
                f"s[{varied.slot}] = {number} if {parameter.lowest} <= {number} <= {parameter.highest} else {converted}"
            )
        if register.kind is int and parameter.plain is float:
            return f"s[{varied.slot}] = float({number}) if abs({number}) < {2**24} else {converted}"
        return f"s[{varied.slot}] = {converted}"

    def _list(self, expressions: Sequence[Expression]) -> str:
        return ", ".join(map(self._spell, expressions))

    def _spell(self, expression: Expression) -> str:
        if isinstance(expression, Register | Input):
            return f"{'r' if isinstance(expression, Register) else 'i'}{expression.number}"
        name = f"c{len(self._scope)}"
        self._scope[name] = expression.value if isinstance(expression, Literal) else expression.function
        if isinstance(expression, Literal):
            return name
        operands = list(map(self._spell, expression.operands))
        return _SPELLINGS.get(expression.function, f"{name}({', '.join(operands)})").format(*operands)
