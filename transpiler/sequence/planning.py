"""From a run of dispatches to fewer that do the same."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from glisk.transpiler import ir, pipeline
from glisk.transpiler.analysis.assumptions import Assumptions
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.compiled import CompiledTask
from glisk.transpiler.errors import CompilationError
from glisk.transpiler.options import Options
from glisk.transpiler.sequence.chain import chain_small_levels
from glisk.transpiler.sequence.drop import drop_dead_parts
from glisk.transpiler.sequence.overlap import arrange
from glisk.transpiler.sequence.pieces import Part
from glisk.transpiler.sequence.rename import count_overwrites, renamed
from glisk.transpiler.sequence.stencil import Stencil, find_stencils
from glisk.transpiler.sequence.steps import PARTS, Step, Weaver
from glisk.transpiler.target import Target

# Each waits for the one before. The steps of one are independent.
Levels = list[Sequence[Step]]

# They change the order of a sum, so a task that they have touched is not woven, and one that is must not get them.
_REORDERING = frozenset({"split", "tile", "reduce", "privatise"})
# More are quicker to send together, in a buffer.
_MOST_UNIFORMS = 24


def plan(parts: Sequence[Part], sizes: Sequence[int], compilation: Compilation) -> Levels:
    """`sizes` has each buffer's bytes."""
    if compilation.enables("drop"):
        count, parts = len(parts), drop_dead_parts(parts, sizes)
        if len(parts) < count:
            compilation.applied.add("drop")
    levels: Levels = []
    found = find_stencils(parts, compilation) if compilation.enables("stencil") else parts
    for _, run in groupby(found, type):
        steps = list(run)
        levels += [[each] for each in steps if isinstance(each, Stencil)]
        levels += _cheapest([each for each in steps if isinstance(each, Part)], sizes, compilation)
    compilation.applied.update(step.switch for level in levels for step in level if len(step.parts) > 1)
    if not compilation.enables("overlap"):
        return [[step] for level in levels for step in level]
    compilation.applied.update("overlap" for level in levels if len(level) > 1)
    return levels


def _cheapest(parts: Sequence[Part], sizes: Sequence[int], compilation: Compilation) -> Levels:
    """With only those spares that save a dispatch or a barrier."""

    def arranged(spared: set[int]) -> Levels:
        levels = arrange(renamed(parts, spared, sizes), compilation)
        return chain_small_levels(levels, compilation) if compilation.enables("chain") else list(levels)

    def cost(levels: Levels) -> int:
        return len(levels) + sum(map(len, levels))

    largest = compilation.policy.largest_spare if compilation.enables("rename") else 0
    spared = {k for k, count in count_overwrites(parts, sizes).items() if count > 1 and sizes[k] <= largest}
    best = arranged(spared)
    for buffer in sorted(spared):
        if cost(without := arranged(spared - {buffer})) <= cost(best):
            best, spared = without, spared - {buffer}
    if spared:
        compilation.applied.add("rename")
    return best


class Woven(NamedTuple):
    task: CompiledTask
    # For each of its scalars: which of the step's parts has the value, and where; or the value itself.
    scalars: Sequence[tuple[int, int] | int]


def weave(step: Step, options: Options, target: Target) -> Woven:
    """Raises `CompilationError` if the result would be more than one plain dispatch."""
    options = replace(options, disabled_passes=options.disabled_passes | _REORDERING | {"tables"})
    compilation = Compilation(options, target, Assumptions(()))
    weaver, sources = Weaver(step, compilation), [part.piece.task for part in step.parts if part.piece.task]
    step.weave(weaver)
    compilation.logs = weaver.logs
    if len(weaver.scalars) > _MOST_UNIFORMS and len(step.buffers) < target.capabilities.max_buffers:
        compilation.target = target.having(max_scalar_bytes=0)
    name = "_then_".join(list(dict.fromkeys(source.name for source in sources))[:3])
    task, *others = pipeline.compile_task(ir.Task(name, weaver.close(), sources[0].position), compilation)
    is_bound = all(not each.offsets and each.arrays[0].slot is not None for each in task.bindings)
    is_given = all(param is PARTS or param in weaver.scalars for param in task.params)
    if others or not (is_bound and is_given and isinstance(task.groups, int)):
        raise CompilationError(f"{name} does not make one dispatch", sources[0].position)
    return Woven(task, [len(step.parts) if param is PARTS else weaver.scalars[param] for param in task.params])
