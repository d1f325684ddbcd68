"""The widgets of a ti.ui window."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

from glisk.runtime.ui import sources

if TYPE_CHECKING:
    from glisk.runtime.ui.surface import Surface

with suppress(ImportError):  # each widget first asks for the window's `Widgets`, whose import says what is missing
    from slimgui import imgui


class Gui:
    """Widgets are declared afresh every frame. Each takes its present value, and returns the one the user left."""

    def __init__(self, window: Surface) -> None:
        self._window = window

    @contextmanager
    def sub_window(self, name: str, x: float, y: float, width: float, height: float = 0) -> Iterator[Self]:
        """A panel around the widgets declared in the `with` block; see `begin`."""
        self.begin(name, x, y, width, height)
        try:
            yield self
        finally:
            self.end()

    def begin(self, name: str, x: float, y: float, width: float, height: float = 0) -> None:
        """Open a panel, placed in fractions of the window from its top left. A height of 0 fits the contents."""
        across, down = self._window._size
        self._window._widgets().begin(str(name), (x * across, y * down), (width * across, height * down))

    def end(self) -> None:
        """Close the panel that `begin` opened."""
        self._window._widgets().end()

    def text(self, text: str, color: Any = None) -> None:
        self._window._widgets()
        if color is None:
            imgui.text(str(text))
        else:
            red, green, blue = sources.vector(color, "color")
            imgui.text_colored((red, green, blue, 1.0), str(text))

    def button(self, text: str) -> bool:
        """Whether the button has just been clicked."""
        self._window._widgets()
        return imgui.button(text)

    def checkbox(self, text: str, old_value: bool) -> bool:
        self._window._widgets()
        return imgui.checkbox(text, bool(old_value))[1]

    def slider_int(self, text: str, old_value: int, minimum: int, maximum: int) -> int:
        self._window._widgets()
        return imgui.slider_int(text, int(old_value), int(minimum), int(maximum))[1]

    def slider_float(self, text: str, old_value: float, minimum: float, maximum: float) -> float:
        self._window._widgets()
        flags: Any = int(imgui.SliderFlags.NO_ROUND_TO_FORMAT)  # see `widgets.plain`
        changed, value = imgui.slider_float(text, float(old_value), float(minimum), float(maximum), "%.4g", flags)
        return value if changed else float(old_value)  # untouched, it keeps its double precision

    def color_edit_3(self, text: str, old_value: Any) -> tuple[float, float, float]:
        self._window._widgets()
        red, green, blue = sources.vector(old_value, "old_value")
        changed, color = imgui.color_edit3(text, (red, green, blue))
        return color if changed else (red, green, blue)

    def combo(self, text: str, old_value: int, options: Sequence[str]) -> int:
        """A drop-down list; the value is an index into `options`."""
        self._window._widgets()
        return imgui.combo(text, int(old_value), list(options))[1]

    def same_line(self) -> None:
        """Put the next widget beside the last one."""
        self._window._widgets()
        imgui.same_line()
