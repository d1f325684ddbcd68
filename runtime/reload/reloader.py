"""Applies saved files at a safe moment: all of an edit, once every kernel that it reaches has compiled, or none."""

from __future__ import annotations

import sys
import time
import traceback
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from glisk.runtime import frames, session, stream
from glisk.runtime.launch.kernel import Kernel, kernels_in_use
from glisk.runtime.launch.variants import Family, Variant
from glisk.runtime.reload import functions, host
from glisk.runtime.reload.attempt import Attempt, Source
from glisk.runtime.reload.constants import Launched, update_constants
from glisk.runtime.reload.outline import Key, Outline, Statement, attributes
from glisk.runtime.reload.removals import check_complete, drop_overrides
from glisk.runtime.reload.watcher import WatchedFile, Watcher
from glisk.transpiler.errors import GliskError
from glisk.transpiler.frontend import source as source_text
from glisk.transpiler.frontend.function import Definition, Function
from glisk.transpiler.ir import Position


@dataclass
class _Applied:
    """What is in effect of one file."""

    content: bytes
    outline: Outline
    running: dict[Key, Statement]


class _Recompiled(NamedTuple):
    kernel: Kernel
    family: Family
    variant: Variant
    replaced: list[Variant]


class _Blocked(Exception):
    """A save has edits that only a restart can apply."""


class Reloader(stream.Consumer):
    def __init__(self) -> None:
        self._applied: dict[WatchedFile, _Applied] = {}
        # Obstacles that the user has been told of. They no longer hold up the rest of a save.
        self._reported: set[Hashable] = set()
        self._pending = self._busy = False
        # Surrounds all that a reload assigns, so that a restart can tell that from what the program did.
        self.around_reload: Callable[[], AbstractContextManager[None]] = nullcontext
        frames.listeners.append(self._on_frame)
        self._watcher = Watcher(self._on_save)
        self._arm()

    def start_afresh(self) -> None:
        """Forget the program's modules, which a restart is about to import again."""
        self._watcher.forget()
        self._applied.clear()
        self._pending = False
        self._arm()

    def _on_save(self) -> None:
        """Runs on the watcher's thread."""
        self._pending = True
        self._arm()

    def _arm(self) -> None:
        """Look in at the next call of a kernel. The rest of the time, calls have nothing to check."""
        stream.subscribe(self)

    def _disarm(self) -> None:
        stream.unsubscribe(self)
        if self._pending:
            self._arm()

    def before_call(self) -> None:
        if self._busy:
            raise Launched
        if not self._pending:
            # The program's first call: outline its files now, so that the first save is as quick as the rest.
            for file in set(self._watcher.files()).difference(self._applied):
                with suppress(SyntaxError, GliskError):
                    self._source(file, file.imported)
            self._disarm()
        elif not any(window.running and window.frame for window in frames.open_windows):
            self._reload()

    def _on_frame(self, frame: frames.Frame) -> None:
        if self._pending and not self._busy:
            self._reload()

    def _reload(self) -> None:
        self._pending, self._busy = False, True
        self._arm()
        start, attempt = time.perf_counter(), Attempt()
        try:
            with self.around_reload():
                report = self._apply(attempt)
        except BaseException as error:
            attempt.roll_back()
            if not isinstance(error, Exception):
                raise
            frames.overlay = f"Not reloaded; the old code is still running.\n{_describe(error)}"
            _say(frames.overlay)
        else:
            frames.overlay = None
            _say(f"reloaded in {time.perf_counter() - start:.2f} s: {report}")
        finally:
            self._busy = False
            self._watcher.any_file_counts = frames.overlay is not None
            self._disarm()

    def _apply(self, attempt: Attempt) -> str:
        contents = {file: file.saved for file in self._watcher.files()}
        sources = [self._source(file, content) for file, content in contents.items()]
        saved = [source for source in sources if source.new is not source.old]
        for source in saved:
            check_complete(source, sources)
            source_text.remember(source.new.path, source.new.lines)
        for source in sources:
            host.hold_back_host_edits(source, attempt)
        update_constants(sources, attempt)
        for source in saved:
            drop_overrides(source, attempt)
        redefined = [each for source in sources for each in functions.redefine(source, attempt)]
        for source in saved:
            functions.refresh_host_functions(source, attempt)
        if not self._reported.issuperset(attempt.obstacles):
            self._reported = set(attempt.obstacles)
            raise _Blocked(_list_obstacles(attempt, "Restart to apply this. Later saves will apply everything else."))
        for function, old, differs in redefined:
            if not differs:
                function.definition.revision = old.revision
        compiled = _recompile(attempt, {function for function, _, differs in redefined if differs})

        # Nothing can fail from here on.
        _follow_lines([(old, function.definition) for function, old, differs in redefined if not differs])
        for kernel, family, variant, replaced in compiled:
            kernel._adopt(family, variant, replaced)
        session.current().forget_launches()
        for (file, content), source in zip(contents.items(), sources, strict=True):
            running = {key: each for key, each in source.new.statements.items() if key not in source.held_back}
            running |= {key: each for key, each in source.running.items() if key in source.held_back}
            self._applied[file] = _Applied(content, source.new, running)
        self._reported = set(attempt.obstacles)
        return _summary(attempt, compiled)

    def _source(self, file: WatchedFile, content: bytes) -> Source:
        if file not in self._applied:
            outline = Outline(file.path, file.imported)
            self._applied[file] = _Applied(file.imported, outline, outline.statements)
        applied = self._applied[file]
        new = applied.outline if content == applied.content else Outline(file.path, content)
        return Source(file.module, applied.outline, new, applied.running)


