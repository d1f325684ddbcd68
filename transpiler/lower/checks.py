"""Make every index and divisor safe. What ranges prove is free, and what the host can check costs a thread nothing.

The rest get a guard, which later passes carry along without a branch, and a report for when it fails.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.linear import linear
from glisk.transpiler.analysis.ranges import RangedRewriter, extents_in
from glisk.transpiler.analysis.speculation import runs
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.errors import (
    DivisionByZero,
)
from glisk.transpiler.ir import Block, Const, Node, Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import i32
from glisk.transpiler.lower.complaints import Complaints, Step, Subject, report
from glisk.transpiler.optimise.dead_code import remove_dead_code
from glisk.transpiler.optimise.forward import Forwarder


def add_checks(task: ir.Task, compilation: Compilation) -> ir.Task:
    if not compilation.options.check_out_of_bound:
        return task
    checker = _Checker(compilation, {})
    checker.ranges.define(extents_in(task.body))
    compilation.assumptions.bound_scalars(task.body, checker.ranges)
    task = task.with_body(remove_dead_code(checker.block(task.body)))
    compilation.simplified.add(task)
    return task


class _Checker(Forwarder, RangedRewriter):
    """It forwards as it goes: ranges need values in place of cells, and no store may be forwarded without its guard."""

    def __init__(self, compilation: Compilation, risky: dict[ir.Function, bool]) -> None:
        super().__init__(compilation)
        self._compilation, self._risky = compilation, risky
        # Whether every launch gets this far.
        self._certain = True
        self._complaints = Complaints(self)
        self._checked: set[Node] = set()
        self._has_doubted = False
        # The results of each call that has been inlined.
        self._inlined: dict[Value, tuple[Value, ...]] = {}

    def close(self) -> Block:
        self._complaints.flush()
        return super().close()

    def side(self, old: Block, condition: Value, outcome: bool) -> Block:
        certain, self._certain = self._certain, False
        new = super().side(old, condition, outcome)
        self._certain = certain and not access.effects(new).jumps
        return new

    def body(self, loop: ir.Repeat) -> Block:
        certain = self._certain
        self._certain = certain and runs(loop)
        new = super().body(loop)
        self._certain = certain
        return new

    def visit(self, node: Node) -> Value | None:
        if not isinstance(node, Value | ir.Store):
            self._complaints.flush()
        if isinstance(node, ir.Access) and node not in self._checked:
            return self._access(node, self.place(node.place))
        if isinstance(node, ir.Call) and self._is_risky(node.function):
            return self._inline(node)
        if isinstance(node, ir.Op):
            if node.op is ops.MEMBER and node.args[0] in self._inlined:
                return self._inlined[node.args[0]][int(node.attribute)]
            if node.op is ops.INSIDE:
                name, starts, extents, is_array, is_write = node.attribute
                subject = Subject(name, starts, tuple(map(ir.integer, extents)), is_array)
                return self._check(subject, self.each(node.args), is_write) or self.all_of([])
            if node.op is ops.EXTRACT:
                source, *path = self.each(node.args)
                inside = self._check(_components(source.name, source.type.shape), path, is_write=False)
                return super().visit(node) if inside is None else self.zero_unless(inside, self.extract(source, path))
            if node.op.divides and node.type.scalar.is_integer and not self._compilation.is_derived:
                return self._divide(node)
        return super().visit(node)

    def _access(self, node: ir.Access, place: Place) -> Value | None:
        root, is_write = place.root, not isinstance(node, ir.Load)
        exists = self._check(_components(root.name, root.element.shape), place.path, is_write) if place.path else None
        if not (isinstance(root, ir.Cell) or isinstance(root, ir.Array) and root.grows):
            if guard := self._check(Subject(root.name, root.starts, root.extents, True), place.indices, is_write):
                node = replace(node, place=node.place._replace(guard=guard.label(f"in_{root.name}")))
        return self._with_component(node, exists)

    def _with_component(self, node: ir.Access, exists: Value | None) -> Value | None:
        """The access, given whether its component exists, if that is in doubt."""
        if exists is None:
            return super().visit(node)
        if isinstance(node, ir.Load):
            place = self.place(node.place)
            steps = zip(place.path, place.root.element.shape, strict=True)
            path = tuple(self.op(ops.MAX, self.op(ops.MIN, step, extent - 1), 0) for step, extent in steps)
            return self.zero_unless(exists, self.load(place._replace(path=path)))
        b = Builder(self.fast_math)
        before = b.variable("before", ir.const(node.place.target, 0))
        with b.when(exists):
            b.emit(node)
            b.store(before, node if isinstance(node, ir.Atomic) else ir.const(node.place.target, 0))
        result = b.load(before)
        self._checked.add(node)
        self.replay(b.close())
        self._checked.remove(node)
        return self.value(result) if isinstance(node, ir.Atomic) else None

    def _check(self, subject: Subject, indices: Sequence[Value], is_write: bool) -> Value | None:
        """What a thread must find out about these indices, if anything."""
        axes = zip(indices, subject.starts, subject.extents, strict=True)
        subscript = tuple(self._step(*axis) for axis in axes)
        if not any(step.inside for step in subscript):
            return None
        self._has_doubted = True
        inside = self.all_of(step.inside for step in subscript if step.inside)
        if self._compilation.is_derived:
            return inside
        if isinstance(inside, Const) and self._certain:
            raise subject.refusal(subscript, self.position)
        raises = is_write or self._compilation.options.refuses_bad_reads
        if raises or self._compilation.assumptions.scalars is not None:  # an export has nobody to warn
            self._complaints.add(subject, subscript, raises)
        return inside

    def _step(self, index: Value, start: int, extent: Value) -> Step:
        if self._is_safe(index, start, extent):
            return Step(index, None)
        # Spelt as a term plus a constant, the 27 cells of a stencil need 9 tests between them.
        form = linear(index)
        match list(form.terms):
            case [((value, component), 1)] if abs(form.constant) <= i32.max:
                index = self.op(
                    ops.ADD, value if component is None else self.component(value, component), form.constant
                )
        return Step(index, self.within(index, start, extent))

    def _is_safe(self, index: Value, start: int, extent: Value) -> bool:
        if isinstance(index, Const) and isinstance(extent, Const):
            return bool(start <= index.value < start + extent.value)
        ranges, grant = self.ranges, self._compilation.assumptions.grant
        return ranges.within(index, start, extent) or any(
            grant(each, ranges) for each in ranges.margins(index, start, extent)
        )

    def _divide(self, node: ir.Op) -> Value | None:
        divisor = self.value(node.args[1])
        doubtful = [part for part in self.components(divisor) if not self._is_nonzero(part)]
        if doubtful:
            self._has_doubted = True
            nonzero = self.all_of(self.op(ops.NE, part, 0) for part in doubtful)
            self._complaints.flush()
            self.emit(
                report(["integer division by zero: the divisor is ", divisor], DivisionByZero, nonzero, self.position)
            )
        return super().visit(node)

    def _is_nonzero(self, value: Value) -> bool:
        form, ranges = self.ranges.form(value), self.ranges
        return (
            ranges.proves(form + -1)
            or ranges.proves(-form + -1)
            or self._compilation.assumptions.grant([form + -1], ranges)
        )

    def _is_risky(self, function: ir.Function) -> bool:
        """Whether a function needs checks. It cannot report, so it is inlined then."""
        if function not in self._risky:
            checker = _Checker(self._compilation, self._risky)
            checker._certain = False
            checker.block(function.body)
            self._risky[function] = checker._has_doubted
        return self._risky[function]

    def _inline(self, call: ir.Call) -> Value | None:
        # The copy is made first, so that forwarding sees which cells its branches and loops write.
        function, copier = call.function, Copier(self.fast_math)
        self.values.update(zip(function.params, self.each(call.args), strict=True))
        self.replay(copier.block(function.body))
        results = self._inlined[call] = self.each(copier.each(function.results))
        return results[0] if len(results) == 1 else None


class Copier(Rewriter):
    """Copies a function's body, with cells of its own."""

    def __init__(self, fast_math: bool) -> None:
        super().__init__(fast_math)
        self.copying = True
        self._cells: dict[ir.Root, ir.Root] = {}

    def place(self, old: Place) -> Place:
        cell = self._cells.setdefault(old.root, ir.Cell(old.root.element, old.root.name))
        return super().place(old)._replace(root=cell)


def _components(name: str | None, shape: tuple[int, ...]) -> Subject:
    return Subject(name, (0,) * len(shape), tuple(map(ir.integer, shape)), False)
