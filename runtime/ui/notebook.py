"""A window's frames as one output of a notebook's cell, replaced in place."""

from __future__ import annotations

import io
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SHORTEST_INTERVAL = 1 / 30
# Frames are skipped so that the program has at least this many times as long as their encoding takes.
WORK_TO_ENCODING = 2


def notebook_shell() -> Any:
    """IPython's shell, if this is a Jupyter kernel."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


def png(pixels: NDArray[np.uint8]) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


class Animation:
    """Each cell that shows frames gets an output of its own, which is left holding the last."""

    def __init__(self, shell: Any, title: str) -> None:
        self._shell, self._title = shell, title
        self._output: Any = None
        self._unsent: Callable[[], NDArray[np.uint8]] | None = None
        self._due = 0.0

    def show(self, read: Callable[[], NDArray[np.uint8]]) -> None:
        self._unsent = read
        if self._output is None or time.perf_counter() >= self._due:
            self._send()

    def _send(self) -> None:
        read, self._unsent = self._unsent, None
        if read is None:
            return
        start = time.perf_counter()
        content = {"image/png": png(read()), "text/plain": f"<{self._title}>"}
        if self._output is None:
            self._output = sys.modules["IPython.display"].display(content, raw=True, display_id=True)
            self._shell.events.register("post_run_cell", self._end_cell)
        else:
            self._output.update(content, raw=True)
        now = time.perf_counter()
        self._due = max(start + SHORTEST_INTERVAL, now + WORK_TO_ENCODING * (now - start))

    def _end_cell(self, _: object) -> None:
        self._send()
        self._output = None
        self._shell.events.unregister("post_run_cell", self._end_cell)
