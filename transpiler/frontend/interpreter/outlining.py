"""Choosing between inlining a function and making it a function of the shader.

A function's body is first interpreted into a block of its own. If that proves large, and touches nothing
but its arguments, it becomes an `ir.Function`, and later calls with the same types only call it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from glisk.transpiler import ir
from glisk.transpiler.frontend.function import Definition, Parameter
from glisk.transpiler.frontend.interpreter.variables import is_numeric, map_numbers, new_variable
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.values import expr
from glisk.transpiler.frontend.values.annotations import NDArray, Ref, Template
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.structs import Struct
from glisk.transpiler.frontend.values.varying import Varying

# Smaller bodies are better inlined, where they fold with their arguments.
_LARGE = 120


@dataclass(frozen=True)
class _Outlined:
    function: ir.Function
    # What the body returned; its run-time values stand for the function's results, in order.
    result: object

    def call(self, arguments: Sequence[ir.Value]) -> object:
        results = iter(current().builder.call(self.function, arguments))
        return _replace_values(self.result, lambda: Expr(next(results)))


def _replace_values(value: object, make: Callable[[], Expr]) -> object:
    if isinstance(value, Struct):
        return value._map(lambda _, member: _replace_values(member, make))
    if isinstance(value, tuple | list):
        return type(value)(_replace_values(part, make) for part in value)
    return make() if isinstance(value, Expr) else value


def _values_in(value: object) -> list[ir.Value] | None:
    """The IR values of a result, or None if it holds anything but numbers."""
    if isinstance(value, Struct) or type(value) is tuple or type(value) is list:
        parts = [_values_in(part) for part in (value._entries.values() if isinstance(value, Struct) else value)]
        return None if None in parts else [each for part in parts for each in part or ()]
    if isinstance(value, Expr):
        return None if value._value is None else [value._value]
    return [] if is_numeric(value) else None


def is_copied(parameter: Parameter) -> bool:
    return not isinstance(parameter.annotation, Template | Ref | NDArray)


def with_copies(definition: Definition, values: Sequence[object]) -> list[object]:
    """The arguments, with each that is passed by value in a variable of its own."""
    pairs = zip(definition.parameters, values, strict=True)
    return [new_variable(parameter.name, value) if is_copied(parameter) else value for parameter, value in pairs]


def inline_or_call(
    definition: Definition, values: Sequence[object], interpret: Callable[[Sequence[object]], object]
) -> object:
    tracer, builder = current(), current().builder
    first_cell = len(tracer.cells)
    cells: list[ir.Place] = []
    arguments: list[ir.Value] = []

    def to_cell(name: str, number: object) -> Expr:
        cell, argument = expr.new_cell(name, number)
        cells.append(cell)
        arguments.append(argument)
        return Expr.at(cell)

    pairs = list(zip(definition.parameters, values, strict=True))
    inside = [map_numbers(to_cell, each.name, value) if is_copied(each) else value for each, value in pairs]
    signature = _signature(inside, [is_copied(each) for each, _ in pairs])
    if signature is not None and (definition, signature) in tracer.outlined:
        return tracer.outlined[definition, signature].call(arguments)
    builder.open()
    change_count = tracer.objects.change_count
    result = interpret(inside)
    body = builder.close()
    results = None if signature is None or tracer.objects.change_count > change_count else _values_in(result)
    rule = getattr(definition.function, "derivative_rule", None)
    fits = all(map(_fits_a_register, arguments + (results or [])))
    if results and fits and (rule or _is_large_and_pure(body, first_cell, results)):
        params = tuple(ir.Param(cell.target, name=cell.root.name) for cell in cells)
        prologue = tuple(ir.Store(cell, param) for cell, param in zip(cells, params, strict=True))
        position = definition.position(definition.node)
        function = ir.Function(definition.code.co_name, params, prologue + body, tuple(results), position, rule)
        outlined = tracer.outlined[definition, signature] = _Outlined(function, result)
        return outlined.call(arguments)
    for cell, argument in zip(cells, arguments, strict=True):
        builder.store(cell, argument)
    builder.splice(body)
    return result


def _signature(values: Sequence[object], copied: Sequence[bool]) -> Hashable | None:
    """All that the body can depend on, or None if that includes the caller's variables."""
    keys = tuple(_key(value, is_copy) for value, is_copy in zip(values, copied, strict=True))
    return None if None in keys else keys


def _key(value: object, is_copy: bool) -> object:
    if isinstance(value, Varying):
        return None
    if isinstance(value, Expr):
        return value._type if is_copy else None
    if isinstance(value, Struct | tuple | list):
        parts = list(value._entries.values() if isinstance(value, Struct) else value)
        keys = _signature(parts, [is_copy] * len(parts))
        if keys is None or isinstance(value, list):  # The body may change a list.
            return None
        return type(value), tuple(getattr(value, "_entries", ())), keys
    if isinstance(value, float):
        return float, value.hex()
    if is_numeric(value) and not isinstance(value, int):
        return None
    try:
        with current().running_python(None):  # This error is meant to be caught.
            hash(value)
    except TypeError:  # As for a frozen dataclass of run-time values.
        return None
    return type(value), value


def _fits_a_register(value: ir.Value) -> bool:
    shape = value.type.shape
    return all(2 <= extent <= 4 for extent in shape) and (len(shape) < 2 or value.type.scalar.is_float)


def _is_large_and_pure(body: ir.Block, first_cell: int, results: Sequence[ir.Value]) -> bool:
    nodes = list(ir.walk(body))
    if len(nodes) < _LARGE:
        return False
    cell_numbers = current().cells
    defined = {*nodes, *(node.index for node in nodes if isinstance(node, ir.For))}
    for node in nodes:
        if isinstance(node, ir.Load | ir.Store):
            if cell_numbers.get(node.place.root, -1) < first_cell:
                return False
        elif isinstance(node, ir.Op):
            if node.op.pinned or node.op.per_thread:
                return False
        elif isinstance(node, ir.Atomic | ir.Parallel | ir.Barrier | ir.Report):
            return False
    used = [*results, *(operand for node in nodes for operand in node.operands)]
    return all(value in defined or isinstance(value, ir.Const) for value in used)
