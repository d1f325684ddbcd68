"""What the C and Godot hosts both need to know of a manifest, beyond what it says outright."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from glisk.runtime.export.kernels import ExportError

Json = dict[str, Any]

_STEP_KINDS = ("launch", "write", "fill", "copy", "set", "read", "if", "while", "fail", "view")
_FORMAT = re.compile(
    r"(?:(?P<fill>.)?(?P<align>[<>=^]))?(?P<sign>[-+ ])?(?P<z>z)?(?P<alternate>#)?(?P<zero>0)?(?P<width>\d*)"
    r"(?P<grouping>[,_]?)(?:\.(?P<precision>\d+))?(?P<style>[bcdeEfFgGnoxX%]?)",
    re.DOTALL,
)


class DataFile(NamedTuple):
    name: str
    array: str
    # In bytes, without the header.
    size: int
    # Whether it is the array's starting contents, or else what a step writes.
    is_start: bool


class Control(NamedTuple):
    """A parameter, with limits whatever its kind."""

    name: str
    label: str
    kind: str
    minimum: float
    maximum: float
    options: list[str]


class Number(NamedTuple):
    """One scalar of a message: where it is in the record, and the parts of its Python format."""

    word: int
    dtype: str
    fill: str
    align: str
    sign: str
    grouping: str
    style: str
    alternate: bool
    no_minus_zero: bool
    width: int
    # -1 if there is none.
    precision: int


class Message(NamedTuple):
    words: int
    parts: list[str | Number]


class Status(NamedTuple):
    kernel: str
    array: str
    prints_start: int
    prints: bool
    messages: list[Message]


def check_version(manifest: Json, host: str) -> None:
    if manifest["version"] not in (1, 2):
        raise ExportError(f"the {host} host runs versions 1 and 2 of the manifest, not {manifest['version']}")


def kind_of(step: Json) -> str:
    for kind in _STEP_KINDS:
        if kind in step:
            return kind
    raise ExportError(f"this host cannot run the step {step}")


def walk(steps: Iterable[Json]) -> Iterator[Json]:
    for step in steps:
        yield step
        for branch in ("then", "else", "do"):
            yield from walk(step.get(branch, ()))


def all_steps(manifest: Json) -> Iterator[Json]:
    programs = (step for program in manifest.get("programs", {}).values() for step in program["steps"])
    return walk([*manifest.get("setup", ()), *manifest.get("frame", ()), *programs])


def has_effect(steps: Sequence[Json]) -> bool:
    """Whether a host that does not draw has anything to do."""
    return any(kind_of(step) not in ("view", "if") for step in walk(steps))


def scalar_of(step: Json, name: str) -> Any:
    if name not in step["scalars"]:
        raise ExportError(f"a launch of `{step['launch']}` has no value for `{name}`")
    return step["scalars"][name]


def data_files(manifest: Json, files: Mapping[str, bytes]) -> list[DataFile]:
    starts = [(array["contents"], name, True) for name, array in manifest["arrays"].items() if "contents" in array]
    updates = dict.fromkeys((step["file"], step["write"], False) for step in all_steps(manifest) if "file" in step)
    return [
        DataFile(file, array, np.load(io.BytesIO(files[file])).nbytes, is_start)
        for file, array, is_start in (*starts, *updates)
    ]


def controls(manifest: Json) -> list[Control]:
    found = []
    for name, parameter in manifest.get("parameters", {}).items():
        kind, options = parameter["kind"], [str(option) for option in parameter.get("options", ())]
        limits = {"bool": (0, 1), "button": (0, 1), "choice": (0, len(options) - 1)}.get(kind)
        lowest, highest = limits or (parameter.get("minimum", -math.inf), parameter.get("maximum", math.inf))
        found.append(Control(name, parameter.get("label", name), kind, float(lowest), float(highest), options))
    return found


def statuses(manifest: Json) -> list[Status]:
    return [
        Status(
            name,
            kernel["arrays"][status["array"]]["array"],
            status["prints_start"],
            any(message["kind"] == "print" for message in status["messages"]),
            [_message(message) for message in status["messages"]],
        )
        for name, kernel in manifest["kernels"].items()
        if (status := kernel.get("status"))
    ]


def _message(message: Json) -> Message:
    """With its vectors and matrices spelt out, scalar by scalar."""
    words, places = 0, []
    for value in message["values"]:
        each, count = 2 if value["dtype"].endswith("64") else 1, math.prod(value["shape"])
        places.append((words + each * np.arange(count)).reshape(value["shape"]).tolist())
        words += each * count
    pieces: list[str | Number] = [f"{message['source']}: "] * (message["kind"] == "error" and "source" in message)
    for part in message["parts"]:
        pieces += [part] if isinstance(part, str) else _spelt(places[part[0]], message["values"][part[0]], part[1])
    parts: list[str | Number] = [""]
    for piece in pieces:
        if isinstance(piece, str) and isinstance(parts[-1], str):
            parts[-1] += piece
        else:
            parts.append(piece)
    return Message(words, [part for part in parts if part] or [""])


def _spelt(place: Any, value: Json, spec: str) -> list[str | Number]:
    if not isinstance(place, list):
        return [_number(place, value["dtype"], spec)]
    inside = [piece for inner in place for piece in (", ", *_spelt(inner, value, spec))]
    return ["[", *inside[1:], "]"]


def _number(word: int, dtype: str, spec: str) -> Number:
    is_float = dtype.startswith("f")
    carrier = dtype if int(dtype[1:]) >= 32 else "f32" if is_float else "i32"
    if not (parsed := _FORMAT.fullmatch(spec or (".12f" if dtype == "f64" else "f" if is_float else "d"))):
        raise ExportError(f"this host cannot print in the format `{spec}`")
    return Number(
        word,
        carrier,
        parsed["fill"] or parsed["zero"] or " ",
        parsed["align"] or ("=" if parsed["zero"] else ">"),
        parsed["sign"] or "-",
        parsed["grouping"],
        parsed["style"],
        bool(parsed["alternate"]),
        bool(parsed["z"]),
        int(parsed["width"] or 0),
        int(parsed["precision"] or -1),
    )
