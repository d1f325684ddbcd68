"""Print one kernel's shaders."""

import argparse
import os
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from glisk._cli.export import add_target_options, run_to_first_frame
from glisk._cli.program import Stop, UsageError, add_program_argument

if TYPE_CHECKING:
    from glisk.runtime.export.kernels import Compiler, Exported

LEXERS = {"glsl": "glsl", "vulkan": "glsl", "metal": "cpp", "ir": "python"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_program_argument(parser)
    parser.add_argument("kernel", help="its name, or Class.name")
    add_target_options(parser, "ir")
    parser.add_argument("--color", choices=["auto", "always", "never"], default="auto", help="auto: on a terminal")


def main(options: argparse.Namespace) -> None:
    import pygments
    from pygments.formatters import TerminalFormatter
    from pygments.lexers import get_lexer_by_name

    from glisk.runtime.export.kernels import Compiler
    from glisk.transpiler.printer import format_task

    as_ir = options.target == "ir"
    compiled = _find(options, Compiler("glsl" if as_ir else options.target, options.native)).compiled
    text = "\n".join(map(format_task, compiled.scheduled) if as_ir else (task.shader.source for task in compiled.tasks))
    wanted = bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and not os.environ.get("NO_COLOR"))
    if options.color == "always" or (options.color == "auto" and wanted):
        text = pygments.highlight(text, get_lexer_by_name(LEXERS[options.target]), TerminalFormatter())
    print(text.rstrip("\n"))


def _find(options: argparse.Namespace, compiler: "Compiler") -> "Exported":
    """The kernel as the program first launches it; failing that, as its annotations describe it."""
    from glisk.runtime.arguments import Call
    from glisk.runtime.kernel import Kernel, Variant, launch_observers

    launched: dict[str, None] = {}
    found: list[Variant] = []

    def observe(kernel: Kernel, variant: Variant, call: Call) -> None:
        launched[kernel.__name__] = None
        if (
            f".{kernel.definition.function.__qualname__}".endswith(f".{options.kernel}")
            or kernel.__name__ == options.kernel
        ):
            found.append(variant)
            raise Stop

    launch_observers.append(observe)
    with redirect_stdout(sys.stderr):
        module = run_to_first_frame(options)
    if found:
        return compiler.compile_variant(found[0])
    defined = {name: value for name, value in vars(module).items() if isinstance(value, Kernel)}
    if options.kernel not in defined:
        known = ", ".join(launched | defined) or "none"
        raise UsageError(f"found no kernel `{options.kernel}` in {options.program} by its first frame; it has {known}")
    return compiler.compile_call(defined[options.kernel], [])
