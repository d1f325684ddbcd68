"""Everything in a shader around its statements: buffers, uniforms, thread numbers and barriers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from glisk.transpiler import ir
from glisk.transpiler.analysis import sizes
from glisk.transpiler.analysis.cancellation import cancelling_ops
from glisk.transpiler.compiled import Binding
from glisk.transpiler.emit.constants import NamedConstants, Names
from glisk.transpiler.emit.dialect import Dialect, widened
from glisk.transpiler.emit.memory import RESERVED, Memory
from glisk.transpiler.emit.namer import Namer, origin
from glisk.transpiler.emit.printer import Printer
from glisk.transpiler.emit.syntax import Expr, call, infix
from glisk.transpiler.emit.templating import environment, helper_names
from glisk.transpiler.ir import ops
from glisk.transpiler.ir.types import Scalar, i32, u1, u32
from glisk.transpiler.lower.bindings import Declared
from glisk.transpiler.shader import Sampler, Shader, Uniform, packing
from glisk.transpiler.target import Fault

_BUILTINS = {
    ops.THREAD: "thread_id",
    ops.GROUP: "group_id",
    ops.GROUP_COUNT: "group_count",
    ops.LANE: "lane_id",
    ops.SUBGROUP_LANE: "simd_lane_id",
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
    # As `Declared.table_slots`.
    table_slots: int


def _writes_twice(body: ir.Block) -> bool:
    """Mesa 26 drops a repeated copy out of a `readonly` buffer, even if its target was written in between."""
    writes = (node for node in ir.walk(body) if isinstance(node, ir.Store | ir.Atomic))
    targets = [node.place.root for node in writes if node.place.operands]
    return len(set(targets)) < len(targets)


def _transported(scalar: Scalar) -> Scalar:
    return u32 if scalar is u1 else widened(scalar)


class Module:
    def __init__(self, task: ir.Task, dialect: Dialect, memory: type[Memory], names: Names) -> None:
        self._constant_names = names
        self.task, self.dialect, self._memory = task, dialect, memory
        self.uniforms: dict[ir.Param, str] = {}
        # The arrays that fences are for.
        self._exchanged: set[ir.Root] = set()
        self._samplers: dict[ir.Root, str] = {}
        self._namer = Namer((*helper_names(dialect.folder), *dialect.reserved), dialect.keywords)
        self._in_rows = sizes.most(task.groups) > dialect.capabilities.max_groups

    def shader(self, storages: dict[ir.Root, Declared], bindings: tuple[Binding, ...]) -> Shader:
        task, body, dialect, namer = self.task, self.task.body, self.dialect, self._namer
        name = dialect.entry_name(task.name, namer)
        cancelling = cancelling_ops(body)
        printer = Printer(
            dialect, namer, self._outside, cancelling, NamedConstants(dialect, namer, self._constant_names)
        )
        printer.define_functions(body)

        fenced = any(isinstance(node, ir.Barrier) and node.fence for node in ir.walk(body))
        self._exchanged = {
            root
            for root, each in storages.items()
            if fenced and each.read and each.written and isinstance(root, ir.Array)
        }
        with namer.avoiding(RESERVED):
            memories = printer.memories = {root: self._memory(each, dialect, namer) for root, each in storages.items()}
            buffers = [self._buffer(binding, memories) for binding in bindings]
        sampled = [(k, x) for k, each in enumerate(bindings) for x in each.arrays if storages[x].sampled]
        self._samplers = {array: namer.fresh(f"{array.name}_sampler", outermost=True) for _, array in sampled}
        statements = printer.body(body)
        tables = tuple(slot for slot, buffer in enumerate(buffers) if buffer.table_slots)

        types = [_transported(param.type.scalar) for param in self.uniforms]
        uniforms = tuple(Uniform(each, type.name) for each, type in zip(self.uniforms.values(), types, strict=True))
        in_buffer = packing(uniforms).size > dialect.capabilities.max_scalar_bytes
        context = {
            "name": name,
            "title": task.name,
            "readonly": Fault.READONLY_COPIES not in dialect.faults or not _writes_twice(body),
            "origin": origin(task.position),
            "group_size": task.group_size,
            "contracts": dialect.fast_math and not cancelling,
            "language": dialect.language.name,
            "buffers": buffers,
            "tables": tables,
            "uniforms": list(zip(map(dialect.type, types), self.uniforms.values(), strict=True)),
            "scalars_in_buffer": in_buffer,
            "samplers": [(len(array.extents), self._samplers[array]) for _, array in sampled],
            "builtins": [(name, *request) for name in _BUILTINS.values() if (request := dialect.builtins.get(name))],
            "shared": [(each.slot_type, each.name, each.storage.slots) for each in memories.values() if each.shared],
            "pooled": [each for each in memories.values() if each.pool],
            "constants": dialect.constants,
            "definitions": [*printer.tables, *dialect.helpers.values(), *printer.functions],
            "statements": statements,
        }
        extensions = tuple(sorted(dialect.extensions))
        source = environment(dialect.folder).get_template("shader.jinja").render(context, extensions=extensions)
        file, line = task.position[:2]
        fast_math = dialect.fast_math and dialect.language.simplifies_floats
        shader = Shader(name, source + "\n", task.group_size, len(bindings), uniforms, file, line)
        shared = dialect.shared_bytes([each.storage.shared_bytes for each in memories.values() if each.shared])
        dialect.admit(task, shared)
        return replace(
            shader,
            fast_math=fast_math,
            extensions=extensions,
            scalars_in_buffer=in_buffer,
            shared_bytes=shared,
            tables=tables,
            written=frozenset(slot for slot, binding in enumerate(bindings) if binding.written),
            samplers=tuple(
                Sampler(slot, x.element.scalar.name, x.element.size, x.texture.shape)
                for slot, x in sampled
                if x.texture
            ),
            written_textures=tuple(
                slot for slot, each in enumerate(bindings) for x in each.arrays if x.texture and storages[x].written
            ),
        )

    def _buffer(self, binding: Binding, memories: dict[ir.Root, Memory]) -> _Buffer:
        members = [memories[array] for array in binding.arrays]
        name, type = members[0].name, members[0].slot_type
        if binding.offsets:
            name = self._namer.fresh("pool")
            for memory, offset in zip(members, binding.offsets, strict=True):
                memory.pool, memory.pooled_with = (name, self._outside(offset)), members
            type = members[0].pool_type
        # Writing part of a word reads the rest.
        read = any(each.storage.read or each.scalar.bits < 32 for each in members)
        block = self.dialect.block_name(name, self._namer)
        is_coherent, storage = not self._exchanged.isdisjoint(binding.arrays), members[0].storage
        if storage.table_slots and storage.lanes < 4:
            self.dialect.extensions.add("GL_NV_uniform_buffer_std430_layout")
        return _Buffer(name, type, read, binding.written, is_coherent, block, storage.table_slots)

    def _outside(self, node: ir.Node) -> Expr:
        if isinstance(node, ir.Barrier):
            return Expr(self.dialect.barrier(node.wait, node.fence and bool(self._exchanged)))
        if isinstance(node, ir.Op):
            if node.op is ops.SAMPLE:
                return Expr(self._samplers[node.attribute])
            number = partial(self._thread_number, node.op)
            return self.dialect.thread_in_rows(number) if node.op is ops.THREAD and self._in_rows else number()
        assert isinstance(node, ir.Param), f"{node} is used outside its scope"
        self.dialect.type(node.type)
        name = self.uniforms[node] = self._namer.fresh(node.name, "argument", outermost=True)
        expr = Expr(self.dialect.uniform(name))
        return infix(expr, "!=", Expr("0u")) if node.type is u1 else expr

    def _thread_number(self, op: ops.OpDef) -> Expr:
        own, signed = self.dialect.builtin(_BUILTINS[op]), self.dialect.type(i32)
        if op in (ops.LANE, ops.SUBGROUP_LANE):
            return call(signed, own)
        if not self._in_rows:
            return call(signed, f"{own}.x")
        rows = f"{own}.y * {self.dialect.builtin('group_count')}.x"
        if op is ops.THREAD:
            # The last row's surplus must not wrap round to a negative number.
            return call(signed, f"min({rows} * {self.task.group_size}u + {own}.x, 0x7fffffffu)")
        return call(signed, f"{rows} + {own}.x" if op is ops.GROUP else rows)
