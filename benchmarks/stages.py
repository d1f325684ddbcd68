"""Where the time goes between a save and the first new frame, for `reload.py` and `restart.py`."""

import statistics
import time
from collections import defaultdict
from typing import Any

from glisk.runtime.launch.kernel import Kernel
from glisk.runtime.reload import originals
from glisk.runtime.reload.reloader import Reloader
from glisk.runtime.reload.restart.restarter import Restarter
from glisk.runtime.session import Session
from glisk.transpiler import pipeline


class Stages:
    """Each moment belongs to one stage. Most begin as a function of Glisk's does, and some end with it."""

    def __init__(self) -> None:
        self._saves: list[defaultdict[str, float]] = []
        self._stage: str | None = None
        self._since = 0.0
        del originals.contents[__file__]  # or a restart would take the wrappers' frames for the program's
        self._around(Reloader, "_on_save", "last old frame", "last old frame")
        self._around(Reloader, "_reload", "patching", "new frame")
        self._around(Restarter, "_stop", "saving state", "clearing")
        self._around(Reloader, "start_afresh", "set-up", "set-up")
        self._around(Reloader, "on_loop", "unseen frame", "unseen frame")
        self._around(Restarter, "_resume", "restoring state", "new frame")
        self._around(Kernel, "_trace_varying", "tracing")
        self._around(pipeline, "compile_kernel", "passes")
        self._around(Session, "programs", "driver")

    def saving(self) -> None:
        self._saves.append(defaultdict(float))
        self._stage, self._since = "noticing", time.perf_counter()

    def shown(self) -> None:
        self._enter(None)

    def report(self, name: str) -> None:
        """Print the saves since the last report."""
        saves, self._saves = self._saves, []
        totals = [sum(save.values()) for save in saves]
        print(f"{name:14}first {totals[0]:.3f}, median {statistics.median(totals):.3f}, worst {max(totals):.3f}")
        medians = {stage: statistics.median(save[stage] for save in saves) for stage in list(saves[-1])}
        print(" " * 14 + ", ".join(f"{stage} {seconds:.3f}" for stage, seconds in medians.items()))

    def _enter(self, stage: str | None) -> None:
        if self._stage is not None:
            now = time.perf_counter()
            self._saves[-1][self._stage] += now - self._since
            self._stage, self._since = stage, now

    def _around(self, owner: object, name: str, during: str, after: str | None = None) -> None:
        function = getattr(owner, name)

        def timed(*arguments: Any, **keywords: Any) -> Any:
            before = self._stage
            self._enter(during)
            try:
                return function(*arguments, **keywords)
            finally:
                self._enter(after or before)

        setattr(owner, name, timed)
