"""ti.ui.Window: a canvas, a 3-D scene and widgets."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.ui import plots, sources
from glisk.runtime.ui.events import Event
from glisk.runtime.ui.painter import Painter
from glisk.runtime.ui.panels import Gui
from glisk.runtime.ui.scene import Scene
from glisk.runtime.ui.sources import Constant
from glisk.runtime.ui.stage import Stage
from glisk.runtime.ui.surface import Surface

if TYPE_CHECKING:
    from glisk.runtime.ui.widgets import Widgets

GREY = (0.5, 0.5, 0.5)


class Window(Surface):
    """A window that is drawn afresh for every `show`. With `show_window` off, or no display, it is off screen.

    With `show_window` off, Taichi's programs never call `show`: reading the picture is what ends a frame.
    """

    def __init__(
        self,
        name: str,
        res: Any,
        vsync: bool = False,
        show_window: bool = True,
        fps_limit: float = 1000,
        pos: tuple[int, int] = (100, 100),
    ) -> None:
        self._reading_ends_frame = not show_window
        # Whether a read has ended the frame, and nothing has been drawn since.
        self._is_read = False
        super().__init__(name, res, fixed=False, visible=show_window, fps_limit=fps_limit, vsync=vsync, position=pos)
        self._scene = Scene()
        self._stage = Stage(self._renderer)

    def get_canvas(self) -> Canvas:
        return Canvas(self)

    def get_scene(self) -> Scene:
        return self._scene

    def get_gui(self) -> Gui:
        return Gui(self)

    @property
    def GUI(self) -> Gui:
        """The older spelling of `get_gui()`."""
        return self.get_gui()

    def get_window_shape(self) -> tuple[int, int]:
        """The present width and height, which are also those of the pictures that the window returns."""
        return self._size

    def get_event(self, tag: str | None = None) -> bool:
        """Whether a PRESS or RELEASE event is waiting (by default, either); it is then left in `self.event`."""
        self._poll()
        for position, event in enumerate(self._inputs.queue):
            if tag in (None, event.type):
                self.event = self._inputs.take(position)
                return True
        return False

    def get_events(self, tag: str | None = None) -> list[Event]:
        """All the waiting events of that type."""
        self._poll()
        matches = [position for position, event in enumerate(self._inputs.queue) if tag in (None, event.type)]
        return [self._inputs.take(position - taken) for taken, position in enumerate(matches)]

    def show(self) -> None:
        """Show the frame and start the next."""
        if not self._is_read:
            self._show()
        self._is_read = False
        self._stage.start_frame()

    def save_image(self, filename: str | PathLike[str]) -> None:
        """Write what has been drawn since the last `show` to an image file."""
        with self._finished_picture():
            self._save(filename)

    def get_image_buffer_as_numpy(self) -> NDArray[np.float32]:
        """What has been drawn since the last `show`, shaped (width, height, 4), from 0 to 1."""
        with self._finished_picture():
            image = self._read(self._picture, 4, "f1").swapaxes(0, 1).astype(np.float32, order="C")
        image /= 255
        return image

    def get_depth_buffer_as_numpy(self) -> NDArray[np.float32]:
        """The scene's depth, shaped (width, height): 1 at the near plane, 0 at the far one and where nothing is."""
        return self._stage.read_depth(self._size)

    def get_depth_buffer(self, depth: Any) -> None:
        """Copy the scene's depth into a field or an ndarray of the window's shape."""
        if tuple(depth.shape) != self._size:
            raise ValueError(f"`depth` has shape {tuple(depth.shape)}, but the window's is {self._size}")
        depth.from_numpy(self.get_depth_buffer_as_numpy())

    def destroy(self) -> None:
        self._destroy()

    @contextmanager
    def _finished_picture(self) -> Iterator[None]:
        if not self._is_read:
            self._compose()
        yield
        in_panel = self._imgui is not None and self._imgui.open_panels > 0
        if self._reading_ends_frame and not (self._is_read or in_panel):
            self._show()
            self._is_read = True

    def _resume(self) -> None:
        if self._is_read:
            self._is_read = False
            self._stage.start_frame()

    def _paint(self) -> Painter:
        self._resume()
        return super()._paint()

    def _widgets(self) -> Widgets:
        self._resume()
        return super()._widgets()

    def _start_frame(self) -> None:
        self._scene._start_frame()
        super()._start_frame()


