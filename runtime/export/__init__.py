"""Shaders and a manifest, for a host that has no Glisk."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import Any

from glisk.runtime.export.folder import write_folder
from glisk.runtime.export.kernels import Compiler
from glisk.runtime.export.manifest import Manifest


def export(directory: str | PathLike[str], *kernels: Any, target: str = "glsl", native: bool = False) -> Path:
    """Write one shader for each task of the kernels, and `manifest.json`, whose path is returned.

    Give each as `(kernel, *arguments)`. A type may stand for an array or a scalar, and no driver is needed then.
    Arguments left out are taken from the annotations, so a kernel whose annotations are whole types can stand alone.
    `target` is "glsl", "vulkan", "metal" or "wgsl". `native` lets the shaders use this device's vendor extensions.
    """
    if not kernels:
        raise ValueError("name the kernels to export, after the directory")
    compiler = Compiler(target, native)
    manifest = Manifest(compiler)
    for entry in kernels:
        kernel, *arguments = entry if isinstance(entry, tuple) and entry else (entry,)
        manifest.add_kernel(compiler.compile_call(kernel, arguments))
    return write_folder(Path(directory), manifest.finish())
