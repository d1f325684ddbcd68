"""The one table of passes, from a kernel's IR to its shaders."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from operator import is_
from typing import NamedTuple, TypeVar

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.assumptions import Assumptions
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.compiled import CompiledKernel, CompiledTask
from glisk.transpiler.emit import emit_task
from glisk.transpiler.ir.verify import Stage, verify
from glisk.transpiler.lower.addresses import lay_out
from glisk.transpiler.lower.bindings import BoundTask, assign_buffers
from glisk.transpiler.lower.checks import add_checks
from glisk.transpiler.lower.contract import contract_products
from glisk.transpiler.lower.driver_load import keep_loops_rolled, refuse_overload, spill_local_arrays
from glisk.transpiler.lower.extremes import defer_nan_tests
from glisk.transpiler.lower.gate import add_gate
from glisk.transpiler.lower.guards import lower_guards
from glisk.transpiler.lower.legalise import legalise
from glisk.transpiler.lower.lockstep import run_in_lockstep
from glisk.transpiler.lower.loop_limit import needs_a_probe, probe_loop_limit
from glisk.transpiler.lower.nans import add_nan_checks
from glisk.transpiler.lower.random import lower_random
from glisk.transpiler.lower.reports import lower_reports
from glisk.transpiler.lower.roll import roll_tensors
from glisk.transpiler.lower.rounding import pin_rounding
from glisk.transpiler.lower.sampling import choose_filtering
from glisk.transpiler.lower.slices import slice_serial_task
from glisk.transpiler.lower.tables import choose_tables
from glisk.transpiler.lower.windows import split_large_arrays
from glisk.transpiler.lower.wrapping import wrap_integers
from glisk.transpiler.lower.zeros import hide_zeros
from glisk.transpiler.optimise.cache import cache_global_cells
from glisk.transpiler.optimise.dead_code import prune
from glisk.transpiler.optimise.demote import demote_atomics
from glisk.transpiler.optimise.fuse import fuse_tasks
from glisk.transpiler.optimise.hoist import hoist_invariants
from glisk.transpiler.optimise.reroll import reroll
from glisk.transpiler.optimise.simplify import simplify, simplify_functions
from glisk.transpiler.optimise.tasks import number_tasks, split_into_tasks
from glisk.transpiler.options import Options
from glisk.transpiler.pauses import allow_pause
from glisk.transpiler.policy import SEQUENCE_PASSES
from glisk.transpiler.schedule.batch import batch_gathers
from glisk.transpiler.schedule.coarsen import coarsen
from glisk.transpiler.schedule.grid import Grid
from glisk.transpiler.schedule.merge import merge_scatters
from glisk.transpiler.schedule.privatise import privatise_arrays
from glisk.transpiler.schedule.reduce import privatise_reductions
from glisk.transpiler.schedule.serial import serialise, serialise_wide_atomics
from glisk.transpiler.schedule.shape import shape_groups
from glisk.transpiler.schedule.split import split_among_lanes
from glisk.transpiler.schedule.spread import spread_sums
from glisk.transpiler.schedule.sweeps import Sweeps, find_sweeps
from glisk.transpiler.schedule.threads import distribute, make_grid
from glisk.transpiler.schedule.tile import tile
from glisk.transpiler.schedule.vectorise import vectorise
from glisk.transpiler.schedule.weavable import weavable
from glisk.transpiler.target import Target

# The forms that one part of a kernel takes on its way.
Unit = ir.Task | Grid | Sweeps | BoundTask
U = TypeVar("U", bound=Unit)
Run = Callable[[Sequence[Unit], Compilation], Sequence[Unit]]


class Pass(NamedTuple):
    name: str
    # What holds once it has run.
    stage: Stage
    run: Run
    # Whether its name is a switch that skips it.
    optional: bool = False
    # The switches that it reads for itself, because their passes share its walk.
    consults: tuple[str, ...] = ()


def each(kind: type[U], run: Callable[[U, Compilation], Unit | Sequence[Unit]]) -> Run:
    """A pass over the units of one kind, each of which becomes any number."""

    def over_all(units: Sequence[Unit], compilation: Compilation) -> list[Unit]:
        results = (run(unit, compilation) if isinstance(unit, kind) else unit for unit in units)
        return [unit for result in results for unit in (result if isinstance(result, Sequence) else [result])]

    return over_all


def together(run: Callable[[list[ir.Task], Compilation], list[ir.Task]]) -> Run:
    """A pass over all of a kernel's tasks at once."""
    return lambda units, compilation: run(_all(ir.Task, units), compilation)


