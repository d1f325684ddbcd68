"""The order of the passes, from a kernel's IR to its shaders."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compiled import CompiledKernel
from glisk.transpiler.emit import emit_task
from glisk.transpiler.ir.verify import verify
from glisk.transpiler.lower.checks import add_checks
from glisk.transpiler.lower.loop_limit import probe_loop_limit
from glisk.transpiler.lower.random import lower_random
from glisk.transpiler.lower.reports import lower_reports
from glisk.transpiler.optimise.cache import cache_global_cells
from glisk.transpiler.optimise.dead_code import remove_dead_code
from glisk.transpiler.optimise.demote import demote_atomics
from glisk.transpiler.optimise.fuse import fuse_tasks
from glisk.transpiler.optimise.hoist import hoist_invariants
from glisk.transpiler.optimise.simplify import simplify, simplify_functions
from glisk.transpiler.optimise.tasks import split_into_tasks
from glisk.transpiler.options import Options
from glisk.transpiler.schedule.scheduler import Scheduler
from glisk.transpiler.target import Target

_TASK_PASSES: dict[str, Callable[[ir.Task, Options], ir.Task]] = {
    "hoist": hoist_invariants,
    "cache": cache_global_cells,
    "demote": demote_atomics,
}
OPTIONAL_PASSES = (
    *("cse", "forward", "hoist", "cache", "demote", "fuse"),
    *("reduce", "privatise", "tile", "split", "merge", "transpose", "vectorise", "coarsen", "shape", "batch"),
)


class _Run:
    """One kernel's trip through the passes."""

    def __init__(self, options: Options, target: Target) -> None:
        self.options, self.target, self.capabilities = options, target, target.capabilities
        self.applied: set[str] = set()

    def checked(self, body: ir.Block, after: str) -> ir.Block:
        if self.options.verify:
            verify(body, after)
        return body

    def tasks(self, kernel: ir.Kernel) -> list[ir.Task]:
        body = self.checked(kernel.body, "the front end")
        if self.options.debug or self.options.check_out_of_bound:
            body = self.checked(add_checks(body, self.options), "checks")
        body = self.checked(simplify(body, self.options, self.applied.add), "forward")
        body = self.checked(simplify_functions(body, self.options), "functions")
        tasks = split_into_tasks(replace(kernel, body=body), self.options)
        fused = fuse_tasks(tasks, self.options, self.capabilities) if self.options.enables("fuse") else tasks
        if len(fused) < len(tasks):
            self.applied.add("fuse")
        return [task if task in tasks else self._tidied(task) for task in fused]

    def _tidied(self, task: ir.Task) -> ir.Task:
        return task.with_body(self.checked(simplify(task.body, self.options, self.applied.add), "forward"))

    def optimised(self, task: ir.Task) -> ir.Task:
        original = self.checked(task.body, "splitting into tasks")
        for name, run in _TASK_PASSES.items():
            if self.options.enables(name) and (changed := run(task, self.options)) is not task:
                task = changed
                self.applied.add(name)
                self.checked(task.body, name)
        return task if task.body is original else self._tidied(task)

    def scheduled(self, task: ir.Task, number: int) -> Iterator[ir.Task]:
        scheduler = Scheduler(self.options, self.target, self.applied.add)
        for version in scheduler.schedule(lower_random(task, number, self.options)):
            version = version.with_body(self.checked(remove_dead_code(version.body), "scheduling"))
            yield probe_loop_limit(version, self.capabilities) if self.capabilities.loop_limit else version


def compile_kernel(kernel: ir.Kernel, options: Options, target: Target) -> CompiledKernel:
    run = _Run(options, target)
    tasks = [run.optimised(task) for task in run.tasks(kernel)]
    if len(tasks) > 1:
        tasks = [replace(task, name=f"{kernel.name}_{number}") for number, task in enumerate(tasks)]
    scheduled = [version for number, task in enumerate(tasks) for version in run.scheduled(task, number)]
    lowered, reports = lower_reports(scheduled)
    written = {root for task in lowered for root in access.effects(task.body).writes if isinstance(root, ir.Array)}
    return CompiledKernel(
        kernel.name,
        tuple(emit_task(task, options, target) for task in lowered),
        frozenset(written),
        frozenset(run.applied),
        tuple(scheduled),
        reports,
    )
