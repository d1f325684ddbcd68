"""Writing an export's files: all of them or none, and never over anyone else's."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from glisk.runtime.export.kernels import ExportError

MANIFEST = "manifest.json"
# Version 1 of the manifest admits no new member, so the kernels' needs and the manifest's own digest go beside it.
NEEDS = "needs.json"
# Where a manifest that came without its digest is kept, in case it was edited.
KEPT = "manifest.old.json"


class Contents(NamedTuple):
    manifest: dict[str, Any]
    # By kernel.
    needs: dict[str, dict[str, int]]
    # The shaders and arrays.
    files: dict[str, bytes]


def write_folder(directory: Path, contents: Contents) -> Path:
    """Replace the export in `directory`, if there is one, by this one."""
    if directory.exists() and not directory.is_dir():
        raise ExportError(f"cannot export to {directory}: it is not a folder")
    ours, files = _written_earlier(directory), _all_files(contents)
    if ours and NEEDS not in ours:
        files = {KEPT: (directory / MANIFEST).read_bytes()} | files
    if foreign := [name for name in files if name not in ours and os.path.lexists(directory / name)]:
        raise ExportError(
            f"{directory} has files that no export wrote, or that were edited since: {', '.join(foreign)}. "
            "Move them away, or export to another folder."
        )
    # On Windows, files that were made in one of `tempfile`'s folders stay closed to other users when they leave it.
    staging = directory / f".export-{uuid4().hex}"
    staging.mkdir(parents=True)
    try:
        _swap_in(files, ours, directory, staging)
    finally:
        shutil.rmtree(staging)
    return directory / MANIFEST


def _all_files(contents: Contents) -> dict[str, bytes]:
    digests = {name: _digest(data) for name, data in contents.files.items()}
    needs = _encode({"kernels": contents.needs, "manifest": _digest(_encode(contents.manifest | {"files": digests}))})
    manifest = _encode(contents.manifest | {"files": digests | {NEEDS: _digest(needs)}})
    return contents.files | {NEEDS: needs, MANIFEST: manifest}


def _swap_in(files: dict[str, bytes], earlier: list[str], directory: Path, staging: Path) -> None:
    for name, data in files.items():
        (staging / name).write_bytes(data)
    # The manifest is the first to go and the last to come, so whoever finds one finds the files that it names.
    moves = [(directory / name, staging / f"{name}.old") for name in earlier]
    with ExitStack() as undo:
        for source, destination in moves + [(staging / name, directory / name) for name in files]:
            os.replace(source, destination)
            undo.callback(os.replace, destination, source)
        undo.pop_all()


def _written_earlier(directory: Path) -> list[str]:
    """The names of an earlier export's manifest, and then of its files that are still as it left them."""
    try:
        text = (directory / MANIFEST).read_bytes()
        manifest = json.loads(text)
        if manifest["generator"] != "glisk":
            return []
        digests = dict(manifest["files"])
        is_laid_out_as_written = text == _encode(manifest)
    except (OSError, ValueError, KeyError, TypeError):
        return []
    listed = (path for path in directory.iterdir() if path.name in digests and path.is_file() and not path.is_symlink())
    intact = [path.name for path in listed if _digest(path.read_bytes()) == digests[path.name]]
    if NEEDS in digests and NEEDS not in intact:
        raise ExportError(
            f"{directory / NEEDS} was edited or removed, so there is no telling whether {MANIFEST} was edited too. "
            "Move the earlier export away, or export to another folder."
        )
    if not is_laid_out_as_written or (NEEDS in digests and not _is_vouched_for(manifest, directory / NEEDS)):
        raise ExportError(
            f"{directory / MANIFEST} was edited since it was exported. "
            "Move the earlier export away, or export to another folder."
        )
    return [MANIFEST, *intact]


def _is_vouched_for(manifest: dict[str, Any], needs: Path) -> bool:
    others = {name: digest for name, digest in manifest["files"].items() if name != NEEDS}
    return _digest(_encode(manifest | {"files": others})) in needs.read_text("utf-8")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _encode(value: Any) -> bytes:
    return (_format(value) + "\n").encode()


def _format(value: Any, indent: str = "") -> str:
    """JSON that keeps short things on one line."""
    line = json.dumps(value, allow_nan=False)
    if len(indent) + len(line) <= 100 or not isinstance(value, dict | list | tuple):
        return line
    inner = indent + "  "
    if not isinstance(value, dict):
        return "[\n" + ",\n".join(inner + _format(part, inner) for part in value) + f"\n{indent}]"
    members = (f"{inner}{json.dumps(key)}: {_format(part, inner)}" for key, part in value.items())
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"
