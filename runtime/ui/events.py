"""Mouse and keyboard input, under Taichi's names."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Protocol

PRESS, RELEASE, MOTION = "Press", "Release", "Motion"
LMB, MMB, RMB = "LMB", "MMB", "RMB"
SHIFT, CTRL, ALT = "Shift", "Control", "Alt"
ESCAPE, RETURN, TAB, BACKSPACE, SPACE, CAPSLOCK = "Escape", "Return", "Tab", "BackSpace", " ", "CapsLock"
UP, DOWN, LEFT, RIGHT = "Up", "Down", "Left", "Right"
EXIT, WHEEL, MOVE = "WMClose", "Wheel", "Motion"

WHEEL_NOTCH = 120
QUEUE_LENGTH = 4096  # a program that never asks for events must not pile them up


@dataclass
class Event:
    """A key or button going down or up, or the mouse or its wheel moving."""

    type: str = PRESS
    key: str = ""
    pos: tuple[float, float] = (0.0, 0.0)
    delta: tuple[int, int] = (0, 0)
    modifier: list[str] = field(default_factory=list)


class Listener(Protocol):
    """Widgets, which see input first. `on_key` and `on_wheel` say whether they take it for themselves."""

    def start_frame(self) -> None: ...
    def on_move(self, cursor: tuple[float, float]) -> None: ...
    def on_character(self, code: int) -> None: ...
    def on_key(self, key: str, down: bool, cursor: tuple[float, float]) -> bool: ...
    def on_wheel(self, across: float, up: float, cursor: tuple[float, float]) -> bool: ...


class Inputs:
    """What the user has done to one window, less what its widgets took."""

    def __init__(self, report_motion: bool) -> None:
        self.queue: deque[Event] = deque(maxlen=QUEUE_LENGTH)
        self.cursor = (0.0, 0.0)
        self.wheel = 0.0  # notches since the window opened
        self.closed = False
        self.widgets: Listener | None = None
        self._report_motion = report_motion
        self._held: set[str] = set()
        # Keys that went down during this frame: a slow program still sees a quick tap.
        self._tapped: set[str] = set()

    def is_pressed(self, keys: list[str]) -> bool:
        return any(key in self._held or key in self._tapped for key in keys)

    def start_frame(self) -> None:
        self._tapped.clear()
        if self.widgets:
            self.widgets.start_frame()

    def take(self, position: int = 0) -> Event:
        event = self.queue[position]
        del self.queue[position]
        if event.type == RELEASE:
            self._tapped.discard(event.key)
        return event

    def on_key(self, key: str, down: bool) -> None:
        """A key or a mouse button."""
        taken = self.widgets is not None and self.widgets.on_key(key, down, self.cursor)
        if down and not taken:
            self._held.add(key)
            self._tapped.add(key)
            self._push(PRESS, key)
        elif not down and key in self._held:
            self._held.remove(key)
            self._push(RELEASE, key)

    def on_character(self, code: int) -> None:
        if self.widgets:
            self.widgets.on_character(code)

    def on_move(self, x: float, y: float) -> None:
        self.cursor = x, y
        if self.widgets:
            self.widgets.on_move(self.cursor)
        if self._report_motion:
            self._push(MOTION, MOVE)

    def on_wheel(self, across: float, up: float) -> None:
        if self.widgets and self.widgets.on_wheel(across, up, self.cursor):
            return
        self.wheel += up
        if self._report_motion:
            self._push(MOTION, WHEEL, (round(across * WHEEL_NOTCH), round(up * WHEEL_NOTCH)))

    def on_close(self) -> None:
        self.closed = True
        self._push(PRESS, EXIT)

    def _push(self, kind: str, key: str, delta: tuple[int, int] = (0, 0)) -> None:
        modifiers = [name for name in (SHIFT, CTRL, ALT) if name in self._held]
        self.queue.append(Event(kind, key, self.cursor, delta, modifiers))
