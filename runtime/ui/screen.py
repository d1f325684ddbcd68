"""A window on the display. It shares the drawing context, and only ever copies a finished picture to the screen."""

from __future__ import annotations

from ctypes import byref, c_int, c_uint, c_void_p
from typing import Any

import glfw

from glisk.runtime.devices.opengl.context import GLContext
from glisk.runtime.devices.opengl.window import WindowBinding
from glisk.runtime.ui import events
from glisk.runtime.ui.events import Inputs
from glisk.runtime.ui.renderer import Size, Target
from glisk.transpiler.errors import DeviceError

READ_FRAMEBUFFER = 0x8CA8
COLOR_ATTACHMENT = 0x8CE0
TEXTURE_2D = 0x0DE1
COLOR_BUFFER = 0x4000
NEAREST = 0x2600

BUTTONS = {
    glfw.MOUSE_BUTTON_LEFT: events.LMB,
    glfw.MOUSE_BUTTON_MIDDLE: events.MMB,
    glfw.MOUSE_BUTTON_RIGHT: events.RMB,
}
KEYS = {
    glfw.KEY_LEFT_SHIFT: events.SHIFT,
    glfw.KEY_RIGHT_SHIFT: events.SHIFT,
    glfw.KEY_LEFT_CONTROL: events.CTRL,
    glfw.KEY_RIGHT_CONTROL: events.CTRL,
    glfw.KEY_LEFT_ALT: events.ALT,
    glfw.KEY_RIGHT_ALT: events.ALT,
    glfw.KEY_ESCAPE: events.ESCAPE,
    glfw.KEY_ENTER: events.RETURN,
    glfw.KEY_KP_ENTER: events.RETURN,
    glfw.KEY_TAB: events.TAB,
    glfw.KEY_BACKSPACE: events.BACKSPACE,
    glfw.KEY_SPACE: events.SPACE,
    glfw.KEY_CAPS_LOCK: events.CAPSLOCK,
    glfw.KEY_UP: events.UP,
    glfw.KEY_DOWN: events.DOWN,
    glfw.KEY_LEFT: events.LEFT,
    glfw.KEY_RIGHT: events.RIGHT,
    glfw.KEY_DELETE: "Delete",
    glfw.KEY_HOME: "Home",
    glfw.KEY_END: "End",
    glfw.KEY_PAGE_UP: "PageUp",
    glfw.KEY_PAGE_DOWN: "PageDown",
    **{glfw.KEY_F1 + number: f"F{number + 1}" for number in range(12)},
}


