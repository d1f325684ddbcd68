"""One window's Dear ImGui context: its input, its frames and its drawing."""

from __future__ import annotations

import ctypes
import time
from typing import Any, NamedTuple

import moderngl
from PIL import ImageFont

from glisk.runtime.ui import events
from glisk.runtime.ui.renderer import ARRAY_UNITS, OVER, Renderer, Size, Target

try:
    from slimgui import imgui
except ImportError as error:
    raise ImportError(
        "widgets need slimgui: pip install slimgui. Where it has no wheel, as on Intel Macs and Windows on Arm, that "
        "takes a C++ compiler. Kernels and drawing work without it."
    ) from error

Point = tuple[float, float]

BUTTONS = {events.LMB: 0, events.RMB: 1, events.MMB: 2}
# What it takes to type a number into a slider.
KEYS = {
    events.CTRL: imgui.Key.MOD_CTRL,
    events.SHIFT: imgui.Key.MOD_SHIFT,
    events.RETURN: imgui.Key.KEY_ENTER,
    events.ESCAPE: imgui.Key.KEY_ESCAPE,
    events.BACKSPACE: imgui.Key.KEY_BACKSPACE,
    events.LEFT: imgui.Key.KEY_LEFT_ARROW,
    events.RIGHT: imgui.Key.KEY_RIGHT_ARROW,
    "Delete": imgui.Key.KEY_DELETE,
}

ACCENT = (0.33, 0.66, 1.0)
THEME = {
    imgui.Col.WINDOW_BG: (0.07, 0.08, 0.11, 0.85),
    imgui.Col.TITLE_BG: (0.11, 0.13, 0.18, 0.95),
    imgui.Col.TITLE_BG_ACTIVE: (0.11, 0.13, 0.18, 0.95),
    imgui.Col.FRAME_BG: (1.0, 1.0, 1.0, 0.09),
    imgui.Col.FRAME_BG_HOVERED: (1.0, 1.0, 1.0, 0.15),
    imgui.Col.FRAME_BG_ACTIVE: (1.0, 1.0, 1.0, 0.2),
    imgui.Col.BUTTON: (*ACCENT, 0.3),
    imgui.Col.SLIDER_GRAB: (*ACCENT, 0.7),
    imgui.Col.RESIZE_GRIP: (0.0, 0.0, 0.0, 0.0),
}
OVERLAY_MARGIN = 12


def plain(flags: int) -> Any:
    """Given flags as an enum, the bindings run Python to read them, and turn a Ctrl-C there into a TypeError."""
    return int(flags)


class Mesh(NamedTuple):
    """One panel's triangles. A command is a clip rectangle, a texture, the first index and the number of indices."""

    vertices: bytes
    indices: bytes
    commands: list[tuple[tuple[float, ...], int, int, int]]


