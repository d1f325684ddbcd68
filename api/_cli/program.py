"""Running the user's program inside this process."""

import argparse
import ast
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from glisk.runtime.reload import originals

# Makes the code that is to run in the program's module.
Prepare = Callable[[ast.Module, ModuleType], CodeType]


class UsageError(Exception):
    """The command line is wrong."""


class Stop(BaseException):
    """Ends the program from inside one of its calls, past any `except Exception` of its own."""


def add_program_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=Path, help="a Python file, in which `import taichi` means Glisk")
    parser.epilog = "Other arguments, and all that follow --, go to the program."


def run_program(path: Path, arguments: Sequence[str], prepare: Prepare | None = None) -> ModuleType:
    """Run it as `python path arguments` would. If it fails, print its traceback and exit."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    file = str(path.absolute())
    originals.keep(file)
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = file
    sys.argv = [str(path), *arguments]
    own_entries = 0 if sys.flags.safe_path else 1  # the folder that Python put there for this command
    sys.path[:own_entries] = [str(Path(__file__).with_name("shim")), str(path.resolve().parent)]
    try:
        tree: Any = compile(source, file, "exec", ast.PyCF_ONLY_AST)
        exec(prepare(tree, module) if prepare else compile(tree, file, "exec"), vars(module))
    except Stop:
        pass
    except SystemExit as exit:
        if exit.code:
            raise
    except Exception as error:
        assert error.__traceback__ is not None
        error.__traceback__ = error.__traceback__.tb_next  # start at the user's own frame
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)
    return module
