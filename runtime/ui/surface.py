"""What the two kinds of window have in common: a picture, the user's input, and the showing of a frame."""

from __future__ import annotations

import operator
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from glisk.runtime import frames
from glisk.runtime.devices.opengl.context import has_display
from glisk.runtime.ui.events import Event, Inputs
from glisk.runtime.ui.notebook import Animation, notebook_shell, png
from glisk.runtime.ui.painter import Painter
from glisk.runtime.ui.recording import Recorder
from glisk.runtime.ui.renderer import Size, Target, current_renderer

if TYPE_CHECKING:
    from glisk.runtime.ui.screen import Screen
    from glisk.runtime.ui.widgets import Widgets

TITLE_SECONDS = 0.5
# A program that shows this many frames after its last window closed is not looking at `running`.
FRAMES_AFTER_CLOSING = 5

# What dropped windows held. Finalizers run on any thread, and even inside the window system's callbacks.
_abandoned: deque[Callable[[], None]] = deque()


class Surface:
    """A window, or its stand-in off screen. A fixed surface keeps its size in points when the user resizes it."""

    def __init__(self, title: str, res: Any, *, fixed: bool, visible: bool, fps_limit: float | None, **options: Any):
        self.title = str(title)
        self.fps_limit = fps_limit
        self.frame = 0
        self.event: Event | None = None
        self._renderer = renderer = current_renderer()
        self._size = _resolution(res, renderer.max_size)
        self._fixed = fixed
        self._density = 1.0
        self._inputs = Inputs(report_motion=fixed)
        self._screen: Screen | None = None
        self._imgui: Widgets | None = None
        self._drawn = False
        self._frames_while_closed = 0
        self._due = self._titled_at = time.perf_counter()
        self._titled_frame = 0
        self._cleanups: list[Callable[[], None]] = []
        self._finalizer = weakref.finalize(self, _abandoned.extend, self._cleanups)
        # What a window must share with one of the program's last run, to take its place on the screen.
        self._style = fixed, visible, options
        self._asked_size = self._size
        self._animation = Animation(shell, self.title) if visible and (shell := notebook_shell()) else None
        heirloom = self._find_heirloom()
        self._is_heir = heirloom is not None
        with renderer.active():
            _clean_up()
            if heirloom:
                self._take_over(heirloom)
            elif visible and renderer.context.window and has_display():
                from glisk.runtime.ui.screen import Screen

                screen = Screen(renderer.context, self._inputs, self.title, self._size, keep_aspect=fixed, **options)
                self._screen = screen
                self._cleanups.append(screen.close)
            elif visible and not self._animation:
                _announce_off_screen()
            # A fixed surface returns exactly the floats that it was given.
            self._painter = Painter(renderer, self._size, "f4" if fixed else "f1")
            self._picture: Target = heirloom._picture if heirloom else Target(renderer.gl, self._size)
            self._fit()
            self._painter.clear()
        frames.open_windows.add(self)

    @property
    def running(self) -> bool:
        """False once the window is closed. A program can set it to either value."""
        return not self._inputs.closed

    @running.setter
    def running(self, value: bool) -> None:
        if bool(value) != self.running and self._finalizer.alive:
            self._inputs.closed = not value
            if self._screen:
                self._screen.set_visible(bool(value))

    @property
    def headless(self) -> bool:
        """Whether the picture is drawn off screen, where nobody can close it."""
        return self._screen is None

    def is_pressed(self, *keys: str | Sequence[str]) -> bool:
        """Whether any of these keys or mouse buttons is down."""
        return self._inputs.is_pressed([name for key in keys for name in ([key] if isinstance(key, str) else key)])

    def get_cursor_pos(self) -> tuple[float, float]:
        """The mouse's position, from (0, 0) at the bottom left of the picture to (1, 1) at its top right."""
        return self._inputs.cursor

    @contextmanager
    def record(self, path: str | PathLike[str], framerate: float = 30, *, widgets: bool = True) -> Iterator[None]:
        """Write the frames shown inside the `with` block to a PNG, GIF or MP4 file."""
        sys.audit("glisk.record", path)
        with Recorder(path, framerate, widgets=widgets, window=self) as recorder:
            frames.listeners.append(recorder)
            try:
                yield
            finally:
                frames.listeners.remove(recorder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._destroy()

    def _repr_png_(self) -> bytes:
        """The frame being drawn, or else the one last shown, for notebooks."""
        if self._drawn or not self.frame:
            self._compose()
        return png(self._read_picture())

    def _find_heirloom(self) -> Surface | None:
        alike = [each for each in frames.heirlooms if isinstance(each, Surface) and each._style == self._style]
        return max(alike, key=lambda each: each.title == self.title, default=None)

    def _take_over(self, old: Surface) -> None:
        frames.heirlooms.remove(old)
        self._screen, self._inputs, self._imgui = old._screen, old._inputs, old._imgui
        self._cleanups.extend(old._cleanups)
        old._cleanups.clear()
        old._inputs = Inputs(report_motion=False)
        old._destroy()
        if self._imgui:
            self._imgui.abandon_frame()
        if self._screen and self._asked_size != old._asked_size:
            self._screen.resize(self._asked_size)

    def _destroy(self) -> None:
        # A window outlasts a restart, and a restarted set-up that fails.
        leaving = sys.exception()
        if isinstance(leaving, frames.Handover) or (leaving and self._is_heir and frames.rehearsal):
            return
        self._inputs.closed = True
        self._screen = self._imgui = self._inputs.widgets = None
        frames.open_windows.discard(self)
        self._finalizer()
        _clean_up()

    def _paint(self) -> Painter:
        """The painter, ready for something to be drawn over all that came before."""
        self._drawn = True
        return self._painter

    def _widgets(self) -> Widgets:
        """The widgets, ready for this frame's declarations."""
        if self._imgui is None:
            from glisk.runtime.ui.widgets import Widgets

            if not self._finalizer.alive:
                raise RuntimeError(f"the window {self.title!r} has been destroyed")
            with self._renderer.active():
                self._imgui = self._inputs.widgets = Widgets(self._renderer)
            self._cleanups.append(self._imgui.close)
        self._imgui.resume(self._size, self._density, self._inputs.cursor if self._screen else None)
        return self._imgui

    def _poll(self) -> None:
        if self._screen:
            self._screen.poll()

    def _compose(self, with_widgets: bool = True) -> None:
        """Make the picture: the background, then what has been drawn, then the widgets."""
        painter, renderer = self._paint(), self._renderer
        with renderer.active():
            if self._picture.size != painter.layer.size:
                self._picture = Target(renderer.gl, painter.layer.size)
            bottom, top = painter.background
            renderer.fill(self._picture, "compose", layer=painter.layer.color, bottom=bottom, top=top)
            if with_widgets and self._imgui:
                self._imgui.paint(self._picture)

    def _read(self, target: Target, channels: int, dtype: str) -> NDArray[Any]:
        """A target's pixels, one to a point, indexed [y, x, channel] from the bottom left."""
        with self._renderer.active():
            if target.size != self._size:
                resized = self._renderer.scratch("reading", self._size, dtype)
                self._renderer.fill(resized, "copy", picture=target.color)
                target = resized
            return target.read(channels, dtype)

    def _read_picture(self) -> NDArray[np.uint8]:
        return self._read(self._picture, 3, "f1")[::-1].copy()

    def _read_frame(self, with_widgets: bool) -> NDArray[np.uint8]:
        if self._imgui:
            self._compose(with_widgets)
        return self._read_picture()

    def _save(self, path: str | PathLike[str]) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(self._read_picture()).save(path)

    def _show(self) -> None:
        self._leave_if_abandoned()
        if widgets := self._imgui:
            widgets.check_balanced()
        self._declare_overlay()
        self._compose()
        if frames.rehearsal and frames.rehearsal():
            self._start_frame()
            return
        with self._renderer.active():
            self._renderer.finish()  # another context is about to read it, and unseen frames must not pile up
            if self._screen and self.running:
                self._screen.present(self._picture)
            self._renderer.collect()
            _clean_up()
        if self._animation:
            self._animation.show(self._read_picture)
        self.frame += 1
        try:
            frames.publish(frames.Frame(self, self.frame, self._read_frame))
        finally:
            self._start_frame()

    def _show_again(self) -> None:
        """Keep the window alive while the program stands still: its last picture, under the overlay."""
        if not (self._screen and self.running):
            return
        if self._imgui:
            self._imgui.abandon_frame()
        self._declare_overlay()
        with self._renderer.active():
            picture = self._renderer.scratch("standing still", self._picture.size)
            self._renderer.fill(picture, "copy", picture=self._picture.color)
            if self._imgui:
                self._imgui.paint(picture)
            self._renderer.finish()
            self._screen.present(picture)
        self._inputs.start_frame()
        self._poll()

    def _declare_overlay(self) -> None:
        if frames.overlay and find_spec("slimgui"):  # the terminal has the same text
            self._widgets().overlay(frames.overlay)

    def _start_frame(self) -> None:
        if self._screen or self._animation:
            self._keep_pace()
        self._inputs.start_frame()
        self._poll()
        with self._renderer.active():
            self._fit()
            self._painter.clear()
        self._drawn = False

    def _fit(self) -> None:
        """Follow the window's size and the screen's density."""
        if self._screen:
            width, height = self._screen.viewport()[2:]
            self._density = height / self._size[1] if self._fixed else self._screen.density
            if not self._fixed:
                self._size = max(round(width / self._density), 1), max(round(height / self._density), 1)
            self._painter.resize((width, height))
        # ti.GUI measures in points, to where a shape has faded out; ti.ui in window heights, to the middle of its edge.
        self._painter.unit = self._density if self._fixed else self._painter.layer.size[1]
        self._painter.inset = self._density / 2 if self._fixed else 0.0

    def _keep_pace(self) -> None:
        now = time.perf_counter()
        if self.fps_limit:
            self._due = max(self._due + 1 / self.fps_limit, now)
            time.sleep(self._due - now)
        if self._screen and now - self._titled_at > TITLE_SECONDS:
            rate = (self.frame - self._titled_frame) / (now - self._titled_at)
            self._screen.set_title(f"{self.title} ({rate:.1f} FPS)")
            self._titled_at, self._titled_frame = now, self.frame

    def _leave_if_abandoned(self) -> None:
        abandoned = self._screen is not None and not frames.running_windows()
        self._frames_while_closed = self._frames_while_closed + 1 if abandoned else 0
        if self._frames_while_closed > FRAMES_AFTER_CLOSING:
            raise SystemExit


def _resolution(res: Any, limit: int) -> Size:
    extents = [res, res] if np.ndim(res) == 0 else list(res)
    try:
        width, height = (operator.index(int(extent) if extent == int(extent) else extent) for extent in extents)
    except (TypeError, ValueError):
        raise ValueError(f"`res` must be a whole number of pixels, or (width, height), not {res!r}") from None
    if not (0 < width <= limit and 0 < height <= limit):
        raise ValueError(f"`res` must be from 1 to {limit} pixels a side, not {res!r}")
    return width, height


def _clean_up() -> None:
    while _abandoned:
        _abandoned.popleft()()


@cache
def _announce_off_screen() -> None:
    print("Glisk: no display in use; windows are drawn off screen.", file=sys.stderr)
