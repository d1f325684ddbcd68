"""Glisk's exceptions. Each can point at the user's source, and at the calls that led there."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from glisk.transpiler.ir import Position


class GliskError(Exception):
    """The base of every error that Glisk raises."""

    def __init__(self, message: str = "", position: Position | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.position = position

    def __str__(self) -> str:
        return self.message if self.position is None else f"{self.position}: {self.message}"


class CompilationError(GliskError):
    """A kernel cannot be compiled."""


class KernelSyntaxError(CompilationError, SyntaxError):
    """A construct is not allowed where it stands."""


class KernelNameError(CompilationError, NameError):
    """A name is not defined."""


class KernelTypeError(CompilationError, TypeError):
    """An operation does not apply to the types or shapes it was given."""


class KernelIndexError(CompilationError, IndexError):
    """A subscript is wrong in a way that shows while compiling."""


class KernelRuntimeError(GliskError, RuntimeError):
    """A kernel cannot be launched, or failed as it ran."""


class KernelRuntimeTypeError(KernelRuntimeError, TypeError):
    """An argument does not match its annotation."""


class KernelAssertionError(KernelRuntimeError, AssertionError):
    """An `assert` or a debug check failed in a kernel."""


class DeviceError(KernelRuntimeError):
    """The device or its driver cannot do what was asked."""


TaichiCompilationError = CompilationError
TaichiSyntaxError = KernelSyntaxError
TaichiNameError = KernelNameError
TaichiTypeError = KernelTypeError
TaichiIndexError = KernelIndexError
TaichiRuntimeError = KernelRuntimeError
TaichiRuntimeTypeError = KernelRuntimeTypeError
TaichiAssertionError = KernelAssertionError
