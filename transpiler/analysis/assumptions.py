"""Conditions on a launch's scalars that the host checks once, so that no thread has to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from glisk.transpiler import ir
from glisk.transpiler.analysis import sizes
from glisk.transpiler.analysis.linear import Linear, Terms, linear
from glisk.transpiler.analysis.ranges import Ranges
from glisk.transpiler.ir import Value
from glisk.transpiler.ir.types import i32

_STEPS = 4
# A loop's bounds cannot wrap round if the scalars in them are this small.
_MODEST = 1 << 28


class Assumptions:
    """Only what holds of `scalars`, those of the launch being compiled for, is assumed. Without them, nothing is."""

    def __init__(self, scalars: Sequence[int | float] | None = None) -> None:
        self.scalars = scalars
        # The least that each sum of scalars must come to.
        self._least: dict[Terms, int] = {}

    @property
    def conditions(self) -> tuple[ir.Size, ...]:
        """None of these may be negative."""
        return tuple(_formula(Linear(terms, -least)) for terms, least in self._least.items())

    def bound_scalars(self, body: ir.Block, ranges: Ranges) -> None:
        """Assume that sums such as `n - 1`, where they bound a loop, do not wrap."""
        loops = (node for node in ir.walk(body) if isinstance(node, ir.Repeat))
        for term in {term for loop in loops for bound in loop.operands for term in _summed(bound)}:
            scalar = Linear(frozenset({(term, 1)}))
            if ranges.span(scalar)[0] < 0 and self.grant((scalar + _MODEST, -scalar + _MODEST), ranges):
                ranges.define({term[0]: (-_MODEST, _MODEST)})

    def grant(self, forms: Iterable[Linear], ranges: Ranges) -> bool:
        """Have the host make sure that none of these is negative, if it can."""
        needed = self._for_all(forms, ranges, _STEPS) if self.scalars else None
        for form in needed or ():
            self._least[form.terms] = max(-form.constant, self._least.get(form.terms, -form.constant))
        return needed is not None

    def _for_all(self, forms: Iterable[Linear], ranges: Ranges, steps: int) -> list[Linear] | None:
        needed: list[Linear] = []
        for form in forms:
            found = (each for each in self._options(form, ranges, steps) if each is not None)
            if (sufficient := next(found, None)) is None:
                return None
            needed += sufficient
        return needed

    def _options(self, form: Linear, ranges: Ranges, steps: int) -> Iterator[list[Linear] | None]:
        low, high = ranges.span(form)
        if low >= 0 or high < 0:
            yield [] if low >= 0 else None
            return
        for cases in ranges.weakened(form) if steps and not _is_hosts(form) else ():
            yield self._for_all(cases, ranges, steps - 1)
        own = Linear(frozenset(each for each in form.terms if _is_scalar(each[0][0])))
        if own.terms and self._value(least := own + ranges.span(form - own)[0]) >= 0:
            yield [least]

    def _value(self, form: Linear) -> int:
        assert self.scalars is not None
        return form.constant + sum(factor * int(self.scalars[_slot(term[0])]) for term, factor in form.terms)


def _is_scalar(value: Value) -> bool:
    return isinstance(value, ir.Param) and value.slot is not None and value.type.scalar.is_integer


def _slot(value: Value) -> int:
    assert isinstance(value, ir.Param) and value.slot is not None
    return value.slot


def _is_hosts(form: Linear) -> bool:
    return all(_is_scalar(term[0]) for term, _ in form.terms)


def _summed(bound: Value) -> list[tuple[Value, int | None]]:
    terms = linear(bound).terms if isinstance(bound, ir.Op) and bound.type is i32 else ()
    return [term for term, _ in terms if _is_scalar(term[0])]


def _formula(form: Linear) -> ir.Size:
    total: ir.Size = form.constant
    for (param, _), factor in sorted(form.terms, key=lambda each: _slot(each[0][0])):
        assert isinstance(param, ir.Param)
        total = sizes.formula("+" if factor > 0 else "-", total, sizes.formula("*", param, abs(factor)))
    return total
