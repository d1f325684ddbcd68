"""Writing an export's files: all of them or none, and never over anyone else's."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from glisk.runtime.export.kernels import ExportError

MANIFEST = "manifest.json"


def write_folder(directory: Path, manifest: dict[str, Any], files: dict[str, bytes]) -> Path:
    """Replace the export in `directory`, if there is one, by this one."""
    manifest = manifest | {"files": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}}
    files = files | {MANIFEST: (_format(manifest) + "\n").encode()}
    if directory.exists() and not directory.is_dir():
        raise ExportError(f"cannot export to {directory}: it is not a folder")
    ours = _written_earlier(directory)
    if foreign := [name for name in files if name not in ours and os.path.lexists(directory / name)]:
        raise ExportError(
            f"{directory} has files that no export wrote, or that were edited since: {', '.join(foreign)}. "
            "Move them away, or export to another folder."
        )
    directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".export-", dir=directory) as staging, ExitStack() as undo:
        for name, data in files.items():
            Path(staging, name).write_bytes(data)
        # The manifest is the first to go and the last to come, so whoever finds one finds the files that it names.
        moves = [(directory / name, Path(staging, f"{name}.old")) for name in ours]
        for source, destination in moves + [(Path(staging, name), directory / name) for name in files]:
            os.replace(source, destination)
            undo.callback(os.replace, destination, source)
        undo.pop_all()
    return directory / MANIFEST


def _written_earlier(directory: Path) -> list[str]:
    """The names of an earlier export's manifest, and then of its files that are still as it left them."""
    try:
        manifest = json.loads((directory / MANIFEST).read_bytes())
        digests = dict(manifest["files"]) if manifest["generator"] == "glisk" else None
    except (OSError, ValueError, KeyError, TypeError):
        return []
    if digests is None:
        return []
    listed = (path for path in directory.iterdir() if path.name in digests and path.is_file() and not path.is_symlink())
    return [MANIFEST, *(p.name for p in listed if hashlib.sha256(p.read_bytes()).hexdigest() == digests[p.name])]


def _format(value: Any, indent: str = "") -> str:
    """JSON that keeps short things on one line."""
    line = json.dumps(value, allow_nan=False)
    if len(indent) + len(line) <= 100 or not isinstance(value, dict | list):
        return line
    inner = indent + "  "
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + _format(part, inner) for part in value) + f"\n{indent}]"
    members = (f"{inner}{json.dumps(key)}: {_format(part, inner)}" for key, part in value.items())
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"
