"""GLSL, for OpenGL and for Vulkan."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from glisk.transpiler import ir
from glisk.transpiler.emit.dialect import SCALAR_NAMES, Operand, widened
from glisk.transpiler.emit.namer import Namer
from glisk.transpiler.emit.opaque import exposed_accesses
from glisk.transpiler.emit.spellings import OPERATORS, spread
from glisk.transpiler.emit.syntax import Expr, call, infix
from glisk.transpiler.emit.targets.own_math import OwnMathDialect
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import Numeric, Scalar, f16, f32, f64, i32, i64, u1, u32, u64
from glisk.transpiler.target import Fault

_SCALARS = SCALAR_NAMES | {i64: "int64_t", u64: "uint64_t", f64: "double"}
_PREFIXES = {i32: "i", u32: "u", f32: "", i64: "i64", u64: "u64", f64: "d"}
_BIT_CASTS = {
    (f32, i32): "floatBitsToInt",
    (f32, u32): "floatBitsToUint",
    (i32, f32): "intBitsToFloat",
    (u32, f32): "uintBitsToFloat",
}
_NON_FINITE = {
    "INFINITY": "uintBitsToFloat(0x7f800000u)",
    "NAN": "uintBitsToFloat(0x7fc00000u)",
    "INFINITY_F64": "packDouble2x32(uvec2(0u, 0x7ff00000u))",
    "NAN_F64": "packDouble2x32(uvec2(0u, 0x7ff80000u))",
}
_BUILTINS = {
    "thread_id": "gl_GlobalInvocationID",
    "group_id": "gl_WorkGroupID",
    "group_count": "gl_NumWorkGroups",
    "lane_id": "gl_LocalInvocationIndex",
    "simd_lane_id": "gl_SubgroupInvocationID",
}


class GlslDialect(OwnMathDialect):
    folder = "glsl"
    functions = {ops.RSQRT: "inversesqrt", ops.OUTER: "outerProduct", ops.IS_NAN: "isnan", ops.IS_INF: "isinf"}
    functions |= {ops.LOOSE_MIN: "min", ops.LOOSE_MAX: "max"}
    broadcasts_bounds = True
    # Whose extensions give atomics.
    vendor = "NV"

    def type_name(self, scalar: Scalar, shape: tuple[int, ...]) -> str:
        if scalar in (i64, u64):
            self.extensions.add("GL_ARB_gpu_shader_int64")
        if len(shape) == 2:
            rows, columns = shape
            return f"{_PREFIXES[scalar]}mat{rows if rows == columns else f'{columns}x{rows}'}"
        return f"{_PREFIXES[scalar]}vec{shape[0]}" if shape else _SCALARS[scalar]

    def non_finite(self, scalar: Scalar, value: float) -> Expr:
        expr = super().non_finite(scalar, value)
        name = expr.text.lstrip("-")
        self.constants[name] = _NON_FINITE[name]
        return expr

    def reinterpret(self, value: Expr, source: Scalar, target: Scalar) -> Expr:
        # The reference compiler has no built-in functions of 64-bit integers before GLSL 4.50.
        if source.bits == 64:
            return self.joined(self.halved(value, source), target)
        return call(_BIT_CASTS[source, target], value)

    def require(self, feature: str) -> None:
        self.extensions.add(f"GL_{self.vendor}_{feature}")

    def special(self, node: ir.Op, operands: Sequence[Operand]) -> Expr | None:
        op, type = node.op, node.type
        if op is ops.BALLOT:
            self.extensions.add("GL_KHR_shader_subgroup_ballot")
            return Expr(f"subgroupBallot({operands[0].expr}).x")
        if op is ops.SHUFFLE:
            self.extensions.add("GL_KHR_shader_subgroup_shuffle")
            return call("subgroupShuffle", operands[0].expr, call("uint", operands[1].expr))
        if op in (ops.SHIFT_LEFT, ops.SHIFT_RIGHT) and type.scalar.bits == 64:
            count = call(self.type(operands[1].value.type.with_scalar(i32)), operands[1].expr)
            return infix(spread(self, node, operands[0]), OPERATORS[op], count)
        return super().special(node, operands)

    def float_zero(self) -> Expr:
        self.constants["FLOAT_ZERO"] = "uintBitsToFloat(gl_WorkGroupID.z)  // NaN times a literal zero would be zero"
        return Expr("FLOAT_ZERO")

    def before_conversion(self, operand: Operand, type: Numeric) -> tuple[Expr, Scalar]:
        value, source, target = self._settled(operand, type.scalar), operand.value.type.scalar, type.scalar
        if target in (i64, u64) and source in (f16, f32) and self.capabilities.float64:
            # NVIDIA's compiler would go by way of a 32-bit integer.
            return call(self.type(type.with_scalar(f64)), value), f64
        if target in (i64, u64) and widened(source) is i32 and Fault.SIGN_EXTENSION in self.faults:
            return self.sign_extended(value, type), i64
        return value, source

    def _settled(self, operand: Operand, target: Scalar) -> Expr:
        """NVIDIA's compiler folds a negation into a 64-bit conversion, and then its assembler refuses that."""
        value, source = operand.value, operand.value.type.scalar
        if (
            Fault.NEGATED_CONVERSIONS not in self.faults
            or u1 in (source, target)
            or 64 not in (source.bits, target.bits)
        ):
            return operand.expr
        if isinstance(value, ir.Index) or (isinstance(value, ir.Load) and not isinstance(value.place.root, ir.Cell)):
            return operand.expr
        return call(self.helper("settled", value.type), operand.expr)

    def builtin(self, name: str) -> str:
        if name == "simd_lane_id":
            self.extensions.add("GL_KHR_shader_subgroup_basic")
        return _BUILTINS[name]

    def thread_in_rows(self, inline: Callable[[], Expr]) -> Expr:
        return call(self.helper("thread_index", i32))

    def barrier(self, wait: bool, fence: bool) -> str:
        if not wait:
            return "memoryBarrier();" if fence else "memoryBarrierShared();"
        if fence:
            return "groupMemoryBarrier();\nbarrier();"
        return "memoryBarrierShared();\n" * (Fault.BARE_BARRIERS in self.faults) + "barrier();"

    def block_name(self, buffer: str, namer: Namer) -> str:
        return namer.fresh(f"{buffer.title().replace('_', '')}Buffer")

    def exposed_accesses(self, body: ir.Block) -> set[ir.Node]:
        return exposed_accesses(body, Fault.CONSTANT_INDICES in self.faults)


class VulkanDialect(GlslDialect):
    vendor = "EXT"
