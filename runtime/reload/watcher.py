"""A thread that notices when the program's own modules are imported, and when their files are saved."""

from __future__ import annotations

import atexit
import functools
import logging
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import watchfiles

from glisk.runtime.reload import originals

# How long the file must be left alone before it is read, and how often to look for new imports.
QUIET_MS = 25
RESCAN_MS = 100


@dataclass(eq=False)
class WatchedFile:
    module: ModuleType
    path: str
    imported: bytes
    saved: bytes


class Watcher:
    """Keeps `files` up to date, and calls `on_save` from its own thread."""

    def __init__(self, on_save: Callable[[], None]) -> None:
        # Whether any Python file in the folders counts, such as one that has just failed to import.
        self.any_file_counts = False
        self._on_save = on_save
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

    def files(self) -> list[WatchedFile]:
        """The user's modules, each after those that it imports."""
        with self._lock:
            modules = dict(originals.user_modules())
            for module, path in modules.items():
                if module not in self._files and (content := originals.contents.get(path) or _read(path)) is not None:
                    self._files[module] = WatchedFile(module, path, content, content)
            return [self._files[module] for module in modules if module in self._files]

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
                debounce=4 * QUIET_MS,
                step=QUIET_MS,
                stop_event=self._stop,
                rust_timeout=RESCAN_MS,
                yield_on_timeout=True,
                recursive=False,
            )
            for count, changes in enumerate(events):
                if changes or count == 0:  # a save may have come before the watch began
                    self._read_saves({path for _, path in changes})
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
            self._on_save()


def _read(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes()
    except OSError:  # as between the two renames of a save
        return None


@functools.cache
def _folder(path: str) -> str:
    return os.path.dirname(os.path.realpath(path))
