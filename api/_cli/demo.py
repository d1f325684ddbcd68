"""List the demos, or run one."""

import argparse
import ast
import itertools
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import glisk.demos
from glisk._cli.program import UsageError, run_program
from glisk._cli.run import add_run_options, go_headless, recording, run_with_options
from glisk.runtime import frames, ranks
from glisk.runtime.devices import open_device

SHORT_FILM = 120  # frames


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="the demo to run; without one, list them")
    parser.add_argument("--copy", type=Path, metavar="FILE", help="write a copy of the demo, to edit")
    add_run_options(parser)
    parser.epilog = "Other arguments go to the demo: `glisk demo NAME --help` lists them."


def demo_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(glisk.demos.__file__).parent.glob("[!_]*.py"))}


def main(options: argparse.Namespace) -> None:
    demos = demo_files()
    if options.name is None:
        if options.arguments or options.copy:
            raise UsageError(f"name a demo: {', '.join(demos)}")
        for name, path in demos.items():
            summary = (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
            print(f"{name:12}{summary}")
        print("\nRun one with: glisk demo NAME")
    elif options.name not in demos:
        raise UsageError(f"there is no demo {options.name!r}; there are {', '.join(demos)}")
    elif {"-h", "--help"} & {*options.arguments}:
        print(options.parser.format_help())
        run_program(demos[options.name], ["--help"])
    elif options.copy:
        _copy(demos[options.name], options.copy)
        if options.watch:
            _play(options.copy, options)
    else:
        _play(demos[options.name], options)


def _copy(demo: Path, copy: Path) -> None:
    if copy.exists():
        raise UsageError(f"{copy} exists already")
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_bytes(demo.read_bytes())
    print(f"Wrote {copy}. Edit it while it runs with: glisk run --watch {shlex.quote(str(copy))}")


def _play(path: Path, options: argparse.Namespace) -> None:
    from glisk.runtime.devices.opengl.context import current_context, has_display

    ranks.join()
    if ranks.rank > 0:
        sys.stdout = open(os.devnull, "w")  # rank 0 speaks for all
    if options.headless:
        go_headless()
    open_device()  # with no driver, say what to install, and no more
    if options.watch:
        print(f"Watching {path}", flush=True)
    # With no window to close, a demo would run unseen for ever.
    unseen = not options.watch and (not has_display() or current_context().window is None)
    every = 1
    if unseen:
        options.frames = options.frames or SHORT_FILM
        if options.record is None and ranks.rank == 0:
            options.record, every = _unused_name(options.name), -(-options.frames // SHORT_FILM)
    progress = _progress(options.name, options.frames) if unseen and ranks.rank == 0 else nullcontext()
    with recording(options.record, every), progress:
        run_with_options(path, options)


def _unused_name(stem: str) -> Path:
    names = (Path(f"{stem}.gif" if count == 1 else f"{stem}-{count}.gif") for count in itertools.count(1))
    return next(name for name in names if not name.exists())


@contextmanager
def _progress(name: str, total: int) -> Iterator[None]:
    from tqdm import tqdm

    bar = None

    def advance(frame: frames.Frame) -> None:
        nonlocal bar
        # It starts at the first frame and closes at the last, to keep out of the way of what the demo prints.
        bar = tqdm(desc=name, total=total, unit="frame") if bar is None else bar
        bar.update()
        if frame.number == total:
            bar.close()

    frames.listeners.append(advance)
    try:
        yield
    finally:
        if bar is not None:
            bar.close()
