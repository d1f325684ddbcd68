"""Print one kernel's shaders."""

import argparse
import os
import sys
from contextlib import redirect_stdout

from glisk._cli.export import add_target_options, run_to_first_frame
from glisk._cli.program import Stop, UsageError, add_program_argument
from glisk.runtime import stream
from glisk.runtime.export.kernels import Compiler, Exported
from glisk.runtime.launch.kernel import BoundKernel, Kernel
from glisk.transpiler.frontend.function import live_functions
from glisk.transpiler.ir.dump import format_task

LEXERS = {"glsl": "glsl", "vulkan": "glsl", "metal": "cpp", "wgsl": "wgsl", "ir": "python"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_program_argument(parser)
    parser.add_argument("kernel", help="its name, or Class.name; with .grad for its gradient")
    add_target_options(parser, "ir")
    parser.add_argument("--color", choices=["auto", "always", "never"], default="auto", help="auto: on a terminal")


def main(options: argparse.Namespace) -> None:
    import pygments
    from pygments.formatters import TerminalFormatter
    from pygments.lexers import get_lexer_by_name

    as_ir = options.target == "ir"
    compiled = _find(options, Compiler("glsl" if as_ir else options.target, options.native)).compiled
    text = "\n".join(map(format_task, compiled.scheduled) if as_ir else (task.shader.source for task in compiled.tasks))
    wanted = bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and not os.environ.get("NO_COLOR"))
    if options.color == "always" or (options.color == "auto" and wanted):
        text = pygments.highlight(text, get_lexer_by_name(LEXERS[options.target]), TerminalFormatter())
    print(text.rstrip("\n"))


class _Finder(stream.Consumer):
    """Stops the program at the first launch of the kernel called `name`."""

    wants_plain_calls = True

    def __init__(self, name: str) -> None:
        self._name = name
        self.found: stream.Launch | None = None

    def wants(self, qualified_name: str) -> bool:
        return f".{qualified_name}".endswith(f".{self._name}")

    def on_command(self, command: stream.Command) -> None:
        if isinstance(command, stream.Launch) and (
            self.wants(command.code.qualified_name) or command.code.compiled.name == self._name
        ):
            self.found = command
            raise Stop


def _find(options: argparse.Namespace, compiler: Compiler) -> Exported:
    """The kernel as the program first launches it; failing that, as its annotations describe it."""
    finder = _Finder(options.kernel)
    with stream.followed_by(finder), redirect_stdout(sys.stderr):
        variables = vars(run_to_first_frame(options))
    if finder.found:
        return compiler.compile_launch(finder.found)
    name, is_gradient = options.kernel.removesuffix(".grad"), options.kernel.endswith(".grad")
    finder = _Finder(name)
    if isinstance(named := variables.get(name), Kernel | BoundKernel):
        return compiler.compile_call(named.grad if is_gradient else named, [])
    kernels = [each for each in live_functions if isinstance(each, Kernel) and not each.definition.is_library]
    wanted = [each for each in kernels if finder.wants(each.definition.function.__qualname__)]
    for kernel in sorted(wanted, key=lambda each: each.definition.code.co_firstlineno):
        owners = [each for each in variables.values() if getattr(type(each), kernel.__name__, None) is kernel]
        return compiler.compile_call(kernel.grad if is_gradient else kernel, owners[:1])
    known = ", ".join(sorted({kernel.__name__ for kernel in kernels})) or "none"
    raise UsageError(f"found no kernel `{options.kernel}` in {options.program} by its first frame; it has {known}")