class Widgets:
    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._context = imgui.create_context()
        self._io = io = imgui.get_io()
        io.ini_filename = None
        io.backend_flags |= imgui.BackendFlags.RENDERER_HAS_TEXTURES
        io.config_debug_highlight_id_conflicts = False
        self._font_file: bytes = ImageFont.load_default(14).font_bytes  # type: ignore[union-attr]
        io.fonts.add_font_from_memory_ttf(self._font_file, 14)
        accents = imgui.FontConfig()  # Pillow's font has little beyond ASCII
        accents.merge_mode, accents.size_pixels = True, 14
        io.fonts.add_font_default(accents)
        self._monospace = io.fonts.add_font_default()
        style = imgui.get_style()
        style.window_rounding, style.window_border_size = 6, 0
        style.frame_rounding = style.grab_rounding = 3
        for part, color in THEME.items():
            style.colors[part] = color

        gl = renderer.gl
        self._vertices, self._indices = gl.buffer(reserve=64, dynamic=True), gl.buffer(reserve=64, dynamic=True)
        layout = [(self._vertices, "2f 2f 4f1", "position", "place", "tint")]
        self._vertex_array = gl.vertex_array(renderer.compile("widgets", inputs={}), layout, self._indices, 2)
        self._textures: dict[int, moderngl.Texture] = {}
        self._meshes: list[Mesh] = []
        self._size: Size = (1, 1)
        self._declaring = False
        self.open_panels = 0
        self._panels: list[tuple[Point, Point]] = []
        self._shown_panels: list[tuple[Point, Point]] = []
        self._popup_open = False
        self._time = time.perf_counter()

    def resume(self, size: Size, density: float, cursor: Point | None) -> None:
        """Make this the context that ImGui's functions act on, with a frame under way."""
        imgui.set_current_context(self._context)
        if self._declaring:
            return
        now = time.perf_counter()
        self._io.delta_time, self._time = max(now - self._time, 1e-6), now
        self._io.display_size = self._size = size
        self._io.display_framebuffer_scale = density, density
        if cursor:
            self.on_move(cursor)
        imgui.new_frame()  # type: ignore[no-untyped-call]
        self._declaring = True

    def begin(self, name: str, position: Point, size: Point, pivot: Point = (0.0, 0.0)) -> None:
        """Open a panel, placed in points from the top left. An extent of 0 fits the contents."""
        imgui.set_next_window_pos(position, imgui.Cond.ONCE, pivot)
        imgui.set_next_window_size(size, imgui.Cond.ALWAYS if 0 in size else imgui.Cond.ONCE)
        imgui.begin(name or "##unnamed", flags=plain(imgui.WindowFlags.NO_RESIZE if 0 in size else 0))
        imgui.push_item_width(imgui.get_window_width() * 0.5)
        self.open_panels += 1

    def end(self) -> None:
        if not self.open_panels:
            raise RuntimeError("gui.end() was called without a matching gui.begin()")
        self.open_panels -= 1
        self._panels.append((imgui.get_window_pos(), imgui.get_window_size()))
        imgui.pop_item_width()
        imgui.end()

    def check_balanced(self) -> None:
        if self.open_panels:
            imgui.set_current_context(self._context)
            while self.open_panels:
                self.end()
            raise RuntimeError("window.show() was called inside a panel: gui.begin() needs a matching gui.end()")

    def abandon_frame(self) -> None:
        """Drop the widgets that a program had declared when it stopped."""
        imgui.set_current_context(self._context)
        while self.open_panels:
            self.end()
        if self._declaring:
            self._finish()
        self._meshes = []

    def overlay(self, text: str) -> None:
        """Write over the top of the window, in a fixed-width font so that carets line up."""
        width = self._size[0] - 2 * OVERLAY_MARGIN
        imgui.push_font(self._monospace, 13)
        text = _keep_carets_aligned(text, max(int(width / imgui.calc_text_size("^")[0]), 1))
        height = imgui.calc_text_size(text, wrap_width=width)[1] + 2 * OVERLAY_MARGIN
        imgui.pop_font()
        layer = imgui.get_foreground_draw_list()
        layer.add_rect_filled((0, 0), (self._size[0], height), imgui.get_color_u32((0.25, 0.03, 0.05, 0.92)))
        layer.add_text(self._monospace, 13, (OVERLAY_MARGIN, OVERLAY_MARGIN), imgui.COL32_WHITE, text, width)

    def paint(self, target: Target) -> None:
        """Draw the finished panels. ImGui cannot draw from inside a panel, so then the picture goes without."""
        if self._declaring and not self.open_panels:
            self._finish()
        scale = target.size[1] / self._size[1]
        self._renderer.prepare(target, OVER)
        program: Any = self._vertex_array.program
        program["points"].value = self._size
        program["atlas"].value = ARRAY_UNITS
        for mesh in self._meshes:
            for buffer, data in (self._vertices, mesh.vertices), (self._indices, mesh.indices):
                buffer.orphan(len(data))
                buffer.write(data)
            for clip, texture, first, count in mesh.commands:
                left, top, right, bottom = (round(edge * scale) for edge in clip)
                target.framebuffer.scissor = left, target.size[1] - bottom, max(right - left, 0), max(bottom - top, 0)
                self._textures[texture].use(ARRAY_UNITS)
                self._vertex_array.render(vertices=count, first=first)
        target.framebuffer.scissor = None  # type: ignore[assignment]

    def start_frame(self) -> None:
        if not self._meshes:  # nothing is on show, so nothing may take this input later
            imgui.set_current_context(self._context)
            self._io.clear_events_queue()
            self._io.clear_input_mouse()
        self._meshes = []
        self._shown_panels, self._panels = self._panels, []

    def close(self) -> None:
        imgui.destroy_context(self._context)

    def on_move(self, cursor: Point) -> None:
        self._io.add_mouse_pos_event(*self._points(cursor))

    def on_character(self, code: int) -> None:
        self._io.add_input_character(code)

    def on_key(self, key: str, down: bool, cursor: Point) -> bool:
        """Whether the widgets take this key or button for themselves."""
        if key in BUTTONS:
            self._io.add_mouse_button_event(BUTTONS[key], down)
            return self._covers(cursor)
        if key in KEYS:
            self._io.add_key_event(KEYS[key], down)
        return self._io.want_text_input

    def on_wheel(self, across: float, up: float, cursor: Point) -> bool:
        if covered := self._covers(cursor):
            self._io.add_mouse_wheel_event(across, up)
        return covered

    def _points(self, cursor: Point) -> Point:
        return cursor[0] * self._size[0], (1 - cursor[1]) * self._size[1]

    def _covers(self, cursor: Point) -> bool:
        # ImGui's own answer is a frame old, and on a slow frame the mouse can both arrive and click.
        x, y = self._points(cursor)
        return self._popup_open or any(
            0 <= x - left < width and 0 <= y - top < height for (left, top), (width, height) in self._shown_panels
        )

    def _finish(self) -> None:
        imgui.set_current_context(self._context)
        self._popup_open = imgui.is_popup_open("", plain(imgui.PopupFlags.ANY_POPUP))
        imgui.render()
        self._declaring = False
        data = imgui.get_draw_data()
        for atlas in data.textures or ():
            self._update(atlas)
        for panel in data.commands_lists:
            if panel.idx_buffer_size:
                vertices = ctypes.string_at(panel.vtx_buffer_data, panel.vtx_buffer_size * imgui.VERTEX_SIZE)
                indices = ctypes.string_at(panel.idx_buffer_data, panel.idx_buffer_size * imgui.INDEX_SIZE)
                commands = [(c.clip_rect, c.tex_ref.get_tex_id(), c.idx_offset, c.elem_count) for c in panel.commands]
                self._meshes.append(Mesh(vertices, indices, list(commands)))

    def _update(self, atlas: Any) -> None:
        """ImGui adds glyphs to its atlas as they are first needed."""
        if atlas.status == imgui.TextureStatus.WANT_CREATE:
            texture = self._renderer.gl.texture((atlas.width, atlas.height), 4, atlas.get_pixels())
            self._textures[texture.glo] = texture
            atlas.set_tex_id(texture.glo)
            atlas.set_status(imgui.TextureStatus.OK)
        elif atlas.status == imgui.TextureStatus.WANT_UPDATES:
            self._textures[atlas.get_tex_id()].write(atlas.get_pixels())
            atlas.set_status(imgui.TextureStatus.OK)
        elif atlas.status == imgui.TextureStatus.WANT_DESTROY and atlas.unused_frames > 1:
            self._textures.pop(atlas.get_tex_id(), None)
            atlas.set_tex_id(0)
            atlas.set_status(imgui.TextureStatus.DESTROYED)


def _keep_carets_aligned(text: str, columns: int) -> str:
    """Cut each line of source, and the carets under it, to the part around them that fits without wrapping."""
    lines = text.split("\n")
    for number, line in enumerate(lines):
        if number and set(line.strip()) == {"^"}:
            start = min(max(len(line) - columns, 0), line.index("^"))
            lines[number - 1 : number + 1] = (each[start:][:columns] for each in (lines[number - 1], line))
    return "\n".join(lines)
