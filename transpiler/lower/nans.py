"""Report the first operation that makes a NaN out of operands that hold none.

An iteration notes its first such operation in cells, and writes nothing more. If it is the lowest so far to have one,
it leaves its notes in memory as it ends. Serial code after the loop reports the lowest of all, which is the one that
running the loop in order would have met.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import groupby

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.relevance import relevance
from glisk.transpiler.compilation import Compilation
from glisk.transpiler.errors import NotANumber
from glisk.transpiler.ir import Block, Const, Node, Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import Numeric, i32, u1
from glisk.transpiler.lower import nan_wording
from glisk.transpiler.lower.checks import Copier
from glisk.transpiler.lower.complaints import Wording

_RISKY = {
    *(ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.FMA, ops.FLOOR_DIV, ops.MOD, ops.TRUNC_MOD, ops.POW),
    *(ops.SQRT, ops.RSQRT, ops.LOG, ops.SIN, ops.COS, ops.TAN, ops.ASIN, ops.ACOS),
    *(ops.DOT, ops.CROSS, ops.OUTER, ops.MATMUL),
}
# Room for the notes of iterations that were each the lowest so far. Past it, the oldest are overwritten.
_RECORDS = 4096


def add_nan_checks(task: ir.Task, compilation: Compilation) -> ir.Task:
    if not compilation.options.check_nan or compilation.assumptions.scalars is None:  # as for an export
        return task
    body = _Inliner(compilation.fast_math).block(task.body)
    checker = _Checker(task.name, body, compilation.fast_math)
    for loop, nodes in groupby(body, lambda node: node if isinstance(node, ir.Parallel) else None):
        if isinstance(loop, ir.Parallel):
            checker.parallel(loop)
        else:
            checker.serial(tuple(nodes))
    checked = checker.close()
    return task.with_body(checked) if checker.has_checks else task


class _Inliner(Rewriter):
    """Inlines the user's functions, which could not report. One of the library's counts as a single operation."""

    def __init__(self, fast_math: bool) -> None:
        super().__init__(fast_math)
        self._results: dict[Value, tuple[Value, ...]] = {}

    def visit(self, node: Node) -> Value | None:
        if isinstance(node, ir.Op) and node.op is ops.MEMBER and node.args[0] in self._results:
            return self._results[node.args[0]][int(node.attribute)]
        if not isinstance(node, ir.Call) or _is_librarys(node.function):
            return super().visit(node)
        function, copier = node.function, Copier(self.fast_math)
        self.values.update(zip(function.params, self.each(node.args), strict=True))
        self.replay(copier.block(function.body))
        results = self._results[node] = self.each(copier.each(function.results))
        return results[0] if len(results) == 1 else None


def _is_librarys(function: ir.Function) -> bool:
    """The library's work stands at the user's line, and so in another file than the function."""
    files = {node.position.file for node in ir.walk(function.body) if node.position}
    return function.position is not None and function.position.file not in files


class _Notes:
    """Where an iteration, or a stretch of serial code, keeps its first NaN."""

    def __init__(self) -> None:
        # 0 until there is one, and then its number among `sites`.
        self.site = Place(ir.Cell(i32, "nan_site"))
        # What to say at each, with the cell that holds each value.
        self.sites: dict[tuple[ir.Position, tuple[str | Place, ...]], int] = {}
        self._cells: dict[tuple[Numeric, int], Place] = {}

    @property
    def cells(self) -> list[Place]:
        return [self.site, *self._cells.values()]

    def take(self, b: Builder, is_made: Value, wording: Wording, position: ir.Position) -> None:
        taken, cells = Counter[Numeric](), dict[Value, Place]()
        for value in dict.fromkeys(part for part in wording if not isinstance(part, str)):
            fresh = Place(ir.Cell(value.type, "nan_operand"))
            cells[value] = self._cells.setdefault((value.type, taken[value.type]), fresh)
            taken[value.type] += 1
        parts = tuple(part if isinstance(part, str) else cells[part] for part in wording)
        number = ir.integer(self.sites.setdefault((position, parts), len(self.sites) + 1))
        with b.when(b.op(ops.AND, is_made, self.are_empty(b))):
            for value, cell in (*cells.items(), (number, self.site)):
                b.store(cell, value)

    def are_empty(self, b: Builder) -> Value:
        return b.op(ops.EQ, b.load(self.site), 0)

    def clear(self, b: Builder) -> None:
        for cell in self.cells:
            b.store(cell, ir.const(cell.target, 0))

    def report(self, b: Builder, held: dict[Place, Value]) -> None:
        for (position, parts), number in self.sites.items():
            cells = list(dict.fromkeys(part for part in parts if not isinstance(part, str)))
            text = tuple(
                part if isinstance(part, str) else (cells.index(part), nan_wording.spec(part.target)) for part in parts
            )
            with b.when(b.op(ops.EQ, held[self.site], number)):
                b.emit(ir.Report(text, tuple(held[cell] for cell in cells), NotANumber, position=position))


class _Records:
    """The notes that a parallel loop's iterations have left. An iteration's rank is higher the lower it is."""

    def __init__(self, notes: _Notes) -> None:
        self._notes = notes
        self._ranks = ir.scratch(i32, "nan_ranks", (_RECORDS + 2,))
        self._highest, self._count = (Place(self._ranks, (ir.integer(_RECORDS + k),)) for k in range(2))
        self._arrays = {cell: ir.scratch(cell.target, f"{cell.root.name}s", (_RECORDS,)) for cell in notes.cells}

    def leave(self, b: Builder, loop: ir.Parallel) -> None:
        with b.when(b.op(ops.NOT, self._notes.are_empty(b))):
            number: Value = ir.integer(0)
            for index, start, stop in zip(loop.indices, loop.starts, loop.stops, strict=True):
                number = b.op(ops.ADD, b.op(ops.MUL, number, b.op(ops.SUB, stop, start)), b.op(ops.SUB, index, start))
            rank = b.op(ops.SUB, i32.max, number)
            with b.when(b.op(ops.LT, b.atomic(ops.MAX, self._highest, rank), rank)):
                slot = b.op(ops.MOD, b.atomic(ops.ADD, self._count, ir.integer(1)), _RECORDS)
                b.store(Place(self._ranks, (slot,)), rank)
                for cell, array in self._arrays.items():
                    b.store(Place(array, (slot,)), b.load(cell))

    def report(self, b: Builder) -> None:
        count = b.load(self._count)
        with b.when(b.op(ops.GT, count, 0)):
            chosen, highest = b.variable("chosen", ir.integer(0)), b.load(self._highest)
            with b.counting("slot", 0, b.op(ops.MIN, count, _RECORDS)) as slot:
                with b.when(b.op(ops.EQ, b.load(Place(self._ranks, (slot,))), highest)):
                    b.store(chosen, slot)
            first = b.op(ops.MOD, b.load(chosen), _RECORDS)
            self._notes.report(b, {cell: b.load(Place(array, (first,))) for cell, array in self._arrays.items()})
            for word in (self._highest, self._count):
                b.store(word, ir.integer(0))


class _Ender(Rewriter):
    """Has an iteration leave its notes at each way out of it."""

    def __init__(self, records: _Records, loop: ir.Parallel, fast_math: bool) -> None:
        super().__init__(fast_math)
        self._records, self._loop = records, loop

    def visit(self, node: Node) -> Value | None:
        if isinstance(node, ir.Continue):
            self._records.leave(self, self._loop)
        return super().visit(node)

    def body(self, loop: ir.Repeat) -> Block:
        return loop.body


class _Checker(Rewriter):
    def __init__(self, kernel: str, body: Block, fast_math: bool) -> None:
        super().__init__(fast_math)
        self._kernel, self._used, self._relevance = kernel, access.used_values(body), relevance(body)
        self._notes = _Notes()
        self._loops: list[ir.Repeat] = []
        self._shadows: dict[Place, Place] = {}
        self.has_checks = False

    def serial(self, nodes: Block) -> None:
        self._notes, self._shadows = _Notes(), {}
        checked = self.block(nodes)
        self._notes.clear(self)
        self.splice(checked)
        self._notes.report(self, {cell: self.load(cell) for cell in self._notes.cells})

    def parallel(self, loop: ir.Parallel) -> None:
        self._notes, self._shadows = _Notes(), {place: self._shadow(place) for place in _sums(loop, self._used)}
        (checked,) = self.block((loop,))
        assert isinstance(checked, ir.Parallel)
        records = _Records(self._notes)
        ender = _Ender(records, checked, self.fast_math)
        ender.position = self.position = loop.position
        self._notes.clear(ender)
        ender.replay(checked.body)
        if self._notes.sites:
            records.leave(ender, checked)
        self.emit(checked.with_body(ender.close()))
        if self._notes.sites:
            records.report(self)

    def body(self, loop: ir.Repeat) -> Block:
        self._loops.append(loop)
        self.open()
        if isinstance(loop, ir.While) and not access.effects(loop.body).has_barrier:  # a NaN might never converge
            self.branch(self._notes.are_empty(self), (), (ir.Break(),))
        self.replay(loop.body)
        self._loops.pop()
        return self.close()

    def visit(self, node: Node) -> Value | None:
        if isinstance(node, ir.Atomic):
            return self._atomic(node)
        if isinstance(node, ir.Report) or isinstance(node, ir.Store) and _is_users(node.place.root):
            with self._until_a_nan():
                return super().visit(node)
        new = super().visit(node)
        if new and isinstance(node, ir.Op):
            self._check_op(node.op, new, self.each(node.args), self._relevance.get(node, ()))
        elif new and isinstance(node, ir.Call):
            self._check_call(node.function, new, self.each(node.args))
        return new

    def _until_a_nan(self) -> AbstractContextManager[None]:
        """What follows from a NaN, such as a bad index, must not be reported in its place."""
        return self.when(self._notes.are_empty(self))

    def _atomic(self, node: ir.Atomic) -> Value:
        place, value = self.place(node.place), self.value(node.value)
        before = self.variable("before", ir.const(node.type, 0))
        with self._until_a_nan():
            old = self.atomic(node.op, place, value)
            if node in self._used:
                self.store(before, old)
            if shadow := self._shadows.get(node.place.whole):
                ordinary = self.op(ops.LT, self.op(ops.ABS, value), node.type.scalar.max / 2**31)
                with self.when(self._any([self.op(ops.NOT, ordinary)])):
                    old = self.atomic(ops.ADD, shadow._replace(path=place.path), value)
                    self._check_op(ops.ADD, self.op(ops.ADD, old, value), (old, value))
            else:
                self._check_op(node.op, self.op(node.op, old, value), (old, value))
        return self.load(before)

    def _shadow(self, total: Place) -> Place:
        """A copy of a sum that takes only its huge terms. Looking at the sum itself would cost it its subtotals."""
        total = self.place(total)
        shadow = Place(ir.scratch(total.target, f"{total.root.name}_extremes"))
        exists = None if isinstance(total.root, ir.Cell) else self.guarded(total).guard
        with self.when(exists or ir.const(u1, True)):
            self.store(shadow, self.load(total))
        return shadow

    def _check_op(
        self, op: ops.OpDef, result: Value, args: Sequence[Value], matters_if: Iterable[tuple[Value, bool]] = ()
    ) -> None:
        if op in _RISKY and result.type.scalar.is_float and not _is_harmless(op, args):
            given = self._nans(args) if op.elementwise else [self._any(self._nans(args))]
            tests = [(self.value(condition), outcome) for condition, outcome in matters_if]
            tests += [(self.op(ops.IS_NAN, result), True), *((each, False) for each in given)]
            made = self.all_of(test if outcome else self.op(ops.NOT, test) for test, outcome in tests)
            self._note(self._any([made]), nan_wording.operation(op, args))

    def _check_call(self, function: ir.Function, call: Value, args: Sequence[Value]) -> None:
        count = len(function.results)
        results = [call] if count == 1 else [self.op(ops.MEMBER, call, attribute=k) for k in range(count)]
        is_made = self.op(ops.AND, self._any(self._nans(results)), self.op(ops.NOT, self._any(self._nans(args))))
        self._note(is_made, nan_wording.call(function.name, args))

    def _note(self, is_made: Value, what: Wording) -> None:
        if self.position is not None:  # or it is not the user's code
            where = nan_wording.iteration(self._loops, self.values, self._kernel)
            self._notes.take(self, is_made, ["this makes a NaN: ", *what, *where], self.position)
            self.has_checks = True

    def _nans(self, values: Iterable[Value]) -> list[Value]:
        return [self.op(ops.IS_NAN, each) for each in values if each.type.scalar.is_float]

    def _any(self, truths: Iterable[Value]) -> Value:
        holds: Value = ir.const(u1, False)
        for each in truths:
            for part in self.components(each):
                holds = self.op(ops.OR, holds, part)
        return holds


def _is_users(root: ir.Root) -> bool:
    return isinstance(root, ir.Array) and root.slot is not None


def _is_harmless(op: ops.OpDef, args: Sequence[Value]) -> bool:
    """A square, and plain arithmetic with a finite constant other than zero, give a NaN only if they are given one."""
    if op in (ops.MUL, ops.DOT) and args[0] is args[1]:
        return True
    constants = (each.data.ravel().tolist() for each in args if isinstance(each, Const))
    is_plain = op in (ops.ADD, ops.SUB, ops.MUL, ops.DIV)
    return is_plain and any(all(1e-30 < abs(number) < math.inf for number in each) for each in constants)


def _sums(loop: ir.Parallel, used: set[Value]) -> Iterable[Place]:
    """The floats that all iterations add to, and that none looks at."""
    varying = access.defined_values((loop,))
    for root, found in access.accesses(loop.body).items():
        for place in dict.fromkeys(each.place.whole for each in found if isinstance(each, ir.Atomic)):
            if root.element.scalar.is_float and not isinstance(root, ir.Shared) and varying.isdisjoint(place.operands):
                near = [each for each in found if not access.apart(place, each.place)]
                if access.accumulation(near, used) is ops.ADD and all(each.place.whole == place for each in near):
                    yield place