class Screen:
    """With `keep_aspect`, the picture keeps its shape in a resized window, between black bars."""

    def __init__(
        self,
        context: GLContext,
        inputs: Inputs,
        title: str,
        size: Size,
        *,
        keep_aspect: bool = False,
        vsync: bool = False,
        fullscreen: bool = False,
        position: tuple[int, int] | None = None,
    ) -> None:
        self._context, self._inputs = context, inputs
        self._aspect = size[0] / size[1] if keep_aspect else None
        monitor = glfw.get_primary_monitor() if fullscreen else None
        width, height = glfw.get_video_mode(monitor).size if monitor else size
        assert isinstance(context.binding, WindowBinding)
        try:
            self._window = window = context.binding.open_window((width, height), title, monitor)
        except DeviceError as error:
            advice = "GLISK_HEADLESS=1 draws off screen"
            raise DeviceError(f"the display refused a window of {width} by {height}; {advice}. {error}") from None
        if position and glfw.get_platform() != glfw.PLATFORM_WAYLAND:
            glfw.set_window_pos(window, *position)
        glfw.set_key_callback(window, self._on_key)
        glfw.set_mouse_button_callback(window, self._on_button)
        glfw.set_cursor_pos_callback(window, self._on_move)
        glfw.set_char_callback(window, lambda _, code: inputs.on_character(code))
        glfw.set_scroll_callback(window, lambda _, across, up: inputs.on_wheel(across, up))
        glfw.set_window_close_callback(window, self._on_close)
        glfw.show_window(window)

        self._attach = context.function("glFramebufferTexture2D", None, c_uint, c_uint, c_uint, c_uint, c_int)
        self._blit = context.function("glBlitFramebuffer", None, *[c_int] * 8, c_uint, c_uint)
        self._clear = context.function("glClear", None, c_uint)
        glfw.make_context_current(window)
        try:
            glfw.swap_interval(int(vsync))
            framebuffer = c_uint()  # contexts share textures, but not framebuffers
            context.function("glGenFramebuffers", None, c_int, c_void_p)(1, byref(framebuffer))
            context.function("glBindFramebuffer", None, c_uint, c_uint)(READ_FRAMEBUFFER, framebuffer)
        finally:
            context.make_current()
        inputs.cursor = self._fraction(*glfw.get_cursor_pos(window))

    @property
    def density(self) -> float:
        """Pixels to a point: 2 on a high-density screen."""
        return float(glfw.get_window_content_scale(self._window)[1])

    def viewport(self) -> tuple[int, int, int, int]:
        """The left, bottom, width and height of the picture, in pixels."""
        across, up = (max(extent, 1) for extent in glfw.get_framebuffer_size(self._window))
        if self._aspect is None:
            return 0, 0, across, up
        width, height = min(across, max(round(up * self._aspect), 1)), min(up, max(round(across / self._aspect), 1))
        return (across - width) // 2, (up - height) // 2, width, height

    def present(self, picture: Target) -> None:
        """Show a picture on which all drawing has finished."""
        left, bottom, width, height = self.viewport()
        glfw.make_context_current(self._window)
        try:
            if self._aspect is not None:
                self._clear(COLOR_BUFFER)
            self._attach(READ_FRAMEBUFFER, COLOR_ATTACHMENT, TEXTURE_2D, picture.color.glo, 0)
            self._blit(0, 0, *picture.size, left, bottom, left + width, bottom + height, COLOR_BUFFER, NEAREST)
            glfw.swap_buffers(self._window)
        finally:
            self._context.make_current()

    def poll(self) -> None:
        glfw.poll_events()

    def set_title(self, title: str) -> None:
        glfw.set_window_title(self._window, title)

    def resize(self, size: Size) -> None:
        self._aspect = self._aspect and size[0] / size[1]
        glfw.set_window_size(self._window, *size)

    def set_visible(self, visible: bool) -> None:
        (glfw.show_window if visible else glfw.hide_window)(self._window)

    def close(self) -> None:
        glfw.destroy_window(self._window)

    def _fraction(self, x: float, y: float) -> tuple[float, float]:
        """A cursor position as a fraction of the picture, from its bottom left."""
        left, bottom, width, height = self.viewport()
        across, up = glfw.get_framebuffer_size(self._window)
        scale = across / max(glfw.get_window_size(self._window)[0], 1)
        x, y = (x * scale - left) / width, (up - y * scale - bottom) / height
        if self._aspect is None:
            return x, y
        # Programs index their images with this, so it stays on the picture even over the bars.
        return min(max(x, 0.0), 1 - 1 / width), min(max(y, 0.0), 1 - 1 / height)

    def _on_move(self, _: Any, x: float, y: float) -> None:
        self._inputs.on_move(*self._fraction(x, y))

    def _on_button(self, _: Any, button: int, action: int, modifiers: int) -> None:
        if button in BUTTONS:
            self._inputs.on_key(BUTTONS[button], action == glfw.PRESS)

    def _on_key(self, _: Any, key: int, scancode: int, action: int, modifiers: int) -> None:
        name = KEYS.get(key) or glfw.get_key_name(key, scancode)
        if name and not name.isascii() and glfw.KEY_A <= key <= glfw.KEY_Z:
            name = chr(key).lower()  # W, A, S and D should steer on a Cyrillic or Greek layout too
        if name and action != glfw.REPEAT:
            self._inputs.on_key(name, action == glfw.PRESS)

    def _on_close(self, _: Any) -> None:
        self._inputs.on_close()
        self.set_visible(False)
