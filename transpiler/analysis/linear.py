"""Integers as sums of unknown terms, so that two indices can be compared without knowing either."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from glisk.transpiler import ir
from glisk.transpiler.ir import Const, Op, Value, ops

# Offsets are rarely more than a few additions deep; the cap keeps the analysis linear.
_DEPTH = 8

# A scalar, or a tensor's component by its row-major number.
Term = tuple[Value, int | None]
Terms = frozenset[tuple[Term, int]]


@dataclass(frozen=True, slots=True)
class Linear:
    """The sum of each term times its coefficient, plus a constant."""

    terms: Terms = frozenset()
    constant: int = 0

    @staticmethod
    def of(term: Term) -> Linear:
        value, component = term
        if isinstance(value, Const):
            return Linear(constant=int(value.value if component is None else value.value[component]))
        return Linear(frozenset({(term, 1)}))

    @staticmethod
    def total(parts: Iterable[tuple[Linear, int]]) -> Linear:
        """The sum of these forms, each times a factor."""
        terms: dict[Term, int] = defaultdict(int)
        constant = 0
        for form, factor in parts:
            constant += form.constant * factor
            for term, coefficient in form.terms:
                terms[term] += coefficient * factor
        return Linear(frozenset(each for each in terms.items() if each[1]), constant)

    def __add__(self, number: int) -> Linear:
        return Linear(self.terms, self.constant + number)

    def __sub__(self, other: Linear) -> Linear:
        return Linear.total(((self, 1), (other, -1)))

    def __neg__(self) -> Linear:
        return Linear() - self

    def substituted(self, term: Term, coefficient: int, form: Linear) -> Linear:
        return Linear.total(((self, 1), (Linear.of(term), -coefficient), (form, coefficient)))


def operands(term: Term) -> list[Term]:
    """What an elementwise op makes this component from."""
    op, component = term
    return [(arg, component if arg.type.shape else None) for arg in op.operands]


def summands(term: Term) -> list[tuple[Term, int]] | None:
    """One step back: the terms, with their factors, that this one is the sum of."""
    value, component = term
    match value:
        case Op(ops.ADD | ops.SUB as op):
            left, right = operands(term)
            return [(left, 1), (right, 1 if op is ops.ADD else -1)]
        case Op(ops.NEG):
            return [(operands(term)[0], -1)]
        case Op(ops.MUL, (_, Const()) | (Const(), _)):
            other, factor = sorted(operands(term), key=lambda each: isinstance(each[0], Const))
            return [(other, Linear.of(factor).constant)]
        case Op(ops.EXTRACT, (source, *path)) if (number := ir.component(source.type.shape, path)) is not None:
            return [((source, number), 1)]
        case Op(ops.MAKE, components) if component is not None:
            return [((components[component], None), 1)]
        case Op(ops.SWIZZLE, (source,)) if component is not None:
            return [((source, value.attribute[component]), 1)]
    return None


def linear(value: Value, component: int | None = None) -> Linear:
    """A form that equals an integer, but for wrapping round."""
    parts: list[tuple[Linear, int]] = []
    pending: list[tuple[Term, int, int]] = [((value, component), 1, _DEPTH)]
    while pending:
        term, scale, depth = pending.pop()
        if depth and (found := summands(term)):
            pending += [(part, scale * factor, depth - 1) for part, factor in found]
        else:
            parts.append((Linear.of(term), scale))
    return parts[0][0] if len(parts) == 1 == parts[0][1] else Linear.total(parts)


def shifted(value: Value, component: int | None = None) -> tuple[Value, int] | None:
    """`value` as another of its type plus a constant, if one addition made it so."""
    match summands((value, component)):
        case [((other, _), 1), ((Const(), _) as constant, sign)] | [((Const(), _) as constant, sign), ((other, _), 1)]:
            return (other, sign * Linear.of(constant).constant) if other.type is value.type else None
    return None


def differ(left: Iterable[Value], right: Iterable[Value]) -> bool:
    """Whether two lists of indices, evaluated at the same moment, certainly differ somewhere."""
    for a, b in zip(left, right, strict=False):
        if a is not b:
            first, second = linear(a), linear(b)
            if first.terms == second.terms and (first.constant - second.constant) % 2**32:
                return True
    return False
