"""The devices that run shaders."""

import os
import sys
from functools import cache

from glisk.runtime.devices.base import Device
from glisk.transpiler.errors import DeviceError


def open_device(index: int | None = None) -> Device:
    """The device at `index`, or the best one. Each is opened once and lasts as long as the process."""
    kind = os.environ.get("GLISK_DEVICE") or ("metal" if sys.platform == "darwin" else "opengl")
    if kind == "metal":
        return _open_metal(index)
    if kind == "opengl":
        from glisk.runtime.devices.opengl.context import open_context
        from glisk.runtime.devices.opengl.device import device_of

        return device_of(open_context(index))
    raise DeviceError(f"GLISK_DEVICE is {kind!r}; it must be 'opengl' or 'metal'")


@cache
def _open_metal(index: int | None) -> Device:
    from glisk.runtime.devices.metal import MetalDevice

    return MetalDevice(index)
