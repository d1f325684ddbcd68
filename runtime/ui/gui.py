"""ti.GUI: a window for images and flat shapes, measured in pixels and coloured 0xRRGGBB."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.ui import events, plots, sources
from glisk.runtime.ui.events import Event
from glisk.runtime.ui.painter import Painter
from glisk.runtime.ui.plots import hex_to_rgb, rgb_to_hex
from glisk.runtime.ui.sources import Source
from glisk.runtime.ui.surface import Surface

__all__ = ["GUI", "hex_to_rgb", "rgb_to_hex"]

WHITE = 0xFFFFFF
PANEL_WIDTH = 220


@dataclass
class WidgetValue:
    """A slider's or a label's number, which the program may read and set."""

    value: float


@dataclass
class _Control:
    text: str
    state: WidgetValue | None = None
    limits: tuple[float, float] | None = None
    step: float | None = None
    event_name: str = ""


class EventFilter:
    """Picks out events by any of several types, keys and (type, key) pairs."""

    def __init__(self, *e_filter: str | tuple[str, str]) -> None:
        self.filter = {tuple(choice) if isinstance(choice, list) else choice for choice in e_filter}

    def match(self, e: Event) -> bool:
        return not self.filter.isdisjoint((e.type, e.key, (e.type, e.key)))


class GUI(Surface):
    """A window whose positions run from (0, 0) at the bottom left to (1, 1). It is cleared after every `show`."""

    SHIFT, CTRL, ALT, CAPSLOCK = events.SHIFT, events.CTRL, events.ALT, events.CAPSLOCK
    ESCAPE, RETURN, TAB, BACKSPACE, SPACE = events.ESCAPE, events.RETURN, events.TAB, events.BACKSPACE, events.SPACE
    UP, DOWN, LEFT, RIGHT = events.UP, events.DOWN, events.LEFT, events.RIGHT
    LMB, MMB, RMB = events.LMB, events.MMB, events.RMB
    EXIT, WHEEL, MOVE = events.EXIT, events.WHEEL, events.MOVE
    PRESS, RELEASE, MOTION = events.PRESS, events.RELEASE, events.MOTION
    Event = Event
    EventFilter: TypeAlias = EventFilter
    WidgetValue: TypeAlias = WidgetValue

    def __init__(
        self,
        name: str = "Glisk",
        res: Any = 512,
        background_color: int = 0x000000,
        show_gui: bool = True,
        fullscreen: bool = False,
        fast_gui: bool = False,
    ) -> None:
        super().__init__(name, res, fixed=True, visible=show_gui, fps_limit=60, fullscreen=fullscreen)
        self.name = name
        self.res = self._size
        self.background_color = background_color
        self.fast_gui = fast_gui  # images never pass through the host, so there is no slower way to turn off
        self._controls: list[_Control] = []
        # Single shapes wait here, as rows of six numbers and a colour, to be drawn many at a time.
        self._batch: list[tuple[float, ...]] = []
        self._batch_is_triangles = False
        self.clear()

    @staticmethod
    def get_bool_environ(key: str, default: bool) -> bool:
        """An environment variable that holds 0 or 1."""
        return bool(int(os.environ.get(key, default)))

    def clear(self, color: int | None = None) -> None:
        """Paint over everything, by default with the background colour."""
        self._batch.clear()
        self._paint().clear((*hex_to_rgb(int(self.background_color if color is None else color)), 1.0))

    def set_image(self, img: Any) -> None:
        """Fill the window with a field or an array of its size, in grey, RG, RGB or RGBA."""
        image = sources.image(img)
        if image.shape != self.res:
            raise ValueError(f"the image's shape {image.shape} differs from the window's resolution {self.res}")
        self._paint().image(image, keep_alpha=True)

    def cook_image(self, img: Any) -> NDArray[np.float32]:
        """An image as `set_image` would show it: RGBA floats, shaped (width, height, 4)."""
        image = sources.image(img)
        with GUI(res=image.shape, show_gui=False) as scratch:
            scratch.set_image(img)
            return scratch.get_image()

    def contour(self, scalar_field: Any, normalize: bool = False) -> None:
        """Fill the window with a 2-D field of any size, through the plasma colour map."""
        self._paint().image(sources.image(plots.color_map(scalar_field, "plasma", normalize)))

    def circle(self, pos: Any, color: int = WHITE, radius: float = 1) -> None:
        self.line(pos, pos, radius, color)

    def line(self, begin: Any, end: Any, radius: float = 1, color: int = WHITE) -> None:
        self._queue(False, (*_xy(begin), *_xy(end), float(radius), 0.0), color)

    def triangle(self, a: Any, b: Any, c: Any, color: int = WHITE) -> None:
        self._queue(True, (*_xy(a), *_xy(b), *_xy(c)), color)

    def rect(self, topleft: Any, bottomright: Any, radius: float = 1, color: int = WHITE) -> None:
        """The outline of a rectangle."""
        (left, top), (right, bottom) = _xy(topleft), _xy(bottomright)
        corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
        for side in range(4):
            self.line(corners[side - 1], corners[side], radius, color)

    def arrow(self, orig: Any, direction: Any, radius: float = 1, color: int = WHITE, **tip: float) -> None:
        self.arrows([_xy(orig)], [_xy(direction)], radius, color, **tip)

    def circles(
        self, pos: Any, radius: Any = 1, color: Any = WHITE, palette: Any = None, palette_indices: Any = None
    ) -> None:
        """Discs. `radius` and `color` are one for all or one each; `palette_indices` picks colours from `palette`."""
        centers = sources.elements(pos, "pos", (2,), "2-vectors")
        count, choices = len(centers), None
        if (palette is None) != (palette_indices is None):
            raise ValueError("`palette` and `palette_indices` must be given together")
        if palette is None:
            colors = _colors(color, count)
        else:
            colors, choices = _palette(palette, palette_indices, count)
        radii = sources.number_or_each(radius, "radius", count)
        self._paint().circles(centers, packed=True, radius=radii, color=colors, palette_indices=choices)

    def lines(self, begin: Any, end: Any, radius: Any = 1, color: Any = WHITE) -> None:
        starts, ends = _corners(begin=begin, end=end)
        count = len(starts)
        radii, colors = sources.number_or_each(radius, "radius", count), _colors(color, count)
        self._paint().lines(count, packed=True, position=starts, second=ends, radius=radii, color=colors)

    def triangles(self, a: Any, b: Any, c: Any, color: Any = WHITE) -> None:
        first, second, third = _corners(a=a, b=b, c=c)
        colors = _colors(color, len(first))
        self._paint().triangles(len(first), packed=True, position=first, second=second, third=third, color=colors)

    def arrows(self, orig: Any, direction: Any, radius: Any = 1, color: Any = WHITE, **tip: float) -> None:
        """Arrows, whose barbs are `tip_scale` of their length, at `angle` degrees to the shaft."""
        _corners(orig=orig, direction=direction)
        origins, directions = (sources.host(vectors).reshape(-1, 2) for vectors in (orig, direction))
        starts, ends = plots.arrow_lines(origins, directions, self.res[0] / self.res[1], **tip)
        radius, color = (np.tile(each.ravel(), 3) if each.ndim else each for each in map(sources.host, (radius, color)))
        self.lines(starts, ends, radius, color)

    def point_field(self, radius: Any, color: Any = WHITE, bound: float = 0.5) -> None:
        """A grid of discs, one for each number in the 2-D array `radius`."""
        self.circles(_spread(sources.host(radius).shape, bound), radius, color)

    def arrow_field(
        self, direction: Any, radius: Any = 1, color: Any = WHITE, bound: float = 0.5, **tip: float
    ) -> None:
        """A grid of arrows, one for each vector in the 2-D array `direction`."""
        self.arrows(_spread(sources.host(direction).shape[:-1], bound), direction, radius, color, **tip)

    def vector_field(self, vector_field: Any, arrow_spacing: int = 5, color: Any = WHITE) -> None:
        """An arrow for every `arrow_spacing`-th vector of a 2-D field."""
        origins, vectors = plots.sample_vectors(vector_field, arrow_spacing)
        self.arrows(origins, vectors * 0.1, color=color)

    def text(self, content: str, pos: Any, font_size: float = 15, color: int = WHITE) -> None:
        """Text whose top left corner is at `pos`."""
        self._paint().text(str(content), _xy(pos), 0.87 * font_size, hex_to_rgb(int(color)))

    def get_image(self) -> NDArray[np.float32]:
        """What has been drawn since the last `show`, shaped (width, height, 4)."""
        return self._read(self._paint().layer, 4, "f4").swapaxes(0, 1).copy()

    def show(self, file: str | os.PathLike[str] | None = None) -> None:
        """Show the frame, save it to `file` if one is named, and start the next."""
        if file:
            self._compose(with_widgets=False)
            self._save(file)
        if self._controls and not self.headless:
            self._declare_controls()
        self._show()

    def close(self) -> None:
        self._destroy()

    def slider(self, text: str, minimum: float, maximum: float, step: float | None = None) -> WidgetValue:
        """Add a slider, which starts at its minimum and moves in multiples of `step` if one is given."""
        state = WidgetValue(float(minimum))
        self._controls.append(_Control(text, state, (float(minimum), float(maximum)), step))
        return state

    def label(self, text: str) -> WidgetValue:
        """Add a label that shows a number."""
        state = WidgetValue(0.0)
        self._controls.append(_Control(text, state))
        return state

    def button(self, text: str, event_name: str | None = None) -> str:
        """Add a button, and return the `key` of the event that a click on it sends."""
        self._controls.append(_Control(text, event_name=event_name or f"WidgetButton_{text}"))
        return self._controls[-1].event_name

    def has_key_event(self) -> bool:
        """Whether an event is waiting."""
        if not self._inputs.queue:
            self._poll()
        return bool(self._inputs.queue)

    def get_key_event(self) -> events.Event:
        """The next event; `has_key_event` says whether there is one."""
        if not self.has_key_event():
            raise RuntimeError("there is no event waiting: ask has_key_event() first")
        return self._inputs.take()

    def get_events(self, *e_filter: str | tuple[str, str]) -> Iterator[events.Event]:
        """The waiting events that match any filter: a type, a key or a (type, key) pair. The others are dropped."""
        wanted = EventFilter(*e_filter)
        while self.has_key_event():
            event = self.get_key_event()
            if not e_filter or wanted.match(event):
                yield event

    def get_event(self, *e_filter: str | tuple[str, str]) -> bool:
        """Whether an event matches, as for `get_events`; it is then left in `self.event`."""
        for self.event in self.get_events(*e_filter):  # noqa: B020
            return True
        return False

    def _start_frame(self) -> None:
        super()._start_frame()
        self.clear()
        self._drawn = False

    def _queue(self, is_triangle: bool, numbers: tuple[float, ...], color: int) -> None:
        if is_triangle != self._batch_is_triangles:
            self._paint()
            self._batch_is_triangles = is_triangle
        self._batch.append((*numbers, int(color) & WHITE))
        self._drawn = True

    def _paint(self) -> Painter:
        painter = super()._paint()
        if self._batch:
            rows = sources.elements(self._batch, "shapes", (7,))
            self._batch.clear()
            first, second, third = (rows.component_range(start, 2) for start in (0, 2, 4))
            shared: dict[str, Any] = {"position": first, "second": second, "color": rows.component_range(6, 1)}
            if self._batch_is_triangles:
                painter.triangles(len(rows), packed=True, third=third, **shared)
            else:
                painter.lines(len(rows), packed=True, radius=rows.component_range(4, 1), **shared)
        return painter

    def _declare_controls(self) -> None:
        from glisk.runtime.ui.panels import Gui

        panel, widgets = Gui(self), self._widgets()
        widgets.begin("Controls", (self.res[0] - 8, 8), (min(PANEL_WIDTH, self.res[0] - 16), 0), pivot=(1, 0))
        try:
            for number, control in enumerate(self._controls):
                label, state = f"{control.text}##{number}", control.state
                if state is None:
                    if panel.button(label):
                        self._inputs.queue.append(Event(events.PRESS, control.event_name, self.get_cursor_pos()))
                elif control.limits is None:
                    panel.text(f"{control.text}: {state.value:.6g}")
                elif (value := panel.slider_float(label, state.value, *control.limits)) != state.value:
                    low, high = control.limits
                    step = control.step
                    state.value = min(low + round((value - low) / step) * step, high) if step else value
        finally:
            widgets.end()


def _xy(position: Any) -> tuple[float, float]:
    try:
        x, y = position.flat[:2] if isinstance(position, np.ndarray) else (position[0], position[1])
        return float(x), float(y)
    except (TypeError, IndexError, ValueError):
        raise ValueError(f"a position is two numbers, not {position!r}") from None


def _corners(**arrays: Any) -> list[Source]:
    """Lists of points that must all be as long as each other."""
    found = [sources.elements(array, name, (2,), "2-vectors") for name, array in arrays.items()]
    if len({len(points) for points in found}) > 1:
        lengths = " and ".join(f"`{name}` has {len(points)}" for name, points in zip(arrays, found, strict=True))
        raise ValueError(f"the lists of points must be equally long, but {lengths}")
    return found


def _colors(color: Any, count: int) -> sources.Input:
    if isinstance(color, tuple) and len(color) == 3 and all(isinstance(channel, float) for channel in color):
        raise ValueError(f"`color` is written 0xRRGGBB here: pass rgb_to_hex({color})")
    return sources.number_or_each(color, "color", count)


def _palette(palette: Any, palette_indices: Any, count: int) -> tuple[Source, Source]:
    colors = sources.elements(palette, "palette")
    choices = sources.each(palette_indices, "palette_indices", count)
    if isinstance(choices.data, np.ndarray) and count:
        if not (choices.data.min() >= 0 and choices.data.max() < len(colors)):
            raise ValueError(f"`palette_indices` must be from 0 to {len(colors) - 1}, to index the palette")
    return colors, choices


def _spread(shape: tuple[int, ...], bound: float) -> NDArray[Any]:
    """A grid of points over the window, `bound` of a cell in from its edges."""
    if len(shape) != 2:
        raise ValueError(f"a field of points or arrows must be 2-D, but has shape {shape}")
    return plots.grid(*(np.linspace(bound / extent, 1 - bound / extent, extent) for extent in shape))
