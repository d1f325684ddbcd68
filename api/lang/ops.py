"""The built-in functions, and each operator as a function."""

from functools import partial

from glisk.transpiler.frontend.values.matrix import apply
from glisk.transpiler.language import (  # noqa: F401, I001
    abs,
    acos,
    asin,
    atan2,
    atomic_add,
    atomic_and,
    atomic_max,
    atomic_min,
    atomic_mul,
    atomic_or,
    atomic_sub,
    atomic_xor,
    bit_cast,
    bit_shr,
    cast,
    ceil,
    clz,
    cos,
    exp,
    floor,
    frexp,
    log,
    max,
    min,
    popcnt,
    pow,
    random,
    raw_div,
    raw_mod,
    round,
    rsqrt,
    select,
    sin,
    sqrt,
    tan,
    tanh,
)  # fmt: skip

add, sub, mul, truediv, floordiv, mod, neg = (partial(apply, name) for name in "+ - * / // % neg".split())
bit_and, bit_or, bit_xor, bit_not, bit_shl, bit_sar = (partial(apply, name) for name in "& | ^ ~ << >>".split())
cmp_lt, cmp_le, cmp_gt, cmp_ge, cmp_eq, cmp_ne = (partial(apply, name) for name in "< <= > >= == !=".split())
logical_and, logical_or, logical_not = (partial(apply, name) for name in ("and", "or", "not"))
ifte = select
