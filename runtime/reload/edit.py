"""Applies the saved files to the running program: all of an edit, once all that it reaches has compiled, or none."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from types import ModuleType

import numpy as np

from glisk.runtime import session
from glisk.runtime.launch.kernel import kernels_in_use
from glisk.runtime.reload import loading, syntax
from glisk.runtime.reload.attempt import Attempt, MemoryTest, Restart, Source
from glisk.runtime.reload.effects import Effects
from glisk.runtime.reload.functions import Functions
from glisk.runtime.reload.instances import Instances
from glisk.runtime.reload.kernels import Kernels
from glisk.runtime.reload.removals import check_complete, drop_overrides
from glisk.runtime.reload.replay import Replay
from glisk.runtime.reload.running import Places, Running, SetUp
from glisk.runtime.reload.scopes import Scope
from glisk.transpiler.errors import GliskError
from glisk.transpiler.frontend import source as source_text


class Edit:
    """`settled` has what each module's variables were once it was set up. `is_mid_call` if a kernel is being called."""

    def __init__(
        self, sources: list[Source], settled: Mapping[ModuleType, dict[str, Hashable]], is_mid_call: bool
    ) -> None:
        self._sources, self._settled, self._is_mid_call = sources, settled, is_mid_call
        self._attempt = Attempt(sources)
        self.renames = self._attempt.renames
        self._compiled: list[str] = []
        self._resigned: list[str] = []

    def apply(self, places: Places, confirm: Callable[[], None]) -> Places:
        """Gives where the running code stands in the new files. If it or `confirm` raises, nothing has changed."""
        attempt = self._attempt
        try:
            running, functions, kernels = self._try(places)
            confirm()
        except BaseException as error:
            attempt.roll_back()
            attempt.close()
            session.current().forget_launches()
            if isinstance(error, Exception) and not isinstance(error, GliskError):  # not a fault that the file has
                raise Restart(f"patching the program failed with {type(error).__name__}: {error}") from error
            raise
        self._compiled = kernels.commit(functions.redefined)
        self._resigned = [kernel.__name__ for kernel in kernels.resigned]
        for action in attempt.on_success:
            action()
        return running.new_places

    def run_effects(self, has_changed: MemoryTest | None) -> Exception | None:
        """Run the statements that cannot be undone. Gives the first error."""
        failure = None
        self._attempt.has_changed = has_changed
        for effect in self._attempt.effects:
            try:
                effect()
            except Exception as error:
                failure = failure or error
        self._attempt.close()
        return failure

    def summary(self) -> str:
        attempt = self._attempt
        done = {
            "compiled": self._compiled,
            "replaced": [*attempt.replaced, *self._resigned],
            "set": attempt.assigned,
            "defined": attempt.defined,
        }
        parts = [f"{verb} {', '.join(dict.fromkeys(names))}" for verb, names in done.items() if names]
        first = "; ".join(parts) or ("nothing to compile" if not attempt.resized else "changed arrays")
        resized = [f"{', '.join(dict.fromkeys(names))}: {change}" for change, names in attempt.resized.items()]
        return "\n  ".join([first, *resized, *dict.fromkeys(attempt.notes)])

    def _try(self, places: Places) -> tuple[Running, Functions, Kernels]:
        attempt, saved = self._attempt, [source for source in self._sources if source.is_saved]
        for source in saved:
            check_complete(source, self._sources)
            source_text.remember(source.new.path, source.new.lines)
            loading.give_hooks(source.module)
        kernels, functions, running = Kernels(attempt), Functions(attempt), Running(attempt, places)
        effects = Effects(attempt, kernels.simulated_memory)
        instances = Instances(attempt, functions, effects)
        functions.swap_host_code()
        for source in saved:
            drop_overrides(source, attempt)
        for set_up in (*(self._module(source, running) for source in self._sources), *running.calls):
            if set_up.scope.source.is_saved or attempt.changed or attempt.altered:
                is_state = functools.partial(_is_state, set_up)
                Replay(instances.context, set_up.scope, set_up.old, set_up.new, is_state=is_state).run()
        functions.update_rest()
        instances.update_rest()
        running.replace_loops()
        kernels.compile(functions)
        if kernels.resigned and self._is_mid_call:
            raise Restart(f"`{kernels.resigned[0].__name__}` takes other arguments than the running code passes")
        return running, functions, kernels

    def _module(self, source: Source, running: Running) -> SetUp:
        whole = SetUp(Scope(source), source.old.statements, source.new.statements)
        set_up = running.modules.get(id(vars(source.module)), whole)
        set_up.scope.settled = self._settled[source.module]
        return set_up


def _is_state(set_up: SetUp, name: str) -> bool:
    """Whether the program looks as if it changes a variable, when there is no earlier value to compare."""
    outline = set_up.scope.source.old
    if name in set_up.variables or name in outline.shared_variables:
        return True
    kernels = {kernel.__name__ for kernel in kernels_in_use()}
    return isinstance(set_up.scope.get(name), np.ndarray) and name in syntax.given(outline.tree, kernels)
