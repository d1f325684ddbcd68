"""Lets a long compile be done in short turns."""

from collections.abc import Callable
from contextvars import ContextVar

# Called wherever the compiler could pause.
pauser: ContextVar[Callable[[], None] | None] = ContextVar("pauser", default=None)


def allow_pause() -> None:
    if pause := pauser.get():
        pause()
