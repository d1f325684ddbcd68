"""The dispatches that take a sequence's place, and how the task of one is put together from several."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from glisk.transpiler import ir
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Const, Place, Value, ops
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import i32
from glisk.transpiler.reports import Reports
from glisk.transpiler.sequence.pieces import Part

# The host gives it the number of parts.
PARTS = ir.Param(i32, name="parts")


@dataclass(frozen=True)
class Step:
    """One dispatch, which does the work of these parts."""

    parts: tuple[Part, ...]
    # The pass that makes such steps.
    switch: ClassVar[str]

    @property
    def buffers(self) -> list[int]:
        """By the slots of the woven task's arrays."""
        return list(dict.fromkeys(buffer for part in self.parts for buffer in part.buffers))

    @property
    def pattern(self) -> Hashable:
        """Equal for steps that one shader can serve."""
        slots = self.buffers
        return type(self), *((part.piece, *map(slots.index, part.buffers)) for part in self.parts)

    def weave(self, weaver: Weaver) -> None:
        raise NotImplementedError


def arrays_of(parts: Iterable[Part]) -> dict[int, ir.Array] | None:
    """One array for each buffer, with every extent that some part knows. None if two see a buffer differently."""
    arrays: dict[int, ir.Array] = {}
    for part in parts:
        for buffer, array in zip(part.buffers, part.piece.arrays, strict=True):
            known = arrays.setdefault(buffer, array)
            if known is array:
                continue
            if known.type != array.type:
                return None
            pairs = list(zip(known.extents, array.extents, strict=True))
            if any(isinstance(a, Const) and isinstance(b, Const) and a is not b for a, b in pairs):
                return None
            if any(isinstance(b, Const) and a is not b for a, b in pairs):
                arrays[buffer] = replace(known, extents=tuple(b if isinstance(b, Const) else a for a, b in pairs))
    return arrays


def fit_one_shader(parts: Sequence[Part], compilation: Compilation, spare_bindings: int = 0) -> bool:
    policy, capabilities = compilation.policy, compilation.capabilities
    return (
        all(part.piece.task for part in parts)
        and sum(part.piece.length for part in parts) <= policy.longest_woven
        and 12 * sum(len(part.piece.params) + 1 for part in parts) < capabilities.max_scalar_bytes
        and (arrays := arrays_of(parts)) is not None
        and len(arrays) + spare_bindings <= capabilities.max_buffers
    )


class _Context(NamedTuple):
    values: dict[Value, Value]
    roots: dict[ir.Root, ir.Root]


class Weaver(Rewriter):
    """Replays a step's parts into one task, each with scalars and cells of its own."""

    def __init__(self, step: Step, compilation: Compilation) -> None:
        super().__init__(compilation.fast_math)
        self.copying, self.compilation = True, compilation
        arrays = arrays_of(step.parts) or {}
        self.arrays = {buffer: replace(array, slot=slot) for slot, (buffer, array) in enumerate(arrays.items())}
        # Which of the step's parts has each one's value, and where.
        self.scalars: dict[ir.Param, tuple[int, int]] = {}
        # For the arrays that are kept in shared memory: where, and the indices of the first element there.
        self.tiles: dict[ir.Root, tuple[ir.Shared, Sequence[Value]]] = {}
        self.logs: dict[int, Reports] = {}
        self._contexts = [self._context(turn, part) for turn, part in enumerate(step.parts)]
        self._turns = {part.number: turn for turn, part in enumerate(step.parts)}
        self._turn = 0

    def _context(self, turn: int, part: Part) -> _Context:
        piece, values = part.piece, dict[Value, Value]()
        for param, place in piece.params.items():
            values[param] = own = ir.Param(param.type, len(self.scalars), name=param.name)
            self.scalars[own] = turn, place
        roots: dict[ir.Root, ir.Root] = {x: self.arrays[k] for x, k in zip(piece.arrays, part.buffers, strict=True)}
        if piece.reports and isinstance(log := roots.get(piece.reports.log), ir.Array):
            self.logs[turn] = replace(piece.reports, log=log)
        return _Context(values, roots)

    def play(self, part: Part, block: ir.Block, indices: Sequence[Value] = ()) -> None:
        """Replay some of a part's code, with these values for its loop's indices."""
        self._turn = self._turns[part.number]
        self.values = self._contexts[self._turn].values
        self.values.update(zip(part.piece.loop.indices if part.piece.loop else (), indices, strict=False))
        self.replay(block)

    def place(self, old: Place) -> Place:
        roots = self._contexts[self._turn].roots
        if old.root not in roots:
            roots[old.root] = ir.Cell(old.root.element, old.root.name)
        new = super().place(old)._replace(root=roots[old.root])
        if new.root not in self.tiles:
            return new
        tile, corner = self.tiles[new.root]
        return Place(tile, tuple(self.op(ops.SUB, *pair) for pair in zip(new.indices, corner, strict=True)), new.path)

    def visit(self, node: ir.Node) -> Value | None:
        value = super().visit(replace(node, log=self._turn) if isinstance(node, ir.Report) else node)
        if not (isinstance(node, ir.Load) and isinstance(value, ir.Load)) or isinstance(node.place.root, ir.Cell):
            return value
        if isinstance(value.place.root, ir.Shared):
            return self.zero_unless(self.condition(node.place.guard), value)
        return self._sealed(value) if self._turn and value.type.scalar.is_float else value

    def _sealed(self, value: Value) -> Value:
        """Hide where a float came from, so that no compiler rounds it otherwise than when the parts run apart."""
        return self.zero_unless(self.op(ops.GT, PARTS, self._turn), value)
