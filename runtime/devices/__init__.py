"""The devices that run shaders."""

import os
import sys
import threading
from functools import cache
from importlib.util import find_spec

from glisk.runtime.devices.base import Device
from glisk.transpiler.errors import DeviceError

_opening = threading.RLock()


def open_device(index: int | None = None, context: object = None) -> Device:
    """The device at `index`, or in the user's moderngl `context`, or else the best one.

    Each is opened once and lasts as long as the process.
    """
    kind = os.environ.get("GLISK_DEVICE") or ("metal" if sys.platform == "darwin" else "opengl")
    if kind not in ("metal", "opengl", "wgpu"):
        raise DeviceError(f"GLISK_DEVICE is {kind!r}; it must be 'opengl', 'metal' or 'wgpu'")
    if context is not None and index is not None:
        raise DeviceError("`init` takes `context` or `device`, not both: a context is on a GPU already")
    if context is not None and kind == "metal":
        raise DeviceError("`context` cannot be used: kernels run on Metal here, as macOS has no OpenGL compute shaders")
    if context is not None and kind == "wgpu":
        raise DeviceError("`context` cannot be used: GLISK_DEVICE is 'wgpu', so kernels do not run on OpenGL")
    with _opening:
        if kind == "wgpu":
            return _open_wgpu(index)
        return _open_metal(index) if kind == "metal" else _open_opengl(index, context)


def _open_opengl(index: int | None, context: object) -> Device:
    from glisk.runtime.devices.opengl.context import open_context
    from glisk.runtime.devices.opengl.device import device_in, device_of

    return device_of(open_context(index)) if context is None else device_in(context)


@cache
def _open_metal(index: int | None) -> Device:
    from glisk.runtime.devices.metal import MetalDevice

    return MetalDevice(index)


@cache
def _open_wgpu(index: int | None) -> Device:
    if find_spec("wgpu") is None:
        raise DeviceError("GLISK_DEVICE is 'wgpu', which needs the wgpu package: pip install 'glisk[wgpu]'")
    from glisk.runtime.devices.webgpu.device import WgpuDevice

    return WgpuDevice(index)
