"""The one hook that every shown frame passes: frame limits, recording, export and hot reload hang here."""

from collections.abc import Callable
from typing import Protocol
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from glisk.runtime import session


class Closable(Protocol):
    """A window, as far as this module cares."""

    title: str
    running: bool
    frame: int  # how many it has shown

    def _show_again(self) -> None: ...

    def _destroy(self) -> None: ...


class Handover(BaseException):
    """Unwinds a program that is about to run again. Its windows stay open meanwhile."""


class Frame:
    """One picture that a window is showing. It can be read only while the listeners run."""

    def __init__(self, window: Closable, number: int, read: Callable[[bool], NDArray[np.uint8]]) -> None:
        self.window = window
        self.number = number  # counts this window's frames from 1
        self._read = read
        self._images: dict[bool, NDArray[np.uint8]] = {}

    def image(self, widgets: bool = True) -> NDArray[np.uint8]:
        """RGB bytes shaped (height, width, 3), top row first, as Pillow and video encoders take them."""
        if widgets not in self._images:
            self._images[widgets] = self._read(widgets)
        return self._images[widgets]


# A program that only draws never reads, so its kernels' errors are asked for. That waits, so not at every frame.
_FRAMES_BETWEEN_CHECKS = 16

listeners: list[Callable[[Frame], None]] = []
open_windows: WeakSet[Closable] = WeakSet()

# Text drawn over every window, such as the error that stopped a reload.
overlay: str | None = None

# The windows of a program's last run, whose places on the screen the next run's windows take.
heirlooms: list[Closable] = []
# Asked before a frame is shown. If it says yes, that frame was only a rehearsal, and nobody sees it.
rehearsal: Callable[[], bool] | None = None


def publish(frame: Frame) -> None:
    """Tell every listener that a frame is being shown."""
    for listener in tuple(listeners):
        listener(frame)
    if frame.number % _FRAMES_BETWEEN_CHECKS == 1:
        session.check_logs()


def running_windows() -> list[Closable]:
    """A whole list, since Python would swallow a Ctrl-C that came while it dropped a weak set's unfinished iterator."""
    return [window for window in open_windows if window.running]


def close_windows() -> None:
    """Make every window report that it is closed, so that `while window.running` loops end."""
    for window in tuple(open_windows):
        window.running = False


def hand_over_windows() -> None:
    heirlooms.extend(open_windows)
    open_windows.clear()


def close_unclaimed_windows() -> None:
    while heirlooms:
        heirlooms.pop()._destroy()
