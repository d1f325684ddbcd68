"""The words for a save that is refused, and for an exception that pauses the program."""

from __future__ import annotations

import linecache
import sys
import traceback

from glisk.runtime.reload.attempt import Restart
from glisk.transpiler.errors import GliskError
from glisk.transpiler.ir import Position


def say(text: str) -> None:
    print(f"Glisk: {text}", file=sys.stderr, flush=True)


def describe_refusal(error: BaseException) -> str:
    if isinstance(error, Restart):
        return f"{error.reason}\nThat needs a restart, which `glisk run --watch` would do by itself."
    if isinstance(error, GliskError):
        return str(error)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        text = (error.text or linecache.getline(error.filename, error.lineno)).rstrip()
        column = max(min(error.offset or 1, len(text)) - 1, 0)
        end = (error.end_offset or 0) - 1 if error.end_lineno == error.lineno else len(text)
        position = Position(error.filename, error.lineno, column, max(end, column + 1), text)
        return str(GliskError(f"{type(error).__name__}: {error.msg}", position))
    return "".join(traceback.format_exception_only(error)).rstrip()


def describe_failure(error: BaseException, depth: int | None = None) -> str:
    """Its traceback from the main loop's body on, without Glisk's own frames; at most `depth` of the innermost."""
    report = traceback.TracebackException.from_exception(error)
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    is_ours = (name.partition(".")[0] == "glisk" and not name.startswith("glisk.demos") for name in modules)
    report.stack[:] = [frame for frame, is_hidden in zip(report.stack, is_ours, strict=False) if not is_hidden]
    del report.stack[: -depth if depth else 0]
    return "".join(report.format(chain=depth is None)).rstrip()
