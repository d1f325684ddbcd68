"""The camera of a 3-D scene."""

from __future__ import annotations

import time
from enum import Enum
from math import atan2, cos, pi, radians, sin, tan
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.ui import events, sources
from glisk.transpiler.language import Vector

Array = NDArray[np.float64]

STEEPEST = 0.99 * pi / 2
ZOOM_PER_NOTCH = 0.9
LONGEST_STEP = 0.25  # seconds; a pause, such as a kernel compiling, must not throw the camera


class Window(Protocol):
    """What steers a camera."""

    _inputs: events.Inputs

    def is_pressed(self, *keys: str) -> bool: ...
    def get_cursor_pos(self) -> tuple[float, float]: ...
    def get_window_shape(self) -> tuple[int, int]: ...


class ProjectionMode(Enum):
    Perspective = 0
    Orthogonal = 1


class Camera:
    """Starts at the origin, looking along +z with +y up."""

    def __init__(self) -> None:
        self.position(0, 0, 0)
        self.lookat(0, 0, 1)
        self.up(0, 1, 0)
        self._mode = ProjectionMode.Perspective
        self._fov = 45.0
        self._near, self._far = 0.1, 1000.0
        self._left, self._right, self._top, self._bottom = -1.0, 1.0, -1.0, 1.0
        self._cursor: tuple[float, float] | None = None
        self._wheel: float | None = None
        self._time: float | None = None

    def position(self, x: float, y: float, z: float) -> None:
        self.curr_position: Any = Vector([float(x), float(y), float(z)])

    def lookat(self, x: float, y: float, z: float) -> None:
        self.curr_lookat: Any = Vector([float(x), float(y), float(z)])

    def up(self, x: float, y: float, z: float) -> None:
        self.curr_up: Any = Vector([float(x), float(y), float(z)])

    def projection_mode(self, mode: ProjectionMode) -> None:
        self._mode = ProjectionMode(mode)

    def fov(self, fov: float) -> None:
        """The vertical field of view, in degrees."""
        if not 0 < fov < 180:
            raise ValueError(f"the field of view must be between 0 and 180 degrees, not {fov}")
        self._fov = float(fov)

    def left(self, left: float) -> None:
        """The left edge of an orthogonal view; -1 at first."""
        self._left = float(left)

    def right(self, right: float) -> None:
        """The right edge of an orthogonal view; 1 at first."""
        self._right = float(right)

    def top(self, top: float) -> None:
        """The top edge of an orthogonal view, measured downwards; -1 at first."""
        self._top = float(top)

    def bottom(self, bottom: float) -> None:
        """The bottom edge of an orthogonal view, measured downwards; 1 at first."""
        self._bottom = float(bottom)

    def z_near(self, z_near: float) -> None:
        self._near = float(z_near)

    def z_far(self, z_far: float) -> None:
        self._far = float(z_far)

    def get_view_matrix(self) -> Array:
        """The matrix that takes a row vector from the world to the camera, which looks along its own -z."""
        eye, target, up = self._vectors()
        back = eye - target
        if not np.linalg.norm(back) > 0:
            raise ValueError(f"the camera looks at its own position, {eye.tolist()}")
        back, right = _unit(back), _horizontal(up, back)
        view = np.eye(4)
        view[:3, :3] = np.stack([right, np.cross(back, right), back], axis=1)
        view[3, :3] = -eye @ view[:3, :3]
        return view

    def get_projection_matrix(self, aspect: float) -> Array:
        """The matrix that projects a row vector, to a depth of 1 at the near plane and 0 at the far one."""
        near, far = self._near, self._far
        width, height = self._right - self._left, self._bottom - self._top
        perspective = self._mode is ProjectionMode.Perspective
        if near == far or (near <= 0 if perspective else width * height == 0):
            raise ValueError("the camera sees nothing: opposite planes must differ, and z_near must be positive")
        matrix = np.zeros((4, 4))
        if perspective:
            focal = 1 / tan(radians(self._fov) / 2)
            matrix[0, 0], matrix[1, 1] = focal / aspect, focal
            matrix[2:, 2:] = [[near / (far - near), -1], [near * far / (far - near), 0]]
        else:
            matrix[0, 0], matrix[1, 1], matrix[2, 2] = 2 / width, 2 / height, 1 / (far - near)
            matrix[3] = -(self._right + self._left) / width, -(self._bottom + self._top) / height, far / (far - near), 1
        return matrix

    def track_user_inputs(
        self,
        window: Window,
        movement_speed: float = 1.0,
        yaw_speed: float = 2.0,
        pitch_speed: float = 2.0,
        hold_key: str | None = None,
    ) -> bool:
        """Fly: W, A, S, D, E and Q move, and the mouse turns while `hold_key` is down. Returns whether it moved.

        `movement_speed` is the distance covered in a sixtieth of a second.
        """
        now = time.perf_counter()
        seconds, self._time = min(now - (self._time or now), LONGEST_STEP), now
        eye, target, up = self._vectors()
        right, _, back = self.get_view_matrix()[:3, :3].T
        keys = {"w": -back, "s": back, "a": -right, "d": right, "e": _unit(up), "q": -_unit(up)}
        step = sum((way for key, way in keys.items() if window.is_pressed(key)), np.zeros(3))
        step *= movement_speed * 60 * seconds
        across, upwards = self._drag(window, hold_key)
        if not (step.any() or across or upwards):
            return False
        self.position(*(eye + step))
        self.lookat(*(eye + step + _turn(target - eye, up, -across * yaw_speed, upwards * pitch_speed)))
        return True

    def orbit(self, window: Window, hold_key: str = events.RMB) -> bool:
        """Circle the point looked at while `hold_key` is down, and zoom with the wheel. Returns whether it moved."""
        wheel = window._inputs.wheel
        notches, self._wheel = 0 if self._wheel is None else wheel - self._wheel, wheel
        across, upwards = self._drag(window, hold_key)
        if not (notches or across or upwards):
            return False
        eye, target, up = self._vectors()
        self.position(*(target + _turn(eye - target, up, -across * 5, -upwards * 3) * ZOOM_PER_NOTCH**notches))
        return True

    def ray(self, window: Window) -> tuple[Array, Array]:
        """The origin and unit direction of the line of sight through the mouse."""
        width, height = window.get_window_shape()
        x, y = 2 * np.array(window.get_cursor_pos()) - 1
        unproject = np.linalg.inv(self.get_view_matrix() @ self.get_projection_matrix(width / height))
        near, far = (point[:3] / point[3] for point in np.array([[x, y, 1, 1], [x, y, 0, 1]]) @ unproject)
        return self._vectors()[0] if self._mode is ProjectionMode.Perspective else near, _unit(far - near)

    def _vectors(self) -> tuple[Array, Array, Array]:
        eye, target, up = (
            np.array(sources.vector(getattr(self, name), name)) for name in ("curr_position", "curr_lookat", "curr_up")
        )
        return eye, target, up

    def _drag(self, window: Window, hold_key: str | None) -> tuple[float, float]:
        """How far the mouse has been dragged since the last call."""
        last, cursor = self._cursor, window.get_cursor_pos()
        self._cursor = cursor if hold_key is None or window.is_pressed(hold_key) else None
        return (cursor[0] - last[0], cursor[1] - last[1]) if last and self._cursor else (0.0, 0.0)


def _unit(vector: Array) -> Array:
    return vector / np.linalg.norm(vector)


def _horizontal(up: Array, direction: Array) -> Array:
    """A unit vector square to both; when they are parallel, any of the many."""
    across = np.cross(up, direction)
    if np.linalg.norm(across) <= 1e-9 * np.linalg.norm(up) * np.linalg.norm(direction):
        across = np.cross(np.eye(3)[np.argmin(np.abs(direction))], direction)
    return _unit(across)


def _turn(vector: Array, up: Array, yaw: float, pitch: float) -> Array:
    """Swing a vector about `up` and then raise it, stopping short of the poles."""
    up, length = _unit(up), float(np.linalg.norm(vector))
    side = _horizontal(up, vector)
    ahead = np.cross(side, up)
    elevation = min(max(atan2(vector @ up, vector @ ahead) + pitch, -STEEPEST), STEEPEST)
    return length * (cos(elevation) * (cos(yaw) * ahead + sin(yaw) * side) + sin(elevation) * up)