class Canvas:
    """Positions run from (0, 0) at the bottom left to (1, 1); radii and widths are fractions of the window's height."""

    def __init__(self, window: Window) -> None:
        self._window = window

    def set_background_color(self, color: Any, top: Any = None) -> None:
        """Set the colour behind everything, for this frame and later ones. With `top`, it fades upwards to that."""
        bottom = sources.vector(color, "color", (3, 4))[:3]
        self._window._paint().background = bottom, bottom if top is None else sources.vector(top, "top")

    def set_image(self, img: Any) -> None:
        """Stretch a field or an array over the window, in grey, RG, RGB or RGBA."""
        self._window._paint().image(sources.image(img))

    def contour(self, scalar_field: Any, cmap_name: str = "plasma", normalize: bool = False) -> None:
        """Stretch a 2-D field over the window, through a colour map."""
        self.set_image(plots.color_map(scalar_field, cmap_name, normalize))

    def circles(
        self,
        centers: Any,
        radius: float,
        color: Any = GREY,
        per_vertex_color: Any = None,
        per_vertex_radius: Any = None,
        *,
        additive: bool = False,
    ) -> None:
        """Discs, or with `additive` soft points of light that brighten each other."""
        points = sources.points(centers, "centers", 2)
        radii = sources.radii(radius, per_vertex_radius, len(points))
        colors = sources.colors(color, per_vertex_color, len(points))
        self._window._paint().circles(points, additive=additive, radius=radii, color=colors)

    def liquid(self, centers: Any, radius: float, color: Any = (0.1, 0.45, 0.8), per_vertex_color: Any = None) -> None:
        """One smooth body around particles, lit from above. Their radius should be about 0.8 times their spacing."""
        points = sources.points(centers, "centers", 2)
        if not 0 < radius < math.inf:
            raise ValueError(f"`radius` must be positive, not {radius}")
        self._window._paint().liquid(points, float(radius), sources.colors(color, per_vertex_color, len(points)))

    def lines(
        self, vertices: Any, width: float, indices: Any = None, color: Any = GREY, per_vertex_color: Any = None
    ) -> None:
        """A line for every two vertices, or for every two `indices` into them."""
        count, inputs = _vertices(vertices, indices, color, per_vertex_color)
        self._window._paint().lines(count // 2, radius=Constant((width / 2,)), **inputs)

    def triangles(self, vertices: Any, color: Any = GREY, indices: Any = None, per_vertex_color: Any = None) -> None:
        """A triangle for every three vertices, or for every three `indices` into them."""
        count, inputs = _vertices(vertices, indices, color, per_vertex_color)
        self._window._paint().triangles(count // 3, **inputs)

    def vector_field(
        self,
        vector_field: Any,
        arrow_spacing: int = 5,
        scale: float = 0.1,
        width: float = 0.002,
        color: Any = (0, 0, 0),
    ) -> None:
        """An arrow for every `arrow_spacing`-th vector of a 2-D field; the longest is `scale` of the window."""
        origins, vectors = plots.sample_vectors(vector_field, arrow_spacing)
        across, up = self._window._size
        ends = plots.arrow_lines(origins, vectors * scale, across / up, angle=30)
        self.lines(np.stack(ends, axis=1), width, color=color)

    def scene(self, scene: Scene) -> None:
        """Draw everything declared in a 3-D scene, which is then empty again but for its camera."""
        self._window._stage.draw(scene._take(), self._window._paint(), self._window._density)


def _vertices(vertices: Any, indices: Any, color: Any, per_vertex_color: Any) -> tuple[int, dict[str, Any]]:
    """How many vertices there are to draw, and the shader's inputs."""
    points = sources.points(vertices, "vertices", 2)
    order = None if indices is None else sources.indices(indices)
    colors = sources.colors(color, per_vertex_color, len(points))
    return len(points) if order is None else order.scalars, {"position": points, "indices": order, "color": colors}
