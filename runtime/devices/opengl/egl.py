"""OpenGL contexts that need no display.

moderngl's own EGL back end can neither ask for a robust context nor tell which context is current.
"""

import ctypes
from ctypes import byref, c_char_p, c_int, c_void_p
from functools import cache
from typing import Any

NONE = 0x3038
PLATFORM_DEVICE = 0x313F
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

    def __init__(self, display: c_void_p, handle: int) -> None:
        self._display = display
        self.handle = handle
        self.current_handle = ctypes.PYFUNCTYPE(c_void_p)(_address_of("eglGetCurrentContext"))

    def address_of(self, name: str) -> int:
        return _address_of(name)

    def make_current(self) -> bool:
        _function("eglBindAPI")(OPENGL_API)  # the choice of API is per thread
        return bool(_function("eglMakeCurrent")(self._display, None, None, c_void_p(self.handle)))

    def release(self) -> None:
        _function("eglMakeCurrent")(self._display, None, None, None)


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


def create(device: int, version: tuple[int, int], robust: bool) -> EGLBinding | None:
    """A core context on the device, if its driver has that version."""
    display = c_void_p(_function("eglGetPlatformDisplayEXT", c_void_p)(PLATFORM_DEVICE, c_void_p(device), None))
    if not display or not _function("eglInitialize")(display, None, None):
        return None
    config, count = c_void_p(), c_int()
    wanted = _attributes({SURFACE_TYPE: PBUFFER_BIT, RENDERABLE_TYPE: OPENGL_BIT})
    _function("eglChooseConfig")(display, wanted, byref(config), 1, byref(count))
    if not count.value or not _function("eglBindAPI")(OPENGL_API):
        return None
    attributes = {MAJOR_VERSION: version[0], MINOR_VERSION: version[1], PROFILE_MASK: CORE_PROFILE_BIT}
    if robust:
        attributes |= {ROBUST_ACCESS: 1, RESET_NOTIFICATION: LOSE_CONTEXT_ON_RESET}
    handle = _function("eglCreateContext", c_void_p)(display, config, None, _attributes(attributes))
    return EGLBinding(display, handle) if handle else None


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


def _function(name: str, result: Any = c_int) -> Any:
    return ctypes.CFUNCTYPE(result)(_address_of(name))