def _all(kind: type[U], units: Sequence[Unit]) -> list[U]:
    found: list[U] = [unit for unit in units if isinstance(unit, kind)]
    assert len(found) == len(units), f"expected only units of type {kind.__name__}"
    return found


# fmt: off
OPTIMISING = (
    Pass("random",     Stage.SEEDED,   each(ir.Task, lower_random)),
    Pass("sampling",   Stage.SEEDED,   each(ir.Task, choose_filtering)),
    Pass("nans",       Stage.SEEDED,   each(ir.Task, add_nan_checks)),
    Pass("reroll",     Stage.SEEDED,   each(ir.Task, reroll)),
    Pass("checks",     Stage.SEEDED,   each(ir.Task, add_checks)),
    Pass("functions",  Stage.SEEDED,   each(ir.Task, simplify_functions)),
    Pass("simplify",   Stage.SEEDED,   each(ir.Task, simplify), consults=("cse", "forward")),
    Pass("tasks",      Stage.TASKS,    each(ir.Task, split_into_tasks)),
    Pass("fuse",       Stage.TASKS,    together(fuse_tasks), optional=True),
    Pass("simplify",   Stage.TASKS,    each(ir.Task, simplify)),
    Pass("hoist",      Stage.TASKS,    each(ir.Task, hoist_invariants), optional=True),
    Pass("cache",      Stage.TASKS,    each(ir.Task, cache_global_cells), optional=True),
    Pass("demote",     Stage.TASKS,    each(ir.Task, demote_atomics), optional=True),
    Pass("simplify",   Stage.TASKS,    each(ir.Task, simplify)),
)
SCHEDULING = (
    Pass("numbers",    Stage.TASKS,    together(number_tasks)),
    Pass("in_order",   Stage.TASKS,    each(ir.Task, serialise)),
    Pass("grid",       Stage.THREADS,  each(ir.Task, make_grid)),
    Pass("sweeps",     Stage.THREADS,  each(Grid, find_sweeps)),
    Pass("split",      Stage.THREADS,  each(Sweeps, split_among_lanes), optional=True),
    Pass("tile",       Stage.THREADS,  each(Sweeps, tile), consults=("tile",)),
    Pass("vectorise",  Stage.THREADS,  each(Grid, vectorise), optional=True),
    Pass("coarsen",    Stage.THREADS,  each(Grid, coarsen), optional=True),
    Pass("shape",      Stage.THREADS,  each(Grid, shape_groups), optional=True),
    Pass("reduce",     Stage.THREADS,  each(Grid, privatise_reductions), optional=True),
    Pass("privatise",  Stage.THREADS,  each(Grid, privatise_arrays), optional=True),
    Pass("spread",     Stage.THREADS,  each(Grid, spread_sums)),
    Pass("merge",      Stage.THREADS,  each(Grid, merge_scatters), optional=True, consults=("transpose",)),
    Pass("batch",      Stage.THREADS,  each(Grid, batch_gathers), optional=True),
    Pass("serial",     Stage.THREADS,  each(Grid, serialise_wide_atomics)),
    Pass("threads",    Stage.THREADS,  each(Grid, distribute)),
    Pass("dead_code",  Stage.THREADS,  each(ir.Task, prune)),
)
LOWERING = (
    Pass("roll",       Stage.THREADS,  each(ir.Task, roll_tensors)),
    Pass("slices",     Stage.THREADS,  each(ir.Task, slice_serial_task)),
    Pass("veil",       Stage.THREADS,  each(ir.Task, keep_loops_rolled)),
    Pass("loop_limit", Stage.THREADS,  each(ir.Task, probe_loop_limit)),
    Pass("gate",       Stage.THREADS,  each(ir.Task, add_gate)),
    Pass("guards",     Stage.THREADS,  each(ir.Task, lower_guards)),
    Pass("reports",    Stage.SILENT,   together(lower_reports)),
    Pass("windows",    Stage.SILENT,   each(ir.Task, split_large_arrays)),
    Pass("spill",      Stage.SILENT,   each(ir.Task, spill_local_arrays)),
    Pass("overload",   Stage.SILENT,   each(ir.Task, refuse_overload)),
    Pass("legalise",   Stage.LEGAL,    each(ir.Task, legalise)),
    Pass("zeros",      Stage.LEGAL,    each(ir.Task, hide_zeros)),
    Pass("extremes",   Stage.LEGAL,    each(ir.Task, defer_nan_tests)),
    Pass("contract",   Stage.LEGAL,    each(ir.Task, contract_products)),
    Pass("rounding",   Stage.LEGAL,    each(ir.Task, pin_rounding)),
    Pass("bindings",   Stage.LEGAL,    each(ir.Task, assign_buffers)),
    Pass("tables",     Stage.LEGAL,    each(BoundTask, choose_tables), optional=True),
    Pass("lockstep",   Stage.LEGAL,    each(BoundTask, run_in_lockstep)),
    Pass("addresses",  Stage.LAID_OUT, each(BoundTask, lay_out)),
    Pass("wrapping",   Stage.LAID_OUT, each(BoundTask, wrap_integers)),
)
# fmt: on

