"""Stops a statement that is being run again before it does what must not happen twice."""

from __future__ import annotations

import io
import sys
from collections.abc import Container, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from glisk.runtime import stream
from glisk.runtime.reload.attempt import MemoryTest

_SYSTEM_MODULES = ("posix", "nt", "_posixsubprocess", "_winapi", "_thread")
_SYSTEM_CALLS = frozenset(
    "open write remove unlink rename replace mkdir rmdir link symlink chdir kill system fork fork_exec posix_spawn "
    "CreateProcess start_new_thread start_joinable_thread".split()
)
# Glisk's own, by module and qualified name.
_BEGINNINGS = {
    ("glisk.runtime.lifecycle", "init"): "calls `init`",
    ("glisk.runtime.lifecycle", "reset"): "calls `reset`",
    ("glisk.runtime.sparse.nodes", "SparseNode.__init__"): "declares a sparse block",
    ("glisk.runtime.quant.fields", "quantise"): "makes a quantised field",
    ("glisk.runtime.quant.fields", "BitpackedFields.__init__"): "packs quantised fields",
    ("glisk.runtime.ui.surface", "Surface.__init__"): "opens a window",
}
# What these do to files is loading code, not the program's doing.
_LOADERS = ("importlib._bootstrap", "glisk.runtime.launch.", "glisk.transpiler.", "glisk.runtime.devices")


class Overwrites(BaseException):
    """The statement was about to write to an array that holds the simulation's state."""


class Unrepeatable(BaseException):
    """The statement was about to do something outside Python's variables; the argument says what."""


class ArrayGuard(stream.Consumer):
    """`count = place_particles()` looks like a constant, but running it again would reset the simulation."""

    def __init__(self, is_protected: MemoryTest, unreadable: Container[stream.Memory] = ()) -> None:
        self._is_protected, self._unreadable = is_protected, unreadable

    def on_command(self, command: stream.Command) -> None:
        scratch = command.scratch.values() if isinstance(command, stream.Launch) else ()
        if any(map(self._is_protected, command.writes.difference(scratch))):
            raise Overwrites
        if any(memory in self._unreadable for memory in command.reads):
            raise Unrepeatable("reads an array that an earlier edit is about to change")


@contextmanager
def inside_python() -> Iterator[None]:
    """An audit hook would see more, but it cannot be removed, and would slow every later call."""
    before = sys.getprofile()
    sys.setprofile(_check)
    try:
        yield
    finally:
        sys.setprofile(before)


def _check(frame: FrameType, event: str, called: Any) -> None:
    action = None
    if event == "call":
        action = _BEGINNINGS.get((frame.f_globals.get("__name__", ""), frame.f_code.co_qualname))
    elif event == "c_call":
        action = _action(called)
    if action and not _is_loading(frame):
        raise Unrepeatable(action)


def _action(called: Any) -> str | None:
    owner = getattr(called, "__self__", None)
    if called is io.open or called.__name__ == "tofile":
        return "opens a file"
    if isinstance(owner, io.IOBase) and called.__name__.startswith("write"):
        return (
            None
            if isinstance(owner, io.StringIO | io.BytesIO) or owner in (sys.stdout, sys.stderr)
            else "writes to a file"
        )
    if type(owner).__module__ in ("socket", "_socket", "ssl"):
        return "uses the network"
    if called.__module__ in _SYSTEM_MODULES and called.__name__ in _SYSTEM_CALLS:
        return f"calls the system's `{called.__name__}`"
    return None


def _is_loading(frame: FrameType | None) -> bool:
    """Whether the call comes from an import or from compiling, which the guarded statement itself has begun."""
    while frame is not None and not (module := frame.f_globals.get("__name__", "")).startswith(__package__):
        if module.startswith(_LOADERS):
            return True
        frame = frame.f_back
    return False
