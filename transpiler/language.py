"""The kernel language's names that need no runtime. Most also work in Python scope, on numbers and `Vector`s."""

from __future__ import annotations

import inspect
import sys
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

import numpy as np

from glisk.transpiler.errors import CompilationError, KernelSyntaxError, KernelTypeError
from glisk.transpiler.frontend.function import Function, Kind, enclosing_names, evaluate_annotation
from glisk.transpiler.frontend.interpreter.intrinsics import extreme, static
from glisk.transpiler.frontend.interpreter.variables import describe, map_numbers
from glisk.transpiler.frontend.state.context import active_tracer, current
from glisk.transpiler.frontend.values import annotations as _annotations
from glisk.transpiler.frontend.values import arithmetic, expr, struct_classes
from glisk.transpiler.frontend.values.arrays import Indexable
from glisk.transpiler.frontend.values.datatypes import DataType
from glisk.transpiler.frontend.values.expr import Expr
from glisk.transpiler.frontend.values.iteration import grouped, ndrange
from glisk.transpiler.frontend.values.kinds import Computed, PythonValue, ScalarName
from glisk.transpiler.frontend.values.matrix import Matrix, Vector, apply, cast, is_runtime
from glisk.transpiler.frontend.values.scalars import scalar_type
from glisk.transpiler.frontend.values.structs import ArgPack, Struct
from glisk.transpiler.frontend.values.tensors import Quantity
from glisk.transpiler.ir import ops, types

if TYPE_CHECKING:  # To a type checker, a kernel's numbers are Python's.
    from builtins import float as f16, float as f32, float as f64  # noqa: I001, UP029
    from builtins import int as i8, int as i16, int as i32, int as i64  # noqa: UP029
    from builtins import int as u1, int as u8, int as u16, int as u32, int as u64  # noqa: UP029
    from typing import Any as Template
else:
    from glisk.transpiler.frontend.values.annotations import Template
    from glisk.transpiler.ir.types import f16, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

template: Any = _annotations.Template


def func(function: F) -> F:
    """A function that kernels and other functions call."""
    return typing.cast(F, Function(function, Kind.FUNC))


def pyfunc(function: F) -> F:
    """A function that works both in kernels and in Python scope."""
    return typing.cast(F, Function(function, Kind.PYFUNC))


def real_func(function: F) -> F:
    """A function whose parameters and result are all annotated, and whose loops are all serial."""
    return typing.cast(F, Function(function, Kind.REAL_FUNC))


@dataclass_transform()
def dataclass(cls: type[T]) -> Any:
    """The struct type with the class's annotated members and its methods."""
    declared = {name: hint for base in reversed(cls.__mro__) for name, hint in inspect.get_annotations(base).items()}
    namespace, enclosing = sys._getframe(1).f_globals, enclosing_names(cls.__qualname__, declared)
    members = {name: evaluate_annotation(hint, namespace, enclosing) for name, hint in declared.items()}
    return struct_classes.from_class(cls, members)


def ref(dtype: DataType) -> Any:
    """Annotates a parameter that stands for the caller's variable."""
    return _annotations.Ref(dtype)


def loop_config(
    *,
    block_dim: int | None = None,
    serialize: bool = False,
    parallelize: int | None = None,
    block_dim_adaptive: bool = True,
    bit_vectorize: bool = False,
) -> None:
    """Settings for the next loop: `serialize` runs it in order, and `block_dim` is the size of its thread groups.

    The others are hints, and change nothing: with `bit_vectorize` too, each iteration is one element.
    """
    config = current("`loop_config`").loop_config
    config.serial |= bool(serialize) or parallelize == 1
    if block_dim:
        if block_dim < 1:
            raise KernelSyntaxError(f"`block_dim` must be positive, not {block_dim}")
        config.group_size = int(block_dim)


def static_assert(cond: object, msg: object = None) -> None:
    """Refuse to compile unless the condition holds."""
    if not cond:
        if active_tracer.get() is None:
            raise AssertionError(msg)
        raise CompilationError("static assertion failed" + ("" if msg is None else f": {msg}"))


def static_print(*values: object, **options: PythonValue) -> None:
    """Print once, while compiling."""
    if (tracer := active_tracer.get()) is not None:
        tracer.print_count += 1
        if tracer.print_count <= tracer.lessons.printed:  # An earlier attempt at this kernel got here.
            return
        tracer.lessons.printed += 1
    print(*(repr(value) if isinstance(value, Expr) else value for value in values), **options)


