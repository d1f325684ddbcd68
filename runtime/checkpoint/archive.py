"""The file: NumPy's `.npz`, one of whose members is a manifest in JSON. docs/checkpoints.md has the format."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from glisk.runtime.files import replacing
from glisk.transpiler.errors import GliskError
from glisk.transpiler.public import public

# Version 2 adds sparse and quantised fields, and textures. A file without them is written as version 1.
FORMAT, VERSION = "glisk checkpoint", 2
MANIFEST = "@manifest"


@public("glisk")
class CheckpointError(GliskError, ValueError):
    """Objects cannot be saved, or a file cannot be loaded into them. Neither has been changed."""


def write(path: Path, manifest: dict[str, Any], members: Iterable[tuple[str, Any]]) -> None:
    """Takes the members one at a time, so that the host holds only one."""
    version = VERSION if any("form" in entry for entry in manifest["entries"]) else 1
    text = json.dumps({"format": FORMAT, "version": version} | manifest, allow_nan=False)
    with replacing(path) as draft, draft.open("wb") as file:
        with zipfile.ZipFile(file, "w") as archive:
            _add(archive, MANIFEST, np.array(text.encode()))
            for name, data in members:
                _add(archive, name, data)
        file.flush()
        os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file


def _add(archive: zipfile.ZipFile, name: str, data: NDArray[Any]) -> None:
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array(member, data, allow_pickle=False)


class Archive:
    def __init__(self, file: IO[bytes]) -> None:
        if file.read(2) not in (b"PK", b"P", b""):
            raise CheckpointError("it is not a Glisk checkpoint")
        with _damage("it is cut short or damaged"):
            self._zip = zipfile.ZipFile(file)
        if f"{MANIFEST}.npy" not in self._zip.namelist():
            raise CheckpointError("it is not a Glisk checkpoint: it has no manifest")
        text = self.read(MANIFEST)
        with _damage("it is not a Glisk checkpoint"):
            self.manifest: dict[str, Any] = json.loads(text.item())
            kind, version = self.manifest["format"], self.manifest["version"]
        if kind != FORMAT:
            raise CheckpointError("it is not a Glisk checkpoint")
        if version not in (1, VERSION):
            raise CheckpointError(f"it is of version {version}, and this Glisk reads up to {VERSION}: upgrade Glisk")

    def parts(self, name: str) -> dict[str, NDArray[Any]]:
        """The members that one sparse or quantised field is stored as."""
        members = (each.removesuffix(".npy") for each in self._zip.namelist() if each.startswith(f"{name}@"))
        return {member[len(name) + 1 :]: self.read(member) for member in members}

    def read(self, name: str) -> NDArray[Any]:
        with _damage(f"`{name}` is damaged"), self._zip.open(f"{name}.npy") as member:
            data: NDArray[Any] = np.lib.format.read_array(member, allow_pickle=False)
            if member.read():  # the checksum is tested at the member's end
                raise ValueError("it is longer than its header says")
            return data


@contextmanager
def _damage(message: str) -> Iterator[None]:
    """Bad bytes make zipfile and NumPy raise errors of a dozen kinds."""
    try:
        yield
    except Exception as error:
        raise CheckpointError(f"{message} ({error})") from None
