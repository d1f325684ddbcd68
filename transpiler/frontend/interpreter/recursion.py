"""Calls of a `real_func` that calls itself. Its body is interpreted once, as a routine for `call_stack`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from types import MethodType
from weakref import WeakKeyDictionary

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelSyntaxError
from glisk.transpiler.frontend.function import Definition
from glisk.transpiler.frontend.interpreter import outlining
from glisk.transpiler.frontend.interpreter.call_stack import CALL, Routine, run_routines
from glisk.transpiler.frontend.interpreter.variables import map_numbers, numbers_in
from glisk.transpiler.frontend.state import exits
from glisk.transpiler.frontend.state.context import Tracer, current
from glisk.transpiler.frontend.values import expr
from glisk.transpiler.frontend.values.annotations import ResultType
from glisk.transpiler.frontend.values.datatypes import convert
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.structs import Struct, StructType

Interpret = Callable[[Sequence[object]], object]


@dataclass
class _Descent:
    """An outermost call, and the routines that it has led to."""

    # The run-time values that it was given by reference. Every level of the recursion can reach these.
    references: set[Hashable]
    routines: dict[Hashable, Routine] = field(default_factory=dict)


_descents: WeakKeyDictionary[Tracer, _Descent] = WeakKeyDictionary()


def call_recursively(definition: Definition, values: Sequence[object], interpret: Interpret) -> object:
    tracer, first_cell = current(), len(current().cells)
    is_copied = list(map(outlining.is_copied, definition.parameters))
    copies = [x for value, copied in zip(values, is_copied, strict=True) if copied for x in numbers_in(value)]
    shared = [value for value, copied in zip(values, is_copied, strict=True) if not copied]
    arguments, zero = list(map(expr.load, copies)), _zero(definition.returns)
    references = {_identity(x) for x in numbers_in(shared) if isinstance(x, Expr)}
    is_outermost = tracer not in _descents
    descent = _descents.setdefault(tracer, _Descent(references))
    if not references <= descent.references:
        raise KernelSyntaxError(
            f"`{definition.code.co_name}` is recursive, so it can only pass on the references that it was given\n"
            "Pass the value, and return the new one."
        )
    key = definition, _identity(shared), *(each.type for each in arguments)
    if (routine := descent.routines.get(key)) is None:
        cells = [tracer.new_cell(each.type, "argument") for each in arguments]
        results = [tracer.new_cell(expr.load(each).type, "result") for each in numbers_in(zero)]
        routine = descent.routines[key] = Routine(definition.code.co_name, cells, results)
        with exits.set_aside(tracer), tracer.nested() as region:
            received = iter(cells)
            inside = [_over(received, x) if copied else x for x, copied in zip(values, is_copied, strict=True)]
            result = interpret(outlining.with_copies(definition, inside))
            for cell, number in zip(results, numbers_in(result), strict=False):
                Expr.at(cell)._assign(number)
        routine.body = region.block
    for cell, argument in zip(routine.arguments, arguments, strict=True):
        tracer.builder.store(cell, argument)
    if is_outermost:
        routines, before = list(_descents.pop(tracer).routines.values()), set(list(tracer.cells)[:first_cell])
        tracer.builder.splice(run_routines(routines, before.__contains__, tracer.options.fast_math))
    else:
        tracer.builder.op(CALL, attribute=routine)
    return _over(iter(routine.results), zero)


def _over(cells: Iterator[ir.Place], like: object) -> object:
    """A value built like `like`, of what the next cells hold now."""
    return map_numbers(lambda *_: Expr(current().builder.load(next(cells))), "", like)


def _zero(annotation: ResultType) -> object:
    if isinstance(annotation, tuple):
        return tuple(map(_zero, annotation))
    if isinstance(annotation, StructType):
        return annotation.filled_with_scalar(0)
    return None if annotation is None else convert(0, annotation)


def _identity(value: object) -> Hashable:
    if isinstance(value, Expr):
        return tuple(value._places) or value._value
    if isinstance(value, Struct | tuple | list):
        return tuple(map(_identity, value._entries.values() if isinstance(value, Struct) else value))
    return (type(value), value) if type(value) in (int, float, bool, str, MethodType) else _Same(value)


class _Same:
    """Equal for one object, which it keeps alive."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)
