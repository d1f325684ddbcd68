"""The Metal Shading Language, version 2.3."""

from __future__ import annotations

from collections.abc import Sequence

from glisk.transpiler import ir
from glisk.transpiler.emit.dialect import SCALAR_NAMES, Dialect, Operand
from glisk.transpiler.emit.namer import Namer
from glisk.transpiler.emit.statements import Statements
from glisk.transpiler.emit.syntax import LANES, Expr, call
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import Scalar, i64, u64

_SCALARS = SCALAR_NAMES | {i64: "long", u64: "ulong"}
# How a kernel asks for each built-in variable: its type and attribute.
_BUILTINS = {
    "thread_id": ("uint3", "thread_position_in_grid"),
    "group_id": ("uint3", "threadgroup_position_in_grid"),
    "group_count": ("uint3", "threadgroups_per_grid"),
    "lane_id": ("uint", "thread_index_in_threadgroup"),
    "simd_lane_id": ("uint", "thread_index_in_simdgroup"),
}


class _Statements(Statements):
    def result_parameter(self, type: str, name: str) -> str:
        return f"thread {type}& {name}"


class MetalDialect(Dialect):
    folder = "metal"
    subject = "Metal"
    reserved = (*_BUILTINS, "uniforms", "Uniforms")
    functions = {ops.TANH: "precise::tanh", ops.IS_NAN: "isnan", ops.IS_INF: "isinf"}
    statements = _Statements()

    def type_name(self, scalar: Scalar, shape: tuple[int, ...]) -> str:
        return _SCALARS[scalar] + "x".join(map(str, reversed(shape)))  # columns first

    def reinterpret(self, value: Expr, source: Scalar, target: Scalar) -> Expr:
        return call(f"as_type<{self.type(target)}>", value)

    def special(self, node: ir.Op, operands: Sequence[Operand]) -> Expr | None:
        args = [each.expr for each in operands]
        if node.op is ops.BALLOT:
            return Expr(f"uint(simd_vote::vote_t(simd_ballot({args[0]})))")
        if node.op is ops.SHUFFLE:
            return call("simd_shuffle", args[0], call("ushort", args[1]))
        if node.op is ops.OUTER:
            vectors = [self.type(each.value.type) for each in operands]
            text = self.render("outer_product", node.type, vectors=vectors, lanes=LANES[: node.type.shape[1]])
            self.helpers.setdefault((node.op, node.type), text)
            return call("outer_product", *args)
        return None

    def builtin(self, name: str) -> str:
        self.builtins[name] = _BUILTINS[name]
        return name

    def barrier(self, wait: bool, fence: bool) -> str:
        flags = "mem_flags::mem_threadgroup" + " | mem_flags::mem_device" * fence
        # Metal 2.3 has no fence but a barrier, of which a SIMD group's is the one that need not be met by all.
        return f"{'threadgroup' if wait else 'simdgroup'}_barrier({flags});"

    def uniform(self, name: str) -> str:
        return f"uniforms.{name}"

    def entry_name(self, task: str, namer: Namer) -> str:
        return namer.fresh(task, "task")
