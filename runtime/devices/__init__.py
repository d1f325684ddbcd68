"""The devices that run shaders."""

import os
import sys
import threading
from functools import cache

from glisk.runtime.devices.base import Device
from glisk.transpiler.errors import DeviceError

_opening = threading.RLock()


def open_device(index: int | None = None, context: object = None) -> Device:
    """The device at `index`, or in the user's moderngl `context`, or else the best one.

    Each is opened once and lasts as long as the process.
    """
    kind = os.environ.get("GLISK_DEVICE") or ("metal" if sys.platform == "darwin" else "opengl")
    if kind not in ("metal", "opengl"):
        raise DeviceError(f"GLISK_DEVICE is {kind!r}; it must be 'opengl' or 'metal'")
    if context is not None and index is not None:
        raise DeviceError("`init` takes `context` or `device`, not both: a context is on a GPU already")
    if context is not None and kind == "metal":
        raise DeviceError("`context` cannot be used: kernels run on Metal here, as macOS has no OpenGL compute shaders")
    with _opening:
        return _open_metal(index) if kind == "metal" else _open_opengl(index, context)


def _open_opengl(index: int | None, context: object) -> Device:
    from glisk.runtime.devices.opengl.context import open_context
    from glisk.runtime.devices.opengl.device import device_in, device_of

    return device_of(open_context(index)) if context is None else device_in(context)


@cache
def _open_metal(index: int | None) -> Device:
    from glisk.runtime.devices.metal import MetalDevice

    return MetalDevice(index)
