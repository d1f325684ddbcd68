"""Programs: compiled stretches where there are some, and Python, a statement at a time, in between."""

from __future__ import annotations

import functools
import inspect
import linecache
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

from glisk.runtime import session, stream
from glisk.runtime.collector import collected_after
from glisk.runtime.program import steps
from glisk.runtime.program.memory import Callee
from glisk.runtime.program.on_host import Outcome
from glisk.runtime.program.routines import RESULT, Advance, Choice, Frame, Loop, Routine, Simple, Start, Statement
from glisk.runtime.program.steps import Input, Register, Saved
from glisk.runtime.program.stretch import Stretch
from glisk.runtime.program.tracing import trace
from glisk.transpiler.errors import CompilationError, KernelSyntaxError
from glisk.transpiler.frontend.source import read_lines
from glisk.transpiler.frontend.state.context import active_tracer
from glisk.transpiler.position import Position

# From one start: how many stretches are kept, and how many are traced before Python is left to it.
_MOST_STRETCHES, _MOST_TRACES = 8, 32
# So many traces that meet an error are thrown away, in the hope that the call was at fault.
_RETRIES = 4
# Where nothing has paid for so many trips or calls, Python runs, and only about one in so many looks again.
_REST = 16
_ENDED = object()


class Program(Callee):
    """A Python function that calls kernels."""

    def __init__(self, function: FunctionType) -> None:
        functools.update_wrapper(self, function)
        self._lines = function.__code__, read_lines(function.__code__, function.__globals__)
        self._routine: Routine | None = None
        self.forget()

    def forget(self) -> None:
        """Drop all that depends on the session."""
        self.stretches: dict[Statement, list[Stretch]] = {}
        self._traces: dict[Statement, int] = {}
        # For a loop whose stretch does not pay: for how many more trips not to look for another.
        self._rests: dict[Statement, int] = {}
        # The calls so far, while none has found a stretch that pays.
        self._idle_calls: int | None = 0

    def forget_launches(self) -> None:
        """Stretches look their kernels up as they are entered. But with new kernels, what did not pay may now."""
        self._traces.clear()

    def routine(self) -> Routine:
        """That of the function's code as it is now."""
        function = self.__wrapped__
        code = function.__code__
        if self._routine is None or self._routine.code is not code:
            lines = self._lines[1] if self._lines[0] is code else read_lines(code, function.__globals__)
            self._routine = Routine(code, lines)
            self.forget()
        return self._routine

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        return str(self.__wrapped__.__qualname__)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        function = self.__wrapped__
        if active_tracer.get() is not None:
            message = f"a kernel cannot call the program `{function.__name__}`\nCall it from Python, or from a program."
            raise KernelSyntaxError(message)
        if stream.consumers:
            stream.announce_call()
            if any(consumer.wants_plain_calls for consumer in tuple(stream.consumers)):
                self.routine()
                for consumer in tuple(stream.consumers):
                    consumer.on_program(self, arguments, keywords)
                return function(*arguments, **keywords)
        routine = self.routine()
        if self._idle_calls is not None:
            self._idle_calls += 1
            if self._idle_calls > _REST and self._idle_calls % _REST:
                return function(*arguments, **keywords)
        frame, binder = Frame(routine, function), routine.binder(function.__defaults__, function.__kwdefaults__)
        for name, value in zip(routine.parameters, binder(*arguments, **keywords), strict=True):
            frame[name] = value
        return self._run(frame, routine.start)

    def _run(self, frame: Frame, statement: Statement | None, was_left: bool = False) -> Any:
        """With `was_left`, a stretch could not do the first statement, so no other is to try."""
        while statement is not None:
            may_start = isinstance(statement, Start) or isinstance(statement, Simple) and statement.is_call
            if may_start and (not was_left or isinstance(statement, Loop)) and (found := self._enter(frame, statement)):
                stretch, inputs = found
                outcome = stretch.run(inputs)
                exit = stretch.compiled.exits[outcome.exit]
                statement, was_left = self._resume(frame, exit, inputs, outcome), len(exit.calls) == 1
            else:
                statement, was_left = _step(frame, statement), False
        return frame[RESULT]

    def _enter(self, frame: Frame, start: Statement) -> tuple[Stretch, Sequence[Any]] | None:
        """The stretch that starts here, and its inputs, if there is one worth running."""
        if self._rests.get(start):
            self._rests[start] -= 1
            return None
        for stretch in self.stretches.get(start, ()):
            if (inputs := stretch.inputs(frame)) is not None:
                if stretch.pays:
                    return stretch, inputs
                stretch.misses += 1
                self._rests[start] = min(stretch.misses // _REST, _REST)
                return None
        traces = self._traces[start] = self._traces.get(start, 0) + 1
        if traces > _MOST_TRACES:
            return None
        session.current().kernels.add(self)
        with collected_after():
            traced = trace(frame, start)
        if (found := traced.read(frame, None)) is None:
            return None
        stretch = Stretch(traced, found[0])
        if stretch.pays:
            self._idle_calls = None
        if not traced.met_an_error or traces > _RETRIES:
            if stretch.pays or isinstance(start, Loop) or start in self.stretches:
                self.stretches[start] = [stretch, *self.stretches.get(start, ())][:_MOST_STRETCHES]
            else:  # its guards would cost each call more than another case is likely to save
                self._traces[start] = _MOST_TRACES
        return (stretch, inputs) if stretch.pays and (inputs := stretch.inputs(frame)) is not None else None

    def _resume(self, frame: Frame, exit: steps.Exit, inputs: Sequence[Any], outcome: Outcome) -> Statement | None:
        """Put the variables back, and finish the helpers that were under way. Gives the statement to go on from."""

        def restored(value: Saved) -> Any:
            if isinstance(value, Register):
                return outcome.registers[value.number]
            if isinstance(value, list):
                return tuple(map(restored, value))
            return inputs[value.number] if isinstance(value, Input) else value.value

        for put, holder, key, value in exit.stores:
            put(restored(holder), key, restored(value))
        frames = [frame, *(Frame(call.routine, restored(call.function)) for call in exit.calls[1:])]
        for each, call in zip(frames, exit.calls, strict=True):
            for name, value in call.variables.items():
                each[name] = restored(value)
        statement = exit.calls[-1].statement
        if outcome.error is not None:
            _raise_at(exit.line, frames[-1].routine.code.co_name, outcome.error)
        for depth, call in enumerate(reversed(exit.calls[:-1])):
            result = self._run(frames.pop(), statement, was_left=not depth)
            node: Any = call.statement and call.statement.node
            for target in getattr(node, "targets", ()):
                frames[-1][target.id] = result
            statement = call.statement and call.statement.after
        return statement


def _step(frame: Frame, statement: Statement) -> Statement | None:
    """Let Python run one statement. Gives the next."""
    if isinstance(statement, Simple):
        frame.run(statement)
    elif isinstance(statement, Choice):
        return statement.targets[bool(frame.run(statement))]
    elif isinstance(statement, Advance) and not _advance(frame, statement):
        return statement.ended
    return statement.after


def _advance(frame: Frame, advance: Advance) -> bool:
    """Take a `for`'s next item, if there is one. A sequence is indexed, since a trace can follow that."""
    sequence, position = frame[advance.sequence], frame[advance.position]
    if type(sequence) in (range, list, tuple):
        try:
            item = sequence[position]
        except IndexError:
            return False
    else:
        if not position:
            frame[advance.sequence] = sequence = frame.run(advance, functools.partial(iter, sequence))
        if (item := frame.run(advance, functools.partial(next, sequence, _ENDED))) is _ENDED:
            return False
    frame[advance.item], frame[advance.position] = item, position + 1
    return True


def _raise_at(line: stream.Line, function: str, error: Exception) -> None:
    """Raise with the user's line in the traceback."""
    code = compile("\n" * (line.number - 1) + "raise error", line.file, "exec").replace(co_name=function)
    exec(code, {"error": error.with_traceback(None)})


def program(function: Callable[..., Any]) -> Any:
    """Make a function that calls kernels cost one call, and keep its conditions on the device. It means the same."""
    if not isinstance(function, FunctionType):
        raise CompilationError(f"`ti.program` takes a plain function, not a {type(function).__name__}")
    if function.__name__ == "<lambda>" or inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        file, line = function.__code__.co_filename, function.__code__.co_firstlineno
        message = "a program cannot be a `lambda` or `async`\nWrite it with a plain `def`, and call that."
        raise KernelSyntaxError(message, Position(file, line, text=linecache.getline(file, line).rstrip()))
    return Program(function)
