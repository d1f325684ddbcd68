"""Choose how a task runs on this device."""

from __future__ import annotations

from collections.abc import Callable

from glisk.transpiler import ir
from glisk.transpiler.capabilities import Capabilities
from glisk.transpiler.options import Options
from glisk.transpiler.passes import access, threads


def schedule(task: ir.Task, options: Options, capabilities: Capabilities, note: Callable[[str], None]) -> ir.Task:
    loop = access.parallel_loop(task)
    if loop is None:
        return task
    group_size = (loop.group_size or 128) if access.manages_threads(loop) else 128
    grid = threads.flatten(task, loop, group_size, options, capabilities)
    return threads.distribute(task, grid, options, capabilities)
