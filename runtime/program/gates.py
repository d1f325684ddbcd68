"""The array that holds a program's registers on the device, and kernels that take their orders from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from glisk.runtime.launch.compiler import compile_kernel
from glisk.runtime.launch.plan import Plan
from glisk.runtime.program.sites import Bound
from glisk.runtime.program.steps import Register
from glisk.transpiler import ir
from glisk.transpiler.ir import Place, Value, ops
from glisk.transpiler.ir.builder import Builder
from glisk.transpiler.ir.rewrite import Rewriter
from glisk.transpiler.ir.types import ArrayType, Scalar, f32, f64, i32, i64

# The first words, of 64 bits each. `BLOCK` is the live block; or -1 - the exit, once the device has left. `DRAWS`
# counts the launches that have used their seeds.
BLOCK, TRIPS, DRAWS, HAS_FAILED, FIRST_REGISTER = range(5)
WORDS = 1024

# For each kernel's plan, its gated ones.
_gated: WeakKeyDictionary[Plan, dict[object, Plan]] = WeakKeyDictionary()


def words_array(slot: int, scalar: Scalar = i64) -> ir.Array:
    count = WORDS * 64 // scalar.bits
    return ir.Array(ArrayType(scalar, (count,)), "registers", (ir.integer(count),), slot)


def word_at(array: ir.Array, number: int) -> Place:
    """Its low half, in an array of i32s."""
    return Place(array, (ir.integer(number * 64 // array.element.scalar.bits),))


def packed(b: Builder, value: Value) -> Value:
    scalar = value.type.scalar
    if scalar is f32:
        return b.cast(b.op(ops.BIT_CAST, value, attribute=i32), i64)
    return b.op(ops.BIT_CAST, b.cast(value, f64), attribute=i64) if scalar.is_float else b.cast(value, i64)


def unpacked(b: Builder, word: Value, scalar: Scalar) -> Value:
    if scalar is f32:
        return b.op(ops.BIT_CAST, b.cast(word, i32), attribute=f32)
    return b.cast(b.op(ops.BIT_CAST, word, attribute=f64) if scalar.is_float else word, scalar)


def gated_plan(bound: Bound, registers: Sequence[Register]) -> Plan:
    """The kernel, with one more scalar for its block, and one more array. Arguments are `packed` in its own types."""
    taken = tuple((each.slot, register.number) for each, register in zip(bound.varied, registers, strict=True))
    plans = _gated.setdefault(bound.plan, {})
    plan = plans.get(taken)
    if plan is not None and (plan.suits is None or plan.suits(bound.scalars)):
        return plan
    session, code = bound.plan.session, bound.plan.code
    scalars = [each.parameter.scalar for each in bound.varied]
    is_narrow = all(each is f32 or each.is_integer and each.bits <= 32 for each in scalars)
    assert bound.arrays is not None
    words, block = (
        words_array(len(bound.arrays), i32 if is_narrow else i64),
        ir.Param(i32, len(code.params), name="block"),
    )
    b = Rewriter(session.options.fast_math)
    for (slot, number), scalar in zip(taken, scalars, strict=True):
        param = code.params[slot]
        b.values[param] = unpacked(b, b.load(word_at(words, FIRST_REGISTER + number)), scalar).label(param.name)
    b.replay(code.trace.kernel.body)
    kernel = replace(code.trace.kernel, body=b.close())
    gate = Builder()
    with gate.when(gate.op(ops.NE, gate.cast(gate.load(word_at(words, BLOCK)), i32), block)):
        gate.emit(ir.Exit())
    assumed = [*bound.scalars, 0] if plan is None else ()
    compiled = compile_kernel(kernel, session.options, session.device.target, assumed, gate.close())
    code = replace(code, trace=replace(code.trace, kernel=kernel), compiled=compiled, params=[*code.params, block])
    plans[taken] = plan = Plan(session, code)
    return plan
