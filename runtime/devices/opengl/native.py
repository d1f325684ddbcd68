"""Which context is current, whoever made it. Only the window system's own library knows."""

import ctypes
import os
import sys
from collections.abc import Callable
from ctypes import PYFUNCTYPE, c_void_p
from typing import NamedTuple


class _Names(NamedTuple):
    library: str
    get_context: str
    # What unbinds a context: a function, what gives its first argument, and how many nulls follow.
    unbind: str
    get_display: str | None
    nulls: int


if sys.platform == "win32":
    _NAMES = [_Names("opengl32.dll", "wglGetCurrentContext", "wglMakeCurrent", None, 2)]
elif sys.platform == "darwin":
    _FRAMEWORK = "/System/Library/Frameworks/OpenGL.framework/OpenGL"
    _NAMES = [_Names(_FRAMEWORK, "CGLGetCurrentContext", "CGLSetCurrentContext", None, 1)]
else:
    _NAMES = [
        _Names("libEGL.so.1", "eglGetCurrentContext", "eglMakeCurrent", "eglGetCurrentDisplay", 3),
        _Names("libGLX.so.0", "glXGetCurrentContext", "glXMakeCurrent", "glXGetCurrentDisplay", 2),
        _Names("libGL.so.1", "glXGetCurrentContext", "glXMakeCurrent", "glXGetCurrentDisplay", 2),
    ]


class WindowSystem:
    """EGL, GLX, WGL or CGL."""

    def __init__(self, names: _Names) -> None:
        self._names = names
        # A library that nobody has loaded has no context.
        self._library = ctypes.CDLL(names.library, os.RTLD_NOLOAD if sys.platform == "linux" else 0)
        self.current_handle = self._getter(names.get_context)

    def unbind(self) -> None:
        names = self._names
        display = [c_void_p(self._getter(names.get_display)())] if names.get_display else []
        self._library[names.unbind](*display, *[None] * names.nulls)

    def _getter(self, name: str) -> Callable[[], int | None]:
        return PYFUNCTYPE(c_void_p)((name, self._library))


_loaded: dict[_Names, WindowSystem] = {}


def in_use() -> WindowSystem | None:
    """The window system that has a context current on this thread, if any has."""
    for names in _NAMES:
        try:
            system = _loaded.get(names) or _loaded.setdefault(names, WindowSystem(names))
        except OSError:
            continue
        if system.current_handle():
            return system
    return None


def unbind() -> None:
    """Leave this thread with no context. Taking it straight from EGL to GLX kills the process."""
    if system := in_use():
        system.unbind()
