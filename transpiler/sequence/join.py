"""Run the parts that have the same loop in one, where what they share stays within an iteration."""

from __future__ import annotations

from collections.abc import Sequence

from glisk.transpiler import ir
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Value
from glisk.transpiler.ir.types import i32
from glisk.transpiler.sequence.pieces import Part, Use
from glisk.transpiler.sequence.steps import Step, Weaver, fit_one_shader


class Joined(Step):
    """Each iteration runs the parts in turn."""

    switch = "join"

    def weave(self, weaver: Weaver) -> None:
        loop = self.parts[0].piece.loop
        self.prepare(weaver)
        if loop is None:
            return self.iterate(weaver, ())
        indices = tuple(ir.Index(i32, name=index.name) for index in loop.indices)
        weaver.open()
        self.iterate(weaver, indices)
        weaver.emit(ir.Parallel(weaver.close(), indices, loop.starts, loop.stops, position=loop.position))

    def prepare(self, weaver: Weaver) -> None:
        for part in self.parts:
            weaver.play(part, part.piece.prelude)

    def iterate(self, weaver: Weaver, indices: Sequence[Value]) -> None:
        for part in self.parts:
            weaver.play(part, part.piece.body, indices)


def stays_in_its_iteration(earlier: Use, later: Use, dimensions: int) -> bool:
    """Whether what one iteration of either reaches, no other iteration of either does."""
    return len({index for _, index, _, _ in earlier.owners & later.owners}) == dimensions


def may_join(parts: Sequence[Part], part: Part, conflicts: Sequence[tuple[Use, Use]], compilation: Compilation) -> bool:
    last, piece = parts[-1].piece, part.piece
    if not (compilation.enables("join") and last.task and piece.task and last.bounds == piece.bounds):
        return False
    # A large loop gains only from what it need not fetch again, and a long iteration hardly even from that.
    if piece.iterations > compilation.capabilities.resident_threads:
        is_related = any(buffer in each.buffers for each in parts for buffer in part.buffers)
        if not is_related or last.effects.has_loop or piece.effects.has_loop:
            return False
    return (
        not last.effects.jumps
        and all(stays_in_its_iteration(*pair, len(piece.bounds)) for pair in conflicts)
        and len(parts) < compilation.policy.most_joined
        and fit_one_shader([*parts, part], compilation)
    )
