"""OpenGL contexts that need no display.

moderngl's own EGL back end cannot ask for a robust context.
"""

import ctypes
import os
from ctypes import byref, c_char_p, c_int, c_ssize_t, c_void_p
from functools import cache
from typing import Any

from glisk.runtime.devices import launcher
from glisk.transpiler.errors import DeviceError

NONE = 0x3038
PLATFORM_DEVICE, EXTENSIONS, CUDA_DEVICE = 0x313F, 0x3055, 0x323A
OPENGL_API = 0x30A2
SURFACE_TYPE, PBUFFER_BIT = 0x3033, 0x1
RENDERABLE_TYPE, OPENGL_BIT = 0x3040, 0x8
MAJOR_VERSION, MINOR_VERSION = 0x3098, 0x30FB
PROFILE_MASK, CORE_PROFILE_BIT = 0x30FD, 0x1
ROBUST_ACCESS = 0x31B2
RESET_NOTIFICATION, LOSE_CONTEXT_ON_RESET = 0x31BD, 0x31BF


class EGLBinding:
    """A context on one EGL device."""

    window = None

    def __init__(self, display: c_void_p, config: c_void_p, attributes: dict[int, int], parent: int | None = None):
        self._recipe = display, config, attributes
        self._display = display
        _function("eglBindAPI")(OPENGL_API)  # the choice of API is per thread
        create = _function("eglCreateContext", c_void_p)
        self._handle = create(display, config, c_void_p(parent), _attributes(attributes))
        if not self._handle:
            raise _refusal("make a context")

    def address_of(self, name: str) -> int:
        return _address_of(name)

    def make_current(self) -> bool:
        _function("eglBindAPI")(OPENGL_API)
        return bool(_function("eglMakeCurrent")(self._display, None, None, c_void_p(self._handle)))

    def release(self) -> None:
        _function("eglMakeCurrent")(self._display, None, None, None)

    def share(self) -> "EGLBinding":
        return EGLBinding(*self._recipe, self._handle)


def devices() -> list[int]:
    """The handles of all EGL devices, GPUs first. There are none without a driver."""
    try:
        _library()
    except OSError:
        return []
    if not _address_of("eglQueryDevicesEXT"):
        return []
    handles, count = (c_void_p * 64)(), c_int()
    _function("eglQueryDevicesEXT")(len(handles), handles, byref(count))
    return [handle for handle in handles[: count.value] if handle]


def by_preference() -> list[tuple[int, int]]:
    """The devices with their numbers. The GPU that CUDA would use goes first, or in an MPI job this rank's."""
    numbered = list(enumerate(devices()))
    if not os.environ.get("CUDA_VISIBLE_DEVICES") and launcher.size() == 1:
        return numbered
    gpus = [each for each in numbered if _knows_cuda(each[1])]
    if not gpus:
        gpus = [each for each in numbered if b"EGL_MESA_device_software" not in _extensions(each[1])]
    elif len(gpus) > 1 and os.environ.get("CUDA_VISIBLE_DEVICES"):  # which EGL ignores; asking starts CUDA
        visible = {number: each for each in gpus if (number := _cuda_number(each[1])) is not None}
        gpus = [visible[number] for number in sorted(visible)]
    own = launcher.own_turn(gpus) if gpus else None
    return sorted(numbered, key=lambda each: each != own)


def create(device: int, version: tuple[int, int], robust: bool) -> EGLBinding:
    """A core context on the device. Raises if its driver lacks that version."""
    display = c_void_p(_function("eglGetPlatformDisplayEXT", c_void_p)(PLATFORM_DEVICE, c_void_p(device), None))
    if not display or not _function("eglInitialize")(display, None, None):
        raise _refusal("start")
    config, count = c_void_p(), c_int()
    wanted = _attributes({SURFACE_TYPE: PBUFFER_BIT, RENDERABLE_TYPE: OPENGL_BIT})
    _function("eglChooseConfig")(display, wanted, byref(config), 1, byref(count))
    if not count.value:
        raise _refusal("offer OpenGL")
    attributes = {MAJOR_VERSION: version[0], MINOR_VERSION: version[1], PROFILE_MASK: CORE_PROFILE_BIT}
    if robust:
        attributes |= {ROBUST_ACCESS: 1, RESET_NOTIFICATION: LOSE_CONTEXT_ON_RESET}
    return EGLBinding(display, config, attributes)


def _knows_cuda(device: int) -> bool:
    return b"EGL_NV_device_cuda" in _extensions(device)


def _extensions(device: int) -> bytes:
    return _function("eglQueryDeviceStringEXT", c_char_p)(c_void_p(device), EXTENSIONS) or b""


def _cuda_number(device: int) -> int | None:
    """None for a GPU that is hidden from CUDA."""
    number = c_ssize_t()
    return number.value if _function("eglQueryDeviceAttribEXT")(c_void_p(device), CUDA_DEVICE, byref(number)) else None


def _refusal(action: str) -> DeviceError:
    return DeviceError(f"EGL cannot {action} (error {_function('eglGetError')():#x})")


def _attributes(values: dict[int, int]) -> "ctypes.Array[c_int]":
    flat = [number for pair in values.items() for number in pair] + [NONE]
    return (c_int * len(flat))(*flat)


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL("libEGL.so.1")
    library.eglGetProcAddress.restype = c_void_p
    library.eglGetProcAddress.argtypes = [c_char_p]
    return library


def _address_of(name: str) -> int:
    return _library().eglGetProcAddress(name.encode()) or 0


@cache
def _function(name: str, result: Any = c_int) -> Any:
    return ctypes.CFUNCTYPE(result)(_address_of(name))
