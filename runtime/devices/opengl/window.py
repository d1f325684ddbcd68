"""OpenGL contexts on a display: a hidden glfw window, with which visible windows can share."""

import ctypes
import warnings
from typing import Any

import glfw
from glfw.library import glfw as library


class WindowBinding:
    """The context of a hidden window."""

    def __init__(self, window: Any) -> None:
        self.window = window
        self.handle = ctypes.cast(window, ctypes.c_void_p).value
        # Asked before every dispatch, so it goes round the error checks of glfw's Python wrapper.
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p)
        self.current_handle = prototype(("glfwGetCurrentContext", library))  # type: ignore[arg-type]

    def address_of(self, name: str) -> int:
        return ctypes.cast(glfw.get_proc_address(name), ctypes.c_void_p).value or 0

    def make_current(self) -> bool:
        glfw.make_context_current(self.window)
        return bool(self.current_handle() == self.handle)

    def release(self) -> None:
        glfw.make_context_current(None)  # type: ignore[arg-type]


def create(version: tuple[int, int], robust: bool) -> WindowBinding | None:
    """A core context, if the display answers and its driver has that version.

    The context's hints stay set, since windows that share with it must ask for the same.
    """
    with warnings.catch_warnings(action="ignore", category=glfw.GLFWError):
        if not glfw.init():
            return None
        glfw.window_hint(glfw.CONTEXT_VERSION_MAJOR, version[0])
        glfw.window_hint(glfw.CONTEXT_VERSION_MINOR, version[1])
        glfw.window_hint(glfw.OPENGL_PROFILE, glfw.OPENGL_CORE_PROFILE)
        glfw.window_hint(glfw.OPENGL_FORWARD_COMPAT, True)
        glfw.window_hint(glfw.CONTEXT_ROBUSTNESS, glfw.LOSE_CONTEXT_ON_RESET if robust else glfw.NO_ROBUSTNESS)
        glfw.window_hint(glfw.VISIBLE, False)
        window = glfw.create_window(16, 16, "Glisk", None, None)
    return WindowBinding(window) if window else None
