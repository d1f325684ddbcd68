"""Shaders and a manifest, for a host that has no Glisk."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from types import MethodType
from typing import Any

from glisk.runtime.export.capture import Capture
from glisk.runtime.export.folder import write_folder
from glisk.runtime.export.kernels import Compiler
from glisk.runtime.export.manifest import Manifest
from glisk.runtime.export.program import describe_program
from glisk.runtime.program.program import Program


def export(directory: str | PathLike[str], *kernels: Any, target: str = "glsl", native: bool = False) -> Path:
    """Write one shader for each task of the kernels, and `manifest.json`, whose path is returned.

    Give each as `(kernel, *arguments)`. A type may stand for an array or a scalar, and no driver is needed then.
    A `@ti.program` takes real arrays, whose present contents are exported with it.
    Arguments left out are taken from the annotations, so a kernel whose annotations are whole types can stand alone.
    `target` is "glsl", "vulkan", "metal" or "wgsl". `native` lets the shaders use this device's vendor extensions.
    """
    if not kernels:
        raise ValueError("name the kernels to export, after the directory")
    compiler = Compiler(target, native)
    entries = [entry if isinstance(entry, tuple) and entry else (entry,) for entry in kernels]
    programs = dict(map(_program_call, filter(_is_program, entries)))
    manifest = Manifest(compiler)
    for kernel, *arguments in (entry for entry in entries if not _is_program(entry)):
        manifest.add_kernel(compiler.compile_call(kernel, arguments))
    if not programs:
        return write_folder(Path(directory), manifest.finish())
    capture = Capture(compiler)
    capture.take_programs(programs)
    return write_folder(Path(directory), describe_program(capture, manifest))


def _is_program(entry: Sequence[Any]) -> bool:
    return isinstance(getattr(entry[0], "__func__", entry[0]), Program)


def _program_call(entry: Sequence[Any]) -> tuple[Program, tuple[Sequence[Any], dict[str, Any]]]:
    program, *arguments = entry
    if isinstance(program, MethodType):
        return _program_call((program.__func__, program.__self__, *arguments))
    return program, (arguments, {})
