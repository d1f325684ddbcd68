"""Windows with a canvas, a 3-D scene and widgets."""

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
from glisk.runtime.ui.panels import Gui
from glisk.runtime.ui.scene import Scene
from glisk.runtime.ui.window import Canvas, Window

__all__ = [
    "Camera", "Canvas", "Gui", "ProjectionMode", "Scene", "Window", "check_ggui_availability", "make_camera",
    "PRESS", "RELEASE", "LMB", "MMB", "RMB", "UP", "DOWN", "LEFT", "RIGHT",
    "ALT", "BACKSPACE", "CAPSLOCK", "CTRL", "ESCAPE", "RETURN", "SHIFT", "SPACE", "TAB",
]  # fmt: skip


def make_camera() -> Camera:
    """The older spelling of `Camera()`."""
    return Camera()


def check_ggui_availability() -> None:
    """Raise, saying what to install, unless windows can be drawn."""
    from glisk.runtime.ui.renderer import current_renderer

    current_renderer()
