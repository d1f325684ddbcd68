"""A thread that notices when the program's own modules are imported, and when their files are saved."""

from __future__ import annotations

import atexit
import functools
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import is_
from pathlib import Path
from types import ModuleType

import watchfiles

from glisk.runtime.reload import originals

# How long files must be left alone before a reload begins, and before it takes effect.
STEP_MS, QUIET_MS = 5, 30
# How often to look for new imports.
RESCAN_MS = 100


class Superseded(BaseException):
    """A file has been saved again, or further, since the reload began."""


@dataclass(eq=False)
class WatchedFile:
    module: ModuleType
    path: str
    imported: bytes
    saved: bytes


class Watcher:
    """Keeps `files` up to date. From its own thread it calls `on_save`, and `on_tick` several times a second."""

    def __init__(self, on_save: Callable[[], None], on_tick: Callable[[], None]) -> None:
        # Whether any Python file in the folders counts, such as one that has just failed to import.
        self.any_file_counts = False
        self._on_save, self._on_tick = on_save, on_tick
        self._quiet_at = 0.0
        self._imported: list[object] = []
        self._in_order: list[WatchedFile] = []
        self._files: dict[ModuleType, WatchedFile] = {}
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self.files()
        logging.getLogger("watchfiles").setLevel(logging.WARNING)  # or every save is in the program's own log
        self._thread = threading.Thread(target=self._run, name="glisk-reload", daemon=True)
        self._thread.start()
        atexit.register(self.stop)

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    def forget(self) -> None:
        with self._lock:
            self._files.clear()
            self._imported, self._in_order = [], []

    def files(self) -> list[WatchedFile]:
        """The user's modules, each after those that it imports."""
        with self._lock:
            imported = [*sys.modules.copy().values(), getattr(sys.modules.get("__main__"), "__file__", None)]
            if len(imported) != len(self._imported) or not all(map(is_, imported, self._imported)):
                self._imported, self._in_order = imported, list(self._find())
            return self._in_order

    def confirm(self, saves: Mapping[WatchedFile, bytes]) -> None:
        """Raise `Superseded` unless these are still the files' contents once the editor has had time to finish."""
        time.sleep(max(self._quiet_at - time.monotonic(), 0))
        self._read_saves(set())
        if any(file.saved != content for file, content in saves.items()):
            raise Superseded

    def _find(self) -> Iterator[WatchedFile]:
        for module, path in dict(originals.user_modules()).items():
            if module not in self._files and (content := originals.contents.get(path) or _read(path)) is not None:
                self._files[module] = WatchedFile(module, path, content, content)
            if module in self._files:
                yield self._files[module]

    def _run(self) -> None:
        # Folders are watched, since an editor that saves by renaming replaces the file.
        while not self._stop.is_set():
            folders = self._folders()
            if not folders:
                self._stop.wait(RESCAN_MS / 1000)
                continue
            events = watchfiles.watch(
                *folders,
                watch_filter=None,
                debounce=RESCAN_MS,
                step=STEP_MS,
                stop_event=self._stop,
                rust_timeout=RESCAN_MS,
                yield_on_timeout=True,
                recursive=False,
            )
            for count, changes in enumerate(events):
                if changes or count == 0:  # a save may have come before the watch began
                    self._read_saves({path for _, path in changes})
                self._on_tick()
                if self._folders() != folders:
                    break

    def _folders(self) -> set[str]:
        return set(filter(os.path.isdir, {_folder(file.path) for file in self.files()}))

    def _read_saves(self, touched: set[str]) -> None:
        files = self.files()
        others = {path for path in touched if path.endswith(".py")} - {os.path.realpath(file.path) for file in files}
        saved = self.any_file_counts and bool(others)
        for file in files:
            content = _read(file.path)
            if content is not None and content != file.saved:
                file.saved, saved = content, True
        if saved:
            self._quiet_at = time.monotonic() + (QUIET_MS - STEP_MS) / 1000
            self._on_save()


def _read(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes()
    except OSError:  # as between the two renames of a save
        return None


@functools.cache
def _folder(path: str) -> str:
    return os.path.dirname(os.path.realpath(path))
