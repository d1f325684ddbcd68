"""Windows with a canvas, a 3-D scene and widgets."""

import math as _math
from collections.abc import Sequence
from typing import Any

from glisk._paths import stand_for
from glisk.runtime.ui.camera import Camera, ProjectionMode
from glisk.runtime.ui.events import (
    ALT,
    BACKSPACE,
    CAPSLOCK,
    CTRL,
    DOWN,
    ESCAPE,
    LEFT,
    LMB,
    MMB,
    PRESS,
    RELEASE,
    RETURN,
    RIGHT,
    RMB,
    SHIFT,
    SPACE,
    TAB,
    UP,
)
from glisk.runtime.ui.gui import GUI as GUI
from glisk.runtime.ui.gui import hex_to_rgb as hex_to_rgb
from glisk.runtime.ui.gui import rgb_to_hex as rgb_to_hex
from glisk.runtime.ui.panels import Gui
from glisk.runtime.ui.scene import Scene
from glisk.runtime.ui.window import Canvas, Window
from glisk.transpiler.errors import DeviceError
from glisk.transpiler.language import Vector

__all__ = [
    "Camera", "Canvas", "Gui", "ProjectionMode", "Scene", "Window", "check_ggui_availability", "make_camera",
    "PRESS", "RELEASE", "LMB", "MMB", "RMB", "UP", "DOWN", "LEFT", "RIGHT",
    "ALT", "BACKSPACE", "CAPSLOCK", "CTRL", "ESCAPE", "RETURN", "SHIFT", "SPACE", "TAB",
]  # fmt: skip

stand_for(__name__, "camera canvas constants gui imgui scene ui utils window")
GGUINotAvailableException = DeviceError


def euler_to_vec(yaw: float, pitch: float) -> Any:
    """The unit vector that is `yaw` radians from +z towards +x, and `pitch` radians up towards +y."""
    return Vector([_math.sin(yaw) * _math.cos(pitch), _math.sin(pitch), _math.cos(yaw) * _math.cos(pitch)])


def vec_to_euler(v: Sequence[float]) -> tuple[float, float]:
    """The yaw and the pitch of a direction."""
    x, y, z = map(float, v)
    return _math.atan2(x, z), _math.atan2(y, _math.hypot(x, z))


def make_camera() -> Camera:
    """The older spelling of `Camera()`."""
    return Camera()


def check_ggui_availability() -> None:
    """Raise, saying what to install, unless windows can be drawn."""
    from glisk.runtime.ui.renderer import current_renderer

    current_renderer()
