"""Run a program, written for Glisk or for Taichi."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from glisk._cli.program import Stop, UsageError, add_program_argument, run_program
from glisk.runtime import config, frames
from glisk.runtime.frames import Frame


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_program_argument(parser)
    add_run_options(parser)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--frames", type=positive, metavar="N", help="end after N frames")
    parser.add_argument("--record", type=Path, metavar="FILE", help="save the frames as .gif or .mp4, or the last .png")
    parser.add_argument("--headless", action="store_true", help="draw off screen")
    parser.add_argument("--watch", action="store_true", help="apply edits to the running program as they are saved")
    parser.add_argument("--check-nan", action="store_true", help="stop at the first operation that makes a NaN")
    parser.add_argument("--profile", action="store_true", help="print GPU time by task, and compile time")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def main(options: argparse.Namespace) -> None:
    if options.headless:
        go_headless()
    with recording(options.record, widgets=True):
        run_with_options(options.program, options)


def go_headless() -> None:
    os.environ["GLISK_HEADLESS"] = "1"


def run_with_options(path: Path, options: argparse.Namespace) -> None:
    config.always_checks_nan = options.check_nan
    with ExitStack() as stack:
        if options.frames:
            frames.listeners.insert(0, FrameLimit(options.frames))
        if options.profile:
            from glisk.runtime.profiling import profile

            profile.start(always=True)
            stack.callback(lambda: print(profile.task_table(), profile.compile_table(), sep="\n"))
        if options.watch:
            run_watched(path, options.arguments)
        else:
            run_program(path, options.arguments)


def run_watched(path: Path, arguments: Sequence[str]) -> None:
    """Run a program, applying its edits as they are saved: in place, or else by a restart."""
    from glisk.runtime.reload.reloader import watch
    from glisk.runtime.reload.restart.restarter import Restarter

    reloader, restarter = watch(), Restarter()
    reloader.around_reload, reloader.before_loop = restarter.editing, restarter.look_in
    restarter.run(lambda: run_program(path, arguments, reloader.compile_main), before_restart=reloader.start_afresh)


class FrameLimit:
    """Closes the windows at the last frame, so that the program ends in its own way; stops one that draws on."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._closed: list[frames.Closable] = []

    def __call__(self, frame: Frame) -> None:
        if frame.number > self._limit or (self._closed and frame.window not in self._closed):
            raise Stop
        if frame.number == self._limit:
            self._closed = [frame.window, *frames.open_windows]
            frames.close_windows()


@contextmanager
def recording(path: Path | None, every: int = 1, widgets: bool = False) -> Iterator[None]:
    """Record every so many frames to `path`, if there is one, and say so at the end, even after Ctrl-C."""
    if path is None:
        yield
        return
    from glisk.runtime.ui.recording import Recorder

    try:
        recorder = Recorder(path, widgets=widgets)
    except (ValueError, ImportError) as error:
        raise UsageError(str(error)) from None

    def record(frame: Frame) -> None:
        if (frame.number - 1) % every == 0:
            recorder(frame)

    frames.listeners.append(record)
    try:
        yield
    finally:
        recorder.close()
        if recorder.count:
            print(f"Recorded {path}")
    if not recorder.count:
        sys.exit(f"glisk: the program showed no frame, so {path} was not written")
