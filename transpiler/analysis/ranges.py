"""What is known of each integer at a point of the program: its interval, and its bounds in terms of other values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from glisk.transpiler import ir
from glisk.transpiler.analysis import sizes
from glisk.transpiler.analysis.linear import Linear, Term, Terms, linear, operands, summands
from glisk.transpiler.analysis.scoped import Scoped
from glisk.transpiler.ir import Block, Const, Op, Value, intervals, ops
from glisk.transpiler.ir.intervals import Interval
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import Scalar, i32, u1, u32

# How many ops to look back through, and how many bounds one proof may chain. Both keep the analysis linear.
_DEPTH = 24
_STEPS = 4
# A term keeps only its latest bounds.
_BOUNDS_KEPT = 4
# `a < b` is `b - a - 1 >= 0`: the sign of `a` there, and the constant.
_ORDERINGS = {ops.LT: (-1, -1), ops.LE: (-1, 0), ops.GT: (1, -1), ops.GE: (1, 0)}

# The intervals of parameters, and of the ops that ask where a thread is.
Givens = Mapping[Value | ops.OpDef, Interval]


def extents_in(body: Block) -> dict[Value | ops.OpDef, Interval]:
    """What holds of the extents that a launch supplies."""
    roots = {node.place.root for node in ir.walk(body) if isinstance(node, ir.Access)}
    extents = (extent for root in roots if isinstance(root, ir.Array) for extent in root.extents)
    return dict.fromkeys(extents, (0, int(i32.max)))


def threads_of(task: ir.Task, max_groups: int) -> dict[Value | ops.OpDef, Interval]:
    """What holds of a scheduled task's thread numbers. Past `max_groups`, the last row of groups may overshoot."""
    size, largest, most = task.group_size, int(i32.max), sizes.most(task.groups)
    groups = largest if most > max_groups else max(int(most), 1)
    return {
        ops.THREAD: (0, min(groups * size - 1, largest)),
        ops.GROUP: (0, groups - 1),
        ops.GROUP_COUNT: (1, groups),
        ops.LANE: (0, size - 1),
        ops.SUBGROUP_LANE: (0, 127),
    }


def _fits(interval: Interval, scalar: Scalar) -> bool:
    return scalar.min <= interval[0] and interval[1] <= scalar.max


def _overlap(a: Interval, b: Interval | None) -> Interval:
    """Intervals that contradict each other mean code that is never reached, of which either is true."""
    return a if b is None or a[0] > b[1] or b[0] > a[1] else (max(a[0], b[0]), min(a[1], b[1]))