PASSES = OPTIMISING + SCHEDULING + LOWERING
KERNEL_PASSES = tuple(switch for row in PASSES for switch in (row.name,) * row.optional + row.consults)
OPTIONAL_PASSES = KERNEL_PASSES + SEQUENCE_PASSES


def run_passes(rows: Iterable[Pass], units: Sequence[Unit], compilation: Compilation) -> Sequence[Unit]:
    for row in rows:
        if row.optional and not compilation.enables(row.name):
            continue
        allow_pause()
        before, units = units, row.run(units, compilation)
        if row.optional and not (len(before) == len(units) and all(map(is_, before, units))):
            compilation.applied.add(row.name)
        for unit in units if compilation.options.verify else ():
            verify(unit.body if isinstance(unit, ir.Task) else unit.code, row.name, row.stage)
    return units


def _emit(bound: BoundTask, compilation: Compilation) -> CompiledTask:
    task = emit_task(bound, compilation)
    slots = {binding.arrays[0]: slot for slot, binding in enumerate(bound.bindings)}
    progress = bound.task.progress
    return replace(task, shader=replace(task.shader, progress_buffer=slots[progress])) if progress else task


def _finish(scheduled: Sequence[Unit], compilation: Compilation) -> tuple[list[BoundTask], list[CompiledTask]]:
    """Lower and emit the tasks; and once more, if a shader turns out to have loops that a driver might cut short."""
    lowered = _all(BoundTask, run_passes(LOWERING, scheduled, compilation))
    tasks = [_emit(bound, compilation) for bound in lowered]
    pairs = zip(lowered, tasks, strict=True)
    unsure = {bound.task.name for bound, task in pairs if needs_a_probe(bound.code, task.shader, compilation)}
    if not unsure:
        return lowered, tasks
    assert compilation.probed.isdisjoint(unsure)
    compilation.probed |= unsure
    return _finish(scheduled, compilation)


def compile_task(task: ir.Task, compilation: Compilation) -> list[CompiledTask]:
    """Compile a task that has been optimised."""
    units = run_passes((OPTIMISING[-1], *SCHEDULING, *LOWERING), [task], compilation)
    return [_emit(bound, compilation) for bound in _all(BoundTask, units)]


def compile_kernel(
    kernel: ir.Kernel,
    options: Options,
    target: Target,
    scalars: Sequence[int | float] | None = None,
    gate: ir.Block = (),
) -> CompiledKernel:
    """Given a launch's `scalars`, by slot, the result may leave checks to the host: see its `conditions`.

    With an empty sequence it suits every launch. With None it is for another host, and so gives no warnings.
    """
    if kernel.is_derived:  # A gradient makes NaNs on purpose, in branches not taken, and drops them.
        options = replace(options, check_nan=False)
    compilation = Compilation(options, target, Assumptions(scalars), gate, kernel.constant_names, kernel.is_derived)
    if options.verify:
        verify(kernel.body, "the front end")
    optimised = run_passes(OPTIMISING, [ir.Task(kernel.name, kernel.body, kernel.position)], compilation)
    scheduled = run_passes(SCHEDULING, optimised, compilation)
    lowered, tasks = _finish(scheduled, compilation)
    sources = weavable(_all(ir.Task, optimised), _all(ir.Task, scheduled), compilation)
    written = {x.whole for bound in lowered for x in access.effects(bound.code).writes if isinstance(x, ir.Array)}
    return CompiledKernel(
        kernel.name,
        tuple(replace(task, source=sources.get(bound.task.name)) for bound, task in zip(lowered, tasks, strict=True)),
        frozenset(written),
        frozenset(compilation.applied),
        tuple(_all(ir.Task, optimised)),
        tuple(_all(ir.Task, scheduled)),
        compilation.reports,
        compilation.assumptions.conditions,
        compilation.seeded,
    )
