"""Write a program's kernels as shaders, with a manifest for the host that will run them."""

import argparse
import sys
from pathlib import Path
from types import ModuleType

from glisk._cli.demo import demo_files
from glisk._cli.program import Stop, add_program_argument, run_program
from glisk._cli.run import go_headless
from glisk.runtime import frames


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_program_argument(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write")
    parser.add_argument("--host", choices=["c", "web", "godot"], help="also write a program that runs the export")
    parser.add_argument(
        "--interactive", action="store_true", help="keep sliders, input and drawing, even if that takes version 2"
    )
    parser.add_argument(
        "--parameter",
        action="append",
        default=[],
        metavar="NAME",
        help="let hosts set this variable or `object.attribute`",
    )
    add_target_options(parser)
    parser.set_defaults(target=None)


def add_target_options(parser: argparse.ArgumentParser, *more_targets: str) -> None:
    parser.add_argument("--target", choices=["glsl", "vulkan", "metal", "wgsl", *more_targets], default="glsl")
    parser.add_argument("--native", action="store_true", help="use this device's limits and vendor extensions")


def main(options: argparse.Namespace) -> None:
    from glisk.runtime.export.capture import Capture
    from glisk.runtime.export.folder import write_folder
    from glisk.runtime.export.hosts import host_named
    from glisk.runtime.export.kernels import Compiler, ExportError
    from glisk.runtime.export.manifest import Manifest
    from glisk.runtime.export.program import describe_program
    from glisk.runtime.export.script.tracing import Wishes

    host = options.host and host_named(options.host)
    if host and options.target not in (None, *host.TARGETS):
        raise ExportError(f"the {options.host} host runs {' or '.join(host.TARGETS)}, not {options.target}")
    compiler = Compiler(options.target or (host.TARGETS[0] if host else "glsl"), options.native)
    draws = options.interactive or options.host in ("web", "godot")
    capture = Capture(
        compiler, Wishes(draws=draws, parameters=options.parameter) if draws or host or options.parameter else None
    )
    with capture.running():
        _run_off_screen(options)
    for line, omission in capture.script.omissions.items():
        print(f"{line.file}:{line.number}: warning: {omission}", file=sys.stderr)
    contents = describe_program(capture, Manifest(compiler))
    manifest = contents.manifest
    if not manifest["kernels"]:
        raise ExportError(f"{options.program} launched no kernel before its first frame or its end")
    if host:
        contents.files.update(host.sources(options.program.stem, manifest, contents.files))
    path = write_folder(options.output, contents)
    shaders = sum(len(kernel["tasks"]) for kernel in manifest["kernels"].values())
    print(f"Wrote {path} (kernels: {len(manifest['kernels'])}, shaders: {shaders}, arrays: {len(manifest['arrays'])})")


def run_to_first_frame(options: argparse.Namespace) -> ModuleType:
    def stop(frame: frames.Frame) -> None:
        raise Stop

    frames.listeners.append(stop)
    return _run_off_screen(options)


def _run_off_screen(options: argparse.Namespace) -> ModuleType:
    """The name of a demo will do for its file."""
    go_headless()
    path = options.program if options.program.is_file() else demo_files().get(str(options.program), options.program)
    return run_program(path, options.arguments)
