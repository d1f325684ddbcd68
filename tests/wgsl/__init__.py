"""WGSL's two compilers, and the wgpu device: see docs/wgsl.md."""

import os
import tempfile

from glisk.runtime.devices import open_device
from glisk.transpiler.errors import DeviceError


def use_wgpu(monkeypatch):
    """Make the next `init`, here or in a child process, open the wgpu device."""
    monkeypatch.setenv("GLISK_DEVICE", "wgpu")
    if "XDG_RUNTIME_DIR" not in os.environ:  # or Mesa's Vulkan driver complains on stderr
        monkeypatch.setenv("XDG_RUNTIME_DIR", tempfile.gettempdir())


def missing():
    """After `use_wgpu`: what the device needs and this machine lacks, or None."""
    try:
        open_device()
    except DeviceError as error:
        return str(error)
    return None
