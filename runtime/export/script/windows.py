"""Windows in a script: input and widgets become variables that a host sets, and drawing becomes views."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glisk.runtime import stream
from glisk.runtime.arrays.contents import Contents
from glisk.runtime.arrays.numeric import NumericArray
from glisk.runtime.export.script.arrays import Picture, as_kept, white_of
from glisk.runtime.export.script.heap import SMALL, attribute_place, is_array
from glisk.runtime.export.script.library import Text
from glisk.runtime.export.script.steps import If, Set, Variable, View
from glisk.runtime.export.script.tapes import Tapes
from glisk.runtime.export.script.values import (
    MISSING,
    Number,
    Opaque,
    StandIn,
    Unknown,
    converted,
    expression_of,
    is_float,
    is_number,
    operate,
)
from glisk.runtime.ui import events
from glisk.runtime.ui.camera import Camera, ProjectionMode
from glisk.runtime.ui.gui import GUI
from glisk.runtime.ui.panels import Gui
from glisk.runtime.ui.scene import Scene
from glisk.runtime.ui.surface import Surface
from glisk.runtime.ui.window import Canvas
from glisk.transpiler.ir.types import FROM_NUMPY, ArrayType, tensor

Visible = Surface | Canvas | Scene | Camera | Gui

_VIEWS: dict[type, tuple[str, list[str]]] = {
    GUI: ("gui", "clear set_image circle circles line lines triangle triangles rect text".split()),
    Canvas: ("canvas", "set_background_color set_image circles liquid lines triangles scene".split()),
    Scene: (
        "scene",
        "set_camera ambient_light point_light particles liquid lines box floor mesh mesh_instance".split(),
    ),
    Camera: ("camera", "position lookat up fov z_near z_far orbit track_user_inputs".split()),
    Gui: ("panel", ["text"]),
}
_EVENT_TYPES = {events.PRESS: 1, events.RELEASE: 2}
_SLIDERS = {"slider_float": float, "slider_int": int, "checkbox": bool, "combo": int}


@dataclass(eq=False)
class Maybe(StandIn):
    """A list with one item if the condition holds, and otherwise none."""

    condition: Any
    item: Any


class TheEvent(StandIn):
    """The one that this frame takes."""


@dataclass(eq=False)
class EventPart(StandIn):
    """Its `key` or its `type`, which can only be compared with names."""

    is_key: bool


class Windows(Tapes):
    # Whether input, and widgets, count; or whether nobody touches them.
    hears_input: bool
    has_widgets: bool

    def open_windows(self, windows: Sequence[Any]) -> None:
        self._inputs: dict[object, Variable] = {}
        self._parameters: dict[object, tuple[Variable, Variable]] = {}
        self._constants: dict[object, Contents] = {}
        self._panel = ""
        self._controls = [each for window in windows for each in getattr(window, "_controls", ())]
        # Whether the frame's event is yet to be taken, and whether the trip has shown a frame.
        self._waiting, self.shown = self.temporary("waiting"), self.temporary("shown")
        self.had_event = self.temporary("had_event")
        self.state[self.had_event] = any(getattr(window, "event", None) for window in windows)

    def start_frame(self) -> None:
        for number, control in enumerate(self._controls if self.has_widgets else ()):
            if control.state is None and self.hears_input:
                pressed = [Set(self._input("event").expression, 1)]
                pressed.append(Set(self._input("event_key").expression, self._key(control.event_name)))
                self.out.append(If(expression_of(self._button(control.text)), list(pressed), []))
            elif control.limits:
                place, (low, high) = attribute_place(control.state, "value"), control.limits
                self._panel = str(number)
                self.write(place, self._widget(control.text, self.read(place), float, minimum=low, maximum=high))
        self._panel = ""
        self.write(self._waiting, operate("!=", self._input("event"), 0))

    def end_frame(self) -> None:
        buttons = [each for each, parameter in self.script.parameters.items() if parameter["kind"] == "button"]
        self.out += [Set(each, 0) for each in [*buttons, *(v for k, v in self._inputs.items() if k == ("event",))]]

    def _input(self, kind: str, idle: Any = 0, **details: Any) -> Any:
        if not self.hears_input:
            return idle
        key = kind, *details.values()
        if key not in self._inputs:
            self._inputs[key] = Variable("_".join(map(str, key)), +idle)
            self.script.inputs[self._inputs[key]] = {"kind": kind, **details}
        return Number(self._inputs[key], type(idle), idle, 2 * isinstance(idle, bool))

    def _key(self, name: str) -> int:
        if name not in self.script.keys:
            self.script.keys.append(name)
        return self.script.keys.index(name)

    def _parameter(self, label: str, start: Any, **details: Any) -> tuple[Variable, Variable]:
        """Its variable, and one for the value that the last frame left in that."""
        key = self._panel, label
        if key not in self._parameters:
            label, first = label.partition("##")[0], 0 if isinstance(start, Number) else +start
            name = "_".join(re.findall(r"\w+", label))
            self._parameters[key] = Variable(name, first), Variable(f"last_{name}", first)
            self.script.parameters[self._parameters[key][0]] = details | {"label": label}
        return self._parameters[key]

    def _button(self, label: str) -> Any:
        return self.hears_input and Number(self._parameter(label, 0, kind="button")[0], bool, 0, 2)

    def _widget(self, label: str, value: Any, kind: type, **details: Any) -> Any:
        value = converted(self.numbers(value), kind)
        if not self.has_widgets:
            return value
        name = "choice" if "options" in details else kind.__name__
        variable, last = self._parameter(label, value, kind=name, **details)
        if isinstance(value, Number):  # The program's own changes count, unless the host has just made one.
            self.out += [If(("==", variable, last), [Set(variable, value.expression)], []), Set(last, variable)]
        self.out.append(Set(copy := Variable(variable.label), variable))
        return Number(copy, kind, count=2 if kind is bool else len(details.get("options", ())))

    def compare_event(self, part: EventPart, name: Any) -> Any:
        if not part.is_key:
            return name in _EVENT_TYPES and operate("==", self._input("event"), _EVENT_TYPES[name])
        is_heard = isinstance(name, str) and name not in (events.EXIT, events.WHEEL, events.MOVE) and self.hears_input
        return is_heard and operate("==", self._input("event_key", -1), self._key(name))

    def event_attribute(self, name: str) -> Any:
        if name not in ("key", "type", "pos"):
            raise Opaque(f"it reads an event's `{name}`")
        return self._cursor() if name == "pos" else EventPart(name == "key")

    def _cursor(self) -> tuple[Any, ...]:
        return tuple(self._input("cursor", 0.0, axis=axis) for axis in range(2))

    def _take_event(self, window: Surface, filters: Sequence[Any]) -> Any:
        """Whether the frame's event is still there, and matches."""
        matches: Any = not any(filters)
        for each in filter(None, self.pinned(tuple(filters))):
            tests = [self.compare_event(EventPart(x not in _EVENT_TYPES), x) for x in np.atleast_1d(each).tolist()]
            matches = operate("or", matches, operate("and", tests[0], tests[-1]))
        waiting = self.read(self._waiting)
        self.write(self._waiting, not isinstance(window, GUI) and operate("and", waiting, operate("not", matches)))
        return operate("and", waiting, matches)

    def window_attribute(self, holder: Any, name: str) -> Any:
        """MISSING for an ordinary one."""
        if isinstance(holder, Camera) and name.startswith("curr_"):
            raise Opaque("it reads the camera, which the host keeps")
        if isinstance(holder, Surface):
            return {"running": True, "event": TheEvent()}.get(name, MISSING)
        return MISSING

    def call_on_window(self, method: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        holder, name = method.__self__, method.__name__
        bound = self.natively(inspect.signature(method).bind, *arguments, **keywords)
        bound.apply_defaults()
        given = list(bound.arguments.values())
        prefix, views = next((found for kind, found in _VIEWS.items() if isinstance(holder, kind)), ("", []))
        if name in views:
            self._view(f"{prefix}.{name}", bound.arguments)
            return False if name in ("orbit", "track_user_inputs") else None
        if name == "show" or name.startswith(("save_", "get_image_")) and holder._reading_ends_frame:
            self._show(holder)
        elif isinstance(holder, Gui):
            return self._call_on_panel(holder, name, given)
        elif name in ("get_canvas", "get_scene", "get_gui", "get_window_shape"):
            return method() if name == "get_scene" else self.born(method())
        elif name == "is_pressed":
            pressed = False
            for key in np.hstack(self.pinned(given[0])).tolist():
                pressed = operate("or", pressed, self._input("held", False, key=key))
            return pressed
        elif name == "get_cursor_pos":
            return self._cursor()
        elif name in ("get_event", "get_events"):
            found = self._take_event(holder, given[0] if isinstance(holder, GUI) else given)
            if name == "get_events":
                return Maybe(found, TheEvent())
            self.write(self.had_event, operate("or", self.read(self.had_event), found))
            return found
        elif name == "ray":
            rays = zip(("ray_origin", "ray_direction"), self.natively(method, *given), strict=True)
            parts = [[self._input(kind, float(x), axis=k) for k, x in enumerate(ray)] for kind, ray in rays]
            return tuple(self.call(np.array, [tuple(each)]) for each in parts)
        elif not name.startswith(("get_", "has_", "save_", "close", "destroy", "record")):
            self.omit(f"`{name}`", Unknown("hosts cannot draw it"))
        if name.startswith(("get_", "has_")):
            raise Opaque(f"it calls `{name}`")
        return None

    def _call_on_panel(self, panel: Gui, name: str, given: Sequence[Any]) -> Any:
        if name in ("sub_window", "begin"):
            self._panel = str(self.plain(given[0]))
            return panel if name == "sub_window" else None
        if name == "button":
            return self._button(self.pinned(given[0]))
        if name == "color_edit_3":
            labels = (f"{self.pinned(given[0])} {each}" for each in ("red", "green", "blue"))
            pairs = zip(labels, self.items(given[1]), strict=False)
            return tuple(self._widget(label, value, float, minimum=0, maximum=1) for label, value in pairs)
        if name in _SLIDERS:
            limits = dict(zip(("minimum", "maximum"), given[2:], strict=False))
            details = {key: expression_of(x) for key, x in limits.items() if is_number(x) and self.is_plain(x)}
            options = {"options": list(map(str, self.plain(given[2])))} if name == "combo" else {}
            return self._widget(self.pinned(given[0]), given[1], _SLIDERS[name], **details, **options)
        return None

    def _show(self, window: Any) -> None:
        self.out.append(View("show", {}))
        self.write(count := attribute_place(window, "frame"), self.operate("+", self.read(count), 1))
        self.write(self.shown, True)
        self.script.window = (self.script.window or {}) | _described(window)

    def _view(self, name: str, arguments: Mapping[str, Any]) -> None:
        try:
            for camera in (x for x in arguments.values() if isinstance(x, Camera)):
                self.script.window = (self.script.window or {}) | {"camera": _camera(camera)}
            given = {key: x for key, x in arguments.items() if x is not None and not isinstance(x, Visible)}
            if name.endswith("set_image") and isinstance(image := self.resolved(given["img"]), Picture):
                given["img"] = self._as_bright_as(image)
            self.out.append(View(name, {key: self._drawn(x) for key, x in given.items()}))
        except Opaque as error:
            self.omit(f"`{name}`", self.unknown(error.unknown))

    def _as_bright_as(self, image: Picture) -> Picture:
        """A host takes white from the array's own type."""
        own = white_of(self.used(image.array).dtype)
        if image.white in (None, own):
            return image
        scale, shift = (self.operate("*", x, own / (image.white or 1)) for x in (image.scale, image.shift))
        return replace(image, scale=scale, shift=shift)

    def _drawn(self, value: Any) -> Any:
        """An argument, in the manifest's form."""
        if isinstance(value := self.resolved(value), Picture):
            steps = {"scale": (value.scale, 1), "shift": (value.shift, 0)}
            changes = {key: x for key, (x, idle) in steps.items() if not isinstance(x, int) or x != idle}
            return self._drawn(value.array) | {
                key: self._spread(x, np.size(self.numbers(x))) for key, x in changes.items()
            }
        value = self.one(value)
        if is_number(value):
            return expression_of(value)
        if isinstance(value, str | Text):
            parts = value.parts if isinstance(value, Text) else [value]
            return {"text": [x if isinstance(x, str) else _formatted(*x) for x in parts]}
        if isinstance(value, NumericArray) and self.used(value).component is None:
            return {"array": self.used(value).storage}
        if isinstance(value, np.ndarray | list | tuple) and self.is_plain(value) and np.size(self.plain(value)) > SMALL:
            return {"array": self._constant(np.asarray(self.plain(value))).storage}
        if is_array(value) or isinstance(value, list | tuple):
            return {"items": list(map(self._drawn, self.items(value)))}
        raise Opaque(f"it draws a {type(value).__name__}")

    def _constant(self, data: Any) -> Contents:
        """An array of the export's own, for data that Python holds."""
        data = np.ascontiguousarray(
            data, np.float32 if data.dtype.kind == "f" else np.uint8 if data.itemsize == 1 else np.int32
        )
        key = data.shape, data.dtype, data.tobytes()
        if key not in self._constants:
            rank = data.ndim - (data.ndim > 1 and data.shape[-1] <= 4)
            kind = ArrayType(tensor(FROM_NUMPY[data.dtype], data.shape[rank:]), data.shape[:rank])
            self._constants[key] = contents = Contents.allocate(kind, data.shape[:rank], "drawn")
            self.script.arrays[contents.storage] = contents
            self.script.setup.append(as_kept(stream.Write(contents.storage, 0, data)))
        return self._constants[key]


def _formatted(number: Any, form: str) -> dict[str, Any]:
    """Hosts have only doubles, so the format says if it is an integer."""
    names_type = is_float(number) or form[-1:].isalpha() or form.endswith("%")
    return {"number": expression_of(number), "format": form if names_type else f"{form}d"}


def _described(window: Any) -> dict[str, Any]:
    is_gui = isinstance(window, GUI)
    colour = [(int(window.background_color) >> shift & 255) / 255 for shift in (16, 8, 0)] if is_gui else None
    background = [colour, colour] if is_gui else [list(map(float, each)) for each in window._painter.background]
    return {
        "title": window.title,
        "size": list(window._size),
        "style": "GUI" if is_gui else "Window",
        "background": background,
    }


def _camera(camera: Camera) -> dict[str, Any]:
    position, lookat, up = (each.tolist() for each in camera._vectors())
    sides = [camera._left, camera._right, camera._top, camera._bottom]
    lens = {"fov": camera._fov, "near": camera._near, "far": camera._far}
    is_flat = camera._mode is ProjectionMode.Orthogonal
    return {"position": position, "lookat": lookat, "up": up, **lens, "orthogonal": sides if is_flat else None}
