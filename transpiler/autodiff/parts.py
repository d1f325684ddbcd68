"""A kernel as a tape sees it: tasks that run one at a time, each with its derivatives."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.autodiff import overwrites
from glisk.transpiler.autodiff.activity import Activity
from glisk.transpiler.autodiff.flatten import extremes, flatten
from glisk.transpiler.autodiff.notes import Notes
from glisk.transpiler.autodiff.primal import primal
from glisk.transpiler.autodiff.reverse import Reversed, reverse
from glisk.transpiler.autodiff.rules import NotDifferentiable
from glisk.transpiler.autodiff.slabs import Slabs, slabs_of
from glisk.transpiler.autodiff.tangents import with_tangents
from glisk.transpiler.autodiff.tasks import arrays_in
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.ir import Block

_VALIDATION = "Glisk's gradient is right all the same, but this breaks Taichi's rule, which `validation` checks."


class Part:
    """One task, for one choice of the arrays and scalars that vary.

    The arrays that its code has beside the task's own are without slots, like scratch: the runtime provides them.
    """

    def __init__(
        self,
        task: Block,
        varied: Collection[ir.Array],
        inputs: Mapping[ir.Param, ir.Array],
        scalar_count: int,
        compilation: Compilation,
    ) -> None:
        self.task, self._fast_math, self._scalar_count = task, compilation.fast_math, scalar_count
        self._flat = flatten(task, compilation, inputs) if varied or inputs else task
        self._varied = [*varied, *inputs.values()]
        self._activity = Activity(self._flat, self._varied)
        self.outputs = self._activity.outputs
        # For each array that a derivative passes through: the one that holds its adjoint, or its tangent.
        self.twins = {
            array: replace(array, name=f"{array.name}_grad", slot=None)
            for array in arrays_in(self._flat)
            if array in self._activity
        }
        self.writes = slabs_of(node for node in ir.walk(task) if isinstance(node, ir.Store | ir.Atomic))
        self.touches = slabs_of(node for node in ir.walk(task) if isinstance(node, ir.Access))
        self.has_reports = access.effects(task).has_report

    def forward(self, kept: Collection[ir.Array] = (), is_repeat: bool = False) -> Block:
        """The task, leaving the arrays in `kept` alone. A repeat neither prints nor raises."""
        return primal(self.task, self._fast_math, lambda root: root not in kept, not is_repeat)

    def noting(self, kept: Collection[ir.Array], is_repeat: bool, measures: bool) -> Block:
        return self.notes.taking(self._fast_math, lambda root: root not in kept, not is_repeat, measures)

    def with_tangents(self) -> Block:
        return with_tangents(self._flat, self._activity, self.twins, self._fast_math)

    @cached_property
    def _unaided(self) -> tuple[Block, Reversed | NotDifferentiable]:
        body = Notes(self._flat, (), 0).reversible(self._fast_math)
        return body, self._reverse(body)

    def _reverse(self, body: Block) -> Reversed | NotDifferentiable:
        """A refusal waits, since no gradient may ever come this way."""
        try:
            return reverse(body, Activity(body, self._varied), self.twins, self._fast_math)
        except NotDifferentiable as refusal:
            return refusal.with_traceback(None)

    @cached_property
    def notes(self) -> Notes:
        noted: set[ir.Value] = set()
        if self.outputs and isinstance(attempt := self._unaided[1], Reversed):
            doubtful = overwrites.overwritten(self._flat)
            noted = {node for node in attempt.needed if node in doubtful or isinstance(node, ir.Atomic)}
            noted |= {node for node in extremes(self._flat) if node.place.root in self.twins}
        return Notes(self._flat, noted, self._scalar_count)

    @cached_property
    def adjoint(self) -> Reversed | NotDifferentiable:
        return self._reverse(self.notes.reversible(self._fast_math)) if self.notes.noted else self._unaided[1]

    @cached_property
    def needs(self) -> dict[ir.Array, Slabs]:
        """What must be as the task left it when its adjoint runs."""
        needed = self.adjoint.needed if self.outputs and isinstance(self.adjoint, Reversed) else ()
        return slabs_of(node for node in needed if node.place.root in self.touches)

    @cached_property
    def marks(self) -> dict[ir.Array, ir.Array]:
        return {array: overwrites.marks_for(array) for array in self.twins if array.slot is not None}

    def audit(self) -> Block:
        """Raises where the task overwrites what it, or an earlier one, has read for its gradient."""
        attempt = self._unaided[1]
        needed = attempt.needed if isinstance(attempt, Reversed) else ()
        return overwrites.audit(self._flat, needed, self.marks, _VALIDATION, self._fast_math)