class Ranges:
    """Every form here is exact: its terms stand for their values after any wrapping, and it does not wrap itself."""

    def __init__(self, givens: Givens) -> None:
        self._givens = dict(givens)
        self._narrowed: Scoped[Terms, Interval] = Scoped()
        # By term and side: the forms that it is at least (1), or at most (-1).
        self._bounds: Scoped[tuple[Term, int], tuple[Linear, ...]] = Scoped()
        # One value stands for all that are the same sum, where that may wrap.
        self._wrapping: dict[Linear, Term] = {}
        self._forms: dict[Term, Linear] = {}
        self._intervals: dict[Term, Interval] = {}

    def open(self) -> None:
        self._narrowed.open()
        self._bounds.open()

    def close(self) -> None:
        """Forget what was assumed since the matching `open`."""
        if self._narrowed.close() | self._bounds.close():
            self._forget()

    def interval(self, value: Value) -> Interval:
        """Of a tensor, over all its components."""
        components = range(value.type.size) if value.type.shape else (None,)
        ends = [end for each in components for end in self._of((value, each), _DEPTH)]
        return intervals.hull(*ends)

    def form(self, value: Value, component: int | None = None) -> Linear:
        return self._form((value, component), _DEPTH)

    def proves(self, form: Linear, steps: int = _STEPS) -> bool:
        """Whether `form` is certainly not negative."""
        low, high = self._evaluate(form, _DEPTH)
        if low >= 0 or high < 0 or not steps:
            return low >= 0
        return any(all(self.proves(each, steps - 1) for each in cases) for cases in self.weakened(form))

    def within(self, index: Value, start: int, extent: Value) -> bool:
        return any(all(map(self.proves, margins)) for margins in self.margins(index, start, extent))

    def margins(self, index: Value, start: int, extent: Value) -> Iterator[tuple[Linear, Linear]]:
        """Pairs of forms. If neither of some pair is negative, the index lies within the extent."""
        # A sum that ends up in range is the index, even if it wrapped on the way.
        wrapping = linear(index)
        unwrapped = Linear.total((self.form(*term), factor) for term, factor in wrapping.terms) + wrapping.constant
        for form in dict.fromkeys((self.form(index), unwrapped)):
            yield form + -start, self.form(extent) - form + (start - 1)

    def span(self, form: Linear) -> Interval:
        return self._evaluate(form, _DEPTH)

    def weakened(self, form: Linear) -> Iterator[list[Linear]]:
        """Each way to put a bound for one term. `form` is at least the least of the forms in each list."""
        for term, coefficient in form.terms:
            for cases in self._bounds_of(term, 1 if coefficient > 0 else -1):
                yield [form.substituted(term, coefficient, each) for each in cases]

    def define(self, givens: Givens) -> None:
        """Record what holds of these values wherever they are used."""
        self._givens.update(givens)
        self._forget()

    def assume(self, condition: Value, outcome: bool, component: int | None = None, depth: int = _DEPTH) -> None:
        if not isinstance(condition, Op) or not depth:
            return
        op, term = condition.op, (condition, component)
        if op is ops.NOT or op is (ops.AND if outcome else ops.OR):
            for part, number in operands(term):
                self.assume(part, outcome != (op is ops.NOT), number, depth - 1)
        elif op is ops.LT and outcome and (signed := self._below_unsigned(condition)):
            self._learn(self.form(signed))
            self._learn(self.form(condition.args[1]) - self.form(signed) + -1)
        elif op in ops.NEGATED and condition.args[0].type.scalar.is_integer:
            left, right = (self._form(each, _DEPTH) for each in operands(term))
            self._compare(op if outcome else ops.NEGATED[op], left - right)
        elif op is ops.EXTRACT and (found := summands(term)):
            source, number = found[0][0]
            self.assume(source, outcome, number, depth - 1)

    def enter(self, loop: ir.Repeat) -> None:
        """Assume what holds inside the loop."""
        axes: list[tuple[Value, Value, Value]] = []
        sign = 1
        if isinstance(loop, ir.Parallel):
            axes += zip(loop.indices, loop.starts, loop.stops, strict=True)
        elif isinstance(loop, ir.For):
            axes.append((loop.index, loop.start, loop.stop))
            sign = -1 if isinstance(loop.step, Const) and loop.step.value < 0 else 1
        for index, start, stop in axes:
            own, first, last = Linear.of((index, None)), self.form(start), self.form(stop)
            self._learn(Linear.total(((own, sign), (first, -sign))))
            self._learn(Linear.total(((last, sign), (own, -sign))) + -1)

    def _below_unsigned(self, comparison: Op) -> Value | None:
        """The x of `uint(x) < n`, which says `0 <= x < n`."""
        match comparison.args:
            case Op(ops.CAST, (x,)) as cast, limit if x.type is i32 and cast.type is u32:
                return x if self.interval(limit)[1] <= i32.max else None
        return None

    def _compare(self, op: ops.OpDef, difference: Linear) -> None:
        if op in _ORDERINGS:
            sign, gap = _ORDERINGS[op]
            self._learn(Linear.total(((difference, sign),)) + gap)
            return
        for form in difference, -difference:
            if op is ops.EQ:
                self._learn(form)
            elif self.proves(form):
                self._learn(form + -1)
                return

    def _learn(self, fact: Linear) -> None:
        """Take it that `fact` is not negative."""
        if not fact.terms:
            return
        self._narrow(fact.terms, -fact.constant)
        for term, coefficient in fact.terms if len(fact.terms) > 1 else ():
            if abs(coefficient) == 1:
                rest = fact.substituted(term, coefficient, Linear())
                known = self._bounds.get((term, coefficient)) or ()
                self._bounds[term, coefficient] = (*known, Linear.total(((rest, -coefficient),)))[-_BOUNDS_KEPT:]
                self._narrow(frozenset({(term, coefficient)}), -self._evaluate(rest, _DEPTH)[1])
        self._forget()

    def _narrow(self, terms: Terms, least: int) -> None:
        low, high = self._evaluate(Linear(terms), _DEPTH)
        if low < least <= high:
            self._narrowed[terms] = least, high
            self._narrowed[(-Linear(terms)).terms] = -high, -least

    def _forget(self) -> None:
        self._forms.clear()
        self._intervals.clear()

    def _bounds_of(self, term: Term, side: int) -> Iterator[list[Linear]]:
        yield from ([each] for each in self._bounds.get((term, side)) or ())
        value = term[0]
        if not isinstance(value, Op) or value.op not in (ops.MIN, ops.MAX, ops.SELECT, ops.MOD, ops.TRUNC_MOD):
            return
        a, b = (self._form(each, _DEPTH) for each in operands(term)[-2:])
        if value.op.divides:
            if side < 0 and self._evaluate(b, _DEPTH)[0] > 0:
                yield [b + -1]
        elif value.op is (ops.MAX if side > 0 else ops.MIN):
            yield from ([a], [b])
        else:
            yield [a, b]

    def _form(self, term: Term, depth: int) -> Linear:
        if not (isinstance(term[0], Op) and depth):
            return Linear.of(term)
        if term not in self._forms:
            self._forms[term] = self._expanded(term, depth - 1)
        return self._forms[term]

    def _expanded(self, term: Term, depth: int) -> Linear:
        value = term[0]
        assert isinstance(value, Op)
        parts = summands(term)
        if value.op in (ops.CAST, ops.SATURATE) and value.args[0].type.scalar.is_integer:
            source = operands(term)[0]
            fits = _fits(self._of(source, depth), value.type.scalar)
            return self._form(source, depth) if fits else Linear.of(term)
        if parts is None:
            return Linear.of(term)
        total = Linear.total((self._form(part, depth), factor) for part, factor in parts)
        if _fits(self._evaluate(total, depth), value.type.scalar):
            return total
        return Linear.of(self._wrapping.setdefault(linear(*term), term))

    def _of(self, term: Term, depth: int) -> Interval:
        return self._evaluate(self._form(term, depth), depth)

    def _evaluate(self, form: Linear, depth: int) -> Interval:
        low = high = 0
        for term, coefficient in form.terms:
            ends = self._term_interval(term, depth)
            low += coefficient * ends[coefficient < 0]
            high += coefficient * ends[coefficient > 0]
        low, high = _overlap((low, high), self._narrowed.get(form.terms))
        return low + form.constant, high + form.constant

    def _term_interval(self, term: Term, depth: int) -> Interval:
        if term not in self._intervals:
            scalar, found = term[0].type.scalar, self._computed(term, depth)
            if found is None or not _fits(found, scalar):
                found = int(scalar.min), int(scalar.max)
            self._intervals[term] = _overlap(found, self._narrowed.get(frozenset({(term, 1)})))
        return self._intervals[term]

    def _computed(self, term: Term, depth: int) -> Interval | None:
        value = term[0]
        if not isinstance(value, Op) or value in self._givens:
            return self._givens.get(value)
        if value.op is ops.EXTRACT and isinstance(table := value.args[0], Const):
            return intervals.hull(0, *table.value)
        if value.op.range is None or not depth or any(arg.type.scalar.is_float for arg in value.args):
            return self._givens.get(value.op)
        if value.type.scalar is u1:
            return None
        if value.op is ops.SELECT:
            return intervals.hull(*self._side(term, True, depth - 1), *self._side(term, False, depth - 1))
        return value.op.range(*(self._of(each, depth - 1) for each in operands(term)))

    def _side(self, choice: Term, outcome: bool, depth: int) -> Interval:
        """One side of a choice, given that it is the one chosen, as in `i + 1 if i + 1 < n else 0`."""
        test, *sides = operands(choice)
        form, condition = self._form(sides[not outcome], depth), test[0]
        interval = self._evaluate(form, depth)
        if not (isinstance(condition, Op) and condition.op in _ORDERINGS and condition.args[0].type.scalar.is_integer):
            return interval
        sign, gap = _ORDERINGS[condition.op if outcome else ops.NEGATED[condition.op]]
        left, right = (self._form(each, depth) for each in operands(test))
        margin = Linear.total(((left, sign), (right, -sign))) + gap
        low, high = self._evaluate(form - margin, depth)[0], self._evaluate(form - -margin, depth)[1]
        return _overlap(interval, (low, high) if low <= high else None)


class RangedRewriter(Rewriter):
    """A rewriter whose `ranges` are those of the new values, at the point that it has reached."""

    def __init__(self, fast_math: bool, givens: Givens | None = None) -> None:
        super().__init__(fast_math)
        self.ranges = Ranges(givens or {})
        self.ranges.open()

    def open(self) -> None:
        super().open()
        self.ranges.open()

    def close(self) -> Block:
        self.ranges.close()
        return super().close()

    def side(self, old: Block, condition: Value, outcome: bool) -> Block:
        if not old:
            return old
        self.ranges.open()
        self.ranges.assume(condition, outcome)
        new = self.block(old)
        self.ranges.close()
        return new

    def body(self, loop: ir.Repeat) -> Block:
        self.ranges.open()
        self.ranges.enter(loop)
        new = self.block(loop.body)
        self.ranges.close()
        return new

    def visit(self, node: ir.Node) -> Value | None:
        result = super().visit(node)
        if isinstance(node, ir.If):
            for block, outcome in ((node.then, False), (node.otherwise, True)):
                if block and isinstance(block[-1], ir.Jump):
                    self.ranges.assume(self.value(node.condition), outcome)
        return result
