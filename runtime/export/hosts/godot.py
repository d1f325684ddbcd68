"""The Godot host: a node that runs an export, and a project that shows it."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from glisk.runtime.export.hosts import identifiers, outline
from glisk.runtime.export.hosts.outline import Control, Json
from glisk.runtime.export.hosts.rendering import folder_of, renderer
from glisk.runtime.export.kernels import ExportError

TARGETS = ("vulkan",)

_FOLDER = folder_of("godot")
_TYPES = {"float": "float", "int": "int", "choice": "int", "bool": "bool", "button": "bool"}
_POINTS = {"gui.circles": "circles", "canvas.circles": "circles", "scene.particles": "particles"}
_POINTS |= {"canvas.liquid": "circles", "scene.liquid": "particles", "scene.mesh": "particles"}
# For a mesh's vertices, and for a radius that changes.
_PLAIN_RADIUS = 0.01
_PLAIN_SIZE = [512, 512]


def sources(program: str, manifest: Json, files: Mapping[str, bytes]) -> dict[str, bytes]:
    outline.check_version(manifest, "Godot")
    _refuse_huge_integers(manifest)
    window, controls = manifest.get("window", {}), outline.controls(manifest)
    names = identifiers.distinct(each.name for each in controls)
    context = {
        "title": window.get("title") or program,
        "size": window.get("size", _PLAIN_SIZE),
        "background": window.get("background", [[0, 0, 0]])[0],
        "controls": [_property(each, names[each.name], manifest["variables"][each.name]) for each in controls],
        "shown": list(_shown(manifest)),
    }
    render = renderer(_FOLDER, context, quoted=json.dumps)
    scripts = {path.name: path.read_bytes() for path in sorted(_FOLDER.glob("*.gd"))}
    return scripts | {path.stem: render(path.stem).encode() for path in sorted(_FOLDER.glob("*.jinja"))}


def _refuse_huge_integers(manifest: Json) -> None:
    """Godot reads every number of a JSON file as a double."""
    for step in outline.all_steps(manifest):
        for number in [*step.get("scalars", {}).values(), *step.get("values", ()), step.get("value")]:
            if isinstance(number, int) and (number != float(number) or number >= 2**63):
                where = manifest["kernels"][step["launch"]]["source"] if "launch" in step else "an array's update"
                raise ExportError(f"{where}: Godot would round {number}; keep integers beyond 2**53 in an array")


def _property(control: Control, identifier: str, start: float | str) -> Json:
    kind = _TYPES[control.kind]
    if control.options:
        # Godot keeps the options in one string, with commas between them and a colon before a value.
        options = (json.dumps(each.replace(",", ";").replace(":", " ") or " ") for each in control.options)
        annotation = f"@export_enum({', '.join(options)})"
    elif kind != "bool" and math.isfinite(control.minimum - control.maximum):
        step = 1 if kind == "int" else 10.0 ** math.floor(math.log10(abs(control.maximum - control.minimum) or 1) - 4)
        annotation = f"@export_range({control.minimum}, {control.maximum}, {step})"
    else:
        annotation = "@export"
    spelt = start.upper() if isinstance(start, str) else json.dumps({"float": float, "int": int}.get(kind, bool)(start))
    return {"name": control.name, "identifier": identifier, "type": kind, "annotation": annotation, "start": spelt}


def _shown(manifest: Json) -> Iterator[Json]:
    """What the example shows: each array that the program drew as an image or as points."""
    window, aliases, seen = manifest.get("window", {}), manifest.get("aliases", {}), set[str]()
    for step in outline.walk(manifest["frame"]):
        view, given = step.get("view", ""), step.get("arguments", {})
        array = next((_array(given[key]) for key in ("img", "pos", "centers", "vertices") if key in given), "")
        if not array or array in seen:
            continue
        # The view is from the first turn of a swap, and the example looks after that turn has ended.
        array = next((name for name, alias in aliases.items() if alias["arrays"][1] == array), array)
        if view.endswith("set_image"):
            yield {"kind": "image", "arguments": [array]}
        elif view in _POINTS:
            radius = given["radius"] if isinstance(given.get("radius"), int | float) else _PLAIN_RADIUS
            pixels = window.get("size", _PLAIN_SIZE)[1] if view.startswith("canvas.") else 1
            colours = _array(given.get("per_vertex_color"))
            tint = [1, 1, 1] if colours else _tint(given.get("color"))
            yield {"kind": _POINTS[view], "arguments": [array, colours, radius * pixels, tint]}
        seen.update(aliases.get(array, {"arrays": [array]})["arrays"])
    if camera := window.get("camera"):
        yield {"kind": "camera", "arguments": [camera["position"], camera["lookat"], camera["fov"]]}


def _array(argument: Any) -> str:
    return argument.get("array", "") if isinstance(argument, dict) else ""


def _tint(colour: Any) -> list[float]:
    if isinstance(colour, int):
        return [(colour >> shift & 255) / 255 for shift in (16, 8, 0)]
    levels = colour.get("items", []) if isinstance(colour, dict) else []
    return levels[:3] if levels and all(isinstance(each, int | float) for each in levels) else [1, 1, 1]
