"""Finds the float ops that algebra would cancel, though their rounding or their NaN is the point: `(a + b) - a`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from itertools import count, product

from glisk.transpiler import ir
from glisk.transpiler.analysis import access
from glisk.transpiler.analysis.speculation import trips
from glisk.transpiler.ir import Block, Const, Op, Place, Value, ops

# How many additions back a term may lie. Further off, it is part of a plain sum, which may be reordered.
_DEPTH = 3
# How many calls of one function to follow, which keeps the walk linear.
_CALLS_FOLLOWED = 4
_INVERSES = {ops.EXP: ops.LOG, ops.LOG: ops.EXP}

# A number for each component of a value. Equal expressions get equal numbers, and negation negates the number.
_Numbers = tuple[int, ...]


def cancelling_ops(body: Block) -> set[Op]:
    """The ops, in `body` and in its functions, that must be computed as written."""
    finder = _Finder()
    finder.block(body)
    return finder.found


def _products_cancel(node: Op, left: _Numbers, right: _Numbers) -> bool:
    """Whether one of a product's sums has both a term and its negation."""
    inner = node.args[0].type.shape[-1]
    columns = len(right) // inner
    for row, column in product(range(0, len(left), inner), range(columns)):
        pairs = zip(left[row : row + inner], right[column::columns], strict=True)
        terms = {(frozenset((abs(a), abs(b))), a * b > 0) for a, b in pairs}
        if len(terms) > len(dict(terms)):
            return True
    return False


