"""What set-up does to the world when it runs again. Each effect is announced first, and the program's files survive."""

from __future__ import annotations

import gc
import io
import itertools
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

# Python's audit events, with what to call them and which argument names the subject.
_ON_FILES = {
    "open": ("writes", 0),
    "glisk.record": ("records", 0),
    "os.truncate": ("truncates", 0),
    "os.remove": ("deletes", 0),
    "os.rename": ("replaces", 1),
    "shutil.rmtree": ("deletes", 0),
}
_ON_THE_WORLD = {
    "subprocess.Popen": ("runs", 1),
    "os.system": ("runs", 0),
    "os.posix_spawn": ("runs", 1),
    "os.spawn": ("runs", 2),
    "os.fork": ("forks a process", None),
    "os.kill": ("signals process", 0),
    "socket.connect": ("connects to", 1),
    "socket.bind": ("listens at", 1),
    "socket.sendto": ("sends to", 1),
    "sqlite3.connect": ("opens the database", 0),
    "_thread.start_new_thread": ("starts a thread", None),
    "_thread.start_joinable_thread": ("starts a thread", None),
}

_FILE_CLOCK_TICK = 0.016
_PLAIN = io.BufferedWriter, io.BufferedRandom
_SET_UP, _CLEAN_UP = "running again, the set-up", "as it stops, the program"


class Effects:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._is_hooked = False
        # Who is acting, while effects are being watched.
        self._actor: str | None = None
        self._announced: set[tuple[str, object]] = set()
        # A file written since this time, or once put back, is the main loop's work rather than the set-up's.
        self._set_up_ended = 0.0
        self._outputs: set[Path] = set()
        self._touched: set[Path] = set()
        self._copies: dict[Path, Path] = {}
        self._folder: Path | None = None
        self._films: set[Path] = set()

    def end_of_set_up(self) -> None:
        self._set_up_ended = time.time()
        time.sleep(_FILE_CLOCK_TICK)  # so that whatever is written next has a later time

    def watch_set_up(self) -> None:
        """Announce every effect, and keep the main loop's files safe, until `settle`."""
        self._watch(_SET_UP)

    def watch_clean_up(self) -> None:
        """Announce what `finally` and `with` do as the program unwinds, since its end will do that again."""
        if self._actor is None:
            self._watch(_CLEAN_UP)

    def _watch(self, actor: str) -> None:
        if not self._is_hooked:  # not before it is needed: a hook slows every `id()`, and is there for good
            self._is_hooked = True
            sys.addaudithook(self._hook())
        self._actor = actor
        self._announced.clear()
        self._touched.clear()

    def flush(self) -> None:
        """Write out what the stopped run has buffered."""
        self._actor = None
        for file, _ in _open_files():
            with suppress(OSError):
                file.flush()

    def settle(self) -> None:
        """Stop watching, and put back the files that the main loop had written."""
        self._actor = None
        if self._folder is None:
            return
        streams = [(file, path) for file, path in _open_files() if path in self._copies]
        texts = [(file, path) for file, path in streams if isinstance(getattr(file, "buffer", None), _PLAIN)]
        # What is being encoded, such as an archive or a film, cannot be carried on from another's last byte.
        encoded = {path for _, path in streams} - {path for _, path in texts} | self._films
        for file, _ in texts:
            file.flush()
        for path, copy in self._copies.items():
            if path in encoded:
                names = (path.with_name(f"{path.stem}-{count}{path.suffix}") for count in itertools.count(1))
                earlier = shutil.copy2(copy, next(name for name in names if not name.exists()))
                self._say(f"{_short(path)} starts afresh; what it held is in {_short(Path(earlier))}")
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(copy, path)
                self._outputs.add(path)
        for file, _ in texts:
            file.seek(0, os.SEEK_END)
        if kept := [_short(path) for path in self._copies if path not in encoded]:
            self._say(f"put back as before: {', '.join(kept[:3])}" + f" and {len(kept) - 3} more" * (len(kept) > 3))
        shutil.rmtree(self._folder)
        self._folder, self._copies, self._films = None, {}, set()

    def _hook(self) -> Callable[[str, tuple[Any, ...]], None]:
        watched = frozenset(_ON_FILES | _ON_THE_WORLD)

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in watched and self._actor:
                with self._unwatched() as actor:
                    self._on_event(actor, event, arguments)

        return hook

    @contextmanager
    def _unwatched(self) -> Iterator[str]:
        actor, self._actor = self._actor, None
        try:
            yield actor or ""
        finally:
            self._actor = actor

    def _on_event(self, actor: str, event: str, arguments: tuple[Any, ...]) -> None:
        if event.startswith("_thread.") and "glisk-" in repr(getattr(arguments[0], "__self__", None)):
            return  # a thread of Glisk's own
        if event in _ON_THE_WORLD:
            verb, index = _ON_THE_WORLD[event]
            self._announce(actor, verb, "" if index is None else str(arguments[index]))
            return
        verb, index = _ON_FILES[event]
        is_reading = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        in_tree = event == "os.remove" and arguments[1] != -1  # a step of `rmtree`, which has been announced
        if is_reading or in_tree or isinstance(arguments[index], int):
            return
        path = Path(os.fsdecode(arguments[index])).resolve()
        if "__pycache__" in path.parts or path.is_char_device():
            return
        if event == "glisk.record":
            self._films.add(path)
        files = [path] if not path.is_dir() else path.rglob("*") if event == "shutil.rmtree" else []
        sources = [Path(os.fsdecode(arguments[0])).resolve()] if event == "os.rename" else []
        kept = [file for file in (*files, *sources) if actor == _SET_UP and self._keep(file)]
        self._announce(actor, verb, _short(path) + f" (a copy is in {self._folder} meanwhile)" * bool(kept))

    def _keep(self, path: Path) -> bool:
        """Copy a file of the main loop's aside, before set-up first touches it."""
        if path not in self._touched and path.is_file():
            if path in self._outputs or path.stat().st_mtime >= self._set_up_ended:
                self._folder = self._folder or Path(tempfile.mkdtemp(prefix="glisk-restart-"))
                self._copies[path] = Path(shutil.copy2(path, self._folder / f"{len(self._copies)}-{path.name}"))
        self._touched.add(path)
        return path in self._copies

    def _announce(self, actor: str, verb: str, subject: str) -> None:
        if (verb, subject) not in self._announced or not subject or verb == "runs":
            self._announced.add((verb, subject))
            self._say(f"{actor} {verb} {subject}".rstrip())


def _open_files() -> list[tuple[Any, Path]]:
    """The files that Python has open for writing, buffered or not."""
    kinds = {io.TextIOWrapper, io.FileIO, *_PLAIN}
    found = []
    for file in [each for each in gc.get_objects() if type(each) in kinds]:
        with suppress(ValueError, AttributeError, TypeError):  # closed, or no file on disk
            if file.writable():
                found.append((file, Path(os.fsdecode(file.name)).resolve()))
    return found


def _short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
