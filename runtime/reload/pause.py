"""Holding a program that has failed after an edit, so that its state is there for the save that mends it."""

from __future__ import annotations

import ast
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType

from glisk.runtime import frames, session
from glisk.runtime.reload import reports, syntax
from glisk.transpiler.errors import GliskError

_HEADING = "Paused; the next good save carries on."
_FRAMES_THAT_FIT = 3
_POLL_SECONDS = 0.02


def pause(error: Exception, is_mended: Callable[[], bool]) -> bool:
    """Show the error, and keep the windows answering. False if the user closes them instead of mending it."""
    with suppress(GliskError):
        session.check_logs()  # what the other kernels of the failed trip report is no news
    frames.overlay = f"{_HEADING}\n{reports.describe_failure(error, _FRAMES_THAT_FIT)}"
    reports.say(f"{_HEADING}\n{reports.describe_failure(error)}")
    windows = frames.running_windows()
    while not is_mended():
        for window in windows:
            window._show_again()
        if windows and not any(window.running for window in windows):
            return False
        time.sleep(_POLL_SECONDS)
    return True


def is_expected(error: Exception, tree_of: Callable[[FrameType], ast.Module | None]) -> bool:
    """Whether the program is waiting to catch just this kind of exception, as a way out of its loop."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        if tree := tree_of(frame):
            kinds = tuple(_caught(tree, frame, line))
            if isinstance(error, kinds):
                return True
    return False


def _caught(tree: ast.Module, frame: FrameType, line: int) -> Iterator[type]:
    for node in syntax.all_statements(tree.body):
        if isinstance(node, ast.Try) and node.body[0].lineno <= line <= (node.body[-1].end_lineno or 0):
            for name in (name for handler in node.handlers if handler.type for name in syntax.reads(handler.type)):
                with suppress(NameError, AttributeError):
                    kind = eval(name, frame.f_globals)
                    if isinstance(kind, type) and not issubclass(Exception, kind):
                        yield kind
