"""WGSL, for WebGPU in a browser and for wgpu."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from glisk.transpiler import ir
from glisk.transpiler.emit.dialect import Operand, widened
from glisk.transpiler.emit.opaque import exposed_accesses
from glisk.transpiler.emit.spellings import OPERATORS, constant, spread
from glisk.transpiler.emit.syntax import COMPARISON, LANES, Expr, call, infix, prefix
from glisk.transpiler.emit.targets.own_math import OwnMathDialect
from glisk.transpiler.emit.targets.wgsl_statements import KEYWORDS, WgslStatements
from glisk.transpiler.errors import CompilationError
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import SCALARS, Numeric, Scalar, f32, f64, i32, i64, u1, u32, u64
from glisk.transpiler.target import Fault, Target

_BUILTINS = {
    "thread_id": ("vec3u", "global_invocation_id"),
    "group_id": ("vec3u", "workgroup_id"),
    "group_count": ("vec3u", "num_workgroups"),
    "lane_id": ("u32", "local_invocation_index"),
    "simd_lane_id": ("u32", "subgroup_invocation_id"),
}
# WGSL has no such tests, and a compiler may take `x != x` for false.
_TESTS = {ops.IS_NAN: "is_nan", ops.IS_INF: "is_inf"}
_BIT_COUNTS = {ops.POPCOUNT: "countOneBits", ops.CLZ: "countLeadingZeros"}
# Helpers that are only ever defined for one scalar type.
_SINGLE = re.compile(r"to_[iu](8|16)|join_halves|sign_extend|any_in_group|high_product")
_LARGEST_F32 = float(np.finfo(np.float32).max)
# These lie in a driver's reading of GLSL's text.
_GLSL_FAULTS = Fault.DECIMAL_DOUBLES | Fault.WIDE_LOCAL_ARRAYS
# Each variable in shared memory takes a multiple of this.
_SHARED_ALIGNMENT = 16


def _holds_bits(table: ir.Value) -> bool:
    """No constant may be infinite or NaN."""
    return isinstance(table, ir.Const) and table.type.scalar.is_float and not np.isfinite(table.data).all()


class WgslDialect(OwnMathDialect):
    folder = "wgsl"
    subject = "WebGPU"
    reserved = (*_BUILTINS, "uniforms", "Uniforms", "opaque_zero", "poll", "Poll", "swap")
    keywords = KEYWORDS
    statements = WgslStatements()
    functions = {ops.RSQRT: "inverseSqrt"} | _BIT_COUNTS
    suffixes = {i32: "", u32: "u", f32: "", i64: "li", u64: "lu", f64: "lf"}
    spreads_diagonals = False

    def __init__(self, target: Target, fast_math: bool) -> None:
        super().__init__(target, fast_math)
        self.faults &= ~_GLSL_FAULTS

    def type_name(self, scalar: Scalar, shape: tuple[int, ...]) -> str:
        if not shape:
            return "bool" if scalar is u1 else scalar.name
        kind = f"vec{shape[0]}" if len(shape) == 1 else f"mat{shape[1]}x{shape[0]}"  # columns first
        return f"{kind}{scalar.kind}" if scalar.bits == 32 else f"{kind}<{scalar}>"

    def literal(self, scalar: Scalar, value: Any) -> Expr:
        expr = super().literal(scalar, value)
        if widened(scalar) is not f32 or not math.isfinite(value):
            return expr
        # WGSL reads a decimal as an f64 and then rounds that, which the fewest digits do not always survive.
        read = float(expr.text)
        if abs(read) <= _LARGEST_F32 and np.float32(read) == np.float32(value):
            return expr
        return Expr(repr(float(np.float32(value))).replace("e+", "e"), expr.precedence)

    def non_finite(self, scalar: Scalar, value: float) -> Expr:
        expr = call(self.helper("not_a_number" if math.isnan(value) else "infinity", scalar))
        return prefix("-", expr) if value < 0 else expr

    def table_items(self, table: ir.Const) -> tuple[Numeric, list[str]]:
        if not _holds_bits(table):
            return super().table_items(table)
        scalar = widened(table.type.scalar)
        word = SCALARS[f"u{scalar.bits}"]
        return word, [
            self.literal(word, each).text for each in table.data.astype(scalar.numpy).view(word.numpy).tolist()
        ]

    def from_table(self, item: Expr, table: ir.Value) -> Expr:
        return call(f"bitcast<{widened(table.type.scalar)}>", item) if _holds_bits(table) else item

    def reinterpret(self, value: Expr, source: Scalar, target: Scalar) -> Expr:
        return call(f"bitcast<{target}>", value)

    def halved(self, value: Expr, scalar: Scalar) -> Expr:
        return call(self.helper("split_halves", u64), self.bit_cast(value, scalar, u64))

    def joined(self, halves: Expr, scalar: Scalar) -> Expr:
        return self.bit_cast(call(self.helper("join_halves", u64), halves), u64, scalar)

    def helper_name(self, name: str, type: Numeric) -> str:
        if widened(type.scalar) is f32 and not type.shape or _SINGLE.fullmatch(name):
            return name
        return f"{name}_{re.sub('[<>]', '', self.type(type))}"

    def helper_for(self, op: ops.OpDef, scalar: Scalar) -> str | None:
        if op in _BIT_COUNTS and scalar.bits == 32:
            return None
        return _TESTS.get(op) or super().helper_for(op, scalar)

    def render(self, template: str, type: Numeric, **context: Any) -> str:
        """Besides what all templates get: `zero()` is a u32 that the driver cannot tell is zero."""
        return super().render(template, type, zero=self._hidden_zero, **context)

    def _whole_helper(self, name: str, type: Numeric) -> str:
        """A helper whose template takes a vector or a matrix as it is."""
        type = type.with_scalar(widened(type.scalar))
        own = self.helper_name(name, type)
        if (name, type) not in self.helpers:
            self.helpers[name, type] = self.render(name, type, name=own, shape=type.shape, lanes=LANES)
        return own

    def _hidden_zero(self) -> str:
        self.constants["opaque_zero"] = f"{self.builtin('group_id')}.z"
        return "opaque_zero"

    def float_zero(self) -> Expr:
        return call("bitcast<f32>", self._hidden_zero())

    def opaque_zero(self) -> Expr:
        return call(self._whole_helper("at_run_time", i32), "0")

    def _at_run_time(self, operand: Operand) -> Operand:
        """WGSL refuses a constant expression that overflows or divides by zero, even in code that never runs."""
        return operand._replace(expr=call(self._whole_helper("at_run_time", operand.value.type), operand.expr))

    def before_conversion(self, operand: Operand, type: Numeric) -> tuple[Expr, Scalar]:
        if isinstance(operand.value, ir.Const):
            operand = self._at_run_time(operand)
        source, target = widened(operand.value.type.scalar), type.scalar
        if source is i32 and target in (i64, u64) and Fault.SIGN_EXTENSION in self.faults:
            return self.sign_extended(operand.expr, type), i64
        if source in (i32, u32) and target in (i64, u64) and source.kind != target.kind:
            # naga would extend it as the target's sign says, not the source's.
            wide = SCALARS[f"{source.kind}64"]
            return call(self.type(type.with_scalar(wide)), operand.expr), wide
        return operand.expr, operand.value.type.scalar

    def special(self, node: ir.Op, operands: Sequence[Operand]) -> Expr | None:
        op, type, args = node.op, node.type, [each.expr for each in operands]
        if op is ops.BALLOT:
            return Expr(f"subgroupBallot({args[0]}).x")
        if op is ops.SHUFFLE:
            return call("subgroupShuffle", args[0], call("u32", args[1]))
        if op is ops.ANY_IN_GROUP:
            return call(self.helper("any_in_group", u1), *args)
        if op is ops.ROUNDED:
            return call(self._whole_helper("rounded", type), *args)
        if op is ops.OUTER:
            return call(self._whole_helper("outer_product", type), *args)
        if type.scalar.is_integer and type.scalar is not u1 and (expr := self._integer(node, list(operands))):
            return expr if op in (ops.SHIFT_RIGHT, ops.AND, ops.OR, ops.XOR) else self.wrap(expr, type.scalar)
        return super().special(node, operands)

    def _integer(self, node: ir.Op, operands: list[Operand]) -> Expr | None:
        op, type, last = node.op, node.type, operands[-1].value
        if op is ops.NEG and not type.scalar.is_signed:
            return infix(self.literal(type.scalar, 0), "-", operands[0].expr)
        if op in (ops.AND, ops.OR, ops.XOR) and type.shape:
            return infix(spread(self, node, operands[0]), OPERATORS[op], spread(self, node, operands[1]))
        if op in (ops.QUOTIENT, ops.REMAINDER) and isinstance(last, ir.Const) and not last.data.all():
            return infix(operands[0].expr, OPERATORS[op], self._at_run_time(operands[1]).expr)
        if op not in (ops.SHIFT_LEFT, ops.SHIFT_RIGHT):
            return None
        if all(isinstance(each.value, ir.Const) for each in operands):
            operands[0] = self._at_run_time(operands[0])
        counts = type.with_scalar(u32)
        if isinstance(last, ir.Const):
            count = constant(self, ir.const(counts, last.data % widened(type.scalar).bits))
        else:
            count = operands[1].expr
            if widened(last.type.scalar) is not u32:
                count = call(self.type(last.type.with_scalar(u32)), count)
            if last.type.shape != type.shape:
                count = call(self.type(counts), count)
        return infix(spread(self, node, operands[0]), OPERATORS[op], count)

    def choice(self, condition: Expr, then: Expr, otherwise: Expr, type: Numeric) -> Expr:
        function = self._whole_helper("choose", type) if len(type.shape) == 2 else "select"
        return call(function, *self.arguments([otherwise, then, condition]))

    def unequal(self, left: Expr, right: Expr, scalar: Scalar) -> Expr:
        return prefix("!", infix(left, "==", right)) if scalar.is_float else infix(left, "!=", right)

    def shift_count(self, count: Expr) -> Expr:
        return call("u32", count)

    def arguments(self, args: list[Expr]) -> list[Expr]:
        """`f(a < b, c > d)` would be read as a template's arguments."""
        opens = [arg.precedence <= COMPARISON and " < " in arg.text for arg in args[:-1]]
        return [Expr(arg.tight()) if is_open else arg for arg, is_open in zip(args, [*opens, False], strict=False)]

    def builtin(self, name: str) -> str:
        self.builtins[name] = _BUILTINS[name]
        return name

    def barrier(self, wait: bool, fence: bool) -> str:
        # WGSL has no fence that does not wait, so `lockstep` has brought every thread here.
        return "storageBarrier();\n" * fence + "workgroupBarrier();"

    def uniform(self, name: str) -> str:
        return f"uniforms.{name}"

    def exposed_accesses(self, body: ir.Block) -> set[ir.Node]:
        return exposed_accesses(body, driver_at_fault=False)

    def shared_bytes(self, arrays: list[int]) -> int:
        votes = [_SHARED_ALIGNMENT] * (("any_in_group", u1) in self.helpers)
        return sum(-(-size // _SHARED_ALIGNMENT) * _SHARED_ALIGNMENT for size in arrays + votes)

    def admit(self, task: ir.Task, shared_bytes: int) -> None:
        threads, room = self.capabilities.max_group_size, self.capabilities.shared_bytes
        if task.group_size > threads:
            raise CompilationError(
                f"WebGPU runs blocks of at most {threads} threads, not {task.group_size}; "
                "set a smaller one with `loop_config(block_dim=...)`",
                task.position,
            )
        if shared_bytes > room:
            raise CompilationError(
                f"this loop needs {shared_bytes} bytes of shared memory, and WebGPU has {room} for a block; "
                "make its shared arrays smaller",
                task.position,
            )
