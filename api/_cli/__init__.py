"""The `glisk` command."""

import argparse
import os
import sys
from importlib import import_module

from glisk._cli.program import UsageError
from glisk.runtime import ranks
from glisk.runtime.devices import launcher
from glisk.transpiler.errors import GliskError

# Each is a module here, whose docstring is its help, with `add_arguments(parser)` and `main(options)`.
COMMANDS = ("demo", "run", "export", "show", "info")


def main() -> None:
    parser = argparse.ArgumentParser(prog="glisk", description="GPU kernels in Python.", allow_abbrev=False)
    parser.add_argument("--version", action="store_true", help="print Glisk's version")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"{__name__}.{name}")
        # A --help that follows the program is the program's own.
        subparser = subparsers.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False, add_help=False
        )
        module.add_arguments(subparser)
        subparser.set_defaults(main=module.main, parser=subparser)

    words = sys.argv[1:]
    if words[1:2] in (["-h"], ["--help"]) and words[0] in COMMANDS:
        subparsers.choices[words[0]].print_help()
        return
    cut = words.index("--") if "--" in words else len(words)
    options, unknown = parser.parse_known_args(words[:cut])
    options.arguments = unknown + words[cut + 1 :]
    if options.version:
        print("glisk", import_module("importlib.metadata").version("glisk"))
    elif options.command is None:
        parser.print_help(sys.stderr)
        sys.exit(2)
    else:
        _execute(options)


def _execute(options: argparse.Namespace) -> None:
    try:
        if options.command in ("demo", "run") and launcher.size() > 1:
            _run_as_rank(options)
        else:
            options.main(options)
        sys.stdout.flush()
    except UsageError as error:
        options.parser.error(str(error))
    except BrokenPipeError:  # as in `glisk info | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would complain
        sys.exit(1)
    except (GliskError, OSError) as error:
        sys.exit(f"glisk {options.command}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _run_as_rank(options: argparse.Namespace) -> None:
    if options.watch:
        raise UsageError("--watch needs one rank: several would each take an edit at a different step")
    if launcher.rank() > 0:
        options.record = None
    try:
        options.main(options)
    except SystemExit as exit:
        if exit.code:
            ranks.exit_job(exit.code)
        raise
