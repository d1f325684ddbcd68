"""Which of a kernel's tasks may be scheduled again, together with those of other calls."""

from __future__ import annotations

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.optimise.tasks import number_tasks
from glisk.transpiler.policy import SEQUENCE_PASSES
from glisk.transpiler.target import Fault


def weavable(optimised: list[ir.Task], scheduled: list[ir.Task], compilation: Compilation) -> dict[str, ir.Task]:
    """By name, the tasks that became one dispatch each, and would give the same results in another."""
    if compilation.gate or not any(map(compilation.enables, SEQUENCE_PASSES)):
        return {}
    sources = {task.name: task for task in number_tasks(optimised, compilation)}
    doubled = {task.name.rpartition("_")[0] for task in scheduled if task.name not in sources}
    is_unsteady = compilation.fast_math and Fault.UNSTEADY_ROUNDING in compilation.target.faults
    return {
        task.name: source
        for task in scheduled
        if (source := sources.get(task.name)) and task.name not in doubled and not _threads_cooperate(source, task)
        if not (is_unsteady and _rounds(source))
    }


def _threads_cooperate(source: ir.Task, scheduled: ir.Task) -> bool:
    loop = access.parallel_loop(source)
    return loop is not None and (
        scheduled.group_size == 1 or access.effects(scheduled.body).has_barrier or access.manages_threads(loop)
    )


def _rounds(task: ir.Task) -> bool:
    computed = (node for node in ir.walk(task.body) if isinstance(node, ir.Op | ir.Call))
    return any(isinstance(node, ir.Call) or node.type.scalar.is_float for node in computed)
