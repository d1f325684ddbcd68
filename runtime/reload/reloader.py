"""Chooses the moment for a reload, tells of its outcome, and pauses a program that fails after one."""

from __future__ import annotations

import ast
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from types import CodeType, FrameType, ModuleType

from glisk.runtime import frames, stream
from glisk.runtime.reload import hooks, loading, reports
from glisk.runtime.reload.attempt import MemoryTest, Restart, Source
from glisk.runtime.reload.edit import Edit
from glisk.runtime.reload.imprints import imprints
from glisk.runtime.reload.outline import Outline
from glisk.runtime.reload.pause import is_expected, pause
from glisk.runtime.reload.rewriting import is_trip
from glisk.runtime.reload.running import Places
from glisk.runtime.reload.scopes import contents
from glisk.runtime.reload.watcher import Superseded, WatchedFile, Watcher
from glisk.transpiler.errors import GliskError

# How long a save waits for the main loop to come round, before it is applied in the middle of a trip.
_PATIENCE_SECONDS = 1.0


class Reloader(stream.Consumer, hooks.Supervisor):
    def __init__(self) -> None:
        self._applied: dict[WatchedFile, Outline] = {}
        self._settled = defaultdict[ModuleType, dict[str, Hashable]](dict)
        self._places: Places = {}
        self._renames: dict[str, str] = {}
        self.is_pending = self._busy = self._can_restart = False
        # How many saves have taken effect, in place or by a restart.
        self.count = 0
        self._saved_at, self._frames_waited = 0.0, 0
        # Surrounds all that a reload assigns, so that a restart can tell that from what the program did.
        # It may give a test of whether the program has changed an array since its set-up.
        self.around_reload: Callable[[], AbstractContextManager[MemoryTest | None]] = nullcontext
        # Called as an outermost loop begins, which a restart may have to come back to.
        self.before_loop: Callable[[], None] = lambda: None
        hooks.supervisor = self
        loading.rewrite_imports()
        frames.listeners.append(self._on_frame)
        self._watcher = Watcher(self._on_save, self._on_tick)
        self._arm()

    def compile_main(self, tree: ast.Module, module: ModuleType) -> CodeType:
        """Compile the main script, for a caller that runs it again after a `Restart`."""
        self._can_restart = True
        return loading.compile_module(tree, module)

    def start_afresh(self) -> None:
        """Forget the program's modules, which a restart is about to import again."""
        self._watcher.forget()
        for remembered in (self._applied, self._settled, self._places, self._renames):
            remembered.clear()
        self.is_pending = False
        self.count += 1
        self._arm()

    def before_call(self) -> None:
        if self._busy:
            return
        if not self.is_pending:
            self._get_ready()
            self._disarm()
        elif not any(window.frame for window in frames.running_windows()) and not self._can_wait():
            self._reload(is_mid_call=True)
        elif hooks.running:
            stream.unsubscribe(self)  # until the next tick, or the rest of the trip would be slow

    def on_loop(self, loop: hooks.RunningLoop) -> None:
        if loop.is_inner:
            return
        if not hooks.running:
            self.before_loop()
        loop.settled = imprints({name: contents(cell) for name, cell in loop.cells.items()})
        for file in self._watcher.files():
            if loop.frame.f_globals is vars(file.module) and loop.frame.f_code.co_name == "<module>":
                self._settled[file.module] = imprints(vars(file.module))
            elif not self._settled[file.module]:
                self._settled[file.module] |= imprints(vars(file.module))

    def between_trips(self) -> None:
        if not self._busy:
            self._reload()

    def on_error(self, error: Exception) -> bool:
        if self._busy or not self.count or is_expected(error, self._tree_of):
            return False
        while True:
            try:
                return pause(error, lambda: self.is_pending and self._reload(stands="Not reloaded; still paused."))
            except Exception as later:  # from a statement that the save added
                error = later

    def _tree_of(self, frame: FrameType) -> ast.Module | None:
        """A loop's trips run the newest code, and the calls around them that which was imported."""
        for file in self._watcher.files():
            if vars(file.module) is frame.f_globals:
                is_newest = is_trip(frame.f_code) and file in self._applied
                return self._applied[file].tree if is_newest else ast.parse(file.imported)
        return None

    def _on_save(self) -> None:
        """Runs on the watcher's thread."""
        if not self.is_pending:
            self._saved_at, self._frames_waited = time.monotonic(), 0
        self.is_pending = True
        self._arm()

    def _on_tick(self) -> None:
        if self.is_pending:
            self._arm()

    def _arm(self) -> None:
        """Look in at the next call of a kernel. The rest of the time, calls have nothing to check."""
        stream.subscribe(self)

    def _disarm(self) -> None:
        stream.unsubscribe(self)
        self._on_tick()

    def _get_ready(self) -> None:
        """At the program's first call, outline its files."""
        for file in set(self._watcher.files()).difference(self._applied):
            with suppress(SyntaxError, GliskError):
                self._source(file, file.imported).old.warm_up()

    def _on_frame(self, frame: frames.Frame) -> None:
        if self.is_pending and not self._busy:
            self._frames_waited += 1
            if not hooks.running or (self._frames_waited > 2 * len(frames.open_windows) and not self._can_wait()):
                self._reload()

    def _can_wait(self) -> bool:
        """Between a main loop's trips, no function is part of the way through its old code."""
        is_patient = time.monotonic() < self._saved_at + _PATIENCE_SECONDS or not hooks.is_main_thread()
        return bool(hooks.running) and is_patient

    def _reload(self, is_mid_call: bool = False, stands: str = "Not reloaded; the old code is still running.") -> bool:
        self.is_pending, self._busy, start = False, True, time.perf_counter()
        try:
            with self.around_reload() as has_changed:
                edit = self._apply(is_mid_call)
                failure = edit.run_effects(has_changed)
        except Superseded:
            self.is_pending = True
            return False
        except (Exception, Restart) as error:
            if isinstance(error, Restart) and self._can_restart and hooks.is_main_thread():
                raise
            frames.overlay = f"{stands}\n{reports.describe_refusal(error)}"
            reports.say(frames.overlay)
            return False
        else:
            frames.overlay = None
            self.count += 1
            reports.say(f"reloaded in {time.perf_counter() - start:.2f} s: {edit.summary()}")
        finally:
            self._busy = False
            self._watcher.any_file_counts = frames.overlay is not None
            self._disarm()
        if failure:
            raise failure
        return True

    def _apply(self, is_mid_call: bool) -> Edit:
        saves = {file: file.saved for file in self._watcher.files()}
        try:
            return self._apply_saves(saves, is_mid_call)
        except (Exception, Restart):
            self._watcher.confirm(saves)
            raise

    def _apply_saves(self, saves: dict[WatchedFile, bytes], is_mid_call: bool) -> Edit:
        sources = {file: self._source(file, content) for file, content in saves.items()}
        edit = Edit(list(sources.values()), self._settled, is_mid_call)
        try:
            self._places = edit.apply(self._places, lambda: self._watcher.confirm(saves))
        except Restart as restart:
            restart.renames = _chained(self._renames, edit.renames)
            raise
        self._renames = _chained(self._renames, edit.renames)
        self._applied |= {file: source.new for file, source in sources.items()}
        return edit

    def _source(self, file: WatchedFile, content: bytes) -> Source:
        is_main = file.module is sys.modules.get("__main__")
        if file not in self._applied:
            self._applied[file] = Outline(file.path, file.imported, is_main)
        old = self._applied[file]
        return Source(file.module, old, old if content == old.content else Outline(file.path, content, is_main))


def _chained(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    """The latest name for each earlier one, after two lots of renames."""
    return {was: second.get(now, now) for was, now in first.items() if was not in second} | second


@cache
def watch() -> Reloader:
    """Start watching the program's files, for as long as the process lasts."""
    return Reloader()
