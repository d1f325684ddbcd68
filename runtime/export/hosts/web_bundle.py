"""Joins the web host's ES modules into one classic script, since a page opened from a file can import nothing."""

from __future__ import annotations

import re
from pathlib import Path

# All that the modules use: names from another module, unchanged, or a shader's text.
_IMPORT = re.compile(r'^import (?:\{[^}]*\}|(?P<shader>\w+)) from "(?P<path>[^"]+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def bundle(entry: Path) -> str:
    """The module and all that it imports, each after what it needs. They share a scope, so their names must differ."""
    parts: dict[Path, str] = {}

    def add(path: Path, shader: str | None) -> None:
        if path in parts:
            return
        text, heading = path.read_text("utf-8"), f"// ---- {path.relative_to(entry.parent).as_posix()}\n"
        if shader:
            parts[path] = f"{heading}const {shader} = {_template_literal(text)};\n"
            return
        for found in _IMPORT.finditer(text):
            add((path.parent / found["path"]).resolve(), found["shader"])
        parts[path] = heading + _EXPORT.sub("", _IMPORT.sub("", text))

    add(entry := entry.resolve(), None)
    return "\n".join(parts.values())


def _template_literal(text: str) -> str:
    """A JavaScript string that keeps the text's lines."""
    return "`" + re.sub(r"\\|`|\$(?=\{)", r"\\\g<0>", text).replace("\r", "\\r") + "`"
