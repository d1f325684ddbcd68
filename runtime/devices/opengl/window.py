"""OpenGL contexts on a display: a hidden glfw window, with which visible windows can share."""

from __future__ import annotations

import ctypes
import warnings
from typing import Any

import glfw

from glisk.transpiler.errors import DeviceError


class WindowBinding:
    """The context of a hidden window."""

    def __init__(self, hints: dict[int, int], parent: Any = None) -> None:
        self._hints = hints
        self.window = _open(hints, (16, 16), "Glisk", None, parent)

    def address_of(self, name: str) -> int:
        return ctypes.cast(glfw.get_proc_address(name), ctypes.c_void_p).value or 0

    def make_current(self) -> bool:
        glfw.make_context_current(self.window)
        return bool(glfw.get_current_context())

    def release(self) -> None:
        glfw.make_context_current(None)  # type: ignore[arg-type]

    def share(self) -> WindowBinding:
        return WindowBinding(self._hints, self.window)

    def open_window(self, size: tuple[int, int], title: str, monitor: Any) -> Any:
        """A window, hidden for now, that can show this context's textures."""
        return _open(self._hints | {glfw.SCALE_TO_MONITOR: True}, size, title, monitor, self.window)


def create(version: tuple[int, int], robust: bool) -> WindowBinding:
    """A core context. Raises GLFW's reason if the display does not answer, or its driver lacks that version."""
    with warnings.catch_warnings(record=True, action="always", category=glfw.GLFWError) as complaints:
        if not glfw.init():
            raise _refusal(complaints)
    hints = {
        glfw.CONTEXT_VERSION_MAJOR: version[0],
        glfw.CONTEXT_VERSION_MINOR: version[1],
        glfw.OPENGL_PROFILE: glfw.OPENGL_CORE_PROFILE,
        glfw.OPENGL_FORWARD_COMPAT: True,
        glfw.CONTEXT_ROBUSTNESS: glfw.LOSE_CONTEXT_ON_RESET if robust else glfw.NO_ROBUSTNESS,
        glfw.VISIBLE: False,
    }
    return WindowBinding(hints)


def _open(hints: dict[int, int], size: tuple[int, int], title: str, monitor: Any, parent: Any) -> Any:
    with warnings.catch_warnings(record=True, action="always", category=glfw.GLFWError) as complaints:
        glfw.default_window_hints()
        for hint, value in hints.items():
            glfw.window_hint(hint, value)
        window = glfw.create_window(*size, title, monitor, parent)
        glfw.default_window_hints()  # they are global, and the program may open windows of its own
    if not window:
        raise _refusal(complaints)
    return window


def _refusal(complaints: list[warnings.WarningMessage] | None) -> DeviceError:
    return DeviceError("GLFW says: " + ("; ".join(str(each.message) for each in complaints or ()) or "nothing"))
