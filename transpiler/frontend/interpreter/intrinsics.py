"""`static`, and Python's built-in functions as kernels need them."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.errors import KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.interpreter.variables import by_reference
from glisk.transpiler.frontend.values import expr
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.kinds import Computed, PythonValue
from glisk.transpiler.frontend.values.matrix import Matrix, apply, is_runtime
from glisk.transpiler.frontend.values.printing import kernel_print
from glisk.transpiler.frontend.values.scalars import scalar_type
from glisk.transpiler.frontend.values.tensors import Operand
from glisk.transpiler.frontend.values.varying import Varying, derived, pin, varies
from glisk.transpiler.ir import types


def static(value: object, *more: object) -> PythonValue:
    """Evaluate while compiling: unrolls a `for`, picks the branch of an `if`, or names a value without copying it."""
    if more:
        return [static(each) for each in (value, *more)]
    if not isinstance(value, Expr):
        return by_reference(value)
    if isinstance(value._value, ir.Const) and not value._is_place:
        return Matrix(value._value.data) if value.ndim else value._value.value
    raise KernelTypeError(
        "`ti.static` needs something known while compiling, but this is a run-time value\n"
        "Assigning makes a run-time variable; to name a constant, write `name = ti.static(...)`."
    )


def extreme(operation: str, *values: PythonValue) -> Computed:
    """`min` or `max` of several values, by component; or of the items of one list."""
    if len(values) == 1 and not isinstance(values[0], Operand) and hasattr(values[0], "__iter__"):
        values = tuple(values[0])
    if not values:
        raise KernelTypeError(f"`{operation}` needs at least one value")
    return functools.reduce(functools.partial(apply, operation), values)


def typed(scalar: types.Scalar, value: object) -> Expr:
    """`ti.f32(x)`: a cast, or a literal of that type."""
    if isinstance(value, Operand) and value.ndim:
        raise KernelSyntaxError(f"`ti.{scalar}(...)` takes a scalar\nUse `.cast(ti.{scalar})` on a vector or matrix.")
    if isinstance(value, Varying) and scalar.is_integer:
        value = value if isinstance(value, int | np.integer) and scalar.min <= value <= scalar.max else pin(value)
    literal = expr.term(value)
    if scalar.is_integer and not isinstance(literal, ir.Value):
        if isinstance(literal, float) or not scalar.min <= literal <= scalar.max:
            raise KernelTypeError(f"{literal} is not a value of type {scalar}\nTo convert it, use `ti.cast`.")
    return expr.cast(value, scalar)


def _unless_known(builtin: Callable[..., object], replacement: Callable[..., object]) -> Callable[..., object]:
    def call(*values: object, **options: object) -> object:
        is_ours = is_runtime(values) or any(isinstance(value, Matrix) for value in values)
        if not is_ours and varies(values) and (result := derived(builtin, *values, **options)) is not NotImplemented:
            return result
        return (replacement if is_ours else builtin)(*values, **options)

    return call


def _conversion(python_type: type) -> Callable[[object], Expr]:
    return lambda value: expr.cast(value, scalar_type(python_type))


def _reduction(operation: str) -> Callable[[object], Expr]:
    return lambda values: expr.apply(operation, values)


def _round(number: object) -> Expr:
    """Python's `round`: to an integer, with halves going to the even one."""
    value = expr.to_expr(number)
    if value.dtype.is_integer:
        return value
    nearest = apply(
        "select", abs(value - apply("floor", value)) == 0.5, 2 * apply("round", value / 2), apply("round", value)
    )
    return expr.cast(nearest, scalar_type(int))


_REPLACEMENTS: dict[Callable[..., object], Callable[..., object]] = {
    int: _conversion(int),
    float: _conversion(float),
    bool: _conversion(bool),
    min: functools.partial(extreme, "min"),
    max: functools.partial(extreme, "max"),
    any: _reduction("any"),
    all: _reduction("all"),
    round: _round,
}
# By the id of the built-in, as a callee need not be hashable.
BUILTINS = {id(builtin): _unless_known(builtin, replacement) for builtin, replacement in _REPLACEMENTS.items()}
BUILTINS[id(print)] = kernel_print
