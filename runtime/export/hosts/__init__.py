"""Programs that run an export, each written from its manifest alone."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any, Protocol, cast


class Host(Protocol):
    """What each module here has."""

    # The shader languages that it can run. The first is its default.
    TARGETS: tuple[str, ...]

    def sources(self, program: str, manifest: dict[str, Any], files: Mapping[str, bytes]) -> dict[str, bytes]:
        """The files to add to the folder, given the program's name, its manifest, and its shaders and arrays."""


def host_named(name: str) -> Host:
    return cast(Host, import_module(f"{__name__}.{name}"))