@cache
def watch() -> Reloader:
    """Start watching the program's files, for as long as the process lasts."""
    return Reloader()


def _recompile(attempt: Attempt, changed: set[Function]) -> list[_Recompiled]:
    holders = {(id(each), name) for holder, name in attempt.changed for each in (holder, vars(holder))}
    # What is read through an instance has no one holder.
    of_classes = {name for holder, name in attempt.changed if isinstance(holder, type)}

    def is_stale(kernel: Kernel, variant: Variant) -> bool:
        used = {kernel, *variant.functions}
        if not (changed.isdisjoint(used) and holders.isdisjoint(variant.names)):
            return True
        return bool(of_classes) and any(of_classes & attributes(f.definition.node) for f in used)

    compiled = []
    for kernel in sorted(kernels_in_use(), key=lambda kernel: kernel.definition.code.co_firstlineno):
        if kernel in changed:
            attempt.note(kernel, "_parameters", kernel._parameters)
            attempt.note(kernel, "_repeats", kernel._repeats)
            kernel._prepare()
        for family in list(kernel._families.values()):
            stale = [variant for variant in family.variants if is_stale(kernel, variant)]
            templates = {position: recall() for position, recall in family.templates.items()}
            if stale and family.key in kernel._families:  # or one of those has just died
                match = kernel._compile(family.key, templates, stale[0].first_call(), family.changing)
                compiled.append(_Recompiled(kernel, family, match.variant, stale))
    return compiled


def _follow_lines(redefined: Sequence[tuple[Definition, Definition]]) -> None:
    """Keep the errors that compiled kernels raise pointing at the right lines."""
    families = [family for kernel in kernels_in_use() for family in list(kernel._families.values())]
    variants = [variant for family in families for variant in family.variants]
    logs = [plan.log for variant in variants for plan in variant.plans if plan.log]
    moves = {a: b for old, new in redefined if logs for a, b in functions.moved_positions(old, new).items()}
    for log in logs:
        for message in (*log.reports.messages, *log.reports.warnings):
            if message.position is not None and (now := log.position(message)) is not None:
                log.moved[message.position] = moves.get(now, now)


def _summary(attempt: Attempt, compiled: Sequence[_Recompiled]) -> str:
    names = ", ".join(dict.fromkeys(each.kernel.__name__ for each in compiled))
    lines = [f"compiled {names}" if compiled else "nothing to compile"]
    constants = dict.fromkeys(name for holder, name in attempt.changed if not callable(getattr(holder, name)))
    if constants and not compiled:
        lines.append(f"No kernel in use reads {', '.join(constants)}, and host code that has run is not run again.")
    if attempt.outdated:
        lines.append(f"Host code made {', '.join(attempt.outdated)} from the old values; that needs a restart.")
    if attempt.obstacles:
        lines.append(_list_obstacles(attempt, "This is still waiting for a restart."))
    return "\n".join(lines)


def _list_obstacles(attempt: Attempt, advice: str) -> str:
    return "\n".join([*map(str, attempt.obstacles.values()), advice])


def _describe(error: Exception) -> str:
    if isinstance(error, GliskError | _Blocked):
        return str(error)
    if isinstance(error, SyntaxError) and error.filename and error.lineno and error.text:
        text, column = error.text.rstrip(), max((error.offset or 1) - 1, 0)
        end = (error.end_offset or 0) - 1 if error.end_lineno == error.lineno else len(text)
        position = Position(error.filename, error.lineno, column, max(end, column + 1), text)
        return str(GliskError(f"{type(error).__name__}: {error.msg}", position))
    return "".join(traceback.format_exception_only(error)).rstrip()


def _say(text: str) -> None:
    print(f"Glisk: {text}", file=sys.stderr, flush=True)
