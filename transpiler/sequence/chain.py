"""Give a run of small tasks to one group of threads, which needs only a barrier between them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from glisk.transpiler import ir
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import i32
from glisk.transpiler.schedule.grid import unravel
from glisk.transpiler.sequence.join import Joined
from glisk.transpiler.sequence.steps import Step, Weaver, fit_one_shader

Level = Sequence[Joined]


@dataclass(frozen=True)
class Chain(Step):
    switch = "chain"

    levels: tuple[Level, ...]

    @staticmethod
    def of(levels: Sequence[Level]) -> Chain:
        return Chain(tuple(part for level in levels for step in level for part in step.parts), tuple(levels))

    @property
    def pattern(self) -> Hashable:
        return super().pattern, *(tuple(len(step.parts) for step in level) for level in self.levels)

    def weave(self, weaver: Weaver) -> None:
        widest = max(part.piece.iterations for part in self.parts)
        threads = min(max(1 << (widest - 1).bit_length(), 32), weaver.compilation.capabilities.max_group_size)
        lane = ir.Index(i32, name="lane")
        weaver.open()
        for number, level in enumerate(self.levels):
            if number:
                wait_for_the_group(weaver)
            for step in level:
                _share_out(step, lane, threads, weaver)
        weaver.emit(ir.Parallel(weaver.close(), (lane,), (ir.integer(0),), (ir.integer(threads),), threads))


def wait_for_the_group(weaver: Weaver) -> None:
    weaver.emit(ir.Barrier(fence=True))


def _share_out(step: Joined, lane: ir.Index, threads: int, weaver: Weaver) -> None:
    piece = step.parts[0].piece
    step.prepare(weaver)
    with weaver.counting("item", lane, piece.iterations, threads) as item:
        offsets = unravel(weaver, item, [ir.integer(len(axis)) for axis in piece.bounds])
        step.iterate(weaver, [weaver.op(ops.ADD, x, axis.start) for x, axis in zip(offsets, piece.bounds, strict=True)])


def _is_small(step: Joined, compilation: Compilation) -> bool:
    """Whether one group does it about as soon as the whole device would."""
    pieces, policy = [part.piece for part in step.parts], compilation.policy
    if not all(piece.task for piece in pieces):
        return False
    count = pieces[0].iterations
    is_short = count * sum(piece.length for piece in pieces) <= policy.most_chained_work
    return count <= policy.group_size or is_short and not any(piece.effects.has_loop for piece in pieces)


def chain_small_levels(levels: Sequence[Level], compilation: Compilation) -> list[Sequence[Step]]:
    runs: list[list[Level]] = []
    is_open = False
    for level in levels:
        is_small = all(_is_small(step, compilation) for step in level)
        parts = Chain.of([*runs[-1], level]).parts if is_open and is_small else ()
        if 0 < len(parts) <= compilation.policy.most_chained and fit_one_shader(parts, compilation):
            runs[-1].append(level)
        else:
            runs.append([level])
            is_open = is_small
    return [[Chain.of(run)] if len(run) > 1 else run[0] for run in runs]