class _Finder:
    def __init__(self) -> None:
        self.found: set[Op] = set()
        self._fresh = count(1)
        self._expressions: dict[Hashable, int] = defaultdict(self._fresh.__next__)
        self._values: dict[Value, _Numbers] = {}
        self._results: dict[Value, list[_Numbers]] = {}
        self._memory: dict[ir.Root, dict[Hashable, int]] = defaultdict(lambda: defaultdict(self._fresh.__next__))
        self._calls: Counter[ir.Function] = Counter()
        # By positive number: the op that gave it, and its two terms if it is a sum.
        self._makers: dict[int, Op] = {}
        self._terms: dict[int, _Numbers] = {}
        self._constants: set[int] = set()
        # Rounding errors and split halves, and what is added up from them.
        self._exact: set[int] = set()

    def block(self, block: Block) -> None:
        for node in block:
            if isinstance(node, Op):
                self._values[node] = self._op(node)
            elif isinstance(node, ir.Load):
                self._values[node] = tuple(self._memory[node.place.root][key] for key in self._keys(node.place))
            elif isinstance(node, ir.Store):
                self._memory[node.place.root].update(zip(self._keys(node.place), self._of(node.value), strict=True))
            elif isinstance(node, ir.Call):
                self._call(node)
            elif node.blocks:
                self._compound(node)

    def _compound(self, node: ir.Node) -> None:
        if not isinstance(node, ir.Repeat):
            for block in node.blocks:
                self.block(block)
            self._forget(node)
            return
        self._forget(node)
        self.block(node.body)
        if trips(node) and not access.effects(node.body).has_loop:
            # Unrolled, an iteration sees what the one before it stored.
            self.block(node.body)

    def _forget(self, node: ir.Node) -> None:
        for root in access.summary(node).writes:
            self._memory.pop(root, None)

    def _keys(self, place: Place) -> list[Hashable]:
        shape, indices = place.root.element.shape, tuple(map(self._of, place.indices))
        if not place.path:
            return [(indices, number) for number in range(place.target.size)]
        known = ir.component(shape, place.path) if len(place.path) == len(shape) else None
        return [(indices, tuple(map(self._of, place.path)) if known is None else known)]

    def _of(self, value: Value) -> _Numbers:
        if value not in self._values:
            if isinstance(value, Const):
                numbers = tuple(map(self._constant, value.value if value.type.shape else (value.value,)))
            else:
                numbers = tuple(next(self._fresh) for _ in range(value.type.size))
            self._values[value] = numbers
        return self._values[value]

    def _constant(self, value: float) -> int:
        self._constants.add(number := self._expressions[abs(value)])
        return -number if value < 0 else number

    def _call(self, node: ir.Call) -> None:
        function = node.function
        self._calls[function] += 1
        if self._calls[function] <= _CALLS_FOLLOWED:
            self._values.update(zip(function.params, list(map(self._of, node.args)), strict=True))
            self.block(function.body)
            self._results[node] = list(map(self._of, function.results))
            if len(function.results) == 1:
                self._values[node] = self._results[node][0]

    def _op(self, node: Op) -> _Numbers:
        op, size = node.op, node.type.size
        if op is ops.MEMBER:
            return self._results[node.args[0]][node.attribute] if node.args[0] in self._results else self._of(node)
        args = tuple(map(self._of, node.args))
        if op is ops.MAKE:
            return tuple(part for (part,) in args)
        if op is ops.SWIZZLE:
            return tuple(args[0][pick] for pick in node.attribute)
        if op is ops.EXTRACT and (known := ir.component(node.args[0].type.shape, node.args[1:])) is not None:
            return (args[0][known],)
        if op is ops.NEG:
            return tuple(-number for number in args[0])
        if op in (ops.DOT, ops.MATMUL) and node.type.scalar.is_float and _products_cancel(node, *args):
            self.found.add(node)
        if not (op.elementwise and node.type.scalar.is_float):
            return tuple(self._expressions[op, args, node.attribute, number] for number in range(size))
        return tuple(self._scalar(node, each) for each in zip(*(arg * (size // len(arg)) for arg in args), strict=True))

    def _scalar(self, node: Op, args: _Numbers) -> int:
        op = node.op
        if op is ops.SUB:
            op, args = ops.ADD, (args[0], -args[1])
        if op in (ops.MUL, ops.DIV) and min(args) < 0:  # or `a * b + a * -b` would not be seen to cancel
            return self._scalar(node, tuple(map(abs, args))) * (-1 if args[0] * args[1] < 0 else 1)
        number = self._expressions[op, tuple(sorted(args)) if op in (ops.ADD, ops.MUL) else args, node.attribute]
        self._makers[number] = node
        sources = [abs(arg) for arg in args if abs(arg) not in self._constants]
        cancelled: set[int] = set()
        if op is ops.ADD:
            self._terms[number] = a, b = args
            cancelled = {abs(x) for x, y in ((a, b), (b, a)) if -x in self._summands(y)} - {self._constant(0)}
            exact = not cancelled <= self._constants or not self._exact.isdisjoint(sources)
        elif op is ops.FMA:
            exact = abs(args[2]) == self._expressions[ops.MUL, tuple(sorted(map(abs, args[:2]))), None]
        else:
            exact = op is ops.BIT_CAST or op is ops.MUL and bool(sources) and self._exact.issuperset(sources)
        if exact:
            self._exact.add(number)
        if exact or cancelled or self._undoes(op, args):
            self.found.update(self._makers[each] for each in (number, *sources) if each in self._makers)
        return number

    def _summands(self, number: int, depth: int = _DEPTH) -> Iterator[int]:
        yield number
        for term in self._terms.get(abs(number), ()) if depth else ():
            yield from self._summands(term if number > 0 else -term, depth - 1)

    def _undoes(self, op: ops.OpDef, args: _Numbers) -> bool:
        """Whether this is `x / x`, `exp(k * log(x))` or the like, which would be simplified out of its NaN."""
        source = self._makers.get(abs(args[0]))
        if op is ops.DIV:
            return args[0] == args[1]
        if source is None:
            return False
        if op is ops.MUL:
            # A length is never the root of a negative number.
            return args[0] == args[1] and source.op is ops.SQRT and getattr(source.args[0], "op", None) is not ops.DOT
        factors = source.args if source.op in (ops.MUL, ops.DIV) else (source,)
        return op in _INVERSES and any(isinstance(each, Op) and each.op is _INVERSES[op] for each in factors)
