"""Write a program's kernels as shaders, with a manifest for the host that will run them."""

import argparse
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from glisk._cli.demo import demo_files
from glisk._cli.program import Stop, add_program_argument, run_program
from glisk._cli.run import go_headless
from glisk.runtime import frames, stream


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_program_argument(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write")
    parser.add_argument("--host", choices=["c", "web", "godot"], help="also write a program that runs the export")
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
    from glisk.runtime.export.program import describe_program

    host = options.host and host_named(options.host)
    if host and options.target not in (None, *host.TARGETS):
        raise ExportError(f"the {options.host} host runs {' or '.join(host.TARGETS)}, not {options.target}")
    compiler = Compiler(options.target or (host.TARGETS[0] if host else "glsl"), options.native)
    capture = Capture(compiler)
    with stream.followed_by(capture):
        run_to_first_frame(options, capture.end_frame)
    contents = describe_program(capture, compiler)
    manifest = contents.manifest
    if not manifest["kernels"]:
        raise ExportError(f"{options.program} launched no kernel before its first frame or its end")
    if host:
        contents.files.update(host.sources(options.program.stem, manifest, contents.files))
    path = write_folder(options.output, contents)
    shaders = sum(len(kernel["tasks"]) for kernel in manifest["kernels"].values())
    print(f"Wrote {path} (kernels: {len(manifest['kernels'])}, shaders: {shaders}, arrays: {len(manifest['arrays'])})")


def run_to_first_frame(options: argparse.Namespace, at_frame: Callable[[], None] = lambda: None) -> ModuleType:
    """Run the program off screen. The name of a demo will do for its file."""

    def stop(frame: frames.Frame) -> None:
        at_frame()
        raise Stop

    go_headless()
    frames.listeners.append(stop)
    path = options.program if options.program.is_file() else demo_files().get(str(options.program), options.program)
    return run_program(path, options.arguments)
