"""Expressions that evaluate only one of two sides."""

from __future__ import annotations

from collections.abc import Callable

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.interpreter.variables import map_numbers, numbers_in, settled
from glisk.transpiler.frontend.state.context import current
from glisk.transpiler.frontend.values import arithmetic, expr
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.matrix import apply
from glisk.transpiler.frontend.values.tensors import Operand, common_shape, describe_shape
from glisk.transpiler.ir import ops, types

# Beyond this many operations, skipping a side is cheaper than computing it regardless.
_SPECULATION_LIMIT = 24
_PARTIAL_OPS = (ops.FLOOR_DIV, ops.MOD, ops.TRUNC_DIV, ops.TRUNC_MOD, ops.EXTRACT)


class TensorCondition(KernelTypeError, KernelSyntaxError):
    pass


def condition_of(value: object, what: str) -> bool | ir.Value:
    """The truth of a condition, as a Python bool if it is known already."""
    if isinstance(value, Operand) and value.ndim:
        raise TensorCondition(
            f"{what} takes a scalar, not {describe_shape(value.get_shape())}\n"
            "Reduce it with `.all()` or `.any()`, or choose by component with `ti.select`."
        )
    if not isinstance(value, Expr):
        return bool(value)
    truth = arithmetic.truth(value._load(), what)
    return bool(truth.value) if isinstance(truth, ir.Const) else truth


def short_circuit(operation: str, left: object, evaluate_right: Callable[[], object]) -> object:
    """`and` or `or`: gives an operand, as in Python; on vectors and matrices, a truth for each component."""
    if isinstance(left, Operand) and left.ndim:
        return apply(operation, settled(left), evaluate_right())
    left = settled(left)
    condition = condition_of(left, f"`{operation}`")
    if isinstance(condition, bool):
        return evaluate_right() if condition == (operation == "and") else left

    def combine(_: str, *sides: object) -> Expr:
        if all(arithmetic.scalar_of(expr.term(side)) is types.u1 for side in sides):
            return expr.apply(operation, *sides)
        return expr.apply("select", Expr(condition), *sides)

    sides = (evaluate_right, lambda: left) if operation == "and" else (lambda: left, evaluate_right)
    return choose(condition, *sides, combine)


def choose(
    condition: ir.Value,
    then: Callable[[], object],
    otherwise: Callable[[], object],
    combine: Callable[..., Expr] | None = None,
) -> object:
    """The value of one side or the other. If both are cheap and harmless, both are computed and then combined."""
    tracer, regions, values = current(), [], []
    for side in (then, otherwise):
        with tracer.nested() as region:
            values.append(map_numbers(lambda _, number: settled(number), "", side()))
        regions.append(region)
    if all(_can_speculate(region.block) for region in regions):
        for region in regions:
            tracer.builder.splice(region.block)
            region.ended = False
        pick = combine or (lambda _, *sides: expr.apply("select", Expr(condition), *sides))
        chosen = map_numbers(lambda name, *sides: expr.chosen(pick(name, *sides), sides), "", *values)
        for region in regions:
            region.ended = True
        return chosen
    cells, sides = [], []

    def new_cell(name: str, *pair: object) -> Expr:
        element = [type_of(each) for each in pair]
        shape = common_shape("if ... else", [each.shape for each in element])
        cell_type = types.tensor(types.promote(*(each.scalar for each in element)), shape)
        sides.append(pair)
        cells.append(Expr.at(tracer.new_cell(cell_type, name)))
        cells[-1]._assign(0)
        return cells[-1]

    result = map_numbers(new_cell, "chosen", *values)
    for number, region in enumerate(regions):
        with tracer.nested(region):
            for cell, pair in zip(cells, sides, strict=True):
                cell._assign(pair[number])
    tracer.builder.branch(condition, regions[0].block, regions[1].block)
    pairs = iter(sides)
    return map_numbers(lambda _, cell: expr.chosen(cell, next(pairs)), "", result)


def type_of(value: object) -> types.Numeric:
    if isinstance(value, Expr):
        return value._type
    if isinstance(value, list | tuple):
        return types.tensor(types.promote(*(type_of(x).scalar for x in numbers_in(value))), (len(value),))
    literal = expr.term(value)
    return types.tensor(arithmetic.scalar_of(literal), arithmetic.shape_of(literal))


def _can_speculate(block: ir.Block) -> bool:
    return len(block) <= _SPECULATION_LIMIT and all(map(_is_harmless, block))


def _is_harmless(node: ir.Node) -> bool:
    if isinstance(node, ir.Load):
        return isinstance(node.place.root, ir.Cell) and all(isinstance(step, ir.Const) for step in node.place.path)
    if not isinstance(node, ir.Op) or node.op.pinned:
        return False
    return node.op not in _PARTIAL_OPS or all(isinstance(operand, ir.Const) for operand in node.args[1:])