def _unary(name: str, doc: str) -> Callable[[object], Computed]:
    def function(x: object) -> Computed:
        return apply(name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


abs = _unary("abs", "The absolute value.")
sqrt = _unary("sqrt", "The square root.")
rsqrt = _unary("rsqrt", "One over the square root.")
exp = _unary("exp", "e to the power of `x`.")
log = _unary("log", "The natural logarithm.")
sin = _unary("sin", "The sine of an angle in radians.")
cos = _unary("cos", "The cosine of an angle in radians.")
tan = _unary("tan", "The tangent of an angle in radians.")
tanh = _unary("tanh", "The hyperbolic tangent.")
asin = _unary("asin", "The inverse sine, in radians.")
acos = _unary("acos", "The inverse cosine, in radians.")
isnan = _unary("isnan", "Whether `x` is not a number.")
isinf = _unary("isinf", "Whether `x` is infinite.")
popcnt = _unary("popcnt", "How many bits of an integer are set.")
clz = _unary("clz", "How many zero bits lead an integer.")


def _rounded(name: str, x: object, dtype: ScalarName | None) -> Computed:
    return apply(name, x) if dtype is None else cast(apply(name, x), dtype)


def floor(x: object, dtype: ScalarName | None = None) -> Computed:
    """The whole number at or below `x`; a float, unless `dtype` says otherwise."""
    return _rounded("floor", x, dtype)


def ceil(x: object, dtype: ScalarName | None = None) -> Computed:
    """The whole number at or above `x`; a float, unless `dtype` says otherwise."""
    return _rounded("ceil", x, dtype)


def round(x: object, dtype: ScalarName | None = None) -> Computed:
    """The nearest whole number, with halves going away from zero; a float, unless `dtype` says otherwise."""
    return _rounded("round", x, dtype)


def atan2(x1: object, x2: object) -> Computed:
    """The angle of the point (`x2`, `x1`), in radians."""
    return apply("atan2", x1, x2)


def pow(base: object, exponent: object) -> Computed:
    return apply("**", base, exponent)


def fma(a: object, b: object, c: object) -> Computed:
    """`a * b + c`, rounded once where the device can."""
    return apply("fma", a, b, c)


def raw_div(x1: object, x2: object) -> Computed:
    """Division as in C: integers round towards zero."""
    return apply("raw_div", x1, x2)


def raw_mod(x1: object, x2: object) -> Computed:
    """The remainder as in C: it has the sign of `x1`."""
    return apply("raw_mod", x1, x2)


def bit_shr(x1: object, x2: object) -> Computed:
    """Shift right, filling with zeros even if `x1` is negative."""
    return apply("bit_shr", x1, x2)


def min(*values: object) -> Computed:
    """The least of the values, component by component."""
    return extreme("min", *values)


def max(*values: object) -> Computed:
    """The greatest of the values, component by component."""
    return extreme("max", *values)


def select(cond: object, x1: object, x2: object) -> Computed:
    """`x1` where `cond` holds and `x2` elsewhere, component by component. Both are evaluated."""
    result = apply("select", cond, x1, x2)
    return expr.chosen(result, (x1, x2)) if isinstance(result, Expr) else result


def bit_cast(obj: object, dtype: ScalarName) -> Computed:
    """The same bits as another type of the same width."""
    target, tracer = scalar_type(dtype), active_tracer.get()
    if tracer is None:
        source = np.asarray(obj).astype(f"{np.asarray(obj).dtype.kind}{target.bits // 8}").view(target.numpy)
        return Matrix(source) if source.ndim else source.item()
    value = expr.load(obj)
    if value.type.scalar.bits != target.bits:
        raise KernelTypeError(f"`bit_cast` needs types of one width, not {value.type.scalar} and {target}")
    return Expr(tracer.builder.op(ops.BIT_CAST, value, attribute=target))


def frexp(x: object) -> tuple[Computed, Computed]:
    """The fraction, of magnitude in [0.5, 1), and the exponent such that `x == fraction * 2**exponent`."""
    if not is_runtime(x):
        fraction, exponent = np.frexp(np.asarray(x))
        return (Matrix(fraction), Matrix(exponent)) if fraction.ndim else (fraction.item(), exponent.item())
    x = expr.to_expr(x)
    scalar = x.dtype if x.dtype is types.f64 else types.f32
    digits, bias = np.finfo(scalar.numpy).nmant, np.finfo(scalar.numpy).maxexp - 2
    word = types.SCALARS[f"i{scalar.bits}"]
    bits, exponent_mask = bit_cast(cast(x, scalar), word), cast(2 * bias + 3, word) << digits
    biased = (bits & exponent_mask) >> digits
    fraction = bit_cast(bits & ~exponent_mask | cast(bias, word) << digits, scalar)
    is_special = (biased == 0) | (biased == 2 * bias + 3)
    fraction = select(is_special, x, fraction)
    return cast(fraction, x.dtype if x.dtype.is_float else scalar), cast(
        select(is_special, 0, biased - bias), types.i32
    )


def _filled(like: object, number: int) -> Computed:
    def fill(_: str, part: PythonValue) -> object:
        if not isinstance(part, Expr | Matrix):
            return type(part)(number)
        return Matrix(np.full(part.get_shape(), number), part.dtype) if part.ndim else cast(number, part.dtype)

    return map_numbers(fill, "", like)


def zero(x: object) -> Computed:
    """Zero, with the type and shape of `x`."""
    return _filled(x, 0)


def one(x: object) -> Computed:
    """One in every component, with the type and shape of `x`."""
    return _filled(x, 1)


def random(dtype: ScalarName = float) -> Computed:
    """A float in [0, 1), or an integer from the whole range of its type."""
    return Expr(arithmetic.random(scalar_type(dtype)))


def _atomic(name: str, operation: str) -> Callable[[object, object], Computed]:
    def function(x: object, y: object) -> Computed:
        if not isinstance(x, Expr):
            raise KernelSyntaxError(f"`{name}` updates a variable or an array's element, in a kernel")
        return x._update(operation, y, f"`{name}`")

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Combine `y` into `x` with `{operation}`, indivisibly, and give what `x` held before."
    return function


atomic_add = _atomic("atomic_add", "+")
atomic_sub = _atomic("atomic_sub", "-")
atomic_mul = _atomic("atomic_mul", "*")
atomic_min = _atomic("atomic_min", "min")
atomic_max = _atomic("atomic_max", "max")
atomic_and = _atomic("atomic_and", "&")
atomic_or = _atomic("atomic_or", "|")
atomic_xor = _atomic("atomic_xor", "^")


def global_thread_idx() -> Computed:
    """The number of this thread in its launch."""
    return Expr(current("`global_thread_idx`").builder.op(ops.THREAD))


def assume_in_range(val: T, base: Quantity, low: int, high: int) -> T:
    """A hint that `val - base` lies in [low, high). Glisk needs none, and gives `val`."""
    return val


def stop_grad(*arrays: object) -> None:
    """No gradient reaches these fields or ndarrays through what this block of the kernel reads from them."""
    builder = current("`stop_grad`").builder
    for array in arrays:
        if not isinstance(array, Indexable):
            raise KernelTypeError(f"`stop_grad` takes fields and ndarrays, not {describe(array)}")
        for root in array._kernel_view().roots():
            builder.op(ops.STOP_GRAD, attribute=root)


def block_local(*fields: object) -> None:
    """A caching hint. Glisk chooses what to cache by itself."""


cache_read_only = block_local


def no_activate(*blocks: object) -> None:
    """A promise that this kernel writes only to active cells of these sparse blocks. Breaking it raises."""
    for block in blocks:
        if promise := getattr(block, "_no_activate", None):
            promise()


# What `glisk` itself exports. The other functions belong to `glisk.math`.
__all__ = [
    "ArgPack", "Matrix", "Struct", "Template", "Vector", "abs", "acos", "asin", "assume_in_range", "atan2",
    "atomic_add", "atomic_and", "atomic_max", "atomic_min", "atomic_mul", "atomic_or", "atomic_sub", "atomic_xor",
    "bit_cast", "bit_shr", "block_local", "cache_read_only", "cast", "ceil", "cos", "dataclass", "exp", "f16", "f32",
    "f64", "floor", "frexp", "func", "global_thread_idx", "grouped", "i8", "i16", "i32", "i64", "log", "loop_config",
    "max", "min", "ndrange", "no_activate", "one", "pow", "pyfunc", "random", "raw_div", "raw_mod", "real_func",
    "ref", "round", "rsqrt", "select", "sin", "sqrt", "static", "static_assert", "static_print", "stop_grad",
    "tan", "tanh", "template", "u1", "u8", "u16", "u32", "u64", "zero",
]  # fmt: skip
