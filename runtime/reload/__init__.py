"""Hot reload: apply saved edits to the kernels and constants of a running program."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from glisk.runtime.reload.reloader import Reloader


@cache
def watch() -> Reloader:
    """Start watching the program's files, for as long as the process lasts."""
    from glisk.runtime.reload.reloader import Reloader

    return Reloader()
