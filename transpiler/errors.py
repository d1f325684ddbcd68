"""Glisk's exceptions. Each can point at the user's source, and at the calls that led there."""

from __future__ import annotations

import unicodedata
from typing import Any, NoReturn

from glisk.transpiler.position import Position
from glisk.transpiler.public import is_internal, public


@public("glisk")
class GliskError(Exception):
    """The base of every error that Glisk raises. The message's first line is the cause, and the rest advice."""

    def __init__(self, message: str = "", position: Position | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.position = position
        # The calls that led to `position`, innermost first.
        self.calls: list[Position] = []

    def __str__(self) -> str:
        if self.position is None:
            return self.message
        cause, _, advice = self.message.partition("\n")
        parts = [_quote(self.position, cause), *([advice] if advice else [])]
        calls = list(dict.fromkeys(self.calls))  # Recursion would repeat itself.
        return "\n".join(parts + [_quote(call, "called from here") for call in calls])

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle names public classes alone, and holds positions as plain tuples."""
        kind = type(self)
        state = vars(self) | {"position": self.position and tuple(self.position), "calls": list(map(tuple, self.calls))}
        if is_internal(kind):
            return GliskError.of_kind, (kind.__name__, _public_bases(kind), self.message), state
        return kind, self.args, state

    def __setstate__(self, state: dict[str, Any] | None) -> None:
        vars(self).update(state or {})
        self.position = self.position and Position(*self.position)
        self.calls = [Position(*call) for call in self.calls]

    @classmethod
    def of_kind(cls, name: str, bases: tuple[type[GliskError], ...], message: str) -> GliskError:
        """An error that each of `bases` catches. Its class is the one called `name`, made anew if there is none."""
        known = [kind for kind in bases[0].__subclasses__() if kind.__name__ == name and is_internal(kind)]
        kind = known[0] if known else type(name, bases, {})
        error: GliskError = kind(message)
        return error


def _public_bases(kind: type) -> tuple[type, ...]:
    bases = [each for base in kind.__bases__ for each in (_public_bases(base) if is_internal(base) else (base,))]
    return tuple(dict.fromkeys(bases))


def _quote(position: Position, remark: str) -> str:
    lines = [f"{position.file}:{position.line}: {remark}"]
    if text := position.text.strip():
        indent = len(position.text) - len(position.text.lstrip())
        lines.append(f"    {text}")
        if position.end_column > position.column:
            before, marked = (
                position.text[indent : position.column],
                position.text[position.column : position.end_column],
            )
            lines.append(f"    {' ' * _width(before)}{'^' * _width(marked)}")
    return "\n".join(lines)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


@public("glisk")
class CompilationError(GliskError):
    """A kernel cannot be compiled."""


@public("glisk")
class KernelSyntaxError(CompilationError, SyntaxError):
    """A construct is not allowed where it stands."""

    msg: Any = property(str)  # What tracebacks show of a SyntaxError.


@public("glisk")
class KernelNameError(CompilationError, NameError):
    """A name is not defined."""


@public("glisk")
class KernelTypeError(CompilationError, TypeError):
    """An operation does not apply to the types or shapes it was given."""


@public("glisk")
class KernelIndexError(CompilationError, IndexError):
    """A subscript is wrong in a way that shows while compiling."""


class NotSupported(CompilationError, NotImplementedError):
    """The program uses a part of Taichi that Glisk leaves out."""


def refuse(feature: str, name: str | None = None) -> NoReturn:
    raise NotSupported(f"Glisk does not support {feature}" + (f", which `{name}` needs" if name else ""))


@public("glisk")
class KernelRuntimeError(GliskError, RuntimeError):
    """A kernel cannot be launched, or failed as it ran."""


@public("glisk")
class KernelRuntimeTypeError(KernelRuntimeError, TypeError):
    """An argument does not match its annotation."""


@public("glisk")
class KernelAssertionError(KernelRuntimeError, AssertionError):
    """An `assert` or a check failed in a kernel."""


class OutOfBounds(KernelAssertionError, IndexError):
    pass


class DivisionByZero(KernelAssertionError, ZeroDivisionError):
    pass


class NotANumber(KernelAssertionError, FloatingPointError):
    pass


@public("glisk")
class OutOfBoundsWarning(RuntimeWarning):
    """A kernel read outside an array, and got zero."""


@public("glisk")
class DeviceError(KernelRuntimeError):
    """The device or its driver cannot do what was asked."""


class LostWork(DeviceError):
    """The driver has not done what it was asked earlier."""


TaichiCompilationError = CompilationError
TaichiSyntaxError = KernelSyntaxError
TaichiNameError = KernelNameError
TaichiTypeError = KernelTypeError
TaichiIndexError = KernelIndexError
TaichiRuntimeError = KernelRuntimeError
TaichiRuntimeTypeError = KernelRuntimeTypeError
TaichiAssertionError = KernelAssertionError
