"""Everything in a shader around its statements: buffers, uniforms, thread numbers and barriers."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from glisk.transpiler import ir
from glisk.transpiler.compiled import Binding
from glisk.transpiler.emit import arrays
from glisk.transpiler.emit.dialect import Dialect, widened
from glisk.transpiler.emit.namer import Namer, origin
from glisk.transpiler.emit.printer import Printer
from glisk.transpiler.emit.syntax import Expr, call, infix
from glisk.transpiler.emit.templating import environment, helper_names
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import Scalar, i32, u1, u32
from glisk.transpiler.lower.bindings import Storage
from glisk.transpiler.lower.integers import Range
from glisk.transpiler.shader import Shader, Uniform
from glisk.transpiler.target import Fault

# Each built-in variable, as GLSL names it, and as a Metal kernel asks for it.
_BUILTINS = {
    "thread_id": ("gl_GlobalInvocationID", "uint3", "thread_position_in_grid"),
    "group_id": ("gl_WorkGroupID", "uint3", "threadgroup_position_in_grid"),
    "group_count": ("gl_NumWorkGroups", "uint3", "threadgroups_per_grid"),
    "lane_id": ("gl_LocalInvocationIndex", "uint", "thread_index_in_threadgroup"),
    "simd_lane_id": ("gl_SubgroupInvocationID", "uint", "thread_index_in_simdgroup"),
}


class _Buffer(NamedTuple):
    name: str
    type: str
    read: bool
    written: bool
    # Whether threads pass data to one another through it, across a barrier.
    coherent: bool
    # GLSL's name for the block around it.
    block: str


def _writes_twice(body: ir.Block) -> bool:
    """Mesa 26 drops a repeated copy out of a `readonly` buffer, even if its target was written in between."""
    writes = (node for node in ir.walk(body) if isinstance(node, ir.Store | ir.Atomic))
    targets = [node.place.root for node in writes if node.place.operands]
    return len(set(targets)) < len(targets)


def _most(size: ir.Size) -> float:
    """An upper bound on a dispatch size."""
    if isinstance(size, ir.Formula) and size.op in ("min", "max"):
        return (min if size.op == "min" else max)(_most(size.left), _most(size.right))
    return size if isinstance(size, int) else math.inf


def _transported(scalar: Scalar) -> Scalar:
    return u32 if scalar is u1 else widened(scalar)


class Module:
    def __init__(self, task: ir.Task, dialect: Dialect) -> None:
        self.task = task
        self.dialect = dialect
        self.uniforms: dict[ir.Param, str] = {}
        self._builtins: set[str] = set()
        # The arrays that fences are for.
        self._exchanged: set[ir.Root] = set()
        own = (*_BUILTINS, "uniforms", "Uniforms") if dialect.metal else ("Uniforms",)
        self._namer = Namer((*helper_names(dialect.language), *own))
        self._in_rows = _most(task.groups) > dialect.capabilities.max_groups

    def thread_ranges(self) -> dict[Any, Range]:
        size, largest = self.task.group_size, int(i32.max)
        groups = largest if self._in_rows else max(int(_most(self.task.groups)), 1)
        return {
            ops.THREAD: (0, min(groups * size - 1, largest)),
            ops.GROUP: (0, groups - 1),
            ops.GROUP_COUNT: (1, groups),
            ops.LANE: (0, size - 1),
            ops.SUBGROUP_LANE: (0, 127),
        }

    def shader(self, body: ir.Block, storages: dict[ir.Root, Storage], bindings: tuple[Binding, ...]) -> Shader:
        task, dialect, namer = self.task, self.dialect, self._namer
        name = namer.fresh(task.name, "task") if dialect.metal else task.name
        printer = Printer(dialect, namer, self._outside)
        printer.define_functions(body)

        fenced = any(isinstance(node, ir.Barrier) and node.fence for node in ir.walk(body))
        self._exchanged = {
            root
            for root, each in storages.items()
            if fenced and each.read and each.written and isinstance(root, ir.Array)
        }
        kind = arrays.MetalMemory if dialect.metal else arrays.GlslMemory
        with namer.avoiding(arrays.RESERVED):
            memories = printer.memories = {root: kind(storage, dialect, namer) for root, storage in storages.items()}
            buffers = [self._buffer(binding, memories) for binding in bindings]
        statements = printer.body(body)

        types = [_transported(param.type.scalar) for param in self.uniforms]
        context = {
            "name": name,
            "title": task.name,
            "readonly": Fault.READONLY_COPIES not in dialect.faults or not _writes_twice(body),
            "origin": origin(task.position),
            "group_size": task.group_size,
            "fast_math": dialect.fast_math,
            "vulkan": dialect.vulkan,
            "buffers": buffers,
            "uniforms": list(zip(map(dialect.type, types), self.uniforms.values(), strict=True)),
            "builtins": [(key, *_BUILTINS[key][1:]) for key in _BUILTINS if key in self._builtins],
            "shared": [(each.slot_type, each.name, each.storage.slots) for each in memories.values() if each.shared],
            "pooled": [each for each in memories.values() if each.pool],
            "constants": dialect.constants,
            "definitions": [*printer.tables, *dialect.helpers.values(), *printer.functions],
            "statements": statements,
        }
        extensions = tuple(sorted(dialect.extensions))
        source = environment(dialect.language).get_template("shader.jinja").render(context, extensions=extensions)
        uniforms = tuple(Uniform(each, type.name) for each, type in zip(self.uniforms.values(), types, strict=True))
        file, line = task.position[:2]
        return Shader(
            name, source + "\n", task.group_size, len(bindings), uniforms, file, line, dialect.fast_math, extensions
        )

    def _buffer(self, binding: Binding, memories: dict[ir.Root, arrays.Memory]) -> _Buffer:
        members = [memories[array] for array in binding.arrays]
        name, type = members[0].name, members[0].slot_type
        if binding.offsets:
            name, type = self._namer.fresh("pool"), "uint"
            for memory, offset in zip(members, binding.offsets, strict=True):
                memory.pool = name, self._outside(offset)
        # Writing part of a word reads the rest.
        read = any(each.storage.read or each.scalar.bits < 32 for each in members)
        block = "" if self.dialect.metal else self._namer.fresh(f"{name.title().replace('_', '')}Buffer")
        return _Buffer(name, type, read, binding.written, not self._exchanged.isdisjoint(binding.arrays), block)

    def _outside(self, node: ir.Node) -> Expr:
        if isinstance(node, ir.Barrier):
            return Expr(self._barrier(node))
        if isinstance(node, ir.Op):
            if node.op is ops.THREAD and self._in_rows and not self.dialect.metal:
                return call(self.dialect.helper("thread_index", i32))
            return call("int", self._thread_number(node.op))
        assert isinstance(node, ir.Param), f"{node} is used outside its scope"
        self.dialect.type(node.type)
        name = self.uniforms[node] = self._namer.fresh(node.name, "argument", outermost=True)
        expr = Expr(f"uniforms.{name}" if self.dialect.metal else name)
        return infix(expr, "!=", Expr("0u")) if node.type is u1 else expr

    def _builtin(self, name: str) -> str:
        self._builtins.add(name)
        return name if self.dialect.metal else _BUILTINS[name][0]

    def _thread_number(self, op: ops.OpDef) -> str:
        if op is ops.LANE:
            return self._builtin("lane_id")
        if op is ops.SUBGROUP_LANE:
            if not self.dialect.metal:
                self.dialect.extensions.add("GL_KHR_shader_subgroup_basic")
            return self._builtin("simd_lane_id")
        name = {ops.THREAD: "thread_id", ops.GROUP: "group_id", ops.GROUP_COUNT: "group_count"}[op]
        own = self._builtin(name)
        if not self._in_rows:
            return f"{own}.x"
        width = f"{self._builtin('group_count')}.x"
        if op is ops.THREAD:
            # The last row's surplus must not wrap round to a negative number.
            return f"min({own}.y * {width} * {self.task.group_size}u + {own}.x, 0x7fffffffu)"
        return f"{own}.y * {width}" + (f" + {own}.x" if op is ops.GROUP else "")

    def _barrier(self, node: ir.Barrier) -> str:
        fence = node.fence and bool(self._exchanged)
        if self.dialect.metal:
            flags = "mem_flags::mem_threadgroup" + " | mem_flags::mem_device" * fence
            # Metal 2.3 has no fence but a barrier, of which a SIMD group's is the one that need not be met by all.
            return f"{'threadgroup' if node.wait else 'simdgroup'}_barrier({flags});"
        if not node.wait:
            return "memoryBarrier();" if fence else "memoryBarrierShared();"
        return "groupMemoryBarrier();\n" * fence + "barrier();"
